"""The tables and figures of the BLNR paper, against direct calculations."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from bayesnet.blnr.simulate import simulate_study
from tests.support.figures import get_texts

LOBES = pd.Series(["front", "back", "side"] * 4, np.arange(12).astype(str))

pytestmark = pytest.mark.usefixtures("close_figures")


@pytest.fixture(scope="module")
def fit_and_connectomes():
    """A fit in which the exposure raises block 1's edges at time 2, and not at time 0."""
    truth = simulate_study(
        n_people=100, n_nodes=12, n_blocks=3, times=(0, 1, 2), zero_fraction=1, seed=0
    )
    is_in_block = (truth.partition == 1).to_numpy()
    interaction = (truth.data.snp * truth.data.time).to_numpy()[:, None, None] * np.outer(
        is_in_block, is_in_block
    )
    weights = truth.connectomes.to_numpy() + 3 * interaction
    connectomes = bn.Connectomes(weights, subjects=truth.data.subject, visits=truth.data.visit)
    options = {"exposure": "snp", "time": "time", "blocks": truth.partition, "heredity": False}
    return bn.BLNR(connectomes, truth.data, **options).fit("map", seed=1, quiet=True), connectomes


def test_edge_and_network_effects_match_true_effects(fit_and_connectomes):
    fit = fit_and_connectomes[0]
    is_in_block = (fit.partition == 1).to_numpy()
    effects = fit.edge_effects(time=2)
    is_affected = np.outer(is_in_block, is_in_block) & ~np.eye(12, dtype=bool)
    np.testing.assert_allclose(effects, 6 * is_affected, rtol=0.15)
    np.testing.assert_allclose(fit.edge_effects("interaction"), 3 * is_affected, rtol=0.15)
    assert not fit.edge_effects(time=0).any(axis=None)
    table = fit.network_effects(LOBES[::-1], time=2)
    for a, b in product(table.index, repeat=2):
        pairs = product(LOBES.index[a == LOBES], LOBES.index[b == LOBES])
        expected = [effects.loc[v, w] for v, w in pairs if v != w]
        assert table.loc[a, b] == pytest.approx(np.mean(expected))
    ax = fit.plot_circle(time=2, networks=LOBES)
    assert len(ax.lines) == 3 + np.count_nonzero(np.triu(table))
    assert set(get_texts(ax.texts)) == set(LOBES)
    with pytest.raises(bn.InputError, match="Pass either `term`"):
        fit.edge_effects("time", 2)


def test_agreement_and_overlap_match_pair_counts(fit_and_connectomes):
    fit = fit_and_connectomes[0]
    first, second = (
        np.array([a == b for a, b in combinations(labels, 2)]) for labels in (fit.partition, LOBES)
    )
    # The adjusted Rand index equals Cohen's kappa over pairs of nodes.
    expected_agreement = first.mean() * second.mean() + (~first).mean() * (~second).mean()
    kappa = (np.mean(first == second) - expected_agreement) / (1 - expected_agreement)
    assert fit.agreement(LOBES.sort_values()) == pytest.approx(kappa)
    assert fit.agreement(fit) == 1
    max_overlaps = [LOBES[fit.partition == block].value_counts().max() for block in fit.blocks]
    sizes = [np.sum(fit.partition == block) for block in fit.blocks]
    assert [bar.get_width() for bar in fit.plot_overlap(LOBES).patches] == sizes + max_overlaps


def test_brain_plot_applies_thresholds(fit_and_connectomes, monkeypatch):
    monkeypatch.setattr("bayesnet.plotting.brain.draw_glass_brain", lambda values, *_: values)
    fit, connectomes = fit_and_connectomes
    atlas = pd.DataFrame(0.0, ["n" + node for node in LOBES.index], list("xyz"))
    is_in_block = (fit.partition == 1).to_numpy()
    mean = connectomes.to_numpy().mean(axis=0)
    threshold = np.quantile(mean[is_in_block][:, is_in_block], 0.6) + 1e-3
    expected = mean * np.outer(is_in_block, is_in_block) * (np.abs(mean) > threshold)
    actual = fit.plot_brain(atlas=atlas, time=2, least_effect=4, least_mean=threshold)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
    assert expected.any() and not fit.plot_brain(atlas=atlas, time=2, least_effect=8).any()
