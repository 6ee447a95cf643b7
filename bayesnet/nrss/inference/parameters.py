"""The fitted parameters of the spec, in the input's order of subjects, nodes and edges."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.data.cohort.assembly import MIN_DEGREES_OF_FREEDOM
from bayesnet.data.cohort.cross_sectional import CrossSectionalCohort
from bayesnet.genetics.operator import center_dosages
from bayesnet.nrss.design import CanonicalOrder, EdgeData
from bayesnet.nrss.inference.state import MapEstimate
from bayesnet.nrss.inference.term_products import SideArray, compute_couplings, subtract_terms
from bayesnet.stats.graphs import get_edge_index_matrix
from bayesnet.stats.linalg import subtract_product
from bayesnet.stats.missing_patterns import MissingPatterns
from bayesnet.stats.projection import RANK_TOLERANCE


@dataclass(frozen=True, kw_only=True)
class FittedTerms:
    """The effect terms, from which each SNP's effect on each edge follows."""

    snp_rows: IndexArray  # per term
    sign: Float64Array
    u: Float64Array  # terms × nodes, at the mode
    side: SideArray  # terms × nodes
    shapes: NDArray[np.str_]
    dosage_mean: Float64Array  # per term
    dosage_sd: Float64Array  # per term: the dosage per unit of the spec's x
    effect_scale: Float64Array  # per edge
    node_z: Float64Array  # terms × nodes
    redundancy: Float64Array  # combinations × terms; see `find_redundant_combinations`
    draws: Float32Array | None = None  # chains × draws × the non-zero entries of `u`

    def find_terms(self, snp_row: int) -> IndexArray:
        """Return the indices of the terms of the SNP in `snp_row`."""
        return np.flatnonzero(self.snp_rows == snp_row)

    def compute_edge_effects(self, snp_row: int) -> Float64Array:
        """Return the effect per allele on each edge: at the mode, or the posterior mean."""
        return self.sum_terms(*self.compute_term_coefficients(snp_row))

    def compute_term_coefficients(self, snp_row: int) -> tuple[IndexArray, Float64Array]:
        """Return the terms and multipliers of a SNP's effect per allele.

        The part that it shares with collinear predictors is unidentifiable, and is removed.
        """
        terms = self.find_terms(snp_row)
        if not terms.size:
            return terms, np.zeros(0)
        coefficients = -self.redundancy[:, terms[0]] @ self.redundancy
        coefficients[terms] += 1
        used = np.flatnonzero(coefficients)
        return used, coefficients[used] / self.dosage_sd[used]

    def sum_terms(
        self, terms: IndexArray, coefficients: Float64Array | float = 1.0
    ) -> Float64Array:
        """Return the weighted sum of `terms` on each edge, per unit of the spec's x.

        `coefficients` is a scalar or has the shape of `terms`. The result has shape (edge_count,).
        """
        total = np.zeros(self.effect_scale.size)
        edge_indices = get_edge_index_matrix(self.u.shape[1])
        for term, coefficient in zip(terms, coefficients * self.sign[terms], strict=True):
            nodes, u = self.get_weight_draws(term)
            if nodes.size > 1:
                upper = nodes[:, None] < nodes
                products = (u.T @ u)[upper] / len(u) * compute_couplings(self.side[term, nodes])
                total[edge_indices[nodes[:, None], nodes][upper]] += coefficient * products
        return total * self.effect_scale + 0.0  # no negative zeros

    def get_weight_draws(self, term: int) -> tuple[IndexArray, Float64Array]:
        """Return a term's nodes, and draws × their weights. The mode counts as one draw."""
        nodes = np.flatnonzero(self.u[term])
        if self.draws is None:
            return nodes, self.u[term, nodes][None]
        start = np.count_nonzero(self.u[:term])
        chain_count, draw_count, _ = self.draws.shape
        weights = self.draws[..., start : start + nodes.size].astype(np.float64, order="C")
        return nodes, weights.reshape(chain_count * draw_count, nodes.size)


@dataclass(frozen=True, kw_only=True)
class ModelParameters:
    """A point of the spec, with the constants that the spec is conditional on."""

    nodes: pd.Index
    covariates: pd.Index
    terms: FittedTerms
    snp_sets: IndexArray  # those with a term
    set_indices: IndexArray  # per term: its index in `snp_sets`
    f: Float64Array
    g: Float64Array
    h: Float64Array
    alpha: Float64Array
    intercepts: Float64Array  # per edge
    covariate_coefficients: Float64Array  # covariates × edges
    subject_scale: Float64Array
    noise_scale: Float64Array  # per edge; 0 for a constant edge
    loadings: Float64Array  # factors × edges
    sigma2: float | None  # of Gaussian edges
    factor_scores: Float64Array | None  # subjects × factors, of Gaussian edges
    dispersion: Float64Array | None  # per edge, of binary and count edges


