"""PyMC, imported so that it samples without Python's C headers, and the GLM likelihoods."""

import sysconfig
from pathlib import Path
from typing import Any

import pymc as pm
import pytensor
import pytensor.tensor as pt

__all__ = ["add_likelihood", "pm", "pt"]

# With g++ but no headers, PyTensor picks its C linker and fails. Its numba backend needs neither.
if not Path(sysconfig.get_path("include"), "Python.h").exists():
    pytensor.config.cxx = ""


def add_likelihood(
    name: str,
    family: str,
    eta: Any,
    dispersion: Any,
    *,
    observed: Any,
    dims: str | tuple[str, ...] | None = None,
) -> Any:
    """Add the observed variable of a GLM to the current PyMC model.

    Args:
        name: The name of the variable.
        family: A key of `bayesnet.stats.families.FAMILIES`.
        eta: The linear predictor, with the shape of `observed`.
        dispersion: The Gaussian's sigma or the negative binomial's alpha, which must broadcast to
            `observed`. Other families ignore it.
        observed: The outcome.
        dims: The names of the outcome's dimensions.

    Returns:
        The random variable.
    """
    match family:
        case "gaussian":
            return pm.Normal(name, eta, dispersion, observed=observed, dims=dims)
        case "binomial":
            return pm.Bernoulli(name, logit_p=eta, observed=observed, dims=dims)
        case "poisson":
            return pm.Poisson(name, pt.exp(eta), observed=observed, dims=dims)
        case "negative-binomial":
            return pm.NegativeBinomial(name, pt.exp(eta), dispersion, observed=observed, dims=dims)
    raise ValueError(f"family={family!r} has no PyMC likelihood.")
