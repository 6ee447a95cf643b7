"""The NRSS model in PyMC. Equation numbers are those of the paper."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, IndexArray
from bayesnet.core.pymc_setup import add_likelihood, pm, pt
from bayesnet.nrss.priors import PREDICTOR_SD, Priors
from bayesnet.stats.graphs import get_edge_endpoints


@dataclass(frozen=True)
class SpecData:
    """The data and constants of the model. Constant edges are excluded."""

    coords: dict[str, pd.Index]  # keyed by dimension name
    edges: NDArray  # subject × edge
    is_nonconstant: BoolArray  # per node pair: whether it is among `edges`
    covariates: NDArray  # subject × covariate
    x: NDArray  # subject × effect: the centered, scaled dosage of each effect's SNP
    set_indices: IndexArray  # per effect
    sign: NDArray | None  # per effect; None to give it a prior
    side: NDArray | None  # effect × node: 1 in u, -1 in v, 0 in both; None to give v a prior
    network: BoolArray  # node × node
    subject_scale: NDArray  # per subject
    noise_scale: NDArray  # per edge
    effect_scale: NDArray  # per edge
    loadings: NDArray  # factor × edge
    family: str = "gaussian"
    dispersion: NDArray | None = None  # per edge: the negative binomial's alpha


def build(data: SpecData, priors: Priors) -> pm.Model:
    """Build the PyMC model of `data` under `priors`.

    The paper's model has v = u, every sign and scale 1, and no factors.
    """
    j, k = (end[data.is_nonconstant] for end in get_edge_endpoints(len(data.network)))
    linked_j, linked_k = np.nonzero(np.triu(data.network, 1))

    with pm.Model(coords=data.coords) as model:
        # (4), (5): log rates smoothed over the network, with the weights omega integrated out
        alpha = pm.Normal("alpha", priors.psi, np.sqrt(priors.nu), dims="node")
        difference = alpha[linked_j] - alpha[linked_k]
        pm.Potential(
            "graph", -priors.tau * pt.log1p(difference**2 / (2 * priors.nu * priors.eta)).sum()
        )

        # (3): shrinkage by SNP-set, by node, and by SNP and node
        f = pm.Exponential("f", priors.lambda_f, dims="snp_set")
        g = pm.Exponential("g", pt.exp(alpha), dims="node")
        h = pm.Laplace("h", 0, 1 / priors.lambda_h, dims=("effect", "node"))
        scale = pt.sqrt(f)[data.set_indices, None] * g
        u = pm.Deterministic("u", scale * h, dims=("effect", "node"))

        # (2), extended: each effect has rank two, and may raise or lower its edges
        if data.side is None:
            v = scale * pm.Laplace("h_v", 0, 1 / priors.lambda_h, dims=("effect", "node"))
        else:
            u, v = u * (data.side >= 0), u * (data.side <= 0)
        s = 2 * pm.Bernoulli("raises", 0.5, dims="effect") - 1 if data.sign is None else data.sign
        B = s[:, None] * (u[:, j] * v[:, k] + v[:, j] * u[:, k]) / 2 * data.effect_scale

        # (1): with free intercepts and covariates
        B0 = pm.Flat("B0", dims="edge")
        eta = B0 + pt.dot(data.x, B)
        if data.covariates.size:
            eta += pt.dot(data.covariates, pm.Flat("gamma", dims=("covariate", "edge")))
        add_edge_likelihood(data, eta)
    return model


def add_edge_likelihood(data: SpecData, eta: Any) -> None:
    """Observe `data.edges`, given their linear predictor `eta`. A missing weight has no term."""
    is_complete = not np.isnan(data.edges).any()
    observed: Any = np.s_[:, :] if is_complete else np.nonzero(~np.isnan(data.edges))

    if data.family == "gaussian":
        noise_scale = np.outer(data.subject_scale, data.noise_scale)
        if data.loadings.size:
            z = pm.Normal("z", dims=("person", "factor"))
            eta += pt.dot(z, data.loadings) * noise_scale
        sigma2 = pm.InverseGamma("sigma2", 0.5, 0.5)
        dispersion = pt.sqrt(sigma2) * noise_scale[observed]
    else:
        pm.Potential("bounded", -0.5 * ((eta / PREDICTOR_SD) ** 2).mean(axis=0).sum())
        dispersion = None if data.dispersion is None else data.dispersion[observed[1]]
    edges = data.edges[observed]
    dims = ("person", "edge") if is_complete else None
    add_likelihood("A", data.family, eta[observed], dispersion, observed=edges, dims=dims)
