"""Read genotypes: one file, or one per chromosome."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bayesnet.array_types import BoolArray, IndexArray
from bayesnet.data.genotypes import MALE, UNKNOWN_SEX, Genotypes
from bayesnet.data.tables import read_table
from bayesnet.errors import InputError, format_examples
from bayesnet.genetics.reader import ConcatenatedReader, GenotypeReader, SubsetReader, XCodingReader
from bayesnet.genetics.variants import assign_unique_ids, find_excluded_variants, find_x_linked
from bayesnet.io.genotypes.plink import find_companion_file, read_bed, read_pgen
from bayesnet.io.genotypes.plink_text import read_ped, read_raw, read_traw
from bayesnet.io.genotypes.record import GenotypeRecord
from bayesnet.io.genotypes.vcf import read_vcf
from bayesnet.io.names import find_column
from bayesnet.io.npy import map_npy
from bayesnet.io.paths import PathLike, expand_paths, expand_user, get_extension, wrap_read_errors
from bayesnet.io.text.columns import extract_subject_ids
from bayesnet.runtime.resources import check_memory

type GenotypeSource = Genotypes | PathLike | list | np.ndarray | pd.DataFrame | pd.Series

GENOTYPE_READERS: dict[str, Callable[[Path], GenotypeRecord[GenotypeReader]]] = {
    ".bed": read_bed,
    ".pgen": partial(read_pgen, read_psam=read_table),
    ".vcf": read_vcf,
    ".bcf": read_vcf,
    ".raw": read_raw,
    ".traw": read_traw,
    ".ped": read_ped,
}
# Any file of a PLINK fileset identifies the fileset.
PLINK_MAIN_EXTENSIONS = {
    ".bim": ".bed",
    ".fam": ".bed",
    ".pvar": ".pgen",
    ".psam": ".pgen",
    ".map": ".ped",
}


def read_genotypes(
    source: PathLike | Sequence[PathLike], *, subject: str | None = None, keep_x: bool = False
) -> Genotypes:
    """Open a genotype file, or one per chromosome from a pattern or a list.

    Args:
        source: PLINK .bed, .pgen, .raw, .traw or .ped, or the prefix of a fileset; VCF or BCF; or
            a table of any numeric predictors.
        subject: A table's ID column, if it has an unusual name.
        keep_x: Retain chromosome X, with males coded 0 or 2. By default it is excluded.

    Returns:
        Genotypes whose dosages are read on demand. Only a table is loaded into memory.
    """
    paths = _resolve_genotype_paths(source)
    parts = [_read_file(path, subject) for path in paths]
    with wrap_read_errors(paths[0], "genotypes"):
        genotypes = parts[0] if len(parts) == 1 else _concatenate_files(paths, parts)
        return _apply_variant_rules(genotypes, keep_x)


def load_genotypes(source: GenotypeSource, subject: str | None, keep_x: bool = False) -> Genotypes:
    """Convert `source` to `Genotypes`. `subject` and `keep_x` are those of `read_genotypes`."""
    first_item = source[0] if isinstance(source, list) and source else source
    if isinstance(first_item, str | os.PathLike):
        return read_genotypes(source, subject=subject, keep_x=keep_x)  # type: ignore[arg-type]
    if keep_x:
        raise InputError("These genotypes are already read. Give keep_x to read_genotypes.")
    if isinstance(source, Genotypes):
        return source
    return (
        _convert_table(source, subject) if isinstance(source, pd.DataFrame) else Genotypes(source)
    )


def _resolve_genotype_paths(source: PathLike | Sequence[PathLike]) -> list[Path]:
    paths: list[Path] = []
    for item in [source] if isinstance(source, str | os.PathLike) else source:
        candidates = [expand_user(f"{item}{suffix}") for suffix in (".bed", ".pgen")]
        filesets = [path for path in candidates if path.exists()]
        paths += filesets[:1] if filesets and not Path(item).is_file() else expand_paths(item)
    paths = [
        find_companion_file(path, PLINK_MAIN_EXTENSIONS[get_extension(path)])
        if get_extension(path) in PLINK_MAIN_EXTENSIONS
        else path
        for path in paths
    ]
    # A pattern may also match log and index files.
    readable_paths = [path for path in paths if get_extension(path) in GENOTYPE_READERS]
    formats = {get_extension(path) for path in readable_paths}
    if len(formats) > 1:
        raise InputError(
            f"{source} matches files of the formats {format_examples(sorted(formats))}. Give one."
        )
    return list(dict.fromkeys(readable_paths or paths))


def _read_file(path: Path, subject: str | None) -> Genotypes:
    with wrap_read_errors(path, "genotypes"):
        if get_extension(path) in GENOTYPE_READERS:
            record = GENOTYPE_READERS[get_extension(path)](path)
            notes = [record.allele_note]
            return Genotypes.from_reader(record.reader, record.samples, record.variants, notes)
        if get_extension(path) == ".bgen":
            raise InputError("BGEN is not read. Convert it with plink2 --bgen … --make-pgen.")
        if get_extension(path) == ".npy":
            dosages = map_npy(path)
            check_memory(5 * dosages.nbytes, "it", "Give a PLINK file.")
            return Genotypes(dosages)
        return _convert_table(read_table(path, subject=subject), subject)


def _convert_table(table: pd.DataFrame, subject: str | None) -> Genotypes:
    """Convert a table of predictors. `subject` is the data's ID column, which it need not have."""
    if not (subject and find_column(table, [subject])):
        return Genotypes(table)
    ids, name = extract_subject_ids(table, subject)
    return Genotypes(table.drop(columns=name).set_axis(pd.Index(ids, name="subject")))


