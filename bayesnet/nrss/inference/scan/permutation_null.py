"""Null predictors: real ones with their subjects permuted, drawn directly or by Markov moves."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.errors import InputError
from bayesnet.genetics.association import run_permutation_null
from bayesnet.genetics.operator import BLOCK_SIZE, GenotypeOperator
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.scan.channel_statistics import compute_channel_statistics
from bayesnet.nrss.inference.scan.moves import apply_moves
from bayesnet.nrss.inference.scan.statistics import ScanFeatures
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.stats.permutation import PartialPermutation
from bayesnet.stats.relatedness import Relatedness

# With few carriers a score is a sum of few scans, and has their tail rather than a Gaussian one.
STRATUM_LIMITS = np.array([1.5, 3, 6, 12, 24, 48])
MIN_NULLS_PER_STRATUM = 1024
MIN_NULL_COUNT = 4096
MAX_NULL_COUNT = 16384
MAX_SORTED_PREDICTORS = 64


@dataclass(frozen=True)
class PermutationNull:
    """The predictors to permute, by stratum of carrier count.

    Every scan of a fit uses the same permutations.
    """

    predictors: GenotypeOperator
    relatedness: Relatedness
    subject_weights: Float32Array
    source_variants: dict[int, IndexArray]  # of each stratum, in random order

    @classmethod
    def from_carriers(cls, edge_data: EdgeData, carriers: Float64Array, run: Run) -> Self:
        """Stratify all predictors by their effective carrier count.

        Args:
            edge_data: The edges and predictors, in canonical order.
            carriers: Shape (predictor_count,); NaN for a predictor that cannot be tested.
            run: Supplies the random streams and the workers.
        """
        strata = np.where(np.isnan(carriers), -1, np.digitize(carriers, STRATUM_LIMITS))
        if (strata < 0).all():
            raise InputError("No SNP varies among the analyzed subjects, beyond the covariates.")
        order = np.arange(strata.size)
        if strata.size <= MAX_SORTED_PREDICTORS:  # so that the names of levels change no p-value
            x = edge_data.predictors.read_dense_block(order).x
            order = np.argsort(np.abs(x @ np.sqrt(np.arange(x.shape[1]))), kind="stable")
        source_variants = {
            stratum: run.make_rng(streams.NRSS_NULL_SOURCES, stratum).permutation(
                order[strata[order] == stratum]
            )
            for stratum in np.unique(strata[strata >= 0]).tolist()
        }
        weights = edge_data.subject_weights.astype(np.float32)
        return cls(edge_data.predictors, edge_data.relatedness, weights, source_variants)

    def compute_statistics(
        self, features: ScanFeatures, null_count: int, run: Run
    ) -> dict[int, Float32Array]:
        """Score permuted predictors.

        Args:
            features: The scan features of the residual.
            null_count: The minimum number of nulls in all strata together.
            run: Supplies the random streams and the workers.

        Returns:
            For each stratum, an array of shape (stratum_null_count, channel_count).
        """
        min_count = min(MIN_NULLS_PER_STRATUM, null_count // 4)
        variant_count = sum(variants.size for variants in self.source_variants.values())
        jobs = []
        for stratum, variants in self.source_variants.items():
            # Every scan must occur among the carriers, or an outlying one would be significant.
            covering_count = min(8 * self.subject_weights.size / 2**stratum, 2 * MAX_NULL_COUNT)
            count = max(null_count * variants.size / variant_count, min_count, covering_count)
            jobs += [(stratum, block) for block in range(int(np.ceil(count / BLOCK_SIZE)))]

        results = run_permutation_null(features, lambda job: self.draw_block(*job, run), jobs, run)
        blocks: dict[int, list[Float32Array]] = {stratum: [] for stratum in self.source_variants}
        for job, block in zip(jobs, results, strict=True):
            blocks[job[0]].append(block)
        return {stratum: np.vstack(parts) for stratum, parts in blocks.items()}

    def draw_block(self, stratum: int, block_index: int, run: Run) -> Float32Array:
        """Draw weighted null predictors of `stratum`, shape (BLOCK_SIZE, subject_count).

        The result depends only on `stratum`, `block_index` and the seed of `run`.
        """
        # Relatives retain their source's proportion of variance, so sources are used in turn.
        source_indices = block_index * BLOCK_SIZE + np.arange(BLOCK_SIZE)
        variants, inverse = np.unique(
            self.source_variants[stratum].take(source_indices, mode="wrap"), return_inverse=True
        )
        x = (self.predictors.read_dense_block(variants).x / self.subject_weights)[inverse]
        x = self.relatedness.resample_variants(
            x, run.make_rng(streams.NRSS_PERMUTATIONS, stratum, block_index)
        )
        x *= self.subject_weights
        return x

    def find_strata(self, carriers: Float64Array) -> IndexArray:
        """Return the nearest resampled stratum for each carrier count."""
        strata = np.array(list(self.source_variants))
        distances = np.abs(np.digitize(carriers, STRATUM_LIMITS)[:, None] - strata)
        return strata[distances.argmin(axis=1)]


class PermutedPredictors:
    """Particles for multilevel splitting, whose moves permute a subset of the subjects.

    The moves preserve the exact permutation null, so they are valid for few subjects, rare alleles
    and relatives. Each updates the products with the features from that subset's rows alone.
    """

    def __init__(
        self, null: PermutationNull, features: ScanFeatures, channel: int, x: Float32Array
    ) -> None:
        self._features = features
        self._channel = channel
        relatedness = null.relatedness
        self._moves = PartialPermutation.from_families(
            relatedness.exchangeable_groups, relatedness.relative_groups
        )
        self._scales = null.subject_weights * relatedness.null_scales
        self._values = x / self._scales
        self._linear, self._quadratic = features.multiply_for_channel(x, channel)
        statistics = compute_channel_statistics(
            self._linear, self._quadratic, features.layout, channel
        )
        self.statistics = statistics[:, channel].astype(np.float64)

    def select_particles(self, indices: IndexArray) -> None:
        """Replace the population by the particles at `indices`."""
        self._values = self._values[indices]
        self.statistics = self.statistics[indices]
        self._linear = self._linear[indices]
        self._quadratic = self._quadratic[indices]

    def move_particles(
        self, step_size: float, threshold: float, move_count: int, rng: np.random.Generator
    ) -> tuple[Float64Array, int, int]:
        """Apply `move_count` moves of `step_size` drawn from `rng`, staying above `threshold`.

        See `Particles.move_particles` for the result.
        """
        moves = self._moves.propose_moves(step_size, move_count, self.statistics.size, rng)
        state = self._values, self._linear, self._quadratic, self.statistics
        features = self._features
        return apply_moves(
            state,
            moves,
            self._scales,
            features.linear,
            features.quadratic,
            features.layout,
            self._channel,
            threshold,
        )
