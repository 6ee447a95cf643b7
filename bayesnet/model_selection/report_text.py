"""The result summary and the methods paragraph of a ranking.

Each `table` is a `Comparison.table`: one row per model, the best first.
"""

from collections.abc import Mapping

import pandas as pd

from bayesnet.core.cross_validation import OutcomeScale, PredictionTarget
from bayesnet.report.references import Reference, add_citations, join_sentences

# A model is clearly worse than the best if the difference exceeds both of these thresholds.
MIN_STANDARD_ERRORS = 2.0  # of the paired difference
MIN_ELPD_DIFFERENCE = 4.0
# Replaces the latter in cross-validation: of the best model's improvement over the covariates.
MIN_IMPROVEMENT_FRACTION = 0.01


def format_model_description(title: str, description: Mapping[str, str]) -> str:
    """Join a model's title and its labeled description into one line."""
    return "; ".join([title, *(f"{label}: {text}" for label, text in description.items())])


def format_loo_summary(table: pd.DataFrame) -> str:
    """Name the fit with the best ELPD, and any that are not clearly worse."""
    return _format_best_models(table, MIN_ELPD_DIFFERENCE)


def format_loo_methods(target: PredictionTarget) -> str:
    """Describe the ranking of fits to `target` by PSIS-LOO."""
    return add_citations(
        f"Posterior fits to {target.name} in {len(target.ids):,} subjects were ranked by their "
        "expected log predictive density (ELPD), leaving out one subject at a time by "
        "Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017). Weights are those "
        "of stacking (Yao et al. 2018). DIC takes half the deviance's variance as the number of "
        "parameters.",
        Reference.VEHTARI_2017,
        Reference.YAO_2018,
    )


def format_cross_validation_summary(table: pd.DataFrame, covariate_baseline: str | None) -> str:
    """Name the best model, unless it is not clearly better than the covariates alone.

    Args:
        table: The ranking.
        covariate_baseline: The row of the baseline that has only covariates, if there is one.
    """
    if covariate_baseline is None:
        return _format_best_models(table, 0)
    if not _is_clearly_worse(table, 0)[covariate_baseline]:
        return "No model clearly predicts held-out subjects better than the covariates alone."
    improvement = abs(table["difference"][covariate_baseline])
    return _format_best_models(table, MIN_IMPROVEMENT_FRACTION * improvement)


def format_cross_validation_methods(
    table: pd.DataFrame,
    target: PredictionTarget,
    scale: OutcomeScale,
    *,
    measure: str,
    is_edgewise: bool,
    scored_count: int,
    fold_count: int,
    family_count: int,
) -> str:
    """Describe the ranking by cross-validation.

    Args:
        table: The ranking.
        target: The outcome and its subjects.
        scale: The scale on which the models were scored.
        measure: The name of the score, such as "squared_error".
        is_edgewise: Whether the outcome is the edges of connectomes.
        scored_count: The number of subjects that every model scored.
        fold_count: The number of folds that were held out.
        family_count: The number of families, including those of one subject.
    """
    measure_label = measure.replace("_", " ")
    subject_count = len(target.ids)
    sample_text = f"{subject_count:,} subjects"
    cluster_label = "subjects"
    if family_count < subject_count:
        sample_text += f" in {family_count:,} families, none of which was split between folds"
        cluster_label = "families"
    if scale == "survival":
        cluster_label = "folds"

    text_parts = [
        f"Models of {target.name} were ranked by held-out {measure_label} in {fold_count}-fold "
        f"cross-validation over {sample_text}."
    ]
    if is_edgewise and scale == "continuous":
        text_parts.append("Each edge's error was in units of its SD.")
    text_parts.append(
        "Selection, scaling, tuning and any partition or estimated graph were repeated in each "
        "fold, at the posterior mode where a model has one."
    )
    if scored_count < subject_count:
        text_parts.append(
            f"{subject_count - scored_count:,} subjects could not be scored, such as those whose "
            "level of a covariate occurred only in their fold."
        )
    baselines = "; ".join(table.index[table["baseline"]])
    text_parts += [
        f"Standard errors of differences are paired, over {cluster_label}.",
        f"The baselines ({baselines}) have the first model's covariates and predictors.",
    ]
    return join_sentences(text_parts)


def _is_clearly_worse(table: pd.DataFrame, min_difference: float) -> pd.Series:
    thresholds = (MIN_STANDARD_ERRORS * table["difference_se"]).clip(lower=min_difference)
    return table["difference"].abs() > thresholds


def _format_best_models(table: pd.DataFrame, min_difference: float) -> str:
    is_worse = _is_clearly_worse(table, min_difference).iloc[1:]
    opening = f"“{table.index[0]}” predicts held-out subjects best"
    if is_worse.all():
        return f"{opening}, and is clearly better than every other model."
    tied_names = " or ".join(f"“{name}”" for name in is_worse.index[~is_worse])
    summary = f"{opening}, but the data cannot distinguish it from {tied_names}."
    worse_count = is_worse.sum()
    if worse_count == 1:
        summary += " The other model is clearly worse."
    elif worse_count > 1:
        summary += f" The other {worse_count} are clearly worse."
    return summary
