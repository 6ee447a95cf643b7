"""Replication: one test per locus of its estimated effect pattern in a new cohort."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from bayesnet.array_types import Float64Array
from bayesnet.core.intervals import INTERVAL_PROBABILITY, SIGNIFICANCE_LEVEL
from bayesnet.data.cohort.cross_sectional import CrossSectionalCohort
from bayesnet.data.labels import align_nodes
from bayesnet.errors import InputError
from bayesnet.genetics.alleles import is_palindromic, match_variants
from bayesnet.genetics.operator import center_dosages
from bayesnet.nrss.inference.selection.conditioning import LEAD_RANK_TOLERANCE
from bayesnet.stats.families import FAMILIES
from bayesnet.stats.graphs import select_nodes
from bayesnet.stats.p_values import compute_normal_scores
from bayesnet.stats.projection import compute_ols_residual, compute_orthonormal_basis
from bayesnet.stats.relatedness import compute_cluster_variance

MIN_PROXY_R2 = 0.8  # with the lead, for a credible SNP to replace it
NOTES_BY_MATCH_OUTCOME = {
    "absent": "not genotyped",
    "reject": "other alleles",
    "ambiguous": "strand unknown",
}


@dataclass(frozen=True)
class Discovery:
    """The estimates of the discovery fit, with the edges in that fit's order."""

    snps: pd.DataFrame
    members: pd.DataFrame  # of the credible sets: locus, r
    regions: pd.Series  # by locus
    effects: Float64Array  # loci × edges, per allele
    nodes: pd.Index
    noise_scale: Float64Array
    loadings: Float64Array  # factors × edges, in units of the noise SD
    family: str
    has_exposures: bool


def replicate_loci(discovery: Discovery, cohort: CrossSectionalCohort) -> pd.DataFrame:
    """Test each locus in a new cohort.

    The discovery fixes the pattern and its sign, so one one-sided test per locus suffices.

    Args:
        discovery: The estimates to replicate.
        cohort: The new subjects, with their relatives and ancestry.

    Returns:
        One row per locus; see `NRSSFit.replicate`.
    """
    table, dosages = _find_proxy_variants(discovery, cohort)
    scores, observed_fractions = _compute_pattern_scores(discovery, cohort)
    table["note"] = table["note"].mask(
        (observed_fractions == 0) & (table["note"] == ""), "its edges are absent"
    )
    design = cohort.design - np.r_[0, cohort.design[:, 1:].mean(axis=0)]
    is_testable = (table["note"] == "").to_numpy()
    tests = np.full((len(table), 4), np.nan)
    for k in np.flatnonzero(is_testable):
        # Adjust for the region's other loci, whose effects would confound this one through LD.
        is_same_region = (
            is_testable
            & (discovery.regions == discovery.regions.iloc[k]).to_numpy()
            & (np.arange(len(table)) != k)
        )
        x = dosages[k]
        covariates = dosages[is_same_region]
        if discovery.has_exposures:
            x, covariates = _build_exposure_contrast(dosages, int(k), cohort.basis)
        adjustment = np.column_stack([design, covariates.T])
        tests[k] = _run_locus_test(scores[:, k], x, adjustment, cohort.families)
    table[["size", "lower", "upper", "p_value"]] = tests
    table["note"] = table["note"].mask(is_testable & np.isnan(tests[:, 3]), "does not vary")
    table["replicated"] = table["p_value"] * table["p_value"].count() < SIGNIFICANCE_LEVEL
    columns = ["tested", "size", "lower", "upper", "p_value", "replicated", "share", "note"]
    return table.assign(share=observed_fractions)[columns]


