"""The precomputed weights of the score test give the cluster-robust variance."""

import numpy as np
from numpy.testing import assert_allclose

import bayesnet as bn
from bayesnet.blnr.inference.score_test import BlockScoreTest
from bayesnet.stats.relatedness import compute_cluster_variance
from tests.support.blnr_studies import FULL_MODEL_OPTIONS, make_unbalanced_study


def test_score_covariances_are_cluster_robust():
    connectomes, table, partition = make_unbalanced_study()
    engine = bn.BLNR(connectomes, table, blocks=partition, **FULL_MODEL_OPTIONS)._build_engine()
    families = engine.cohort.families
    basis = np.full((families.size, 1), families.size**-0.5)
    null_model = engine._fit_null_model(engine.partition_request)
    test = BlockScoreTest.from_null_model(null_model, basis, robust=False)
    x = np.random.default_rng(0).standard_normal((1, families.size), np.float32)

    level_variance, covariance, slope_variance = test.compute_covariances(x).reshape(-1, 3).T
    level_scores, slope_scores = test.score_weights[:, ::2] * x.T, test.score_weights[:, 1::2] * x.T
    for actual, scores in [
        (level_variance, level_scores),
        (slope_variance, slope_scores),
        (level_variance + 2 * covariance + slope_variance, level_scores + slope_scores),
    ]:
        assert_allclose(actual, compute_cluster_variance(scores, families), rtol=1e-4)
