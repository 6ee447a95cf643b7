"""Typed records of a fit's metadata, which is stored as one JSON object at the root of its tree.

Each record declares some of that object's keys: `FitMetadata` those of every fit, and a record in a
model's `schema.py` those of that model.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, NamedTuple, Self, Union, get_args, get_origin, get_type_hints

import numpy as np
import xarray as xr

from bayesnet.core.options import get_field_annotations
from bayesnet.data.encoding.design_matrix import DesignEncoder
from bayesnet.errors import InputError
from bayesnet.io.netcdf import read_metadata, write_metadata


@dataclass(frozen=True)
class Stored:
    """How a field is stored, as in `subject_count: Annotated[int, Stored("n_people")]`.

    Attributes:
        key: The JSON key. By default, the field's name.
        encode: Converts a value other than None to JSON.
        decode: The inverse of `encode`.
        omit_none: Write no key if the value is None.
    """

    key: str | None = None
    encode: Callable[[Any], Any] | None = None
    decode: Callable[[Any], Any] | None = None
    omit_none: bool = False


@dataclass(frozen=True, kw_only=True)
class MetadataRecord:
    """The base of the records. A field is a JSON value, or a dataclass of such fields.

    A field whose key may be absent, as in a file of an earlier format version, has a default.
    """

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        """Read this record's keys, and ignore all others."""
        return _decode_record(cls, read_metadata(tree))

    def write_to(self, tree: xr.DataTree) -> None:
        """Write this record's keys, and preserve all others."""
        write_metadata(tree, read_metadata(tree) | _encode_record(self))


@dataclass(frozen=True, kw_only=True)
class FormatMetadata(MetadataRecord):
    """What identifies the layout of a tree. Both fields are None while a new tree is empty."""

    model_name: Annotated[str | None, Stored("model")] = None
    format_version: int | None = None


@dataclass(frozen=True, kw_only=True)
class FitMetadata(MetadataRecord):
    """What every fit stores about its run.

    Attributes:
        method: The inference method, such as "map" or "posterior".
        seed: The run's seed.
        seconds: The fit's wall time.
        description: The model's `describe()`, for display only.
        notes: The model's notes on its input, then any that its own record stored as `notes`.
        version: The version of bayesnet that ran.
        bic: The Bayesian information criterion, if the model's own record stored one as `bic`.
    """

    method: str
    seed: int
    seconds: float
    description: dict[str, str]
    notes: list[str]
    version: str
    bic: Annotated[float | None, Stored(omit_none=True)] = None


@dataclass(frozen=True, kw_only=True)
class RegressionMetadata(MetadataRecord):
    """What a `RegressionFit` needs to read the tables of new subjects."""

    subject_column: Annotated[str | None, Stored("subject")]
    coding: DesignEncoder
    has_linked_ids: Annotated[bool, Stored("linked_ids")]


def read_draw_shape(tree: xr.DataTree) -> tuple[int, int]:
    """Read the number of chains, and the number of draws in each."""
    sizes = tree["posterior"].sizes
    return sizes["chain"], sizes["draw"]


def read_notes(tree: xr.DataTree) -> list[str]:
    """Return the notes of a tree whose `FitMetadata` may not be written yet."""
    return read_metadata(tree).get("notes", [])


class _FieldLayout(NamedTuple):
    name: str
    key: str
    storage: Stored
    record_type: type | None  # if the value is a nested dataclass
    is_required: bool


@cache
def _get_field_layouts(record_type: type) -> list[_FieldLayout]:
    hints, annotations = get_type_hints(record_type), get_field_annotations(record_type, Stored)
    layouts = []
    for field in fields(record_type):
        hint, storage = hints[field.name], annotations.get(field.name, Stored())
        alternatives = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        nested = next((t for t in alternatives if isinstance(t, type) and is_dataclass(t)), None)
        is_required = field.default is MISSING and field.default_factory is MISSING
        key = storage.key or field.name
        layouts.append(_FieldLayout(field.name, key, storage, nested, is_required))
    return layouts


def _encode_record(record: Any) -> dict[str, Any]:
    values: dict[str, Any] = {}
    record_type: type = type(record)
    for layout in _get_field_layouts(record_type):
        value = getattr(record, layout.name)
        if value is None:
            if not layout.storage.omit_none:
                values[layout.key] = None
        elif layout.storage.encode is not None:
            values[layout.key] = layout.storage.encode(value)
        elif layout.record_type is not None:
            values[layout.key] = _encode_record(value)
        else:
            values[layout.key] = value.item() if isinstance(value, np.generic) else value
    return values


def _decode_record(record_type: type, values: Mapping[str, Any]) -> Any:
    arguments = {}
    for layout in _get_field_layouts(record_type):
        if layout.key not in values:
            if layout.is_required:
                raise InputError(f"The fit's metadata has no key {layout.key!r}. Fit it again.")
            continue
        value = values[layout.key]
        if value is not None and layout.storage.decode is not None:
            value = layout.storage.decode(value)
        elif value is not None and layout.record_type is not None:
            value = _decode_record(layout.record_type, value)
        arguments[layout.name] = value
    return record_type(**arguments)