def _build_exposure_contrast(
    exposures: Float64Array, index: int, basis: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return one exposure given all the others, and those others, orthogonal to it.

    If every level of a factor is among `exposures`, their effects sum to zero, as in the fit.
    """
    residuals = compute_ols_residual(exposures, basis, axis=1)
    estimator = np.linalg.pinv(residuals.T, rcond=LEAD_RANK_TOLERANCE)[index]
    x = estimator / (estimator @ estimator)
    others = np.delete(residuals, index, axis=0)
    return x, others - np.outer(others @ estimator, x)


def _find_proxy_variants(
    discovery: Discovery, cohort: CrossSectionalCohort
) -> tuple[pd.DataFrame, Float64Array]:
    """Match each lead, or else its best proxy, to a variant of the new cohort.

    Returns:
        The `tested` SNP and a `note` by locus, and the centered dosages oriented to the lead's
        effect allele, shape (locus_count, subject_count).
    """
    members = discovery.members[discovery.members["r"] ** 2 >= MIN_PROXY_R2]
    rows = discovery.snps.index.get_indexer(members.index)
    variant_indices, outcomes = match_variants(cohort.genotypes.variants, discovery.snps, rows)
    # Cohorts are often flipped variant by variant, so a palindromic one's strand is unknown.
    outcomes[is_palindromic(discovery.snps.iloc[rows]) & (variant_indices >= 0)] = "ambiguous"
    members = members.assign(
        variant_index=variant_indices, outcome=outcomes, priority=members["r"].abs()
    )
    members["priority"] += members.index == members["locus"]
    table = pd.DataFrame({"tested": "", "note": ""}, discovery.regions.index)
    dosages = np.zeros((len(table), len(cohort.ids)))
    members = members.sort_values("priority", ascending=False, kind="stable")
    for locus, candidates in members.groupby("locus"):
        aligned = candidates[~candidates["outcome"].isin(NOTES_BY_MATCH_OUTCOME)]
        if aligned.empty:
            table.loc[locus, "note"] = NOTES_BY_MATCH_OUTCOME[candidates["outcome"].iloc[0]]
            continue
        best = aligned.iloc[0]
        variant_index = np.array([best["variant_index"]])
        x = cohort.genotypes.read(variant_index, cohort.genotype_rows).astype(float)
        allele_orientation = np.sign(best["r"]) * (1 if best["outcome"] == "keep" else -1)
        dosages[table.index.get_loc(locus)] = allele_orientation * center_dosages(x)[0]
        table.loc[locus, "tested"] = best.name
    return table, dosages


def _compute_pattern_scores(
    discovery: Discovery, cohort: CrossSectionalCohort
) -> tuple[Float64Array, Float64Array]:
    """Project each new scan on each locus's effect pattern.

    Returns:
        The scores in units of one allele's effect, shape (subject_count, locus_count), and the
        fraction of each pattern's sum of squares that is on observed edges.
    """
    scans = cohort.connectomes
    is_unnamed = not scans.has_names or discovery.nodes.equals(
        pd.RangeIndex(len(discovery.nodes)).astype(str)
    )
    if is_unnamed and len(scans.nodes) != len(discovery.nodes):
        raise InputError(
            f"The fit has {len(discovery.nodes)} nodes and the new scans {len(scans.nodes)}, and "
            "one of them has no node names to match by. Provide an `atlas` for both."
        )
    node_indices = (
        np.arange(len(discovery.nodes))
        if is_unnamed
        else align_nodes(scans.nodes, discovery.nodes, "The new cohort", reference="fit's")
    )
    edges = select_nodes(scans.edges[cohort.scan_rows].astype(float), node_indices)
    observed_mask = (discovery.noise_scale > 0) & ~np.isnan(edges).all(axis=0)
    standardized_effects = np.divide(
        discovery.effects,
        discovery.noise_scale,
        where=discovery.noise_scale > 0,
        out=0 * discovery.effects,
    )
    edges = edges[:, observed_mask]
    effects = standardized_effects[:, observed_mask]
    loadings = discovery.loadings[:, observed_mask]
    mean = np.nanmean(edges, axis=0)
    edges = np.nan_to_num(edges - mean) / discovery.noise_scale[observed_mask]
    if discovery.family != "gaussian":  # to the link's scale, at first order
        edges /= FAMILIES[discovery.family].link.compute_mean_derivative(mean).clip(1e-3)
    # Generalized least squares weights discount what the latent subject factors could explain.
    factor_precision = loadings @ loadings.T + np.eye(len(loadings))
    weights = effects - np.linalg.solve(factor_precision, loadings @ effects.T).T @ loadings
    unit_scores = (weights * effects).sum(axis=1)
    scores = edges @ weights.T / np.where(unit_scores > 0, unit_scores, 1)
    observed_fractions = (effects**2).sum(axis=1) / (standardized_effects**2).sum(axis=1)
    return scores, observed_fractions


def _run_locus_test(
    score: Float64Array, dosage: Float64Array, covariates: Float64Array, families: np.ndarray
) -> Float64Array:
    """Regress `score` on `dosage` and `covariates`, with a variance clustered by `families`.

    Returns:
        The slope, its lower and upper limits, and a one-sided p-value. The p-value is computed from
        normal scores, so it is robust to an outlying scan.
    """
    basis = compute_orthonormal_basis(covariates)
    x = compute_ols_residual(dosage, basis)
    y = compute_ols_residual(score, basis)
    if x @ x <= 1e-6 * (dosage @ dosage) or not y.any():
        return np.full(4, np.nan)
    degrees_of_freedom = len(x) - basis.shape[1] - 1
    normal_scores = compute_normal_scores(y, offset=0.5)

    def estimate_slope(values: Float64Array) -> tuple[float, float]:
        estimate = float(x @ values / (x @ x))
        residual = values - estimate * x
        inflation = compute_cluster_variance(x * residual, families) / np.sum((x * residual) ** 2)
        variance = max(inflation, 1) * residual @ residual / (degrees_of_freedom * x @ x)
        return estimate, float(np.sqrt(variance))

    size, standard_error = estimate_slope(y)
    rank_slope, rank_error = estimate_slope(compute_ols_residual(normal_scores, basis))
    p_value = stdtr(degrees_of_freedom, -rank_slope / rank_error)
    half_width = stdtrit(degrees_of_freedom, (1 + INTERVAL_PROBABILITY) / 2) * standard_error
    return np.array([size, size - half_width, size + half_width, p_value])
