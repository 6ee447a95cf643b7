"""PLINK's text formats, .raw, .traw and .ped, which are streamed line by line."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array
from bayesnet.errors import InputError, format_examples
from bayesnet.io.genotypes.dosage_cache import CachedDosageReader, DosageStore
from bayesnet.io.genotypes.plink import (
    FAM_COLUMNS,
    MAP_COLUMNS,
    find_companion_file,
    read_headerless_table,
)
from bayesnet.io.genotypes.record import GenotypeRecord
from bayesnet.io.text.numbers import describe_invalid_number, parse_numbers

METADATA_COLUMN_COUNT = 6  # `FAM_COLUMNS` or `_TRAW_COLUMNS`, which precede the genotypes
_RAW_COLUMN_PATTERN = re.compile(
    r"(?P<snp>.+)_(?P<effect_allele>[^_(]+)(\(/(?P<other_allele>.+)\))?"
)
_TRAW_COLUMNS = ["CHR", "SNP", "(C)M", "POS", "COUNTED", "ALT"]


def read_raw(path: Path) -> GenotypeRecord[CachedDosageReader]:
    """Read the output of --export A or AD at `path`.

    The header names the counted allele: the minor allele in PLINK 1, and REF in PLINK 2.
    """
    lines = _iter_lines(path)
    names = _read_header(lines, FAM_COLUMNS)
    is_additive = np.array([not name.endswith("_HET") for name in names])
    matches = [_RAW_COLUMN_PATTERN.fullmatch(name) for name in names if not name.endswith("_HET")]
    if not matches or not all(matches):
        raise InputError("its columns must be named SNP_ALLELE, as PLINK's --export A writes them.")
    store = DosageStore(len(matches))
    sample_rows = []
    for line_number, fields in lines:
        store.append_row(
            _parse_dosages(fields[METADATA_COLUMN_COUNT:], line_number)[is_additive],
            f"line {line_number}",
        )
        sample_rows.append(fields[:METADATA_COLUMN_COUNT])
    variants = pd.DataFrame([match.groupdict() for match in matches if match]).set_index("snp")
    reader = store.open_reader(is_variant_major=False)
    note = "The effect allele is the one in each column's name."
    return GenotypeRecord(reader, pd.DataFrame(sample_rows, columns=FAM_COLUMNS), variants, note)


def read_traw(path: Path) -> GenotypeRecord[CachedDosageReader]:
    """Read the output of --export A-transpose at `path`, which names each sample FID_IID."""
    lines = _iter_lines(path)
    names = _read_header(lines, _TRAW_COLUMNS)
    store = DosageStore(len(names))
    variant_rows = []
    for line_number, fields in lines:
        store.append_row(
            _parse_dosages(fields[METADATA_COLUMN_COUNT:], line_number), f"line {line_number}"
        )
        variant_rows.append(fields[:METADATA_COLUMN_COUNT])
    variants = pd.DataFrame(variant_rows, columns=[*MAP_COLUMNS, "effect_allele", "other_allele"])
    # A comma in `effect_allele` marks a multiallelic variant, but this format puts it under ALT.
    variants["effect_allele"] += variants["other_allele"].str.replace("^[^,]*", "", regex=True)
    samples = pd.DataFrame([_split_sample_id(name) for name in names], columns=["FID", "IID"])
    note = "The effect allele is the one under COUNTED."
    reader = store.open_reader(is_variant_major=True)
    return GenotypeRecord(reader, samples, variants.set_index("snp"), note)


def read_ped(path: Path) -> GenotypeRecord[CachedDosageReader]:
    """Read the .ped file at `path` with its .map, and count the minor allele, as PLINK 1 does."""
    variants = read_headerless_table(find_companion_file(path, ".map"), MAP_COLUMNS)
    variants = variants.set_index("snp")
    store = DosageStore(len(variants))
    sample_rows = []
    alleles = np.full((2, len(variants)), "0", object)  # in order of first appearance
    excess_dosage = np.zeros(len(variants))  # positive if the second allele is the major one
    for line_number, fields in _iter_lines(path, METADATA_COLUMN_COUNT + 2 * len(variants)):
        calls = np.array(fields[METADATA_COLUMN_COUNT:], object).reshape(-1, 2).T
        for call in calls:
            alleles[0] = np.where(alleles[0] == "0", call, alleles[0])
            alleles[1] = np.where((alleles[1] == "0") & (call != alleles[0]), call, alleles[1])
            is_third_allele = (call != "0") & (call != alleles[0]) & (call != alleles[1])
            if is_third_allele.any():
                names = format_examples(variants.index[is_third_allele])
                raise InputError(f"line {line_number} has a third allele at {names}.")
        dosages = np.where((calls == "0").any(axis=0), np.nan, (calls == alleles[1]).sum(axis=0))
        store.append_row(dosages, f"line {line_number}")
        excess_dosage += np.nan_to_num(dosages - 1)
        sample_rows.append(fields[:METADATA_COLUMN_COUNT])

    is_flipped = (excess_dosage > 0) | ((excess_dosage == 0) & (alleles[0] < alleles[1]))
    reader = store.open_reader(is_variant_major=False, is_flipped=is_flipped)
    ordered_alleles = np.where(is_flipped, alleles[::-1], alleles)
    variants["other_allele"], variants["effect_allele"] = ordered_alleles
    note = "The effect allele is the minor allele."
    return GenotypeRecord(reader, pd.DataFrame(sample_rows, columns=FAM_COLUMNS), variants, note)


def _iter_lines(path: Path, field_count: int | None = None) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and fields of each nonempty line. `field_count` defaults to the first's."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    with open_file(path, "rt", encoding="utf-8-sig") as file:
        for line_number, line in enumerate(file, start=1):
            fields = line.split()
            if not fields:
                continue
            field_count = field_count or len(fields)
            if len(fields) != field_count:
                raise InputError(
                    f"line {line_number} has {len(fields):,} values where {field_count:,} are "
                    "expected. Check whether the file is truncated or from another fileset."
                )
            yield line_number, fields


def _read_header(lines: Iterator[tuple[int, list[str]]], fixed_columns: list[str]) -> list[str]:
    """Consume the header, and return the names that follow the six `fixed_columns`."""
    _, fields = next(lines, (0, []))
    metadata_names = [field.upper().lstrip("#") for field in fields[:METADATA_COLUMN_COUNT]]
    if metadata_names != fixed_columns or len(fields) == METADATA_COLUMN_COUNT:
        raise InputError(
            f"its header must start with {' '.join(fixed_columns)}, followed by dosage columns."
        )
    return fields[METADATA_COLUMN_COUNT:]


def _parse_dosages(fields: list[str], line_number: int) -> Float64Array:
    values, is_text = parse_numbers(fields, ".")
    if is_text.any():
        raise InputError(f"line {line_number}: {describe_invalid_number(fields[is_text.argmax()])}")
    return values


def _split_sample_id(name: str) -> tuple[str, str]:
    """Split FID_IID, or return ("0", `name`) if the separating underscore is ambiguous."""
    midpoint = len(name) // 2
    if name == f"{name[:midpoint]}_{name[:midpoint]}":
        return name[:midpoint], name[:midpoint]
    family_id, _, sample_id = name.partition("_")
    if sample_id and (family_id == "0" or "_" not in sample_id):
        return family_id, sample_id
    return "0", name
