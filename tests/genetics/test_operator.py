import numpy as np
import pandas as pd
import pytest

from bayesnet.genetics import operator as operator_module
from bayesnet.genetics.operator import BLOCK_SIZE, CandidateSet, GenotypeOperator, center_dosages
from bayesnet.genetics.reader import ArrayReader

VARIANT_COUNT, SAMPLE_COUNT = BLOCK_SIZE + 90, 60
UNTESTABLE_COUNT = 3


@pytest.fixture(scope="module")
def study():
    """An operator, its dosages, and their float64 residuals by weighted least squares."""
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, 0.3, (VARIANT_COUNT, SAMPLE_COUNT)).astype(np.int8)
    calls[rng.random(calls.shape) < 0.05] = -1
    site = np.arange(SAMPLE_COUNT) % 2
    calls[0], calls[1], calls[2] = 2, -1, site  # constant, never called, and a covariate
    weights = rng.uniform(0.5, 2, SAMPLE_COUNT)
    design = np.column_stack([np.ones(SAMPLE_COUNT), site, rng.normal(size=SAMPLE_COUNT)])
    design *= weights[:, None]
    dosages = pd.DataFrame(np.where(calls < 0, np.nan, calls).T)
    weighted = dosages.fillna(dosages.mean()).fillna(0).to_numpy() * weights[:, None]
    residuals = (weighted - design @ np.linalg.lstsq(design, weighted)[0]).T
    residuals[:UNTESTABLE_COUNT] = 0
    operator = GenotypeOperator(ArrayReader(calls), np.linalg.qr(design)[0], weights)
    return operator, dosages, residuals


def test_dense_block_matches_float64_least_squares(study):
    operator, dosages, residuals = study
    block = operator.read_dense_block(np.arange(VARIANT_COUNT))
    np.testing.assert_allclose(block.x * block.norms[:, None], residuals, atol=1e-5)
    np.testing.assert_allclose(block.norms, np.linalg.norm(residuals, axis=1), rtol=1e-5)
    np.testing.assert_allclose(block.mean_dosages, dosages.mean().fillna(0))
    np.testing.assert_array_equal(block.call_counts, dosages.count())
    assert not block.x[:UNTESTABLE_COUNT].any()


def test_products_match_float64(study):
    operator, _, residuals = study
    x = residuals / np.linalg.norm(residuals, axis=1, keepdims=True).clip(1e-300)
    matrix = np.random.default_rng(1).normal(size=(SAMPLE_COUNT, 4)).astype(np.float32)
    indices = np.arange(VARIANT_COUNT)[::-1]
    np.testing.assert_allclose(
        operator.multiply_matrix(indices, matrix), x[indices] @ matrix, atol=1e-5
    )
    squared = operator.read_dense_block(indices).multiply_squared(matrix)
    np.testing.assert_allclose(squared, x[indices] ** 2 @ matrix, atol=1e-5)
    np.testing.assert_allclose(operator.compute_gram_matrix(), x.T @ x, atol=1e-4)


def test_candidate_set_gives_the_same_blocks_with_and_without_caching(study, monkeypatch):
    operator = study[0]
    indices = np.arange(5, VARIANT_COUNT)
    cached = CandidateSet(operator, indices)
    monkeypatch.setattr(operator_module, "MAX_RESIDENT_VALUES", 0)
    streamed = CandidateSet(operator, indices)
    for _ in range(2):
        np.testing.assert_array_equal(np.hstack([b.variant_indices for b in streamed]), indices)
        for actual, expected in zip(streamed, cached, strict=True):
            np.testing.assert_array_equal(actual.x, expected.x)


def test_centering_imputes_the_sample_mean_or_a_provided_mean(study):
    dosages = study[1]
    expected = (dosages - dosages.mean()).fillna(0).T
    np.testing.assert_allclose(center_dosages(dosages.to_numpy().T), expected, atol=1e-12)
    centered = center_dosages(dosages.to_numpy().T, np.ones(VARIANT_COUNT))
    np.testing.assert_array_equal(centered, (dosages - 1).fillna(0).T)
