"""Prediction targets, losses, and the interface between a model and cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.data.cohort.subject_ids import normalize_id
from bayesnet.errors import InputError, format_examples
from bayesnet.runtime.context import Run
from bayesnet.stats.families import FAMILIES

type OutcomeScale = Literal["continuous", "binary", "count", "survival"]
# Maps a training mask to each subject's test loss or, for survival, to the concordance of the test
# set. Both arrays have shape (subject_count,), and the result is NaN for training subjects.
type FoldScorer = Callable[[BoolArray, OutcomeScale, Run], Float64Array]

MIN_PREDICTED_MEAN = 1e-3  # of a count or probability, so that no deviance is infinite

# Keys of `CrossValidationPlan.baselines`.
COVARIATE_BASELINE = "covariates only"
NO_GRAPH_BASELINE = "no graph"


@dataclass(frozen=True)
class PredictionTarget:
    """The outcome that a model predicts. Models are comparable only if their targets match.

    Attributes:
        ids: The subject IDs.
        values: The outcome, or checksums that identify it, shape (subject_count, value_count).
        name: The outcome's name, for messages.
        transform: The transform of the outcome, if any.
        scale: Determines the loss function.
    """

    ids: pd.Index
    values: Float64Array
    name: str
    transform: str | None
    scale: OutcomeScale

    def match_subjects(self, other: "PredictionTarget", names: tuple[str, str]) -> IndexArray:
        """Return the index in this target of each subject of `other`, shape (subject_count,).

        Args:
            other: The target of another model.
            names: The names of this model and of the other, for messages.

        Raises:
            InputError: If the transforms, subjects or outcome values differ.
        """
        keys, other_keys = (pd.Index(map(normalize_id, target.ids)) for target in (self, other))
        model_names = f"{names[0]!r} and {names[1]!r}"
        if self.transform != other.transform:
            raise InputError(
                f"{model_names} have different transforms ({self.transform or 'none'} and "
                f"{other.transform or 'none'}), so their errors are on different scales."
            )
        unmatched_ids = self.ids[~keys.isin(other_keys)].append(other.ids[~other_keys.isin(keys)])
        if len(unmatched_ids):
            raise InputError(
                f"{model_names} have different subjects: {len(unmatched_ids):,} are in only one, "
                f"such as {format_examples(unmatched_ids, 3)}. Pass both a table of the same "
                "subjects, with complete values."
            )
        indices = keys.get_indexer(other_keys)
        if self.values.shape != other.values.shape or not np.allclose(
            self.values[indices], other.values, 1e-5, 1e-6 * np.abs(other.values).mean(axis=0)
        ):
            raise InputError(
                f"{model_names} have different outcomes ({self.name}; {other.name}): the values "
                "of the same subjects differ, as with other columns, units, visits, nodes or "
                "strata."
            )
        return indices


@dataclass(frozen=True)
class CrossValidationPlan:
    """What cross-validation requires of a model. Subjects are in the order of `target`.

    Attributes:
        target: The predicted outcome.
        families: The family index, shape (subject_count,). A family is never split across folds.
        full_rank_columns: The covariates and any strata, which must have full rank in each
            training set, shape (subject_count, column_count).
        score_fold: Fits the model to a training set, and scores it on the other subjects.
        baselines: The same function for each baseline model, by name.
    """

    target: PredictionTarget
    families: IndexArray
    full_rank_columns: Float64Array
    score_fold: FoldScorer
    baselines: dict[str, FoldScorer]


def get_outcome_scale(family: str) -> OutcomeScale:
    """Return the scale of `family`. Densities on different scales are not comparable."""
    if family == "gaussian":
        return "continuous"
    return "binary" if family == "binomial" else "count"


def compute_losses(scale: OutcomeScale, y: Float64Array, mean: Float64Array) -> Float64Array:
    """Compute the squared error or the deviance of each prediction.

    Args:
        scale: Selects the loss. Counts use the Poisson deviance, which has no dispersion.
        y: The observed values, of any shape.
        mean: The predicted means, with the shape of `y`.

    Returns:
        The losses, with the shape of `y`.
    """
    if scale == "continuous":
        return (y - mean) ** 2
    if scale == "count":
        return FAMILIES["poisson"].compute_deviance(y, np.log(mean.clip(MIN_PREDICTED_MEAN)), None)
    probability = mean.clip(MIN_PREDICTED_MEAN, 1 - MIN_PREDICTED_MEAN)
    return -2 * (y * np.log(probability) + (1 - y) * np.log1p(-probability))
