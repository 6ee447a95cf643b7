"""Time every feature in Python and on the command line, cold and warm, at three sample sizes."""

import os
import secrets
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

import bayesnet as bn
from bayesnet.blnr import simulate as blnr
from bayesnet.core.simulation import write_tables
from bayesnet.cox import simulate as cox
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.io.genotypes.plink import write_bed
from bayesnet.nrss import simulate as nrss
from bayesnet.ripeer import simulate as ripeer
from bayesnet.study.config import Study
from benchmarks.common import build_parser, report_results
from tests.support.measurement import time_call

SUBJECT_COUNTS = {"small": 100, "usual": 400, "ten times": 4000}
SNP_COUNT = 20_000
NODE_COUNT = 68
FEATURE_COUNT = 70
REPLICATION_FLAGS = "--connectomes nrss.npz --edge-order upper --genotypes cohort.bed"


def build_model(name: str) -> Any:
    return Study.from_file(Path(f"{name}.toml")).build_model()


def make_fit_task(name: str, method: str | None = None) -> Callable[[dict], object]:
    return lambda run_options: build_model(name).fit(method, **run_options)


def run_replication(_: dict) -> object:
    connectomes = bn.read_connectomes("nrss.npz", edge_order="upper")
    return bn.load("nrss").replicate(connectomes, "cohort.bed")


# The command-line arguments, and the equivalent Python call. A command also saves and reports.
# Later tasks read the output directories of earlier ones.
TASKS: dict[str, tuple[str | None, Callable[[dict], object]]] = {
    "inspect": ("inspect nrss.npz cohort.bed --edge-order upper", lambda _: build_model("nrss")),
    "nrss": ("run nrss.toml --out nrss", make_fit_task("nrss")),
    "nrss posterior": (
        "run nrss.toml --method posterior --out posterior",
        make_fit_task("nrss", "posterior"),
    ),
    "nrss scan": (
        "scan nrss.toml --out scan",
        lambda run_options: build_model("nrss").scan(**run_options),
    ),
    "nrss tune": (
        "tune nrss.toml --out tune",
        lambda run_options: build_model("nrss").tune(**run_options),
    ),
    "nrss stability, 2 splits": (
        "stability nrss.toml --splits 2 --out stability",
        lambda run_options: build_model("nrss").stability(splits=2, **run_options),
    ),
    "nrss replicate": (f"replicate nrss {REPLICATION_FLAGS}", run_replication),
    "nrss annotate": (
        "annotate nrss --summary-statistics",
        lambda _: bn.load("nrss").write_summary_statistics("scan.tsv"),
    ),
    "nrss report": ("report nrss", lambda _: bn.load("nrss").report("report.html")),
    "blnr": ("run blnr.toml --out blnr", make_fit_task("blnr")),
    "blnr scan": (
        "scan snps.toml --out snps",
        lambda run_options: build_model("snps").scan(**run_options),
    ),
    "ripeer": ("run ripeer.toml --out ripeer", make_fit_task("ripeer")),
    "ripeer predict": (
        "predict ripeer --data ripeer-data/data.csv",
        lambda _: bn.load("ripeer").predictions("ripeer-data/data.csv"),
    ),
    "ripeer compare": (
        "compare ripeer ripeer/fit.nc --out loo",
        lambda _: bn.compare({name: bn.load("ripeer") for name in "ab"}),
    ),
    "ripeer cross-validate": (
        "compare ripeer.toml --out folds",
        lambda run_options: bn.cross_validate({"a": build_model("ripeer")}, **run_options),
    ),
    "ripeer null check": (
        None,
        lambda run_options: build_model("ripeer").null_check(**run_options),
    ),
    "ripeer prior sensitivity": (
        None,
        lambda run_options: build_model("ripeer").prior_sensitivity(**run_options),
    ),
    "network-cox": ("run network-cox.toml --out network-cox", make_fit_task("network-cox")),
    "penalized-cox": ("run penalized-cox.toml --out penalized-cox", make_fit_task("penalized-cox")),
}
COLD_START_TASKS = ("nrss", "blnr", "ripeer", "network-cox", "penalized-cox")


