"""Genotypes, or any numeric predictors, read on demand."""

import copy
from collections.abc import Callable, Iterable
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bayesnet.array_types import IndexArray
from bayesnet.errors import InputError
from bayesnet.genetics.ancestry import compute_principal_components
from bayesnet.genetics.ld import PRUNING_R2, PRUNING_STEP, PRUNING_WINDOW, prune_variants
from bayesnet.genetics.qc import QcResult, QcThresholds, compute_call_counts, run_qc
from bayesnet.genetics.reader import (
    ArrayReader,
    FunctionReader,
    GenotypeReader,
    SubsetReader,
    read_dosages,
)
from bayesnet.genetics.variants import find_x_linked
from bayesnet.io.genotypes.record import VARIANT_COLUMNS
from bayesnet.io.missing_codes import find_missing_dosages
from bayesnet.io.names import build_label_index, find_column, normalize_label
from bayesnet.io.text.columns import (
    extract_family_ids,
    extract_subject_ids,
    find_candidate_ids,
    parse_numeric_column,
)

MIN_ANCESTRY_MAF = 0.01
UNKNOWN_SEX, MALE, FEMALE = 0, 1, 2  # PLINK's codes
_SEX_CODES = {"1": MALE, "m": MALE, "male": MALE, "2": FEMALE, "f": FEMALE, "female": FEMALE}


