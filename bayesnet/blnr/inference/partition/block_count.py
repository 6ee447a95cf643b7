"""Estimation of the partition, and selection of the block count."""

from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import xlogy

from bayesnet.array_types import Float64Array
from bayesnet.blnr.design.blocks import BlockStatistics, EdgeData, Labels, Partition, Scaling
from bayesnet.blnr.design.mixed_model import MixedModelDesign
from bayesnet.blnr.inference.mcmc.chain import iter_draws
from bayesnet.blnr.inference.mcmc.variance_components import (
    LaplaceApproximation,
    compute_pair_log_likelihood,
    fit_laplace_approximation,
)
from bayesnet.blnr.inference.partition.search import (
    Sketch,
    compute_adjusted_rand_index,
    finalize_labels,
)
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.stats.relatedness import assign_folds

START_COUNT, START_COUNT_PER_HALF, SPLIT_COUNT = 20, 4, 8
# A start in a small study takes 1 to 2 ms, and more starts reduce seed dependence.
SMALL_STUDY_START_COUNT = 200
STABILITY_TOLERANCE = 0.02  # in adjusted Rand index
DIC_TUNING_STEP_COUNT, DIC_DRAW_COUNT = 20, 150


class BlockCountSearch(NamedTuple):
    """A request to select the block count.

    Attributes:
        criterion: "stability", "bic" or "dic".
        candidates: The block counts to compare.
    """

    criterion: str
    candidates: range


# A given partition, a block count, or a search for the block count.
type PartitionRequest = Partition | int | BlockCountSearch


def resolve_partition(
    request: PartitionRequest, edges: EdgeData, design: MixedModelDesign, scaling: Scaling, run: Run
) -> Partition:
    """Return the given partition, or search for one. Estimated blocks are numbered from 1.

    Args:
        request: A partition, a block count, or a search for the block count.
        edges: The analyzed scans.
        design: The mixed model, for the selection criteria.
        scaling: How the block means are standardized.
        run: Seed, checkpoint and progress output.
    """
    if isinstance(request, Partition):
        return request
    if isinstance(request, int):
        labels = search_labels(edges, build_sketch(edges, run), request, run)
        return Partition(labels, pd.Index(range(1, request + 1)))
    table, labels_by_count = _compare_block_counts(edges, design, request.candidates, scaling, run)
    block_count = select_block_count(table, request.criterion)
    run.progress.log_message(f"{block_count} blocks, by {request.criterion}")
    return Partition(labels_by_count[block_count], pd.Index(range(1, block_count + 1)), table)


def build_sketch(edges: EdgeData, run: Run) -> Sketch:
    """Build the sketch that all searches of one run share."""
    return Sketch.from_edges(edges, run.make_rng(streams.BLNR_SKETCH))


def search_labels(
    edges: EdgeData, sketch: Sketch, block_count: int, run: Run, attempt: int = 0
) -> Labels:
    """Return the best partition from many starts, shape (node_count,).

    Args:
        edges: The analyzed scans.
        sketch: The result of `build_sketch`.
        block_count: Number of blocks.
        run: Seed and checkpoint.
        attempt: Selects an independent set of starts.
    """

    def search_starts(run: Run) -> Labels:
        starts = range(SMALL_STUDY_START_COUNT if sketch.is_exact else START_COUNT)
        make_rng = partial(run.make_rng, streams.BLNR_PARTITION_STARTS, block_count, attempt)
        return finalize_labels(
            edges,
            sketch,
            sketch.run_multistart_search(block_count, starts, make_rng),
            block_count,
        )

    return run.execute_step(search_starts)


def select_block_count(table: pd.DataFrame, criterion: str) -> int:
    """Return the count with the lowest BIC or DIC, or the largest of about maximal stability."""
    if criterion != "stability":
        return int(table[criterion].idxmin())
    is_stable = table["stability"] >= table["stability"].max() - STABILITY_TOLERANCE
    return int(table.index[is_stable].max())


def compute_bic(
    design: MixedModelDesign, blocks: BlockStatistics, labels: Labels, laplace: LaplaceApproximation
) -> float:
    """Compute the BIC of a partition, without the edge intercepts, which all partitions share.

    The paper defines neither BIC nor DIC. Here both integrate out the random effects.

    Args:
        design: The mixed model.
        blocks: The block statistics under `labels`.
        labels: The partition, shape (node_count,).
        laplace: The mode at which the deviance is evaluated.
    """
    sizes = np.bincount(labels)
    weight_counts = blocks.degrees_of_freedom + np.sum(blocks.noise > 0, axis=1)
    pair_penalty = (design.x.shape[1] + design.is_estimated.sum() - 1) * np.log(
        design.subject_count
    )
    return float(
        _compute_deviance(
            design, blocks, laplace.coefficients.compute_fitted(design), laplace.variances
        )
        - 2 * xlogy(sizes, sizes / sizes.sum()).sum()
        + (sizes.size - 1) * np.log(sizes.sum())
        + np.sum(pair_penalty + np.log(weight_counts.clip(1)))
    )