def write_studies(subject_count: int, seed: int) -> None:
    """Write simulated inputs and their study files to the working directory."""
    genotypes = simulate_genotypes(subject_count, SNP_COUNT, seed=seed)
    noise = np.random.default_rng(seed).normal(
        size=(subject_count, NODE_COUNT * (NODE_COUNT - 1) // 2)
    )
    nrss_study = nrss.inject_effects(
        bn.Connectomes.from_edges(noise), genotypes, n_causal=5, seed=seed
    )
    write_bed(Path("cohort.bed"), nrss_study.genotypes)
    np.savez(
        "nrss.npz", y=nrss_study.connectomes.edges, subject=nrss_study.genotypes.subjects.tolist()
    )
    blnr_study = blnr.simulate_study(n_people=subject_count, n_nodes=NODE_COUNT, seed=seed)
    labels = {name: blnr_study.data[name].tolist() for name in ("subject", "visit")}
    np.savez("blnr.npz", y=blnr_study.connectomes.edges, **labels)
    blnr_study.data.to_csv("visits.csv", index=False)
    ripeer_study = ripeer.simulate_study(subject_count, FEATURE_COUNT, seed=seed)
    cox_study = cox.simulate_study(n_people=subject_count, n_features=20, seed=seed)

    edge_options = {"edge_order": "upper"}
    blnr_options = {
        "model": "blnr",
        "connectomes": "blnr.npz",
        "data": "visits.csv",
        "time": "time",
    }
    cox_options = write_tables(Path("cox-data"), cox_study.data, cox_study.network)
    cox_options |= {"time": "time", "event": "event", "index": "w"}
    studies = {
        "nrss": {"connectomes": "nrss.npz", "genotypes": "cohort.bed"} | edge_options,
        "blnr": blnr_options | edge_options | {"exposure": "snp", "blocks": 5},
        "snps": blnr_options | edge_options | {"genotypes": "cohort.bed", "blocks": 5},
        "ripeer": write_tables(Path("ripeer-data"), ripeer_study.data, ripeer_study.network)
        | {"outcome": "y"},
        "network-cox": cox_options,
        "penalized-cox": cox_options,
    }
    for name, options in studies.items():
        Path(f"{name}.toml").write_text(tomli_w.dumps({"model": name, "seed": seed} | options))


def time_command(arguments: str, is_cold: bool = False) -> float:
    """Return the wall time in seconds, with empty compilation caches if `is_cold`."""
    command = [sys.executable, "-m", "bayesnet", *shlex.split(arguments)]
    if not arguments.startswith(("inspect", "--")):
        command.append("--overwrite")
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = dict(os.environ)
        if is_cold:
            environment["NUMBA_CACHE_DIR"] = cache_directory
            environment["PYTENSOR_FLAGS"] = f"base_compiledir={cache_directory}"
        process, seconds = time_call(
            lambda: subprocess.run(command, env=environment, capture_output=True)
        )
    if process.returncode not in (0, 3):
        raise SystemExit(process.stderr.decode())
    return seconds


def time_tasks(task_names: list[str], sizes: list[str], seed: int) -> pd.DataFrame:
    """Return wall times in seconds, with a row per task and a column per interface and size."""
    run_options = {"seed": seed, "quiet": True}
    seconds = {}
    for size in sizes:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            write_studies(SUBJECT_COUNTS[size], seed)
            for name in task_names:
                arguments, run_task = TASKS[name]
                if size == sizes[0]:  # warm up, so that compilation and imports are not timed
                    if name in COLD_START_TASKS:
                        seconds[name, "command, cold"] = time_command(arguments, is_cold=True)
                    elif arguments:
                        time_command(arguments)
                    run_task(run_options)
                seconds[name, f"Python, {size}"] = time_call(partial(run_task, run_options))[1]
                if arguments:
                    seconds[name, f"command, {size}"] = time_command(arguments)
                print(size, name, file=sys.stderr, flush=True)
    table = pd.Series(seconds).unstack().reindex(task_names).rename_axis(f"seed {seed}")
    columns = dict.fromkeys(column for _, column in seconds)
    return table[sorted(columns, key=lambda column: column[0])]


def main() -> None:
    parser = build_parser(__doc__)
    all_sizes = list(SUBJECT_COUNTS)
    parser.add_argument("--only", nargs="+", default=[""], help="Prefixes of the task names.")
    parser.add_argument("--sizes", nargs="+", choices=all_sizes, default=all_sizes)
    parser.set_defaults(seed=secrets.randbits(20))
    options = parser.parse_args()
    task_names = [name for name in TASKS if name.startswith(tuple(options.only))]
    table = time_tasks(task_names, options.sizes, options.seed)
    help_seconds = min(time_command("--help") for _ in range(3))
    targets = {f"--help answers in 0.3 s: {help_seconds:.2f}": help_seconds <= 0.3}
    if {"usual", "ten times"} <= set(options.sizes):
        table["growth"] = table["Python, ten times"] / table["Python, usual"]
        is_linear = table["growth"].max() <= 12
        targets["ten times the subjects take at most 12 times as long"] = is_linear
    with tempfile.TemporaryDirectory() as directory:
        cold_seconds = time_command(f"demo --out {directory}", is_cold=True)
        warm_seconds = time_command(f"demo --out {directory}")
    targets[f"the demo takes 60 s cold: {cold_seconds:.0f}"] = cold_seconds <= 60
    targets[f"the demo takes 10 s warm: {warm_seconds:.1f}"] = warm_seconds <= 10
    report_results(table, targets)


if __name__ == "__main__":
    main()
