"""Classification of effect terms by shape."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array

SHAPE_NAMES = ("clique", "hub", "block", "edges", "diffuse")  # a fit stores the indices
DIFFUSE_NODE_FRACTION = 0.8  # a clique on more of the nodes is a diffuse effect
MIN_HUB_PARTNERS = 4
HUB_WEIGHT_FRACTION = 0.8  # of a side's squared weights; one node with more is a hub


def classify_terms(u: Float64Array, side: NDArray[np.int8], support: BoolArray) -> NDArray[np.str_]:
    """Name each term by one of `SHAPE_NAMES`. The arguments have shape (term_count, node_count).

    A term is diffuse by its `support`, even where the prior sets most of its weights `u` to 0.
    """
    sizes = np.count_nonzero(u, axis=1)
    is_clique = ~side.any(axis=1)
    is_star = np.zeros(len(u), bool)
    for squares in (u**2 * (side > 0), u**2 * (side < 0)):
        is_star |= squares.max(axis=1) > HUB_WEIGHT_FRACTION * squares.sum(axis=1)
    conditions = {
        "edges": (sizes <= 2) | (is_star & (sizes <= MIN_HUB_PARTNERS)),
        "diffuse": is_clique & (support.mean(axis=1) > DIFFUSE_NODE_FRACTION),
        "clique": is_clique,
        "hub": is_star,
    }
    return np.select(list(conditions.values()), list(conditions), "block")


def find_dominant_shape(
    shapes: NDArray[np.str_], sum_terms: Callable[[BoolArray], Float64Array]
) -> str:
    """Return the shape whose terms have the largest sum of squares.

    Sparse terms that together cover as many edges as a diffuse one are a diffuse effect.

    Args:
        shapes: The shape names of the terms of one locus.
        sum_terms: Maps a mask of those terms to their effect on each edge, in units of the noise.
    """
    names = np.unique(shapes)
    is_sparse = shapes != "diffuse"
    if is_sparse.sum() > 2 and np.mean(sum_terms(is_sparse) != 0) > DIFFUSE_NODE_FRACTION**2:
        return "diffuse"
    if names.size == 1:
        return str(names[0])
    return str(max(names, key=lambda name: np.sum(sum_terms(shapes == name) ** 2)))


def encode_shapes(names: NDArray[np.str_]) -> NDArray[np.int8]:
    """Return the index of each name in `SHAPE_NAMES`."""
    return np.array([SHAPE_NAMES.index(name) for name in names], np.int8)
