"""Equivalence of subject IDs: one normalization rule, and the user's `id_map`."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache

import pandas as pd

from bayesnet.errors import InputError, format_examples
from bayesnet.io.names import find_column, normalize_label
from bayesnet.io.paths import PathLike, expand_paths, wrap_read_errors
from bayesnet.io.text.delimited import read_text_table

type IdMap = PathLike | pd.DataFrame | Mapping[str, str]

_IGNORED_ID_PARTS = re.compile(r"^sub-|(?<!\d)[-_]|[-_](?!\d)")


@lru_cache(1 << 17)  # a join normalizes each ID many times
def normalize_id(subject: str) -> str:
    """Return the key by which the ID `subject` is compared.

    Letter case, a leading "sub-", and "-" and "_" are ignored. Those separators are retained
    between two digits, since 1-11 and 11-1 are different subjects. PLINK's X_X equals X.
    """
    half = subject[: len(subject) // 2]
    if half and subject == f"{half}_{half}":
        subject = half
    return _IGNORED_ID_PARTS.sub("", subject.casefold())


def read_id_links(id_map: IdMap) -> pd.DataFrame:
    """Convert `id_map` to a table of normalized IDs, with one subject in each row."""
    if isinstance(id_map, str | os.PathLike):
        with wrap_read_errors(id_map, "a table of IDs"):
            text_table = read_text_table(expand_paths(id_map)[0])
            column_count = text_table.column_count
            first_row = next(k for k, row in enumerate(text_table.rows) if len(row) == column_count)
            rows = text_table.select_rows(first_row, column_count).rows
        # The first row also remains a data row. If it is a header, it matches no subject.
        table = pd.DataFrame(rows, columns=rows[0])
    else:
        table = pd.DataFrame(id_map.items()) if isinstance(id_map, Mapping) else id_map
    if not isinstance(table, pd.DataFrame) or table.shape[1] < 2:
        raise InputError(
            "id_map needs two or more columns, with the IDs of one subject in each row."
        )
    keys = table.map(lambda subject: normalize_id(normalize_label(subject)))
    return keys.drop_duplicates().reset_index(drop=True)


def build_join_keys(name: str, ids: pd.Index, links: pd.DataFrame | None) -> pd.Index:
    """Compute the keys by which the rows of one input are joined.

    Args:
        name: The input's name, which may also be the header of its column in `links`.
        ids: The input's subject IDs, shape (row_count,).
        links: A table from `read_id_links`.

    Returns:
        The keys, shape (row_count,). A linked or empty ID gets a generated key, which starts
        with a space so that it cannot equal a real ID.
    """
    keys = pd.Index([normalize_id(subject) or f" {name} {row}" for row, subject in enumerate(ids)])
    if links is None:
        return keys
    link_column = find_column(links, [name])
    if link_column:
        columns = [links[link_column]]
    else:
        columns = [links.iloc[:, k] for k in range(links.shape[1])]
    match_counts = [keys.isin(column).sum() for column in columns]
    candidates = []
    for column, match_count in zip(columns, match_counts, strict=True):
        if match_count < max(match_counts):
            continue
        is_duplicate = column.duplicated() & column.isin(keys)
        if is_duplicate.any():
            duplicates = format_examples(ids[keys.isin(column[is_duplicate])])
            raise InputError(f"id_map has {duplicates} in several rows.")
        row_keys = {key: f" row {row}" for row, key in column.items()}
        candidates.append([row_keys.get(key) for key in keys])
    if any(candidate != candidates[0] for candidate in candidates):
        raise InputError(
            f"Several columns of id_map could contain the IDs of the {name}. "
            "Name the columns connectomes, genotypes and data."
        )
    if _has_reused_ids(links):  # equal IDs in two inputs are then no evidence of one subject
        keys = pd.Index([f" {name} {key}" for key in keys])
    return pd.Index([row_key or key for row_key, key in zip(candidates[0], keys, strict=True)])


def _has_reused_ids(links: pd.DataFrame) -> bool:
    """Return whether any ID occurs in several rows of `links`, and so denotes several subjects."""
    keys = links.stack()[lambda cells: cells != ""]
    rows = keys.index.get_level_values(0).to_series()
    return bool((rows.groupby(keys.to_numpy()).nunique() > 1).any())
