"""Small seeded versions of the studies in benchmarks/."""

import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.nrss.simulate import generate_simulation_1, generate_simulation_2
from tests.support.datasets import load_european_genotypes, load_hcp_connectomes
from tests.support.experiments import (
    nrss_null,
    nrss_planted,
    nrss_power,
    nrss_real,
    nrss_simulation1,
    nrss_simulation2,
)
from tests.support.measurement import compute_auc
from tests.support.nrss_studies import make_small_study


def test_auc_counts_ties_half():
    assert compute_auc(np.array([0, 1, 1, 2]), np.array([False, False, True, True])) == 3.5 / 4


def check_simulation_1(genotypes, values, seeds):
    scenario = dict(zip(nrss_simulation1.SCENARIO_PARAMETERS, values, strict=True))
    actual = pd.DataFrame(
        [nrss_simulation1.run_replicate(genotypes, s, **scenario) for s in seeds]
    ).mean()
    published = nrss_simulation1.PUBLISHED_RESULTS.loc[values]
    assert actual.mse_x1000 <= published.mse_x1000 / 2 and actual.mspe < published.mspe
    assert actual.auc_b >= published.auc_b - 0.01 and actual.auc_snp >= published.auc_snp - 0.01
    assert actual.false_share <= 0.1 and actual.converged == 1


@pytest.mark.parametrize(
    "values", [(1, "P1", 20, 0.1), (1, "P2", 70, 0.5), (3, "P2", 20, 0.1)], ids=str
)
def test_simulation_1_meets_published_accuracy(values):
    check_simulation_1(None, values, seeds=(100, 101))


@pytest.mark.slow
@pytest.mark.parametrize("values", nrss_simulation1.PUBLISHED_RESULTS.index, ids=str)
def test_simulation_1_meets_published_accuracy_on_real_genotypes(real_data, values):
    check_simulation_1(load_european_genotypes(real_data), values, seeds=(100, 101, 102))


def test_simulation_2_from_bed_file_recovers_causal_snps(tmp_path):
    study = generate_simulation_2(n_people=200, n_snps=12_000, n_nodes=50, n_causal=120, seed=100)
    nrss_simulation2.write_study(study, tmp_path)
    selected = nrss_simulation2.fit_files(tmp_path, 100).loci.index
    assert min(nrss_simulation2.compute_accuracy(selected, study.causal).values()) >= 0.9


def test_simulations_have_documented_structure():
    first = generate_simulation_1(pattern="P2", noise_variance=0.5, seed=1)
    rows = first.genotypes.variants.index.get_indexer(first.causal)
    assert list(np.unique(rows // 100, return_counts=True)[1]) == [10] * 10
    assert (np.count_nonzero(first.coefficients, axis=1) == 15 * 14 / 2).all()
    noise = first.connectomes.edges - first.genotypes.to_numpy()[:, rows] @ first.coefficients
    assert noise.var(axis=0).mean() == pytest.approx(0.5, rel=0.03)
    np.testing.assert_array_equal(
        generate_simulation_1(pattern="P2", seed=1).coefficients, first.coefficients
    )

    second = generate_simulation_2(simulate_genotypes(600, 900, seed=1), seed=1)
    rows = second.genotypes.variants.index.get_indexer(second.causal)
    signal = second.genotypes.to_numpy()[:, rows] @ second.coefficients
    ratio = signal.var(axis=0).mean() / (second.connectomes.edges - signal).var(axis=0).mean()
    assert ratio == pytest.approx(4.4, rel=0.03)


def check_null(scans, genotypes, run_count, max_false_positive_count):
    result = nrss_null.summarize_null_runs(scans, genotypes, range(100, 100 + run_count))
    assert result["selecting"] <= max_false_positive_count
    assert 0.7 <= result["O/E 0.01"] <= 1.3 and 0.7 <= result["O/E 0.001"] <= 1.3


@pytest.mark.slow
def test_null_is_calibrated_on_correlated_heavy_tailed_edges():
    weights = np.exp(2 * make_small_study(seed=5, causal_count=0).connectomes.edges)
    check_null(
        bn.Connectomes.from_edges(weights), simulate_genotypes(300, 8000, ld=0, seed=5), 40, 6
    )


@pytest.mark.slow
def test_null_is_calibrated_on_real_connectomes(real_data):
    check_null(load_hcp_connectomes(real_data), load_european_genotypes(real_data), 100, 10)


def test_fit_recovers_injected_effects_in_real_connectomes(real_data):
    scans = load_hcp_connectomes(real_data)
    genotypes = load_european_genotypes(real_data)
    result = pd.DataFrame(
        [nrss_planted.run_replicate(scans, genotypes, s) for s in range(100, 105)]
    ).mean()
    assert (
        result["found"] >= 9 and result["false share"] <= 0.1 and result["map correlation"] >= 0.9
    )


@pytest.mark.slow
def test_clique_detection_needs_half_the_subjects_of_baselines(real_data):
    edges = load_hcp_connectomes(real_data).edges
    dosages = load_european_genotypes(real_data).to_numpy().astype(float)
    power, doubled_sample_power = (
        nrss_power.estimate_power(edges, dosages, "10-node clique", effect, range(100, 120))
        for effect in (2.1, 2.1 * 2**0.5)
    )
    assert power["NRSS"] >= 0.8 > doubled_sample_power[nrss_power.BASELINE_TESTS].max()


def test_btbr_mice_lack_connections_between_the_hemispheres(real_data):
    result = nrss_real.analyze_mouse_strains(real_data, seed=100)
    assert result["BTBR selected"] and result["BTBR, left to right isocortex"] < -1
    assert abs(result["BTBR, within left isocortex"]) < 0.3
    assert result["BTBR, correlation with its raw contrast"] > 0.8
    assert result["BTBR, largest effect over largest contrast"] < 1.5


def test_reading_score_is_associated_with_stronger_connections(real_data):
    result = nrss_real.analyze_reading_score(real_data, seed=100)
    assert result["reading selected"] and result["reading, mean effect"] > 0
