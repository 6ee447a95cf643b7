"""Genotype quality control: missingness, allele frequency and Hardy-Weinberg equilibrium."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float32Array, Float64Array
from bayesnet.errors import InputError, format_examples
from bayesnet.genetics.reader import GenotypeReader, SubsetReader, read_dosages, split_cache_blocks
from bayesnet.runtime.jit import compile_kernel

HARD_CALL_TOLERANCE = 0.1  # a dosage this close to an integer counts as that genotype, as in PLINK
# The columns of `CallCounts.counts`. The first three count genotypes for the Hardy-Weinberg test.
NO_COPY, ONE_COPY, TWO_COPIES, CALLED, DOSAGE_SUM, OUT_OF_RANGE = range(6)


@dataclass(frozen=True)
class CallCounts:
    """The result of one pass over the genotypes. Its properties have one value per variant."""

    counts: Float64Array  # variants × the columns named above
    sample_missing_counts: NDArray[np.int64]

    @property
    def frequencies(self) -> Float64Array:
        """The frequency of the effect allele; NaN without calls."""
        with np.errstate(invalid="ignore"):
            return self.counts[:, DOSAGE_SUM] / (2 * self.counts[:, CALLED])

    @property
    def missing_rates(self) -> Float64Array:
        """The fraction of the samples without a call."""
        sample_count = self.sample_missing_counts.size
        return (sample_count - self.counts[:, CALLED]) / sample_count

    @property
    def is_out_of_range(self) -> BoolArray:
        """Whether any dosage is outside 0 to 2."""
        return self.counts[:, OUT_OF_RANGE] > 0

    def compute_hwe_p_values(self) -> Float64Array:
        """Return the p-value of each variant's exact Hardy-Weinberg test."""
        return compute_exact_hwe_p_values(self.counts[:, :CALLED].astype(np.int64))


@dataclass(frozen=True)
class QcThresholds:
    """The arguments of `Genotypes.qc`."""

    person_missing: float
    snp_missing: float
    maf: float
    hwe: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value <= (0.5 if name == "maf" else 1):
                raise InputError(f"{name} must be a proportion, such as 0.05; got {value}.")


@dataclass(frozen=True)
class QcResult:
    """The samples and variants that pass. A variant counts only under its first failed filter."""

    thresholds: QcThresholds
    sample_mask: BoolArray
    variant_mask: BoolArray
    missingness_failure_count: int
    hwe_failure_count: int
    maf_failure_count: int

    def format_exclusions(self) -> str:
        """Return the counts as a phrase that can follow "QC removed"."""
        limits = self.thresholds
        return (
            f"{np.sum(~self.sample_mask):,} samples with over {100 * limits.person_missing:g}% "
            f"missing calls, and of {self.variant_mask.size:,} SNPs: "
            f"{self.missingness_failure_count:,} missing in over {100 * limits.snp_missing:g}%, "
            f"{self.hwe_failure_count:,} with Hardy-Weinberg p below {limits.hwe:g}, "
            f"{self.maf_failure_count:,} with a minor allele frequency below {100 * limits.maf:g}%"
        )


def compute_call_counts(
    reader: GenotypeReader, is_x_linked: BoolArray | None = None, is_female: BoolArray | None = None
) -> CallCounts:
    """Count calls, alleles and genotypes in one pass.

    Args:
        reader: The genotypes.
        is_x_linked: Shape (variant_count,). On X, only females enter the Hardy-Weinberg test.
            By default, all variants are treated as autosomal.
        is_female: Shape (sample_count,); required with `is_x_linked`.
    """
    variant_count, sample_count = reader.shape
    counts = []
    sample_missing_counts = np.zeros(sample_count, np.int64)
    # Sequential, because bed-reader does not release the GIL, and runs its own threads.
    for indices in split_cache_blocks(np.arange(variant_count), sample_count):
        dosages = np.ascontiguousarray(read_dosages(reader, indices), np.float32)
        block_counts, missing_counts = _count_block(dosages)
        if is_x_linked is not None and is_x_linked[indices].any():
            x_rows = is_x_linked[indices]
            female_dosages = np.ascontiguousarray(dosages[x_rows][:, is_female])
            block_counts[x_rows, :CALLED] = _count_block(female_dosages)[0][:, :CALLED]
        counts.append(block_counts)
        sample_missing_counts += missing_counts
    return CallCounts(np.vstack(counts), sample_missing_counts)


