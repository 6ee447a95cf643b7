"""The tables and figures of the NRSS paper, against direct calculations."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba

import bayesnet as bn
from bayesnet import plotting
from bayesnet.data.annotations import nearest_genes
from bayesnet.io.connectomes.wide_table import NODE_SEPARATORS
from bayesnet.nrss.inference.subsampling import Subsampler
from bayesnet.nrss.stability import Stability
from bayesnet.plotting.style import ACCENT, truncate_label
from bayesnet.stats.graphs import convert_to_edges
from tests.support.figures import get_texts
from tests.support.nrss_studies import make_small_study

pytestmark = pytest.mark.usefixtures("close_figures")


def make_adjacent_genes(snps):
    """Build a table with one gene 50 bases after each of `snps`."""
    start = snps["position"] + 50
    return snps[["chromosome"]].assign(start=start, end=start + 5, gene="G" + snps.index)


def test_pathway_loci_and_edge_counts_match_tables(fit):
    genes = make_adjacent_genes(fit.loci)
    leads = fit.loci.index[1:]
    members = [*("g" + leads), "absent"]
    assert list(fit.loci_near(genes, members, 50)) == list(leads) and len(leads) > 1
    assert fit.loci_near(genes, members, 49).empty
    assert fit.pathways(genes, {"set": members}, 50)["loci"].item() == len(leads)
    with pytest.raises(bn.InputError, match="None of 'absent'"):
        fit.loci_near(genes, ["absent"])

    counts = fit.edges[fit.edges.snp.isin(leads)].groupby(["node_a", "node_b"]).size()
    table = fit.edge_counts(leads)
    assert table.stack()[counts.index].tolist() == counts.tolist()
    assert table.sum(axis=None) == 2 * counts.sum()
    assert len(fit.plot_circle(leads).collections[0].get_paths()) == len(counts)


def test_circle_plot_breaks_ties_by_effect_size(fit, monkeypatch):
    monkeypatch.setattr("bayesnet.plotting.network.MAX_ARC_COUNT", 1)
    lead = fit.loci.index[0]
    largest = fit.effect(lead).abs().stack().idxmax()
    assert set(get_texts(fit.plot_circle([lead]).texts)) == {
        truncate_label(name) for name in largest
    }


def test_predictions_label_columns_by_edge(fit, study):
    a, b = fit.edges.loc[0, ["node_a", "node_b"]]
    first, second = study.connectomes.nodes.get_indexer([a, b])
    expected = fit.predict(study.genotypes, study.participants)[:, first, second]
    table = fit.predictions(study.genotypes, study.participants)
    np.testing.assert_array_equal(table[a + NODE_SEPARATORS[0] + b], expected)


def test_eqtls_are_counted_by_tissue(fit):
    a, b = fit.loci.index[:2]
    rows = [
        (a, "G1", "cortex", 0.01, 5),  # three pairs, so the threshold is 0.0167
        (a, "G1", "putamen", 0.02, 5),
        (a, "G2", "cortex", 0.2, 5),
        (b, "G1", "cortex", 0.04, -5),
        (b, "far", "cortex", 1e-9, 200_000),
        ("other", "G1", "putamen", 1e-9, 5),
    ]
    table = pd.DataFrame(rows, columns=["snp", "gene", "tissue", "p_value", "distance"])
    assert fit.eqtls_by_tissue(table).T.to_dict("list") == {
        "cortex": [3, 2, 1],
        "putamen": [1, 1, 0],
    }
    assert fit.eqtls_by_tissue(table[4:]).empty


def test_scan_plot_labels_nearest_gene(fit):
    scan = fit.snps[["chromosome", "position", "p_value"]]
    top = scan.nsmallest(1, "p_value")
    labels = nearest_genes(top, make_adjacent_genes(scan))["gene"]
    (text,) = plotting.plot_scan(scan, labels).texts
    assert text.get_text() == "G" + top.index[0]
    assert text.xy[1] == pytest.approx(-np.log10(top["p_value"].item()))


def test_tuning_reports_held_out_correlations_and_errors(study, monkeypatch):
    splits = []
    draw_splits = Subsampler.draw_splits

    def record_splits(*arguments):
        splits.extend(draw_splits(*arguments))
        return splits

    monkeypatch.setattr(Subsampler, "draw_splits", record_splits)
    connectomes, snp = study.connectomes, study.genotypes.subset(snps=[0])
    x = snp.to_numpy()[:, 0].astype(float)
    clique = np.triu_indices(len(connectomes.nodes), 1)[1] < 8
    y = connectomes.edges + 3 * np.outer(x, clique * connectomes.edges.std(axis=0))
    injected = bn.Connectomes.from_edges(y, subjects=connectomes.subjects)
    model = bn.NRSS(injected, snp)
    tuning = model.tune({"psi": 0}, seed=1, quiet=True)

    training, _, test = (connectomes.subjects.get_indexer(part.ids) for part in splits)
    is_nonconstant = y[training].std(axis=0) > 0
    edge_data, order = model._build_edge_data(splits[0])
    weights = edge_data.subject_weights[np.argsort(order.subjects)]
    baseline = np.tile(np.average(y[training], 0, weights**2), (len(test), 1))
    slopes = np.polyfit(x[training], y[training], 1, w=weights)[0] * clique
    full = baseline + np.outer(x[test] - np.average(x[training], 0, weights**2), slopes)
    for predicted, column, name, tolerance in (
        (baseline, "covariates_r", "covariates only", 1e-5),
        (full, "test_r", "best setting", 0.02),  # least squares on the true edges approximates it
    ):
        observed, predicted = y[test][:, is_nonconstant], predicted[:, is_nonconstant]
        expected = np.corrcoef(observed.flat, predicted.flat)[0, 1]
        assert tuning.table[column].item() == pytest.approx(expected, abs=tolerance)
        errors = np.mean(((observed - predicted) / y[:, is_nonconstant].std(axis=0)) ** 2, axis=1)
        np.testing.assert_allclose(
            tuning.errors[name][connectomes.subjects[test]], errors, rtol=5 * tolerance
        )
    assert tuning.table.eval("test_r - covariates_r").item() > 0.04
    assert get_texts(tuning.plot_errors().get_yticklabels()) == list(tuning.errors)


def test_stability_plot_ranks_snps_and_highlights_causal():
    snps = pd.DataFrame({"selection_frequency": [0.2, 0.9, 0.0, 0.7]}, list("abcd"))
    snps["stable"] = snps["selection_frequency"] > 0.6
    stability = Stability(snps, pd.DataFrame(), 0.6, 0.0, 10, pd.DataFrame(), 1)
    for causal, highlighted in (None, [0.9, 0.7]), (["a", "b"], [0.9, 0.2]):
        ax = stability.plot_top(causal=causal)
        assert get_texts(ax.get_xticklabels()) == list("bda")
        heights = [bar.get_height() for bar in ax.patches if bar.get_fc() == to_rgba(ACCENT)]
        assert heights == highlighted
    with pytest.raises(bn.InputError, match="SNP 'e'"):
        stability.plot_top(causal=["e"])


def test_prior_network_uses_only_analyzed_subjects():
    study = make_small_study(seed=1)
    edges, subjects = study.connectomes.edges.copy(), study.connectomes.subjects
    edges[0, :3] = edges[1, 5] = 0
    connectomes = bn.Connectomes.from_edges(edges, subjects=subjects)
    genotypes = study.genotypes.subset(people=np.arange(1, len(subjects)))
    network = bn.NRSS(connectomes, genotypes).prior_network()
    assert np.flatnonzero(~convert_to_edges(network.to_numpy())).tolist() == [5]