class Genotypes:
    """Dosages, or any numeric predictors, from an array or a DataFrame.

    Args:
        array: The dosages, with NaN for a missing call, shape (sample_count, variant_count).
        subjects: One ID per sample. By default, a DataFrame's IDs.
        snps: The variant names, or a table like the attribute `variants`.

    Attributes:
        subjects: One ID per sample; "0", "1", … if none were given, and then `has_ids` is false.
        families: PLINK's family IDs, or None.
        sex: Per sample, 1 for male, 2 for female and 0 for unknown.
        variants: Indexed by SNP, with `chromosome, position, effect_allele, other_allele`.
        failed: The IDs of the samples that `qc` removed.
        notes: Which allele is counted, and which variants were renamed or excluded.
        reader: The `GenotypeReader` that supplies the dosages.
        qc_result: The counts of the last `qc`, or None.
    """

    def __init__(
        self,
        array: ArrayLike | pd.DataFrame,
        *,
        subjects: Iterable | None = None,
        snps: Iterable | pd.DataFrame | None = None,
    ) -> None:
        families = None
        other_ids = {}
        if isinstance(array, pd.DataFrame | pd.Series):
            table = pd.DataFrame(array).rename(columns=normalize_label)
            ids, id_column = extract_subject_ids(table, None)
            families = extract_family_ids(table)
            if ids is None and subjects is None:
                other_ids = find_candidate_ids(table)
            table = _drop_label_columns(table, id_column, has_pedigree=families is not None)
            subjects = ids if subjects is None else subjects
            snps = table.columns if snps is None else snps
            array = np.array([parse_numeric_column(values) for _, values in table.items()]).T
        values, notes = _decode_missing_calls(_copy_variant_major(array))
        ids = build_label_index(subjects, values.shape[1], "subjects", unique=False)
        variants = _build_variant_table(snps, len(values))
        self._set_attributes(ArrayReader(values), ids, variants, families, None, notes)
        self.has_ids = subjects is not None
        self.other_ids = other_ids

    @classmethod
    def from_reader(
        cls,
        read: GenotypeReader | Callable[[IndexArray, IndexArray], NDArray],
        people: pd.DataFrame,
        variants: pd.DataFrame,
        notes: Iterable[str] = (),
    ) -> Self:
        """Wrap a source that reads blocks on demand, and may be called from several threads.

        Args:
            read: A `GenotypeReader`, or a function from variant and sample indices to dosages of
                variants × samples, with NaN for a missing call.
            people: One row per sample, with the column IID, and optionally FID and SEX.
            variants: Indexed by SNP, with any of the columns of the attribute `variants`.
            notes: The initial value of the attribute `notes`.
        """
        if not isinstance(read, GenotypeReader):
            read = FunctionReader(read, (len(variants), len(people)))
        genotypes = cls.__new__(cls)
        ids = build_label_index(people["IID"], len(people), "subjects", unique=False)
        genotypes._set_attributes(
            read, ids, variants, extract_family_ids(people), people.get("SEX"), notes
        )
        return genotypes

    def _set_attributes(
        self,
        reader: GenotypeReader,
        subjects: pd.Index,
        variants: pd.DataFrame,
        families: pd.Index | None,
        sex: Iterable | None,
        notes: Iterable[str],
    ) -> None:
        self.reader = reader
        self.subjects = subjects
        self.families = families
        self.has_ids = True
        codes = [""] * len(subjects) if sex is None else sex
        self.sex = np.array(
            [_SEX_CODES.get(normalize_label(code).lower(), UNKNOWN_SEX) for code in codes]
        )
        self.variants = _convert_variant_columns(variants)
        self.notes = tuple(notes)
        self.failed = subjects[:0]
        self.other_ids = dict[str, pd.Index]()
        self.qc_result: QcResult | None = None

    def with_reader(
        self,
        reader: GenotypeReader,
        variants: pd.DataFrame | None = None,
        notes: Iterable[str] | None = None,
    ) -> Self:
        """Return the same samples with another `reader`, and optionally `variants` and `notes`."""
        genotypes = copy.copy(self)
        genotypes.reader = reader
        genotypes.variants = self.variants if variants is None else variants
        genotypes.notes = self.notes if notes is None else tuple(notes)
        return genotypes

    def read(
        self, variant_indices: IndexArray, sample_indices: IndexArray | None = None
    ) -> NDArray:
        """Read a block of dosages.

        Args:
            variant_indices: Indices into `variants`.
            sample_indices: Indices into `subjects`. By default, all.

        Returns:
            The dosages, with NaN for a missing call, shape (variant_count, sample_count).
        """
        return read_dosages(self.reader, variant_indices, sample_indices)

    def to_numpy(self) -> NDArray:
        """Return effect-allele dosages, NaN where missing, shape (sample_count, variant_count)."""
        return read_dosages(self.reader).T

    def subset(self, *, people: ArrayLike | None = None, snps: ArrayLike | None = None) -> Self:
        """Select samples and variants, without reading any dosage.

        Args:
            people: Indices into `subjects`, or a boolean mask. By default, all.
            snps: Indices into `variants`, or a boolean mask. By default, all.
        """
        sample_indices = _resolve_indices(people, len(self.subjects))
        variant_indices = _resolve_indices(snps, len(self.variants))
        subset = self.with_reader(SubsetReader(self.reader, variant_indices, sample_indices))
        if variant_indices is not None:
            subset.variants = self.variants.iloc[variant_indices]
        if sample_indices is not None:
            subset.subjects = self.subjects[sample_indices]
            subset.sex = self.sex[sample_indices]
            subset.other_ids = {name: ids[sample_indices] for name, ids in self.other_ids.items()}
            subset.families = None if self.families is None else self.families[sample_indices]
        return subset

    def statistics(self) -> pd.DataFrame:
        """Compute each SNP's effect-allele `frequency`, `missing` fraction and exact `hwe_p`."""
        calls = compute_call_counts(self.reader, find_x_linked(self.variants), self.sex == FEMALE)
        columns = {
            "frequency": calls.frequencies,
            "missing": calls.missing_rates,
            "hwe_p": calls.compute_hwe_p_values(),
        }
        return pd.DataFrame(columns, self.variants.index)

    def qc(
        self,
        *,
        person_missing: float = 0.1,
        snp_missing: float = 0.05,
        maf: float = 0.05,
        hwe: float = 1e-6,
    ) -> Self:
        """Apply the quality-control filters of the NRSS paper.

        Samples are filtered first, as in PLINK, and the SNP filters use the remaining samples.

        Args:
            person_missing: The maximum fraction of missing calls per sample.
            snp_missing: The maximum fraction of missing calls per SNP.
            maf: The minimum minor allele frequency.
            hwe: The minimum p-value of the exact Hardy-Weinberg test.

        Returns:
            The samples and SNPs that pass. Their `notes` count the exclusions.
        """
        thresholds = QcThresholds(person_missing, snp_missing, maf, hwe)
        is_x_linked = find_x_linked(self.variants)
        is_female = self.sex == FEMALE
        result = run_qc(self.reader, self.variants.index, is_x_linked, is_female, thresholds)
        passed = self.subset(people=result.sample_mask, snps=result.variant_mask)
        passed.notes += (f"QC removed {result.format_exclusions()}.",)
        passed.failed = self.failed.append(self.subjects[~result.sample_mask])
        passed.qc_result = result
        return passed

    def prune(
        self, *, window: int = PRUNING_WINDOW, step: int = PRUNING_STEP, r2: float = PRUNING_R2
    ) -> Self:
        """Select SNPs in weak LD with their neighbors, as PLINK's --indep-pairwise does.

        Args:
            window: The window size, in SNPs.
            step: The shift between consecutive windows, in SNPs.
            r2: The maximum squared correlation between two retained SNPs in a window.
        """
        pruned = self.subset(snps=prune_variants(self.reader, self.variants, window, step, r2))
        note = f"LD pruning retained {len(pruned.variants):,} of {len(self.variants):,} SNPs."
        pruned.notes += (note,)
        return pruned

    def ancestry(self, count: int = 10, *, prune: bool = True) -> pd.DataFrame:
        """Compute ancestry principal components, as PLINK's --pca does.

        Args:
            count: The number of components.
            prune: Use only pruned SNPs with a minor allele frequency of at least 1%. Otherwise, a
                component may describe a single region of strong LD, or a single sample.

        Returns:
            Columns of unit norm, indexed by subject, shape (sample_count, count).
        """
        panel = self.qc(person_missing=1, maf=MIN_ANCESTRY_MAF, hwe=0).prune() if prune else self
        autosomes = SubsetReader(panel.reader, np.flatnonzero(~find_x_linked(panel.variants)))
        components = compute_principal_components(autosomes, count)
        columns = [f"PC{k + 1}" for k in range(count)]
        return pd.DataFrame(components, self.subjects.rename("subject"), columns)

    def describe(self) -> str:
        """Summarize the subject count and the SNP count."""
        return f"{len(self.subjects):,} subjects, {len(self.variants):,} SNPs"

    def __repr__(self) -> str:
        return "\n  ".join([f"<Genotypes: {self.describe()}>", *self.notes])


