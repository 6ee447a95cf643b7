"""Declared families, from family IDs or from a kinship table."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayesnet.array_types import IndexArray
from bayesnet.data.cohort.subject_ids import normalize_id
from bayesnet.data.encoding.factors import is_missing
from bayesnet.data.genotypes import Genotypes
from bayesnet.data.labels import column
from bayesnet.errors import InputError, format_examples
from bayesnet.genetics.kinship import MIN_RELATIVE_KINSHIP
from bayesnet.io.missing_codes import MISSING_FAMILY_IDS
from bayesnet.io.names import find_column, normalize_label
from bayesnet.io.paths import PathLike, expand_user, is_table_path, wrap_read_errors
from bayesnet.io.text.columns import parse_numeric_column
from bayesnet.io.text.delimited import read_text, read_text_table
from bayesnet.io.text.header import parse_table
from bayesnet.stats.relatedness import count_families

type Relatives = str | PathLike | pd.DataFrame | pd.Series | Mapping[str, object] | Sequence[object]

MAX_DECLARED_FAMILY_SIZE = 100
MAX_FID_FAMILY_SIZE = 12  # a PLINK family ID with more subjects is treated as a site or a cohort
MIN_FAMILY_COUNT = 20
_ID_COLUMNS = ("IID1", "ID1", "IID2", "ID2", "FID1", "FID2", "FID")


def build_family_labels(values: pd.Series, subject_keys: pd.Series) -> pd.Series:
    """Validate family IDs. A subject with none, or with PLINK's 0 or -9, is a family of one.

    Args:
        values: Each observation's family ID, indexed by subject ID.
        subject_keys: Each observation's subject as text, indexed from 0.

    Returns:
        Each observation's family label, indexed from 0, shape (observation_count,).
    """
    names = (
        pd.Series([normalize_label(value) for value in values])
        .mask(is_missing(values))
        .replace(list(MISSING_FAMILY_IDS), None)
    )
    has_several_families = names.groupby(subject_keys).transform("nunique").to_numpy() > 1
    if has_several_families.any():
        raise InputError(
            f"{format_examples(values.index[has_several_families].unique())} are in several "
            f"families in {values.name!r}."
        )
    families = names.groupby(subject_keys).transform("first").fillna(" " + subject_keys)
    sizes = subject_keys.groupby(families).nunique()
    if sizes.max() > MAX_DECLARED_FAMILY_SIZE:
        raise InputError(
            f"The family {sizes.idxmax()!r} has {sizes.max():,} subjects, and the limit is "
            f"{MAX_DECLARED_FAMILY_SIZE}. If {values.name!r} is a site, make it a covariate."
        )
    return families


def assign_declared_families(
    relatives: Relatives,
    rows: pd.DataFrame,
    genotypes: Genotypes,
    genotype_rows: IndexArray,
    has_shared_order: bool,
) -> tuple[IndexArray, list[str]]:
    """Number the families that `relatives` declares.

    Args:
        relatives: A column of `rows`, "FID", a kinship table or its path, or family IDs.
        rows: The data of the analyzed subjects, indexed by ID.
        genotypes: The genotypes, whose IDs `relatives` may use.
        genotype_rows: Each subject's row in `genotypes`, shape (subject_count,).
        has_shared_order: All inputs list the subjects in one order, so a list needs no IDs.

    Returns:
        Each subject's family, numbered from 0, shape (subject_count,), and notes.
    """
    if isinstance(relatives, pd.DataFrame):
        table = relatives.rename(columns=lambda name: normalize_label(name).removeprefix("#"))
        return _assign_kinship_families(table, rows.index, genotypes, genotype_rows)
    if isinstance(relatives, str) and not is_table_path(relatives):
        if relatives.upper() == "FID" and genotypes.families is not None:
            values = pd.Series(genotypes.families[genotype_rows], rows.index, name="FID")
        else:
            values = column(rows, relatives)
    elif isinstance(relatives, str | os.PathLike):
        with wrap_read_errors(relatives, "a kinship table"):
            path = expand_user(relatives)
            if read_text(path).rstrip().lower().endswith("kinship"):
                # As PLINK writes it when no pair passes its filter.
                return np.arange(len(rows)), ["The kinship table lists no pair."]
            text_table = read_text_table(path, None, _ID_COLUMNS)
            return _assign_kinship_families(
                parse_table(text_table, _ID_COLUMNS), rows.index, genotypes, genotype_rows
            )
    else:
        values = _align_family_labels(
            relatives, rows.index, genotypes, genotype_rows, has_shared_order
        )
    return pd.factorize(build_family_labels(values, pd.Series(range(len(rows))).astype(str)))[0], []


def has_small_families(genotypes: Genotypes, genotype_rows: IndexArray) -> bool:
    """Return whether the FIDs of `genotype_rows` group relatives, rather than sites or cohorts."""
    if genotypes.families is None:
        return False
    sizes = genotypes.families[genotype_rows].value_counts()
    sizes = sizes.drop(list(MISSING_FAMILY_IDS), errors="ignore")
    has_enough_families = len(genotype_rows) - sizes.sum() + len(sizes) >= MIN_FAMILY_COUNT
    return bool(has_enough_families and 1 < sizes.max() <= MAX_FID_FAMILY_SIZE)


def merge_related_families(
    families: IndexArray, first: IndexArray, second: IndexArray
) -> IndexArray:
    """Merge the families that pairs of relatives connect.

    Args:
        families: Each subject's family, numbered from 0, shape (subject_count,).
        first: The index of the first subject of each pair, shape (pair_count,).
        second: The index of the second subject of each pair, shape (pair_count,).

    Returns:
        Each subject's merged family, numbered from 0, shape (subject_count,).
    """
    family_count = count_families(families)
    adjacency = coo_array(
        (np.ones(first.size), (families[first], families[second])), (family_count, family_count)
    )
    return connected_components(adjacency, directed=False)[1][families].astype(np.intp)


def _align_family_labels(
    labels: pd.Series | Mapping[str, object] | Sequence[object],
    ids: pd.Index,
    genotypes: Genotypes,
    genotype_rows: IndexArray,
    has_shared_order: bool,
) -> pd.Series:
    """Return the family labels of `ids`, from a mapping by ID or a list in the inputs' order."""
    values = pd.Series(labels, name="relatives")
    has_ids = isinstance(labels, Mapping) or values.index.name is not None
    if not has_ids and pd.api.types.is_integer_dtype(values.index):
        if (
            len(values) != len(genotypes.subjects)
            or not has_shared_order
            or not values.index.equals(pd.RangeIndex(len(values)))
        ):
            raise InputError(
                f"relatives lists {len(values):,} families without IDs, but the inputs do not all "
                "list that many subjects in one order. Name the column, or map each ID to its "
                "family."
            )
        return values.iloc[genotype_rows].set_axis(ids)
    indices = _find_subject_indices(
        pd.Index(map(normalize_label, values.index)), None, ids, genotypes, genotype_rows
    )
    return values.groupby(indices).first().reindex(range(len(ids))).set_axis(ids)


