"""Effects of each shape: their names, edges, intervals and evidence."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesnet as bn
from bayesnet.data.simulate import simulate_people, simulate_streamlines
from bayesnet.stats.graphs import convert_to_edges, convert_to_matrices
from tests.support.effect_patterns import draw_pattern
from tests.support.experiments import nrss_sample_size, nrss_shapes, nrss_tails, nrss_variances
from tests.support.injection import build_group_model, get_edge_indices

NODE_COUNT = 36


def simulate_noise(rng, subject_count=200):
    """Heavy-tailed edges with factors, and with noise that has the shape of a hub."""
    edges = simulate_streamlines(simulate_people(pd.Index(["s"] * subject_count), rng), rng)[0]
    return convert_to_edges(convert_to_matrices(edges)[:, :NODE_COUNT, :NODE_COUNT])


def simulate_study(shape, size, seed, snp_count=80):
    """Return the edges, the dosages, and the effect of SNP 0 at `size` standard errors per edge."""
    rng = np.random.default_rng(seed)
    edges = simulate_noise(rng)
    dosages = rng.binomial(2, 0.35, (200, snp_count))
    scale = edges.std(axis=0) / (dosages[:, 0].std() * np.sqrt(200))
    truth = size * draw_pattern(shape, NODE_COUNT, rng) * scale
    return edges + np.outer(dosages[:, 0], truth), dosages, truth


def fit_map(edges, dosages, **options):
    return bn.NRSS(bn.Connectomes.from_edges(edges), dosages, **options).fit(seed=1, quiet=True)


@pytest.mark.parametrize(
    ("shape", "size", "name", "direction"),
    [
        ("clique", 5, "clique", "raises"),
        ("hub", 5, "hub", "raises"),
        ("hub", -5, "hub", "lowers"),
        ("partial hub", -5, "hub", "lowers"),
        ("mixed hub", 5, "hub", "mixed"),
        ("block", -5, "block", "lowers"),
        ("edge", 10, "edges", "raises"),
        ("global", -5, "diffuse", "lowers"),
    ],
)
def test_effect_is_named_and_its_edges_are_listed(shape, size, name, direction):
    edges, dosages, truth = simulate_study(shape, size, seed=0)
    fit = fit_map(edges, dosages)
    assert fit.loci.loc["0", ["shape", "direction"]].tolist() == [name, direction]
    significant_edges = fit.edges.query("snp == '0'")
    effect = convert_to_edges(fit.effect("0").to_numpy())
    indices = get_edge_indices(fit, significant_edges)
    assert np.mean(truth[indices] == 0) <= 0.15 and (significant_edges["q_value"] <= 0.05).all()
    assert np.count_nonzero(truth[indices]) >= 0.85 * np.count_nonzero(truth)
    assert np.linalg.norm(effect - truth) < 0.4 * np.linalg.norm(truth)
    assert_allclose(significant_edges["effect"], effect[indices])
    assert (
        (significant_edges["lower"] < significant_edges["effect"])
        & (significant_edges["effect"] < significant_edges["upper"])
    ).all()
    strongest = np.abs(convert_to_matrices(effect)).sum(axis=1).argmax()
    assert fit.loci.loc["0", "main_nodes"].split(", ")[0] == str(strongest)


@pytest.mark.parametrize("shape", ["path", "tree", "overlapping blocks"])
def test_edges_are_listed_for_a_shape_without_a_term(shape):
    edges, dosages, truth = simulate_study(shape, 6, seed=1)
    fit = fit_map(edges, dosages)
    significant_edges = fit.edges.query("snp == '0'")
    true_effects = truth[get_edge_indices(fit, significant_edges)]
    assert np.mean(true_effects == 0) <= 0.15
    assert np.count_nonzero(true_effects) >= 0.85 * np.count_nonzero(truth)
    assert (significant_edges["effect"][true_effects != 0] > 0).all()


def test_subnetworks_reproduce_the_effect_matrix():
    fit = fit_map(*simulate_study("block", -6, seed=2)[:2])
    expected = np.zeros((NODE_COUNT, NODE_COUNT))
    for _, term in fit.subnetworks.query("snp == '0'").groupby("clique"):
        u, v = (
            np.bincount(term["node"].astype(int), term["u"] * (term["side"] != other), NODE_COUNT)
            for other in "vu"
        )
        expected += term["sign"].iloc[0] * (np.outer(u, v) + np.outer(v, u)) / 2
    constants = fit.idata["constant_data"]
    dosage_sd = constants["dosage_sd"].values[constants["snp_row"].values == 0][0]
    expected = convert_to_edges(expected) * constants["effect_scale"].values / dosage_sd
    assert_allclose(convert_to_edges(fit.effect("0").to_numpy()), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_null_snp_does_not_inherit_a_p_value(seed):
    fit = fit_map(*simulate_study("hub", 9, seed, snp_count=400)[:2])
    assert list(fit.loci.query("p_value < 1e-6").index) == ["0"]
    assert fit.loci["p_value"].max() <= 0.05 * len(fit.loci) / 400


def test_locus_p_value_approximates_a_scan_with_the_other_locus_removed():
    edges, dosages, _ = simulate_study("clique", 1.4, seed=3)
    rng = np.random.default_rng(3)
    other = np.outer(
        dosages[:, 1], 0.8 * draw_pattern("block", NODE_COUNT, rng) * edges.std(axis=0)
    )
    actual = fit_map(edges + other, dosages).loci.loc["0", "p_value"]
    expected = fit_map(edges, dosages).snps.loc["0", "scan_p_value"]
    assert 1e-12 < expected < 1e-5
    assert np.log(actual) == pytest.approx(np.log(expected), rel=0.25)


@pytest.mark.parametrize(
    ("priors", "is_erased"), [({"psi": 2}, False), ({"psi": 15}, True), ({"lambda_h": 1e8}, True)]
)
def test_strong_prior_erases_no_locus(priors, is_erased):
    edges, dosages, _ = simulate_study("clique", 5, seed=4)
    expected = fit_map(edges, dosages)
    fit = fit_map(edges, dosages, priors=priors)
    pd.testing.assert_series_equal(fit.loci["p_value"], expected.loci["p_value"])
    assert fit.loci.loc["0", "direction"] == "raises" and len(fit.edges) == len(expected.edges)
    assert ("Prior: caution" in str(fit.diagnose())) == is_erased


@pytest.mark.parametrize("factor", [1e-3, 10, 1e6])
def test_one_scan_in_other_units_changes_no_locus(factor):
    edges, dosages, _ = simulate_study("clique", 4, seed=5)
    expected = fit_map(edges, dosages)
    dosages[0, :40] = 2
    edges[0] *= factor
    fit = fit_map(edges, dosages)
    assert list(fit.loci.index) == list(expected.loci.index) == ["0"]
    assert fit.loci["mean_effect"].item() == pytest.approx(expected.loci["mean_effect"].item(), 0.1)
    assert "have little weight (1 here)" in " ".join(fit.metadata["notes"])


def test_atlas_block_is_found_below_the_detection_limit_of_its_nodes():
    rng = np.random.default_rng(6)
    networks = np.arange(NODE_COUNT) % 4
    group = np.arange(200) % 2
    atlas = pd.DataFrame({"name": [f"r{k}" for k in range(NODE_COUNT)], "network": networks})
    block = np.outer(networks == 0, networks == 1)
    edges = rng.normal(size=(200, 630)) + np.outer(group, 0.14 * convert_to_edges(block | block.T))
    with_atlas, without_atlas = (
        bn.NRSS(
            convert_to_matrices(edges),
            data=pd.DataFrame({"g": group}),
            exposure="g",
            atlas=atlas_option,
        )
        for atlas_option in (atlas, None)
    )
    fit = with_atlas.fit(seed=1, quiet=True)
    assert fit.loci.loc["g", ["shape", "n_nodes"]].tolist() == ["block", 18]
    assert (
        fit.p_value < 1e-6
        and without_atlas.scan(1, quiet=True)["p_value"].item() > 100 * fit.p_value
    )


def test_posterior_recovers_diffuse_effect_on_400_nodes():
    rng = np.random.default_rng(7)
    group = np.arange(40) % 2
    u = rng.normal(size=(2, 400))
    truth = 0.4 * convert_to_edges(u.T * [1, -1] @ u)
    edges = rng.normal(size=(40, truth.size)) + np.outer(group, truth)
    fit = build_group_model(edges, group).fit("posterior", seed=1, draws=500, quiet=True)
    assert fit.diagnose().ok and fit.loci.loc["group", "shape"] == "diffuse"
    assert np.corrcoef(convert_to_edges(fit.effect("group").to_numpy()), truth)[0, 1] > 0.98
    # A weight's draws vary as its least squares estimate does: by sigma / (|x| |u|).
    weights = fit.idata["posterior"]["u"].values.reshape(2000, -1)[:, :400]
    expected_sd = 1 / (np.sqrt(40) * np.linalg.norm(weights.mean(axis=0)))
    assert np.median(weights.std(axis=0)) == pytest.approx(expected_sd, rel=0.15)


@pytest.mark.slow
def test_edges_and_intervals_are_calibrated_on_real_scans(real_data):
    runs = nrss_shapes.run_cases(real_data, nrss_shapes.TARGET_SHAPES, True, range(100, 103))
    summary = nrss_shapes.summarize_runs(runs)
    assert summary["false edges"] <= 0.1 and summary["sensitivity"] >= 0.8
    assert summary["reversed"] == 0 and summary["edges covered"] >= 0.9


@pytest.mark.parametrize("dataset", nrss_shapes.DATASETS)
def test_weak_hub_is_preferred_to_a_large_clique_of_noise(real_data, dataset):
    """In these two studies a noise clique or block scores higher than the injected hub."""
    result = nrss_shapes.evaluate_fit(real_data, dataset, "hub", False, 3)
    assert result["named"] and not result["reversed"] and result["sensitivity"] > 0.2


def test_heavy_tailed_noise_adds_no_node_to_single_edge(real_data):
    result = nrss_shapes.evaluate_fit(real_data, "hcp200_reading", "edge", True, 31)
    assert result["named"] and result["mean covered"]


@pytest.mark.slow
def test_noisier_group_is_not_significant(real_data):
    arguments = real_data, "hcp200_reading", "all edges", 0, range(500, 600)
    assert nrss_variances.measure_rejection_rate(*arguments) <= 0.11  # the 99.6th percentile at 5%


@pytest.mark.slow
def test_null_p_values_are_uniform_at_1e_4(real_data):
    ratios = nrss_tails.measure_ratios(real_data, "hcp200_reading", range(100, 108))
    assert 0.65 <= ratios["O/E 0.0001"] <= 1.35  # three standard errors of 80 expected


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "max_ratio"), [("hub", 0.5), ("deletion_16p11", 1)])
def test_required_sample_size_is_below_every_baseline(real_data, shape, max_ratio):
    requirements = nrss_sample_size.find_requirements(real_data, (shape, 100))
    assert requirements["NRSS"] < max_ratio * min(
        requirements[k] for k in nrss_sample_size.BASELINE_TESTS
    )
