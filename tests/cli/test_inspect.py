"""`bayesnet inspect`, and the errors for corrupt input files."""

import numpy as np
import pandas as pd
import pytest

from bayesnet.cli.main import main
from tests.support.nrss_studies import write_files


@pytest.fixture
def working_directory(study, tmp_path, monkeypatch):
    write_files(study, tmp_path)
    scans = study.connectomes
    matrices = scans.to_numpy()[:30]
    matrices[4] *= 50
    matrices[7, 2] = matrices[7, :, 2] = np.nan
    (tmp_path / "conn").mkdir()
    for subject, matrix in zip(scans.subjects, matrices, strict=False):
        pd.DataFrame(matrix, scans.nodes, scans.nodes).to_csv(
            tmp_path / "conn" / f"sub-{subject}.csv"
        )
    study.participants[2:].assign(age=["89+", *study.participants.age[3:]]).to_csv(
        tmp_path / "people.csv", index=False
    )
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("scans", ["conn", "conn/*.csv"])
def test_inspect_reports_contents_anomalies_and_id_matches(working_directory, study, capsys, scans):
    assert main(["inspect", "people.csv", scans, "cohort.bed", "cohort.fam"]) == 0
    output = capsys.readouterr().out
    ids = study.connectomes.subjects
    for line in (
        "30 scans of 24 nodes",
        f"Nodes missing from some scan: '{study.connectomes.nodes[2]}'",
        f"Outlying in size of weights: 'sub-{ids[4]}'\n",
        "400 SNPs",
        "The effect allele is the .bim's first",
        "QC would remove",
        "but also the text '89+'",
        "28 of the 30 subjects of the connectomes are in every input",
        f"the connectomes have 'sub-{min(ids[:2])}', 'sub-{max(ids[:2])}'",
    ):
        assert line in output


def truncate_content(content):
    return content[: int(0.6 * len(content))]


@pytest.mark.parametrize(
    ("name", "corrupt_content"),
    [
        *(
            (name, truncate_content)
            for name in ("cohort.bed", "cohort.bim", "cohort.fam", "scans.npz", "people.csv")
        ),
        *(
            (name, lambda _: b"")
            for name in ("cohort.bed", "cohort.bim", "scans.npz", "people.csv")
        ),
        ("cohort.bim", lambda content: content[content.index(b"\n") + 1 :]),
        ("cohort.fam", lambda content: content[content.index(b"\n") + 1 :]),
        ("people.csv", lambda content: content.replace(b",F,", b",F,extra,", 1)),
        ("people.csv", lambda content: content.replace(b"99.0", b"old")),
    ],
)
def test_fit_of_corrupt_file_prints_one_message_and_exits_with_2(
    working_directory, study, capsys, name, corrupt_content
):
    study.participants.assign(age=[99.0, *study.participants.age[1:]]).to_csv(
        "people.csv", index=False
    )
    (working_directory / name).write_bytes(corrupt_content((working_directory / name).read_bytes()))
    files = ["--connectomes", "scans.npz", "--genotypes", "cohort.bed", "--data", "people.csv"]
    assert main(["fit", "nrss", *files, "--covariates", "age + site"]) == 2
    error = capsys.readouterr().err
    assert error.count("\n") == 1 and (name[:6] in error or "'old' is not a number" in error)
