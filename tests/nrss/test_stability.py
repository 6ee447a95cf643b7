"""Stability selection."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesnet.cli.main import main
from tests.support.nrss_studies import (
    build_strong_model,
    get_strong_study,
    write_files,
)


def test_stability_selection_agrees_between_api_and_command_line(tmp_path, monkeypatch):
    result = build_strong_model().stability(
        {"psi": [0, 1, 9]}, splits=4, seed=1, workers=1, quiet=True
    )
    assert list(result.snps.query("stable").index) == list(get_strong_study().truth.causal)
    assert result.snps["selection_frequency"].max() == pytest.approx(2 / 3)
    stable = result.edges.query("stable")
    assert len(stable) >= 55
    assert all(
        get_strong_study().truth.get_true_effect(e.snp).loc[e.node_a, e.node_b]
        for e in stable.itertuples()
    )
    mean_selected_count = result.snps["selection_frequency"].sum() * 3 / 2
    assert result.expected_false == pytest.approx(mean_selected_count**2 / (0.2 * 400))

    write_files(get_strong_study(), tmp_path)
    monkeypatch.chdir(tmp_path)
    command = (
        "stability nrss --connectomes scans.npz --genotypes cohort.bed --data people.csv "
        "--covariates age+C(site) --settings psi=0,1,9 --splits 4 --seed 1 --workers 2 --out s"
    )
    assert main(command.split()) == 0 and main(["tune", "s/study.toml", "--out", "t"]) == 0
    written = pd.read_csv("s/stable_snps.csv")
    assert_allclose(written["selection_frequency"], result.snps["selection_frequency"], atol=1e-6)
    assert len(pd.read_csv("t/tuning.csv")) == 9
