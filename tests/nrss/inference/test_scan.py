"""The scan's statistics against direct computation, and its tails against exact ones."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayesnet as bn
from bayesnet.core.run import start_run
from bayesnet.nrss.inference.scan import channels, statistics
from bayesnet.nrss.inference.scan.channel_statistics import compute_channel_statistics
from bayesnet.nrss.inference.scan.fixed_patterns import FixedPatterns
from bayesnet.nrss.inference.scan.permutation_null import (
    PermutationNull,
    PermutedPredictors,
)
from bayesnet.nrss.inference.scan.statistics import WhitenedResidual, count_effective_carriers
from bayesnet.nrss.inference.scan.tails import TailRequest, measure_tails
from bayesnet.stats import spectrum
from bayesnet.stats.graphs import compute_clique_edges, convert_to_matrices
from tests.support.effect_patterns import draw_pattern
from tests.support.nrss_studies import make_small_study

ROOT = Path(__file__).parents[3]


def score_edges(z):
    """The channel statistics of rows of edge z-scores, with all fixed patterns at 0."""
    node_count = len(convert_to_matrices(z[0]))
    count, edge_count = z.shape
    empty = np.zeros((0, edge_count), np.float32)
    pattern_count = node_count + 2
    layout = channels.FeatureLayout(
        node_count, 0, 0, 1, empty[:, 0].copy(), 4.0, empty[:, 0].copy(), empty
    )
    linear = np.hstack([np.zeros((count, pattern_count)), z], dtype=np.float32)
    quadratic = np.ones((count, 1 + pattern_count + node_count), np.float32)
    return compute_channel_statistics(linear, quadratic, layout, channels.ALL_CHANNELS)


def build_null(model):
    edge_data = model._build_edge_data()[0]
    features = WhitenedResidual.from_residual(edge_data, edge_data.edges).features
    x = edge_data.predictors.read_dense_block(np.arange(edge_data.predictors.variant_count)).x
    with start_run(0) as run:
        return features, PermutationNull.from_carriers(edge_data, count_effective_carriers(x), run)


def test_kernel_matches_direct_statistics_of_a_clique():
    u = np.zeros(37)
    u[[3, 8, 20, 21, 36]] = 3, -3, 3, 2.5, -3
    z = np.random.default_rng(0).normal(size=(1, 666)) - compute_clique_edges(u)
    actual = score_edges(z)[0]
    matrix = convert_to_matrices(z[0])

    def score_eigenvector(nodes):
        vector = np.zeros(37)
        vector[nodes] = np.linalg.eigh(matrix[np.ix_(nodes, nodes)])[1][:, 0]
        return (compute_clique_edges(vector) @ z[0]) ** 2 / np.sum(
            compute_clique_edges(vector) ** 2
        )

    expected = {
        channels.FIRST_CLIQUE: score_eigenvector(np.flatnonzero(u)),
        channels.EIGENVECTOR: score_eigenvector(np.arange(37)),
        channels.EDGE: np.max(z**2),
        channels.ROW_SUM: np.sum(matrix**2, axis=1).max(),
        channels.WHITENED_SUM: np.sum(z**2),
    }
    assert_allclose(actual[list(expected)], list(expected.values()), rtol=1e-3)


@pytest.mark.parametrize("node_count", [32, 37, 64])
def test_kernel_finds_a_biclique(node_count):
    rng = np.random.default_rng(1)
    pattern = draw_pattern("block", node_count, rng)
    z = rng.normal(size=(1, pattern.size)) - 3 * pattern
    actual = score_edges(z)[0, channels.FIRST_BICLIQUE]
    assert actual == pytest.approx((z[0] @ pattern) ** 2 / 64, rel=1e-4)


def test_kernel_finds_a_uniform_clique():
    rng = np.random.default_rng(1)
    pattern = draw_pattern("clique", 68, rng)
    z = rng.normal(size=(1, pattern.size)) - 2 * pattern
    actual = score_edges(z)[0, channels.UNIFORM_CLIQUE]
    assert actual == pytest.approx((z[0] @ pattern) ** 2 / 45, rel=1e-4)


def test_statistics_are_invariant_to_predictor_sign():
    z = np.random.default_rng(1).normal(size=(50, 435))
    assert_array_equal(score_edges(z), score_edges(-z))


def test_fixed_patterns_are_generalized_least_squares_scores():
    rng = np.random.default_rng(2)
    blocks = np.array([0, 0, 1, 1, 1, 0])
    loadings = rng.normal(0, 0.3, (2, 15)).astype(np.float32)
    y = rng.normal(size=(4, 15))
    covariance = loadings.T @ loadings + np.diag(1 - np.sum(loadings**2, axis=0))
    first, second = np.triu_indices(6, 1)
    indicators = [(first == node) | (second == node) for node in range(6)]
    indicators += [blocks[first] + blocks[second] == total for total in range(3)] + [first >= 0]
    actual = FixedPatterns.from_loadings(loadings, first >= 0, blocks).score_rows(y)
    assert_allclose(actual, y @ np.linalg.solve(covariance, np.transpose(indicators)), atol=1e-4)


def test_unwhitened_sum_matches_direct_sum_of_squares(monkeypatch):
    monkeypatch.setattr(statistics, "MIN_RETAINED_VARIANCE", 1)  # equal edge weights
    signs = np.random.default_rng(3).choice([-1.0, 1.0], (20, 45))
    edges = np.vstack([signs, -signs])  # centered, with rows of one norm and nothing to winsorize
    group = np.arange(40) % 2 * 1.0  # of constant square, so nothing is studentized
    model = bn.NRSS(bn.Connectomes.from_edges(edges), group, published=True)
    edge_data, _ = model._build_edge_data()
    x = edge_data.predictors.read_dense_block(np.array([0])).x
    features = WhitenedResidual.from_residual(edge_data, edge_data.edges).features
    actual = features.compute_statistics(x)[0, channels.UNWHITENED_SUM]
    assert actual == pytest.approx(np.sum((x @ edge_data.edges) ** 2) * 39 / 40, rel=1e-4)


def test_whitening_is_the_same_through_either_gram_matrix(monkeypatch):
    study = make_small_study(seed=1, subject_count=200, node_count=12)
    model = bn.NRSS(study.connectomes, study.genotypes, study.participants, covariates="age + sex")
    edge_data = model._build_edge_data()[0]

    def compute_statistics():
        features = WhitenedResidual.from_residual(edge_data, edge_data.edges).features
        return features.compute_statistics(edge_data.predictors.read_spaced_block().x)

    expected = compute_statistics()
    for module in (statistics, spectrum):
        monkeypatch.setattr(module, "is_tall", lambda _: False)
    assert_allclose(compute_statistics(), expected, rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("channel", [channels.NODE, channels.FIRST_CLIQUE])
def test_incremental_moves_match_a_full_product(model, channel):
    features, null = build_null(model)
    with start_run(0) as run:
        x = null.draw_block(max(null.source_variants), 0, run)[:20]
    particles = PermutedPredictors(null, features, channel, x)
    rng = np.random.default_rng(0)
    particles.move_particles(0.2, 0.0, 30, rng)
    moved = particles._values * particles._scales
    assert np.abs(np.corrcoef(moved.ravel(), x.ravel())[0, 1]) < 0.1
    assert_allclose(particles.statistics, features.compute_statistics(moved)[:, channel], rtol=1e-3)


def test_measured_tail_matches_the_hypergeometric_distribution_to_1e_12():
    """With a binary predictor and a binary pattern score, the permutation null is Fisher's test."""
    group = np.arange(200) % 2 * 1.0
    edges = np.random.default_rng(0).normal(size=(200, 15))
    features, null = build_null(bn.NRSS(bn.Connectomes.from_edges(edges), group, published=True))
    linear = features.linear.copy()
    quadratic = np.ones_like(features.quadratic)
    linear[:, features.pattern_columns.stop - 1] = np.where(np.arange(200) < 100, 1, -1)
    features = replace(features, linear=linear, quadratic=quadratic)
    overlaps = np.array([64, 68, 72, 75])
    squared_z = ((4 * overlaps - 200) ** 2 / 200).astype(np.float32)
    expected = np.log(2) + stats.hypergeom(200, 100, 100).logsf(overlaps - 1)
    assert expected[-1] < np.log(2e-12)
    with start_run(1) as run:
        direct = null.compute_statistics(features, 4096, run)
        request = TailRequest(*direct, channels.GLOBAL, squared_z[-1], 30)
        (tail,) = measure_tails(null, features, direct, [request], run).values()
    assert_allclose(tail.compute_log_p(squared_z), expected, atol=np.log(2))


def test_seed_changes_a_small_p_value_little():
    rng = np.random.default_rng(0)
    group = np.arange(150) % 2 * 1.0
    edges = rng.normal(size=(150, 276))
    edges += np.outer(group, 0.23 * draw_pattern("clique", 24, rng))
    model = bn.NRSS(bn.Connectomes.from_edges(edges), group)
    p_values = np.array([model.scan(seed, quiet=True)["p_value"].iloc[0] for seed in range(6)])
    assert p_values.min() > 1e-12 and p_values.max() < 1e-6
    assert np.log(p_values).std(ddof=1) < np.log(2)


@pytest.mark.slow
def test_compiling_and_cached_processes_give_identical_p_values(tmp_path):
    script = (
        "import bayesnet as bn;"
        "from tests.support.nrss_studies import make_small_study;"
        "study = make_small_study(seed=2, snp_count=4000);"
        "model = bn.NRSS(study.connectomes, study.genotypes, study.participants, covariates='age');"
        "print(model.scan(1, quiet=True)['p_value'].tolist())"
    )
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "cwd": ROOT}
    cold, warm = (subprocess.check_output([sys.executable, "-c", script], **options) for _ in "12")
    assert cold == warm
