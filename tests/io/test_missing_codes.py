import numpy as np
import pytest

from bayesnet.io.missing_codes import find_missing_dosages, find_missing_phenotypes


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 1.5, np.nan, -9], [3]),
        ([0, -127, 2, -1], [1, 3]),
        ([-1, 0, 1], []),
        ([-9, 0, 3], []),
        ([-9, -2, 2], []),
    ],
)
def test_find_missing_dosages_marks_codes_only_among_dosages(values, expected):
    assert np.flatnonzero(find_missing_dosages(np.array(values))).tolist() == expected


def test_find_missing_dosages_ignores_minus_one_if_plink_only():
    assert not find_missing_dosages(np.array([-1, 0, 2, -9]), plink_only=True).any()


@pytest.mark.parametrize(
    ("values", "expected"), [([-9, 30, np.nan, -3], [0]), ([-9, -8.5, 4], []), ([-9, -10], [])]
)
def test_find_missing_phenotypes_ignores_minus_nine_near_other_values(values, expected):
    assert np.flatnonzero(find_missing_phenotypes(np.array(values))).tolist() == expected
