"""The likelihood of the selected terms, as a quadratic form around their mode.

For complete Gaussian edges this is exact, and otherwise it is a second-order approximation.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.em import irls
from bayesnet.nrss.inference.state import MapEstimate
from bayesnet.nrss.inference.term_products import TermEntries, list_term_entries
from bayesnet.stats.glm import compute_information_matrices

INFORMATION_RANK_TOLERANCE = 1e-10  # of an eigenvalue, relative to the largest


@dataclass(frozen=True)
class SufficientStatistics:
    """The likelihood's derivatives at the mode, in the terms' units and on the terms' edges.

    Subject factors are fixed at their mode.
    """

    is_used: BoolArray  # per edge: whether it is in some term
    entries: TermEntries  # of the non-zero weights, with signed couplings and used-edge indices
    gradients: Float64Array  # subjects × edges: of the log-likelihood, per unit of a predictor
    marginal_gradients: Float64Array  # the same with the factors left in the residual
    curvatures: Float64Array  # subjects × edges: minus the second derivatives
    scores: Float64Array  # loci × edges: the gradient at the mode
    gram: Float64Array  # loci × loci, of the predictors
    root_information: Float64Array  # loci × edges, per unit of `gram`

    @classmethod
    def from_estimate(cls, edge_data: EdgeData, estimate: MapEstimate) -> Self:
        """Expand the likelihood of `edge_data` to second order around `estimate`."""
        active_set = estimate.active_set
        noise = estimate.noise
        basis = edge_data.predictors.basis
        is_used = irls.find_used_edges(edge_data, replace(active_set, support=active_set.u != 0))
        if estimate.outcome is None:
            scale = noise.effect_to_noise_scale[is_used]
            residual = noise.compute_residual(edge_data, active_set)[:, is_used]
            gradients = residual * (scale / estimate.sigma2)
            residual = noise.compute_marginal_residual(edge_data, active_set)[:, is_used]
            marginal_gradients = residual * (noise.inverse_scale[is_used] * scale / estimate.sigma2)
            is_observed = edge_data.missing.build_observed_mask(is_used.size)[:, is_used]
            curvatures = is_observed * (scale**2 / estimate.sigma2)
        else:
            predictor = irls.compute_term_predictor(active_set, noise, is_used)
            gradients, curvatures = estimate.outcome.select_edges(is_used).compute_derivatives(
                predictor
            )
            marginal_gradients = gradients = gradients * noise.effect_scale[is_used]
            curvatures = curvatures * noise.effect_scale[is_used] ** 2

        # Under unequal curvatures, the covariates again explain part of each predictor.
        inverse = np.linalg.pinv(
            compute_information_matrices(curvatures, basis),
            rcond=INFORMATION_RANK_TOLERANCE,
            hermitian=True,
        )
        x = active_set.x[active_set.loci.first_terms]
        locus_information = x**2 @ curvatures
        gram = x @ x.T
        for locus, predictor in enumerate(x):
            shared = curvatures.T @ (basis * predictor[:, None])
            locus_information[locus] -= np.einsum("ec,ecd,ed->e", shared, inverse, shared)
        root_information = np.sqrt(locus_information.clip(0) / np.diag(gram)[:, None])

        entries = list_term_entries(active_set.u != 0, active_set.side)
        entries = entries.select_rows(is_used[entries.edges])
        entries = entries._replace(
            edges=(np.cumsum(is_used) - 1)[entries.edges],
            couplings=entries.couplings * active_set.sign[entries.terms],
        )
        arrays = gradients, marginal_gradients, curvatures, x @ gradients, gram, root_information
        return cls(is_used, entries, *arrays)
