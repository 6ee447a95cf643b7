"""riPEER's public API and command line."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import bayesnet as bn
from bayesnet.cli.main import main
from bayesnet.ripeer.simulate import COVARIATES, simulate_study

STUDY = simulate_study(150, 30, seed=1)
FEATURES = list(STUDY.b.index)


def fit_model(data=STUDY.data, method="map", **options):
    options = {"outcome": "y", "network": STUDY.network, "covariates": COVARIATES} | options
    return bn.RiPEER(data, **options).fit(method, seed=1, quiet=True)


@pytest.fixture(scope="module")
def posterior():
    return fit_model(method="posterior")


@pytest.mark.parametrize("method", ["map", "posterior"])
def test_fit_is_invariant_to_row_order_and_units(method):
    units = pd.Series(10.0 ** np.linspace(-6, 6, 30), FEATURES)
    transformed = STUDY.data.sample(frac=1, random_state=0).reset_index(drop=True)
    transformed[FEATURES] = (transformed[FEATURES] + 100) * units
    transformed = transformed.assign(y=transformed.y * 1e-5 + 3, x1=transformed.x1 * 1e4 + 2e6)
    expected, actual = fit_model(method=method), fit_model(transformed, method)
    for name in ("estimate", "lower", "upper"):
        rescaled = actual.coefficients()[name] * units * 1e5
        assert_allclose(rescaled, expected.coefficients()[name], atol=1e-5)
    assert_allclose(actual.evidence, expected.evidence, rtol=1e-4)


def test_fit_is_invariant_to_node_order_and_graph_format():
    expected = fit_model().coefficients()
    shuffled = list(np.random.default_rng(0).permutation(FEATURES))
    edges = STUDY.network.stack().rename_axis(["source", "target"]).reset_index(name="weight")
    for network in (
        STUDY.network.loc[shuffled, shuffled] * 50,
        edges.query("weight > 0 and source < target"),
        STUDY.network.to_numpy(),
    ):
        table = fit_model(network=network).coefficients()
        assert_allclose(table.loc[FEATURES], expected, atol=1e-6)


def test_negative_edge_shrinks_toward_opposite_signs():
    sign = pd.Series(np.where(np.arange(30) % 3 == 0, -1.0, 1.0), FEATURES)
    data = STUDY.data.assign(**(STUDY.data[FEATURES] * sign))
    signed = fit_model(data, network=STUDY.network * np.outer(sign, sign))
    assert_allclose(
        signed.coefficients().estimate * sign, fit_model().coefficients().estimate, atol=1e-6
    )


def test_graph_helps_distinguishes_true_from_permuted_graph():
    study = simulate_study(300, 60, graph=600, ridge=6, seed=2)
    assert fit_model(study.data, network=study.network).graph_helps
    order = np.random.default_rng(0).permutation(60)
    permuted_fit = fit_model(study.data, network=study.network.to_numpy()[np.ix_(order, order)])
    assert (
        permuted_fit.graph_helps is False and permuted_fit.evidence.p_value["no features"] < 1e-10
    )


def test_false_positive_rate_is_controlled_on_null_data():
    rng = np.random.default_rng(3)
    fits = [fit_model(STUDY.data.assign(y=rng.standard_t(4, 150))) for _ in range(60)]
    assert sum("Nothing was found" not in fit.finding() for fit in fits) <= 7
    assert sum(fit.graph_helps for fit in fits) <= 3


@pytest.mark.parametrize("violation", ["skew", "unequal variances"])
def test_false_positive_rate_is_controlled_with_outlying_subjects(violation):
    rng = np.random.default_rng(4)
    false_positive_count = 0
    for _ in range(40):
        values = rng.normal(size=(150, 31))
        scale = np.exp(rng.normal(0, 0.5, (150, 1)))
        values = np.exp(1.5 * values) if violation == "skew" else values * scale
        data = pd.DataFrame(values, columns=["y", *FEATURES])
        false_positive_count += (
            "Nothing was found" not in fit_model(data, covariates=None).finding()
        )
    assert false_positive_count <= 5


def test_log_likelihood_is_pointwise_and_accepted_by_arviz(posterior):
    draw = posterior.idata.posterior.sel(chain=2, draw=7)
    eta = np.c_[np.ones(150), STUDY.data[COVARIATES + FEATURES]] @ np.r_[draw.beta, draw.b]
    expected = stats.norm(eta, draw.sigma).logpdf(STUDY.data.y)
    assert_allclose(posterior.idata.log_likelihood.y.sel(chain=2, draw=7), expected, rtol=1e-5)
    assert az.loo(posterior.idata).pareto_k.max() < 0.7 and len(az.summary(posterior.idata)) == 37


@pytest.mark.parametrize(
    ("family", "method"),
    [("gaussian", "posterior"), ("gaussian", "map"), ("negative-binomial", "map")],
)
def test_prediction_intervals_cover_new_subjects(family, method):
    data = simulate_study(2400, 30, family=family, seed=4).data
    test_data, fit = data[400:], fit_model(data[:400], method, family=family)
    intervals = fit.predict_interval(test_data.drop(columns="y").iloc[:, ::-1])
    assert 0.925 < test_data.y.between(intervals.new_lower, intervals.new_upper).mean() < 0.99
    assert intervals.estimate.between(intervals.lower, intervals.upper).all()


def test_dispersion_check_fails_for_overdispersed_counts():
    for family, ok in (("poisson", True), ("negative-binomial", False)):
        fit = fit_model(simulate_study(200, 30, family=family, seed=5).data, family="poisson")
        assert fit.diagnose().ok == ok and ("negative-binomial" in str(fit.diagnose())) != ok


def test_binomial_fit_encodes_cases_and_tolerates_separation():
    data = simulate_study(200, 30, family="binomial", seed=6).data
    data["site"] = np.where((data.y == 0) & (data.index < 30), "small", "large")
    numeric_fit = fit_model(data, family="binomial", covariates="site")
    labeled_fit = fit_model(
        data.assign(y=data.y.map({1: "Case", 0: "control"})), family="binomial", covariates="site"
    )
    assert numeric_fit.diagnose().ok and "Case against control" in labeled_fit.methods()
    assert_frame_equal(labeled_fit.coefficients(), numeric_fit.coefficients())
    reversed_fit = fit_model(data, family="binomial", covariates="site", case=0)
    assert_allclose(
        reversed_fit.coefficients().estimate, -numeric_fit.coefficients().estimate, atol=1e-4
    )


def test_loaded_fit_reproduces_results(posterior, tmp_path):
    posterior.save(tmp_path / "fit.nc")
    loaded = bn.load(tmp_path / "fit.nc")
    assert_frame_equal(loaded.coefficients(), posterior.coefficients())
    assert_frame_equal(loaded.predict_interval(STUDY.data), posterior.predict_interval(STUDY.data))
    pages = [fit.report(tmp_path / "page.html").read_text() for fit in (posterior, loaded)]
    assert pages[0] == pages[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": np.diag(STUDY.network.sum()) - STUDY.network}, "as in a Laplacian"),
        ({"network": STUDY.network * 0}, "no edge"),
        ({"outcome": "z003"}, "another role"),
        ({"covariates": "y"}, "both the outcome"),
        ({"family": "poisson"}, "non-negative integers"),
        ({"family": "binomial"}, "two values"),
        ({"penalties": {"grph": 1}}, "Did you mean 'graph'"),
        ({"penalties": {"graph": 0, "ridge": 0}}, "not both 0"),
        ({"priors": {"alpha_median": 1}}, "Unknown prior"),
        ({"data": STUDY.data.assign(y=STUDY.data.x1 * 2)}, "determine it"),
        ({"data": STUDY.data.drop(columns="z004")}, "no column for 'z004'"),
    ],
)
def test_model_rejects_invalid_input(options, message):
    with pytest.raises(bn.InputError, match=message):
        fit_model(**options)


def test_published_supports_only_map_without_changing_the_class():
    model = bn.RiPEER(STUDY.data, outcome="y", network=STUDY.network, published=True)
    assert model.fit(seed=1, quiet=True).metadata["method"] == "map"
    with pytest.raises(bn.InputError, match="'posterior'"):
        model.fit("posterior")
    assert model.methods == bn.RiPEER.methods == ("posterior", "map")


def test_study_file_reproduces_command_line_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    STUDY.data.to_csv("data.csv", index=False)
    STUDY.network.to_csv("graph.csv")
    command = "fit ripeer --data data.csv --network graph.csv --outcome y --features z00* z010"
    assert main([*command.split(), "--penalties", "ridge=3", "--out", "first"]) == 0
    assert main(["run", "first/study.toml", "--out", "second"]) == 0
    first, second = (pd.read_csv(f"{run}/coefficients.csv") for run in ("first", "second"))
    assert first.equals(second) and list(first.feature) == FEATURES[:10]


def test_thickness_predicts_age(real_data):
    directory = real_data / "ixi_thickness"
    fit = fit_model(
        directory / "subjects.csv",
        "posterior",
        outcome="age",
        network=directory / "graph_structural.csv",
        covariates="C(sex)",
    )
    assert fit.diagnose().ok and fit.evidence.p_value["no features"] < 1e-20
    assert fit.coefficients().estimate.sum() < 0
