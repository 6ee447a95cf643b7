"""Connectomes in files of named arrays: NumPy's .npz, and MATLAB's .mat of every version."""

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
import pandas as pd

from bayesnet.errors import InputError, format_examples
from bayesnet.io.connectomes.record import ConnectomeRecord, ReadOptions, select_variable
from bayesnet.io.connectomes.symmetry import MAX_NODES, check_shape, stack_edges
from bayesnet.io.names import build_label_index
from bayesnet.io.npy import ARCHIVE_ERRORS, NpyHeader, extract_array
from bayesnet.io.paths import wrap_read_errors
from bayesnet.io.text.columns import find_candidate_ids
from bayesnet.runtime.resources import check_memory
from bayesnet.stats.graphs import count_nodes

# The names of the variables that label each axis, in order of precedence.
NODE_VARIABLE_PATTERNS = (r"(node|region|roi|parcel)s?(_?(name|label)s?)?", r"labels?|names?")
SUBJECT_VARIABLE_PATTERNS = (r"(subject|subj|sub|participant)s?(_?(id|name|list)s?)?", r"[ie]?ids?")
VISIT_VARIABLE_PATTERNS = (r"(visit|session|ses)s?(_?ids?)?",)
# scipy.io raises the first three for a corrupt tag or size, and h5py maps HDF5's errors to all.
_MAT_ERRORS = (ValueError, TypeError, LookupError, RuntimeError)


