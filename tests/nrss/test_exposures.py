"""Groups, factors and scores as the predictors, without genotypes."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesnet as bn
from bayesnet.cli.main import main
from bayesnet.stats.graphs import convert_to_edges, convert_to_matrices, get_edge_endpoints
from tests.nrss.test_structure import FAMILY, TWINS
from tests.support.effect_patterns import draw_pattern

RNG = np.random.default_rng(10)
PATTERN = draw_pattern("clique", 24, RNG)
NOISE = RNG.normal(size=(120, 276))
DATA = pd.DataFrame(
    {
        "subject": [f"s{k}" for k in range(120)],
        "diagnosis": ["patient", "control"] * 60,
        "stage": np.repeat(["early", "late", "none"], 40),
        "score": RNG.integers(-1, 3, 120),
        "age": RNG.normal(50, 10, 120),
    }
)
IS_PATIENT = DATA["diagnosis"] == "patient"


def build_model(x, data=DATA, **options):
    scans = bn.Connectomes.from_edges(NOISE + np.outer(x, PATTERN), subjects=DATA["subject"])
    return bn.NRSS(scans, data=data, **options)


def get_mean_effect(fit, name):
    return convert_to_edges(fit.effect(name).to_numpy())[PATTERN != 0].mean()


@pytest.fixture(scope="module")
def group_fit():
    model = build_model(IS_PATIENT, exposure="Diagnosis", covariates="age")
    return model.fit("posterior", seed=1, chains=2, draws=300, quiet=True)


def test_two_groups_are_compared_with_the_control(group_fit):
    assert group_fit.loci.loc["diagnosis", "contrast"] == "patient versus control"
    assert get_mean_effect(group_fit, "diagnosis") == pytest.approx(1, abs=0.1)
    assert group_fit.p_value == group_fit.loci["p_value"].item() < 1e-10
    assert 45 <= len(group_fit.edges) <= 48


def test_report_never_mentions_genetics(group_fit, tmp_path):
    null_fit = build_model(np.zeros(120), exposure="stage").fit(seed=1, quiet=True)
    assert null_fit.edges.empty and {"q_value", "lower", "upper"} <= set(null_fit.edges)
    assert null_fit.p_value > 0.05 and f"p = {null_fit.p_value:.2g}" in null_fit.finding()
    for fit in (group_fit, null_fit):
        fit.save(tmp_path / "fit.nc")
        page = bn.load(tmp_path / "fit.nc").report(tmp_path / "report.html").read_text()
        text = re.sub(r'(?s)base64,[^"]*|sha256-[^;"]*|<style>.*?</style>', "", page)
        assert not re.findall(r"(?i)snp|genotyp|allele|\bloc(?:us|i)\b|variants?\b", text)


def test_negative_score_is_not_read_as_missing_call():
    fit = build_model(DATA["score"], exposure="score").fit(seed=1, quiet=True)
    assert fit.exposures.loc["score", "n"] == 120
    assert get_mean_effect(fit, "score") == pytest.approx(1, abs=0.05)


def test_factor_test_does_not_depend_on_level_names():
    is_late = DATA["stage"] == "late"
    fit = build_model(0.35 * is_late, exposure="stage").fit(seed=1, quiet=True)
    assert fit.loci["contrast"].to_dict() == {"stage[late]": "late versus early and none"}
    codes = DATA.assign(stage=DATA["stage"].map({"early": 3, "late": 1, "none": 2}))
    recoded = build_model(0.35 * is_late, codes, exposure="C(stage)").fit(seed=1, quiet=True)
    assert np.log(recoded.p_value) == pytest.approx(np.log(fit.p_value), abs=1)


def test_correlated_exposure_without_an_effect_is_not_selected():
    data = DATA.assign(proxy=DATA["score"] + np.random.default_rng(1).normal(size=120))
    fit = build_model(DATA["score"], data, exposure=["proxy", "score"]).fit(seed=1, quiet=True)
    assert list(fit.loci.index) == ["score"] and fit.snps.loc["proxy", "scan_p_value"] < 1e-6


def test_missing_exposure_drops_the_subject():
    data = DATA.assign(diagnosis=DATA["diagnosis"].mask(DATA.index < 3, "n/a"))[::-1]
    model = build_model(IS_PATIENT, data, exposure="diagnosis")
    assert sorted(model.dropped["subject"]) == ["s0", "s1", "s2"]


def test_discordant_twins_are_compared_within_pairs():
    """The pairs share most of their noise, and the effect is on every edge."""
    shared = np.repeat(3 * np.random.default_rng(2).normal(size=(60, 276)), 2, axis=0)
    scans = bn.Connectomes.from_edges(shared + NOISE + 0.3 * IS_PATIENT.to_numpy()[:, None])
    data = DATA.drop(columns="subject").assign(family=np.arange(120) // 2 + 1)
    model = bn.NRSS(scans, data=data, exposure="diagnosis", relatives="family")
    assert model.scan(1, quiet=True)["p_value"].item() < 1e-5


def test_genotypes_supply_relatives_for_an_exposure():
    data = pd.DataFrame({"subject": FAMILY.index, "score": np.arange(160.0)})
    model = bn.NRSS(TWINS.connectomes, TWINS.genotypes, data, exposure="score")
    fit = model.fit(seed=1, quiet=True)
    assert list(fit.snps.index) == ["score"] and fit.metadata["n_families"] == FAMILY.nunique()


def test_prediction_names_the_rows_without_an_exposure(group_fit):
    new_data = pd.DataFrame({"subject": ["a", "b"], "diagnosis": ["control", None], "age": 40})
    with pytest.raises(bn.InputError, match=r"'diagnosis' is missing in 1 of 2 rows \('?b"):
        group_fit.predict(new_data)


def test_prediction_and_replication_need_no_genotypes(group_fit):
    new_data = pd.DataFrame({"diagnosis": ["Control", "PATIENT"], "age": 40})
    control, patient = group_fit.predict(new_data)
    assert_allclose(patient - control, group_fit.effect("diagnosis"), atol=1e-9)
    edges = np.random.default_rng(3).normal(size=(120, 276)) + np.outer(IS_PATIENT, PATTERN)
    scans = bn.Connectomes.from_edges(edges, subjects=DATA["subject"])
    row = group_fit.replicate(scans, data=DATA).loc["diagnosis"]
    assert row["replicated"] and row["size"] == pytest.approx(1, abs=0.15)


def test_levels_are_replicated_given_each_other():
    def draw_scans(level_effects):
        x = DATA["stage"].map(dict(zip(["early", "late", "none"], level_effects, strict=True)))
        edges = np.random.default_rng(3).normal(size=(120, 276)) + np.outer(x, PATTERN)
        return bn.Connectomes.from_edges(edges, subjects=DATA["subject"])

    x = DATA["stage"].map({"early": 0, "late": 2, "none": 4})
    fit = build_model(x, exposure="stage").fit(seed=1, quiet=True)
    assert_allclose(fit.replicate(draw_scans([0, 2, 4]), data=DATA)["size"], 1, atol=0.1)
    # Only the first selected level differs from the reference in this cohort.
    first, second = fit.loci.index
    is_first = np.array([first == f"stage[{level}]" for level in ("early", "late", "none")])
    table = fit.replicate(draw_scans(is_first * get_mean_effect(fit, first)), data=DATA)
    assert table["replicated"].to_dict() == {first: True, second: False}


@pytest.mark.parametrize("observed_count", [0, 3])
def test_null_edge_that_is_missing_in_one_group_is_not_listed(observed_count):
    edge = np.flatnonzero(PATTERN)[0]
    edges = NOISE + np.outer(IS_PATIENT, PATTERN)
    edges[:, edge] = 0.1 * (np.arange(120) // 2 % 3 - 1)  # the same mean in both groups
    edges[np.flatnonzero(IS_PATIENT)[observed_count:], edge] = np.nan
    scans = bn.Connectomes.from_edges(edges, subjects=DATA["subject"])
    significant_edges = (
        bn.NRSS(scans, data=DATA, exposure="diagnosis").fit(seed=1, quiet=True).edges
    )
    pair = {str(endpoints[edge]) for endpoints in get_edge_endpoints(24)}
    assert len(significant_edges) >= 42 and np.isfinite(significant_edges[["lower", "upper"]]).all(
        axis=None
    )
    assert pair not in [
        set(endpoints)
        for endpoints in zip(significant_edges["node_a"], significant_edges["node_b"], strict=True)
    ]


def test_command_line_fits_an_exposure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matrices = convert_to_matrices(NOISE + np.outer(IS_PATIENT, PATTERN))
    np.savez("scans.npz", connectomes=matrices, subject=DATA["subject"].to_numpy(str))
    DATA.to_csv("data.csv", index=False)
    command = "fit nrss --connectomes scans.npz --data data.csv --exposure diagnosis,age --out run"
    assert main([*command.split(), "--seed", "1"]) == 0
    assert pd.read_csv("run/exposures.csv")["selected"].tolist() == [True, False]
    assert set(pd.read_csv("run/edges.csv")["exposure"]) == {"diagnosis"}
    assert main(["predict", "run", "--data", "data.csv"]) == 0
    assert len(pd.read_csv("run/predictions.csv")) == 120
    assert main(["scan", "run/study.toml", "--out", "scan"]) == 0
    assert list(pd.read_csv("scan/scan.csv")) == ["exposure", "n", "p_value"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs genotypes, or a column of data as exposure"),
        ({"exposure": "diagnosis", "data": None}, "data was not given"),
        ({"exposure": "diagnosys"}, "Did you mean 'diagnosis'"),
        ({"exposure": []}, "empty list"),
        ({"exposure": "age", "covariates": "age"}, "constant given the covariates"),
        ({"exposure": "age", "data": DATA.assign(age=1)}, "single value"),
        ({"exposure": "subject"}, "too many for categories"),
    ],
)
def test_invalid_exposure_is_rejected(options, message):
    with pytest.raises(bn.InputError, match=message):
        build_model(IS_PATIENT, **options)


def build_paired_model(effect, data=DATA, exposure="diagnosis", shared_edges=1.0):
    shared = np.repeat(3 * np.random.default_rng(2).normal(size=(60, 276)), 2, axis=0)
    edges = shared * shared_edges + NOISE + np.outer(IS_PATIENT, effect)
    scans = bn.Connectomes.from_edges(edges, subjects=DATA["subject"])
    data = data.assign(pair=np.arange(120) // 2 + 1)
    return bn.NRSS(scans, data=data, exposure=exposure, relatives="pair")


def test_many_exposures_are_not_mistaken_for_a_kinship_panel():
    data = DATA.assign(site=[f"site{k // 8}" for k in range(120)])
    model = build_paired_model(np.full(276, 0.4), data, "diagnosis, site")
    assert model.scan(1, quiet=True)["p_value"]["diagnosis"] < 1e-5


@pytest.mark.parametrize("shared_edges", [1.0, (PATTERN != 0) | (np.arange(276) % 8 > 0)])
def test_paired_edge_tests_use_the_variance_within_pairs(shared_edges):
    """A paired t-statistic is 5.5, and an unpaired one 1.7. Some edges may share nothing."""
    fit = build_paired_model(PATTERN, shared_edges=shared_edges).fit(seed=1, quiet=True)
    nodes = (fit.edges[name].astype(int) for name in ("node_a", "node_b"))
    truth = convert_to_matrices(PATTERN)[*nodes]
    assert np.count_nonzero(truth) >= 38 and np.mean(truth == 0) <= 0.1


def test_effects_of_all_levels_sum_to_zero_with_unequal_groups():
    codes = np.repeat([0, 1, 2], [80, 25, 15])
    patterns = np.array([draw_pattern("clique", 24, np.random.default_rng(k)) for k in range(3)])
    scans = bn.Connectomes.from_edges(NOISE + 2 * patterns[codes], subjects=DATA["subject"])
    data = DATA.assign(stage=np.array(["a", "b", "c"])[codes])
    fit = bn.NRSS(scans, data=data, exposure="stage").fit(seed=1, quiet=True)
    assert len(fit.loci) == 3
    assert_allclose(sum(fit.effect(name) for name in fit.loci.index), 0, atol=1e-6)  # x is float32
    assert_allclose(fit.replicate(scans, data=data)["size"], 1, atol=0.1)


@pytest.mark.parametrize("lambda_h", [None, 3e3])
def test_clique_with_hub_retains_both_terms_under_any_prior(lambda_h):
    effect = PATTERN + 0.7 * draw_pattern("hub", 24, np.random.default_rng(5))
    scans = bn.Connectomes.from_edges(
        NOISE + np.outer(IS_PATIENT, effect), subjects=DATA["subject"]
    )
    priors = lambda_h and {"lambda_h": lambda_h}
    fit = bn.NRSS(scans, data=DATA, exposure="diagnosis", priors=priors).fit(seed=1, quiet=True)
    assert "sub-networks (main shape: clique)" in fit.finding()
    assert len(fit.edges) > 50 and (fit.edges["effect"] != 0).all()
    assert bool(fit.metadata["restored"]) == bool(lambda_h)


def test_stable_edges_of_a_dense_effect_are_true():
    effect = np.random.default_rng(4).choice([-2, 0, 2], 276, p=[0.2, 0.6, 0.2])
    scans = bn.Connectomes.from_edges(
        NOISE + np.outer(IS_PATIENT, effect), subjects=DATA["subject"]
    )
    model = bn.NRSS(scans, data=DATA, exposure="diagnosis")
    stable = model.stability({"nu": 0.1}, splits=4, seed=1, quiet=True).edges.query("stable")
    truth = convert_to_matrices(effect)[stable["node_a"].astype(int), stable["node_b"].astype(int)]
    assert truth.size > 60 and np.mean(truth == 0) <= 0.05


def test_stability_selects_nothing_in_a_half_without_cases():
    data = DATA.assign(case=np.arange(120) == 0)
    model = build_model(data["case"], data, exposure="case")
    assert not model.stability({"nu": 0.1}, splits=6, seed=1, quiet=True).snps["stable"].any()


def test_one_scan_in_other_units_does_not_change_the_tuning_gain():
    edges = NOISE + np.outer(IS_PATIENT, PATTERN)
    improvements = []
    for factor in (1, 1000):
        edges[0] *= factor
        scans = bn.Connectomes.from_edges(edges.copy(), subjects=DATA["subject"])
        tuning = bn.NRSS(scans, data=DATA, exposure="diagnosis").tune(
            {"nu": 0.1}, seed=1, quiet=True
        )
        improvements.append(tuning.table.loc[0, ["validation_gain", "test_gain"]].sum())
    assert improvements[0] > 0.03 and improvements[1] == pytest.approx(improvements[0], rel=0.4)


def test_edge_statistic_in_small_group_excludes_effect_from_variance():
    """The edge's t-statistic is about 8. A variance that included the effect would cap it at 4."""
    data = DATA.assign(case=np.arange(120) < 15)
    edges = NOISE + np.outer(data["case"], 2.2 * (np.arange(276) == 100))
    scans = bn.Connectomes.from_edges(edges, subjects=DATA["subject"])
    assert bn.NRSS(scans, data=data, exposure="case").scan(1, quiet=True)["p_value"].item() < 1e-4


@pytest.mark.parametrize("option", ["qc", "keep_x"])
def test_genotype_options_are_rejected_without_genotypes(option):
    with pytest.raises(bn.InputError, match="qc and keep_x apply to genotypes"):
        build_model(IS_PATIENT, exposure="diagnosis", **{option: True})


@pytest.mark.parametrize("seed", [-1, 1.5])
def test_simulate_prior_rejects_invalid_seed(seed):
    model = build_model(IS_PATIENT, exposure="diagnosis")
    with pytest.raises(bn.InputError, match="seed must be an integer"):
        model.simulate_prior(10, seed)


def test_required_counts_reject_none():
    model = build_model(IS_PATIENT, exposure="diagnosis")
    with pytest.raises(bn.InputError, match="splits must be an integer"):
        model.stability(splits=None)
    with pytest.raises(bn.InputError, match="draws must be an integer"):
        model.simulate_prior(None)
