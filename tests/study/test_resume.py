"""Checkpoints, resumption and the staged commit of outputs."""

import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesnet as bn
from bayesnet.cli.main import main
from bayesnet.core.run import Job, start_run
from bayesnet.io.genotypes.plink import write_bed
from bayesnet.runtime import checkpoint
from tests.support import zoo
from tests.support.nrss_studies import make_small_study, swap_alleles, write_files

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")

# Runs a command that sends itself a signal at the n-th call of a function.
SIGNAL_SCRIPT = """
import os, pkgutil, signal, sys
from bayesnet.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
owner_name, function_name, call_number, signal_number, *arguments = sys.argv[1:]
owner = pkgutil.resolve_name(owner_name)
original = getattr(owner, function_name)
remaining_calls = [int(call_number)]
def signal_and_call(*args):
    remaining_calls[0] -= 1
    if not remaining_calls[0]:
        os.kill(os.getpid(), int(signal_number))
    return original(*args)
setattr(owner, function_name, signal_and_call)
sys.exit(main(arguments))
"""
SIGNAL_POINTS = {
    "first scan": ("bayesnet.runtime.checkpoint:CheckpointSection", "save_result", 12),
    "EM": ("bayesnet.nrss.inference.selection.refinement", "refit_confirmed_loci", 1),
    "output": ("bayesnet.study.runner", "write_csv", 2),
}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_files(make_small_study(seed=3, snp_count=4000), directory)
    return directory


def build_fit_arguments(directory, output_directory, *flags):
    inputs = ["--connectomes", directory / "scans.npz", "--genotypes", directory / "cohort.bed"]
    return list(map(str, ["fit", "nrss", *inputs, "--out", output_directory, *flags]))


def run_until_signal(arguments, point, signal_number=9):
    script_arguments = map(str, (*SIGNAL_POINTS[point], int(signal_number)))
    command = [sys.executable, "-c", SIGNAL_SCRIPT, *script_arguments, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def read_tables(directory):
    return {path.name: path.read_text() for path in directory.glob("*.csv")}


@pytest.fixture
def saved_items(monkeypatch):
    """A list to which the index of each result is appended once it is in the checkpoint."""
    original = checkpoint.CheckpointSection.save_result
    item_indices = []

    def save_and_record(section, item_index, result):
        original(section, item_index, result)
        item_indices.append(item_index)

    monkeypatch.setattr(checkpoint.CheckpointSection, "save_result", save_and_record)
    return item_indices


@requires_posix
@pytest.mark.parametrize("point", SIGNAL_POINTS)
def test_killed_run_resumes_with_identical_tables(
    point, input_directory, tmp_path, saved_items, capsys
):
    output_directory = tmp_path / "run"
    reference_directory = tmp_path / "uninterrupted"
    # Without --seed, the resumed run must read the seed from the checkpoint.
    arguments = build_fit_arguments(input_directory, output_directory)
    assert run_until_signal(arguments, point).returncode == -signal.SIGKILL
    assert not read_tables(output_directory)
    assert main(arguments) == 0 and "Resuming" in capsys.readouterr().err
    resumed_count = len(saved_items)
    study_file = output_directory / "study.toml"
    assert main(["run", str(study_file), "--out", str(reference_directory)]) == 0
    assert resumed_count <= len(saved_items) - resumed_count - 11
    assert read_tables(output_directory) == read_tables(reference_directory)
    assert "snps.csv" in read_tables(output_directory)
    assert sorted(os.listdir(output_directory)) == sorted(os.listdir(reference_directory))
    assert not (output_directory / "checkpoint.sqlite").exists()
    assert main(arguments) == 2 and "already contains fit.nc" in capsys.readouterr().err


@requires_posix
def test_resume_detects_changed_options_and_files(tmp_path, capsys):
    study = make_small_study(seed=3, snp_count=4000)
    write_files(study, tmp_path)
    arguments = build_fit_arguments(tmp_path, tmp_path / "run", "--seed", 1)
    process = run_until_signal(arguments, "first scan", signal.SIGINT)
    assert process.returncode == 130 and "Traceback" not in process.stderr
    for flags, name in ((["--fdr", "0.1"], "'fdr'"), (["--seed", "2"], "'seed'")):
        assert main([*arguments, *flags]) == 2
        assert f"differs in: {name}." in capsys.readouterr().err
    write_bed(tmp_path / "cohort.bed", swap_alleles(study.genotypes, [7]))
    assert main(arguments) == 2 and "differs in: 'the data'" in capsys.readouterr().err
    assert run_until_signal([*arguments, "--overwrite"], "first scan").returncode == -signal.SIGKILL
    write_bed(tmp_path / "cohort.bed", study.genotypes)
    moved = tmp_path / "moved"
    shutil.copytree(tmp_path, moved)
    assert main(build_fit_arguments(moved, moved / "run", "--seed", 1)) == 0
    assert "Resuming" in capsys.readouterr().err


def test_interrupted_commit_and_failed_report_preserve_fit_and_tables(
    input_directory, tmp_path, monkeypatch
):
    arguments = build_fit_arguments(input_directory, tmp_path, "--seed", 1, "--quiet")
    original_replace = os.replace

    def replace_or_interrupt(source, target):
        if target == tmp_path / "loci.csv":
            raise KeyboardInterrupt
        original_replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace_or_interrupt)
        assert main(arguments) == 130 and (tmp_path / "fit.nc").exists()
    monkeypatch.setattr(bn.NRSS.fit_type, "figures", None)
    with pytest.raises(TypeError, match="the fit and its tables are in"):
        main(arguments)
    assert len(bn.load(tmp_path).loci) == len(pd.read_csv(tmp_path / "loci.csv"))


