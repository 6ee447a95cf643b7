"""Allele harmonization: locate a fit's variants in other genotypes, with the same effect allele."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.errors import InputError, format_examples
from bayesnet.genetics.reader import GenotypeReader, read_dosages

STRAND_SAMPLE_SIZE = 2000  # variants that are compared to detect a strand difference between files
_COMPLEMENT = str.maketrans("ACGT", "TGCA")

# The effect allele and the other allele. An unknown allele is the empty string.
type AllelePair = tuple[str, str]


def compare_alleles(reference: pd.DataFrame, variants: pd.DataFrame) -> pd.Series:
    """Decide how each variant's dosage is aligned with the reference's effect allele.

    A palindromic (A/T or C/G) variant has the same alleles on both strands. It is assumed to be on
    the reference's strand only if no other variant shows that the two files differ in strand.

    Args:
        reference: With the columns `effect_allele` and `other_allele`.
        variants: The same variants in the same order, from another file.

    Returns:
        With the index of `reference`: "keep" (the same effect allele), "negate" (swapped alleles),
        "reject" (incompatible alleles) or "ambiguous" (the orientation depends on the strand).
    """
    pairs = list(zip(_get_allele_pairs(reference), _get_allele_pairs(variants), strict=True))
    orientations = [_find_orientations(*pair) for pair in pairs]
    has_strand_flip = any(flipped and not direct for direct, flipped in orientations)
    outcomes = []
    for (direct, flipped), (reference_alleles, alleles) in zip(orientations, pairs, strict=True):
        # Two files that each name only the effect allele cannot show a strand difference.
        is_same_strand = not has_strand_flip and (all(reference_alleles) or all(alleles))
        candidates = direct if direct and (is_same_strand or not flipped) else direct | flipped
        if not any(reference_alleles) or not any(alleles):
            candidates = {"keep"}  # a predictor without alleles
        outcomes.append("ambiguous" if len(candidates) > 1 else min(candidates, default="reject"))
    return pd.Series(outcomes, reference.index, dtype=str)


def is_palindromic(variants: pd.DataFrame) -> BoolArray:
    """Return which `variants` have the same alleles on both strands, such as A/T and C/G."""
    pairs = _get_allele_pairs(variants)
    return np.array(
        [bool(effect) and effect == _compute_reverse_complement(other) for effect, other in pairs],
        bool,
    )


def match_variants(
    variants: pd.DataFrame, reference: pd.DataFrame, reference_indices: IndexArray
) -> tuple[IndexArray, NDArray]:
    """Locate reference variants in another table: by ID, or by index if that table has no IDs.

    Args:
        variants: The table to search.
        reference: All variants of a fit. A sample of them shows whether the strands agree.
        reference_indices: The rows of `reference` to locate.

    Returns:
        For each of `reference_indices`, its index in `variants` or -1, and its outcome: that of
        `compare_alleles`, or "absent".
    """
    step = len(reference) // STRAND_SAMPLE_SIZE + 1
    rows = np.r_[reference_indices, np.arange(0, len(reference), step)].astype(np.intp)
    indices = variants.index.get_indexer(reference.index[rows])
    has_default_ids = variants.index.equals(pd.RangeIndex(len(variants)).astype(str))
    if has_default_ids and not reference.index.isin(variants.index).all():
        if len(variants) != len(reference):
            raise InputError(
                f"The fit has {len(reference):,} SNPs, but the genotypes have {len(variants):,}. "
                "SNPs without IDs are matched by index, so the counts must be equal."
            )
        indices = rows
    outcomes = np.full(rows.size, "absent", object)
    is_matched = indices >= 0
    outcomes[is_matched] = compare_alleles(
        reference.iloc[rows[is_matched]], variants.iloc[indices[is_matched]]
    )
    return indices[: reference_indices.size], outcomes[: reference_indices.size]


def read_aligned_dosages(
    reader: GenotypeReader,
    variants: pd.DataFrame,
    reference: pd.DataFrame,
    reference_indices: IndexArray,
) -> Float64Array:
    """Read dosages of the reference's effect alleles.

    Args:
        reader: The genotypes.
        variants: The variant table of `reader`.
        reference: All variants of a fit.
        reference_indices: The rows of `reference` to read.

    Returns:
        Shape (reference_indices.size, sample_count), with NaN for a missing call.

    Raises:
        InputError: If a variant is missing, has incompatible alleles or has an ambiguous strand.
    """
    indices, outcomes = match_variants(variants, reference, reference_indices)
    variant_ids = reference.index[reference_indices]
    if (indices < 0).any():
        missing_ids = format_examples(variant_ids[indices < 0])
        raise InputError(f"The genotypes lack the selected SNPs {missing_ids}.")
    if np.isin(outcomes, ["reject", "ambiguous"]).any():
        raise InputError(
            f"Of the selected SNPs, {format_examples(variant_ids[outcomes == 'reject'])} "
            "have alleles that differ from those in the fit, and "
            f"{format_examples(variant_ids[outcomes == 'ambiguous'])} could be on either strand. "
            "Convert the genotypes to the same strand and genome build as the fit."
        )
    dosages = read_dosages(reader, indices).astype(np.float64)
    return np.where((outcomes == "keep")[:, None], dosages, 2 - dosages)


def _get_allele_pairs(variants: pd.DataFrame) -> list[AllelePair]:
    """Return each variant's alleles in upper case. PLINK's unobserved allele counts as unknown."""
    alleles = variants[["effect_allele", "other_allele"]].fillna("").replace(["0", "."], "")
    return [(effect.upper(), other.upper()) for effect, other in alleles.itertuples(index=False)]


def _compute_reverse_complement(allele: str) -> str:
    return allele.translate(_COMPLEMENT)[::-1]


def _find_orientations(reference: AllelePair, alleles: AllelePair) -> tuple[set[str], set[str]]:
    """Return the possible outcomes, "keep" or "negate", on the same strand and on the other."""

    def find_outcomes(effect: str, other: str) -> set[str]:
        candidates = {"keep": (effect, other), "negate": (other, effect)}
        return {name for name, pair in candidates.items() if _is_compatible(reference, pair)}

    complement = [_compute_reverse_complement(allele) for allele in alleles]
    # If an allele is unknown, the other strand is considered only if it matches a known allele.
    if all(reference + alleles) or set(complement) & (set(reference) - {""}):
        return find_outcomes(*alleles), find_outcomes(*complement)
    return find_outcomes(*alleles), set()


def _is_compatible(reference: AllelePair, alleles: AllelePair) -> bool:
    """Return whether both pairs can describe one biallelic variant, with the same effect allele."""
    aligned = list(zip(reference, alleles, strict=True))
    has_conflict = any(first and second and first != second for first, second in aligned)
    merged_alleles = {first or second for first, second in aligned}
    return not has_conflict and (len(merged_alleles) == 2 or merged_alleles == {""})
