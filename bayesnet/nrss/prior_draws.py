"""Draws from the spec's prior, and reproductions of the paper's results on that prior."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.special import exp1

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.core.pymc_setup import pm
from bayesnet.nrss import spec
from bayesnet.nrss.priors import Priors
from bayesnet.plotting.style import ACCENT, DARK, LIGHT
from bayesnet.stats.graphs import compute_laplacian

UNIT_PRIORS = Priors(lambda_f=1.0, lambda_h=1.0, psi=0.0)
BURN_IN_DRAW_COUNT = 50
# Proposition 1. Logs of exponential and of Laplace magnitudes have one variance, so these are
# constants. SNPs 0 and 1 share a set, and SNP 2 is alone. Each entry gives a (SNP, node, node)
# and its correlation with SNP 0's edge (0, 1).
EXACT_CORRELATIONS = {
    ("the same edge", "same set"): ((1, 0, 1), 3 / 5),
    ("the same edge", "other set"): ((2, 0, 1), 2 / 5),
    ("edges that share a node", "same SNP"): ((0, 1, 2), 3 / 5),
    ("edges that share a node", "same set"): ((1, 1, 2), 2 / 5),
    ("edges that share a node", "other set"): ((2, 1, 2), 1 / 5),
    ("disjoint edges", "same set"): ((1, 2, 3), 1 / 5),
    ("disjoint edges", "other set"): ((2, 2, 3), 0.0),
}


def draw_u_at_fixed_rates(
    priors: Priors, set_indices: NDArray, node_count: int, draw_count: int, rng: np.random.Generator
) -> Float64Array:
    """Draw the spec's u, with every log rate alpha fixed at psi.

    Args:
        priors: The hyperparameters.
        set_indices: The set index of each SNP, shape (snp_count,).
        node_count: The number of nodes.
        draw_count: The number of draws.
        rng: The random generator.

    Returns:
        Shape (draw_count, snp_count, node_count).
    """
    sizes = {
        "person": 1,
        "node": node_count,
        "edge": 1,
        "effect": set_indices.size,
        "snp_set": set_indices.max() + 1,
    }
    unit_scale = np.ones(1)
    empty = np.empty((0, 0))
    data = spec.SpecData(  # one edge of one subject: no draw of u depends on the data
        coords={name: pd.RangeIndex(size) for name, size in sizes.items()},
        edges=np.zeros((1, 1)),
        is_nonconstant=np.arange(node_count * (node_count - 1) // 2) == 0,
        covariates=empty,
        x=np.zeros((1, set_indices.size)),
        set_indices=set_indices,
        sign=np.ones(set_indices.size),
        side=np.zeros((set_indices.size, node_count)),
        network=np.zeros((node_count, node_count), bool),
        subject_scale=unit_scale,
        noise_scale=unit_scale,
        effect_scale=unit_scale,
        loadings=empty,
    )
    intervened_model = pm.do(spec.build(data, priors), {"alpha": np.full(node_count, priors.psi)})
    return pm.draw(intervened_model["u"], draw_count, random_seed=rng).reshape(
        draw_count, set_indices.size, node_count
    )


def draw_u(
    priors: Priors,
    network: BoolArray,
    snp_count: int,
    draw_count: int,
    rng: np.random.Generator,
) -> Float64Array:
    """Draw u from the full prior, with each SNP in a singleton set.

    Args:
        priors: The hyperparameters.
        network: The adjacency matrix of the prior, shape (node_count, node_count).
        snp_count: The number of SNPs.
        draw_count: The number of draws.
        rng: The random generator.

    Returns:
        Shape (draw_count, snp_count, node_count).
    """
    u = draw_u_at_fixed_rates(priors, np.arange(snp_count), len(network), draw_count, rng)
    return u * np.exp(-draw_log_rates(priors, network, draw_count, rng))[:, None]


def draw_log_rates(
    priors: Priors, network: BoolArray, draw_count: int, rng: np.random.Generator
) -> Float64Array:
    """Draw alpha - psi by Gibbs sampling, alternating with the paper's edge weights omega.

    Args:
        priors: The hyperparameters.
        network: The adjacency matrix of the prior, shape (node_count, node_count).
        draw_count: The number of draws after burn-in.
        rng: The random generator.

    Returns:
        Shape (draw_count, node_count).
    """
    node_count = len(network)
    chain = []
    differences = np.zeros((node_count, node_count))
    for _ in range(BURN_IN_DRAW_COUNT + draw_count):
        omega = np.triu(
            network * rng.gamma(priors.tau, 1 / (priors.eta + differences**2 / (2 * priors.nu))), 1
        )
        precision = (
            np.eye(node_count) + compute_laplacian(omega + omega.T, normalized=False)
        ) / priors.nu
        chain.append(
            np.linalg.solve(np.linalg.cholesky(precision).T, rng.standard_normal(node_count))
        )
        differences = chain[-1][:, None] - chain[-1]
    return np.array(chain[BURN_IN_DRAW_COUNT:])


def simulate_correlations(draws: int = 20_000, seed: int | None = None) -> pd.DataFrame:
    """Estimate the correlations of log effect sizes at fixed rates, from `draws` prior draws.

    Returns:
        One row per case of Proposition 1, with the `simulated` and the `exact` correlation.
    """
    log_magnitudes = np.log(
        np.abs(
            draw_u_at_fixed_rates(
                UNIT_PRIORS, np.array([0, 0, 1]), 4, draws, np.random.default_rng(seed)
            )
        )
    )
    reference = log_magnitudes[:, 0, 0] + log_magnitudes[:, 0, 1]
    rows = [
        (
            *names,
            np.corrcoef(reference, log_magnitudes[:, snp, v] + log_magnitudes[:, snp, w])[0, 1],
            exact,
        )
        for names, ((snp, v, w), exact) in EXACT_CORRELATIONS.items()
    ]
    return pd.DataFrame(rows, columns=["edges", "snps", "simulated", "exact"])


def density_figure(seed: int | None = None) -> Figure:
    """Draw the paper's Figure 3: a coefficient's density by hyperparameter, and other priors."""
    rng = np.random.default_rng(seed)
    u = draw_u_at_fixed_rates(UNIT_PRIORS, np.arange(100), 200, 200, rng)
    magnitudes = np.abs(u[..., ::2] * u[..., 1::2]).ravel()
    # The sum of the two nodes' log rates, at nu = 1.
    log_rate_sums = rng.normal(0, np.sqrt(2), magnitudes.size)

    def scale_magnitudes(
        lambda_f: float = 1, lambda_h: float = 1, psi: float = 0, nu: float = 0
    ) -> Float64Array:
        return magnitudes * np.exp(np.sqrt(nu) * log_rate_sums - 2 * psi) / (lambda_f * lambda_h**2)

    panels = {
        "lambda_f": (0.25, 1, 4),
        "lambda_h": (0.5, 1, 2),
        "psi": (-0.5, 0, 0.5),
        "nu": (0, 0.5, 2),
    }
    bin_edges = np.geomspace(0.02, 6, 40)
    x = np.sqrt(bin_edges[1:] * bin_edges[:-1])
    reference_densities = {
        "normal": (np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), ":"),
        "Laplace": (np.exp(-x) / 2, "-."),
        "horseshoe": (np.exp(x**2 / 2) * exp1(x**2 / 2) / np.sqrt(2 * np.pi**3), "--"),
    }
    figure = Figure(figsize=(12, 3.3), layout="constrained")
    for (name, values), ax in zip(panels.items(), figure.subplots(1, 4, sharey=True), strict=True):
        for value, color in zip(values, (LIGHT, DARK, ACCENT), strict=True):
            density = np.histogram(scale_magnitudes(**{name: value}), bin_edges)[0] / (
                2 * magnitudes.size * np.diff(bin_edges)
            )
            ax.plot(
                np.r_[-x[::-1], x],
                np.r_[density[::-1], density],
                color=color,
                label=f"{name} {value}",
            )
        ax.legend(frameon=False, fontsize=7, loc="upper left")
        for label, (density, style) in reference_densities.items():
            ax.plot(
                np.r_[-x[::-1], x],
                np.r_[density[::-1], density],
                style,
                color="0.5",
                lw=0.9,
                label=label,
            )
        ax.set(yscale="log", ylim=(1e-3, 10), xlabel="Coefficient")
    figure.axes[0].set_ylabel("Prior density")
    figure.legend(
        handles=figure.axes[0].lines[3:], loc="outside upper center", ncols=3, frameon=False
    )
    return figure