def build_parameters(
    cohort: CrossSectionalCohort, edge_data: EdgeData, order: CanonicalOrder, estimate: MapEstimate
) -> ModelParameters:
    """Convert `estimate` to the input's order, and solve for the covariates' coefficients.

    The terms have no z-scores, redundant combinations or draws; `run_inference` adds those.

    Args:
        cohort: The source of `edge_data`.
        edge_data: The study, in canonical order.
        order: The canonical order of `edge_data`.
        estimate: Any point of the spec.
    """
    subjects, nodes, edges = (np.argsort(o) for o in (order.subjects, order.nodes, order.edges))
    active_set = estimate.active_set
    noise = estimate.noise
    outcome = estimate.outcome
    block = edge_data.predictors.read_dense_block(active_set.snp)
    dosage_sd = block.norms / edge_data.get_predictor_norms(block)
    dosages = cohort.genotypes.read(active_set.snp, cohort.genotype_rows[order.subjects])
    x = scale_dosages(dosages, block.mean_dosages, dosage_sd)
    coefficients = _solve_least_squares(
        cohort.design[order.subjects],
        edge_data.subject_weights,
        _compute_covariate_part(order.read_edges(cohort), edge_data, estimate, x),
        edge_data.missing,
    )[:, edges]
    terms = FittedTerms(
        snp_rows=active_set.snp,
        sign=active_set.sign,
        u=active_set.u[:, nodes],
        side=active_set.side[:, nodes],
        shapes=active_set.shapes,
        dosage_mean=block.mean_dosages,
        dosage_sd=dosage_sd,
        effect_scale=noise.effect_scale[edges],
        node_z=np.full(active_set.u.shape, np.nan),
        redundancy=np.zeros((0, len(active_set))),
    )
    return ModelParameters(
        nodes=cohort.connectomes.nodes,
        covariates=pd.Index(cohort.covariates),
        terms=terms,
        snp_sets=estimate.snp_sets,
        set_indices=estimate.set_indices,
        f=estimate.f,
        g=estimate.g[nodes],
        h=estimate.h[:, nodes],
        alpha=estimate.alpha[nodes],
        intercepts=coefficients[0],
        covariate_coefficients=coefficients[1:],
        subject_scale=1 / edge_data.subject_weights[subjects],
        noise_scale=noise.scale[edges],
        loadings=noise.loadings[:, edges],
        sigma2=estimate.sigma2 if outcome is None else None,
        factor_scores=noise.scores[subjects] if outcome is None else None,
        dispersion=None if outcome is None else outcome.alpha[edges],
    )


def scale_dosages(dosages: NDArray, mean: Float64Array, sd: Float64Array) -> Float64Array:
    """Convert dosages to the spec's x. A missing call is imputed by the mean.

    Args:
        dosages: Shape (snp_count, subject_count).
        mean: The mean dosage of each SNP.
        sd: The dosage per unit of x, for each SNP.

    Returns:
        Shape (subject_count, snp_count).
    """
    return center_dosages(dosages.astype(np.float64), mean).T / sd


def _compute_covariate_part(
    edges: Float64Array, edge_data: EdgeData, estimate: MapEstimate, x: Float64Array
) -> Float64Array:
    """Return the weighted values that remain for the covariates to explain, overwriting `edges`.

    Unlike the engine's predictors, `x` of shape (subject_count, term_count) is not residualized.
    """
    active_set = estimate.active_set
    noise = estimate.noise
    weights = edge_data.subject_weights
    if estimate.outcome is None:
        edges *= weights[:, None]
        subtract_product(edges, noise.scores, noise.loadings * noise.scale)
    else:
        eta = active_set.subtract_from(
            estimate.outcome.compute_linear_predictor(0.0), -noise.effect_scale
        )
        edges = np.where(np.isnan(edges), np.nan, eta)
    signed_x = (x * active_set.sign).T * weights
    return subtract_terms(edges, active_set.u, active_set.side, signed_x, noise.effect_scale)


def _solve_least_squares(
    design: Float64Array, weights: Float64Array, values: Float64Array, missing: MissingPatterns
) -> Float64Array:
    """Regress weighted `values` on the design, through its well-conditioned orthonormal basis.

    An edge that is missing in all subjects gets NaN.
    """
    means = np.r_[0, design[:, 1:].mean(axis=0)]
    in_basis = missing.basis.T @ values
    in_basis[:, missing.edges] = missing.compute_coefficients(values)
    norms = np.linalg.norm(design - means, axis=0)
    norms[1:][np.ptp(design[:, 1:], axis=0) == 0] = np.inf  # such as a site absent from a subsample
    columns = missing.basis.T @ ((design - means) * weights[:, None]) / norms
    coefficients = np.linalg.pinv(columns, rcond=RANK_TOLERANCE) @ in_basis / norms[:, None]
    # Too few subjects have these edges to fit the covariates, so they get their mean.
    is_sparse = missing.observed_mask.sum(axis=0) < missing.ranks + MIN_DEGREES_OF_FREEDOM
    sparse_edges = missing.edges[is_sparse]
    coefficients[:, sparse_edges] = 0
    coefficients[0, sparse_edges] = pd.DataFrame(values[:, sparse_edges] / weights[:, None]).mean()
    coefficients[0] -= means[1:] @ coefficients[1:]
    return coefficients
