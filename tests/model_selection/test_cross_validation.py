"""Ranking of models by `cross_validate`."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import bayesnet as bn
from bayesnet.core.run import start_run
from bayesnet.model_selection.folds import draw_folds
from bayesnet.nrss import config
from bayesnet.runtime import streams
from tests.support.experiments import comparison
from tests.support.nrss_studies import make_small_study
from tests.support.zoo import get_model_and_inputs

QUIET = {"seed": 1, "quiet": True}
MODELS = comparison.build_ripeer_models(1)
TRUE_MODEL = MODELS["true"]
DATA = TRUE_MODEL.data.assign(subject=lambda data: "p" + data.index.astype(str))


def test_cross_validate_ranks_nrss_blnr_and_baselines_on_family_folds():
    study = make_small_study(
        seed=0, causal_count=1, subject_count=90, snp_count=40, node_count=12, standard_errors=9
    )
    subjects = study.participants.assign(family=np.arange(90) // 3 + 1)
    subjects.loc[0, "site"] = "only one"
    shared_options = {"genotypes": study.genotypes, "data": subjects, "covariates": "age + C(site)"}
    nrss = bn.NRSS(study.connectomes, **shared_options)
    blnr = bn.BLNR(
        study.connectomes,
        exposure=study.truth.causal[0],
        blocks=2,
        relatives="family",
        **shared_options,
    )
    result = bn.cross_validate({"NRSS": nrss, "BLNR": blnr}, folds=3, **QUIET)
    errors = result.table["squared_error"]
    assert set(errors.index) == {"NRSS", "BLNR", "covariates only", "edge-wise ridge", "no graph"}
    assert errors["NRSS"] < errors["BLNR"] < errors["covariates only"]
    assert errors["NRSS"] < errors["edge-wise ridge"] < errors["covariates only"]
    assert "30 families" in result.methods and "3 subjects could not be scored" in result.methods
    reordered = bn.cross_validate({"BLNR": blnr, "NRSS": nrss}, folds=3, workers=1, **QUIET).table
    assert_allclose(reordered["squared_error"][["NRSS", "BLNR"]], errors[["NRSS", "BLNR"]])

    with pytest.raises(bn.InputError, match="different transforms"):
        bn.cross_validate({"a": nrss, "b": replace(nrss, transform="rank-normal")})


@pytest.mark.parametrize("name", ["nrss", "blnr", "ripeer"])
def test_held_out_outcome_does_not_affect_scores_of_other_subjects(name):
    model = get_model_and_inputs(name)[0]
    plan = model.held_out()
    is_training = plan.families % 3 > 0
    subject_index, *other_indices = np.flatnonzero(~is_training)
    if name == "ripeer":
        y = model.data.y + 50 * (model.data.index == subject_index)
        perturbed_model = replace(model, data=model.data.assign(y=y))
    else:
        cohort = model.cohort
        observations = cohort.subject_indices == subject_index if name == "blnr" else subject_index
        edges = model.connectomes.edges.copy()
        edges[cohort.scan_rows[observations]] += 50
        labels = {key: getattr(model.connectomes, key) for key in ("subjects", "visits", "nodes")}
        perturbed_model = replace(model, connectomes=bn.Connectomes.from_edges(edges, **labels))
    perturbed_plan = perturbed_model.held_out()
    indices = perturbed_plan.target.ids.get_indexer(plan.target.ids)
    scorer_pairs = [
        (plan.score_fold, perturbed_plan.score_fold),
        (plan.baselines["covariates only"], perturbed_plan.baselines["covariates only"]),
    ]
    # Unlike standardized edge errors, deviances have no scale that the perturbation could change.
    scale = "continuous" if name == "ripeer" else "count"
    with start_run(1, workers=1) as run:
        for score_original, score_perturbed in scorer_pairs:
            original = score_original(is_training, scale, run)
            perturbed = score_perturbed(is_training[np.argsort(indices)], scale, run)[indices]
            assert np.isnan(original[is_training]).all()
            assert original[subject_index] != perturbed[subject_index]
            assert_allclose(original[other_indices], perturbed[other_indices], rtol=1e-6)


def test_baseline_matches_least_squares_and_null_data_favor_no_model():
    result = bn.cross_validate({"null": MODELS["shuffled"]}, folds=5, **QUIET)
    assert result.finding.startswith("No model clearly")
    plan = MODELS["shuffled"].held_out()
    with start_run(1, workers=1) as run:
        folds = draw_folds(plan.target, plan.families, [], 5, run.make_rng(streams.FOLDS))
    y = DATA.y.to_numpy()
    expected = np.mean([(y[k] - y[folds != folds[k]].mean()) ** 2 for k in range(150)])
    assert result.table["squared_error"]["covariates only"] == pytest.approx(expected)


def test_survival_uses_concordance_and_binary_outcome_uses_deviance():
    cox_model = get_model_and_inputs("penalized-cox")[0]
    table = bn.cross_validate({"m": cox_model}, folds=3, **QUIET).table
    assert set(table.index) == {"m", "covariates only", "ridge", "no graph"}
    assert table.index[-1] == "covariates only" and table["concordance"].iloc[0] > 0.62
    stratified = replace(cox_model, covariates=None, strata="site")
    with pytest.raises(bn.InputError, match="within site"):
        bn.cross_validate({"covariate": cox_model, "strata": stratified})
    binary = replace(TRUE_MODEL, data=DATA.assign(y=DATA.y > DATA.y.median()), family="binomial")
    deviance = bn.cross_validate({"m": binary}, folds=3, **QUIET).table["deviance"]
    assert deviance["m"] < deviance["covariates only"] == pytest.approx(2 * np.log(2), rel=0.03)


def test_failed_fold_diagnostics_fail_the_comparison(monkeypatch):
    monkeypatch.setattr(config, "DEFAULT_THRESHOLDS", config.SearchThresholds(final_iterations=0))
    result = bn.cross_validate({"NRSS": get_model_and_inputs("nrss")[0]}, folds=2, **QUIET)
    assert not result.diagnosis.ok and "failed for 'NRSS'" in repr(result)


def test_errors_table_has_one_row_per_held_out_subject():
    result = bn.cross_validate({"true": replace(TRUE_MODEL, data=DATA)}, **QUIET)
    assert sorted(result.errors.index) == sorted(DATA["subject"])
    assert_allclose(result.errors.mean(), result.table["squared_error"])
    assert_allclose(result.errors.sem(), result.table["se"])
    tick_labels = result.plot_errors(Figure().subplots()).get_yticklabels()
    assert [label.get_text() for label in tick_labels] == list(result.table.index)


def test_model_named_like_the_baseline_is_not_mistaken_for_it():
    feature = DATA[TRUE_MODEL.network.index[0]]
    model = replace(
        TRUE_MODEL, data=DATA.assign(y=DATA.y / DATA.y.std() + 3 * feature / feature.std())
    )
    result = bn.cross_validate({"covariates only": model}, **QUIET)
    assert result.table["baseline"]["covariates only (baseline)"]
    assert not result.table["baseline"]["covariates only"]
    assert not result.finding.startswith("No model clearly")


@pytest.mark.slow
@pytest.mark.parametrize("family", comparison.MODEL_BUILDERS)
def test_true_model_ranks_first(family):
    assert sum(comparison.is_true_model_first(family, seed) for seed in range(100, 104)) >= 3
