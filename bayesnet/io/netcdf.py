"""Storage of a fit as one netCDF file, with its metadata in one JSON attribute."""

import json
import zlib
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesnet.errors import DependencyError, InputError
from bayesnet.io.atomic_write import write_atomically
from bayesnet.io.paths import PathLike, expand_user, wrap_read_errors

FORMAT_VERSION = 2
METADATA_ATTRIBUTE = "bayesnet"
CHECKSUM_ATTRIBUTE = "crc32"
# What h5py raises for HDF5's error codes, and json for a corrupt attribute.
CORRUPT_FILE_ERRORS = (ValueError, KeyError, RuntimeError, TypeError, IndexError)


def read_metadata(tree: xr.DataTree) -> dict[str, Any]:
    """Return the metadata stored at the root of `tree`."""
    return json.loads(tree.attrs.get(METADATA_ATTRIBUTE, "{}"))


def write_metadata(tree: xr.DataTree, metadata: dict[str, Any]) -> None:
    """Store `metadata` and the format version at the root of `tree`.

    The encoding is JSON, since netCDF attributes cannot represent None, booleans or mappings.
    """
    tree.attrs[METADATA_ATTRIBUTE] = json.dumps({**metadata, "format_version": FORMAT_VERSION})


def save_tree(tree: xr.DataTree, path: PathLike) -> None:
    """Write `tree` and its checksum to `path` atomically."""
    tree.attrs[CHECKSUM_ATTRIBUTE] = _compute_checksum(tree)
    # Serialize in memory, since HDF5 crashes the process if the disk fills during a write.
    content = bytes(tree.to_netcdf(engine="h5netcdf"))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def load_tree(path: PathLike) -> xr.DataTree:
    """Read the fit at `path` into memory, in the format version in which it was stored."""
    with wrap_read_errors(path, "a saved fit", errors=CORRUPT_FILE_ERRORS):
        tree = xr.load_datatree(expand_user(path), engine="h5netcdf", phony_dims="sort")
        stored_version = read_metadata(tree).get("format_version")
        if stored_version is None:
            raise InputError("this netCDF file is not a fit saved by bayesnet.")
        if stored_version > FORMAT_VERSION:
            raise DependencyError(
                f"this fit has format version {stored_version}, but the installed bayesnet "
                f"supports versions up to {FORMAT_VERSION}. Upgrade bayesnet."
            )
        if tree.attrs.get(CHECKSUM_ATTRIBUTE) != _compute_checksum(tree):
            raise InputError(
                "this fit is damaged: its content does not match its checksum. "
                "Copy it again, or refit."
            )
    return tree


def _compute_checksum(tree: xr.DataTree) -> str:
    """Return the CRC-32 of the content. HDF5 detects truncation, but not an altered value."""
    checksum = zlib.crc32(tree.attrs[METADATA_ATTRIBUTE].encode())
    for group in sorted(tree.subtree, key=lambda group: group.path):
        for name, variable in sorted(group.variables.items()):
            values = variable.to_numpy()
            if values.dtype.kind in "OUST":
                values = np.frombuffer("\n".join(map(str, values.flat)).encode(), np.uint8)
            checksum = zlib.crc32(f"{group.path} {name} {variable.shape}".encode(), checksum)
            checksum = zlib.crc32(np.ascontiguousarray(values).tobytes(), checksum)
    return f"{checksum:08x}"


def table_to_group(table: pd.DataFrame, dimension: str) -> xr.Dataset:
    """Convert each column of `table` to a variable along `dimension`.

    netCDF strings have no missing value, so text is stored as codes into its distinct values, with
    -1 for missing.
    """
    variables: dict[str, tuple] = {}
    for name, values in table.items():
        attributes = {"pandas_type": str(values.dtype)}
        if values.dtype == "str":
            codes, levels = pd.factorize(values)
            variables[name] = dimension, codes.astype(np.int32), attributes
            level_labels = levels.to_numpy(object if len(levels) else str)
            variables[f"{name}_levels"] = f"{name}_level", level_labels
        else:
            stored_values = values.astype(float) if values.dtype == "Int64" else values
            variables[name] = dimension, stored_values.to_numpy(), attributes
    return xr.Dataset(variables)


def group_to_table(tree: xr.DataTree, group: str) -> pd.DataFrame:
    """Restore the table that `table_to_group` stored as the child `group` of `tree`."""
    variables = tree.children[group].data_vars
    columns = {}
    for name, variable in variables.items():
        dtype = variable.attrs.get("pandas_type")
        if dtype == "str":
            levels = pd.array(variables[f"{name}_levels"].to_numpy(), dtype="str")
            columns[name] = pd.Series(levels.take(variable.to_numpy(), allow_fill=True))
        elif dtype is not None:
            columns[name] = pd.Series(variable.to_numpy()).astype(dtype)
    return pd.DataFrame(columns)
