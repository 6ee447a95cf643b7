from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

from bayesnet.genetics.association import run_permutation_null, run_scan
from bayesnet.genetics.operator import BLOCK_SIZE, GenotypeOperator
from bayesnet.genetics.reader import ArrayReader
from bayesnet.runtime.context import Run
from bayesnet.runtime.threads import use_cores

SAMPLE_COUNT = 80
CALLS = np.random.default_rng(0).binomial(2, 0.4, (2 * BLOCK_SIZE + 7, SAMPLE_COUNT))
OUTCOME = np.random.default_rng(1).normal(size=SAMPLE_COUNT)
OPERATOR = GenotypeOperator(
    ArrayReader(CALLS.astype(np.int8)), np.full((SAMPLE_COUNT, 1), SAMPLE_COUNT**-0.5)
)


@dataclass(frozen=True)
class CorrelationTest:
    direction: np.ndarray

    def score_block(self, block):
        return {"r": block.multiply_matrix(self.direction)}

    def score_null_block(self, x):
        return x @ self.direction


CORRELATION_TEST = CorrelationTest((stats.zscore(OUTCOME) / SAMPLE_COUNT**0.5).astype(np.float32))


@pytest.mark.parametrize("indices", [None, np.arange(len(CALLS))[:100:-1], np.array([3])])
def test_scan_matches_pearson_correlations_in_the_requested_order(indices):
    with use_cores(2):
        result = run_scan(CORRELATION_TEST, OPERATOR, Run(0), "", indices)
    calls = CALLS if indices is None else CALLS[indices]
    expected = stats.pearsonr(calls, OUTCOME, axis=1).statistic
    np.testing.assert_allclose(result.statistics["r"], expected, atol=1e-6)
    np.testing.assert_allclose(result.mean_dosages, calls.mean(axis=1))
    np.testing.assert_array_equal(CALLS[result.variant_indices], calls)


def test_permutation_null_has_the_exact_variance_and_ignores_the_core_count():
    run = Run(0)
    x = OPERATOR.read_spaced_block().x

    def draw_block(key):
        return run.make_rng(key).permuted(x, axis=1)

    nulls = []
    for core_count in (1, 2):
        with use_cores(core_count):
            nulls.append(
                np.hstack(run_permutation_null(CORRELATION_TEST, draw_block, range(20), run))
            )
    np.testing.assert_array_equal(*nulls)
    standard_error = np.sqrt(2 / nulls[0].size)
    assert abs(nulls[0].var() * (SAMPLE_COUNT - 1) - 1) < 4 * standard_error
