"""Linkage disequilibrium (LD) between neighboring variants: pruning and SNP sets."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float32Array, Float64Array, IndexArray
from bayesnet.errors import InputError
from bayesnet.genetics.reader import GenotypeReader, read_dosages, split_cache_blocks
from bayesnet.genetics.variants import sort_by_position
from bayesnet.runtime.jit import compile_kernel

MAX_LD_SET_SIZE = 100
LD_SET_R2 = 0.02  # two variants of a SNP set are linked if their squared correlation is larger
PRUNING_WINDOW = 100
PRUNING_STEP = 10
PRUNING_R2 = 0.2
MAX_PRUNING_WINDOW = 5000
TILE_SIZE = 128  # variants per matrix product


def compute_banded_products(x: NDArray, y: NDArray, row_count: int, width: int) -> Float32Array:
    """Compute a band of `x @ y.T`, from the diagonal to the right.

    Args:
        x: Shape (variant_count, sample_count).
        y: With the shape of `x`.
        row_count: The number of leading rows of the band to compute.
        width: The width of the band, including the diagonal.

    Returns:
        Shape (row_count, width). Entry (p, k) is `x[p] @ y[p + k]`, or 0 past the last variant.
    """
    band = np.zeros((row_count, width), np.float32)
    for start in range(0, row_count, TILE_SIZE):
        tile_size = min(TILE_SIZE, row_count - start)
        tile = np.zeros((tile_size, tile_size + width), np.float32)
        neighbors = y[start : start + tile_size + width - 1]
        tile[:, : len(neighbors)] = x[start : start + tile_size] @ neighbors.T
        windows = np.lib.stride_tricks.sliding_window_view(tile.ravel(), width)
        band[start : start + tile_size] = windows[:: tile_size + width + 1]
    return band


def prune_variants(
    reader: GenotypeReader,
    variants: pd.DataFrame,
    window: int = PRUNING_WINDOW,
    step: int = PRUNING_STEP,
    r2: float = PRUNING_R2,
) -> BoolArray:
    """Remove the rarer variant of each correlated pair, as PLINK's --indep-pairwise does.

    Args:
        reader: The genotypes.
        variants: Their `chromosome` and `position`.
        window: The number of consecutive variants within which pairs are compared.
        step: The number of variants by which the window advances.
        r2: The largest squared correlation between two retained variants.

    Returns:
        The mask of retained variants, shape (variant_count,).
    """
    if not (1 <= step <= window <= MAX_PRUNING_WINDOW and 0 <= r2 < 1):
        raise InputError(
            f"Pruning requires 1 ≤ step ≤ window ≤ {MAX_PRUNING_WINDOW:,} SNPs and 0 ≤ r2 < 1; "
            f"got step={step}, window={window}, r2={r2}."
        )
    keep_mask = np.zeros(len(variants), bool)
    chromosome_codes = pd.factorize(variants["chromosome"])[0]
    order = sort_by_position(variants, chromosome_codes)
    for indices in np.split(order, np.flatnonzero(np.diff(chromosome_codes[order])) + 1):
        bands, minor_frequencies = [], []
        for block in split_cache_blocks(np.arange(indices.size), reader.shape[1]):
            dosages = read_dosages(reader, indices[block[0] : block[-1] + window])
            x = dosages.astype(np.float32, copy=False) - 1
            band, frequencies = _find_linked_pairs(x, block.size, window, r2)
            bands.append(band)
            minor_frequencies.append(frequencies)
        keep_mask[indices] = _prune_windows(
            np.vstack(bands), np.concatenate(minor_frequencies), step
        )
    return keep_mask


def _find_linked_pairs(
    x: Float32Array, row_count: int, width: int, r2: float
) -> tuple[BoolArray, Float64Array]:
    """Compare squared correlations with `r2`, without imputation: on each pair's shared calls.

    Args:
        x: Dosages minus 1, shape (variant_count, sample_count), with NaN for a missing call.
        row_count: The number of leading variants to compare with their successors.
        width: The width of the band, including the diagonal.
        r2: The threshold.

    Returns:
        The band of linked pairs, shape (row_count, width), and the minor allele frequencies,
        which are 0 for a constant variant.
    """
    is_called = (~np.isnan(x)).astype(np.float32)
    x = np.nan_to_num(x)

    def sum_products(first: NDArray, second: NDArray) -> Float64Array:
        return compute_banded_products(first, second, row_count, width).astype(np.float64)

    if is_called.all():  # each sum over a pair's samples then depends on one variant only
        moments = [is_called.sum(1), x.sum(1), (x * x).sum(1)]
        padded = np.pad(moments, ((0, 0), (0, width))).astype(float)
        windows = np.lib.stride_tricks.sliding_window_view(padded, width, axis=1)
        counts, second_sums, second_squares = windows[:, :row_count]
        first_sums, first_squares = padded[1:, :row_count, None]
    else:
        counts = sum_products(is_called, is_called)
        first_sums, first_squares = sum_products(x, is_called), sum_products(x * x, is_called)
        second_sums, second_squares = sum_products(is_called, x), sum_products(is_called, x * x)

    # These moments are multiplied by the squared count, which cancels in the correlation.
    first_variance = counts * first_squares - first_sums * first_sums
    second_variance = counts * second_squares - second_sums * second_sums
    covariance = counts * sum_products(x, x) - first_sums * second_sums
    is_linked = covariance**2 > r2 * (1 + 1e-12) * first_variance * second_variance
    minor_frequencies = (1 - np.abs(first_sums[:, 0]) / counts[:, 0].clip(1)) / 2
    return is_linked, minor_frequencies * (first_variance[:, 0] > 0)


@compile_kernel()
def _prune_windows(is_linked: BoolArray, minor_frequencies: Float64Array, step: int) -> BoolArray:
    """Prune one chromosome, repeating passes over each window until no linked pair remains.

    In each pass, a variant is compared only with its first linked successor.

    Args:
        is_linked: The band of linked pairs, shape (variant_count, window).
        minor_frequencies: Shape (variant_count,). A variant with frequency 0 is removed.
        step: The number of variants by which the window advances.

    Returns:
        The mask of retained variants, shape (variant_count,).
    """
    variant_count, window = is_linked.shape
    keep_mask = minor_frequencies > 0
    for start in range(0, variant_count, step):
        stop = min(start + window, variant_count)
        has_changed = True
        while has_changed:
            has_changed = False
            for first in range(start, stop):
                if not keep_mask[first]:
                    continue
                for second in range(first + 1, stop):
                    if keep_mask[second] and is_linked[first, second - first]:
                        is_rarer = minor_frequencies[first] < minor_frequencies[second] - 1e-12
                        keep_mask[first if is_rarer else second] = False
                        has_changed = True
                        break
    return keep_mask


@compile_kernel()
def assign_ld_sets(linked_bits: NDArray[np.uint8], chromosome_codes: IndexArray) -> IndexArray:
    """Partition consecutive variants into SNP sets, by the rule of the NRSS paper.

    Each set is the longest run from its first variant in whose correlation matrix more than half
    of the entries, including the diagonal, are linked. It lies within one chromosome, and has at
    most `MAX_LD_SET_SIZE` variants.

    Args:
        linked_bits: The band of linked pairs after `np.packbits`, shape (variant_count,
            byte_count). Bit k of row p is set if the variants p and p + k are linked.
        chromosome_codes: Shape (variant_count,).

    Returns:
        Each variant's set index, shape (variant_count,).
    """
    variant_count = len(linked_bits)
    set_indices = np.empty(variant_count, np.intp)
    start = set_index = 0
    while start < variant_count:
        set_size = linked_count = 1
        for last in range(start + 1, min(start + MAX_LD_SET_SIZE, variant_count)):
            if chromosome_codes[last] != chromosome_codes[start]:
                break
            linked_count += 1
            for variant in range(start, last):
                lag = last - variant
                linked_count += 2 * (linked_bits[variant, lag // 8] >> (7 - lag % 8) & 1)
            if 2 * linked_count > (last - start + 1) ** 2:
                set_size = last - start + 1
        set_indices[start : start + set_size] = set_index
        start += set_size
        set_index += 1
    return set_indices
