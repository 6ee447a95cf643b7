"""Readers of gene ranges (GFF3, GTF, BED, PLINK) and of gene sets (GMT)."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from bayesnet.errors import InputError
from bayesnet.io.paths import PathLike, expand_user, get_extension, wrap_read_errors
from bayesnet.io.text.delimited import is_comment, read_text, read_text_table

RANGE_COLUMNS = ["chromosome", "start", "end", "gene", "gene_id"]
_GFF_ATTRIBUTE_PATTERN = re.compile(r'(?:^|;)\s*(Name|gene_name|gene_id|ID)[= ]"?([^";]+)')


def read_gene_ranges(path: PathLike) -> pd.DataFrame:
    """Read `path` as a table with `RANGE_COLUMNS`, in 1-based inclusive coordinates."""
    file = expand_user(path)
    with wrap_read_errors(path, "a list of genes", errors=(ValueError,)):
        is_gff = get_extension(file) in (".gff", ".gff3", ".gtf")
        rows = list(_iter_gff_genes(file) if is_gff else _iter_range_rows(file))
        if not rows:
            raise InputError("it contains no gene.")
    return pd.DataFrame(rows, columns=RANGE_COLUMNS)


def read_gene_sets(path: PathLike) -> dict[str, list[str]]:
    """Read the GMT file at `path` as a mapping from set name to genes.

    Each line has a name, a description and genes, separated by tabs.
    """
    gene_sets = {}
    with wrap_read_errors(path, "a GMT file"):
        lines = read_text(expand_user(path)).splitlines()
        for line_number, line in enumerate(lines, start=1):
            name, *fields = (field.strip() for field in line.split("\t"))
            if name and not is_comment([name]):
                if len(fields) < 2 or name in gene_sets:
                    raise InputError(
                        f"line {line_number} must contain a unique set name, a description and "
                        "genes, separated by tabs."
                    )
                gene_sets[name] = list(filter(None, fields[1:]))
    return gene_sets


def _iter_gff_genes(path: Path) -> Iterator[tuple]:
    """Stream the gene records: an annotation takes gigabytes, and few of its lines are genes."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    with open_file(path, "rt", encoding="utf-8-sig") as lines:
        for line in lines:
            fields = line.rstrip().split("\t") if "gene\t" in line else []
            if len(fields) == 9 and fields[2] in ("gene", "ncRNA_gene") and line[0] != "#":
                attributes = dict(_GFF_ATTRIBUTE_PATTERN.findall(fields[8]))
                gene_id = attributes.get("gene_id") or attributes.get("ID", "")
                name = attributes.get("gene_name") or attributes.get("Name") or gene_id
                yield fields[0], int(fields[3]), int(fields[4]), unquote(name), gene_id


def _iter_range_rows(path: Path) -> Iterator[tuple]:
    """Yield the rows of a BED or PLINK range file, skipping any leading title or header."""
    text_table = read_text_table(path)
    start_offset = 1 if get_extension(path) == ".bed" else 0  # BED starts are 0-based
    is_in_body = False
    for row, line_number in zip(text_table.rows, text_table.line_numbers, strict=True):
        if is_comment(row):
            continue
        if len(row) >= 4 and row[1].isdigit() and row[2].isdigit():
            is_in_body = True
            yield row[0], int(row[1]) + start_offset, int(row[2]), row[3], ""
        elif is_in_body or line_number == text_table.line_numbers[-1]:
            raise InputError(
                f"line {line_number} must contain a chromosome, a start, an end and a name."
            )