def _compare_block_counts(
    edges: EdgeData, design: MixedModelDesign, candidates: range, scaling: Scaling, run: Run
) -> tuple[pd.DataFrame, dict[int, Labels]]:
    """Return a table of the criteria by block count, and the labels found for each count."""
    sketch = build_sketch(edges, run)
    labels_by_count = {
        block_count: search_labels(edges, sketch, block_count, run)
        for block_count in run.progress.track_items(
            candidates, len(candidates), "Searching for blocks"
        )
    }
    del sketch

    def compute_criteria(block_count: int) -> dict[str, float]:
        labels = labels_by_count[block_count]
        blocks = BlockStatistics.from_edges(edges, labels, block_count, scaling)
        laplace = fit_laplace_approximation(design, blocks)
        return {
            "bic": compute_bic(design, blocks, labels, laplace),
            "dic": _compute_dic(
                design, blocks, laplace, run.make_rng(streams.BLNR_DIC, block_count)
            ),
        }

    # The largest counts are slowest, so they start first.
    rows = run.without_cluster.map_tasks(compute_criteria, candidates[::-1], "BIC and DIC")[::-1]
    evaluate_split = partial(_evaluate_split, edges, design, candidates, run)
    splits = run.without_cluster.map_tasks(evaluate_split, range(SPLIT_COUNT), "Split halves")
    table = pd.DataFrame(rows, pd.Index(candidates, name="blocks"))
    table[["stability", "variance_explained"]] = np.mean(splits, axis=0)
    return table, labels_by_count


def _compute_deviance(
    design: MixedModelDesign, blocks: BlockStatistics, fitted: Float64Array, variances: Float64Array
) -> float:
    log_likelihood = compute_pair_log_likelihood(design, blocks, blocks.y - fitted, variances[None])
    return -2 * (log_likelihood.sum() + blocks.log_jacobian)


def _compute_dic(
    design: MixedModelDesign,
    blocks: BlockStatistics,
    laplace: LaplaceApproximation,
    rng: np.random.Generator,
) -> float:
    mean_deviance = 0.0
    mean_fitted, mean_variances = np.zeros_like(blocks.y), np.zeros_like(laplace.variances)
    draws = iter_draws(design, blocks, laplace, DIC_TUNING_STEP_COUNT, rng)
    for coefficients, variances in islice(draws, DIC_DRAW_COUNT):
        fitted = coefficients.compute_fitted(design)
        mean_deviance += _compute_deviance(design, blocks, fitted, variances) / DIC_DRAW_COUNT
        mean_fitted += fitted / DIC_DRAW_COUNT
        mean_variances += variances / DIC_DRAW_COUNT
    return 2 * mean_deviance - _compute_deviance(design, blocks, mean_fitted, mean_variances)


def _evaluate_split(
    edges: EdgeData, design: MixedModelDesign, candidates: range, run: Run, split_index: int
) -> list[tuple[float, float]]:
    """Split the families in half, and search each half for a partition with each block count.

    Returns:
        For each count, the adjusted Rand index between the halves' partitions, and the fraction
        of the second half's variance that the first half's partition explains.
    """
    family_ranks = run.make_rng(streams.BLNR_STABILITY_SPLITS, split_index).permutation(
        design.family_count
    )
    folds = assign_folds(design.family_indices[design.subject_indices], family_ranks, 2)
    halves = [replace(edges, rows=edges.rows[folds == fold]) for fold in (0, 1)]

    def search_half(fold: int) -> list[Labels]:
        make_rng = partial(run.make_rng, streams.BLNR_STABILITY_HALVES, split_index, fold)
        sketch = Sketch.from_edges(halves[fold], make_rng())
        starts = range(START_COUNT_PER_HALF)
        return [
            sketch.run_multistart_search(count, starts, partial(make_rng, count))
            for count in candidates
        ]

    results = []
    for count, first, second in zip(candidates, search_half(0), search_half(1), strict=True):
        sums, edge_counts, squares = halves[1].compute_pair_sums(first, count)
        variance_explained = float(np.sum(sums**2 / edge_counts.clip(1)) / squares.sum())
        results.append((compute_adjusted_rand_index(first, second), variance_explained))
    return results
