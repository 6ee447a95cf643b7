"""Missing weights are masked: they are neither zero nor imputed evidence."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import bayesnet as bn
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.nrss.simulate import inject_effects
from bayesnet.stats.graphs import compute_clique_edges, convert_to_edges
from tests.nrss.test_fit import fit_edges, make_gaussian_study
from tests.support.datasets import load_european_genotypes, load_hcp_connectomes
from tests.support.experiments import nrss_null
from tests.support.nrss_studies import make_small_study


def mask_nodes(edges, node_count, rates, seed=0):
    is_observed = np.random.default_rng(seed).random((len(edges), node_count)) >= rates
    return np.where(compute_clique_edges(is_observed), edges, np.nan)


def test_effect_is_unbiased_when_its_nodes_are_missing_in_half_of_scans():
    dosages, noise, make_clique = make_gaussian_study(0, subject_count=400)
    edges = 50 + 0.3 * noise + np.outer(dosages[:, 7], make_clique(*range(6)))
    fit = fit_edges(mask_nodes(edges, 16, np.where(np.arange(16) < 2, 0.5, 0.02)), dosages)
    np.testing.assert_allclose(
        convert_to_edges(fit.effect("7").to_numpy()), make_clique(*range(6)), atol=0.08
    )
    assert (
        fit.diagnose().ok and np.abs(convert_to_edges(fit.predict(dosages)) - edges).mean() < 0.26
    )


def test_snp_that_only_affects_missingness_is_not_selected():
    dosages, noise, _ = make_gaussian_study(1, subject_count=400)
    edges = mask_nodes(50 + noise, 16, 0.3 * np.outer(dosages[:, 7], np.arange(16) < 6))
    assert fit_edges(np.nan_to_num(edges), dosages).snps.selected["7"]
    assert fit_edges(edges, dosages).loci.empty


def test_covariates_are_fitted_on_observed_subjects_of_each_edge():
    dosages, noise, _ = make_gaussian_study(2)
    table = pd.DataFrame({"age": np.linspace(20, 80, 150), "site": np.arange(150) % 2})
    edges = noise + 0.2 * table[["age"]].to_numpy()
    edges[100:, 0] = np.nan
    edges[::2, 1] = np.nan
    edges[:, 2] = np.nan
    edges[3:, 3] = np.nan
    fit = fit_edges(edges, dosages, table, covariates="age + C(site)", fdr=1e-4)
    predicted = convert_to_edges(fit.predict(dosages, table))
    for edge in (0, 1, 4):
        ols_fit = sm.OLS(
            edges[:, edge],
            sm.add_constant(table[["age", "site"][: 1 + (edge != 1)]]),
            missing="drop",
        ).fit()
        np.testing.assert_allclose(predicted[~np.isnan(edges[:, edge]), edge], ols_fit.fittedvalues)
    assert np.isnan(predicted[:, 2]).all() and predicted[0, 3] == pytest.approx(edges[:3, 3].mean())


@pytest.mark.slow
def test_null_is_calibrated_with_masked_nodes():
    edges = mask_nodes(
        make_small_study(seed=5, causal_count=0).connectomes.edges, 24, np.linspace(0, 0.4, 24)
    )
    genotypes = simulate_genotypes(300, 8000, ld=0, seed=5)
    result = nrss_null.summarize_null_runs(
        bn.Connectomes.from_edges(edges), genotypes, range(100, 130)
    )
    assert result["selecting"] <= 4
    assert 0.7 <= result["O/E 0.01"] <= 1.3 and 0.7 <= result["O/E 0.001"] <= 1.3


def test_fit_recovers_cliques_in_real_scans_with_masked_nodes(real_data):
    study = inject_effects(
        load_hcp_connectomes(real_data), load_european_genotypes(real_data), seed=100
    )
    scans = bn.Connectomes.from_edges(mask_nodes(study.connectomes.edges, 68, 0.1))
    fit = bn.NRSS(scans, study.genotypes).fit(seed=1, quiet=True)
    recovered = study.causal.intersection(fit.loci.index)
    assert len(recovered) >= 9 and len(fit.loci) <= 12
    for snp in recovered:
        assert (
            np.corrcoef(
                fit.effect(snp).to_numpy().flat, study.get_true_effect(snp).to_numpy().flat
            )[0, 1]
            > 0.9
        )


@pytest.mark.parametrize("fill_value", [np.nan, 0])
def test_null_is_calibrated_when_sites_differ_in_ancestry_and_observed_nodes(fill_value):
    site = np.arange(200) < 50
    false_positive_count = 0
    p_values = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        edges = make_small_study(seed, causal_count=0, subject_count=200).connectomes.edges
        edges = np.where(
            site[:, None] | compute_clique_edges(np.arange(24) >= 6), edges, fill_value
        )
        ancestral_frequencies = rng.uniform(0.05, 0.5, 2000)
        # The two populations have an Fst of 0.1.
        frequencies = rng.beta(
            9 * ancestral_frequencies, 9 * (1 - ancestral_frequencies), (2, 2000)
        )
        dosages = rng.binomial(2, frequencies[site * 1])
        snps = fit_edges(
            edges, dosages, pd.DataFrame({"site": site * 1}), covariates="C(site)"
        ).snps
        false_positive_count += snps.selected.any()
        p_values.append(snps.scan_p_value.dropna())
    assert false_positive_count <= 2 and np.mean(np.concatenate(p_values) < 0.01) < 0.014
