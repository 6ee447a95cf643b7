"""Rules for chromosome names, variant exclusions and variant IDs, common to all file formats."""

from itertools import chain

import numpy as np
import pandas as pd

from bayesnet.array_types import BoolArray, IndexArray

_PLINK_CODES = {"23": "X", "24": "Y", "25": "XY", "26": "MT"}
_HAPLOID_CHROMOSOMES = ("Y", "M", "MT")


def normalize_chromosome_names(chromosomes: pd.Series) -> pd.Series:
    """Normalize chromosome names: remove "chr", and replace PLINK's numeric codes by letters."""
    codes, distinct = pd.factorize(chromosomes, use_na_sentinel=False)
    names = np.array(_normalize_distinct_names(distinct), object)
    return pd.Series(names[codes], chromosomes.index, dtype=str)


def find_x_linked(variants: pd.DataFrame) -> BoolArray:
    """Return which variants are on chromosome X, outside its pseudo-autosomal regions."""
    return _find_on_chromosomes(variants, ("X",))


def sort_by_position(variants: pd.DataFrame, chromosome_codes: IndexArray) -> IndexArray:
    """Return the indices that sort `variants` by `chromosome_codes`, then by position."""
    return np.lexsort((variants["position"].fillna(0).to_numpy(int), chromosome_codes))


def find_excluded_variants(variants: pd.DataFrame, keep_x: bool) -> dict[str, BoolArray]:
    """Find the variants that have no diploid, biallelic dosage.

    Args:
        variants: With the columns `chromosome` and `effect_allele`.
        keep_x: Whether chromosome X is retained.

    Returns:
        A mask of shape (variant_count,) for each reason, which is worded to follow "variants".
    """
    alleles = variants["effect_allele"]
    allele_lists = [allele for allele in alleles.unique() if "," in str(allele)]
    exclusions = {
        "with more than two alleles": alleles.isin(allele_lists).to_numpy(),
        "on Y or the mitochondrion": _find_on_chromosomes(variants, _HAPLOID_CHROMOSOMES),
    }
    if not keep_x:
        exclusions["on X (see keep_x)"] = find_x_linked(variants)
    return exclusions


def assign_unique_ids(variants: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Replace each missing or duplicated ID by chromosome:position:allele:allele.

    The alleles are in alphabetical order, so that the ID does not depend on which is counted.

    Returns:
        The table with a unique index, and the number of missing or duplicated IDs.
    """
    # For millions of IDs, sorting their hashes is faster than a hash table that exceeds the cache.
    hashes = np.sort(np.fromiter(map(hash, chain(".", np.asarray(variants.index))), np.int64))
    if np.diff(hashes).all():
        return variants, 0
    needs_id = (variants.index == ".") | variants.index.duplicated(keep=False)
    ids = variants.index.to_series()
    ids[needs_id] = [
        name if pd.isna(position) else ":".join([chromosome, str(position), *sorted(alleles)])
        for name, chromosome, position, *alleles in variants[needs_id].itertuples()
    ]
    occurrences = 1 + ids.groupby(ids.to_numpy()).cumcount().to_numpy()
    is_repeat = occurrences > 1
    repeats = zip(ids[is_repeat], occurrences[is_repeat], strict=True)
    ids[is_repeat] = [f"{name}#{occurrence}" for name, occurrence in repeats]
    return variants.set_axis(pd.Index(ids, dtype=str, name="snp")), int(needs_id.sum())


def _find_on_chromosomes(variants: pd.DataFrame, names: tuple[str, ...]) -> BoolArray:
    codes, distinct = pd.factorize(variants["chromosome"], use_na_sentinel=False)
    return np.isin(_normalize_distinct_names(distinct), names)[codes]


def _normalize_distinct_names(chromosomes: pd.Index) -> list[str]:
    names = [str(name).upper().removeprefix("CHR") for name in chromosomes]
    # In cattle and dogs, the numbers that PLINK uses as codes are autosomes.
    return names if "27" in names else [_PLINK_CODES.get(name, name) for name in names]
