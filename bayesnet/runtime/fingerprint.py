"""Digests of a run's inputs, which are equal in every process."""

import hashlib
import pickle
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from bayesnet.runtime.batching import make_batch_slices

HASH_BATCH_BYTES = 1 << 24  # an array is hashed in batches of rows, to avoid a full copy

# By array ID. An entry references its array, so that the ID cannot be reused.
type _ArrayDigests = dict[int, tuple[np.ndarray, str]]


def compute_fingerprints(inputs: Mapping[str, object]) -> dict[str, str]:
    """Return the SHA-256 digest of each input, by name.

    An object with a method `get_fingerprint`, such as a file reader, is represented by its result.
    """
    digests = {}
    array_digests: _ArrayDigests = {}  # several inputs may contain the same large array
    for name, value in inputs.items():
        digest = hashlib.sha256()
        pickler = _HashingPickler(SimpleNamespace(write=digest.update), protocol=5)
        pickler.fast = True  # disables the memo, so that object identity has no effect
        pickler.array_digests = array_digests
        pickler.dump(value)
        digests[name] = digest.hexdigest()
    return digests


class _HashingPickler(pickle.Pickler):
    """Traverses an object graph. Its output is hashed, and never unpickled."""

    array_digests: _ArrayDigests

    def persistent_id(self, value: Any) -> Any:
        """Return a canonical substitute for `value`, or None to pickle it normally."""
        if isinstance(value, type):
            return value.__qualname__
        if isinstance(value, np.ndarray):
            if id(value) not in self.array_digests:
                self.array_digests[id(value)] = value, _compute_array_digest(value)
            return self.array_digests[id(value)][1]
        if isinstance(value, pd.DataFrame):
            return [value.index, *((name, column.array) for name, column in value.items())]
        if isinstance(value, pd.Series):
            return [value.index, value.array]
        if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
            return [value.to_numpy()]
        if isinstance(value, FunctionType):
            return [value.__qualname__, *(cell.cell_contents for cell in value.__closure__ or ())]
        if callable(getattr(value, "get_fingerprint", None)):
            return [value.get_fingerprint()]
        if is_dataclass(value):  # fields only, without cached properties
            return [type(value), *(getattr(value, field.name) for field in fields(value))]
        return sorted(value) if isinstance(value, set | frozenset) else None


def _compute_array_digest(array: np.ndarray) -> str:
    digest = hashlib.sha256(f"{array.dtype} {array.shape}".encode())
    rows = np.atleast_1d(array)
    batch_size = 1 + HASH_BATCH_BYTES * len(rows) // max(rows.nbytes, 1)
    contains_pointers = rows.dtype.kind in "OT"  # objects, or variable-width strings
    for row_slice in make_batch_slices(len(rows), batch_size):
        batch = rows[row_slice]
        digest.update(repr(batch.tolist()).encode() if contains_pointers else batch.tobytes())
    return digest.hexdigest()


@cache
def compute_code_digest() -> str:
    """Hash this package's source, which can differ between installs with one version number."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
