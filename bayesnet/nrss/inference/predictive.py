"""Each scan's scores on the selected effects, observed and simulated. No IDs are stored."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from bayesnet.array_types import Float32Array, Float64Array
from bayesnet.core.predictive import build_prior_predictive_tree, select_draw_indices
from bayesnet.nrss.config import ModelVariant
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.posterior.sampler import Posterior
from bayesnet.nrss.inference.state import ActiveSet
from bayesnet.nrss.inference.term_products import TermEntries, sum_entries
from bayesnet.runtime.memmap import make_row_batches
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.graphs import get_edge_endpoints

PRIOR_SNP_COUNT = 100  # simulated per draw; the other SNPs are assumed to be similar
PRIOR_EDGE_COUNT = 20


@dataclass(frozen=True)
class SubjectScores:
    """Each subject's estimate of each locus's predictor, from their scan. In canonical order."""

    observed: Float64Array  # subjects × loci
    simulated: Float64Array  # some draws × permuted subjects × loci
    log_likelihood: Float32Array  # chains × draws × subjects, relative to the mode


def compute_predictive_scores(
    active_set: ActiveSet, posterior: Posterior, rng: np.random.Generator
) -> SubjectScores:
    """Score each scan on each locus's pattern, and simulate such scores from the posterior.

    Args:
        active_set: The terms at the mode.
        posterior: The draws of their weights.
        rng: The random generator.
    """
    data = posterior.data
    loci = active_set.loci
    subject_count = active_set.x.shape[1]
    draws = posterior.u.reshape(-1, posterior.u.shape[2])
    mode = active_set.u[active_set.u != 0]
    simulated_draws = select_draw_indices(len(draws), subject_count * loci.snps.size)
    observed = []
    simulated = []
    log_likelihood = np.zeros((len(draws), subject_count), np.float32)
    for locus, x in enumerate(active_set.x[loci.first_terms]):
        entries = data.entries.select_rows(loci.term_loci[data.entries.terms] == locus)
        edges, columns = np.unique(entries.edges, return_inverse=True)
        entries = entries._replace(edges=columns)
        pattern = sum_entries(mode[None], entries, edges.size)[0]
        gradients = data.gradients[:, edges]
        curvatures = data.curvatures[:, edges]
        coefficients = np.hstack([x[:, None] * gradients, -(x[:, None] ** 2) / 2 * curvatures])
        evaluate = partial(_evaluate_draws, entries, pattern, coefficients.astype(np.float32))
        batches = [draws[rows] for rows in make_row_batches(len(draws), edges.size)]
        changes, sizes = map(np.concatenate, zip(*map_in_threads(evaluate, batches), strict=True))
        log_likelihood += changes

        information = curvatures @ pattern**2
        errors = np.where(information > 0, information, np.nan) ** -0.5
        observed.append(x + gradients @ pattern * errors**2)
        # Each draw is permuted, or the mean of the draws would disclose every genotype.
        scores = rng.normal(np.outer(sizes[simulated_draws], x), errors)
        simulated.append(rng.permuted(scores, axis=1))
    return SubjectScores(
        np.transpose(observed),
        np.nan_to_num(np.stack(simulated, axis=2)),
        log_likelihood.reshape(*posterior.u.shape[:2], -1),
    )


def _evaluate_draws(
    entries: TermEntries, pattern: Float64Array, coefficients: Float32Array, draws: Float32Array
) -> tuple[Float32Array, Float64Array]:
    """Return each subject's change in log-likelihood, and each draw's multiple of `pattern`."""
    deviations = sum_entries(draws, entries, pattern.size) - pattern
    sizes = 1 + deviations @ pattern / (pattern @ pattern or 1)
    return np.hstack([deviations, deviations**2], dtype=np.float32) @ coefficients.T, sizes


def simulate_prior_residuals(
    edge_data: EdgeData, variant: ModelVariant, u: Float64Array, rng: np.random.Generator
) -> xr.DataTree:
    """Simulate the standardized residuals of `PRIOR_EDGE_COUNT` evenly spaced edges.

    Args:
        edge_data: The edges and predictors, in canonical order.
        variant: Determines the units and signs of the terms.
        u: Prior draws of the node weights, shape (draw_count, snp_count, node_count).
        rng: The random generator.

    Returns:
        The observed residuals and their prior predictive draws.
    """
    step = math.ceil(edge_data.edge_count / PRIOR_EDGE_COUNT)
    edges = np.flatnonzero(edge_data.is_nonconstant)[::step]
    v, w = (endpoints[edges] for endpoints in get_edge_endpoints(edge_data.node_count))
    sd = edge_data.edges[:, edges].std(axis=0)
    snp_count = edge_data.predictors.variant_count
    block = edge_data.predictors.read_dense_block(np.sort(rng.permutation(snp_count)[: u.shape[1]]))
    x = block.x * edge_data.get_predictor_norms(block)[:, None] * np.sqrt(snp_count / u.shape[1])
    effects = u[..., v] * u[..., w]
    if not variant.estimates_noise:
        effects /= sd
    if variant.has_signed_terms:
        effects *= rng.choice([-1, 1], (*u.shape[:2], 1))
    observed = xr.Dataset({"residual": (("person", "edge"), edge_data.edges[:, edges] / sd)})
    return build_prior_predictive_tree(observed, residual=rng.normal(x.T @ effects))
