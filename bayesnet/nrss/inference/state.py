"""The engine's state: the effect terms, the noise model and the MAP estimate."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.term_products import (
    SideArray,
    list_term_entries,
    subtract_terms,
    sum_entries,
)
from bayesnet.nrss.shapes import classify_terms
from bayesnet.runtime.serialization import register_serializable
from bayesnet.stats.glm import EdgeGlm
from bayesnet.stats.graphs import count_edges
from bayesnet.stats.linalg import subtract_product


class Loci(NamedTuple):
    """The distinct SNPs of an active set, in ascending order."""

    snps: IndexArray
    first_terms: IndexArray  # per locus
    term_loci: IndexArray  # per term: the index of its locus


@register_serializable
@dataclass(frozen=True)
class ActiveSet:
    """The effect terms. Term a adds sign[a] · x[a] · (u v' + v u') / 2 to a subject's network."""

    snp: IndexArray
    x: Float64Array  # terms × subjects
    sign: Float64Array
    u: Float64Array  # terms × nodes: the weights of both vectors
    side: SideArray  # terms × nodes: the vector that each node belongs to, or would join
    support: BoolArray  # terms × nodes; u is fixed at 0 elsewhere
    is_fixed_support: BoolArray  # per term: its nodes were not chosen one by one, and remain

    @classmethod
    def create_empty(cls, edge_data: EdgeData) -> Self:
        """Return an active set without terms, with the dimensions of `edge_data`."""
        x = np.zeros((0, edge_data.subject_count))
        u = np.zeros((0, edge_data.node_count))
        empty = np.zeros(0)
        return cls(empty.astype(np.intp), x, empty, u, u.astype(np.int8), u != 0, empty != 0)

    def __len__(self) -> int:
        return self.snp.size

    def __getitem__(self, indices: NDArray) -> Self:
        return type(self)(*(getattr(self, field.name)[indices] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in names))

    @property
    def signed_x(self) -> Float64Array:
        """Each term's predictor times its sign, shape (term_count, subject_count)."""
        return self.x * self.sign[:, None]

    @property
    def is_clique(self) -> BoolArray:
        """Per term: whether v = u."""
        return ~self.side.any(axis=1)

    @property
    def shapes(self) -> NDArray[np.str_]:
        """Per term: one of `SHAPE_NAMES`."""
        return classify_terms(self.u, self.side, self.support)

    @property
    def loci(self) -> Loci:
        """The distinct SNPs of the terms."""
        return Loci(*np.unique(self.snp, return_index=True, return_inverse=True))

    def find_empty_terms(self) -> BoolArray:
        """Per term: whether its weights change no edge."""
        terms = list_term_entries(self.u != 0, self.side).terms
        return np.bincount(terms, minlength=len(self)) == 0

    def find_diffuse_loci(self) -> BoolArray:
        """Per locus: whether it has a diffuse term."""
        return np.isin(self.loci.snps, self.snp[self.shapes == "diffuse"])

    def compute_edge_mask(self) -> BoolArray:
        """Return loci × edges: whether the support of a term of the locus contains the edge."""
        loci = self.loci
        entries = list_term_entries(self.support, self.side)
        mask = np.zeros((loci.snps.size, count_edges(self.u.shape[1])), bool)
        mask[loci.term_loci[entries.terms], entries.edges] = True
        return mask

    def compute_locus_effects(self) -> Float64Array:
        """Return loci × edges: the sum of each locus's signed terms, in units of effect scale."""
        loci = self.loci
        entries = list_term_entries(self.u != 0, self.side)
        edge_count = count_edges(self.u.shape[1])
        entries = entries._replace(
            edges=loci.term_loci[entries.terms] * edge_count + entries.edges,
            couplings=entries.couplings * self.sign[entries.terms],
        )
        sums = sum_entries(self.u[self.u != 0][None], entries, loci.snps.size * edge_count)
        return sums.reshape(loci.snps.size, edge_count)

    def subtract_from(self, values: Float64Array, scale: Float64Array) -> Float64Array:
        """Subtract the terms, times `scale` per edge, from subjects × edges, in place."""
        return subtract_terms(values, self.u, self.side, self.signed_x, scale)


@register_serializable
@dataclass(frozen=True)
class NoiseModel:
    """Edge scales and latent subject factors, which are fixed during EM."""

    scale: Float64Array  # per edge, in the input's units; 0 for a constant edge
    is_relative: bool  # whether terms are in units of each edge's scale, or in one common unit
    loadings: Float64Array  # factors × edges, in units of `scale`
    scores: Float64Array  # subjects × factors

    @property
    def inverse_scale(self) -> Float64Array:
        """1 / scale, and 0 for a constant edge."""
        return np.divide(1, self.scale, out=np.zeros_like(self.scale), where=self.scale > 0)

    @property
    def effect_scale(self) -> Float64Array:
        """Per edge: the unit of the terms."""
        if self.is_relative:
            return self.scale
        is_used = self.scale > 0
        return is_used * np.mean(self.scale[is_used] ** -2.0) ** -0.5

    @property
    def effect_to_noise_scale(self) -> Float64Array:
        """Per edge: one unit of the terms, in units of the noise."""
        return self.effect_scale * self.inverse_scale

    def remove_factors(self, edge_data: EdgeData) -> Float64Array:
        """Return the edges less the factors, in units of the noise."""
        return subtract_product(edge_data.edges * self.inverse_scale, self.scores, self.loadings)

    def compute_residual(self, edge_data: EdgeData, active_set: ActiveSet) -> Float64Array:
        """Return the edges less the factors and the terms, in units of the noise."""
        values = self.remove_factors(edge_data)
        return edge_data.missing.residualize_in_place(
            active_set.subtract_from(values, self.effect_to_noise_scale)
        )

    def compute_marginal_residual(self, edge_data: EdgeData, active_set: ActiveSet) -> Float64Array:
        """Return the edges less the terms alone, in the input's units."""
        values = edge_data.edges.copy(order="F")
        return edge_data.missing.residualize_in_place(
            active_set.subtract_from(values, self.effect_scale)
        )


@dataclass(frozen=True)
class MapEstimate:
    """A point of the spec. The paper's h is u / (sqrt(f) g)."""

    active_set: ActiveSet
    noise: NoiseModel
    snp_sets: IndexArray  # those with a term
    set_indices: IndexArray  # per term: its index in `snp_sets`
    f: Float64Array
    g: Float64Array
    alpha: Float64Array
    sigma2: float
    rss: float  # residual sum of squares, in units of the noise
    outcome: EdgeGlm | None = None  # for binary and count edges; replaces `sigma2` and `rss`
    log_likelihood: float = np.nan  # of `outcome`

    @property
    def prior_scale(self) -> Float64Array:
        """sqrt(f) g, shape (term_count, node_count)."""
        return np.outer(np.sqrt(self.f)[self.set_indices], self.g)

    @property
    def h(self) -> Float64Array:
        """u / (sqrt(f) g), shape (term_count, node_count)."""
        u = self.active_set.u
        return np.divide(u, self.prior_scale, out=np.zeros_like(u), where=u != 0)
