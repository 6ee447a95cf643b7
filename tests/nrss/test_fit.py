"""The NRSS fit: recovery of effects, result tables, prediction, plots and options."""

import dataclasses

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import bayesnet as bn
from bayesnet.nrss import config
from bayesnet.stats.graphs import compute_clique_edges, convert_to_edges
from tests.support.nrss_studies import make_small_study, swap_alleles


def make_gaussian_study(seed, subject_count=150, snp_count=60, node_count=16):
    rng = np.random.default_rng(seed)
    dosages = rng.binomial(2, 0.3, (subject_count, snp_count)).astype(float)
    noise = rng.normal(size=(subject_count, node_count * (node_count - 1) // 2))
    return (
        dosages,
        noise,
        lambda *nodes: compute_clique_edges(np.isin(range(node_count), nodes) * 1.0),
    )


def fit_edges(edges, dosages, *data, **options):
    return bn.NRSS(bn.Connectomes.from_edges(edges), dosages, *data, **options).fit(
        seed=1, quiet=True
    )


def test_fit_recovers_injected_cliques(study, fit):
    assert set(study.truth.causal) <= set(fit.loci.index)
    for snp in study.truth.causal:
        actual = fit.effect(snp).to_numpy()
        expected = study.truth.get_true_effect(snp).to_numpy()
        assert np.linalg.norm(actual - expected) < 0.3 * np.linalg.norm(expected)
        scores = fit.edge_scores(snp).to_numpy()
        assert scores[expected != 0].min() > scores[expected == 0].max()
    assert fit.diagnose().ok


def test_result_tables_are_consistent(fit):
    snp = fit.loci.index[0]
    effect = fit.effect(snp)
    rows = fit.edges[fit.edges.snp == snp]
    assert [effect.loc[a, b] for a, b in zip(rows.node_a, rows.node_b, strict=True)] == list(
        rows.effect
    )
    assert set(fit.subnetworks.query("snp == @snp").node) == set(effect.index[effect.any()])
    assert fit.summary().loc[snp, "mean_effect"] == pytest.approx(rows.effect.mean())
    assert (fit.snps.groupby("locus").pip.sum() >= 0.95).all()
    assert not fit.effect(fit.snps.index[~fit.snps.selected][0]).any(axis=None)
    with pytest.raises(bn.InputError, match="Did you mean 'snp12'"):
        fit.effect("SNP12")


def test_null_fit_selects_nothing_and_reports_it(tmp_path):
    study = make_small_study(seed=3, causal_count=0)
    model = bn.NRSS(study.connectomes, study.genotypes, study.participants, covariates=["age"])
    model.fit(seed=1, quiet=True).save(tmp_path / "fit.nc")
    fit = bn.load(tmp_path / "fit.nc")
    assert fit.summary().empty and fit.edges.empty and fit.subnetworks.empty
    assert not fit.snps.selected.any() and fit.snps.locus.isna().all()
    assert "Nothing was found" in fit.report(tmp_path / "report.html").read_text()
    weights = fit.idata["constant_data"]["subject_scale"].values ** -2
    expected = sm.WLS(
        study.connectomes.edges[:, 7], sm.add_constant(study.participants.age), weights
    )
    predicted = convert_to_edges(fit.predict(study.genotypes, study.participants))[:, 7]
    np.testing.assert_allclose(predicted, expected.fit().fittedvalues)


def test_effect_matches_least_squares_with_correlated_covariate():
    dosages, noise, make_clique = make_gaussian_study(0)
    age = dosages[:, 4] + np.random.default_rng(1).normal(size=150)
    edges = 0.3 * noise + np.outer(dosages[:, 4], -make_clique(0, 1, 2, 3, 4)) + 2 * age[:, None]
    fit = fit_edges(edges, dosages, pd.DataFrame({"age": age}), covariates="age")
    design = sm.add_constant(np.c_[dosages[:, 4], age])
    is_in_clique = make_clique(0, 1, 2, 3, 4) > 0
    slope = sm.OLS(edges[:, is_in_clique].mean(axis=1), design).fit().params[1]
    assert convert_to_edges(fit.effect("4").to_numpy())[is_in_clique].mean() == pytest.approx(
        slope, rel=0.01
    )


def test_adjusted_confounder_yields_no_locus():
    dosages, noise, make_clique = make_gaussian_study(1)
    group = np.arange(150) % 2
    dosages[:, :10] = np.random.default_rng(2).binomial(2, 0.15 + 0.6 * group[:, None], (150, 10))
    edges = noise + np.outer(group, 2 * make_clique(*range(8)))
    assert not fit_edges(edges, dosages).loci.empty
    assert fit_edges(edges, dosages, pd.DataFrame({"g": group}), covariates="C(g)").loci.empty


def test_one_snp_can_raise_one_clique_and_lower_another():
    dosages, noise, make_clique = make_gaussian_study(2)
    effect = make_clique(0, 1, 2, 3, 4) - make_clique(4, 8, 9, 10, 11)
    fit = fit_edges(0.5 * noise + np.outer(dosages[:, 7], effect), dosages)
    np.testing.assert_allclose(convert_to_edges(fit.effect("7").to_numpy()), effect, atol=0.25)
    assert fit.loci.loc["7", "direction"] == "mixed"


def test_strong_effects_on_heteroscedastic_edges_do_not_diverge():
    """No few cliques fit these, and an edge's scale is both its noise and its effect's unit."""
    rng = np.random.default_rng(0)
    x = np.arange(40) % 2 * 1.0
    edge_sd = np.exp(rng.normal(0, 1.5, 1770))
    effect = edge_sd * (6 * compute_clique_edges(rng.random(60) < 0.4) * (rng.random(1770) < 0.8))
    fit = fit_edges(np.outer(x, effect) + edge_sd * rng.normal(size=(40, 1770)), x)
    actual = convert_to_edges(fit.effect("0").to_numpy())
    assert np.abs(actual / edge_sd).max() < 12 and np.corrcoef(actual, effect)[0, 1] > 0.9


def test_fit_recovers_single_edge_effect():
    dosages, noise, make_clique = make_gaussian_study(3)
    fit = fit_edges(noise + np.outer(dosages[:, 7], 1.5 * make_clique(2, 9)), dosages)
    assert fit.effect("7").iloc[2, 9] == pytest.approx(1.5, abs=0.4)


def test_identical_and_mirrored_snps_share_one_locus():
    dosages, noise, make_clique = make_gaussian_study(4)
    dosages[:, 20], dosages[:, 50] = dosages[:, 7], 2 - dosages[:, 7]
    fit = fit_edges(noise + np.outer(dosages[:, 7], make_clique(*range(6))), dosages)
    duplicates = fit.snps.loc[["7", "20", "50"]]
    assert duplicates.selected.sum() == 1 and duplicates.locus.nunique(dropna=False) == 1
    np.testing.assert_allclose(duplicates.pip, 1 / 3, atol=1e-3)


def test_fit_separates_cliques_of_two_snps_in_ld():
    dosages, noise, make_clique = make_gaussian_study(5, subject_count=400)
    dosages[:250, 8] = dosages[:250, 7]
    effects = np.array([make_clique(*range(6)), -make_clique(*range(8, 14))])
    fit = fit_edges(noise + dosages[:, [7, 8]] @ effects, dosages)
    for snp, effect in zip(("7", "8"), effects, strict=True):
        np.testing.assert_allclose(convert_to_edges(fit.effect(snp).to_numpy()), effect, atol=0.3)


def fit_strains(strain_count, subjects_per_strain):
    rng = np.random.default_rng(6)
    strains = pd.get_dummies(np.arange(strain_count * subjects_per_strain) % strain_count)
    means = 2 * compute_clique_edges(rng.normal(size=(strain_count, 30)))
    fit = fit_edges(rng.normal(strains.to_numpy() @ means, 0.1), strains)
    actual = np.array(
        [convert_to_edges(fit.effect(strain).to_numpy()) for strain in fit.snps.index]
    )
    return fit, actual, means - means.mean(axis=0)


def test_effects_of_selected_collinear_predictors_sum_to_zero():
    fit, actual, contrasts = fit_strains(4, subjects_per_strain=8)
    np.testing.assert_allclose(actual, contrasts, atol=0.3)
    assert any("collinear" in note for note in fit.metadata["notes"])


def test_contrasts_of_collinear_predictors_do_not_depend_on_selection():
    _, actual, contrasts = fit_strains(3, subjects_per_strain=30)
    np.testing.assert_allclose(actual - actual.mean(axis=0), contrasts, atol=0.3)


def test_published_model_fits_one_unsigned_clique():
    dosages, noise, make_clique = make_gaussian_study(7)
    edges = 0.3 * noise + np.outer(dosages[:, 7], make_clique(*range(6)))
    fit = fit_edges(edges, dosages, published=True)
    np.testing.assert_allclose(
        convert_to_edges(fit.effect("7").to_numpy()), make_clique(*range(6)), atol=0.15
    )
    swapped = fit_edges(edges, 2 - dosages, published=True)
    assert (
        np.abs(convert_to_edges(swapped.effect("7").to_numpy()) + make_clique(*range(6))).max()
        > 0.5
    )
    for constants in (fit.idata["constant_data"], swapped.idata["constant_data"]):
        assert (constants["sign"] == 1).all() and (constants["noise_scale"] == 1).all()
        assert (
            constants.sizes["factor"] == 0
            and len(set(constants["snp_row"].values)) == constants.sizes["effect"]
        )


def test_noise_free_edges_are_recovered():
    dosages, _, make_clique = make_gaussian_study(8)
    fit = fit_edges(np.outer(dosages[:, 7], make_clique(*range(6))), dosages)
    assert list(fit.loci.index) == ["7"]
    np.testing.assert_allclose(
        convert_to_edges(fit.effect("7").to_numpy()), make_clique(*range(6)), atol=1e-2
    )


def test_fit_imputes_missing_calls_and_skips_constant_snps():
    dosages, noise, make_clique = make_gaussian_study(9)
    edges = noise + np.outer(dosages[:, 7], make_clique(*range(6)))
    dosages[:10, 7] = np.nan
    dosages[:, 0] = 1
    dosages[:, 1] = np.nan
    fit = fit_edges(edges, dosages)
    assert fit.snps.loc["7", "selected"] and fit.snps.loc["7", "n"] == 140
    assert list(fit.snps.index[fit.snps.p_value.isna()]) == ["0", "1"]
    assert np.isfinite(fit.predict(dosages)).all()
    with pytest.raises(bn.InputError, match="No SNP varies"):
        fit_edges(edges, dosages[:, :2])


def test_singleton_snp_of_outlying_scan_is_not_significant():
    dosages, noise, make_clique = make_gaussian_study(10, subject_count=600)
    noise[0] += 8 * make_clique(*range(9))
    dosages[:, :2] = 0
    dosages[0, 0] = dosages[[0, 1], 1] = 1
    p_values = fit_edges(noise, dosages).snps.p_value
    assert p_values["0"] >= 0.9 / 600 and p_values["1"] > 1e-4


def test_prediction_aligns_subjects_snps_and_alleles(study, fit):
    expected = fit.predict(study.genotypes, study.participants)
    reversed_indices = np.arange(400)[::-1]
    other = swap_alleles(study.genotypes).subset(snps=reversed_indices, people=[5, 2])
    np.testing.assert_allclose(fit.predict(other, study.participants[::-1]), expected[[5, 2]])

    lead = fit.loci.index[0]
    dosages = study.genotypes.to_numpy().copy()
    dosages[:, fit.snps.index.get_loc(lead)] += 1
    step = fit.predict(dosages, study.participants) - expected
    np.testing.assert_allclose(step[0], fit.effect(lead), atol=1e-9)


def test_prediction_rejects_unalignable_inputs(study, fit):
    genotypes = study.genotypes
    lead = fit.loci.index[0]
    mismatched_variants = genotypes.variants.assign(effect_allele="AT")
    cases = {
        "lack the selected": (genotypes.subset(snps=fit.snps.index != lead), study.participants),
        "same strand": (
            bn.Genotypes(genotypes.to_numpy(), snps=mismatched_variants),
            study.participants,
        ),
        "as data": (genotypes, None),
        "every subject's covariates": (genotypes, study.participants[1:]),
        "Unknown level": (genotypes, study.participants.assign(sex="X")),
    }
    for message, arguments in cases.items():
        with pytest.raises(bn.InputError, match=message):
            fit.predict(*arguments)


def test_unconverged_em_fails_diagnosis(model, monkeypatch):
    monkeypatch.setattr(config, "DEFAULT_THRESHOLDS", config.SearchThresholds(final_iterations=0))
    fit = model.fit(seed=1, quiet=True)
    assert not fit.diagnose().ok and "FAILED" in repr(fit)


def test_plots_draw_the_results_on_the_given_axes(fit):
    manhattan_ax, qq_ax, matrix_ax, circle_ax = plt.subplots(1, 4)[1]
    assert fit.plot_manhattan(manhattan_ax) is manhattan_ax and fit.plot_qq(qq_ax) is qq_ax
    np.testing.assert_allclose(
        sorted(manhattan_ax.lines[-1].get_ydata()), sorted(-np.log10(fit.loci.p_value))
    )
    assert qq_ax.lines[-1].get_ydata().max() == -np.log10(fit.snps.scan_p_value.min())
    lead = fit.loci.iloc[0]
    image = fit.plot_matrix(ax=matrix_ax).images[0]
    assert image.get_array().shape == (lead.n_nodes,) * 2 and image.norm.vmin == -image.norm.vmax
    assert (
        len(fit.plot_circle(ax=circle_ax).collections[0].get_paths())
        == (fit.edges.snp == lead.name).sum()
    )
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariate": "age"}, "Did you mean 'covariates'"),
        ({"priors": {"lambda_g": 1}}, "Unknown prior"),
        ({"priors": {"nu": 0}}, "positive number"),
        ({"fdr": 5}, "between 0 and 1"),
        ({"fdr": "0.05"}, "must be a number"),
        ({"published": "no"}, "true or false"),
        ({"family": "gausian"}, "Did you mean 'gaussian'"),
        ({"transform": "log"}, "Did you mean 'log1p'"),
        ({"covariates": "age"}, "need a table"),
        ({"network": np.ones((5, 5))}, "24 nodes"),
        ({"snp_sets": {"rs1": "gene"}}, "snp_sets names 'rs1'"),
    ],
)
def test_invalid_option_is_named_in_error(study, options, message):
    with pytest.raises(bn.InputError, match=message):
        bn.NRSS(study.connectomes, study.genotypes, **options)


def test_model_is_immutable_and_prints_its_priors(study):
    model = bn.NRSS(study.connectomes, study.genotypes, priors={"psi": -1.5})
    assert "psi = -1.5" in repr(model) and "120 subjects" in repr(model)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.fdr = 0.5
    with pytest.raises(bn.InputError, match="Known: 'map'"):
        model.fit("nuts")


def test_snps_of_declared_set_share_a_scale(study):
    sets = dict.fromkeys(study.truth.causal, "one gene")
    fit = bn.NRSS(study.connectomes, study.genotypes, snp_sets=sets).fit(seed=1, quiet=True)
    constants = fit.idata["constant_data"]
    causal = fit.snps.index[constants["snp_row"].values].isin(study.truth.causal)
    assert causal.sum() >= 3 and len(set(constants["set_of"].values[causal])) == 1