@requires_posix
@pytest.mark.parametrize(
    "stage", ["runtime.checkpoint:CheckpointSection save_result", "core.fit:Fit save"]
)
def test_full_disk_preserves_previous_outputs(stage, input_directory, tmp_path):
    """From that stage on, no file can grow beyond 20 kB."""
    assert main(build_fit_arguments(input_directory, tmp_path, "--seed", 1, "--quiet")) == 0
    previous_outputs = {path: path.read_bytes() for path in tmp_path.iterdir()}
    script = SIGNAL_SCRIPT.replace(
        "os.kill(os.getpid(), int(signal_number))",
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))",
    )
    arguments = build_fit_arguments(
        input_directory, tmp_path, "--seed", 2, "--overwrite", "--quiet"
    )
    command = [sys.executable, "-c", script, *f"bayesnet.{stage} 1 0".split(), *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 2 and "cannot be written" in process.stderr
    assert len(process.stderr.splitlines()) == 1
    assert {path: path.read_bytes() for path in previous_outputs} == previous_outputs
    assert main(arguments) == 0 and "seed = 2" in (tmp_path / "study.toml").read_text()


@pytest.mark.parametrize("name", zoo.MODEL_NAMES)
def test_every_model_replays_its_checkpoint(name, tmp_path, saved_items):
    run_options = {"checkpoint": tmp_path / "checkpoint", "quiet": True}
    if name != "penalized-cox":
        run_options |= {"method": "posterior", "chains": 2, "draws": 20}
    first = zoo.get_model_and_inputs.__wrapped__(name)[0].fit(seed=1, **run_options)
    saved_count = len(saved_items)
    replayed = zoo.get_model_and_inputs.__wrapped__(name)[0].fit(seed=1, **run_options)
    assert len(saved_items) == saved_count and (saved_count or name == "ripeer")
    for group in first.idata.children:
        xr.testing.assert_equal(replayed.idata[group].dataset, first.idata[group].dataset)


def test_resume_detects_one_changed_in_memory_value(study, model, tmp_path):
    run_options = {"seed": 1, "checkpoint": tmp_path / "checkpoint", "quiet": True}
    table = model.scan(**run_options)
    pd.testing.assert_frame_equal(replace(model).scan(**run_options), table)
    modified_data = study.participants.assign(
        age=study.participants["age"] + (study.participants.index == 3)
    )
    for change in ({"data": modified_data}, {"genotypes": swap_alleles(study.genotypes, [3])}):
        with pytest.raises(bn.InputError, match="differs in.*delete that file"):
            replace(model, **change).scan(**run_options)
    with pytest.raises(bn.InputError, match="differs in: 'command'"):
        model.fit(**run_options)


def test_checkpoint_preserves_types_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "CHUNK_BYTES", 64)
    result = {"a": (np.float32(1.5), np.arange(99, dtype=np.int8), None), 2: ["=1\n", 2**70]}
    for function in (lambda _: result, lambda _: 1 / 0):
        with start_run(
            1, Job("", dict, None), checkpoint=tmp_path / "checkpoint", quiet=True
        ) as run:
            (actual,) = run.map_tasks(function, [0], "")
    assert repr(actual) == repr(result)


def test_locked_or_corrupt_checkpoint_is_rejected(model, tmp_path):
    run_options = {"checkpoint": tmp_path / "checkpoint", "quiet": True}
    with (
        start_run(1, Job("", dict, None), **run_options),
        pytest.raises(bn.InputError, match="Another run"),
    ):
        model.scan(**run_options)
    (tmp_path / "checkpoint").write_text("notes " * 100)
    with pytest.raises(bn.InputError, match="corrupt, or is not a checkpoint"):
        model.scan(**run_options)
    assert (tmp_path / "checkpoint").read_text() == "notes " * 100


def test_overwrite_archives_outputs_derived_from_previous_fit(input_directory, tmp_path):
    arguments = build_fit_arguments(
        input_directory, tmp_path, "--seed", 1, "--quiet", "--overwrite"
    )
    assert main(arguments) == 0
    assert main(["annotate", str(tmp_path), "--summary-statistics"]) == 0
    exported = (tmp_path / "summary_statistics.tsv").read_bytes()
    (tmp_path / "of-earlier-fit-1").mkdir()
    (tmp_path / "figure-2_edited.png").touch()
    assert main(arguments) == 0 and not (tmp_path / "summary_statistics.tsv").exists()
    archived = {path.name: path.read_bytes() for path in (tmp_path / "of-earlier-fit-2").iterdir()}
    assert archived == {"summary_statistics.tsv": exported}


def test_completed_results_are_saved_while_earlier_task_runs(tmp_path, saved_items):
    def count_saved_items(item):
        deadline = time.monotonic() + 20
        while item == 0 and len(saved_items) < 4 and time.monotonic() < deadline:
            time.sleep(0.01)
        return len(saved_items)

    run_options = {"checkpoint": tmp_path / "checkpoint", "quiet": True, "workers": 2}
    with start_run(1, Job("", dict, None), **run_options) as run:
        assert run.map_tasks(count_saved_items, range(5), "")[0] == 4
