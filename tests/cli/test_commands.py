"""The commands, their exit codes and their imports."""

import shutil
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from bayesnet.cli.main import COMMANDS, main
from bayesnet.nrss import config
from bayesnet.stats.graphs import convert_to_edges
from tests.support import zoo
from tests.support.nrss_studies import write_files

FIT_ARGUMENTS = [
    "fit",
    "nrss",
    "--connectomes",
    "scans.npz",
    "--genotypes",
    "cohort.bed",
    "--seed",
    "1",
]
MODELS_DIRECTORY = Path(__file__).parents[2] / "models"


@pytest.fixture
def working_directory(study, tmp_path, monkeypatch):
    write_files(study, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_demo_recovers_true_effects(tmp_path):
    command = [sys.executable, "-m", "bayesnet", "demo"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    table = pd.read_csv(tmp_path / "bayesnet-demo" / "planted.csv")
    true_effects = table.query("planted != '(none)'")
    assert len(true_effects) == 4 and (true_effects.map_correlation > 0.9).all()
    assert all(snp in process.stdout for snp in true_effects["planted"])
    assert "\x1b" not in process.stderr and "Warning" not in process.stderr


def test_fit_matches_python_api_and_writes_reproducible_study(working_directory, fit, capsys):
    options = ["--data", "people.csv", "--covariates", "age + sex", "--out", "first", "--quiet"]
    assert main([*FIT_ARGUMENTS, *options]) == 0 and capsys.readouterr() == ("", "")
    pd.testing.assert_frame_equal(bn.load("first/fit.nc").snps, fit.snps)
    assert list(pd.read_csv("first/snps.csv", index_col="snp").selected) == list(fit.snps.selected)
    assert main(["run", "first/study.toml", "--out", "second", "--workers", "1"]) == 0
    for name in ("snps.csv", "edges.csv", "study.toml"):
        assert Path("first", name).read_text() == Path("second", name).read_text()


def test_run_resolves_paths_relative_to_study_file(working_directory, monkeypatch):
    lines = (
        'model = "nrss"',
        'connectomes = "scans.npz"',
        'genotypes = "cohort"',
        'network = "none"',
    )
    (working_directory / "study.toml").write_text("\n".join([*lines, "[priors]", "psi = 1"]))
    monkeypatch.chdir(working_directory.parent)
    assert main(["run", str(working_directory / "study.toml")]) == 0
    metadata = bn.load(working_directory / "results" / "fit.nc").metadata
    assert metadata["priors"]["psi"] == 1 and metadata["description"]["Network"] == "none"
    assert (
        f"seed = {metadata['seed']}" in (working_directory / "results" / "study.toml").read_text()
    )


def test_fit_accepts_predictors_without_positions_or_alleles(study, working_directory, capsys):
    score = study.genotypes.to_numpy()[:, study.genotypes.variants.index == study.truth.causal[0]]
    pd.DataFrame({"IID": study.genotypes.subjects, "risk": score[:, 0]}).to_csv(
        "s.csv", index=False
    )
    assert main(["fit", "nrss", "--connectomes", "scans.npz", "--genotypes", "s.csv"]) == 0
    assert "risk is associated with" in capsys.readouterr().out


def test_existing_outputs_require_overwrite_flag(working_directory, capsys):
    (working_directory / "results").mkdir()
    (working_directory / "results" / "snps.csv").write_text("existing")
    assert main(FIT_ARGUMENTS) == 2 and "--overwrite" in capsys.readouterr().err
    assert main(["demo", "--out", "results"]) == 2
    assert (working_directory / "results" / "snps.csv").read_text() == "existing"
    assert (
        main([*FIT_ARGUMENTS, "--overwrite", "--priors", "psi=0.5", "nu=0.2", "--snp_sets", "none"])
        == 0
    )
    assert bn.load("results/fit.nc").metadata["priors"]["nu"] == 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fitt"], "Did you mean 'fit'"),
        (["fit", "nrs"], "Did you mean 'nrss'"),
        (["fit", "nrss"], "needs connectomes"),
        ([*FIT_ARGUMENTS, "--covariate", "age"], "Did you mean '--covariates'"),
        ([*FIT_ARGUMENTS, "--fdr", "high"], "invalid float"),
        ([*FIT_ARGUMENTS, "--priors", "psi"], "name=0.5"),
        ([*FIT_ARGUMENTS, "--data", "missing.csv"], "missing.csv does not exist"),
        ([*FIT_ARGUMENTS, "--data", "people.csv", "--covariates", "agee"], "Did you mean 'age'"),
        ([*FIT_ARGUMENTS, "--out", "people.csv/run"], "cannot be written"),
        (["run", "people.csv"], "cannot be read as a TOML study file"),
    ],
)
def test_bad_input_prints_one_message_and_exits_with_2(
    working_directory, capsys, arguments, message
):
    assert main(arguments) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert not (working_directory / "results").exists()