def _assign_kinship_families(
    table: pd.DataFrame, ids: pd.Index, genotypes: Genotypes, genotype_rows: IndexArray
) -> tuple[IndexArray, list[str]]:
    """Number the connected components of the close pairs of a kinship `table`, and add a note."""
    id_columns = [find_column(table, [f"IID{k}", f"ID{k}"]) for k in (1, 2)]
    kinship_column = find_column(table, ["KINSHIP"])
    if None in id_columns or not kinship_column:
        raise InputError(
            "A kinship table needs the columns IID1, IID2 and KINSHIP, as plink2 "
            f"--make-king-table writes them; got {format_examples(table.columns)}. For family IDs, "
            "give the name of their column in the data."
        )

    def stack_columns(names: list) -> pd.Index:
        return pd.Index(
            [normalize_label(cell) for name in names for cell in table[name].tolist()], dtype=str
        )

    kinships = parse_numeric_column(table[kinship_column])
    missing_mask = np.isnan(kinships)
    if missing_mask.any():
        pair = " and ".join(
            normalize_label(table[name].iloc[missing_mask.argmax()]) for name in id_columns
        )
        raise InputError(
            f"{missing_mask.sum():,} pairs have no kinship, such as {pair}. Remove their rows."
        )
    table = table[kinships > MIN_RELATIVE_KINSHIP]
    family_columns = [find_column(table, [f"FID{k}", "FID"]) for k in (1, 2)]
    indices = _find_subject_indices(
        stack_columns(id_columns),
        None if None in family_columns else stack_columns(family_columns),
        ids,
        genotypes,
        genotype_rows,
    )
    pairs = indices.reshape(2, -1)
    is_analyzed = (pairs >= 0).all(axis=0)
    note = (
        f"Of the kinship table's {is_analyzed.size:,} close pairs, "
        f"{is_analyzed.sum():,} are both analyzed."
    )
    return merge_related_families(np.arange(len(ids)), *pairs[:, is_analyzed]), [note]


def _find_subject_indices(
    names: pd.Index,
    family_ids: pd.Index | None,
    ids: pd.Index,
    genotypes: Genotypes,
    genotype_rows: IndexArray,
) -> IndexArray:
    """Return the index in `ids` of each of `names`, or -1. They may be genotype IDs or scan IDs."""
    genotype_ids = genotypes.subjects
    if family_ids is not None and genotypes.families is not None and genotype_ids.has_duplicates:
        names, genotype_ids = family_ids + "_" + names, genotypes.families + "_" + genotype_ids
    keys = names.map(normalize_id)
    candidates = [
        keys.map({normalize_id(name): k for k, name in enumerate(reference_ids)})
        .fillna(-1)
        .to_numpy(np.intp)
        for reference_ids in (genotype_ids[genotype_rows], ids)
    ]
    best_indices = max(candidates, key=lambda indices: np.sum(indices >= 0))
    if (
        keys.size
        and (best_indices < 0).all()
        and not keys.isin(genotype_ids.map(normalize_id)).any()
    ):
        raise InputError(
            f"relatives names {format_examples(names, 3)}, but the subjects are "
            f"{format_examples(genotype_ids, 3)}."
        )
    return best_indices
