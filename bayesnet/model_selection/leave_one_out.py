"""Ranking of posterior fits by Pareto-smoothed importance sampling leave-one-out (PSIS-LOO)."""

import warnings
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from bayesnet.array_types import IndexArray
from bayesnet.comparison import Comparison
from bayesnet.core.cross_validation import PredictionTarget
from bayesnet.core.diagnostics import Check, Diagnosis
from bayesnet.core.fit import Fit
from bayesnet.core.metadata import FitMetadata
from bayesnet.errors import InputError, format_examples
from bayesnet.model_selection import report_text
from bayesnet.model_selection.checks import build_fits_check, validate_named_items

ARVIZ_COLUMN_NAMES = {
    "elpd": "elpd",
    "se": "se",
    "elpd_diff": "difference",
    "dse": "difference_se",
    "weight": "weight",
    "p": "parameters",
}


def compare(fits: Mapping[str, Fit]) -> Comparison:
    """Rank posterior fits of one outcome by ELPD, leaving out one subject at a time.

    Args:
        fits: Two or more posterior fits by name, all of the same subjects and outcome.

    Returns:
        The ranking by expected log predictive density (ELPD).
    """
    fits = validate_named_items(
        fits, Fit, 2, "compare takes two or more fits by name, like {'a': fit, 'b': other}."
    )
    metadata = {name: FitMetadata.from_tree(fit.idata) for name, fit in fits.items()}
    for name, record in metadata.items():
        if record.method != "posterior":
            raise InputError(
                f"{name!r} is a mode, but PSIS-LOO requires posterior draws. Fit with "
                "method='posterior', or rank the models with cross_validate."
            )
    targets = {name: fit.target() for name, fit in fits.items()}
    table = _rank_fits(fits, metadata, _align_targets(targets))
    checks = (
        build_fits_check([name for name, fit in fits.items() if not fit.diagnose().ok]),
        _build_pareto_check(table),
    )
    return Comparison(
        table=table,
        measure="elpd",
        diagnosis=Diagnosis(checks),
        models={
            name: report_text.format_model_description(fit.title, metadata[name].description)
            for name, fit in fits.items()
        },
        finding=report_text.format_loo_summary(table),
        methods=report_text.format_loo_methods(next(iter(targets.values()))),
        footer=f"bayesnet {version('bayesnet')}.",
    )


def _align_targets(targets: dict[str, PredictionTarget]) -> dict[str, IndexArray]:
    """Return each target's indices of the first one's subjects. All must have one scale."""
    first_name, first = next(iter(targets.items()))
    subject_indices = {}
    for name, target in targets.items():
        subject_indices[name] = target.match_subjects(first, (name, first_name))
        if target.scale != first.scale:
            raise InputError(
                f"{name!r} models the outcome as {target.scale}, and {first_name!r} as "
                f"{first.scale}, so their likelihoods are not comparable. Use cross_validate."
            )
    return subject_indices


def _rank_fits(
    fits: dict[str, Fit], metadata: dict[str, FitMetadata], subject_indices: dict[str, IndexArray]
) -> pd.DataFrame:
    """Return one row per fit, in descending order of ELPD."""
    import arviz as az

    loo_results: dict[str, Any] = {}
    criteria = {}
    for name, fit in fits.items():
        (pointwise,) = fit.idata["log_likelihood"].data_vars.values()
        log_likelihood = pointwise.to_numpy()[..., subject_indices[name]].astype(np.float64)
        with warnings.catch_warnings(action="ignore"):  # a check reports any high Pareto k
            tree = az.from_dict({"log_likelihood": {"y": log_likelihood}})
            loo_results[name] = loo = az.loo(tree, pointwise=True, reff=1.0)
        bic = metadata[name].bic
        deviance = -2 * log_likelihood.sum(axis=2)
        criteria[name] = {
            "bic": np.nan if bic is None else bic,
            "dic": deviance.mean() + deviance.var() / 2,
            "high_k": int(np.sum(loo.pareto_k > loo.good_k)),
        }
    with warnings.catch_warnings(action="ignore"):
        ranking = az.compare(loo_results, round_to="none")
    table = ranking[list(ARVIZ_COLUMN_NAMES)].astype(float).rename(columns=ARVIZ_COLUMN_NAMES)
    table["difference"] = 0.0 - table["difference"].abs()  # unary minus would display -0.0
    return table.join(pd.DataFrame(criteria).T).astype({"high_k": int}).rename_axis("model")


def _build_pareto_check(table: pd.DataFrame) -> Check:
    names = table.index[table["high_k"] > 0]
    if names.empty:
        return Check("Pareto k", True, "It is low for all subjects.")
    message = (
        f"It is high for some subjects under {format_examples(names)}. Confirm with cross_validate."
    )
    return Check("Pareto k", True, message, caution=True)