def test_failed_diagnosis_writes_outputs_and_exits_with_3(working_directory, monkeypatch, capsys):
    monkeypatch.setattr(config, "DEFAULT_THRESHOLDS", config.SearchThresholds(final_iterations=0))
    assert main([*FIT_ARGUMENTS, "--quiet"]) == 3 and "FAILED" in capsys.readouterr().err
    assert "FAILED" in (working_directory / "results" / "report.html").read_text()


def run_without_imports(arguments, forbidden_modules):
    """Run a command in a new process, and fail if it imports one of `forbidden_modules`."""
    code = f"""
import contextlib, sys
from bayesnet.cli.main import main
with contextlib.suppress(SystemExit):
    main({arguments!r})
assert not sys.modules.keys() & {forbidden_modules!r}
"""
    return subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize(("flag", "expected"), [("-h", "demo"), ("--version", bn.__version__)])
def test_help_and_version_do_not_import_numpy(flag, expected):
    assert expected in run_without_imports([flag], ["numpy"])


@pytest.mark.parametrize(
    ("command", "used_model"),
    [("fit ripeer", "ripeer"), ("predict", None), ("inspect", None), ("annotate", "nrss")],
)
def test_command_imports_no_unused_model_or_matplotlib(command, used_model):
    models = [
        f"bayesnet.{name}" for name in ("nrss", "blnr", "ripeer", "cox") if name != used_model
    ]
    output = run_without_imports([*command.split(), "--help"], [*models, "matplotlib", "pymc"])
    assert output.startswith(f"usage: bayesnet {command}")


def test_every_command_has_a_handler():
    assert all(callable(resolve_name(command.handler)) for command in COMMANDS.values())


def iter_catalog_files():
    for path in sorted(MODELS_DIRECTORY.glob("*/*.toml")):
        marks = [pytest.mark.slow] if 'model = "network-cox"' in path.read_text() else []
        yield pytest.param(path, id=f"{path.parent.name}/{path.name}", marks=marks)


@pytest.mark.parametrize("path", list(iter_catalog_files()))
@pytest.mark.slow
def test_catalog_study_files_run_unmodified(path, tmp_path):
    assert main(["run", shutil.copy(path, tmp_path), "--quiet"]) == 0
    (truth_file,) = tmp_path.glob("**/planted.csv")
    # The BLNR paper's effects are of two or three standard errors, so about a third are missed.
    max_missed_fraction = 0.5 if path.match("blnr/paper.toml") else 0.1
    assert (pd.read_csv(truth_file).found == "(missed)").mean() < max_missed_fraction


def test_demo_overwrites_only_previous_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bn.RiPEER.fit_type, "_figures", lambda _: [])
    for _ in range(2):
        assert main(["demo", "ripeer", "--out", "a"]) == 0
    assert main(["run", "a/study.toml", "--out", "a", "--seed", "5", "--overwrite"]) == 0
    assert main(["demo", "ripeer", "--out", "a"]) == 2
    assert "already contains" in capsys.readouterr().err


def test_simulate_writes_runnable_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["simulate", "ripeer", "cliques", "--out", "study", "--seed", "3"]) == 0
    assert main(["run", "study/study.toml", "--method", "map"]) == 0
    assert len(bn.load("study/results").coefficients()) == 100
    assert main(["simulate", "ripeer", "paper"]) == 2


@pytest.mark.parametrize("name", zoo.MODEL_NAMES)
def test_predict_matches_python_api(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fit = zoo.get_cached_fit(name)
    fit.save("fit.nc")
    inputs = zoo.get_model_and_inputs(name)[1]
    *genotypes, data = inputs
    data.to_csv("new.csv", index=False)
    arguments = ["predict", "fit.nc", "--data", "new.csv"]
    if genotypes:
        assert main(arguments) == 2 and "needs --genotypes" in capsys.readouterr().err
        table = pd.DataFrame(genotypes[0].to_numpy(), columns=genotypes[0].variants.index)
        table.assign(subject=genotypes[0].subjects).to_csv("snps.csv", index=False)
        arguments += ["--genotypes", "snps.csv"]
    assert main(arguments) == 0
    expected = np.asarray(fit.predict(*inputs))
    written = pd.read_csv("predictions.csv", index_col=0)
    assert written.index.str.contains("sub-|P0").all()
    expected = convert_to_edges(expected) if expected.ndim == 3 else expected[:, None]
    np.testing.assert_allclose(written.iloc[:, : expected.shape[1]], expected, rtol=1e-5, atol=1e-6)
