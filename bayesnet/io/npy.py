"""NumPy's .npy format, alone or in an .npz. The header is validated before any data are read."""

import shutil
from dataclasses import dataclass
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, Literal, Self
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from bayesnet.errors import InputError
from bayesnet.io.paths import ZIP_ERRORS, wrap_read_errors
from bayesnet.runtime.memmap import open_temporary_file, wrap_mmap_errors
from bayesnet.runtime.resources import format_gigabytes

MAX_IN_MEMORY_BYTES = 200_000_000  # a larger archive member is extracted to disk
# NumPy parses the header as a Python literal, and tokenizes it if that fails.
NPY_ERRORS = (ValueError, TypeError, SyntaxError, TokenError)
ARCHIVE_ERRORS = (*ZIP_ERRORS, *NPY_ERRORS)


@dataclass(frozen=True)
class NpyHeader:
    """The array layout that an .npy file declares."""

    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype
    data_offset: int  # in bytes

    @classmethod
    def from_file(cls, file: IO[bytes]) -> Self:
        """Parse the header at the current position of `file`."""
        if npy_format.read_magic(file) == (1, 0):
            shape, is_fortran_order, dtype = npy_format.read_array_header_1_0(file)
        else:
            shape, is_fortran_order, dtype = npy_format.read_array_header_2_0(file)
        return cls(shape, "F" if is_fortran_order else "C", dtype, file.tell())

    @property
    def byte_count(self) -> int:
        """The declared size of the data."""
        return prod(self.shape) * self.dtype.itemsize

    def check_data(self, array_label: str, file_size: int) -> None:
        """Raise `InputError` if the data are pickled or truncated.

        Args:
            array_label: Identifies the array in the message.
            file_size: The size in bytes, including the header.
        """
        if self.dtype.hasobject:
            raise InputError(
                f"{array_label} contains Python objects, which are unsafe to open. "
                "Save it as plain text or numbers, with .astype(str) for IDs."
            )
        available_bytes = file_size - self.data_offset
        if self.byte_count > available_bytes:
            declared_size = (
                format_gigabytes(self.byte_count)
                if self.byte_count >= 1e9
                else f"{self.byte_count:,} bytes"
            )
            raise InputError(
                f"{array_label} declares the shape {self.shape}, or {declared_size}, but contains "
                f"only {available_bytes:,} bytes. Check that it is complete."
            )

    def map_data(self, file: IO[bytes]) -> NDArray:
        """Memory-map the data in `file`, read-only."""
        with wrap_mmap_errors(self.byte_count):
            return np.memmap(file, self.dtype, "r", self.data_offset, self.shape, self.order)


def read_npy_shape(path: Path) -> tuple[int, ...]:
    """Return the shape that the header of the file at `path` declares."""
    with wrap_read_errors(path, "a NumPy array", NPY_ERRORS), path.open("rb") as file:
        return NpyHeader.from_file(file).shape


def map_npy(path: Path) -> NDArray:
    """Memory-map the array at `path`, read-only."""
    with wrap_read_errors(path, "a NumPy array", NPY_ERRORS), path.open("rb") as file:
        header = NpyHeader.from_file(file)
        header.check_data("it", path.stat().st_size)
        return header.map_data(file)


def extract_array(archive: ZipFile, member: ZipInfo) -> NDArray:
    """Read `member` of an .npz `archive`. Above `MAX_IN_MEMORY_BYTES`, it is memory-mapped."""
    with archive.open(member) as file:
        header = NpyHeader.from_file(file)
        header.check_data(repr(member.filename.removesuffix(".npy")), member.file_size)
        file.seek(0)
        if member.file_size <= MAX_IN_MEMORY_BYTES:
            return npy_format.read_array(file)
        with open_temporary_file(member.file_size) as extracted_file:
            shutil.copyfileobj(file, extracted_file)
            header.check_data("it", extracted_file.tell())  # `member.file_size` may be wrong too
            extracted_file.flush()
            return header.map_data(extracted_file)
