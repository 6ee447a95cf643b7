"""Conversion of the scan's statistics to p-values.

Channels are put on a common scale within each stratum of carrier count. A predictor's best channel
is ranked among the best channels of permuted predictors, which accounts exactly for that choice.
Beyond the range of those ranks, `tails` measures the null by multilevel splitting.
"""

import numpy as np
from scipy.special import chdtri, gammaln

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.nrss.inference.scan.channels import COMBINED_SUM, EDGE, WHITENED_SUM
from bayesnet.nrss.inference.scan.permutation_null import PermutationNull
from bayesnet.nrss.inference.scan.statistics import ScanFeatures
from bayesnet.nrss.inference.scan.tails import (
    SATURATED_SCORE,
    ChannelTail,
    TailRequest,
    measure_tails,
)
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.context import Run

SURVIVAL_KNOTS = np.array([1, 0.8, 0.5, 0.3, 0.15, 0.08, 0.04])  # exponential beyond the last
CHI_SQUARE_CHANNELS = [WHITENED_SUM, COMBINED_SUM]
MIN_RANK = 24  # smaller ranks are too noisy to use
# Screening extrapolates with this slope. It is liberal, since the final test measures the tail.
SCREENING_SLOPE = 1.2
MAX_UNSHARED_TAILS = 6
MIN_SHARED_SCORE = 20.0
RUNNER_UP_RATIO = 0.75
MAX_TAILS_WITH_RUNNERS_UP = 3
MIN_LOG_P = -680.0  # above the underflow of float64
BATCH_SIZE = 1 << 16  # predictors
MIN_GENOME_SIZE = 5000
MIN_SNP_SET_COUNT = 200


class Calibration:
    """The null distribution of the statistics of one residual.

    A channel score is minus the log of a channel's p-value, by quantiles and an exponential tail.
    Scores only select and rank channels, so the p-values do not depend on that tail.
    """

    def __init__(
        self, null: PermutationNull, features: ScanFeatures, null_count: int, run: Run
    ) -> None:
        """Score at least `null_count` permuted predictors."""
        self._null = null
        self._features = features
        self._statistics = null.compute_statistics(features, null_count, run)
        self._scales = {k: _ChannelScale(values) for k, values in self._statistics.items()}
        null_scores = {
            stratum: self._scales[stratum].compute_scores(values, leave_one_out=True)
            for stratum, values in self._statistics.items()
        }
        self._best_scores = {k: np.sort(scores.max(axis=1)) for k, scores in null_scores.items()}
        self._pooled = np.sort(np.concatenate(list(self._best_scores.values())))
        self._anchor = self._pooled[-MIN_RANK]
        # Extreme nulls exceed the anchor in several correlated channels at once.
        extreme = np.vstack(list(null_scores.values())) >= self._pooled[-4 * MIN_RANK]
        channel_count = np.mean([scale.is_informative.sum() for scale in self._scales.values()])
        overlap = max(extreme.sum() / extreme.any(axis=1).sum(), 1)
        self._effective_channel_count = max(channel_count / overlap, 1)
        self._tails: dict[tuple[int, int], ChannelTail] = {}

    def compute_scores(self, statistics: Float32Array, carriers: Float64Array) -> Float64Array:
        """Return the channel scores, shape (predictor_count, channel_count)."""
        scores = np.zeros(statistics.shape)
        strata = self._null.find_strata(carriers)
        for stratum, scale in self._scales.items():
            scores[strata == stratum] = scale.compute_scores(statistics[strata == stratum])
        return scores

    def compute_p_values(
        self, statistics: Float32Array, carriers: Float64Array, run: Run | None = None
    ) -> Float64Array:
        """Compute each predictor's p-value; NaN for one that cannot be tested.

        Args:
            statistics: Shape (predictor_count, channel_count).
            carriers: Effective carrier counts, shape (predictor_count,).
            run: If given, the tails that these predictors need are measured. Otherwise a p-value
                beyond the tails measured so far is extrapolated, and valid only for screening.
        """
        best_scores = np.concatenate(
            [
                self.compute_scores(statistics[rows], carriers[rows]).max(axis=1)
                for rows in make_batch_slices(carriers.size, BATCH_SIZE)
            ]
        )
        strata = self._null.find_strata(carriers)
        ranks = _count_at_least(self._pooled, np.minimum(best_scores, self._anchor))
        p_values = ranks / self._pooled.size
        extreme = np.flatnonzero(best_scores > self._anchor + 1e-3)
        if run is not None and extreme.size:
            requests = self._list_tail_requests(statistics[extreme], carriers[extreme])
            self._tails = measure_tails(self._null, self._features, self._statistics, requests, run)
        if self._tails:
            log_p = self._evaluate_tails(statistics[extreme], strata[extreme]).clip(MIN_LOG_P)
            # This joins the ranks smoothly, and leaves a much smaller p-value as it is.
            p_values[extreme] *= -np.expm1(-np.exp(log_p) / p_values[extreme])
        else:
            log_ratios = -SCREENING_SLOPE * (best_scores[extreme] - self._anchor)
            p_values[extreme] *= np.exp(log_ratios.clip(MIN_LOG_P))

        # No p-value may be below its stratum's empirical bound, or the permutation limit.
        for stratum, null_scores in self._best_scores.items():
            rows = strata == stratum
            count = _count_at_least(null_scores, best_scores[rows])
            p_values[rows] = np.maximum(p_values[rows], (count - 2 * count**0.5) / null_scores.size)
        n = self._null.relatedness.family_count
        k = np.minimum(carriers, n / 2)
        return np.maximum(p_values, np.exp(gammaln(k + 1) + gammaln(n - k + 1) - gammaln(n + 1)))

    def _list_tail_requests(
        self, statistics: Float32Array, carriers: Float64Array
    ) -> list[TailRequest]:
        """Request each predictor's best channel.

        If that makes many requests, strong associations share channels that are nearly as good.
        If it makes few, each predictor's second channel is added where it is close.
        """
        scores = self.compute_scores(statistics, carriers)
        strata = self._null.find_strata(carriers)
        is_required = np.zeros(scores.shape, bool)
        request_count = len(set(zip(strata, scores.argmax(axis=1), strict=True)))
        for stratum in np.unique(strata) if request_count > MAX_UNSHARED_TAILS else ():
            rows = np.flatnonzero(strata == stratum)
            best = scores[rows].max(axis=1, keepdims=True)
            is_adequate = scores[rows] > np.minimum(SATURATED_SCORE, RUNNER_UP_RATIO * best)
            is_adequate &= best > MIN_SHARED_SCORE
            while is_adequate.any():
                channel = int(np.sum(is_adequate * np.log1p(scores[rows]), axis=0).argmax())
                is_required[rows[is_adequate[:, channel]], channel] = True
                is_adequate[is_adequate[:, channel]] = False
        remaining = np.flatnonzero(~is_required.any(axis=1))
        ranking = np.argsort(-scores[remaining], axis=1)
        is_required[remaining, ranking[:, 0]] = True
        if request_count <= MAX_TAILS_WITH_RUNNERS_UP:
            best, second = (scores[remaining, ranking[:, rank]] for rank in (0, 1))
            is_required[remaining, ranking[:, 1]] = second > RUNNER_UP_RATIO * best

        requests = []
        for stratum in np.unique(strata).tolist():
            required = is_required & (strata == stratum)[:, None]
            for channel in np.flatnonzero(required.any(axis=0)).tolist():
                row = np.argmax(statistics[:, channel] * required[:, channel])
                request = TailRequest(
                    stratum,
                    channel,
                    max_statistic=float(statistics[row, channel]),
                    max_score=float(scores[row, channel]),
                )
                requests.append(request)
        return requests

    def _evaluate_tails(self, statistics: Float32Array, strata: IndexArray) -> Float64Array:
        """Return the log of the smallest measured channel p-value, adjusted for the channels."""
        log_p = np.zeros(strata.size)
        for (stratum, channel), tail in self._tails.items():
            rows = strata == stratum
            log_p[rows] = np.minimum(log_p[rows], tail.compute_log_p(statistics[rows, channel]))
        return log_p + np.log(self._effective_channel_count)


