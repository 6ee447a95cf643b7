"""The experiment of `benchmarks/blnr_calibration.py`, which tests run with other seeds."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd
from scipy import stats

import bayesnet as bn
from bayesnet.blnr.design.blocks import BlockStatistics, compute_edge_pairs
from bayesnet.blnr.design.mixed_model import VARIANCE_NAMES
from bayesnet.blnr.inference.mcmc.chain import iter_draws
from bayesnet.blnr.inference.mcmc.variance_components import fit_laplace_approximation

PRIORS = {
    "slab_sd": 0.5,
    "nuisance_sd": 1,
    "variance_shape": 3,
    "variance_rate": 2,
    "wishart_scale": 1,
    "wishart_df": 5,
}
SUBJECT_COUNT, PAIR_COUNT = 24, 6
LABELS = np.repeat(np.arange(3), 3)
DRAW_COUNT, THINNING_INTERVAL = 39, 6


def simulate_ranks(seed: int) -> pd.DataFrame:
    """Simulate from the prior of the published model, and rank the truth among posterior draws.

    Odd seeds have two visits and even seeds three. All have relatives, irregular times and missing
    edges.

    Returns:
        The ranks, with one row per block pair and one column per parameter.
    """
    rng = np.random.default_rng(seed)
    visit_count = 3 - seed % 2
    subject_indices = np.repeat(np.arange(SUBJECT_COUNT), visit_count)
    t = np.tile(np.linspace(-1, 1, visit_count), SUBJECT_COUNT) + rng.normal(
        0, 0.1, subject_indices.size
    )
    g = rng.permutation(np.arange(SUBJECT_COUNT) % 3 - 1)[subject_indices]
    delta = rng.integers(2, size=(PAIR_COUNT, 3))
    delta[:, 2] = delta.prod(axis=1)
    beta = np.column_stack(
        [rng.normal(size=PAIR_COUNT), delta * rng.normal(0, 0.5, (PAIR_COUNT, 3))]
    )
    d = stats.invwishart(5, np.eye(2)).rvs(PAIR_COUNT, random_state=rng)
    scan_variance, edge_variance = stats.invgamma(3, scale=2).rvs((2, PAIR_COUNT), random_state=rng)
    family_variance = stats.invgamma(2, scale=0.5).rvs(PAIR_COUNT, random_state=rng)

    random_effects = np.matvec(
        np.linalg.cholesky(d), rng.normal(size=(SUBJECT_COUNT, PAIR_COUNT, 2))
    )[subject_indices]
    means = (
        np.column_stack([np.ones_like(t), g, t, g * t]) @ beta.T
        + random_effects[..., 0]
        + random_effects[..., 1] * t[:, None]
    )
    family_effects = rng.normal(0, family_variance**0.5, (SUBJECT_COUNT, PAIR_COUNT))
    means += family_effects[subject_indices // 2] + rng.normal(0, scan_variance**0.5, means.shape)
    pairs = compute_edge_pairs(LABELS, 3)
    edges = rng.normal(means[:, pairs], edge_variance[pairs] ** 0.5)
    edges[rng.random(edges.shape) < 0.2] = np.nan

    data = pd.DataFrame(
        {"subject": subject_indices, "t": t, "g": g, "family": 1 + subject_indices // 2}
    )
    options = {
        "exposure": "g",
        "time": "t",
        "relatives": "family",
        "published": True,
        "priors": PRIORS,
    }
    model = bn.BLNR(
        bn.Connectomes.from_edges(edges), data, blocks=dict(enumerate(LABELS)), **options
    )
    design = model._design
    blocks = BlockStatistics.from_edges(model._build_engine().edges, LABELS, 3, "none")
    sweeps = iter_draws(design, blocks, fit_laplace_approximation(design, blocks), 100, rng)
    draws = [
        np.hstack(
            [
                coefficients.nuisance,
                design.apply_heredity(coefficients.delta) * coefficients.slab,
                variances,
            ]
        )
        for coefficients, variances in islice(
            sweeps, 0, DRAW_COUNT * THINNING_INTERVAL, THINNING_INTERVAL
        )
    ]
    slope_on_intercept = d[:, 0, 1] / d[:, 0, 0]
    slope_variance = d[:, 1, 1] - slope_on_intercept * d[:, 0, 1]
    subject_components = d[:, 0, 0], slope_on_intercept, slope_variance
    truth = np.column_stack(
        [beta, scan_variance, edge_variance, *subject_components, family_variance]
    )
    tie_counts = np.sum(draws == truth, axis=0)  # an excluded effect is exactly 0
    ranks = np.sum(draws < truth, axis=0) + rng.integers(tie_counts + 1)
    return pd.DataFrame(ranks, columns=["intercept", *design.terms, *VARIANCE_NAMES])


def compute_uniformity_p_values(seeds: Iterable[int]) -> pd.Series:
    """Return each parameter's chi-square p-value for uniform ranks, in ten bins."""
    table = pd.concat(map(simulate_ranks, seeds)) * 10 // (DRAW_COUNT + 1)
    return table.apply(lambda bins: stats.chisquare(np.bincount(bins, minlength=10)).pvalue)
