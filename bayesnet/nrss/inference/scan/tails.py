"""The far tail of a channel's permutation null, measured by multilevel splitting."""

import math
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.genetics.operator import BLOCK_SIZE
from bayesnet.nrss.inference.scan.channels import CHANNEL_COUNT
from bayesnet.nrss.inference.scan.permutation_null import (
    PermutationNull,
    PermutedPredictors,
)
from bayesnet.nrss.inference.scan.statistics import ScanFeatures
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.multilevel_splitting import TIE_TOLERANCE, TailEstimate, estimate_tail

MIN_MEASURED_P_VALUE = 1e-12
MIN_LOG_PROBABILITY = np.log(MIN_MEASURED_P_VALUE / CHANNEL_COUNT)  # of one channel
# The direct nulls that particles start from.
MIN_INITIAL_NULLS = 4096
MAX_REDRAWN_VALUES = 8_000_000
INITIAL_PARTICLE_COUNT = 96
SATURATED_BUDGET_FRACTION = 0.3  # where several tails must only show that p is below the range
SATURATED_SCORE = 40.0  # a channel score whose p-value is below the measured range
ANCHOR_RANK = 32  # the direct nulls give the probability of exceeding this one
# Particles times units of log probability, shared by all the requests of one scan.
# It is lower for more features, and higher for more predictors, than the reference counts.
WORK_BUDGET = 16_000
REFERENCE_FEATURE_COUNT = 4000
REFERENCE_PREDICTOR_COUNT = 100_000
# With under 12 carriers, or with relatives, a population can be trapped in one mode or retain too
# few source variants, so several are averaged.
MAX_RARE_STRATUM, MULTIMODAL_REPLICATES = 3, 3
MULTIMODAL_COST = 6  # relative to another request: its replicates, and their extra moves
MIN_PARTICLE_COUNT = 32
MAX_PARTICLE_COUNT = 1024
REPLICATE_SIZE = 256


class TailRequest(NamedTuple):
    """A channel of a stratum, and the largest statistic whose p-value is required."""

    stratum: int
    channel: int
    max_statistic: float
    max_score: float  # an estimate of minus its log p-value


@dataclass(frozen=True)
class ChannelTail:
    """Independent estimates of one tail, joined to the direct nulls at one of their quantiles."""

    replicates: list[TailEstimate]
    direct_statistics: Float32Array  # shape (null_count,)

    def compute_log_p(self, statistics: Float32Array) -> Float64Array:
        """Return the log probability that a null statistic reaches each of `statistics`."""
        anchor = np.sort(self.direct_statistics)[-ANCHOR_RANK]
        values = np.r_[anchor, statistics].astype(float) * (1 - TIE_TOLERANCE)
        count = len(self.replicates)
        estimates = [_interpolate_tail(tail, values) for tail in self.replicates]
        variances = [np.interp(values, tail.thresholds, tail.variances) for tail in self.replicates]
        # An unbiased estimate of p is too often too small. Adding its variance corrects that.
        log_p = np.logaddexp.reduce(estimates) + np.sum(variances, axis=0) / count**2
        return log_p[1:] - log_p[0] + np.log(np.mean(self.direct_statistics >= values[0]))


