"""Random edge patterns of known shape, to inject into simulated or real connectomes."""

import numpy as np

from bayesnet.array_types import Float64Array
from bayesnet.errors import build_unknown_name_error
from bayesnet.stats.graphs import convert_to_edges

SHAPES = (
    "clique",
    "hub",
    "partial hub",
    "block",
    "edge",
    "global",
    "diffuse",
    "path",
    "tree",
    "overlapping blocks",
    "mixed hub",
)


def draw_pattern(shape: str, node_count: int, rng: np.random.Generator) -> Float64Array:
    """Return 1, -1 or 0 per edge, on random nodes. `node_count` must be at least 24.

    A clique has 10 nodes, a partial hub 20 partners, and a block 8 nodes on each side. A path and
    a tree have 20 edges. A diffuse pattern and a mixed hub have random signs.
    """
    nodes = rng.permutation(node_count)
    matrix = np.zeros((node_count, node_count))
    match shape:
        case "clique":
            matrix[np.ix_(nodes[:10], nodes[:10])] = 1
        case "hub" | "mixed hub":
            matrix[nodes[0]] = 1
        case "partial hub":
            matrix[nodes[0], nodes[1:21]] = 1
        case "block":
            matrix[np.ix_(nodes[:8], nodes[8:16])] = 1
        case "overlapping blocks":
            matrix[np.ix_(nodes[:8], nodes[12:20])] = matrix[np.ix_(nodes[4:12], nodes[16:24])] = 1
        case "edge":
            matrix[nodes[0], nodes[1]] = 1
        case "path":
            matrix[nodes[:20], nodes[1:21]] = 1
        case "tree":
            matrix[nodes[rng.integers(np.arange(1, 21))], nodes[1:21]] = 1
        case "global" | "diffuse":
            matrix[:] = 1
        case _:
            raise build_unknown_name_error("shape", shape, SHAPES)
    pattern = convert_to_edges(np.maximum(matrix, matrix.T))
    if shape in ("diffuse", "mixed hub"):
        pattern *= rng.choice([-1, 1], pattern.size)
    return pattern
