"""Tiled products and the Krylov eigensolver, against dense NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesnet.stats import linalg


def test_tiled_products_match_matmul(monkeypatch):
    monkeypatch.setattr(linalg, "TILE_SIZE", 7)
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(20, 9)), rng.normal(size=(9, 16))
    assert_allclose(linalg.multiply_in_threads(left, right), left @ right)
    assert_allclose(linalg.compute_gram_matrix(left), left @ left.T)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_krylov_eigenpairs_match_constructed_matrix(dtype):
    rng = np.random.default_rng(0)
    vectors = np.linalg.qr(rng.normal(size=(200, 200)))[0]
    values = np.r_[30, 20, 10, rng.random(197)]
    matrix = vectors * values @ vectors.T
    start = rng.normal(size=(200, 8)).astype(dtype)
    actual = linalg.estimate_leading_eigenpairs(lambda block: matrix @ block, start, 6, 3)
    assert actual.vectors.dtype == dtype
    assert_allclose(actual.values, values[:3], rtol=1e-5)
    assert_allclose(np.abs(vectors[:, :3].T @ actual.vectors), np.eye(3), atol=1e-4)
    assert_allclose(actual.probe @ (actual.probe.T @ start), start, atol=1e-4)
    assert_allclose(actual.probe_image, matrix @ actual.probe, atol=1e-4)
