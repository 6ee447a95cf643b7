"""The interface to stored genotypes, and adapters that select, combine or recode them.

A reader contains no sample or variant table, so it is cheap to send to a worker.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float32Array, IndexArray
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.jit import compile_kernel

CACHE_BLOCK_VALUES = 1 << 21  # float32 dosages that fit in the last-level cache
MIN_CACHE_BLOCK_SIZE = 64  # variants


@runtime_checkable
class GenotypeReader(Protocol):
    """Random access to a variants × samples matrix. Several threads may read at once."""

    @property
    def shape(self) -> tuple[int, int]:
        """The variant count and the sample count."""

    def read_block(self, variant_indices: IndexArray, sample_indices: IndexArray) -> NDArray:
        """Read counts of the effect allele in their stored dtype.

        Returns:
            A new array of shape (variant_indices.size, sample_indices.size). In an int8 array, a
            negative value is a missing call. In any other dtype, only NaN is missing.
        """

    def get_fingerprint(self) -> object:
        """Return the values that determine the content, for `runtime.fingerprint` to digest."""


def read_dosages(
    reader: GenotypeReader,
    variant_indices: IndexArray | None = None,
    sample_indices: IndexArray | None = None,
) -> NDArray:
    """Read a block as floating-point numbers, with NaN for a missing call.

    Args:
        reader: The genotypes.
        variant_indices: The variants to read; all by default.
        sample_indices: The samples to read; all by default.

    Returns:
        Shape (variant_count, sample_count); float32 unless the stored dtype needs float64.
    """
    if variant_indices is None:
        variant_indices = np.arange(reader.shape[0])
    if sample_indices is None:
        sample_indices = np.arange(reader.shape[1])
    return convert_to_dosages(reader.read_block(variant_indices, sample_indices))


def split_cache_blocks(variant_indices: IndexArray, sample_count: int) -> list[IndexArray]:
    """Split `variant_indices` into blocks whose dosages fit in the processor's cache."""
    block_size = max(CACHE_BLOCK_VALUES // max(sample_count, 1), MIN_CACHE_BLOCK_SIZE)
    return [variant_indices[batch] for batch in make_batch_slices(variant_indices.size, block_size)]


@dataclass(frozen=True, eq=False)
class ArrayReader:
    """Genotypes, or any numeric predictors, in memory."""

    values: NDArray  # variants × samples

    @classmethod
    def from_reader(cls, reader: GenotypeReader) -> Self:
        """Load all of `reader` into memory."""
        variant_count, sample_count = reader.shape
        values = reader.read_block(np.arange(variant_count), np.arange(sample_count))
        return cls(np.ascontiguousarray(values))

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    def read_block(self, variant_indices: IndexArray, sample_indices: IndexArray) -> NDArray:
        rows = self.values[variant_indices]
        if np.array_equal(sample_indices, np.arange(rows.shape[1])):
            return rows  # gathering columns takes several times as long as copying rows
        return rows.take(sample_indices, axis=1)

    def get_fingerprint(self) -> object:
        return "array", self.values


@dataclass(frozen=True, eq=False)
class FunctionReader:
    """A user's function from variant and sample indices to dosages, with NaN for a missing call."""

    function: Callable[[IndexArray, IndexArray], NDArray]
    shape: tuple[int, int]

    def read_block(self, variant_indices: IndexArray, sample_indices: IndexArray) -> NDArray:
        block = np.asarray(self.function(variant_indices, sample_indices))
        return block.astype(np.result_type(block.dtype, np.float32), copy=False)

    def get_fingerprint(self) -> object:
        return "function", self.function


@dataclass(frozen=True, eq=False)
class SubsetReader:
    """Selected variants and samples of `reader`, in the given order. None selects all."""

    reader: GenotypeReader
    variant_indices: IndexArray | None = None
    sample_indices: IndexArray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        variant_count, sample_count = self.reader.shape
        return (
            variant_count if self.variant_indices is None else self.variant_indices.size,
            sample_count if self.sample_indices is None else self.sample_indices.size,
        )

    def read_block(self, variant_indices: IndexArray, sample_indices: IndexArray) -> NDArray:
        if self.variant_indices is not None:
            variant_indices = self.variant_indices[variant_indices]
        if self.sample_indices is not None:
            sample_indices = self.sample_indices[sample_indices]
        return self.reader.read_block(variant_indices, sample_indices)

    def get_fingerprint(self) -> object:
        return "subset", self.reader.get_fingerprint(), self.variant_indices, self.sample_indices


class ConcatenatedReader:
    """The variants of several readers in sequence. All have the same samples in the same order."""

    def __init__(self, readers: list[GenotypeReader]) -> None:
        self._readers = readers
        self._offsets = np.cumsum([0, *(reader.shape[0] for reader in readers)])
        self.shape = int(self._offsets[-1]), readers[0].shape[1]

    def read_block(self, variant_indices: IndexArray, sample_indices: IndexArray) -> NDArray:
        reader_indices = np.searchsorted(self._offsets, variant_indices, "right") - 1
        local_indices = variant_indices - self._offsets[reader_indices]
        blocks = {
            k: self._readers[k].read_block(local_indices[reader_indices == k], sample_indices)
            for k in np.unique(reader_indices)
        }
        if len(blocks) == 1:
            return blocks[reader_indices[0]]
        if any(block.dtype != np.int8 for block in blocks.values()):
            blocks = {k: convert_to_dosages(block) for k, block in blocks.items()}
        dtype = np.result_type(np.int8, *blocks.values())
        combined = np.empty((variant_indices.size, sample_indices.size), dtype)
        for k, block in blocks.items():
            combined[reader_indices == k] = block
        return combined

    def get_fingerprint(self) -> object:
        return "concatenation", [reader.get_fingerprint() for reader in self._readers]


@dataclass(frozen=True, eq=False)
class XCodingReader:
    """Masks the calls on chromosome X that are not a valid dosage.

    File formats code a male's one allele as 0 or 2, so a heterozygous male is a calling error.
    All X calls of a sample of unknown sex are masked too.
    """

    reader: GenotypeReader
    is_x_linked: BoolArray  # per variant
    is_male: BoolArray  # per sample
    is_sex_unknown: BoolArray  # per sample

    @property
    def shape(self) -> tuple[int, int]:
        return self.reader.shape

    def read_block(self, variant_indices: IndexArray, sample_indices: IndexArray) -> NDArray:
        block = self.reader.read_block(variant_indices, sample_indices)
        is_x_linked = self.is_x_linked[variant_indices]
        if not is_x_linked.any():
            return block
        is_invalid = self.is_male[sample_indices] & (block == 1)
        is_invalid |= self.is_sex_unknown[sample_indices]
        return np.where(is_x_linked[:, None] & is_invalid, np.nan, convert_to_dosages(block))

    def get_fingerprint(self) -> object:
        masks = self.is_x_linked, self.is_male, self.is_sex_unknown
        return "X coding", self.reader.get_fingerprint(), masks


@dataclass(frozen=True, eq=False)
class PermutedReader:
    """Genotypes under one permutation of the samples, which preserves the LD between variants.

    `permute_samples` maps dosages of shape (variant_count, sample_count) to their permutation. It
    receives all samples, since the permutation of relatives depends on each variant's mean.
    """

    reader: GenotypeReader
    permute_samples: Callable[[NDArray], NDArray]

    @property
    def shape(self) -> tuple[int, int]:
        return self.reader.shape

    def read_block(self, variant_indices: IndexArray, sample_indices: IndexArray) -> NDArray:
        return self.permute_samples(read_dosages(self.reader, variant_indices))[:, sample_indices]

    def get_fingerprint(self) -> object:
        return "permutation", self.reader.get_fingerprint(), self.permute_samples


def convert_to_dosages(block: NDArray) -> NDArray:
    """Convert a matrix in a reader's stored dtype to floats, with NaN for a missing call."""
    if block.dtype == np.int8:
        return _convert_calls(np.ascontiguousarray(block))
    return block.astype(np.result_type(block.dtype, np.float32), copy=False)


@compile_kernel()
def _convert_calls(calls: NDArray[np.int8]) -> Float32Array:
    """Convert calls of shape (variant_count, sample_count) to dosages, NaN where negative."""
    dosages = np.empty(calls.shape, np.float32)
    for p in range(len(calls)):
        for i in range(calls.shape[1]):
            dosages[p, i] = np.float32(calls[p, i]) if calls[p, i] >= 0 else np.float32(np.nan)
    return dosages
