"""Ranking of models and their baselines by k-fold cross-validation."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.comparison import Comparison
from bayesnet.core.cross_validation import (
    COVARIATE_BASELINE,
    FoldScorer,
    OutcomeScale,
    PredictionTarget,
)
from bayesnet.core.diagnostics import Diagnosis
from bayesnet.core.imaging import ImagingModel
from bayesnet.core.model import Model
from bayesnet.core.options import check_required_count
from bayesnet.core.run import Job, Running, start_run
from bayesnet.core.sampling import Sampling
from bayesnet.errors import InputError, format_examples
from bayesnet.model_selection import report_text
from bayesnet.model_selection.checks import build_fits_check, validate_named_items
from bayesnet.model_selection.folds import ALWAYS_TRAINING, draw_folds, merge_families
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.runtime.cost import Cost
from bayesnet.stats.relatedness import compute_cluster_variance, count_families

MAX_FOLD_COUNT = 100
MEASURES: dict[OutcomeScale, str] = {
    "continuous": "squared_error",
    "binary": "deviance",
    "count": "deviance",
    "survival": "concordance",
}


class Candidate(NamedTuple):
    """A model or baseline to be scored."""

    score_fold: FoldScorer
    # For each of the first model's subjects, its index in this model; shape (subject_count,).
    subject_indices: IndexArray


@dataclass(frozen=True)
class Experiment:
    """The candidates and their common folds. Subjects are in the first model's order."""

    target: PredictionTarget
    scale: OutcomeScale
    families: IndexArray  # the family index, shape (subject_count,)
    folds: IndexArray  # the fold index, or `ALWAYS_TRAINING`; shape (subject_count,)
    candidates: dict[str, Candidate]  # by row name: the models, then the baselines
    baseline_names: dict[str, str]  # row names, by key of `CrossValidationPlan.baselines`

    @property
    def held_out_folds(self) -> list[int]:
        """The indices of the folds that have a subject."""
        return np.unique(self.folds[self.folds != ALWAYS_TRAINING]).tolist()


def cross_validate(
    models: Mapping[str, Model],
    *,
    folds: int = 5,
    seed: int | None = None,
    **run_options: Unpack[Running],
) -> Comparison:
    """Rank models of one outcome, and the first model's baselines, on held-out subjects.

    No family is divided between folds. Selection, scaling and tuning are repeated in each fold.

    Args:
        models: One or more models by name, all of the same subjects and outcome.
        folds: The number of folds, from 2 to 100.
        seed: Determines the folds and the fits. By default it is random.
        **run_options: The options of `Running`, such as `workers` and `quiet`.

    Returns:
        The ranking by squared error, deviance or concordance, according to the outcome.
    """
    models = validate_named_items(
        models, Model, 1, "cross_validate takes models by name, like {'a': model, 'b': other}."
    )
    check_required_count("folds", folds, 2, MAX_FOLD_COUNT)
    with start_run(seed, _build_job(models, folds), **run_options) as run:
        start_time = time.perf_counter()
        experiment = _build_experiment(models, folds, run.make_rng(streams.FOLDS))
        scores, failed_names = _score_candidates(experiment, run)

    table = _rank_candidates(experiment, scores)
    target = experiment.target
    errors = None
    if experiment.scale != "survival":
        errors = scores[table.index].set_axis(target.ids[scores.index].rename("subject"))
    methods = report_text.format_cross_validation_methods(
        table,
        target,
        experiment.scale,
        measure=MEASURES[experiment.scale],
        is_edgewise=isinstance(next(iter(models.values())), ImagingModel),
        scored_count=len(scores),
        fold_count=len(experiment.held_out_folds),
        family_count=count_families(experiment.families),
    )
    seconds = time.perf_counter() - start_time
    return Comparison(
        table=table,
        measure=MEASURES[experiment.scale],
        diagnosis=Diagnosis((build_fits_check(failed_names),)),
        models={
            name: report_text.format_model_description(type(model).__name__, model.describe())
            for name, model in models.items()
        },
        finding=report_text.format_cross_validation_summary(
            table, experiment.baseline_names.get(COVARIATE_BASELINE)
        ),
        methods=methods,
        footer=f"bayesnet {version('bayesnet')}, seed {run.seed}, in {seconds:.1f} s.",
        errors=errors,
    )


def _build_job(models: dict[str, Model], fold_count: int) -> Job:
    """Describe the run for its progress output, checkpoint and cost estimate."""
    fit_costs = [model.cost(model._fastest_method, Sampling()) for model in models.values()]
    # The factor of 2 allows for the baselines.
    costs = [
        cost.repeat_concurrently(2 * fold_count, 1 - 1 / fold_count) for cost in fit_costs if cost
    ]

    def get_inputs() -> dict[str, object]:
        model_inputs = {name: model.inputs() for name, model in models.items()}
        return {"models": model_inputs, "folds": fold_count}

    title = f"Cross-validating {format_examples(models)} in {fold_count} folds"
    return Job(title, get_inputs, Cost.from_concurrent_jobs(costs) if costs else None)


