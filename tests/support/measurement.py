"""Timing, parallel runs and accuracy measures."""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from bayesnet.runtime.threads import get_allocated_cores


def time_call[T](function: Callable[[], T]) -> tuple[T, float]:
    """Return the result of `function` and its wall time in seconds."""
    start_time = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start_time


def map_in_processes[A, T](function: Callable[[A], T], cases: Sequence[A]) -> list[T]:
    """Apply `function` to `cases`, in one process per core, each with one BLAS thread."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(get_allocated_cores(), context, _limit_blas_threads) as executor:
        return list(executor.map(function, cases))


def _limit_blas_threads() -> None:
    threadpool_limits(1)


def compute_auc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the probability that a positive scores above a negative, counting ties as half."""
    negative_scores = np.sort(scores[~is_positive])
    positive_scores = scores[is_positive]
    below_counts = np.searchsorted(negative_scores, positive_scores, "left")
    below_or_tied_counts = np.searchsorted(negative_scores, positive_scores, "right")
    return float((below_counts + below_or_tied_counts).mean() / (2 * negative_scores.size))