def run_qc(
    reader: GenotypeReader,
    variant_ids: pd.Index,
    is_x_linked: BoolArray,
    is_female: BoolArray,
    thresholds: QcThresholds,
) -> QcResult:
    """Filter the samples, and then the variants on the remaining samples, as PLINK does.

    Args:
        reader: The genotypes.
        variant_ids: For error messages.
        is_x_linked: Shape (variant_count,).
        is_female: Shape (sample_count,).
        thresholds: The filters.

    Returns:
        At least one sample and one variant; otherwise `InputError` is raised.
    """
    calls = compute_call_counts(reader, is_x_linked, is_female)
    if calls.is_out_of_range.any():
        invalid = format_examples(variant_ids[calls.is_out_of_range])
        raise InputError(f"QC requires dosages from 0 to 2, but {invalid} have other values.")
    sample_mask = calls.sample_missing_counts / len(variant_ids) <= thresholds.person_missing
    if not sample_mask.any():
        raise InputError(
            f"Every sample has more than {thresholds.person_missing:.0%} missing calls "
            "(person_missing)."
        )
    if not sample_mask.all():
        failed = np.flatnonzero(~sample_mask)
        failed_reader = SubsetReader(reader, sample_indices=failed)
        removed = compute_call_counts(failed_reader, is_x_linked, is_female[failed])
        calls = CallCounts(calls.counts - removed.counts, calls.sample_missing_counts[sample_mask])

    minor_frequencies = np.nan_to_num(np.minimum(calls.frequencies, 1 - calls.frequencies))
    variant_mask = np.ones(len(variant_ids), bool)
    failure_counts = []
    for is_failure in (
        calls.missing_rates > thresholds.snp_missing,
        calls.compute_hwe_p_values() < thresholds.hwe,
        minor_frequencies < thresholds.maf - 1e-12,
    ):
        failure_counts.append(int(np.sum(variant_mask & is_failure)))
        variant_mask &= ~is_failure
    result = QcResult(thresholds, sample_mask, variant_mask, *failure_counts)
    if not variant_mask.any():
        raise InputError(f"No SNP passed the filters. QC removed {result.format_exclusions()}.")
    return result


def compute_exact_hwe_p_values(genotype_counts: NDArray[np.int64]) -> Float64Array:
    """Run the exact Hardy-Weinberg test, once for each distinct set of counts.

    Args:
        genotype_counts: The number of samples with each dosage, shape (variant_count, 3).

    Returns:
        The p-values, shape (variant_count,).
    """
    minor_counts, major_counts = np.sort(genotype_counts[:, [NO_COPY, TWO_COPIES]], axis=1).T
    radix = genotype_counts.max(initial=0) + 1
    keys = (minor_counts * radix + genotype_counts[:, ONE_COPY]) * radix + major_counts
    codes, distinct = pd.factorize(keys)
    return _run_exact_test(distinct // radix**2, distinct // radix % radix, distinct % radix)[codes]


@compile_kernel(fastmath={"reassoc", "nsz"})
def _count_block(dosages: Float32Array) -> tuple[Float64Array, NDArray[np.int32]]:
    """Count the calls in `dosages`, shape (variant_count, sample_count).

    Returns:
        The rows of `CallCounts.counts`, and each sample's number of missing calls.
    """
    counts = np.zeros((len(dosages), 6))
    sample_missing_counts = np.zeros(dosages.shape[1], np.int32)
    tolerance = np.float32(HARD_CALL_TOLERANCE + 1e-6)
    one = np.float32(1)
    for p in range(len(dosages)):
        row = dosages[p]
        total = np.float32(0)
        zeros = ones = twos = missing = out_of_range = np.int32(0)
        for i in range(row.size):  # without branches, so that it vectorizes
            centered = row[i] - one
            zeros = np.int32(zeros + (centered <= tolerance - one))
            ones = np.int32(ones + (abs(centered) <= tolerance))
            twos = np.int32(twos + (centered >= one - tolerance))
            out_of_range = np.int32(out_of_range + (abs(centered) > one))
            missing = np.int32(missing + np.isnan(centered))
            total += np.float32(0) if np.isnan(centered) else row[i]
        counts[p, NO_COPY], counts[p, ONE_COPY], counts[p, TWO_COPIES] = zeros, ones, twos
        counts[p, CALLED], counts[p, DOSAGE_SUM] = row.size - missing, total
        counts[p, OUT_OF_RANGE] = out_of_range
        if missing:
            for i in range(row.size):
                sample_missing_counts[i] += np.int32(np.isnan(row[i]))
    return counts, sample_missing_counts


@compile_kernel()
def _run_exact_test(
    minor_counts: NDArray, heterozygote_counts: NDArray, major_counts: NDArray
) -> Float64Array:
    """Sum the probabilities of the heterozygote counts that are at most as likely as the observed.

    The probabilities are conditional on the allele counts. With `h` heterozygotes and `a` and `b`
    homozygotes, converting one homozygote of each type to heterozygotes multiplies the likelihood
    by 4ab / ((h + 1)(h + 2)). The likelihood is unimodal, so each direction can stop early.

    Args:
        minor_counts: Homozygotes for the minor allele, shape (variant_count,).
        heterozygote_counts: Shape (variant_count,).
        major_counts: Homozygotes for the major allele, shape (variant_count,).

    Returns:
        The p-values, shape (variant_count,).
    """
    p_values = np.ones(minor_counts.size)
    for k in range(minor_counts.size):
        total = tail = 1.0
        for step in (1, -1):
            a, h, b = float(minor_counts[k]), float(heterozygote_counts[k]), float(major_counts[k])
            likelihood = 1.0  # relative to the observed counts
            while likelihood > 1e-17 and total < 1e300:
                if step > 0:
                    likelihood *= 4 * a * b / ((h + 1) * (h + 2))
                else:
                    likelihood *= h * (h - 1) / (4 * (a + 1) * (b + 1))
                a, h, b = a - step, h + 2 * step, b - step
                total += likelihood
                tail += likelihood if likelihood <= 1 + 1e-9 else 0.0
        p_values[k] = tail / total
    return p_values
