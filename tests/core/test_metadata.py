"""Typed metadata records, and the format version of a tree."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import xarray as xr

import bayesnet as bn
from bayesnet.core.metadata import FitMetadata, MetadataRecord, Stored
from bayesnet.io.netcdf import FORMAT_VERSION, load_tree, read_metadata, write_metadata
from bayesnet.zoo import MODELS, get_model_class

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "saved" / "v1"


@dataclass(frozen=True)
class Scaler:
    center: Annotated[list[float], Stored("centre")]


@dataclass(frozen=True, kw_only=True)
class ExampleMetadata(MetadataRecord):
    subject_count: Annotated[int, Stored("n_people")]
    scaler: Scaler | None
    shape: Annotated[tuple[int, ...], Stored(encode=list, decode=tuple)] = ()
    restored: list[str] = field(default_factory=list)
    bic: Annotated[float | None, Stored(omit_none=True)] = None


def test_record_round_trips_under_stored_keys_and_preserves_others():
    tree = xr.DataTree()
    write_metadata(tree, {"intercept": 0.5})
    record = ExampleMetadata(subject_count=np.int64(7), scaler=Scaler([1.5]), shape=(2, 3))
    record.write_to(tree)
    assert json.loads(tree.attrs["bayesnet"]) == {
        "intercept": 0.5,
        "n_people": 7,
        "scaler": {"centre": [1.5]},
        "shape": [2, 3],
        "restored": [],
        "format_version": FORMAT_VERSION,
    }
    assert ExampleMetadata.from_tree(tree) == record


def test_missing_key_uses_default_or_raises():
    tree = xr.DataTree()
    write_metadata(tree, {"scaler": None})
    with pytest.raises(bn.InputError, match="no key 'n_people'"):
        ExampleMetadata.from_tree(tree)
    write_metadata(tree, {"scaler": None, "n_people": 7})
    assert ExampleMetadata.from_tree(tree) == ExampleMetadata(subject_count=7, scaler=None)


@pytest.mark.parametrize("name", MODELS)
def test_fit_constructor_migrates_format_1_tree(name):
    path = FORMAT_1_DIRECTORY / f"{name}.nc"
    tree = load_tree(path)
    stored = read_metadata(tree)
    assert stored["format_version"] == 1
    fit = get_model_class(name).fit_type(tree)
    assert fit.idata.identical(bn.load(path).idata)
    assert fit.metadata["format_version"] == FORMAT_VERSION
    assert FitMetadata.from_tree(fit.idata).seed == stored["seed"]


def test_fit_constructor_rejects_tree_of_another_model():
    tree = load_tree(FORMAT_1_DIRECTORY / "penalized-cox.nc")
    with pytest.raises(bn.InputError, match="model 'penalized-cox', not 'network-cox'"):
        bn.NetworkCox.fit_type(tree)
    assert read_metadata(tree)["model"] == "penalized-cox"
