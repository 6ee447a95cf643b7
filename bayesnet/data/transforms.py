"""Transforms of edge weights."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray
from bayesnet.errors import InputError, build_unknown_name_error
from bayesnet.runtime.memmap import (
    allocate_array,
    fill_by_chunks,
    iter_row_chunks,
    make_row_batches,
)
from bayesnet.stats.graphs import get_edge_endpoints
from bayesnet.stats.p_values import compute_normal_scores

Transform = Literal["log1p", "fisher-z", "rank-normal", "binary"]


# By name: the function, a predicate for invalid weights, and a description of its domain.
_ELEMENTWISE_TRANSFORMS: dict[str, tuple[Callable, Callable, str]] = {
    "log1p": (np.log1p, lambda weights: weights < 0, "weights of 0 or more"),
    "fisher-z": (
        np.arctanh,
        lambda weights: np.abs(weights) >= 1,
        "correlations strictly between -1 and 1, not z values",
    ),
    "binary": (np.sign, lambda weights: weights < 0, "weights of 0 or more"),
}


def apply_transform(
    edges: NDArray,
    transform: Transform,
    subjects: pd.Index,
    nodes: pd.Index,
    overwrite: bool = False,
) -> NDArray:
    """Transform edge weights. Missing weights remain missing.

    Args:
        edges: The weights, shape (scan_count, edge_count).
        transform: The name of the transform.
        subjects: Each scan's ID, for error messages.
        nodes: The node names, for error messages.
        overwrite: Write the result into `edges`.

    Returns:
        The transformed weights, with the shape and dtype of `edges`.
    """
    if transform not in get_args(Transform):
        raise build_unknown_name_error("transform", transform, get_args(Transform))
    out = (
        edges
        if overwrite
        else allocate_array(edges.shape, edges.dtype, reserved_bytes=edges.nbytes)
    )
    if transform == "rank-normal":
        for columns in make_row_batches(edges.shape[1], len(edges)):
            out[:, columns] = compute_normal_scores(edges[:, columns])
        return out
    function, is_invalid, domain = _ELEMENTWISE_TRANSFORMS[transform]
    validate_edge_weights(is_invalid, edges, subjects, nodes, f"{transform} needs {domain}")
    return fill_by_chunks(out, edges, function)


def validate_edge_weights(
    is_invalid: Callable[[NDArray], BoolArray],
    edges: NDArray,
    subjects: pd.Index,
    nodes: pd.Index,
    requirement: str,
) -> None:
    """Raise an `InputError` that locates the first invalid weight, if there is one.

    Args:
        is_invalid: Maps a chunk of `edges` to a mask of its invalid weights.
        edges: The weights, shape (scan_count, edge_count).
        subjects: Each scan's ID.
        nodes: The node names.
        requirement: The clause that ends the message, such as "weights must be finite".
    """
    invalid_count = first_invalid_index = 0
    for rows, chunk in iter_row_chunks(edges):
        invalid_mask = is_invalid(chunk)
        if not invalid_count and invalid_mask.any():
            first_invalid_index = rows.start * edges.shape[1] + int(invalid_mask.argmax())
        invalid_count += int(np.count_nonzero(invalid_mask))
    if invalid_count:
        scan, edge = divmod(first_invalid_index, edges.shape[1])
        first, second = (nodes[endpoints[edge]] for endpoints in get_edge_endpoints(len(nodes)))
        raise InputError(
            f"Scan {subjects[scan]!r} has the weight {edges[scan, edge]:g} between nodes {first!r} "
            f"and {second!r} ({invalid_count:,} such in all), but {requirement}."
        )