def measure_tails(
    null: PermutationNull,
    features: ScanFeatures,
    direct_statistics: dict[int, Float32Array],
    requests: list[TailRequest],
    run: Run,
) -> dict[tuple[int, int], ChannelTail]:
    """Measure the requested tails, starting from the most extreme of the direct nulls.

    Args:
        null: The source of the direct nulls.
        features: The scan features on which the direct nulls were scored.
        direct_statistics: By stratum, shape (null_count, channel_count).
        requests: The tails to measure. The fewer they are, the more particles each has.
        run: Supplies the random streams and the workers.

    Returns:
        The tails by stratum and channel.
    """
    particle_count, replicate_counts = _allocate_particles(null, features, requests)
    initial_count = max(MAX_REDRAWN_VALUES // null.subject_weights.size, MIN_INITIAL_NULLS)
    initial = {k: values[:initial_count] for k, values in direct_statistics.items()}
    rankings = [np.argsort(-initial[r.stratum][:, r.channel], kind="stable") for r in requests]
    starts = _redraw_nulls(null, requests, [r[:INITIAL_PARTICLE_COUNT] for r in rankings], run)

    def run_replicate(job: tuple[int, int]) -> tuple:
        index, replicate = job
        stratum, channel, max_statistic, _ = requests[index]
        rng = run.make_rng(streams.NRSS_MULTILEVEL_SPLITTING, stratum, channel, replicate)
        particles = PermutedPredictors(null, features, channel, starts[index])
        threshold = particles.statistics.min() * (1 - TIE_TOLERANCE)
        log_probability = np.log(np.mean(direct_statistics[stratum][:, channel] >= threshold))
        order = rng.permutation(len(starts[index]))
        particles.select_particles(np.resize(order, particle_count))
        tail = estimate_tail(
            particles, threshold, log_probability, max_statistic, MIN_LOG_PROBABILITY, rng
        )
        return astuple(tail)

    jobs = [(index, k) for index, count in enumerate(replicate_counts) for k in range(count)]
    tails = {
        (stratum, channel): ChannelTail([], direct_statistics[stratum][:, channel])
        for stratum, channel, *_ in requests
    }
    for job, fields in zip(
        jobs, run.map_tasks(run_replicate, jobs, "Measuring tails"), strict=True
    ):
        tails[requests[job[0]][:2]].replicates.append(TailEstimate(*fields))
    return tails


def _allocate_particles(
    null: PermutationNull, features: ScanFeatures, requests: list[TailRequest]
) -> tuple[int, list[int]]:
    """Divide the work budget; return the particles per replicate, and each request's replicates."""
    predictor_count = null.predictors.variant_count
    strata = np.array([request.stratum for request in requests])
    scores = np.array([request.max_score for request in requests])
    depths = (scores.clip(max=-MIN_LOG_PROBABILITY) - 3).clip(1)
    is_saturated = scores > SATURATED_SCORE
    budget = WORK_BUDGET * min(REFERENCE_FEATURE_COUNT / features.linear.shape[1], 1) ** 0.5
    budget *= max(predictor_count / REFERENCE_PREDICTOR_COUNT, 1)
    if is_saturated.sum() > 1:
        budget *= SATURATED_BUDGET_FRACTION
    is_multimodal = ~is_saturated & (
        (strata <= MAX_RARE_STRATUM) | bool(null.relatedness.relative_groups)
    )
    work = depths @ np.where(is_multimodal, MULTIMODAL_COST, 1)
    total = int(np.clip(budget / work, MIN_PARTICLE_COUNT, MAX_PARTICLE_COUNT))
    count = math.ceil(total / REPLICATE_SIZE)
    if len(requests) == 1:  # two cores can then share the work
        count += count % 2
    # A small scan with many associations would spend most of its time on the extra replicates.
    is_multimodal &= work * MIN_PARTICLE_COUNT <= max(budget, 2 * predictor_count)
    return total // count, np.where(is_multimodal, count * MULTIMODAL_REPLICATES, count).tolist()


def _redraw_nulls(
    null: PermutationNull, requests: list[TailRequest], indices: list[IndexArray], run: Run
) -> list[Float32Array]:
    """Regenerate, for each request, the direct nulls of its stratum at `indices`."""
    rows = [
        np.empty((stratum_indices.size, null.subject_weights.size), np.float32)
        for stratum_indices in indices
    ]

    def fill_from_block(key: tuple[int, int]) -> None:
        block = null.draw_block(*key, run)
        for request, requested, out in zip(requests, indices, rows, strict=True):
            if request.stratum == key[0]:
                in_block = requested // BLOCK_SIZE == key[1]
                out[in_block] = block[requested[in_block] % BLOCK_SIZE]

    keys = {
        (request.stratum, block_index)
        for request, requested in zip(requests, indices, strict=True)
        for block_index in (requested // BLOCK_SIZE).tolist()
    }
    list(map_in_threads(fill_from_block, sorted(keys)))
    return rows


def _interpolate_tail(tail: TailEstimate, values: Float64Array) -> Float64Array:
    """Interpolate log p between the levels, and continue at its mean slope beyond the last.

    The tails are log-concave, so that continuation overstates p.
    """
    thresholds = tail.thresholds
    log_probabilities = tail.log_probabilities
    log_p = np.interp(values, thresholds, log_probabilities)
    if thresholds.size > 1 and not tail.is_exhausted:
        slope = (log_probabilities[-1] - log_probabilities[0]) / (thresholds[-1] - thresholds[0])
        log_p += slope * (values - thresholds[-1]).clip(0)
    return log_p
