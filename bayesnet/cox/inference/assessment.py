"""Tables derived from a fitted hazard: selection, proportional hazards, and trial sizes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array
from bayesnet.core.intervals import INTERVAL_PROBABILITY
from bayesnet.cox.design import PredictionInputs
from bayesnet.cox.inference.hazard import Hazard
from bayesnet.stats.splines import assign_bands, choose_band_count
from bayesnet.stats.survival import metrics
from bayesnet.stats.survival.outcome import Outcome

MAX_TESTED_FEATURES = 20  # for proportional hazards
MIN_SELECTION_PROBABILITY = 0.5
MAX_AVERAGED_SUBJECTS = 1500  # in the mean survival curves


class Assessment(NamedTuple):
    """The checks that are stored with a fit. The last two are None without validation subjects."""

    proportional_hazards: pd.DataFrame
    concordance: float | None
    calibration: pd.DataFrame | None


def summarize_posterior_sizes(
    theta: Float64Array, least_effect: float
) -> tuple[pd.DataFrame, float]:
    """Summarize the posterior of each curve's root mean square per standard deviation.

    Args:
        theta: Coefficients of the orthonormal shapes, shape (chain_count, draw_count,
            shape_count, feature_count).
        least_effect: The smallest size that counts as an effect.

    Returns:
        By feature, the mean `size`, the `probability` that it exceeds `least_effect`, and that of
        the `direction` of the posterior mean. Also the probability that any size exceeds it.
    """
    size = np.sqrt((theta**2).sum(axis=2))
    projection = (theta * theta.mean(axis=(0, 1))).sum(axis=2)
    is_effect = size > least_effect
    columns = {
        "size": size.mean(axis=(0, 1)),
        "probability": is_effect.mean(axis=(0, 1)),
        "direction": (projection > 0).mean(axis=(0, 1)),
    }
    return pd.DataFrame(columns), float(is_effect.any(axis=2).mean())


def select_by_probability(sizes: pd.DataFrame) -> pd.DataFrame:
    """Add the column `selected` to the table of `summarize_posterior_sizes`."""
    is_likely = sizes["probability"] > MIN_SELECTION_PROBABILITY
    return sizes.assign(selected=is_likely & (sizes["direction"] > (1 + INTERVAL_PROBABILITY) / 2))


def select_nonzero_curves(hazard: Hazard, feature_sd: pd.Series) -> pd.DataFrame:
    """Return each feature's `size` in a point estimate, and whether it is nonzero (`selected`)."""
    curves = hazard.coefficients[0, : len(feature_sd)]
    size = feature_sd * np.sqrt((curves**2).mean(axis=1))
    return pd.DataFrame({"size": size, "selected": size > 0})


def compute_proportional_hazards_tests(
    hazard: Hazard,
    inputs: PredictionInputs,
    selection: pd.DataFrame,
    covariate_names: list[str],
    index_name: str | None,
) -> pd.DataFrame:
    """Test whether effects change with time.

    Args:
        hazard: The fitted hazard.
        inputs: The analyzed subjects.
        selection: `size` and `selected`, indexed by the names of all features.
        covariate_names: The names of the remaining columns of `inputs.values`.
        index_name: The name of the index, if there is one.

    Returns:
        `term, events, z, p_value` for the risk score, overall and by quartile of the index, then
        for the largest selected features, then for the covariates.
    """
    outcome = hazard.baseline.outcome
    index = inputs.index
    eta = hazard.predict_mean_eta(inputs)
    risk_score = eta - hazard.evaluate_trend(index)
    if index is not None:
        outcome = outcome.split_strata(assign_bands(index, choose_band_count(outcome.event_count)))
    tests: list[tuple[str, Mapping[str, float]]] = [
        ("risk score", metrics.compute_schoenfeld_test(outcome, eta, risk_score))
    ]
    if index is not None:
        quartiles = assign_bands(index, 4)
        for quartile in np.unique(quartiles):
            mask = quartiles == quartile
            term = f"risk score, {index_name} {index[mask].min():.3g} to {index[mask].max():.3g}"
            test = metrics.compute_schoenfeld_test(
                outcome.select_subjects(mask), eta[mask], risk_score[mask]
            )
            tests.append((term, test))
    column_names = [*selection.index, *covariate_names]
    largest = selection.query("selected")["size"].nlargest(MAX_TESTED_FEATURES)
    for name in [*largest.index, *covariate_names]:
        values = inputs.values[:, column_names.index(name)]
        tests.append((name, metrics.compute_schoenfeld_test(outcome, eta, values / values.std())))
    return pd.DataFrame([{"term": term, **test} for term, test in tests])


