"""Discovery of connectome files in a directory, such as BIDS derivatives, and of IDs in paths."""

import os
import re
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from bayesnet.errors import InputError, format_examples
from bayesnet.io.connectomes.formats import CONNECTOME_EXTENSIONS
from bayesnet.io.connectomes.record import ReadOptions, select_variable
from bayesnet.io.paths import get_extension, wrap_read_errors

_CONNECTOME_NAME_PATTERN = re.compile(
    r"relmat|conn|conmat|network_matrix|adjacency|graphml|edgelist", re.IGNORECASE
)
_SUBJECT_PREFIX_PATTERN = re.compile(r"^sub-?[^\W_]*\d[^\W_]*|^sub-[^\W_]+|^\d+", re.IGNORECASE)
_BIDS_SUBJECT_PATTERN = re.compile(r"(?:^|[_/])(sub-[^_/.]+)", re.IGNORECASE)
_BIDS_SESSION_PATTERN = re.compile(r"(?:^|[_/])(ses-[^\W_]+)", re.IGNORECASE)


def find_connectome_files(directory: Path, options: ReadOptions) -> tuple[list[Path], ReadOptions]:
    """Search a directory recursively for one group of connectome files.

    The names in a group differ only in their BIDS subject and session labels, or in their numbers.

    Args:
        directory: The root of the search.
        options: If there are several groups, `options.variable` selects one. The value
            "atlas-A/sift" selects the group "atlas-A", and the matrix "sift" in each file.

    Returns:
        The sorted paths, and `options` without the part of `variable` that selected the group.
    """
    supported_paths = _list_supported_files(directory)
    groups = _group_by_name_template(_filter_connectome_files(supported_paths))
    with wrap_read_errors(directory, "a directory of connectomes"):
        group_name = ""
        matrix_name = options.variable
        if len(groups) > 1:
            if max(map(len, groups.values())) == 1 and not options.variable:
                raise InputError(
                    "no two files in it follow the same naming scheme. "
                    "Give a pattern, such as *.csv."
                )
            group_name, _, matrix_name = (options.variable or "").partition("/")
        paths = groups[select_variable(groups, group_name or None, "types of connectome file")]

    subjects = {label for path in paths for label in _SUBJECT_PREFIX_PATTERN.findall(path.name)}
    skipped_names = [
        path.name
        for path in supported_paths
        if not subjects.issuperset(_SUBJECT_PREFIX_PATTERN.findall(path.name))
    ]
    if skipped_names:
        warnings.warn(
            f"{directory} also has files of subjects whose scan was not found, such as "
            f"{format_examples(skipped_names, 3)}. If those are scans, give a pattern that "
            "matches them all.",
            stacklevel=4,
        )
    return paths, replace(options, variable=matrix_name or None)


def _list_supported_files(directory: Path) -> list[Path]:
    """Return the files with a supported extension, except hidden files and Office lock files."""
    paths = (
        Path(parent, name)
        for parent, _, names in os.walk(directory, followlinks=True)
        for name in names
    )
    return [
        path
        for path in sorted(paths)
        if get_extension(path) in CONNECTOME_EXTENSIONS
        and not any(part.startswith((".", "~$")) for part in path.relative_to(directory).parts)
    ]


def _filter_connectome_files(paths: list[Path]) -> list[Path]:
    """Prefer BIDS names, and among those the names that suggest a connectome."""
    bids_paths = [path for path in paths if path.name.lower().startswith("sub-")]
    candidates = bids_paths or paths
    matches = [path for path in candidates if _CONNECTOME_NAME_PATTERN.search(path.name)]
    return matches if len(matches) > 1 or (matches and bids_paths) else candidates


def _group_by_name_template(paths: list[Path]) -> dict[str, list[Path]]:
    """Group by the name without its BIDS labels or, if it has none, with numbers masked."""
    groups = defaultdict(list)
    for path in paths:
        template = re.sub(r"(?i)(sub|ses)-[^_.]+_?", "", path.name)
        if template == path.name:
            template = re.sub(r"[^\W_]*\d[^\W_]*", "*", template)
        groups[template].append(path)
    return groups


def infer_subject_id_candidates(paths: list[Path]) -> list[list[str]]:
    """Derive alternative lists of subject IDs from paths. The join uses one that matches.

    The BIDS label has precedence, followed by the tokens that differ in the path component with the
    most distinct values. A common prefix may still belong to the ID, as in NDAR_INV1 or 002_S_0295.

    Args:
        paths: One file per scan.

    Returns:
        The candidates in order of precedence, each with one ID per path.
    """
    bids_labels = _find_last_matches(_BIDS_SUBJECT_PATTERN, paths)
    candidates = []
    if all(bids_labels) and (
        len(set(bids_labels)) > 1 or bids_labels[0] in paths[0].name or parse_visit_labels(paths)
    ):
        candidates.append(bids_labels)
    if len(paths) == 1:
        return candidates or [[paths[0].name.split(".")[0]]]
    components = list(zip(*(path.parts[::-1] for path in paths), strict=False))
    for names in sorted(components, key=lambda names: -len(set(names))):
        if len(set(names)) > 1:
            token_lists = [re.split(r"([-_.])", name) for name in names]  # delimiters are tokens
            prefix_length = _count_common_tokens(token_lists)
            suffix_length = _count_common_tokens(
                [tokens[prefix_length:][::-1] for tokens in token_lists]
            )
            for start in range(prefix_length - prefix_length % 2, -1, -2):
                candidates.append(
                    ["".join(tokens[start : len(tokens) - suffix_length]) for tokens in token_lists]
                )
            candidates.append([name.split(".")[0] for name in names])
    return candidates or [[path.name.split(".")[0] for path in paths]]


def parse_visit_labels(paths: list[Path]) -> list[str] | None:
    """Return the BIDS `ses-` label of each of `paths`, or None if none has one."""
    labels = _find_last_matches(_BIDS_SESSION_PATTERN, paths)
    return labels if any(labels) else None


def _find_last_matches(pattern: re.Pattern[str], paths: list[Path]) -> list[str]:
    """Return the last match of `pattern` in each path, or "" if there is none."""
    return [["", *pattern.findall(path.as_posix())][-1] for path in paths]


def _count_common_tokens(token_lists: list[list[str]]) -> int:
    """Return the length of the prefix that all `token_lists` have in common."""
    is_common = [len(set(tokens)) == 1 for tokens in zip(*token_lists, strict=False)]
    return [*is_common, False].index(False)
