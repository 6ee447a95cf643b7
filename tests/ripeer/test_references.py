"""Comparisons with the stored outputs of mdpeer and mgcv."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesnet as bn

CASES = ["ripeer_blocks", "ripeer_covariates", "ripeer_wide"]


def fit_case(directory, expected, **options):
    settings = expected["settings"]
    return bn.RiPEER(
        directory / "data.csv",
        outcome="y",
        network=directory / "network.csv",
        covariates=settings["covariates"],
        laplacian="normalized" if settings["laplacian"] == "normalised" else "plain",
        standardize=False,
        **options,
    ).fit("map", seed=1, quiet=True)


def get_penalty_weights(entry):
    return {"graph": entry["lambda_Q"], "ridge": entry["lambda_R"] or 0}


@pytest.mark.parametrize("case", CASES)
def test_coefficients_match_mdpeer_at_fixed_weights(reference, case):
    directory, expected = reference(case)
    for entry in filter(lambda entry: "b" in entry, expected["fits"].values()):
        fit = fit_case(directory, expected, penalties=get_penalty_weights(entry), published=True)
        assert_allclose(fit.coefficients().estimate, pd.Series(entry["b"]), rtol=0, atol=1e-8)
        beta = fit.covariate_effects.estimate.rename(index=str.lower)
        assert beta[list(entry["beta"])].to_dict() == pytest.approx(entry["beta"], abs=1e-8)
        # At one non-optimal solution, mdpeer's recorded objective has an error of 5e-4.
        if entry["objective"] and abs(entry["check"]["objective_error"]) < 1e-6:
            assert fit.metadata["criterion"] == pytest.approx(entry["objective"], abs=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_published_weights_match_mdpeer(reference, case):
    directory, expected = reference(case)
    entry = expected["fits"][expected["reference_fit"]]
    fit = fit_case(directory, expected, published=True)
    assert fit.penalties == pytest.approx(get_penalty_weights(entry), rel=1e-4)
    assert fit.metadata["criterion"] == pytest.approx(entry["objective"], abs=1e-6)


@pytest.mark.parametrize("case", CASES[:2])
@pytest.mark.parametrize("variant", ["riPEERc", "vrPEER"])
def test_single_weight_variants_match_mdpeer(reference, case, variant):
    directory, expected = reference(case)
    fit = fit_case(directory, expected, published=True, variant=variant.lower())
    assert fit.penalties == pytest.approx(get_penalty_weights(expected["fits"][variant]), rel=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_reml_matches_mgcv_and_independent_reference(reference, case):
    directory, expected = reference(case)
    fit, independent = fit_case(directory, expected), expected["independent"]["reml"]
    assert fit.metadata["criterion"] == pytest.approx(independent["objective"], abs=1e-6)
    entry = expected["mgcv_reml"] or independent
    assert fit.penalties == pytest.approx(get_penalty_weights(entry), rel=1e-4)
    assert_allclose(fit.coefficients().estimate, pd.Series(entry["b"]), atol=1e-5)
    if expected["mgcv_reml"]:
        assert_allclose(fit.coefficients().sd, pd.Series(entry["b_posterior_sd"]), rtol=1e-4)
