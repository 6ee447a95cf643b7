"""The codec of checkpointed results. Unlike a pickle, its format cannot contain code."""

import io
import json
from dataclasses import fields
from typing import Any

import numpy as np
import xarray as xr

_REGISTERED_CLASSES: dict[str, type] = {}


def register_serializable[T: type](result_class: T) -> T:
    """Class decorator: allow the dataclass `result_class` in a checkpointed result."""
    _REGISTERED_CLASSES[result_class.__qualname__] = result_class
    return result_class


def encode_result(result: object) -> bytes:
    """Encode `result` as one line of JSON, followed by its arrays in `.npy` format.

    The supported types are None, numbers, strings, arrays, Datasets and registered dataclasses,
    and lists, tuples and dicts of them.
    """
    array_stream = io.BytesIO()

    def encode_value(value: Any) -> tuple[str, Any]:
        """Return a type tag and JSON content. Numeric arrays are appended to `array_stream`."""
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return "objects", value.tolist()
        if isinstance(value, np.ndarray | np.generic):
            np.save(array_stream, value, allow_pickle=False)
            return "array" if isinstance(value, np.ndarray) else "scalar", None
        if isinstance(value, xr.Dataset):
            return "Dataset", encode_value(value.to_dict(data="array"))
        if isinstance(value, dict):
            return "dict", [encode_value(item) for item in value.items()]
        if isinstance(value, list | tuple):
            tag = "list" if isinstance(value, list) else "tuple"
            return tag, [encode_value(item) for item in value]
        class_name = type(value).__qualname__
        if class_name in _REGISTERED_CLASSES:
            return class_name, [encode_value(getattr(value, field.name)) for field in fields(value)]
        return "value", value

    header = json.dumps(encode_value(result)).encode()
    return header + b"\n" + array_stream.getbuffer()


def decode_result(content: bytes) -> Any:
    """Return the result that `encode_result` encoded as `content`."""
    stream = io.BytesIO(content)

    def decode_value(entry: list) -> Any:
        tag, value = entry
        match tag:
            case "value":
                return value
            case "objects":
                return np.array(value, object)
            case "array":
                return np.load(stream)
            case "scalar":
                return np.load(stream)[()]
            case "Dataset":
                return xr.Dataset.from_dict(decode_value(value))
        items = map(decode_value, value)
        if tag in _REGISTERED_CLASSES:
            return _REGISTERED_CLASSES[tag](*items)
        return {"dict": dict, "list": list, "tuple": tuple}[tag](items)

    return decode_value(json.loads(stream.readline()))
