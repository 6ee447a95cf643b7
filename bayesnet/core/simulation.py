"""Simulated datasets in real file formats, for demos and for study files without data."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class ExampleDataset:
    """A simulated dataset that has been written to files.

    Attributes:
        options: The model options that read the files.
        compare: Maps a fit to a table of its estimates and the true effects.
    """

    options: dict[str, Any]
    compare: Callable[[Any], pd.DataFrame]


type Simulator = Callable[[Path, int], ExampleDataset]  # takes an output directory and a seed


def write_tables(directory: Path, data: pd.DataFrame, network: pd.DataFrame) -> dict[str, Any]:
    """Write `data` and `network` as CSV in `directory`, and return the options that read them."""
    directory.mkdir(parents=True, exist_ok=True)
    data.to_csv(directory / "data.csv", index=False)
    network.to_csv(directory / "network.csv")
    return {name: str(directory / f"{name}.csv") for name in ("data", "network")}
