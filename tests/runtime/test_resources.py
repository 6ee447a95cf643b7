"""Core and memory limits, cost estimates, thread pools and compile caches."""

import os
import subprocess
import sys

import pytest

import bayesnet as bn
from bayesnet.core.run import start_run
from bayesnet.errors import ResourceError
from bayesnet.runtime import resources, threads
from bayesnet.runtime.resources import get_core_limit
from tests.support import zoo


@pytest.fixture
def set_cgroup_limit(tmp_path, monkeypatch):
    """A function that writes a limit file in the parent of this process's cgroup."""
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    get_core_limit.cache_clear()
    yield lambda name, text: (tmp_path / "job" / name).write_text(text)
    get_core_limit.cache_clear()


@pytest.mark.parametrize("limit_source", ["quota", "slurm"])
def test_run_respects_core_limit(limit_source, set_cgroup_limit, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    if limit_source == "quota":
        set_cgroup_limit("cpu.max", "250000 100000\n")
    else:
        monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    with start_run(1) as run:
        assert threads.get_allocated_cores() == 3
        assert run.map_tasks(lambda _: threads.get_allocated_cores(), range(4), "") == [1] * 4
    with start_run(1, workers=2):
        assert threads.get_allocated_cores() == 2


@pytest.mark.parametrize("name", zoo.MODEL_NAMES)
def test_fit_checks_memory_limit_before_computing(name, set_cgroup_limit, monkeypatch):
    model = zoo.get_model_and_inputs(name)[0]
    set_cgroup_limit("memory.max", "300000000\n")
    monkeypatch.setattr(type(model), "_fit", None)
    with pytest.raises(ResourceError, match=r"needs about .* GB of memory.* may use 0.3 GB"):
        model.fit(quiet=True)


def test_fit_prints_cost_estimate_first(model, capsys):
    model.fit(seed=1, workers=1)
    stderr = capsys.readouterr().err
    assert stderr.index("Estimate:    under a minute on 1 core, and 0.") < stderr.index("Round 1")


def test_unknown_run_option_gets_suggestion(model):
    with pytest.raises(bn.InputError, match="Did you mean 'workers'"):
        model.fit(worker=1)


@pytest.mark.parametrize(
    "variables",
    [
        {"HOME": os.devnull},
        {"SLURM_JOB_ID": "7", "NUMBA_CACHE_DIR": "submitter", "BAYESNET_CACHE": "6 submitter"},
    ],
)
def test_batch_jobs_use_private_compile_caches(variables, tmp_path):
    code = (
        "import numba, bayesnet, numpy, pytensor; from bayesnet.genetics import qc;"
        "qc.compute_exact_hwe_p_values(numpy.ones((1, 3), int));"
        "print(qc._run_exact_test.stats.cache_path, pytensor.config.compiledir)"
    )
    home = tmp_path / "home"
    temporary_directory = tmp_path / "tmp"
    home.mkdir()
    temporary_directory.mkdir()
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA", "PYTENSOR"))}
    environment = inherited | {"HOME": str(home), "TMPDIR": str(temporary_directory)} | variables
    command = [sys.executable, "-c", code]
    jobs = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    cache_paths = [path for job in jobs for path in job.communicate()[0].decode().split()]
    assert len(set(cache_paths)) == 4
    assert all(path.startswith(str(temporary_directory)) for path in cache_paths)
    assert not [*home.iterdir(), *temporary_directory.iterdir()]


@pytest.mark.parametrize("item_count", [2, 100])
def test_map_in_threads_preserves_order_and_gives_each_task_one_core(item_count):
    def report_cores(index):
        return index, threads.get_allocated_cores()

    with threads.use_cores(2):
        results = list(threads.map_in_threads(report_cores, range(item_count)))
        assert results == [(index, 1) for index in range(item_count)]
        assert threads.get_allocated_cores() == 2
