"""The reader of VCF and BCF files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array
from bayesnet.errors import InputError
from bayesnet.io.genotypes.dosage_cache import CachedDosageReader, DosageStore
from bayesnet.io.genotypes.record import VARIANT_COLUMNS, GenotypeRecord
from bayesnet.io.paths import wrap_read_errors
from bayesnet.runtime.dependencies import import_optional

# The empty block that ends every complete BGZF file (SAM specification, section 4.1.2).
_BGZF_EOF_MARKER = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_CYVCF2_ERRORS = (Exception,)  # it raises the base class for a malformed header or record


def read_vcf(path: Path) -> GenotypeRecord[CachedDosageReader]:
    """Stream the file at `path` once, using each record's dosages (DS) or else its calls (GT)."""
    cyvcf2 = import_optional("cyvcf2", "vcf")
    _check_not_truncated(path)
    cyvcf2.cyvcf2.set_htslib_log_level(0)  # its errors are raised as exceptions anyway
    with wrap_read_errors(path, "a VCF or BCF file", errors=_CYVCF2_ERRORS):
        file = cyvcf2.VCF(str(path.resolve()))
    if not file.samples:
        raise InputError("it lists variants, but no samples.")
    store = DosageStore(len(file.samples))
    variant_rows = []
    has_dosages = False
    for record in _iter_records(file, path):
        location = f"the variant at {record.CHROM}:{record.POS}"
        if len(record.ALT) > 1 or not {"DS", "GT"} & set(record.FORMAT):
            dosages = np.full(len(file.samples), np.nan)
        elif "DS" in record.FORMAT:
            dosages = _parse_dosages(record, location)
            has_dosages = True
        else:
            dosages = _parse_calls(record, location)
        store.append_row(dosages, location)
        variant_rows.append(
            (record.ID or ".", record.CHROM, record.POS, ",".join(record.ALT) or ".", record.REF)
        )
    variants = pd.DataFrame(variant_rows, columns=["snp", *VARIANT_COLUMNS]).set_index("snp")
    note = "The effect allele is ALT."
    if has_dosages:
        note = "The effect allele is ALT, and dosages (DS) are used where given."
    reader = store.open_reader(is_variant_major=True)
    return GenotypeRecord(reader, pd.DataFrame({"IID": file.samples}), variants, note)


def _iter_records(file: Any, path: Path) -> Iterator[Any]:
    """Convert the parser's errors, but not those of the loop that consumes the records."""
    with wrap_read_errors(path, "a VCF or BCF file", errors=_CYVCF2_ERRORS):
        yield from file


def _parse_calls(record: Any, location: str) -> Float64Array:
    """Return the ALT count of each sample. A haploid call counts twice."""
    # cyvcf2 returns one column per allele, then the phase. -1 is missing, and -2 pads a haploid.
    alleles = record.genotype.array()[:, :-1]
    if alleles.shape[1] > 2 or alleles.max() > 1:
        raise InputError(f"{location} has a ploidy above 2, or an allele that it does not list.")
    alt_counts = np.where(alleles[:, -1] == -2, alleles[:, 0], alleles[:, -1]) + alleles[:, 0]
    return np.where((alleles == -1).any(axis=1) | (alleles[:, 0] < 0), np.nan, alt_counts)


def _parse_dosages(record: Any, location: str) -> Float64Array:
    values = record.format("DS")
    if values is None or values.dtype.kind != "f":
        raise InputError(
            f"{location} has a DS field, but the header does not declare it as a Float."
        )
    dosages = values[:, 0].astype(np.float64)
    if "GT" not in record.FORMAT:
        return dosages
    # PLINK omits a dosage that equals its call.
    return np.where(np.isnan(dosages), _parse_calls(record, location), dosages)


def _check_not_truncated(path: Path) -> None:
    """Raise `InputError` for an empty or truncated file, about which htslib only warns."""
    with path.open("rb") as file:
        header = file.read(16)
        file.seek(max(path.stat().st_size - len(_BGZF_EOF_MARKER), 0))
        trailer = file.read()
    is_bgzf = header[12:14] == b"BC"
    if not header or (is_bgzf and trailer != _BGZF_EOF_MARKER):
        raise InputError("the file is empty or truncated. Copy or export it again.")
