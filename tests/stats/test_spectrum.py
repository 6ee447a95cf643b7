"""The spectrum of a residual, against the singular value decomposition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesnet.stats import linalg, spectrum
from bayesnet.stats.spectrum import Spectrum


@pytest.mark.parametrize("shape", [(20, 45), (45, 20)])
def test_spectrum_matches_svd(shape):
    residual = np.random.default_rng(2).normal(size=shape)
    left, singular, _ = np.linalg.svd(residual)
    actual = Spectrum.from_residual(residual, 20)
    assert_allclose([*actual.values, actual.median], [*singular[:10] ** 2, np.median(singular**2)])
    assert_allclose(np.abs(actual.compute_left_vectors()), np.abs(left[:, :10]), atol=1e-8)


@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
def test_tiled_spectrum_matches_svd(shape, monkeypatch):
    residual = np.random.default_rng(0).normal(size=shape)
    monkeypatch.setattr(spectrum, "MAX_EXACT_SIZE", 10)
    monkeypatch.setattr(linalg, "TILE_SIZE", 7)
    actual = Spectrum.from_residual(residual, 40)
    left, values, _ = np.linalg.svd(residual, full_matrices=False)
    assert_allclose(actual.values, values[:20] ** 2, rtol=1e-4)
    assert_allclose(np.abs(left[:, :20].T @ actual.compute_left_vectors()), np.eye(20), atol=2e-3)


@pytest.mark.parametrize("factor_count", [0, 12, 200])
def test_krylov_spectrum_has_the_factors_of_the_exact_one(factor_count, monkeypatch):
    rng = np.random.default_rng(factor_count)
    values = rng.normal(size=(2500, 1600))
    values += rng.normal(size=(2500, factor_count)) @ rng.normal(0, 0.1, (factor_count, 1600))
    actual = Spectrum.from_residual(values, 1600)
    monkeypatch.setattr(spectrum, "MAX_EXACT_SIZE", 1600)
    expected = Spectrum.from_residual(values, 1600)
    assert actual.count_factors(*values.shape) == expected.count_factors(*values.shape)
    assert expected.count_factors(*values.shape) == factor_count
    assert (actual.values.size < expected.values.size / 2) == (factor_count < 200)
    assert_allclose(actual.median, expected.median, rtol=0.02)
    assert_allclose(actual.values[:factor_count], expected.values[:factor_count], 1e-3)
