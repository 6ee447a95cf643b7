"""A disk cache that gives random access to the dosages of a sequential format."""

import tempfile
import weakref
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, IndexArray
from bayesnet.errors import InputError, ResourceError

CODES_PER_ALLELE = 30_000  # fits in uint16, and is exact for dosages printed to four decimals
MISSING_CODE = np.iinfo(np.uint16).max


@dataclass(frozen=True, eq=False)
class CachedDosageReader:
    """The `GenotypeReader` of a `DosageStore`. It returns float32 dosages."""

    codes: NDArray[np.uint16]  # memory-mapped
    is_variant_major: bool  # whether `codes` has one row per variant, or one per sample
    is_flipped: BoolArray | None  # per variant: whether `codes` counts the other allele

    @property
    def shape(self) -> tuple[int, int]:
        """The variant count and the sample count."""
        row_count, column_count = self.codes.shape
        return (row_count, column_count) if self.is_variant_major else (column_count, row_count)

    def read_block(self, variant_indices: IndexArray, sample_indices: IndexArray) -> NDArray:
        """Return the dosages of `variant_indices` × `sample_indices`, with NaN for missing."""
        if self.is_variant_major:
            codes = self.codes[variant_indices].take(sample_indices, axis=1)
        else:
            codes = self.codes[np.ix_(sample_indices, variant_indices)].T
        dosages = codes / np.float32(CODES_PER_ALLELE)
        dosages = np.where(codes == MISSING_CODE, np.float32("nan"), dosages)
        if self.is_flipped is None:
            return dosages
        return np.where(self.is_flipped[variant_indices, None], 2 - dosages, dosages)

    def get_fingerprint(self) -> object:
        """Return the values that identify the content."""
        return "dosage cache", self.codes, self.is_variant_major, self.is_flipped


class DosageStore:
    """An unnamed temporary file in TMPDIR, with one row per variant or one per sample."""

    def __init__(self, column_count: int) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._row_count = 0
        self._column_count = column_count
        weakref.finalize(self, self._file.close)

    def append_row(self, dosages: NDArray, location: str) -> None:
        """Append `dosages`, shape (column_count,). `location` names the row in an error message."""
        invalid = dosages[(dosages < -1e-3) | (dosages > 2.001)]
        if invalid.size:
            raise InputError(f"{location} has the dosage {invalid[0]:g}, outside 0 to 2.")
        codes = np.rint(dosages.clip(0, 2) * np.float64(CODES_PER_ALLELE))
        try:
            self._file.write(np.nan_to_num(codes, nan=MISSING_CODE).astype(np.uint16).tobytes())
        except OSError as error:
            raise _build_write_error(error) from error
        self._row_count += 1

    def open_reader(
        self, *, is_variant_major: bool, is_flipped: BoolArray | None = None
    ) -> CachedDosageReader:
        """Finish writing, and map the file. The arguments are fields of the reader."""
        if not self._row_count:
            raise InputError("it contains no genotypes. Check that its export completed.")
        try:
            self._file.flush()
        except OSError as error:
            raise _build_write_error(error) from error
        codes = np.memmap(self._file, np.uint16, "r", shape=(self._row_count, self._column_count))
        return CachedDosageReader(codes, is_variant_major, is_flipped)


def _build_write_error(error: OSError) -> ResourceError:
    return ResourceError(
        f"its dosages cannot be cached in {tempfile.gettempdir()}: {error.strerror}. "
        "Set TMPDIR to a directory with more disk space."
    )
