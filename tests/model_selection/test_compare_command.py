"""Both ranking methods, through `bayesnet compare`."""

import pandas as pd

from bayesnet.cli.main import main
from tests.support.experiments import comparison

MODELS = comparison.build_ripeer_models(1)
TRUE_MODEL = MODELS["true"]


def test_compare_command_ranks_saved_fits_and_reports_failed_diagnostics(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    TRUE_MODEL.network.to_csv("network.csv")
    for name, model in MODELS.items():
        model.data.to_csv(f"{name}.csv", index=False)
        arguments = ["--data", f"{name}.csv", "--network", "network.csv", "--outcome", "y"]
        if name == "left out":
            arguments += ["--draws", "30"]
        assert main(["fit", "ripeer", *arguments, "--out", name, "--quiet"]) in (0, 3)
    assert main(["compare", "shuffled", "true/fit.nc"]) == 0
    assert "“true” predicts" in capsys.readouterr().out
    assert list(pd.read_csv("comparison/comparison.csv").model) == ["true", "shuffled"]
    assert main(["compare", "true", "left out", "--overwrite"]) == 3
    options = ["--cross-validate", "--folds", "3", "--out", "cv"]
    assert main(["compare", "true", "shuffled", *options]) == 0
    assert len(pd.read_csv("cv/comparison.csv")) == 4
    assert (tmp_path / "cv/report.html").exists()