def _drop_label_columns(
    table: pd.DataFrame, id_column: str | None, has_pedigree: bool
) -> pd.DataFrame:
    pedigree = ["FID", "PAT", "MAT", "SEX", "PHENOTYPE"] if has_pedigree else []
    labels = [id_column, *(find_column(table, [name]) for name in (*pedigree, "column 1"))]
    return table.drop(columns=[name for name in labels if name])


def _copy_variant_major(array: ArrayLike) -> NDArray:
    """Validate samples × variants, and return a transposed copy that the caller cannot modify."""
    try:
        dosages = np.asarray(array)
    except ValueError as error:
        raise InputError(
            "Genotypes must have the same number of SNPs for every subject."
        ) from error
    if dosages.dtype.kind not in "biuf" or dosages.ndim not in (1, 2) or not dosages.size:
        raise InputError(
            "Genotypes must be numbers, subjects × SNPs; "
            f"got {dosages.dtype} of shape {dosages.shape}."
        )
    if dosages.dtype.kind == "f" and np.isinf(dosages).any():
        raise InputError("Genotypes contain an infinite value. Use NaN for a missing call.")
    return np.array(np.atleast_2d(dosages.T), order="C")


def _decode_missing_calls(values: NDArray) -> tuple[NDArray, list[str]]:
    """Convert codes for a missing call to the convention of `GenotypeReader`, and note them."""
    is_coded = find_missing_dosages(values)
    if is_coded.any():
        note = f"{is_coded.sum():,} calls coded -1, -9 or -127 are treated as missing."
        if values.dtype != np.int8:
            values = np.where(is_coded, np.result_type(values, np.float32).type("nan"), values)
        return values, [note]
    if values.dtype == np.int8 and values.min() < 0:  # scores, which int8 would mark as missing
        values = values.astype(np.int16)
    return values, []


def _resolve_indices(selection: ArrayLike | None, count: int) -> IndexArray | None:
    """Convert indices or a boolean mask to non-negative indices."""
    return None if selection is None else np.arange(count)[np.asarray(selection)]


def _build_variant_table(snps: Iterable | pd.DataFrame | None, count: int) -> pd.DataFrame:
    if isinstance(snps, pd.DataFrame):
        return snps.set_axis(build_label_index(snps.index, count, "SNPs"))
    return pd.DataFrame(index=build_label_index(snps, count, "SNPs"))


def _convert_variant_columns(variants: pd.DataFrame) -> pd.DataFrame:
    columns = variants.reindex(columns=list(VARIANT_COLUMNS))
    try:
        return columns.astype(VARIANT_COLUMNS).rename_axis("snp")
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"Each variant's position must be an integer: {error}.") from error
