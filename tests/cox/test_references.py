"""PenalizedCox against the R packages Coxnet, glmnet and survival."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesnet as bn
from bayesnet.stats.graphs import compute_laplacian
from bayesnet.stats.survival.outcome import compute_epanechnikov_weights
from bayesnet.stats.survival.partial_likelihood import compute_log_partial_likelihood


def build_model(directory, expected, entry, **options):
    case_settings = expected["settings"]
    settings = entry["settings"]
    adaptive = settings["adaptive_l1"] or (settings["adaptive_sign"] and "signs")
    has_graph = settings["quadratic"] == "laplacian"
    options = {name: case_settings.get(name) for name in ("index", "bandwidth", "grid")} | options
    return bn.PenalizedCox(
        directory / "data.csv",
        time="time",
        event="status",
        features="z*",
        ties="breslow",
        network=directory / "network.csv" if has_graph else None,
        adaptive=adaptive,
        pilot=expected["pilot"]["ridge_lambda"] if adaptive else None,
        alpha=settings["alpha"],
        trim=False,
        bootstrap=0,
        **options,
    )


def compute_objective(model, fit, expected, entry):
    """Evaluate the paper's objective function at each grid point."""
    settings = entry["settings"]
    z = model.sample.values
    values = []
    grid = expected["settings"].get("grid", [None])
    matrix = np.eye(z.shape[1])
    if settings["quadratic"] == "laplacian":
        matrix = np.where(matrix, 1, compute_laplacian(model.sample.weights))
    for grid_index, stage in enumerate(grid):
        b = fit.coefficients(stage).estimate.to_numpy() * z.std(axis=0)
        pilot = np.ones_like(b)
        if settings["adaptive_sign"]:
            pilot_coefficients = list(expected["pilot"]["coef_standardised"].values())
            pilot = np.reshape(pilot_coefficients, (b.size, -1))[:, grid_index]
        kernel = (
            1.0
            if stage is None
            else compute_epanechnikov_weights(model._inputs.index - stage, model.bandwidth)
        )
        log_likelihood = compute_log_partial_likelihood(
            model._outcome.build_risk_sets(kernel), z / z.std(axis=0) @ b
        )[0]
        l1_norm = np.abs(b / (pilot if settings["adaptive_l1"] else 1)).sum()
        signed = np.sign(pilot) * b
        penalty = (
            settings["alpha"] * l1_norm + (1 - settings["alpha"]) / 2 * signed @ matrix @ signed
        )
        values.append(settings["lambda"] * penalty - log_likelihood / len(z))
    return values


@pytest.mark.parametrize(
    "case", ["coxnet_blocks", "coxnet_ties_weighted", "coxnet_local", "glmnet_cox"]
)
def test_penalized_coefficients_and_objective_match_reference(reference, case):
    directory, expected = reference(case)
    for entry in expected["fits"].values():
        model = build_model(directory, expected, entry, strength=entry["settings"]["lambda"])
        fit = model.fit(quiet=True)
        actual = [fit.coefficients(at).estimate for at in expected["settings"].get("grid", [None])]
        assert_allclose(
            np.transpose(actual).ravel(), np.ravel(list(entry["coef"].values())), rtol=0, atol=1e-5
        )
        assert fit.diagnose().ok and fit.selection.selected.sum() == entry["n_nonzero"]
        assert_allclose(
            compute_objective(model, fit, expected, entry), entry["objective"], rtol=0, atol=1e-8
        )


@pytest.mark.parametrize("case", ["coxnet_blocks", "coxnet_ties_weighted", "coxnet_local"])
def test_cross_validation_scores_and_max_strength_match_coxnet(reference, case):
    directory, expected = reference(case)
    for entry in expected["fits"].values():
        options = {"folds": "fold", "published": True}
        fit = build_model(
            directory, expected, entry, strength=entry["cv"]["lambda"], **options
        ).fit(quiet=True)
        assert_allclose(fit.tuning.score, entry["cv"]["score"], rtol=0, atol=1e-5)
        path = build_model(directory, expected, entry, **options).fit(quiet=True).tuning
        assert path.strength[0] == pytest.approx(entry["lambda_max"], rel=1e-5)