def _concatenate_files(paths: list[Path], parts: list[Genotypes]) -> Genotypes:
    """Concatenate the files' variants, with samples matched by ID to those of the first file."""
    first = parts[0]
    readers = []
    for path, part in zip(paths, parts, strict=True):
        if not part.has_ids:
            raise InputError(f"{path} has no IDs by which to match it with the other files.")
        if part.subjects.equals(first.subjects):
            readers.append(part.reader)
            continue
        unmatched = part.subjects.symmetric_difference(first.subjects)
        if unmatched.size or part.subjects.has_duplicates:
            raise InputError(
                f"{path} and {paths[0]} must contain the same samples, once each, "
                f"but differ in {format_examples(unmatched)}."
            )
        sample_indices = part.subjects.get_indexer(first.subjects)
        readers.append(SubsetReader(part.reader, sample_indices=sample_indices))
    variants = pd.concat([part.variants for part in parts])
    notes = dict.fromkeys(note for part in parts for note in part.notes)
    return first.with_reader(ConcatenatedReader(readers), variants, notes)


def _apply_variant_rules(genotypes: Genotypes, keep_x: bool) -> Genotypes:
    """Exclude variants without a diploid dosage, code X, and make the variant IDs unique."""
    exclusions = find_excluded_variants(genotypes.variants, keep_x)
    notes = [
        f"{mask.sum():,} variants {reason} are excluded."
        for reason, mask in exclusions.items()
        if mask.any()
    ]
    is_excluded = np.any(list(exclusions.values()), axis=0)
    if is_excluded.all():
        raise InputError(f"No variant remains. {' '.join(notes)}")
    reader, variants = genotypes.reader, genotypes.variants
    if keep_x:
        is_x_linked = find_x_linked(variants) & ~is_excluded
        if is_x_linked.any():
            reader, note = _code_x_chromosome(reader, is_x_linked, genotypes.sex)
            notes.append(note)
    if is_excluded.any():
        retained = np.flatnonzero(~is_excluded)
        reader, variants = SubsetReader(reader, retained), variants.iloc[retained]
    variants, renamed_count = assign_unique_ids(variants)
    if renamed_count:
        notes.append(
            f"{renamed_count:,} variants with no ID of their own are named by position and alleles."
        )
    return genotypes.with_reader(reader, variants, (*genotypes.notes, *notes))


def _code_x_chromosome(
    reader: GenotypeReader, is_x_linked: BoolArray, sex: IndexArray
) -> tuple[GenotypeReader, str]:
    """Return the reader that masks invalid X calls, and a note that states the coding."""
    is_sex_unknown = sex == UNKNOWN_SEX
    if is_sex_unknown.all():
        raise InputError("keep_x needs each sample's sex, from a .fam, .psam or .raw file.")
    note = (
        f"On the {is_x_linked.sum():,} X variants, men count 0 or 2, and frequency is half the "
        f"mean dosage. Heterozygous men, and {is_sex_unknown.sum():,} samples of unknown sex, are "
        "missing there. Adjust for sex."
    )
    return XCodingReader(reader, is_x_linked, sex == MALE, is_sex_unknown), note
