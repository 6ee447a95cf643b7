"""PLINK's binary formats, .bed and .pgen, which are read block by block on demand."""

import hashlib
import math
import os
import struct
import threading
import warnings
import zlib
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from bed_reader import create_bed, open_bed
from numpy.typing import NDArray

from bayesnet.array_types import IndexArray
from bayesnet.errors import InputError
from bayesnet.io.genotypes.record import VARIANT_COLUMNS, GenotypeRecord
from bayesnet.io.paths import wrap_read_errors
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.dependencies import import_optional
from bayesnet.runtime.resources import check_memory
from bayesnet.runtime.threads import get_allocated_cores

FAM_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]
MAP_COLUMNS = ["chromosome", "snp", "cm", "position"]
MAX_HASHED_BYTES = 1 << 28
MEMORY_PER_FILE_BYTE = 12  # while a .bim is parsed
CALLS_PER_THREAD = 1_000_000
WRITE_BATCH_VALUES = 1 << 21
_PGEN_LOCK = threading.Lock()  # a PgenReader has one buffer
_MISMATCH_HINT = "It is truncated, or the three files do not belong together."


@dataclass(frozen=True)
class _FileReader:
    """A reader that is pickled as a path and a checksum, and reopens its file on a worker."""

    path: Path
    shape: tuple[int, int]  # variants, samples

    def __reduce__(self) -> tuple:
        return type(self), astuple(self), self._checksum

    def __setstate__(self, checksum: int) -> None:
        with wrap_read_errors(self.path, "genotypes"):
            if checksum != self._checksum:
                raise InputError("this is not the file that the run started with. Copy it again.")

    @cached_property
    def _checksum(self) -> int:
        """The CRC of the file's size and of evenly spaced pages."""
        checksum = size = self.path.stat().st_size
        with self.path.open("rb") as file:
            for start in range(0, size, max(size // 16, 4096)):
                file.seek(start)
                checksum = zlib.crc32(file.read(4096), checksum % 2**32)
        return checksum

    def get_fingerprint(self) -> object:
        """Return a digest of the content, or the size and modification time of a large file."""
        file_status = self.path.stat()
        if file_status.st_size > MAX_HASHED_BYTES:
            return file_status.st_size, file_status.st_mtime_ns
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class BedReader(_FileReader):
    """The `GenotypeReader` of a .bed file. It returns int8 calls, with -127 for a missing one."""

    @cached_property
    def _file(self) -> open_bed:
        return open_bed(self.path, iid_count=self.shape[1], sid_count=self.shape[0])

    def read_block(self, variant_indices: IndexArray, sample_indices: IndexArray) -> NDArray:
        """Return the calls of `variant_indices` × `sample_indices`."""
        # bed-reader does not release the GIL, so a large block is split among its internal threads.
        call_count = variant_indices.size * sample_indices.size
        thread_count = min(get_allocated_cores(), 1 + call_count // CALLS_PER_THREAD)
        index = sample_indices, variant_indices
        with wrap_read_errors(self.path, "a PLINK .bed file", errors=(ValueError,)):
            return self._file.read(index, dtype="int8", order="F", num_threads=thread_count).T


@dataclass(frozen=True)
class PgenReader(_FileReader):
    """The `GenotypeReader` of a .pgen file. It returns float32 dosages."""

    allele_offsets: NDArray | None  # if some variants have more than two alleles

    @cached_property
    def _file(self) -> Any:
        variant_count, sample_count = self.shape
        return import_optional("pgenlib", "pgen").PgenReader(
            os.fsencode(self.path),
            sample_count,
            variant_count,
            allele_idx_offsets=self.allele_offsets,
        )

    def read_block(self, variant_indices: IndexArray, sample_indices: IndexArray) -> NDArray:
        """Return the dosages of `variant_indices` × `sample_indices`, with NaN for missing."""
        dosages = np.empty((variant_indices.size, self.shape[1]), np.float32)
        with _PGEN_LOCK, wrap_read_errors(self.path, "a PLINK .pgen file", errors=(RuntimeError,)):
            self._file.read_dosages_list(variant_indices.astype(np.uint32), dosages)
        dosages = dosages.take(sample_indices, axis=1)
        dosages[dosages < 0] = np.nan
        return dosages

    def check_last_variant(self) -> None:
        """Raise `InputError` if the file is truncated."""
        try:
            self._file.read(self.shape[0] - 1, np.empty(self.shape[1], np.int8))
        except RuntimeError as error:
            raise InputError(f"{self.path} lacks its last variant. {_MISMATCH_HINT}") from error


class WritableGenotypes(Protocol):
    """The part of `Genotypes` that `write_bed` uses."""

    subjects: pd.Index
    variants: pd.DataFrame

    def read(self, variant_indices: IndexArray) -> NDArray:
        """Return dosages of variants × samples, with NaN for a missing call."""


def read_bed(path: Path) -> GenotypeRecord[BedReader]:
    """Open the .bed file at `path` with its .bim and .fam."""
    bim = read_headerless_table(
        find_companion_file(path, ".bim"), [*MAP_COLUMNS, "effect_allele", "other_allele"]
    )
    fam = read_headerless_table(find_companion_file(path, ".fam"), FAM_COLUMNS)
    bytes_per_variant = math.ceil(len(fam) / 4)
    expected_size = 3 + len(bim) * bytes_per_variant
    file_size = path.stat().st_size
    if file_size != expected_size:
        raise InputError(
            f"{path} has {file_size:,} bytes, but the {len(bim):,} variants in its .bim and the "
            f"{len(fam):,} samples in its .fam need {expected_size:,}. {_MISMATCH_HINT}"
        )
    reader = BedReader(path.resolve(), (len(bim), len(fam)))
    reader.read_block(np.arange(1), np.arange(1))  # rejects a file of another format
    # A .fam that omits up to three samples still matches the size, but the padding bits then vary.
    last_bytes = np.memmap(path, np.uint8, "r", 3, (len(bim), bytes_per_variant))[:500, -1]
    if len(fam) % 4 and np.unique(last_bytes >> 2 * (len(fam) % 4)).size > 1:
        raise InputError(
            f"{path} contains more samples than the {len(fam):,} in its .fam. {_MISMATCH_HINT}"
        )
    note = "The effect allele is the .bim's first (A1)."
    return GenotypeRecord(reader, fam, bim.set_index("snp"), note)


def read_pgen(path: Path, read_psam: Callable[[Path], pd.DataFrame]) -> GenotypeRecord[PgenReader]:
    """Open a .pgen file with its .pvar, which may be compressed, and its .psam.

    Args:
        path: The .pgen file.
        read_psam: Reads a text table with a header.

    Returns:
        The reader with its sample and variant tables. The effect allele is ALT.
    """
    pgenlib = import_optional("pgenlib", "pgen")
    psam_path = find_companion_file(path, ".psam")
    samples = read_psam(psam_path)
    if "IID" not in samples:
        raise InputError(f"{psam_path} has no column IID. Its header must start with #FID or #IID.")
    variants, allele_offsets = _read_pvar(pgenlib, find_companion_file(path, ".pvar", ".pvar.zst"))
    # pgenlib can crash after it rejects a file, so the header is checked first. The counts follow
    # the magic number and the storage mode, except in a renamed .bed (mode 1).
    with path.open("rb") as file:
        header = file.read(11)
    counts = struct.pack("<II", len(variants), len(samples))
    if header[:2] != b"\x6c\x1b" or (header[2:3] != b"\x01" and header[3:] != counts):
        raise InputError(
            f"{path} does not contain the {len(variants):,} variants of its .pvar for the "
            f"{len(samples):,} samples of its .psam. {_MISMATCH_HINT}"
        )
    reader = PgenReader(path.resolve(), (len(variants), len(samples)), allele_offsets)
    reader.check_last_variant()
    return GenotypeRecord(reader, samples, variants, "The effect allele is ALT.")


def _read_pvar(pgenlib: Any, path: Path) -> tuple[pd.DataFrame, NDArray | None]:
    """Return the variant table, and the allele offsets if any variant is multiallelic."""
    with wrap_read_errors(path, "a PLINK .pvar file", errors=(RuntimeError,)):
        path.stat()  # reports a missing file as such
        pvar = pgenlib.PvarReader(os.fsencode(path))
        rows = []
        for index in range(pvar.get_variant_ct()):
            ref, *alts = [
                pvar.get_allele_code(index, allele_index).decode()
                for allele_index in range(pvar.get_allele_ct(index))
            ]
            name = pvar.get_variant_id(index).decode()
            chromosome = pvar.get_variant_chrom(index).decode()
            rows.append((name, chromosome, pvar.get_variant_pos(index), ",".join(alts), ref))
    allele_offsets = pvar.get_allele_idx_offsets() if pvar.get_max_allele_ct() > 2 else None
    return pd.DataFrame(rows, columns=["snp", *VARIANT_COLUMNS]).set_index("snp"), allele_offsets


def write_bed(path: Path, genotypes: WritableGenotypes) -> None:
    """Write `genotypes`, whose dosages must be integers, to `path` and its .bim and .fam."""
    variants = genotypes.variants
    ids = genotypes.subjects.to_numpy(str)
    properties = {
        "fid": ids,
        "iid": ids,
        "sid": variants.index.to_numpy(str),
        "chromosome": variants["chromosome"].to_numpy(str),
        "bp_position": variants["position"].to_numpy(np.int32),
        "allele_1": variants["effect_allele"].to_numpy(str),
        "allele_2": variants["other_allele"].to_numpy(str),
    }
    with create_bed(path, len(ids), len(variants), properties=properties) as bed:
        for batch in make_batch_slices(len(variants), WRITE_BATCH_VALUES // len(ids)):
            for dosages in genotypes.read(np.arange(batch.start, batch.stop)):
                bed.write(dosages)


def find_companion_file(path: Path, *suffixes: str) -> Path:
    """Return the file in the fileset of `path` with one of `suffixes`, in lower or upper case.

    If none exists, the result has the first suffix.
    """
    candidates = [
        path.with_suffix(spelling) for suffix in suffixes for spelling in (suffix, suffix.upper())
    ]
    return next((candidate for candidate in candidates if candidate.exists()), candidates[0])


def read_headerless_table(path: Path, column_names: list[str]) -> pd.DataFrame:
    """Read the .bim, .fam or .map file at `path` as a table with `column_names`."""
    dtype = [(name, float if name in ("cm", "position") else object) for name in column_names]
    with wrap_read_errors(path, f"a PLINK {path.suffix} file", errors=(ValueError,)):
        check_memory(
            MEMORY_PER_FILE_BYTE * path.stat().st_size, "reading it", "Filter it with PLINK."
        )
        try:
            with warnings.catch_warnings(action="error"):  # loadtxt only warns of an empty file
                rows = np.loadtxt(path, dtype, comments=None, ndmin=1, encoding="utf-8-sig")
            return pd.DataFrame(rows)
        except (ValueError, UserWarning):
            field_counts = [len(line.split()) for line in path.read_bytes().splitlines()]
            if not any(field_counts):
                raise InputError("the file is empty. Check that its export completed.") from None
            for line_number, field_count in enumerate(field_counts, start=1):
                if field_count not in (0, len(column_names)):
                    raise InputError(
                        f"line {line_number} has {field_count} values where {len(column_names)} "
                        "are expected. Check whether the file is truncated."
                    ) from None
            raise
