"""Immutability of models, and refits without their files."""

from dataclasses import FrozenInstanceError

import pytest

import bayesnet as bn
from tests.support import cox_studies
from tests.support.zoo import MODEL_NAMES, get_model_and_inputs


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_fields_cannot_be_assigned_after_construction(name):
    model = get_model_and_inputs(name)[0]
    for field_name in ("subject", "sample" if hasattr(model, "sample") else "_loaded_inputs"):
        with pytest.raises(FrozenInstanceError, match=field_name):
            model._initialize_fields(**{field_name: None})


@pytest.mark.parametrize("name", ["nrss", "blnr", "ripeer", "network-cox"])
def test_with_priors_changes_one_prior_and_reloads_no_input(name, tmp_path):
    model_type = bn.zoo.get_model_class(name)
    options = model_type.simulations["example"](tmp_path / "study", 1).options
    model = model_type(**options)
    for path in (tmp_path / "study").rglob("*"):
        if path.is_file() and path.suffix != ".bed":  # calls are streamed, and never loaded
            path.unlink()
    original = model._get_prior_values()
    prior_name = next(iter(original))

    refit_model = model._with_priors({prior_name: 0.125})
    assert refit_model._get_prior_values() == original | {prior_name: 0.125}
    assert model._get_prior_values() == original
    assert refit_model.describe()["Analysed"] == model.describe()["Analysed"]
    with pytest.raises(bn.InputError, match="must be a positive number"):
        model._with_priors({prior_name: -1})


def test_refit_does_not_read_controls_file(tmp_path):
    controls_path = tmp_path / "controls.csv"
    cox_studies.make_study(120, 1).to_csv(controls_path, index=False)
    options = {"features": "z*", "network": "correlation", "controls": controls_path}
    model = bn.NetworkCox(cox_studies.make_study(120, 0), time="time", event="event", **options)
    controls_path.unlink()
    refit_model = model._with_priors({"slab_sd": 1})
    assert model.sample.weights.any()
    assert (refit_model.sample.weights == model.sample.weights).all()


def test_required_counts_reject_none():
    model = bn.NetworkCox(cox_studies.make_study(120, 0), time="time", event="event", features="z*")
    with pytest.raises(bn.InputError, match="runs must be an integer"):
        model.null_check(None)
    with pytest.raises(bn.InputError, match="draws must be an integer"):
        model.prior_predictive(None)
    with pytest.raises(bn.InputError, match="folds must be an integer"):
        bn.cross_validate({"model": model}, folds=None)