def compute_concordance(hazard: Hazard, inputs: PredictionInputs, outcome: Outcome) -> float:
    """Return Harrell's C of the predictions of `hazard` for `inputs`, against `outcome`."""
    return metrics.compute_concordance(outcome, hazard.predict_mean_eta(inputs))


def compute_concordance_by_stage(
    hazard: Hazard, inputs: PredictionInputs, outcome: Outcome, breakpoints: Float64Array
) -> pd.DataFrame:
    """Compute Harrell's C within intervals of the index.

    Args:
        hazard: The fitted hazard.
        inputs: The evaluated subjects.
        outcome: Their outcomes.
        breakpoints: The values of the index between the intervals.

    Returns:
        By interval: `people, events, concordance`.
    """
    intervals = pd.IntervalIndex.from_breaks(
        np.union1d(breakpoints, [-np.inf, np.inf]), name="stage"
    )
    interval_indices = intervals.get_indexer(inputs.index)
    eta = hazard.predict_mean_eta(inputs)
    rows = []
    for interval_index in range(len(intervals)):
        mask = interval_indices == interval_index
        subset = outcome.select_subjects(mask)
        concordance = (
            metrics.compute_concordance(subset, eta[mask]) if subset.event_count else np.nan
        )
        rows.append((mask.sum(), subset.event_count, concordance))
    return pd.DataFrame(rows, intervals, ["people", "events", "concordance"])


def compute_calibration(
    hazard: Hazard, inputs: PredictionInputs, outcome: Outcome, horizon: float, group_count: int = 5
) -> pd.DataFrame:
    """Compare predicted with observed risks, by quantile group of the prediction.

    Args:
        hazard: The fitted hazard.
        inputs: The evaluated subjects.
        outcome: Their outcomes.
        horizon: The length of follow-up after entry.
        group_count: The number of groups.

    Returns:
        The table of `metrics.compute_calibration`.
    """
    risk = hazard.predict_risk(inputs, outcome.entry, horizon)
    return metrics.compute_calibration(outcome, risk, horizon, group_count, INTERVAL_PROBABILITY)


def compute_survival_by_tertile(hazard: Hazard, times: Float64Array) -> pd.DataFrame:
    """Return the analyzed subjects' mean survival after `times[0]`, by tertile of risk × time."""
    order = np.argsort(hazard.baseline.eta.mean(axis=0), kind="stable")
    rows = order[:: math.ceil(order.size / MAX_AVERAGED_SUBJECTS)]
    eta = hazard.baseline.eta[:, rows]
    inputs = hazard.training_inputs.select_subjects(rows)
    grid = np.tile(times, (rows.size, 1))
    survival = pd.DataFrame(hazard.predict_survival(eta, inputs, grid[:, 0], grid), columns=times)
    return survival.groupby(assign_bands(np.arange(rows.size, dtype=float), 3)).mean()


def compute_trial_sizes(
    risk: Float64Array,
    weight: Float64Array,
    hazard_ratios: Float64Array,
    top_fraction: float,
    power: float,
    significance_level: float,
) -> pd.DataFrame:
    """Compute the size of a two-arm trial, with and without enrichment by risk.

    Args:
        risk: Each candidate's probability of an event during the trial, shape (subject_count,).
        weight: Their weights, shape (subject_count,).
        hazard_ratios: The treatment effects to tabulate.
        top_fraction: The fraction with the highest `risk` that an enriched trial recruits.
        power: The required power.
        significance_level: The level of the two-sided test.

    Returns:
        By hazard ratio: the required `events`, and the subject counts `everyone` and `enriched`.
    """
    is_high_risk = risk >= np.quantile(risk, 1 - top_fraction)
    rows = {}
    for ratio in hazard_ratios:
        test_parameters = ratio, power, significance_level
        event_count, subject_count = metrics.compute_trial_size(1 - risk, weight, *test_parameters)
        _, enriched_count = metrics.compute_trial_size(
            1 - risk[is_high_risk], weight[is_high_risk], *test_parameters
        )
        rows[ratio] = {"events": event_count, "everyone": subject_count, "enriched": enriched_count}
    return pd.DataFrame.from_dict(rows, "index").rename_axis("hazard_ratio")
