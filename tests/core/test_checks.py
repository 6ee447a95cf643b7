"""Diagnostics, ArviZ, and the checks that refit a model."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from bayesnet.blnr.inference.mcmc import steps
from bayesnet.cli.main import main
from bayesnet.core.convergence import check_convergence, check_pareto_k, compute_convergence_table
from bayesnet.core.refits import NullCheck
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.nrss.simulate import add_twins, inject_effects
from tests.support.blnr_studies import make_unbalanced_study
from tests.support.nrss_studies import make_small_study
from tests.support.zoo import (
    MODEL_NAMES,
    POSTERIOR_MODEL_NAMES,
    get_cached_fit,
    get_model_and_inputs,
)

NOISE = np.random.default_rng(0).normal(size=(4, 1000))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_diagnose_passes_default_fits(name):
    assert get_cached_fit(name).diagnose().ok
    assert not any("fit" in pd.DataFrame(table) for table in get_cached_fit(name).tables().values())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", POSTERIOR_MODEL_NAMES)
def test_arviz_accepts_idata_unchanged(name):
    tree = get_cached_fit(name).idata
    assert az.summary(tree)["r_hat"].max() < 1.02 and np.isfinite(az.loo(tree).elpd)
    for plot in (az.plot_trace_dist, az.plot_ppc_dist):
        figure = plot(tree, backend="matplotlib").viz["figure"].item()
        assert any(ax.has_data() for ax in figure.axes)
        plt.close(figure)
    assert all(dim in tree["posterior"].coords for dim in tree["posterior"].dims)


@pytest.mark.parametrize(
    ("draws", "failure"),
    [
        ({"constant": 0 * NOISE, "mixed": NOISE}, None),
        (
            {"constant": 0 * NOISE, "offset": NOISE + 5 * np.arange(4)[:, None]},
            "offset.*not mixing",
        ),
        ({"mixed": NOISE, "indicator": 0 * NOISE + [[0], [0], [1], [1]]}, "indicator.*not mixing"),
        ({"short": NOISE[:, :20]}, "short.*more draws"),
    ],
)
def test_constant_quantities_neither_fail_nor_mask_failures(draws, failure):
    checks = check_convergence(
        compute_convergence_table(draws), next(iter(draws.values())).shape[1]
    )
    failed = pd.Series([str(check) for check in checks if not check.ok], dtype=str)
    assert failed.str.contains(failure).any() if failure else failed.empty


def test_pareto_check_warns_about_outlier():
    model, (data,) = get_model_and_inputs("ripeer")
    with_outlier = data.copy()
    with_outlier.loc[0, ["z002", "y"]] = 30, -200
    fit = bn.RiPEER(with_outlier, outcome="y", network=model.network).fit(seed=1, quiet=True)
    check = check_pareto_k(fit.idata["log_likelihood"]["y"])
    assert fit.diagnose().ok and check.caution and check in fit.diagnose().checks
    assert (
        f"for {int((az.loo(fit.idata, pointwise=True).pareto_k > 0.7).sum())} of" in check.message
    )
    assert not fit.predictive_check.set_index("statistic")["inside"]["kurtosis"]


@pytest.fixture
def blnr_command(tmp_path, monkeypatch):
    scans, data, blocks = make_unbalanced_study(has_missing_edges=False)
    monkeypatch.chdir(tmp_path)
    labels = {"subject": data.subject.to_numpy(str), "visit": data.visit.to_numpy()}
    np.savez("scans.npz", connectomes=scans.to_numpy(), **labels)
    data.to_csv("data.csv", index=False)
    command = "fit blnr --connectomes scans.npz --data data.csv --exposure snp --seed 1 --quiet"
    return [*command.split(), "--blocks", str(blocks.nunique())]


def test_too_few_draws_fail_and_label_every_output(blnr_command, tmp_path, capsys):
    assert main([*blnr_command, "--draws", "20"]) == 3
    assert "more draws" in capsys.readouterr().err
    assert main(["report", "results", "--figures", "svg"]) == 3
    tables = [pd.read_csv(path) for path in tmp_path.glob("results/*.csv")]
    assert len(tables) > 3 and all(
        table["fit"].str.contains("FAILED").all() for table in tables if len(table)
    )
    for name in ("report.html", "figure-1.svg", "fit.nc"):
        assert b"FAILED its diagnostics" in (tmp_path / "results" / name).read_bytes()


def test_non_mixing_chains_fail_after_first_round(blnr_command, monkeypatch, capsys):
    def sample_with_offsets(*arguments, original=steps.sample_chains, **options):
        posterior = original(*arguments, **options)
        return posterior.assign(scan_variance=posterior.scan_variance + 9 * posterior.chain)

    monkeypatch.setattr(steps, "sample_chains", sample_with_offsets)
    assert main(blnr_command) == 3 and "not mixing" in capsys.readouterr().err
    assert bn.load("results").idata["posterior"].sizes["draw"] == 1000


def test_default_fit_adds_rounds_until_convergence(blnr_command, monkeypatch):
    monkeypatch.setattr("bayesnet.core.convergence.MIN_ESS", 600)
    monkeypatch.setattr("bayesnet.core.sampling.Sampling.draw_count", 150)
    assert main(blnr_command) == 0
    assert bn.load("results").idata["posterior"].sizes["draw"] > 150


def test_calibration_check_fails_for_inflated_scan(monkeypatch):
    scans = make_small_study(seed=3, causal_count=0, subject_count=160).connectomes
    twins = add_twins(
        inject_effects(scans, simulate_genotypes(160, 5500, ld=0, seed=3), n_causal=0), 3
    )[0]
    for relatives, ok in (None, True), ("none", False):
        model = bn.NRSS(twins.connectomes, twins.genotypes, relatives=relatives, fdr=1e-9)
        check = model.fit(seed=1, quiet=True).diagnose().checks[1]
        assert check.ok == ok and "inflation factor" in check.message


@pytest.mark.parametrize("name", POSTERIOR_MODEL_NAMES)
def test_predictive_intervals_cover_observed_moments(name):
    posterior = get_cached_fit(name).predictive_check.set_index("statistic")
    assert posterior.loc[["mean", "sd"], "inside"].all()
    prior = bn.predictive_check(
        get_model_and_inputs(name)[0].prior_predictive(100, seed=1)
    ).set_index("statistic")
    assert np.isfinite(prior[["lower", "upper"]]).all(axis=None)
    assert prior.loc["sd", "upper"] > prior.loc["sd", "observed"]


def test_predictive_draws_do_not_reveal_genotypes():
    scores = get_cached_fit("nrss").idata["posterior_predictive"]["score"]
    assert scores.mean("draw").std() < 0.2 * scores.std()


@pytest.mark.parametrize("name", ["nrss", "blnr", "ripeer", "penalized-cox"])
def test_null_check_removes_discoveries(name):
    check = get_model_and_inputs(name)[0].null_check(6, seed=1, quiet=True)
    assert get_cached_fit(name).results()["found"].any()
    assert check.ok and (check.table["discoveries"] > 0).sum() <= 2 and "of 6 fits" in repr(check)
    assert not NullCheck(check.table.assign(discoveries=1), 0.05, 1).ok


@pytest.mark.parametrize(("name", "prior"), [("nrss", "lambda_h"), ("ripeer", "ridge_median")])
def test_prior_sensitivity_shift_increases_with_factor(name, prior):
    small, large = (
        get_model_and_inputs(name)[0].prior_sensitivity(prior, factor=factor, seed=1, quiet=True)
        for factor in (1.1, 1e4)
    )
    assert list(small["prior"]) == [prior] * 2 and not small[["gained", "lost"]].any(axis=None)
    assert large["relative_shift"].max() > 2 * small["relative_shift"].max()