@dataclass(frozen=True)
class LazyArray:
    """An array that is loaded only if it is selected."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load_values: Callable[[], np.ndarray]


type NamedArrays = dict[str, np.ndarray | LazyArray]


def read_npz(path: Path, options: ReadOptions) -> ConnectomeRecord:
    """Read the .npz file at `path` according to `options`. Nothing is unpickled."""
    with wrap_read_errors(path, "a connectome", ARCHIVE_ERRORS):
        archive = ZipFile(path)
    with archive:
        arrays: NamedArrays = {}
        for member in archive.infolist():
            with (
                wrap_read_errors(path, "a connectome", ARCHIVE_ERRORS),
                archive.open(member) as file,
            ):
                header = NpyHeader.from_file(file)
            load_values = partial(_read_member, path, archive, member)
            name = member.filename.removesuffix(".npy")
            is_matrix = sum(size > 1 for size in header.shape) > 1
            if is_matrix and not header.dtype.hasobject:
                arrays[name] = LazyArray(header.shape, header.dtype, load_values)
            else:
                arrays[name] = load_values()
        return _build_record(arrays, options)


def _read_member(path: Path, archive: ZipFile, member: ZipInfo) -> np.ndarray:
    with wrap_read_errors(path, "a connectome", ARCHIVE_ERRORS):
        return extract_array(archive, member)


def read_mat(path: Path, options: ReadOptions) -> ConnectomeRecord:
    """Read the .mat file at `path` according to `options`.

    It may contain matrices, stacks or cell arrays, also inside structs, or have the layout of CONN
    or DSI Studio.
    """
    import pymatreader
    from scipy.io.matlab import MatReadError

    hint = "A .mat file is loaded completely. Save only the connectomes, or use .npy or .npz."
    with wrap_read_errors(path, "a connectome", (MatReadError, *_MAT_ERRORS)):
        check_memory(_estimate_mat_size(path), "Its content", hint)
        with warnings.catch_warnings(action="ignore"):  # about the classes of unused variables
            content = pymatreader.read_mat(path)
    variables = {name: value for name, value in content.items() if not name.startswith("__")}
    arrays = dict(_iter_named_arrays(variables, ""))
    if {"Z", "names", "names2"} <= set(arrays):
        # CONN stores sources × targets × scans, and the sources are a subset of the targets.
        sources = list(arrays.pop("names"))
        targets = list(arrays.pop("names2"))
        unmatched_sources = [name for name in sources if name not in targets]
        if unmatched_sources:
            raise InputError(
                f"the sources {format_examples(unmatched_sources)} are not among the targets."
            )
        column_indices = [targets.index(name) for name in sources]
        stack = np.moveaxis(np.atleast_3d(arrays["Z"])[:, column_indices], 2, 0)
        arrays |= {"Z": stack, "names": np.array(sources)}
    return _build_record(arrays, options)


def _estimate_mat_size(path: Path) -> int:
    """Return the bytes that the headers declare, which omit cells and structs before v7.3."""
    import h5py
    import scipy.io

    if not h5py.is_hdf5(path):
        dtype_names = {"logical": "bool", **{name: name for name in np.sctypeDict}}
        return sum(
            prod(shape) * np.dtype(dtype_names[matlab_class]).itemsize
            for _, shape, matlab_class in scipy.io.whosmat(path)
            if matlab_class in dtype_names
        )
    sizes: list[int] = []
    with h5py.File(path) as file:
        file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    return sum(sizes)


def _iter_named_arrays(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Flatten nested structs and cell arrays, with names such as `study.nets{2}`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_named_arrays(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        fields = {key: [item.get(key) for item in value] for key in value[0]}
        yield from _iter_named_arrays(fields, name)
    elif isinstance(value, list):
        items = [_convert_to_dense(item) for item in value]
        is_loaded = not any(isinstance(item, LazyArray) for item in items)
        if is_loaded and len({item.shape for item in items}) == 1:
            yield name, np.array(items)
        elif any(len(item.shape) == 2 for item in items):
            for index, item in enumerate(items, start=1):
                yield f"{name}{{{index}}}", item
    else:
        yield name, _convert_to_dense(value)


def _convert_to_dense(value: Any) -> np.ndarray | LazyArray:
    from scipy.sparse import issparse

    if not issparse(value):
        return np.array(value, dtype=object if isinstance(value, list) else None, copy=None)
    if max(value.shape) <= MAX_NODES:
        return value.toarray()
    return LazyArray(value.shape, value.dtype, value.toarray)


def _build_record(arrays: NamedArrays, options: ReadOptions) -> ConnectomeRecord:
    """Select the connectome variable, and label its axes from the other variables."""
    variable = _select_connectome_variable(arrays, options)
    selected = arrays[variable]
    check_shape(selected.shape, options.edge_order)
    stack = selected.load_values() if isinstance(selected, LazyArray) else selected
    edges = stack_edges(stack, options.symmetrize, options.edge_order)
    scan_count = len(edges)
    node_count = count_nodes(edges.shape[1])

    loaded = {name: array for name, array in arrays.items() if not isinstance(array, LazyArray)}
    node_labels = _find_labels(loaded, variable, NODE_VARIABLE_PATTERNS, node_count)
    subject_patterns: tuple[str, ...] = SUBJECT_VARIABLE_PATTERNS
    if options.subject:
        subject_patterns = (re.escape(options.subject), *subject_patterns)
    subjects = _find_labels(loaded, variable, subject_patterns, scan_count)
    candidate_ids = {}
    if subjects is None:
        unmatched_ids = _find_labels(loaded, variable, SUBJECT_VARIABLE_PATTERNS[:1], None)
        if unmatched_ids:
            raise InputError(
                f"there are {len(unmatched_ids):,} subject IDs for {scan_count:,} scans."
            )
        vectors = {name: array for name, array in loaded.items() if array.shape == (scan_count,)}
        candidate_ids = find_candidate_ids(pd.DataFrame(vectors))
    nodes = None
    if node_labels is not None and not _is_module_assignment(node_labels):
        nodes = build_label_index(node_labels, node_count, "nodes")
    visits = _find_labels(loaded, variable, VISIT_VARIABLE_PATTERNS, scan_count)
    return ConnectomeRecord(edges, nodes, subjects, visits, candidate_ids=candidate_ids)


def _select_connectome_variable(arrays: NamedArrays, options: ReadOptions) -> str:
    def is_connectome_array(array: np.ndarray | LazyArray) -> bool:
        if array.dtype.kind not in "biuf" or len(array.shape) not in (2, 3):
            return False
        if options.edge_order:
            return len(array.shape) == 2
        return any(size == next_size >= 3 for size, next_size in pairwise(array.shape))

    candidates = {name: array for name, array in arrays.items() if is_connectome_array(array)}
    if not candidates:
        shapes = format_examples((f"{name} {array.shape}" for name, array in arrays.items()), 12)
        raise InputError(
            f"there is no square matrix or stack of them, only {shapes}. "
            "For scans × edges, set edge_order."
        )
    return select_variable(candidates, options.variable, "matrices")


def _is_module_assignment(labels: list[str]) -> bool:
    """Return whether `labels` are repeated numbers, which denote modules and not node names."""
    return len(set(labels)) < len(labels) and not any(map(str.isalpha, "".join(labels)))


def _count_common_prefix(first: str, second: str) -> int:
    is_equal = [left == right for left, right in zip(first, second, strict=False)]
    return [*is_equal, False].index(False)


def _find_labels(
    arrays: dict[str, np.ndarray],
    connectome_variable: str,
    patterns: tuple[str, ...],
    expected_count: int | None,
) -> list[str] | None:
    """Return the labels of one axis, or None if no variable matches.

    Args:
        arrays: The variables by name.
        connectome_variable: Among several matches, the name with the longest prefix in common with
            this one is preferred.
        patterns: Regular expressions for the end of the name, in order of precedence.
        expected_count: The length of the axis, or None to accept any length.
    """
    for pattern in patterns:
        name_pattern = re.compile(rf"(.*[._])?({pattern})", re.IGNORECASE)
        names = [
            name for name in arrays if name_pattern.fullmatch(name) and name != connectome_variable
        ]
        names.sort(key=lambda name: -_count_common_prefix(name, connectome_variable))
        for name in names:
            array = np.squeeze(arrays[name])
            is_byte_vector = array.dtype == np.uint8 and array.ndim == 1
            if is_byte_vector and ord("\n") in array and array.size != expected_count:
                array = np.array(array.tobytes().strip(b"\0\n").split(b"\n"))  # DSI Studio
            if array.ndim <= 1 and expected_count in (None, array.size):
                return list(build_label_index(np.atleast_1d(array), array.size, name, unique=False))
    return None