def test_unpenalized_fit_with_ties_and_delayed_entry_matches_coxph(reference):
    directory, expected = reference("coxph_ties_truncation")
    data = bn.read_table(directory / "data.csv")
    for entry in expected["fits"].values():
        model = bn.PenalizedCox(
            data, time="time", event="status", features="z*", strength=0, **entry["settings"]
        )
        fit = model.fit(quiet=True)
        table = fit.coefficients()
        eta = fit.predict(data).to_numpy()
        assert_allclose(
            table[["estimate", "sd"]],
            pd.DataFrame({k: entry[k] for k in ("coef", "se")}),
            rtol=0,
            atol=1e-7,
        )
        log_likelihoods = [
            compute_log_partial_likelihood(model._outcome.build_risk_sets(), predictor)[0]
            for predictor in (0 * eta, eta)
        ]
        assert log_likelihoods == pytest.approx([entry["loglik_null"], entry["loglik"]], abs=1e-7)
        assert fit.concordance(data) == pytest.approx(entry["concordance"], abs=1e-7)
        baseline = entry["baseline_cumhaz_at_zero_features"]
        actual = -np.log(fit.survival(data[:1] * 0, baseline["time"]))
        assert_allclose(actual.iloc[0], baseline["value"], rtol=0, atol=1e-7)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_fit_with_strata_weights_entry_and_covariates_matches_coxph(rscript, tmp_path, ties):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "x"])
    data = data.assign(
        site=rng.choice(list("pqr"), 300), w=rng.uniform(0.5, 3, 300), entry=rng.integers(0, 4, 300)
    )
    data["time"] = data.entry + np.ceil(rng.exponential(5, 300) / np.exp(data.a - data.x / 2))
    data["event"] = rng.binomial(1, 0.7, 300)
    data.to_csv(tmp_path / "data.csv", index=False)
    rscript(
        tmp_path,
        f"""library(survival); d <- read.csv("data.csv")
        fit <- coxph(Surv(entry, time, event) ~ a + b + x + strata(site), d, w, ties = "{ties}")
        curve <- summary(survfit(fit, d[1, ]), times = c(3, 6, 9))$surv
        d$eta <- drop(as.matrix(d[, 1:3]) %*% coef(fit))
        c <- concordance(Surv(entry, time, event) ~ eta + strata(site), d, reverse = TRUE)
        writeLines(format(c(coef(fit), curve, c$concordance), digits = 15), "out.txt")""",
    )
    expected = np.loadtxt(tmp_path / "out.txt")
    columns = {"time": "time", "event": "event", "entry": "entry", "strata": "site", "weights": "w"}
    fit = bn.PenalizedCox(data, **columns, covariates="x", strength=0, ties=ties).fit(quiet=True)
    actual = [*fit.coefficients().estimate, *fit.covariate_effects().estimate]
    actual += [*fit.survival(data[:1], [3, 6, 9]).iloc[0], fit.concordance(data.drop(columns="w"))]
    assert_allclose(actual, expected, atol=2e-6)


def test_proportional_hazards_p_value_matches_cox_zph(rscript, tmp_path):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"a": rng.normal(size=200), "event": rng.binomial(1, 0.7, 200)})
    data["time"] = np.exp(data.a + rng.normal(size=200))
    data.to_csv(tmp_path / "data.csv", index=False)
    rscript(
        tmp_path,
        """library(survival); fit <- coxph(Surv(time, event) ~ a, read.csv("data.csv"))
        write(cox.zph(fit, "rank")$table[1, "p"], "out.txt")""",
    )
    fit = bn.PenalizedCox(data, time="time", event="event", strength=0).fit(quiet=True)
    assert_allclose(fit.proportional_hazards.p_value, np.loadtxt(tmp_path / "out.txt"), rtol=1e-4)
