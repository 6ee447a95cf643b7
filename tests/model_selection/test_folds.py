"""Folds that are shared by several models."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayesnet.core.cross_validation import PredictionTarget
from bayesnet.errors import InputError
from bayesnet.model_selection.folds import ALWAYS_TRAINING, draw_folds, merge_families

SUBJECTS = np.arange(30)


def draw_survival_folds(subjects, fold_count=3):
    """Subjects are in pairs; every fifth has an event; subject 1 is the only one at its site."""
    values = np.column_stack([np.zeros(30), np.ones(30), subjects % 5 == 0])
    target = PredictionTarget(pd.Index(subjects.astype(str)), values, "onset", None, "survival")
    design = np.column_stack([np.ones(30), subjects == 1])
    families = merge_families([subjects // 2])
    return draw_folds(target, families, [design], fold_count, np.random.default_rng(0))


def test_families_of_different_models_merge_transitively():
    families = merge_families([np.array([7, 7, 3, 4, 5]), np.array([0, 1, 1, 2, 3])])
    assert_array_equal(pd.factorize(families)[0], [0, 0, 0, 1, 2])


def test_family_with_unique_covariate_level_is_never_held_out():
    folds = draw_survival_folds(SUBJECTS)
    assert_array_equal(np.flatnonzero(folds == ALWAYS_TRAINING), [0, 1])
    assert_array_equal(folds[::2], folds[1::2])
    assert sorted(np.bincount(folds[5::5])) == [1, 2, 2]


def test_folds_do_not_depend_on_subject_order():
    order = np.random.default_rng(1).permutation(30)
    assert_array_equal(draw_survival_folds(order), draw_survival_folds(SUBJECTS)[order])


def test_more_folds_than_families_are_rejected():
    with pytest.raises(InputError, match="16 folds .* there are 15"):
        draw_survival_folds(SUBJECTS, 16)
