"""Covariate bases and residuals, against least squares."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from bayesnet.stats import linalg, projection
from bayesnet.stats.projection import (
    compute_design_basis,
    compute_ols_residual,
    compute_orthonormal_basis,
    compute_weighted_basis,
    residualize_in_place,
)

DESIGN = sm.add_constant(np.random.default_rng(0).normal(size=(30, 3)))
VALUES = np.random.default_rng(1).normal(size=(30, 11))
RESIDUAL = VALUES - DESIGN @ np.linalg.lstsq(DESIGN, VALUES)[0]


def test_design_basis_ignores_units_origins_and_redundant_columns():
    rescaled = DESIGN * [1, 1e-12, 1e9, 1] + [0, 0, 0, 1e6]
    redundant = np.column_stack([np.full(30, 0.1), np.zeros(30), DESIGN[:, 1] - DESIGN[:, 2]])
    basis = compute_design_basis(np.hstack([rescaled, redundant]))
    assert_allclose(basis.T @ basis, np.eye(4), atol=1e-8)
    assert_allclose(basis[:, 0], 30**-0.5)
    assert_allclose(compute_ols_residual(VALUES, basis), RESIDUAL, atol=1e-8)


def test_intercept_only_design_centers_values():
    basis = compute_design_basis(DESIGN[:, :1])
    assert_allclose(compute_ols_residual(VALUES, basis), VALUES - VALUES.mean(axis=0))


@pytest.mark.parametrize(("normalize", "expected_rank"), [(True, 4), (False, 3)])
def test_tiny_column_counts_toward_rank_only_if_normalized(normalize, expected_rank):
    columns = np.column_stack([DESIGN * [1, 1, 1, 1e-15], np.zeros(30)])
    assert compute_orthonormal_basis(columns, normalize=normalize).shape == (30, expected_rank)


def test_weighted_basis_gives_weighted_least_squares_residual():
    weights, y = np.linspace(0.1, 2, 30), VALUES[:, 0]
    basis = compute_weighted_basis(compute_design_basis(DESIGN), weights)
    assert_allclose(
        compute_ols_residual(weights * y, basis), sm.WLS(y, DESIGN, weights**2).fit().wresid
    )


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_residuals_match_least_squares_in_every_layout(axis, order, dtype, monkeypatch):
    for module in (linalg, projection):
        monkeypatch.setattr(module, "MAX_TEMPORARY_VALUES", 4 * 30)
    basis, expected = compute_design_basis(DESIGN), np.moveaxis(RESIDUAL, 0, axis)
    original = np.moveaxis(VALUES, 0, axis).astype(dtype)
    values, tolerance = original.copy(order), 100 * np.finfo(dtype).eps
    assert_allclose(compute_ols_residual(values, basis, axis), expected, atol=tolerance)
    assert_array_equal(values, original)
    assert residualize_in_place(values, basis, axis) is values
    assert_allclose(values, expected, atol=tolerance)
