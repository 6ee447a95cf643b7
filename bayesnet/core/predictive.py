"""Prior and posterior predictive draws, and their comparison with the observed data."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayesnet.array_types import IndexArray
from bayesnet.core.intervals import summarise
from bayesnet.errors import InputError

MAX_PREDICTIVE_DRAWS, MIN_PREDICTIVE_DRAWS, MAX_PREDICTIVE_VALUES = 200, 20, 4_000_000
QUANTILES = np.linspace(0.05, 0.95, 19)  # no extreme quantile, which could reveal a subject's value


def select_draw_indices(draw_count: int, value_count: int) -> IndexArray:
    """Select evenly spaced posterior draws to simulate from, fewer for a large dataset.

    Args:
        draw_count: The number of draws in all chains.
        value_count: The number of values that are simulated per draw.

    Returns:
        The indices, shape (selected_draw_count,).
    """
    selected_count = min(
        draw_count,
        np.clip(MAX_PREDICTIVE_VALUES // value_count, MIN_PREDICTIVE_DRAWS, MAX_PREDICTIVE_DRAWS),
    )
    return np.arange(selected_count) * draw_count // selected_count


def build_predictive_group(observed: xr.Dataset, **draws: NDArray) -> xr.Dataset:
    """Build a prior or posterior predictive group with one chain, in single precision.

    Args:
        observed: The observed variables, which supply the dimensions and coordinates.
        **draws: By variable name, shape (draw_count, *observed_shape).
    """
    variables = {
        name: (
            ("chain", "draw", *observed[name].dims),
            values[None].astype(np.float32) if values.dtype == float else values[None],
        )
        for name, values in draws.items()
    }
    draw_count = len(next(iter(draws.values())))
    return xr.Dataset(variables, {"chain": [0], "draw": range(draw_count), **observed.coords})


def build_prior_predictive_tree(observed: xr.Dataset, **draws: NDArray) -> xr.DataTree:
    """Build the tree that `Model.prior_predictive` returns.

    Args:
        observed: The observed variables, which supply the dimensions and coordinates.
        **draws: By variable name, shape (draw_count, *observed_shape).
    """
    groups = {
        "observed_data": observed,
        "prior_predictive": build_predictive_group(observed, **draws),
    }
    return xr.DataTree.from_dict(groups)


def pool_values(tree: xr.DataTree, name: str) -> tuple[NDArray, NDArray]:
    """Flatten a variable's observed and simulated values, without those that are not finite.

    If it has several columns, such as block pairs, each is standardized by its observed values.

    Args:
        tree: Has `observed_data` and a predictive group.
        name: The variable.

    Returns:
        The observed values, shape (value_count,), and the simulated ones, shape
        (draw_count, simulated_value_count).
    """
    observed = tree["observed_data"][name].to_numpy().astype(float)
    simulated = _get_predictive_group(tree)[name].to_numpy()[0].astype(float)
    if observed.ndim > 1:
        table = pd.DataFrame(observed)
        center, sd = table.mean().to_numpy(), table.std().replace(0, np.nan).to_numpy()
        observed, simulated = (observed - center) / sd, (simulated - center) / sd
    simulated = simulated.reshape(len(simulated), -1)
    return observed[np.isfinite(observed)], simulated[:, np.isfinite(simulated).all(axis=0)]


def list_simulated_variables(tree: xr.DataTree) -> list[str]:
    """Return the names of the predictive variables in `tree`, the main one first."""
    return sorted(map(str, _get_predictive_group(tree).data_vars), key=lambda name: name == "event")


def predictive_check(tree: xr.DataTree) -> pd.DataFrame:
    """Compare statistics of the observed data with their 95% intervals in simulated data.

    Args:
        tree: A posterior fit's `idata`, or a model's `prior_predictive()`.

    Returns:
        `variable, statistic, observed, lower, upper, inside`, with a row per statistic.
    """
    rows = []
    for name in list_simulated_variables(tree):
        values = pool_values(tree, name)
        observed, simulated = (_compute_moments(np.atleast_2d(array)) for array in values)
        if np.unique(values[0]).size <= 2:
            observed = {"mean": observed["mean"]}
        elif values[0].min() == 0:
            observed["zeros"], simulated["zeros"] = (np.mean(v == 0, axis=-1) for v in values)
        for statistic, value in observed.items():
            limits = summarise(simulated[statistic][:, None]).iloc[0]
            rows.append((name, statistic, np.ravel(value)[0], limits["lower"], limits["upper"]))
    table = pd.DataFrame(rows, columns=["variable", "statistic", "observed", "lower", "upper"])
    tolerance = 1e-6 * table["observed"].abs()
    return table.assign(
        inside=table["observed"].between(table["lower"] - tolerance, table["upper"] + tolerance)
    )


def _get_predictive_group(tree: xr.DataTree) -> xr.DataTree:
    for name in ("posterior_predictive", "prior_predictive"):
        if name in getattr(tree, "children", ()):
            return tree.children[name]
    raise InputError(
        "A predictive check takes a posterior fit's idata, or model.prior_predictive()."
    )


def _compute_moments(rows: NDArray) -> dict[str, NDArray]:
    mean, sd = rows.mean(axis=1), rows.std(axis=1)
    z = (rows - mean[:, None]) / sd[:, None].clip(1e-300)
    squares = z * z
    shape = {"skewness": (squares * z).mean(axis=1), "kurtosis": (squares**2).mean(axis=1)}
    return {"mean": mean, "sd": sd, **shape}
