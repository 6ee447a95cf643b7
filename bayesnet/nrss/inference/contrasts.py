"""Linear estimators of each locus's effect on any outcome, given the other loci."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesnet.array_types import Float64Array
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.scan.statistics import count_effective_carriers
from bayesnet.nrss.inference.selection.conditioning import (
    LEAD_RANK_TOLERANCE,
    MAX_JOINT_LEAD_FRACTION,
    find_linked_pairs,
    find_redundant_combinations,
    normalize_rows,
)
from bayesnet.nrss.inference.state import ActiveSet, NoiseModel
from bayesnet.stats.projection import compute_ols_residual

# Later factors are local to a node, and would absorb the sampling error of a hub.
MAX_FACTOR_COUNT = 5
MAX_FACTOR_FRACTION = 0.05  # of the degrees of freedom


@dataclass(frozen=True)
class LocusContrasts:
    """One estimator per locus."""

    x: Float64Array  # loci × subjects, of unit norm
    norms: Float64Array  # per locus: the slope on `x` that one unit of its effect produces
    degrees_of_freedom: Float64Array
    redundancy: Float64Array  # combinations × loci; see `find_redundant_combinations`
    dosage_sd: Float64Array  # per locus
    factors: Float64Array  # subjects × the orthonormal factors that `x` is orthogonal to
    leverage: Float64Array  # per subject: of the covariates and those factors

    def adjust_for_factors(self, edge_data: EdgeData, noise: NoiseModel) -> Self:
        """Return the estimators with the leading noise factors as further covariates."""
        count = min(MAX_FACTOR_COUNT, int(MAX_FACTOR_FRACTION * edge_data.degrees_of_freedom))
        factors = np.linalg.qr(noise.scores[:, :count])[0]
        x = normalize_rows(compute_ols_residual(self.x, factors, axis=1))
        norms = self.norms * np.sum(x * self.x, axis=1).clip(1e-6)
        leverage = self.leverage + np.sum(factors**2, axis=1)
        return replace(self, x=x, norms=norms, factors=factors, leverage=leverage)

    def identify_effects(self, effects: Float64Array) -> Float64Array:
        """Remove the unidentifiable part that collinear predictors share from loci × edges."""
        return _remove_redundancy(effects, self.redundancy, self.dosage_sd)


def build_contrasts(edge_data: EdgeData, active_set: ActiveSet) -> LocusContrasts:
    """Build the estimator of each locus of `active_set`.

    Each lead is conditioned on all other leads or, if there are many, on those linked to it.
    """
    lead_x = active_set.x[active_set.loci.first_terms]
    dosage_sd = edge_data.compute_dosage_sd(active_set.loci.snps)
    x = normalize_rows(lead_x)
    redundancy = find_redundant_combinations(edge_data, lead_x, dosage_sd)
    is_conditioned_on = find_linked_pairs(edge_data, x @ x.T) | (
        np.abs(redundancy.T @ redundancy) > 1e-8
    )
    if len(x) <= MAX_JOINT_LEAD_FRACTION * edge_data.degrees_of_freedom:
        is_conditioned_on[:] = True
        estimators = np.linalg.pinv(lead_x.T, rcond=LEAD_RANK_TOLERANCE)
    else:
        estimators = lead_x / np.sum(lead_x**2, axis=1, keepdims=True)
        for k in np.flatnonzero(is_conditioned_on.sum(axis=1) > 1):
            inverse = np.linalg.pinv(lead_x[is_conditioned_on[k]].T, rcond=LEAD_RANK_TOLERANCE)
            row = is_conditioned_on[k, :k].sum()
            estimators[k] = inverse[row]
    estimators = _remove_redundancy(estimators, redundancy, dosage_sd)
    x = normalize_rows(estimators)
    # Like Welch's approximation, the carrier count limits the precision of a robust variance.
    degrees_of_freedom = np.minimum(
        edge_data.degrees_of_freedom - is_conditioned_on.sum(axis=1), count_effective_carriers(x)
    ).clip(max=edge_data.relatedness.family_count - 1)
    norms = 1 / np.linalg.norm(estimators, axis=1)
    basis = edge_data.predictors.basis
    leverage = np.sum(basis**2, axis=1)
    return LocusContrasts(
        x, norms, degrees_of_freedom.clip(1), redundancy, dosage_sd, basis[:, :0], leverage
    )


def _remove_redundancy(
    effects: Float64Array, redundancy: Float64Array, dosage_sd: Float64Array
) -> Float64Array:
    """Constrain rows of effects per unit of x, so that those per allele have minimum norm."""
    return effects - (redundancy * dosage_sd).T @ (redundancy / dosage_sd @ effects)
