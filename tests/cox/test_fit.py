"""Both Cox models, through the public API."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayesnet as bn
from bayesnet.cli.main import main
from bayesnet.cox.simulate import simulate_study
from bayesnet.report.references import Reference
from bayesnet.stats.survival.metrics import compute_trial_size
from tests.support.cox_studies import (
    BASE_OPTIONS,
    FEATURES,
    FULL_OPTIONS,
    NETWORK,
    compute_true_eta,
    make_study,
)

DATA = make_study(900, 0)
HELD_OUT_DATA = make_study(3000, 1)
MODELS = [bn.NetworkCox, bn.PenalizedCox]


def fit_model(model, data=DATA, **options):
    sampling = {"chains": 2, "draws": 250} if model is bn.NetworkCox else {}
    options = BASE_OPTIONS | {"covariates": "x"} | options
    return model(data, **options).fit(seed=1, quiet=True, **sampling)


@pytest.fixture(scope="module", params=MODELS, ids=lambda model: model.__name__)
def model_and_fit(request):
    return request.param, fit_model(request.param)


def test_fit_recovers_true_curves(model_and_fit):
    model, fit = model_and_fit
    assert set(fit.selection.query("selected and size > 0.2").index) == {"z001", "z004"}
    assert len(fit.summary()) <= 2 + (model is bn.PenalizedCox)  # it selects for prediction
    assert_allclose(fit.curve("z001", [0.2, 0.8]).estimate, [0.3, 1.2], atol=0.3)
    assert fit.coefficients(0.5).estimate.z004 == pytest.approx(-0.7, abs=0.2)
    assert fit.covariate_effects().estimate.x == pytest.approx(0.4, abs=0.2)
    assert (fit.summary().lower < fit.summary().upper).all()


def test_predictions_are_accurate_for_held_out_subjects(model_and_fit):
    _, fit = model_and_fit
    assert np.corrcoef(fit.predict(HELD_OUT_DATA), compute_true_eta(HELD_OUT_DATA))[0, 1] > 0.97
    truth = np.exp(-0.1 * np.outer(np.exp(compute_true_eta(HELD_OUT_DATA)), [2, 8]))
    assert np.abs(fit.survival(HELD_OUT_DATA, [2, 8]) - truth).to_numpy().mean() < 0.05
    assert_allclose(fit.risk(HELD_OUT_DATA, 8), 1 - fit.survival(HELD_OUT_DATA, 8)[8])
    table = fit.calibration(HELD_OUT_DATA, 5)
    assert_allclose(table.predicted, table.observed, atol=0.07)
    assert 0.72 < fit.concordance(HELD_OUT_DATA) < 0.8
    average = DATA[[*FEATURES, "x"]].mean().to_frame().T.assign(w=0.7)
    assert_allclose(fit.baseline(4, at=0.7), -np.log(fit.survival(average, 4)), rtol=0.02)


def test_survival_is_invariant_to_row_order_shifts_and_units(model_and_fit):
    model, fit = model_and_fit

    def shift_and_rescale(data):
        return data.assign(
            z001=data.z001 * 1e4 - 3e4, z004=data.z004 / 1e5 + 1, w=20 + 60 * data.w, x=data.x + 50
        )

    other = fit_model(model, shift_and_rescale(DATA).sample(frac=1, random_state=0))
    assert_allclose(
        other.survival(shift_and_rescale(HELD_OUT_DATA[:50]), [1, 5]),
        fit.survival(HELD_OUT_DATA[:50], [1, 5]),
        atol=1e-6,
    )


def test_penalized_fit_is_invariant_to_node_order_and_feature_sign():
    order = FEATURES[::-1]
    flipped = DATA.assign(z001=-DATA.z001)
    other = fit_model(bn.PenalizedCox, flipped, network=NETWORK.loc[order, order])
    assert_allclose(other.predict(flipped), fit_model(bn.PenalizedCox).predict(DATA), atol=1e-4)


def test_loaded_fit_reproduces_results(model_and_fit, tmp_path):
    _, fit = model_and_fit
    fit.save(tmp_path / "fit.nc")
    loaded = bn.load(tmp_path / "fit.nc")
    for name, table in fit.tables().items():
        if table is not None:
            assert_frame_equal(loaded.tables()[name], table)
    assert_frame_equal(
        loaded.survival(HELD_OUT_DATA[:9], [3]), fit.survival(HELD_OUT_DATA[:9], [3])
    )
    assert fit.methods() in loaded.report(tmp_path / "page.html").read_text().replace("&#39;", "'")


@pytest.mark.parametrize("model", MODELS)
def test_fit_selects_no_null_feature_and_writes_report(model, tmp_path):
    data = DATA.assign(**HELD_OUT_DATA[FEATURES][:900])
    fit = fit_model(model, data, covariates=None)
    assert fit.summary().empty and "None of the 9" in fit.report(tmp_path / "page.html").read_text()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("index", ["w", None])
def test_fit_is_calibrated_with_entry_strata_and_weights(model, index, tmp_path):
    data = make_study(500, 2, delayed=True)
    new = make_study(1500, 3, delayed=True).drop(columns="weight")
    fit = fit_model(
        model,
        data.assign(weight=data.weight * 1e6),
        **FULL_OPTIONS | {"index": index},
        validation=new,
    )
    assert {"z001", "z004"} <= set(fit.summary().index[:2])
    assert_allclose(fit.validation.predicted, fit.validation.observed, atol=0.12)
    assert list(fit.baseline(5).index) == ["a", "b"] and fit.report(tmp_path / "page.html").exists()


def test_loo_difference_matches_held_out_difference():
    fits = [
        fit_model(bn.NetworkCox, features=names, network=None)
        for names in (["z001", "z004"], ["z002", "z004"])
    ]
    loo = [az.loo(fit.idata, pointwise=True) for fit in fits]
    assert max(result.pareto_k.max() for result in loo) < 0.7
    loo_differences = loo[0].elpd_i - loo[1].elpd_i
    held_out_differences = fits[0].log_likelihood(HELD_OUT_DATA) - fits[1].log_likelihood(
        HELD_OUT_DATA
    )
    assert (
        held_out_differences.mean() > 0.1
        and abs(loo_differences.mean() - held_out_differences.mean())
        < 3 * loo_differences.std() / 900**0.5
    )


def test_proportional_hazards_check_detects_decreasing_effect():
    rng = np.random.default_rng(0)
    early_times = rng.exponential(3 / np.exp(2 * DATA.z004))
    data = DATA.assign(
        time=np.where(early_times < 1, early_times, 1 + rng.exponential(3, 900)), event=1
    )
    fit = fit_model(bn.PenalizedCox, data, index=None)
    assert fit.proportional_hazards.z["risk score"] < -4 and "changes with time" in fit.finding()


def test_enrichment_reduces_trial_size(model_and_fit):
    event_count, subject_count = compute_trial_size(np.array([0.9]), np.ones(1), 0.8, 0.8, 0.05)
    assert event_count == 631 and subject_count == pytest.approx(
        630.5 / (1 - (0.9 + 0.9**0.8) / 2), abs=1
    )
    training_sizes = model_and_fit[1].enrichment(horizon=1)
    held_out_sizes = model_and_fit[1].enrichment(HELD_OUT_DATA, 1)
    assert (training_sizes.enriched < 0.7 * training_sizes.everyone).all()
    assert_allclose(training_sizes, held_out_sizes, rtol=0.1)


def test_pilot_and_scaling_exclude_held_out_subjects():
    """With as many null features as subjects, a shared pilot inflates the held-out score."""
    data = simulate_study(0, n_people=120, seed=0).data
    options = {
        "time": "time",
        "event": "event",
        "features": "z*",
        "adaptive": True,
        "trim": False,
        "bootstrap": 0,
    }
    per_fold, shared = (
        bn.PenalizedCox(data, **options, published=published).fit(seed=1, quiet=True)
        for published in (False, True)
    )
    assert per_fold.summary().empty and shared.tuning.gain.max() > per_fold.tuning.gain.max() + 10


def test_summary_reports_largest_effect_at_rare_stage():
    data = DATA.assign(w=1 * (DATA.index < 70), event=1)
    data["time"] = np.random.default_rng(0).exponential(np.exp(data.z001 * (2.5 * data.w - 1)))
    fit = fit_model(bn.PenalizedCox, data)
    assert_allclose(fit.curve("z001", [0, 1]).estimate, [1, -1.5], atol=0.4)
    assert fit.summary().stage.z001 == 1 and "Its curve runs from" in fit.finding()
    assert fit.predict(data.iloc[3]).item() == pytest.approx(fit.predict(data).iloc[3])


def test_covariate_level_without_events_has_no_interval():
    data = DATA.assign(rare=1 * (~DATA.event & (DATA.index < 30)))
    fit = fit_model(bn.PenalizedCox, data, index=None, covariates="x + rare")
    assert fit.covariate_effects().upper.isna().tolist() == [False, True]
    assert "'rare' has no event" in fit.metadata["notes"][0]


def test_dropped_lists_subjects_never_at_risk():
    data = DATA.assign(time=DATA.time.mask(DATA.index < 3, [0, -1, 0] + [1] * 897), entry=0.0)
    data.loc[5, "entry"] = data.time[5]
    reasons = bn.NetworkCox(data, **BASE_OPTIONS, entry="entry").dropped.set_index("subject").reason
    assert list(reasons.index) == ["0", "1", "2", "5"] and "not positive" in reasons["1"]


def test_network_is_estimated_from_controls():
    rng = np.random.default_rng(0)
    a = rng.normal(size=500)
    b = a + rng.normal(size=500)
    controls = pd.DataFrame(
        {"a": a, "b": b, "c": rng.normal(size=500) - b, "d": rng.normal(size=500)}
    )
    marginal, partial = (
        bn.covariation_graph(controls, partial=is_partial) for is_partial in (False, True)
    )
    assert marginal.a.c == pytest.approx(controls.corr().a.c) and not marginal.d.any()
    assert partial.a.c == 0 and partial.a.b > 0.4 and partial.b.c < -0.6
    named_controls = controls.set_axis(FEATURES[:4], axis=1)
    options = BASE_OPTIONS | {
        "network": "partial-correlation",
        "controls": named_controls,
        "features": FEATURES[:4],
    }
    assert_allclose(bn.NetworkCox(DATA, **options).sample.weights, partial)


def test_refit_does_not_read_the_controls_file_again(tmp_path):
    controls = HELD_OUT_DATA[FEATURES][:200].assign(z002=HELD_OUT_DATA.z001 + HELD_OUT_DATA.z002)
    controls.to_csv(tmp_path / "controls.csv", index=False)
    options = {"network": "correlation", "controls": tmp_path / "controls.csv", "features": "z*"}
    model = bn.PenalizedCox(DATA, **BASE_OPTIONS | options)
    (tmp_path / "controls.csv").unlink()
    refit = model._with_tables(model._select_tables(slice(300)))
    assert model.sample.weights[0, 1] > 0.5
    assert_allclose(refit.sample.weights, model.sample.weights)


def test_methods_cite_their_references(model_and_fit):
    model, fit = model_and_fit
    expected = {Reference.VERWEIJ_1993}
    if model is bn.NetworkCox:
        expected = {Reference.PIIRONEN_VEHTARI_2017, Reference.HOFFMAN_GELMAN_2014}
    assert set(fit.methods().references) == expected | {Reference.LI_NETWORK_COX}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": DATA.assign(event=DATA.event + 1)}, "Code it 1"),
        ({"data": DATA.assign(event=DATA.index < 4)}, "4 events"),
        ({"data": DATA.assign(w=2)}, "same for all subjects"),
        ({"weights": "x"}, "negative"),
        ({"index": "time"}, "both the outcome"),
        ({"grid": [20, 50]}, "index's unit"),
        ({"index": None, "bandwidth": 0.2}, "apply to an index"),
        ({"penalty": "network", "network": None, "features": "z*"}, "needs a network"),
        ({"penalty": "lasso", "alpha": 0.5}, "elastic-net"),
        ({"alpha": 2}, "from 0 to 1"),
        ({"validation": DATA[:99]}, "99 of the validation"),
        ({"validation": HELD_OUT_DATA.assign(event=0)}, "has an event"),
        ({"controls": DATA}, "`controls` requires"),
        ({"validation": HELD_OUT_DATA.drop(columns="w")}, "Unknown column 'w'"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(bn.InputError, match=message):
        bn.PenalizedCox(**{"data": DATA} | BASE_OPTIONS | options)


def test_study_file_reproduces_command_line_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", index=False)
    command = (
        "fit penalized-cox --data data.csv --time time --event event --features z* --index w "
        "--network correlation --grid 0.25 0.75 --strength 0.1 0.03 --folds 4 "
        "--no-adaptive --out one"
    )
    assert main(command.split()) == 0 and main(["run", "one/study.toml", "--out", "two"]) == 0
    first, second = (pd.read_csv(f"{run}/curves.csv") for run in ("one", "two"))
    assert first.equals(second) and set(first.stage) == {0.25, 0.75}


def test_id_map_links_tables_for_validation_and_prediction():
    def split_tables(data, prefix):
        ids = [f"{prefix}{k}" for k in range(len(data))]
        id_map = dict(zip(ids, [f"lab{name}" for name in ids], strict=True))
        return [
            data.drop(columns=FEATURES).assign(subject=ids),
            data[FEATURES].assign(subject=list(id_map.values()))[::-1],
        ], id_map

    training_tables, training_id_map = split_tables(DATA, "a")
    validation_tables, validation_id_map = split_tables(HELD_OUT_DATA, "b")
    options = BASE_OPTIONS | {"index": None, "strength": 0.05, "alpha": 0.5, "adaptive": False}
    linked = bn.PenalizedCox(
        training_tables,
        validation=validation_tables,
        id_map=training_id_map | validation_id_map,
        **options,
    )
    fit, expected = (
        model.fit(seed=1, quiet=True)
        for model in (linked, bn.PenalizedCox(DATA, validation=HELD_OUT_DATA, **options))
    )
    assert fit.metadata["concordance"] == pytest.approx(expected.metadata["concordance"])
    joined = bn.join_tables(validation_tables, id_map=validation_id_map)
    assert_allclose(fit.predict(joined), expected.predict(HELD_OUT_DATA), atol=1e-6)
    with pytest.raises(bn.InputError, match="join_tables"):
        fit.predict(validation_tables)
