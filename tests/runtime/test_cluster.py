"""A scheduler and two worker processes on loopback, started as the manual starts them."""

import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from bayesnet.blnr.simulate import simulate_study
from bayesnet.cli.main import main
from bayesnet.core.run import start_run
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.genetics.reader import read_dosages
from bayesnet.io.genotypes.plink import write_bed
from bayesnet.runtime import cluster as dask_cluster
from bayesnet.runtime.fingerprint import compute_code_digest
from tests.support import zoo
from tests.support.nrss_studies import make_small_study, write_files

distributed = pytest.importorskip("distributed")
SETTINGS = {"psi": [0.0, 1.0]}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dask")
    processes = []
    common_flags = ["--scheduler-file", directory / "scheduler.json", "--host", "127.0.0.1"]
    common_flags += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def start_process(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *common_flags]
        processes.append(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))

    def add_worker():
        start_process("worker", "--nthreads", "1", "--no-nanny")

    start_process("scheduler", "--port", "0")
    add_worker()
    add_worker()
    try:
        with distributed.Client(
            scheduler_file=str(directory / "scheduler.json"), timeout=60, set_as_default=False
        ) as client:
            yield SimpleNamespace(client=client, processes=processes, add_worker=add_worker)
    finally:
        for process in processes:
            kill_process(process)


@pytest.fixture
def client(cluster):
    cluster.client.wait_for_workers(2, timeout=60)
    return cluster.client


def kill_process(process):
    process.kill()
    process.wait()


@contextmanager
def kill_worker_during_map(cluster, monkeypatch):
    """Kill one of the two workers when the first task completes and others are pending."""
    original_map = dask_cluster.Cluster.map_unordered
    killed_processes = []

    def map_and_kill(self, function, items):
        for result in original_map(self, function, items):
            if not killed_processes and len(items) > 3:
                killed_processes.append(cluster.processes.pop())
                kill_process(killed_processes[0])
            yield result

    with monkeypatch.context() as patch:
        patch.setattr(dask_cluster.Cluster, "map_unordered", map_and_kill)
        yield
    assert killed_processes and len(cluster.client.nthreads()) == 1
    cluster.add_worker()


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_files(make_small_study(seed=2, snp_count=4000), directory)
    return directory


@pytest.fixture(scope="module")
def analyses(input_directory):
    """Functions, by name, that take run options and return a list of tables."""
    nrss = bn.NRSS(
        input_directory / "scans.npz",
        input_directory / "cohort.bed",
        input_directory / "people.csv",
        covariates="age",
    )
    truth = simulate_study(n_people=80, n_nodes=18, n_blocks=3, seed=1)
    write_bed(input_directory / "blnr.bed", simulate_genotypes(80, 6000, seed=1))
    blnr = bn.BLNR(
        truth.connectomes, truth.data, time="time", genotypes=input_directory / "blnr.bed", blocks=3
    )

    def run_fit(**run_options):
        fit = nrss.fit(**run_options)
        return [fit.snps, fit.effect(fit.loci.index[0])]

    def run_scan(**run_options):
        return [blnr.scan(**run_options)]

    def run_stability(**run_options):
        result = nrss.stability(SETTINGS, splits=4, **run_options)
        return [result.snps, result.edges]

    return {"fit": run_fit, "scan": run_scan, "stability": run_stability}


