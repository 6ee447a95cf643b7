"""MCMC diagnostics: R-hat, effective sample size (ESS), divergences and Pareto k."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayesnet.core.diagnostics import Check
from bayesnet.core.sampling import Sampling
from bayesnet.io.netcdf import table_to_group
from bayesnet.runtime.context import Run

MAX_RHAT, MIN_ESS = 1.01, 400
MAX_DIVERGENT_FRACTION = 0.0025
# Chains whose R-hat exceeds this value after this many draws are not expected to mix.
NON_MIXING_RHAT, NON_MIXING_DRAW_COUNT = 1.5, 200
MAX_PARETO_SUBJECTS = 500  # those with the largest variance of the log-likelihood are tested
MIN_PARETO_DRAWS = 100
MAX_PARETO_K = 0.7  # the limit is lower with few draws


def sample_until_converged(
    sample_round: Callable[[Sampling, int, Run], tuple[xr.Dataset, ...]],
    select_monitored: Callable[[xr.Dataset], dict[str, NDArray]],
    sampling: Sampling,
    run: Run,
) -> tuple[list[xr.Dataset], pd.DataFrame]:
    """Add rounds of draws, each from new initial points, until the chains converge.

    Sampling also stops if there is only one chain, or if the chains are not mixing.

    Args:
        sample_round: Maps a round's settings, its index and the run to the posterior, followed by
            any other groups that have the dimension `draw`.
        select_monitored: Maps the posterior to the quantities to diagnose, by name, each of shape
            (chain_count, draw_count).
        sampling: The size of the first round, and the maximum number of rounds.
        run: Reports progress, and checkpoints each round.

    Returns:
        The groups, concatenated over the rounds, and their convergence table.
    """
    rounds, draw_count = [], 0
    for round_index in range(sampling.max_round_count):
        round_sampling = (
            replace(sampling, draw_count=sampling.draw_count // 2) if round_index else sampling
        )
        noun = "more draws" if round_index else "draws"
        run.progress.log_message(
            f"Sampling {round_sampling.chain_count} chains of {round_sampling.draw_count:,} {noun}"
        )
        rounds.append(run.execute_step(partial(sample_round, round_sampling, round_index)))
        draw_count += round_sampling.draw_count
        groups = [
            xr.concat(parts, "draw").assign_coords(draw=range(draw_count))
            for parts in zip(*rounds, strict=True)
        ]
        table = compute_convergence_table(select_monitored(groups[0]))
        converged = all(check.ok for check in check_convergence(table, draw_count))
        if converged or sampling.chain_count == 1 or _is_non_mixing(table, draw_count):
            break
    return groups, table


def compute_convergence_table(draws: dict[str, NDArray]) -> pd.DataFrame:
    """Compute the rank-normalized R-hat, the Gelman-Rubin statistic and the bulk ESS.

    Args:
        draws: The quantities by name, each of shape (chain_count, draw_count).

    Returns:
        `r_hat, gelman_rubin, ess` by quantity. They are NaN for a quantity that has the same value
        in every draw of every chain.
    """
    from arviz_stats.base import array_stats

    values = np.array(list(draws.values()), float)
    table = pd.DataFrame(
        np.nan, pd.Index(list(draws), name="quantity"), ["r_hat", "gelman_rubin", "ess"]
    )
    is_nonconstant = np.ptp(values, axis=(1, 2)) != 0
    with warnings.catch_warnings(action="ignore"):  # a single or constant chain raises warnings
        if len(values[0]) > 1:
            for name, method in ("r_hat", "rank"), ("gelman_rubin", "identity"):
                table.loc[is_nonconstant, name] = array_stats.rhat(
                    values[is_nonconstant], method=method
                )
            is_constant_per_chain = is_nonconstant & ~(np.ptp(values, axis=2) > 0).any(axis=1)
            table.loc[is_constant_per_chain, ["r_hat", "gelman_rubin"]] = np.inf
        table.loc[is_nonconstant, "ess"] = array_stats.ess(values[is_nonconstant])
    return table


def build_convergence_group(table: pd.DataFrame) -> xr.Dataset:
    """Convert a `table` from `compute_convergence_table` to the group that a fit stores."""
    return table_to_group(table.reset_index(), "row")


def check_convergence(table: pd.DataFrame, draw_count: int) -> list[Check]:
    """Check R-hat and ESS in a convergence `table`, for chains of `draw_count` draws each."""
    hint = format_draw_count_hint(draw_count)
    if _is_non_mixing(table, draw_count):
        hint = (
            " The chains are not mixing, which more draws will not fix. Use narrower priors, "
            "or fewer correlated predictors."
        )
    r_hat = Check("R-hat", False, "It requires at least two chains. Fit again with chains=4.")
    if table["r_hat"].notna().any():
        ok = bool(table["r_hat"].max() <= MAX_RHAT)
        largest_text = f"The largest is {table['r_hat'].max():.3f}, for {table['r_hat'].idxmax()}"
        classic_text = (
            f"the classic Gelman-Rubin statistic is at most {table['gelman_rubin'].max():.3f}"
        )
        r_hat = _build_check("R-hat", ok, f"{largest_text}; {classic_text}.", hint)
    ess = table["ess"].fillna(0 if table["ess"].isna().all() else np.inf)
    ok = bool(ess.min() >= MIN_ESS)
    smallest_text = f"The smallest is {ess.min():,.0f}, for {ess.idxmin()}."
    return [r_hat, _build_check("Effective sample size", ok, smallest_text, hint)]


def format_draw_count_hint(draw_count: int) -> str:
    """Return a sentence that suggests more than `draw_count` draws, with a leading space."""
    return (
        f" Fit again with more draws, such as draws={max(4 * draw_count, 2 * Sampling.draw_count)}."
    )


def check_divergences(diverging: xr.DataArray) -> Check:
    """Check the fraction of divergent transitions, which indicate unexplored posterior regions.

    Args:
        diverging: Whether each transition diverged, shape (chain_count, draw_count).
    """
    ok = bool(diverging.mean() <= MAX_DIVERGENT_FRACTION)
    message = f"{int(diverging.sum()):,} of {diverging.size:,} draws diverged."
    return _build_check("Divergences", ok, message, " Fit again with narrower priors.")


def check_pareto_k(log_likelihood: xr.DataArray) -> Check:
    """Check for subjects that are too influential for importance-sampling leave-one-out.

    Args:
        log_likelihood: Shape (chain_count, draw_count, subject_count).

    Returns:
        A check that never fails. It is a caution if any subject's Pareto k is too large.
    """
    from arviz_stats.base import array_stats

    values = log_likelihood.to_numpy().reshape(-1, log_likelihood.sizes["person"])
    if len(values) < MIN_PARETO_DRAWS:
        return Check(
            "Pareto k", True, f"It requires at least {MIN_PARETO_DRAWS} draws.", is_evaluated=False
        )
    variances = values[:: len(values) // MIN_PARETO_DRAWS].var(axis=0, dtype=float)
    monitored = np.argsort(-variances)[: min(np.count_nonzero(variances), MAX_PARETO_SUBJECTS)]
    with warnings.catch_warnings(action="ignore"):
        k = np.nan_to_num(array_stats.psislw(values[:, monitored].T.astype(float))[1])
    max_k = min(1 - 1 / np.log10(len(values)), MAX_PARETO_K)
    influential_count = np.sum(k > max_k)
    if not influential_count:
        return Check("Pareto k", True, f"The largest is {k.max(initial=0):.2f}.")
    message = (
        f"It is above {max_k:.2g} for {influential_count:,} of the {values.shape[1]:,} subjects, "
        "who are highly influential. Look for outliers, and compare models by cross_validate."
    )
    return Check("Pareto k", True, message, caution=True)


def _build_check(name: str, ok: bool, message: str, hint: str) -> Check:
    """Return a check whose `message` is followed by `hint` if it failed."""
    return Check(name, ok, message if ok else message + hint)


def _is_non_mixing(table: pd.DataFrame, draw_count: int) -> bool:
    return bool(draw_count >= NON_MIXING_DRAW_COUNT and table["r_hat"].max() > NON_MIXING_RHAT)
