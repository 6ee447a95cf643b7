"""Connectome summaries and exploratory figures of the papers, against direct calculations."""

import numpy as np
import pytest

import bayesnet as bn
from bayesnet import plotting
from bayesnet.plotting.style import ACCENT
from tests.support.figures import get_texts

pytestmark = pytest.mark.usefixtures("close_figures")


@pytest.fixture(scope="module")
def connectomes():
    rng = np.random.default_rng(0)
    edges = rng.poisson(np.arange(10.0), (12, 10)).astype(float)
    edges[rng.random(edges.shape) < 0.1] = np.nan
    subjects, visits = np.repeat(list("abcdef"), 2), [1, 2] * 6
    return bn.Connectomes.from_edges(edges, subjects=subjects, visits=visits, nodes=list("VWXYZ"))


def test_matrix_and_edge_summary_match_numpy(connectomes, monkeypatch):
    monkeypatch.setattr("bayesnet.runtime.memmap.CHUNK_VALUES", 40)
    stack = connectomes.to_numpy()
    np.testing.assert_array_equal(connectomes.matrix("b", 2), stack[3])
    expected = {
        "mean": np.nanmean(stack, axis=0),
        "variance": np.nanvar(stack, axis=0, ddof=1),
        "sd": np.nanstd(stack, axis=0, ddof=1),
        "presence": (stack > 0).sum(axis=0) / np.isfinite(stack).sum(axis=0),
    }
    for statistic, values in expected.items():
        np.testing.assert_allclose(connectomes.edge_summary(statistic), values)
    for arguments, message in (("b",), "2 scans"), (("b", 3), "visit 3"), (("z",), "subject 'z'"):
        with pytest.raises(bn.InputError, match=message):
            connectomes.matrix(*arguments)


def test_exploratory_plots_show_edge_summaries(connectomes):
    mean = connectomes.edge_summary()
    ax = plotting.plot_matrix(mean)
    assert get_texts(ax.get_yticklabels()) == list("VWXYZ")
    assert ax.images[0].get_clim() == (0, mean.max(axis=None))
    assert plotting.plot_matrix(-mean).images[0].get_clim()[0] == -mean.max(axis=None)
    assert len(plotting.plot_circle(mean > 0).collections[0].get_paths()) == 9

    ax = plotting.plot_distributions(connectomes)
    stack = connectomes.to_numpy()
    medians = [line.get_xdata()[0] for line in ax.lines if line.get_color() == ACCENT]
    endpoints = [
        connectomes.nodes.get_indexer(name.split(" – ")) for name in get_texts(ax.get_yticklabels())
    ]
    assert medians == [np.nanmedian(stack[:, a, b]) for a, b in endpoints] and len(medians) == 9
