"""The search for the term that best describes a predictor's effect: clique, hub, block or edge."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, ndtri

from bayesnet.array_types import BoolArray, Float32Array, Float64Array, IndexArray
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.scan import channels
from bayesnet.nrss.inference.scan.fixed_patterns import list_block_pairs
from bayesnet.nrss.inference.scan.power_iteration import CLIQUE_SHIFT
from bayesnet.nrss.inference.scan.statistics import ScanFeatures
from bayesnet.nrss.inference.scan.tails import SATURATED_SCORE
from bayesnet.nrss.inference.term_products import U_SIDE, V_SIDE, SideArray, compute_term_edges
from bayesnet.runtime.serialization import register_serializable
from bayesnet.stats.graphs import convert_to_matrices, get_edge_endpoints

START_ROW_COUNT = 3
START_SIZES = (4, 9, 20)
FIXED_SIZE_ITERATIONS = 4
ADAPTIVE_ITERATIONS = 2
EIGENVECTOR_ITERATIONS = 8
NODE_FALSE_DISCOVERY_RATE = 0.1
MAX_EXCESS_VARIANCE = 3.0  # more reflects other predictors' effects rather than noise
MIN_PENALIZED_CHI_SQUARE = 8.0  # for a term to be preferred to a diffuse effect
MAX_SPARSE_TERM_COUNT = 4  # per predictor and round
MIN_SCORE_FRACTION = 0.5  # of the best channel's score, for a shape to describe a weak effect
DIFFUSE_CHANNELS = [
    channels.NODE_SUM,
    channels.GLOBAL,
    channels.FACTOR_SUM,
    channels.UNWHITENED_SUM,
    channels.WHITENED_SUM,
    channels.COMBINED_SUM,
]
SEARCH_CHANNELS = (  # of the searches for an edge, a hub, a clique, a block and an eigenvector
    [channels.EDGE],
    [channels.NODE, channels.ROW_SUM],
    [*range(channels.FIRST_CLIQUE, channels.CHANNEL_COUNT)],
    [channels.BLOCK, *range(channels.FIRST_BICLIQUE, channels.FIRST_CLIQUE)],
    [channels.EIGENVECTOR],
)


@register_serializable
@dataclass(frozen=True)
class TermProposal:
    """The support and relative weights of one term."""

    u: Float32Array  # unit norm, shape (node_count,)
    side: SideArray
    is_fixed_support: bool
    penalized_chi_square: float  # explained, less the penalty for choosing and fitting the term

    @property
    def is_dense(self) -> bool:
        """Whether the term is a clique on all nodes."""
        return bool(self.u.all() and not self.side.any())


@cache
def compute_support_penalties(node_count: int) -> Float64Array:
    """Return, by size from 0, the chi-square that a term's nodes must exceed.

    The k-th node's penalty is the chi-square threshold of rank k in the Benjamini-Hochberg rule.
    """
    ranks = np.arange(1, node_count + 1)
    return np.r_[0, chdtri(1, NODE_FALSE_DISCOVERY_RATE * ranks / node_count).cumsum()]


def select_nodes(z: NDArray, min_size: int) -> BoolArray:
    """Select, along the last axis, the largest z-scores whose squares most exceed their penalty."""
    ordered = np.sort(z * z)[..., ::-1]
    penalized_scores = ordered.cumsum(axis=-1) - compute_support_penalties(z.shape[-1])[1:]
    sizes = min_size + penalized_scores[..., min_size - 1 :].argmax(axis=-1, keepdims=True)
    return (z * z >= np.take_along_axis(ordered, sizes - 1, axis=-1)) & (z != 0)


def propose_terms(
    edge_data: EdgeData, features: ScanFeatures, x: Float32Array, channel_scores: Float64Array
) -> list[list[TermProposal]]:
    """Describe each predictor's whitened edge scores by matching pursuit.

    Args:
        edge_data: The edges and predictors, in canonical order.
        features: The scan features of the residual.
        x: Unit-norm predictors, shape (predictor_count, subject_count).
        channel_scores: Calibrated, shape (predictor_count, channel_count). The search continues
            after a predictor's first term only if its best channel is one of `DIFFUSE_CHANNELS`.

    Returns:
        At least one term per predictor. Only the last may be dense, and only the first may be below
        `MIN_PENALIZED_CHI_SQUARE`.
    """
    scores = x @ features.whitened_edges
    proposals: list[list[TermProposal]] = [[] for _ in x]
    rows = np.arange(len(x))
    is_multiple = np.isin(channel_scores.argmax(axis=1), DIFFUSE_CHANNELS)
    is_excluded = _find_excluded_searches(channel_scores) & ~is_multiple
    for step in range(MAX_SPARSE_TERM_COUNT):
        best = _find_best_terms(
            edge_data, features, x[rows], scores[rows], is_excluded[:, rows], step == 0
        )
        is_continued = np.zeros(len(x), bool)
        for row, term in zip(rows, best, strict=True):
            if step == 0 or term.penalized_chi_square > MIN_PENALIZED_CHI_SQUARE:
                proposals[row].append(term)
            if (
                is_multiple[row]
                and term.penalized_chi_square > MIN_PENALIZED_CHI_SQUARE
                and not term.is_dense
            ):
                pattern = compute_term_edges(term.u, term.side) * edge_data.is_nonconstant
                scores[row] -= pattern * (pattern @ scores[row]) / (pattern @ pattern)
                is_continued[row] = True
        rows = np.flatnonzero(is_continued)
        if not rows.size:
            break
    return proposals


def _find_excluded_searches(channel_scores: Float64Array) -> BoolArray:
    """Return searches × predictors: whether the scan found much less evidence for that shape.

    On real scans the null chi-square of a large clique or block can exceed that of a weak hub. The
    channel scores allow for that. A shape without a channel has a score of 0, and is not excluded.
    """
    best = channel_scores.max(axis=1)
    scores = np.array([channel_scores[:, indices].max(axis=1) for indices in SEARCH_CHANNELS])
    return (best < SATURATED_SCORE) & (scores > 0) & (scores < MIN_SCORE_FRACTION * best)


def _find_best_terms(
    edge_data: EdgeData,
    features: ScanFeatures,
    x: Float32Array,
    scores: Float32Array,
    is_excluded: BoolArray,
    includes_fixed: bool,
) -> list[TermProposal]:
    """Compare the best term of each shape by the sum of squares that it explains of `scores`.

    The penalty is larger if the noise has the term's shape, as a region's size has that of a hub.
    """
    edges = features.whitened_edges
    null_sd = features.null_edge_sd
    # The median gives the noise of each predictor's scores: whitening lowers it for a strong sparse
    # effect, and a diffuse effect raises it. Rare edges have a smaller SD, and are not counted.
    sd = np.sqrt(np.sum(null_sd**4) / np.sum(null_sd**2).clip(1e-20)).clip(1e-20)
    is_typical = null_sd >= sd / 2
    ratios = np.median(np.abs(scores[:, is_typical]) / null_sd[is_typical], axis=1) / ndtri(0.75)
    z = scores / (sd * ratios.clip(0.01)[:, None]).astype(np.float32)
    matrices = convert_to_matrices(z)
    row_sums = np.einsum("pvw,pvw->pv", matrices, matrices)
    start_nodes = np.argsort(-row_sums, kind="stable")[:, :START_ROW_COUNT]
    starts = np.take_along_axis(matrices, start_nodes[..., None], axis=1)
    searches = [
        _find_edges(scores, edge_data.node_count),
        _search_hubs(matrices),
        _search_cliques(matrices, starts),
        _search_blocks(matrices, starts),
        _search_eigenvectors(matrices, starts),
    ]
    penalized_scores = []
    for (u, side, penalty), excluded_rows in zip(searches, is_excluded, strict=True):
        patterns = _normalize_vectors(compute_term_edges(u, side) * edge_data.is_nonconstant)
        projections = patterns @ edges.T
        squares = np.sum(projections**2, axis=1) - np.sum(projections * x, axis=1) ** 2
        excess_variance = (squares / (edge_data.degrees_of_freedom * sd**2) - 1).clip(
            0, MAX_EXCESS_VARIANCE
        )
        penalty = penalty + excess_variance * 2 * np.log(edge_data.node_count)
        penalized_scores.append(
            np.where(excluded_rows, -np.inf, np.sum(patterns * z, axis=1) ** 2 - penalty)
        )
    if includes_fixed:
        searches.append(_find_fixed_patterns(edge_data, features, x))
        penalized_scores.append(np.where(searches[-1][2] > 0, searches[-1][2], -np.inf))
    proposals = []
    for row, k in enumerate(np.argmax(penalized_scores, axis=0)):
        u = searches[k][0][row]
        side = searches[k][1][row]
        is_fixed = includes_fixed and k == len(searches) - 1
        proposals.append(
            TermProposal(
                _normalize_vectors(u), side, bool(is_fixed), float(penalized_scores[k][row])
            )
        )
    return proposals


type _Terms = tuple[Float32Array, SideArray, Float64Array]  # weights, sides and penalties


def _find_fixed_patterns(edge_data: EdgeData, features: ScanFeatures, x: Float32Array) -> _Terms:
    """Return the best complete hub, block pair or global effect, with its penalized chi-square."""
    node_count = edge_data.node_count
    blocks = edge_data.node_blocks
    first, second = (pair[:, None] == blocks for pair in list_block_pairs(blocks))
    columns = features.linear[:, features.pattern_columns][:, -(node_count + len(first) + 1) :]
    counts = np.array([node_count, len(first), 1])
    r_squared = (x @ columns).astype(float) ** 2 / x.shape[1]
    penalized_scores = (edge_data.degrees_of_freedom - 1) * r_squared / (1 - r_squared).clip(1e-5)
    penalized_scores -= np.repeat(2 * np.log(counts) + 2, counts)
    identity = np.eye(node_count, dtype=bool)
    ones = np.ones((1, node_count), bool)
    in_u = np.vstack([identity, first, ones])
    in_v = np.vstack([~identity, second, ones])
    best = penalized_scores.argmax(axis=1)
    in_u = in_u[best]
    in_v = in_v[best]
    side = np.where(in_u, U_SIDE, V_SIDE) * (in_u != in_v).any(axis=1, keepdims=True)
    return (in_u | in_v).astype(np.float32), side.astype(np.int8), penalized_scores.max(axis=1)


def _find_edges(scores: Float32Array, node_count: int) -> _Terms:
    """Return the largest edge, as a clique of two nodes."""
    best = np.abs(scores).argmax(axis=1)
    u = np.zeros((len(scores), node_count), np.float32)
    for endpoints in get_edge_endpoints(node_count):
        u[np.arange(len(u)), endpoints[best]] = 1
    return u, np.zeros(u.shape, np.int8), np.full(len(u), 2 * np.log(scores.shape[1]) + 2)


def _search_hubs(matrices: Float32Array) -> _Terms:
    """Return the best node with its selected partners."""
    node_count = matrices.shape[1]
    partners = matrices * select_nodes(matrices, 2)
    penalties = compute_support_penalties(node_count)[np.count_nonzero(partners, axis=2)]
    penalties += 2 * np.log(node_count)
    rows = np.arange(len(matrices))
    hubs = np.argmax(np.sum(partners**2, axis=2) - penalties, axis=1)
    is_hub = hubs[:, None] == np.arange(node_count)
    u = _normalize_vectors(partners[rows, hubs]) + is_hub
    return u, np.where(is_hub, U_SIDE, V_SIDE).astype(np.int8), penalties[rows, hubs]


def _search_cliques(matrices: Float32Array, starts: Float32Array) -> _Terms:
    """Run truncated power iteration from each start and size, and then adapt the size."""
    node_count = matrices.shape[1]
    u, sizes = _expand_starts(starts, node_count)
    u = _normalize_vectors(u * _select_largest(np.abs(u), sizes - 1))
    product = u @ matrices
    sign = np.where(np.sum(product * u, axis=2, keepdims=True) > 0, np.float32(1), np.float32(-1))
    for _ in range(FIXED_SIZE_ITERATIONS):
        u = sign * (
            product + np.float32(CLIQUE_SHIFT) * np.sum(product * u, axis=2, keepdims=True) * u
        )
        u = _normalize_vectors(u * _select_largest(np.abs(u), sizes))
        product = u @ matrices
    for _ in range(ADAPTIVE_ITERATIONS):
        z = sign * product / np.sqrt((1 - u * u).clip(1e-3))
        u = _normalize_vectors(z * select_nodes(z, 2))
        product = u @ matrices
    penalized_scores = np.sum(product * u, axis=2) ** 2 / (
        2 * (1 - np.sum(u**4, axis=2)).clip(1e-3)
    )
    sizes = np.count_nonzero(u, axis=2)
    penalties = compute_support_penalties(node_count)[sizes]
    best = np.arange(len(u)), np.argmax(penalized_scores - penalties, axis=1)
    return u[best], np.zeros(u[best].shape, np.int8), penalties[best]


def _search_blocks(matrices: Float32Array, starts: Float32Array) -> _Terms:
    """Alternate between two disjoint node sets: with equal weights, and then with free ones."""
    node_count = matrices.shape[1]
    product, sizes = _expand_starts(starts, node_count // 2)
    skew = np.sum(product * np.abs(product), axis=2, keepdims=True)
    sign = np.where(skew > 0, np.float32(1), np.float32(-1))
    u = np.zeros_like(product)
    for _ in range(FIXED_SIZE_ITERATIONS + 1):
        u = _normalize_vectors(_select_largest(sign * product * (u == 0), sizes).astype(np.float32))
        product = u @ matrices
    for _ in range(2 * ADAPTIVE_ITERATIONS):
        v = u
        z = product * (u == 0)
        u = _normalize_vectors(z * select_nodes(z, 1))
        product = u @ matrices
    penalties = compute_support_penalties(node_count)
    penalties = penalties[np.count_nonzero(u, axis=2)] + penalties[np.count_nonzero(v, axis=2)]
    best = np.arange(len(u)), np.argmax(np.sum(product * v, axis=2) ** 2 - penalties, axis=1)
    u = u[best]
    v = v[best]
    # Nodes outside a hub's support are potential partners, so they go on the larger side.
    is_u_smaller = np.count_nonzero(u, axis=1) < np.count_nonzero(v, axis=1)
    in_smaller = np.where(is_u_smaller[:, None], u, v) != 0
    return u + v, np.where(in_smaller, U_SIDE, V_SIDE).astype(np.int8), penalties[best]


def _search_eigenvectors(matrices: Float32Array, starts: Float32Array) -> _Terms:
    """Return the eigenvector of the largest absolute eigenvalue, by shifted power iteration."""
    u = _normalize_vectors(np.tile(starts[:, :1], (1, 2, 1)))
    sign = np.array([[1], [-1]], np.float32)
    for _ in range(EIGENVECTOR_ITERATIONS):
        product = u @ matrices
        shift = np.float32(0.5) * np.linalg.norm(product, axis=2, keepdims=True)
        u = _normalize_vectors(sign * product + shift * u)
    u = u[np.arange(len(u)), np.abs(np.sum(u @ matrices * u, axis=2)).argmax(axis=1)]
    u[u == 0] = 1e-6  # a node without varying edges
    return u, np.zeros(u.shape, np.int8), np.full(len(u), compute_support_penalties(u.shape[1])[-1])


def _expand_starts(starts: Float32Array, max_size: int) -> tuple[Float32Array, IndexArray]:
    """Pair each start row with each distinct size; sizes have shape (1, start_count, 1)."""
    sizes = np.unique(np.minimum(START_SIZES, max_size))
    return starts.repeat(sizes.size, axis=1), np.tile(sizes, starts.shape[1])[None, :, None]


def _select_largest(values: Float32Array, sizes: IndexArray) -> BoolArray:
    """Select up to `sizes` of the largest positive values along the last axis."""
    cutoffs = np.take_along_axis(np.sort(values), values.shape[-1] - sizes, axis=-1)
    return (values >= cutoffs) & (values > 0)


def _normalize_vectors(u: Float32Array) -> Float32Array:
    return u / np.sqrt(np.einsum("...v,...v->...", u, u).clip(1e-30))[..., None]