class _ChannelScale:
    """Each channel's null in one stratum: quantiles, then an exponential tail."""

    def __init__(self, nulls: Float32Array) -> None:
        self._center = np.cbrt(nulls[:, CHI_SQUARE_CHANNELS].astype(np.float64)).mean(axis=0)
        ordered = np.sort(self._transform_statistics(nulls), axis=0)
        ranks = ((1 - SURVIVAL_KNOTS) * len(nulls)).astype(int)
        self._knots = ordered[ranks]
        excess = ordered[ranks[-1] + 1 :] - self._knots[-1]
        self._total_excess = excess.sum(axis=0)
        self._excess_count = len(excess)
        # A channel whose null varies only by rounding error cannot show an association.
        self.is_informative = np.ptp(nulls, axis=0) > 1e-4 * nulls.max(axis=0)

    def _transform_statistics(self, statistics: Float32Array) -> Float64Array:
        """Put each channel on a scale where its tail is exponential or lighter."""
        values = statistics.astype(np.float64)
        # Skewed edges times rare alleles have a Poisson-like tail, which is exponential in z.
        values[:, EDGE] = np.sqrt(values[:, EDGE])
        # A chi-square's cube root is Gaussian (Wilson and Hilferty).
        deviation = np.cbrt(values[:, CHI_SQUARE_CHANNELS]) - self._center
        values[:, CHI_SQUARE_CHANNELS] = deviation * np.abs(deviation)
        return values

    def compute_scores(self, statistics: Float32Array, leave_one_out: bool = False) -> Float64Array:
        """Convert `statistics`, shape (predictor_count, channel_count), to channel scores.

        With `leave_one_out`, `statistics` are the nulls, and each is excluded from its tail fit.
        """
        transformed = self._transform_statistics(statistics)
        scores = np.zeros(statistics.shape)
        for channel in np.flatnonzero(self.is_informative):
            values = transformed[:, channel]
            knots = self._knots[:, channel]
            excess = (values - knots[-1]).clip(0)
            mean_excess = self._total_excess[channel] - leave_one_out * excess
            mean_excess /= self._excess_count - leave_one_out
            mean_excess = np.maximum(mean_excess, 1e-3 * (knots[-1] - knots[0]) + 1e-30)  # ties
            body = np.interp(values, knots, -np.log(SURVIVAL_KNOTS))
            scores[:, channel] = body + excess / mean_excess
        return scores


def compute_inflation_factor(p_values: Float64Array, snp_set_count: int) -> float | None:
    """Return the genomic inflation factor, or None where a single locus could raise it."""
    tested = p_values[~np.isnan(p_values)]
    if tested.size < MIN_GENOME_SIZE or snp_set_count < MIN_SNP_SET_COUNT:
        return None
    return float(chdtri(1, np.median(tested)) / chdtri(1, 0.5))


def _count_at_least(ordered: Float64Array, values: Float64Array) -> IndexArray:
    """Count the sorted numbers that reach each value, including ties up to rounding error."""
    return ordered.size - np.searchsorted(ordered, values - 1e-3)
