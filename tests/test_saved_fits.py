"""Saved fits, in a new process and from earlier releases."""

import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from tests.support.zoo import MODEL_NAMES, get_cached_fit, get_model_and_inputs

ROOT = Path(__file__).parents[1]
SAVED_DIRECTORY = ROOT / "tests" / "saved"


def write_outputs(fit, name, output_directory):
    output_directory.mkdir()
    fit.report(output_directory / "report.html")
    np.save(
        output_directory / "predicted.npy", np.asarray(fit.predict(*get_model_and_inputs(name)[1]))
    )
    for label, table in fit.tables().items():
        pd.DataFrame(table).to_csv(output_directory / f"{label}.csv")


def test_new_process_reproduces_tables_predictions_and_report(tmp_path):
    for name in MODEL_NAMES:
        get_cached_fit(name).save(tmp_path / f"{name}.nc")
    code = (
        "import sys; from tests.test_saved_fits import *; directory = Path(sys.argv[1])\n"
        "for name in MODEL_NAMES:\n"
        "    write_outputs(bn.load(directory / f'{name}.nc'), name, directory / name)"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], cwd=ROOT) as process:
        for name in MODEL_NAMES:
            write_outputs(get_cached_fit(name), name, tmp_path / f"expected {name}")
    assert process.returncode == 0
    for name in MODEL_NAMES:
        for path in (tmp_path / f"expected {name}").iterdir():
            assert path.read_bytes() == (tmp_path / name / path.name).read_bytes(), path


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_format_version_1_loads_completely(name):
    """These files are never regenerated. Each .npz has the original summary and predictions."""
    fit = bn.load(SAVED_DIRECTORY / "v1" / f"{name}.nc")
    expected = np.load(SAVED_DIRECTORY / "v1" / f"{name}.npz")
    np.testing.assert_allclose(fit.summary().select_dtypes(float), expected["summary"], rtol=1e-5)
    np.testing.assert_allclose(
        np.asarray(fit.predict(*get_model_and_inputs(name)[1]))[:3],
        expected["predicted"],
        rtol=1e-5,
    )
    assert fit.tables() and fit.finding() and fit.methods() and list(fit.figures())


@pytest.mark.parametrize(
    "path", sorted(SAVED_DIRECTORY.glob("b649e40/*.nc")), ids=lambda path: path.stem
)
def test_released_fit_keeps_every_table_value(path, tmp_path):
    """Commit b649e40 wrote each fit in format 1, and its tables as CSV text in a JSON file."""
    expected_tables = json.loads(gzip.decompress(path.with_suffix(".json.gz").read_bytes()))
    migrated = bn.load(path)
    migrated.save(tmp_path / "fit.nc")
    for fit in (migrated, bn.load(tmp_path / "fit.nc")):
        assert fit.metadata["format_version"] == 2
        tables = fit.tables()
        for name, text in expected_tables.items():
            expected = pd.read_csv(io.StringIO(text))
            actual = pd.read_csv(io.StringIO(pd.DataFrame(tables[name]).to_csv()))
            pd.testing.assert_frame_equal(
                actual[expected.columns], expected, rtol=1e-5, atol=1e-7, check_dtype=False
            )
    assert migrated.finding() and migrated.methods()


@pytest.mark.parametrize("damage", ["modified value", "deleted group"])
def test_load_rejects_corrupted_file(damage, tmp_path):
    path = tmp_path / "fit.nc"
    get_cached_fit("ripeer").save(path)
    with h5py.File(path, "r+") as file:
        if damage == "modified value":
            file["posterior/b"][0, 0, 0] += 1
        else:
            del file["estimates"]
    with pytest.raises(bn.InputError, match="fit.nc: this fit is damaged"):
        bn.load(path)


def test_interrupted_save_preserves_existing_file(tmp_path):
    path = tmp_path / "fit.nc"
    get_cached_fit("nrss").save(path)
    code = (
        "import os, sys, h5netcdf, bayesnet as bn\n"
        "fit = bn.load(sys.argv[1])\n"
        "h5netcdf.Group.create_group = lambda *_: os._exit(9)\n"
        "fit.save(sys.argv[1])"
    )
    original_bytes = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 9
    assert path.read_bytes() == original_bytes
