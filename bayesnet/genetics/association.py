"""The association scan of every model: blocked, parallel and checkpointed.

A model supplies the statistic, the permutation scheme under which its null hypothesis is
exchangeable, and the conversion of null statistics to p-values: `run_scan` and
`run_permutation_null` return uncalibrated statistics.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.genetics.operator import GenotypeBlock, GenotypeOperator, split_variant_blocks
from bayesnet.runtime.context import Run


class AssociationTest(Protocol):
    """A statistic of each variant against a fixed outcome. It is sent to the workers."""

    def score_block(self, block: GenotypeBlock) -> dict[str, NDArray]:
        """Return named statistics, each with one row per variant of `block`."""

    def score_null_block(self, x: Float32Array) -> NDArray:
        """Return the statistic to calibrate, with one row per variant.

        Args:
            x: Permuted variants, shape (variant_count, sample_count).
        """


@dataclass(frozen=True)
class ScanResult:
    """The output of `run_scan`. Each array has one row per scanned variant."""

    variant_indices: IndexArray
    statistics: dict[str, NDArray]  # as named by `AssociationTest.score_block`
    mean_dosages: Float64Array
    call_counts: NDArray[np.int64]


def run_scan(
    test: AssociationTest,
    operator: GenotypeOperator,
    run: Run,
    label: str,
    variant_indices: IndexArray | None = None,
) -> ScanResult:
    """Score variants in blocks of a fixed size, so that no result depends on the workers.

    Args:
        test: The statistic.
        operator: The genotypes. A single exposure is an operator with one variant.
        run: Supplies the workers, and the checkpoint that stores each block's result.
        label: The text of the progress output.
        variant_indices: At least one variant to score; all by default.

    Returns:
        The uncalibrated statistics, in the order of `variant_indices`.
    """
    if variant_indices is None:
        variant_indices = np.arange(operator.variant_count)

    def score_variants(indices: IndexArray) -> tuple[dict[str, NDArray], NDArray, NDArray]:
        block = operator.read_dense_block(indices)
        return test.score_block(block), block.mean_dosages, block.call_counts

    results = run.map_tasks(score_variants, split_variant_blocks(variant_indices), label)
    statistics, mean_dosages, call_counts = zip(*results, strict=True)
    return ScanResult(
        variant_indices,
        {name: np.concatenate([block[name] for block in statistics]) for name in statistics[0]},
        np.concatenate(mean_dosages),
        np.concatenate(call_counts),
    )


def run_permutation_null[Key](
    test: AssociationTest,
    draw_block: Callable[[Key], Float32Array],
    block_keys: Sequence[Key],
    run: Run,
) -> list[NDArray]:
    """Score blocks of permuted variants.

    Args:
        test: The statistic.
        draw_block: Returns the permuted variants × samples for a key. It runs on a worker, so it
            must derive its random stream from the key.
        block_keys: One argument of `draw_block` per block, such as its index.
        run: Supplies the workers, and the checkpoint that stores each block's result.

    Returns:
        The result of `test.score_null_block` for each key.
    """

    def score_permuted_variants(key: Key) -> NDArray:
        return test.score_null_block(draw_block(key))

    return run.map_tasks(score_permuted_variants, block_keys, "Resampling the null")


def build_variant_table(
    variants: pd.DataFrame, mean_dosages: Float64Array, call_counts: NDArray
) -> pd.DataFrame:
    """Add the effect allele's `frequency` and the call count `n` to a table of scanned variants.

    Args:
        variants: One row per scanned variant, with the column `effect_allele`.
        mean_dosages: Shape (variant_count,).
        call_counts: Shape (variant_count,).

    Returns:
        A new table. The frequency is NaN for a predictor without alleles, and for a variant
        without calls.
    """
    is_undefined = variants["effect_allele"].isna() | (call_counts == 0)
    frequencies = np.where(is_undefined, np.nan, mean_dosages / 2)
    return variants.assign(frequency=frequencies, n=call_counts)
