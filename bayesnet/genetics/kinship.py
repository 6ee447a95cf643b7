"""Detection of close relatives by the KING-robust kinship coefficient (Manichaikul et al. 2010)."""

from typing import Any

import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from bayesnet.array_types import IndexArray
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.jit import compile_kernel
from bayesnet.runtime.threads import map_in_threads

# Shape (sample_count, 3, word_count): for each of the dosages 0, 1 and 2, one bit per variant.
type GenotypeBits = NDArray[np.uint64]

MIN_RELATIVE_KINSHIP = 2**-3.5  # KING's lower bound for second-degree relatives
MISSING_CALL = -1
# Pairs are screened on a subset of variants, four standard errors below `MIN_RELATIVE_KINSHIP`.
SCREEN_VARIANT_COUNT = 2048
MIN_SCREEN_KINSHIP = 0.03
TILE_SIZE = 128  # samples per task, whose bits fit in the processor's cache


def find_related_pairs(calls: NDArray[np.int8]) -> tuple[IndexArray, IndexArray]:
    """Find the pairs of samples whose kinship exceeds `MIN_RELATIVE_KINSHIP`.

    Args:
        calls: Hard calls, shape (sample_count, variant_count); `MISSING_CALL` where missing.

    Returns:
        The larger and the smaller sample index of each pair, each of shape (pair_count,).
    """
    screen_indices = np.unique(
        np.arange(SCREEN_VARIANT_COUNT) * calls.shape[1] // SCREEN_VARIANT_COUNT
    )
    screen_bits, all_bits = map_in_threads(pack_calls, [calls.take(screen_indices, axis=1), calls])
    heterozygous_counts = np.bitwise_count(screen_bits[:, 1]).sum(axis=1)

    def find_tile_pairs(tile: slice) -> IndexArray:
        is_related = _find_related_in_tile(
            screen_bits, heterozygous_counts, all_bits, tile.start, tile.stop
        )
        return np.argwhere(is_related) + np.array([tile.start, 0])

    tiles = make_batch_slices(len(calls), TILE_SIZE)
    first, second = np.vstack(list(map_in_threads(find_tile_pairs, tiles))).T
    return first, second


def pack_calls(calls: NDArray[np.int8]) -> GenotypeBits:
    """Convert `calls`, shape (sample_count, variant_count), to bits. A missing call sets none."""
    padded = np.pad(calls, ((0, 0), (0, -calls.shape[1] % 64)), constant_values=MISSING_CALL)
    bit_planes = [np.packbits(padded == dosage, axis=1) for dosage in range(3)]
    return np.ascontiguousarray(np.stack(bit_planes, axis=1)).view(np.uint64)


@compile_kernel()
def compute_kinship(bits: GenotypeBits, i: int, j: int) -> float:
    """Compute the kinship of the samples `i` and `j` of `bits`, on the variants called in both."""
    first, second = bits[i], bits[j]
    first_heterozygous_count = second_heterozygous_count = np.uint64(0)
    for word in range(first.shape[1]):
        first_called = first[0, word] | first[1, word] | first[2, word]
        second_called = second[0, word] | second[1, word] | second[2, word]
        first_heterozygous_count += _count_set_bits(first[1, word] & second_called)
        second_heterozygous_count += _count_set_bits(second[1, word] & first_called)
    min_count = float(min(first_heterozygous_count, second_heterozygous_count))
    return 0.5 - _compute_squared_distance(bits, i, j) / (4 * min_count) if min_count else 0.0


@compile_kernel()
def _find_related_in_tile(
    screen_bits: GenotypeBits,
    heterozygous_counts: NDArray,
    all_bits: GenotypeBits,
    start: int,
    stop: int,
) -> NDArray:
    """Compare each sample of a tile with every sample that has a smaller index.

    The screen is conservative: missing calls can only increase the number of pairs that pass it.

    Args:
        screen_bits: The variants of the screen.
        heterozygous_counts: In `screen_bits`, shape (sample_count,).
        all_bits: All variants.
        start: The tile's first sample index.
        stop: The index after the tile's last sample.

    Returns:
        The mask of related pairs, shape (stop - start, stop).
    """
    is_related = np.zeros((stop - start, stop), np.bool_)
    for j in range(stop):
        for i in range(max(start, j + 1), stop):
            min_count = min(heterozygous_counts[i], heterozygous_counts[j])
            max_distance = 4 * (0.5 - MIN_SCREEN_KINSHIP) * min_count
            if _compute_squared_distance(screen_bits, i, j) <= max_distance:
                is_related[i - start, j] = compute_kinship(all_bits, i, j) > MIN_RELATIVE_KINSHIP
    return is_related


@compile_kernel(inline="always")
def _compute_squared_distance(bits: GenotypeBits, i: int, j: int) -> float:
    """Sum the squared dosage differences of the samples `i` and `j` of `bits`."""
    ibs1_count = ibs0_count = np.uint64(0)  # variants with one and with no allele in common
    for word in range(bits.shape[2]):
        a0, a1, a2 = bits[i, 0, word], bits[i, 1, word], bits[i, 2, word]
        b0, b1, b2 = bits[j, 0, word], bits[j, 1, word], bits[j, 2, word]
        ibs1_count += _count_set_bits(a1 & (b0 | b2) | b1 & (a0 | a2))
        ibs0_count += _count_set_bits(a0 & b2 | a2 & b0)
    return float(ibs1_count) + 4 * float(ibs0_count)


def _generate_popcount(_: Any, integer_type: Any) -> tuple:
    """Return the numba signature and the code generator of the population count instruction."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return integer_type(integer_type), generate_code


_count_set_bits: Any = intrinsic(_generate_popcount)
