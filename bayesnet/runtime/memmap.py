"""Allocation and chunked traversal of arrays that may exceed memory, with one row per scan."""

import errno
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from math import prod
from typing import IO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bayesnet.errors import DISK_FULL_ERRNOS, ResourceError
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.resources import format_gigabytes, get_memory_limit

CHUNK_VALUES = 4_000_000  # the maximum number of elements of a temporary array
MAX_FLOAT64_BYTES = 2e9  # larger arrays of edge weights are stored as float32


@cache
def get_max_resident_bytes() -> int:
    """Return the size above which arrays are disk-backed. The other half of memory is the fit's."""
    return get_memory_limit() // 2


def allocate_weights(shape: tuple[int, ...], source_dtype: DTypeLike = np.float64) -> NDArray:
    """Allocate an uninitialized array of edge weights with this `shape`.

    Its dtype is float32 if `source_dtype` is, or if float64 would exceed `MAX_FLOAT64_BYTES`.
    """
    use_float32 = source_dtype == np.float32 or 8 * prod(shape) > MAX_FLOAT64_BYTES
    return allocate_array(shape, np.float32 if use_float32 else np.float64)


def allocate_array(shape: tuple[int, ...], dtype: DTypeLike, reserved_bytes: int = 0) -> NDArray:
    """Allocate an uninitialized array, in a temporary file if it is too large for memory.

    Args:
        shape: As for `numpy.empty`.
        dtype: As for `numpy.empty`.
        reserved_bytes: The size of other arrays that must be in memory at the same time.
    """
    byte_count = prod(shape) * np.dtype(dtype).itemsize
    if not byte_count or byte_count + reserved_bytes <= get_max_resident_bytes():
        return np.empty(shape, dtype)
    with open_temporary_file(byte_count) as file, wrap_mmap_errors(byte_count):
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


@contextmanager
def open_temporary_file(byte_count: int) -> Iterator[IO[bytes]]:
    """Yield an unnamed file of `byte_count` bytes, which persists while it is memory-mapped.

    The disk space is preallocated, since a write to a map on a full disk kills the process.
    """
    directory = tempfile.gettempdir()
    available_bytes = shutil.disk_usage(directory).free
    try:
        if byte_count > available_bytes:  # fail before the preallocation fills the disk
            raise OSError(errno.ENOSPC, f"{format_gigabytes(available_bytes)} are free")
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, byte_count)
            yield file
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        raise ResourceError(
            f"The connectomes need {format_gigabytes(byte_count)} of disk space, which {directory} "
            f"does not have ({error.strerror}). Set TMPDIR to a directory on a larger disk."
        ) from error


@contextmanager
def wrap_mmap_errors(byte_count: int) -> Iterator[None]:
    """Convert a failure to map `byte_count` bytes to a `ResourceError`.

    Unlike the other memory limits, `ulimit -v` counts memory-mapped files.
    """
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOMEM:
            raise
        raise ResourceError(
            f"An array of {format_gigabytes(byte_count)} cannot be mapped from disk, because this "
            f"process may use {format_gigabytes(get_memory_limit())} in total. Raise ulimit -v."
        ) from error


def make_row_batches(row_count: int, column_count: int) -> list[slice]:
    """Split `row_count` rows of `column_count` elements into slices of `CHUNK_VALUES` elements."""
    return make_batch_slices(row_count, CHUNK_VALUES // max(column_count, 1))


def iter_row_chunks(array: NDArray) -> Iterator[tuple[slice, NDArray]]:
    """Yield each batch of rows of `array`, as its slice and its values.

    If `array` is a read-only memory map, the values are copies and the pages are released.
    Otherwise the values are views.
    """
    memory_map = _find_read_only_map(array)
    for rows in make_row_batches(len(array), prod(array.shape[1:])):
        if memory_map is None:
            yield rows, array[rows]
            continue
        # If scans are the file's last axis, a single scan touches every page. Copying along the
        # axis with the largest stride bounds the number of resident pages.
        chunk = np.empty_like(array[rows])
        outer_axis = int(np.argmax(array.strides))
        source = np.moveaxis(array[rows], outer_axis, 0)
        target = np.moveaxis(chunk, outer_axis, 0)
        for batch in make_row_batches(len(source), array.strides[outer_axis] // array.itemsize):
            target[batch] = source[batch]
            memory_map.madvise(mmap.MADV_DONTNEED)
        yield rows, chunk


def fill_by_chunks(out: NDArray, source: NDArray, function: Callable = np.asarray) -> NDArray:
    """Apply a row-wise function to an array, one batch of rows at a time.

    Args:
        out: The destination, shape (row_count, ...). It may be `source`.
        source: The input, shape (row_count, ...).
        function: Maps a batch of rows of `source` to the same rows of `out`.

    Returns:
        `out`.
    """
    for rows, chunk in iter_row_chunks(source):
        out[rows] = function(chunk)
    return out


def get_resident_bytes(array: NDArray) -> int:
    """Return the memory that `array` requires: 0 if it is memory-mapped."""
    return 0 if _find_memory_map(array) else array.nbytes


def _find_read_only_map(array: NDArray) -> mmap.mmap | None:
    """Return the map behind `array`, if its pages can be released without losing writes."""
    memory_map = _find_memory_map(array)
    if memory_map and hasattr(memory_map, "madvise") and memoryview(memory_map).readonly:
        return memory_map
    return None


def _find_memory_map(array: NDArray) -> mmap.mmap | None:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, mmap.mmap) else None
