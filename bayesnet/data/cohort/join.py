"""Join inputs by subject ID, and record the reason for every exclusion."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pandas as pd

from bayesnet.array_types import BoolArray, IndexArray
from bayesnet.data.cohort.subject_ids import IdMap, build_join_keys, normalize_id, read_id_links
from bayesnet.errors import InputError, format_examples
from bayesnet.io.text.columns import extract_family_ids, extract_subject_ids, find_candidate_ids

UNNAMED_COLUMN = ""  # the key of a table's index or unnamed first column in `candidate_ids`


@dataclass(frozen=True)
class IdSource:
    """The subject IDs of one input.

    Attributes:
        ids: One ID per row, or None if the input has no IDs.
        row_count: The number of rows.
        families: PLINK's family ID of each row, if there are any.
        candidate_ids: Alternative IDs, by the name of their column or path component. A join may
            select `UNNAMED_COLUMN` automatically.
    """

    ids: pd.Index | None
    row_count: int
    families: pd.Index | None = None
    candidate_ids: Mapping[str, pd.Index] = field(default_factory=dict)

    @classmethod
    def from_table(cls, table: pd.DataFrame, subject: str | None) -> "IdSource":
        """Extract the IDs of `table`. `subject` is their column, if it has an unusual name."""
        ids = extract_subject_ids(table, subject)[0]
        families = extract_family_ids(table)
        return cls(ids, len(table), families, find_candidate_ids(table) if ids is None else {})

    def format_full_ids(self, separator: str) -> pd.Index:
        """Return each ID, prefixed with its family ID and `separator` if there are family IDs."""
        ids = pd.Index(self.ids)
        return ids if self.families is None else self.families + separator + ids


@dataclass(frozen=True)
class JoinResult:
    """The observations of the first input, and their rows in every input.

    Attributes:
        ids: Each observation's subject ID, shape (observation_count,).
        rows: By input, each observation's row, or -1 if unmatched, shape (observation_count,).
        dropped: `subject` and `reason` of each exclusion.
        notes: The assumptions made in joining.
        mismatches: For each input with unmatched IDs, a description for error messages.
    """

    ids: pd.Index
    rows: dict[str, IndexArray]
    dropped: pd.DataFrame
    notes: tuple[str, ...]
    mismatches: tuple[str, ...] = ()

    def exclude_rows(self, mask: BoolArray, reason: str) -> "JoinResult":
        """Return a copy without the observations in `mask`, which are recorded with `reason`."""
        rows = {name: indices[~mask] for name, indices in self.rows.items()}
        exclusions = _build_exclusion_table(self.ids[mask], reason)
        dropped = pd.concat([self.dropped, exclusions], ignore_index=True)
        return replace(self, ids=self.ids[~mask], rows=rows, dropped=dropped)


def join_sources(sources: Mapping[str, IdSource], id_map: IdMap | None = None) -> JoinResult:
    """Find the subjects of the first input in all inputs.

    Args:
        sources: The inputs, by the plural noun that names them in messages.
        id_map: Links between the IDs of different inputs.

    Returns:
        One observation per row of the first input. Unmatched ones are not yet excluded.
    """
    links = None if id_map is None else read_id_links(id_map)
    sources, notes = _fill_missing_ids(resolve_ids(sources, links))
    main_name = next(iter(sources))
    ids = pd.Index(sources[main_name].ids)
    main_keys = build_join_keys(main_name, ids, links)
    rows = {}
    mismatches = []
    for name, source in sources.items():
        keys = main_keys if name == main_name else _select_keys(name, source, main_keys, links)
        _check_unique_ids(name, source, keys, main_keys)
        rows_by_key = pd.Series(range(len(keys)), keys)[~keys.duplicated()]
        rows[name] = rows_by_key.reindex(main_keys, fill_value=-1).to_numpy()
        missing_ids = ids[~main_keys.isin(keys)]
        if len(missing_ids):
            unused_ids = pd.Index(source.ids)[~keys.isin(main_keys)]
            mismatches.append(
                f"{len(missing_ids):,} of the {len(ids):,} IDs in the {main_name} are missing from "
                f"the {len(keys):,} in the {name}. Of the unmatched IDs, the {main_name} have "
                f"{format_examples(missing_ids, 3)}, and the {name} have "
                f"{format_examples(unused_ids, 3)}."
            )
    return JoinResult(ids, rows, _build_exclusion_table([], ""), notes, tuple(mismatches))


def _select_keys(
    name: str, source: IdSource, main_keys: pd.Index, links: pd.DataFrame | None
) -> pd.Index:
    """Return the join keys of `source`: its IDs, or FID_IID if that matches more `main_keys`."""
    keys = build_join_keys(name, pd.Index(source.ids), links)
    if source.families is None:
        return keys
    full_keys = build_join_keys(name, source.format_full_ids("_"), links)
    return max(keys, full_keys, key=lambda candidate: main_keys.isin(candidate).sum())


def _check_unique_ids(name: str, source: IdSource, keys: pd.Index, main_keys: pd.Index) -> None:
    """Raise `InputError` if any of `main_keys` occurs more than once in the `keys` of `source`."""
    is_duplicate = keys.duplicated() & keys.isin(main_keys)
    if is_duplicate.any():
        duplicate_ids = source.format_full_ids(" ")[keys == keys[is_duplicate][0]]
        raise InputError(
            f"The {name} have the same ID more than once: {format_examples(duplicate_ids)} "
            f"(duplicate rows: {is_duplicate.sum():,}). Keep one row per subject, or set `visit` "
            "if the model has that option."
        )


def exclude_unmatched(joined: JoinResult) -> JoinResult:
    """Exclude the observations of `joined` that are missing from any input."""
    for name in joined.rows:
        joined = joined.exclude_rows(joined.rows[name] < 0, f"not in the {name}")
    return joined


def resolve_ids(sources: Mapping[str, IdSource], links: pd.DataFrame | None) -> dict[str, IdSource]:
    """Select, among each input's candidate IDs, those that match the other inputs best.

    Args:
        sources: The inputs, by name.
        links: A table from `read_id_links`, whose IDs also count as matches.

    Returns:
        The inputs with their selected IDs.

    Raises:
        InputError: If an input has no IDs, but a named column matches more than half of the other
            IDs. Its rows would otherwise be matched by order.
    """
    resolved = dict(sources)
    for name, source in sources.items():
        other_keys = _collect_other_keys(sources, name, links)
        candidates = dict(source.candidate_ids)
        if source.ids is not None:
            candidates = {UNNAMED_COLUMN: source.ids} | candidates
        if not candidates:
            continue
        match_counts = {
            label: len(other_keys & set(map(normalize_id, ids)))
            for label, ids in candidates.items()
        }
        # Among candidates with equally many matches, the longer ID is the more specific.
        scores = {
            label: (count, len(normalize_id(candidates[label][0])) if count else 0)
            for label, count in match_counts.items()
        }
        best_label = max(scores, key=scores.__getitem__)
        if source.ids is None:
            if match_counts[best_label] <= min(source.row_count, len(other_keys)) / 2:
                continue
            if best_label != UNNAMED_COLUMN:
                raise InputError(
                    f"{best_label!r} in the {name} seems to contain IDs. "
                    f"Set subject={best_label!r}."
                )
        resolved[name] = replace(source, ids=candidates[best_label], candidate_ids={})
    return resolved


def _collect_other_keys(
    sources: Mapping[str, IdSource], excluded_name: str, links: pd.DataFrame | None
) -> set[str]:
    """Return the normalized IDs of `links` and of all `sources` but `excluded_name`."""
    keys = set() if links is None else set(links.to_numpy().flat)
    for name, source in sources.items():
        ids = source.candidate_ids.get(UNNAMED_COLUMN) if source.ids is None else source.ids
        if name != excluded_name and ids is not None:
            keys.update(map(normalize_id, ids))
    return keys


def _fill_missing_ids(
    sources: Mapping[str, IdSource],
) -> tuple[dict[str, IdSource], tuple[str, ...]]:
    """Assign each input without IDs those of the inputs of equal length, by row order.

    Returns:
        The inputs, and a note for each assumption.
    """
    complete = dict(sources)
    notes = []
    ids_by_input = {name: source.ids for name, source in sources.items() if source.ids is not None}
    first_name = next(iter(sources))
    for name, source in sources.items():
        if source.ids is not None:
            continue
        references = ids_by_input or {
            first_name: pd.Index(map(str, range(sources[first_name].row_count)), dtype=str)
        }
        same_length = {
            other: other_ids
            for other, other_ids in references.items()
            if len(other_ids) == source.row_count
        }
        if not same_length:
            lengths = ", ".join(
                f"the {other} have {len(other_ids):,}" for other, other_ids in references.items()
            )
            raise InputError(
                f"The {name} have no IDs and {source.row_count:,} rows, but {lengths}. "
                "Add IDs, or set `subject` to the name of their ID column."
            )
        if len({tuple(map(normalize_id, other_ids)) for other_ids in same_length.values()}) > 1:
            raise InputError(
                f"The {name} have no IDs, and the {' and the '.join(same_length)} list subjects in "
                f"different orders, so neither order can be assumed. Give the {name} IDs."
            )
        reference_name, ids = next(iter(same_length.items()))
        complete[name] = replace(source, ids=ids)
        if reference_name != name:
            notes.append(
                f"The {name} have no IDs, and are assumed to be in the order of the "
                f"{reference_name}."
            )
    return complete, tuple(notes)


def _build_exclusion_table(ids: pd.Index | list[str], reason: str) -> pd.DataFrame:
    return pd.DataFrame({"subject": ids, "reason": reason}, dtype=str)