def _build_experiment(
    models: dict[str, Model], fold_count: int, rng: np.random.Generator
) -> Experiment:
    """Align the models' subjects, add the first model's baselines, and draw the folds."""
    plans = {name: model.held_out() for name, model in models.items()}
    first_name, first_plan = next(iter(plans.items()))
    indices = {
        name: plan.target.match_subjects(first_plan.target, (name, first_name))
        for name, plan in plans.items()
    }
    scales = {plan.target.scale for plan in plans.values()}
    # Models on different scales are compared by squared error.
    scale: OutcomeScale = scales.pop() if len(scales) == 1 else "continuous"

    families = merge_families([plan.families[indices[name]] for name, plan in plans.items()])
    designs = [plan.full_rank_columns[indices[name]] for name, plan in plans.items()]
    folds = draw_folds(first_plan.target, families, designs, fold_count, rng)

    candidates = {name: Candidate(plan.score_fold, indices[name]) for name, plan in plans.items()}
    baseline_names = {}
    for key, score_fold in first_plan.baselines.items():
        name = key
        while name in candidates:
            name += " (baseline)"
        baseline_names[key] = name
        candidates[name] = Candidate(score_fold, indices[first_name])
    return Experiment(first_plan.target, scale, families, folds, candidates, baseline_names)


def _score_candidates(experiment: Experiment, run: Run) -> tuple[pd.DataFrame, list[str]]:
    """Fit and score every candidate in every fold.

    Returns:
        One column of scores per candidate, indexed by the subjects that all of them scored; and
        the names of the candidates that failed their diagnostics in any fold.
    """

    def run_task(task: tuple[str, int]) -> tuple[Float64Array, bool]:
        name, fold = task
        fit_statuses: list[bool] = []
        fold_run = replace(run.spawn_child(streams.REFITS, fold), fit_statuses=fit_statuses)
        fold_scores = _score_fold(experiment, name, fold, fold_run)
        return fold_scores, all(fit_statuses)

    names = list(experiment.candidates)
    tasks = [(name, fold) for name in names for fold in experiment.held_out_folds]
    task_scores, statuses = zip(*run.map_tasks(run_task, tasks, "Folds"), strict=True)
    scores_by_fold = np.reshape(task_scores, (len(names), -1, experiment.folds.size))
    # A subject has a score in one fold and NaN in the others, which `fmax` ignores.
    scores = pd.DataFrame(np.fmax.reduce(scores_by_fold, axis=1).T, columns=names).dropna()
    if scores.empty:
        raise InputError(
            f"None of the {len(experiment.held_out_folds)} folds could be scored. "
            "Reduce `folds`, so that each has events."
        )
    failed_names = [name for (name, _), ok in zip(tasks, statuses, strict=True) if not ok]
    return scores, list(dict.fromkeys(failed_names))


def _score_fold(experiment: Experiment, name: str, fold: int, run: Run) -> Float64Array:
    """Return one candidate's score for each subject, or NaN for those outside `fold`."""
    score_fold, subject_indices = experiment.candidates[name]
    is_training = np.empty(experiment.folds.size, bool)
    is_training[subject_indices] = experiment.folds != fold
    try:
        return score_fold(is_training, experiment.scale, run)[subject_indices]
    except InputError as error:
        raise type(error)(f"{name!r} cannot be fitted without fold {fold + 1}: {error}") from error


def _rank_candidates(experiment: Experiment, scores: pd.DataFrame) -> pd.DataFrame:
    """Return the mean scores, the best first, with their paired differences from the best."""
    is_survival = experiment.scale == "survival"
    # Concordance is computed per fold, not per subject, and larger values are better.
    clusters = (experiment.folds if is_survival else experiment.families)[scores.index]
    means = scores.mean().sort_values(ascending=not is_survival, kind="stable")
    differences = scores.sub(scores[means.index[0]], axis=0)
    columns = {
        MEASURES[experiment.scale]: means,
        "se": _compute_standard_errors(scores, clusters),
        "difference": differences.mean(),
        "difference_se": _compute_standard_errors(differences, clusters),
        "baseline": means.index.isin(list(experiment.baseline_names.values())),
    }
    return pd.DataFrame(columns, means.index).rename_axis("model")


def _compute_standard_errors(values: pd.DataFrame, clusters: IndexArray) -> pd.Series:
    """Return the cluster-robust standard error of each column's mean; NaN for one cluster."""
    cluster_count = np.unique(clusters).size
    correction = cluster_count / (cluster_count - 1) if cluster_count > 1 else np.nan
    variances = compute_cluster_variance((values - values.mean()).to_numpy(), clusters)
    return pd.Series(np.sqrt(correction * variances) / len(values), values.columns)
