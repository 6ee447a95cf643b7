import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesnet as bn
from bayesnet.errors import ResourceError
from bayesnet.io.atomic_write import write_csv


def test_load_restores_saved_fit(study, fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bn.load(tmp_path / "fit.nc")
    for name in fit.table_names:
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(fit, name), check_exact=True)
    inputs = study.genotypes, study.participants
    np.testing.assert_array_equal(loaded.predict(*inputs), fit.predict(*inputs))
    assert loaded.metadata == fit.metadata and loaded.methods() == fit.methods()
    loaded.save(tmp_path / "fit.nc")  # the file is closed after loading


def test_save_omits_genotypes_connectomes_and_analyzed_ids(study, fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    assert study.genotypes.subjects[0].encode() not in (tmp_path / "fit.nc").read_bytes()
    subject_variables = [
        name
        for group in fit.idata.children.values()
        for name, variable in group.items()
        if 120 in variable.shape
    ]
    assert sorted(subject_variables) == ["subject_scale", "z"]


def test_load_rejects_newer_corrupt_or_foreign_file(fit, tmp_path):
    path = tmp_path / "fit.nc"
    tree = fit.idata.copy()
    tree.attrs = {"bayesnet": json.dumps(fit.metadata | {"format_version": 99})}
    tree.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bn.InputError, match="format version 99"):
        bn.load(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(bn.InputError, match="cannot be read as a saved fit"):
        bn.load(path)
    xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bn.InputError, match="not a fit saved by bayesnet"):
        bn.load(path)


def test_failed_save_preserves_existing_file(fit, tmp_path, monkeypatch):
    def raise_disk_full(path, content):
        path.write_text("partial")
        raise OSError(28, "No space left on device")

    path = tmp_path / "fit.nc"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(type(path), "write_bytes", raise_disk_full)
    with pytest.raises(ResourceError, match="No space left"):
        fit.save(path)
    assert path.read_bytes() == b"earlier" and list(tmp_path.iterdir()) == [path]


def test_write_csv_escapes_spreadsheet_formulas(tmp_path):
    table = pd.DataFrame({"node": ["=1+1", "@x", "-9", None], "effect": [-1.5, 2, 3, 4]})
    write_csv(table, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "node,effect\n'=1+1,-1.5\n'@x,2\n-9,3\n,4\n"
