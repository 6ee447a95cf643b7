"""Shared benchmark utilities: argument parsing, subprocesses and Markdown output."""

import argparse
import multiprocessing
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def build_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with --seed, so that every benchmark can be run on new random data."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    return parser


def parse_arguments(
    description: str | None, default_run_count: int | None = None, needs_data: bool = True
) -> argparse.Namespace:
    """Parse the command line of a benchmark.

    Args:
        description: The text of --help.
        default_run_count: The default of --runs, or None for a single run without that flag.
        needs_data: Whether the data directory is a required argument.

    Returns:
        The options, with the additional attribute `seeds`: one consecutive seed per run.
    """
    parser = build_parser(description)
    if needs_data:
        parser.add_argument(
            "data", type=Path, help="The data directory that docs/evidence.md describes."
        )
    if default_run_count:
        parser.add_argument("--runs", type=int, default=default_run_count)
    options = parser.parse_args()
    options.seeds = range(options.seed, options.seed + getattr(options, "runs", 1))
    return options


def run_in_subprocess[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Return `function(*arguments)` from a new process, and its peak memory in GB (Linux only)."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_measure_peak_memory, function, *arguments).result()


def _measure_peak_memory[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    result = function(*arguments)
    peak_kilobytes = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]
    return result, int(peak_kilobytes) * 1024 / 1e9


def run_r_script(package: str, code: str, tables: dict[str, pd.DataFrame]) -> list[float] | None:
    """Return the numbers that `code` prints, or None if R or `package` is not installed.

    Each of `tables` is available to `code` as a data frame of that name.
    """
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as directory:
        lines = [f"if (!suppressMessages(require({package}))) quit()"]
        for name, table in tables.items():
            table.to_csv(Path(directory, f"{name}.csv"), index=False)
            lines.append(f'{name} <- read.csv("{name}.csv")')
        Path(directory, "peer.R").write_text("\n".join([*lines, code]))
        process = subprocess.run(
            ["Rscript", "peer.R"], cwd=directory, check=True, stdout=subprocess.PIPE
        )
    return [float(token) for token in process.stdout.split()] or None


def save_evidence_figure(figure: "Figure", name: str, description: str) -> None:
    """Save `figure` as docs/`name`.png, and print a Markdown image with alt text `description`."""
    figure.savefig(DOCS_DIRECTORY / f"{name}.png", dpi=110)
    print(f"![{description}]({name}.png)\n")


def print_table(table: pd.DataFrame | pd.Series) -> None:
    """Print `table` as Markdown."""
    table = table.to_frame("") if isinstance(table, pd.Series) else table
    header_rows = [
        [tuple(filter(None, table.index.names)), *table.columns],
        ["---"] * (table.shape[1] + 1),
    ]
    for row in [*header_rows, *table.itertuples()]:
        print(f"| {' | '.join(map(_format_cell, row))} |")
    print()


def _format_cell(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_format_cell, value))
    if isinstance(value, float):
        if np.isnan(value):
            return ""
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "" if value is None else str(value)


def report_results(table: pd.DataFrame | pd.Series, targets: dict[str, bool]) -> None:
    """Print `table` and the status of `targets` as Markdown, then exit: 1 if any is missed."""
    print_table(table)
    for target, is_met in targets.items():
        print(f"- {'Met' if is_met else '**MISSED**'}: {target}")
    raise SystemExit(not all(targets.values()))
