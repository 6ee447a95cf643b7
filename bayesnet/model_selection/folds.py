"""One assignment of subjects to folds that is valid for several models."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.core.cross_validation import PredictionTarget
from bayesnet.data.cohort.pedigree import merge_related_families
from bayesnet.data.cohort.subject_ids import normalize_id
from bayesnet.errors import InputError
from bayesnet.stats.projection import compute_orthonormal_basis
from bayesnet.stats.relatedness import assign_folds, count_families

ALWAYS_TRAINING = -1  # the fold index of a subject who is never held out
EVENT_COLUMN = 2  # of a survival target's values
# A direction of the design is unidentified if less of its squared norm is in the training rows.
MIN_TRAINING_FRACTION = 1e-10
MAX_UNIDENTIFIED_NORM = 1e-4  # of a held-out subject's row, along those directions


def merge_families(model_families: Sequence[IndexArray]) -> IndexArray:
    """Merge family labels, so that two subjects are related if they are in any model.

    Args:
        model_families: Each model's family labels, shape (subject_count,), in one subject order.

    Returns:
        Consecutive family indices from 0, shape (subject_count,).
    """
    families = subjects = np.arange(len(model_families[0]))
    for labels in model_families:
        _, first_members, family_indices = np.unique(labels, return_index=True, return_inverse=True)
        families = merge_related_families(families, subjects, first_members[family_indices])
    return families


def draw_folds(
    target: PredictionTarget,
    families: IndexArray,
    designs: Sequence[Float64Array],
    fold_count: int,
    rng: np.random.Generator,
) -> IndexArray:
    """Assign entire families to folds at random, independently of the order of the subjects.

    Args:
        target: The subjects' IDs and outcome. Survival events are balanced over the folds.
        families: Consecutive family indices from 0, shape (subject_count,).
        designs: Each model's columns that training must identify, shape (subject_count, any).
        fold_count: The number of folds.
        rng: Source of the order of the families.

    Returns:
        Each subject's fold index, shape (subject_count,). It is `ALWAYS_TRAINING` for the family of
        a subject who cannot be predicted from the other folds, such as the only one from a site.
    """
    family_count = count_families(families)
    if family_count < fold_count:
        raise InputError(
            f"{fold_count} folds require at least {fold_count} unrelated subjects or families, "
            f"but there are {family_count}. Reduce folds."
        )
    id_order = np.argsort([normalize_id(subject) for subject in target.ids], kind="stable")
    family_order = rng.permutation(pd.unique(families[id_order]))
    events = target.values[:, EVENT_COLUMN] if target.scale == "survival" else None
    folds = assign_folds(families, np.argsort(family_order), fold_count, events)
    for design in designs:
        basis = compute_orthonormal_basis(design)
        for fold in range(fold_count):
            is_unidentified = _find_unidentified_subjects(basis, folds != fold)
            folds[np.isin(families, families[is_unidentified])] = ALWAYS_TRAINING
    return folds


def _find_unidentified_subjects(basis: Float64Array, is_training: BoolArray) -> BoolArray:
    """Mark the rows of `basis` that are outside the span of the training rows."""
    fractions, directions = np.linalg.eigh(basis[is_training].T @ basis[is_training])
    unidentified = basis @ directions[:, fractions < MIN_TRAINING_FRACTION]
    return np.linalg.norm(unidentified, axis=1) > MAX_UNIDENTIFIED_NORM