@pytest.mark.parametrize("name", ["fit", "scan", "stability"])
def test_cluster_results_equal_local_results_after_worker_failure(
    name, analyses, cluster, client, monkeypatch
):
    local = analyses[name](seed=1, workers=1, quiet=True)
    remote = analyses[name](seed=1, client=client, quiet=True)
    with kill_worker_during_map(cluster, monkeypatch):
        after_kill = analyses[name](seed=1, client=client, quiet=True)
    for expected, *actual_tables in zip(local, remote, after_kill, strict=True):
        assert len(expected)
        for actual in actual_tables:
            pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_cluster_runs_folds_null_fits_and_bootstraps(client):
    ripeer = zoo.get_model_and_inputs("ripeer")[0]
    cox = zoo.get_model_and_inputs("penalized-cox")[0]
    for run_analysis in (
        lambda **run_options: bn.cross_validate({"graph": ripeer}, folds=2, **run_options).table,
        lambda **run_options: ripeer.null_check(2, **run_options).table,
        lambda **run_options: cox.fit(**run_options).coefficients(),
    ):
        with distributed.get_task_stream(client) as stream:
            remote = run_analysis(seed=1, client=client, quiet=True)
        assert stream.data
        pd.testing.assert_frame_equal(remote, run_analysis(seed=1, quiet=True), check_exact=True)


def test_cli_accepts_scheduler_address(input_directory, client, tmp_path, capsys):
    arguments = ["scan", "nrss", "--seed", "1", "--connectomes", str(input_directory / "scans.npz")]
    arguments += ["--genotypes", str(input_directory / "cohort.bed"), "--out"]
    assert main([*arguments, str(tmp_path / "a"), "--scheduler", client.scheduler.address]) == 0
    assert "on 2 cores of the cluster" in capsys.readouterr().err
    assert main([*arguments, str(tmp_path / "b")]) == 0
    assert (tmp_path / "a/scan.csv").read_text() == (tmp_path / "b/scan.csv").read_text()


def bind_samples(genotypes, sample_indices):
    return partial(read_dosages, genotypes.reader, sample_indices=sample_indices)


def test_pickled_reader_excludes_genotype_data(tmp_path, plink2):
    write_bed(tmp_path / "many.bed", simulate_genotypes(2000, 2000, seed=0))
    plink2(tmp_path, "--bfile many --make-pgen --out many")
    for name in ("many.bed", "many.pgen"):
        read = bind_samples(bn.read_genotypes(tmp_path / name).qc(), np.arange(0, 2000, 2))
        read(np.arange(5))
        payload, arrays = dask_cluster._pickle_function(read)
        assert len(payload) < (tmp_path / "many.bed").stat().st_size / 10 and not arrays
        remote_read = dask_cluster._RemoteFunction(compute_code_digest(), payload, arrays)
        np.testing.assert_array_equal(remote_read(np.arange(5)), read(np.arange(5)))


def test_cluster_sends_large_array_once_and_limits_blas_threads(client):
    large_array = np.arange(1e6)

    def read_element(index):
        from threadpoolctl import threadpool_info

        return large_array[index], max(pool["num_threads"] for pool in threadpool_info())

    with start_run(1, client=client) as run:
        assert run.map_tasks(read_element, [3, 1], "") == [(3, 1), (1, 1)]
        (future,) = run.cluster._array_futures.values()
        assert run.map_tasks(read_element, [5], "") == [(5, 1)]
        assert [*run.cluster._array_futures.values()] == [future]
        large_array[5] = -1
        assert run.map_tasks(read_element, [5], "") == [(-1, 1)]


def test_worker_error_names_modified_or_missing_file(input_directory, client, tmp_path):
    bed = tmp_path / "deleted.bed"
    write_bed(bed, bn.read_genotypes(input_directory / "cohort.bed"))
    read = bind_samples(bn.read_genotypes(bed), np.arange(3))
    with start_run(1, client=client) as run:
        assert run.map_tasks(read, [np.arange(2)], "")[0].shape == (2, 3)
        bed.write_bytes(bed.read_bytes()[:3] + bytes(bed.stat().st_size - 3))
        with pytest.raises(bn.InputError, match="On a worker: .*deleted.bed: this is not the file"):
            run.map_tasks(read, [np.arange(2)], "")
        bed.unlink()
        with pytest.raises(bn.InputError, match="On a worker: .*deleted.bed does not exist"):
            run.map_tasks(read, [np.arange(2)], "")


def test_scan_rejects_invalid_client(model):
    with pytest.raises(bn.InputError, match="must be a Dask Client or an address"):
        model.scan(client=2)
