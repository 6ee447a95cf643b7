"""An option is defined once, as an annotated field.

The constructor, the study file and the command line all read that definition.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np

from bayesnet.errors import InputError, build_unknown_name_error
from bayesnet.io.paths import is_table_path

# By annotation: the types that are accepted for it, and its description in error messages.
_BUILTIN_TYPES: dict[Any, tuple[Any, str]] = {
    bool: (bool | np.bool_, "true or false"),
    int: (Integral, "an integer"),
    float: (Real, "a number"),
    str: (str, "a string"),
    Sequence: (Sequence, "a list"),
    Mapping: (Mapping, "a mapping from names to values"),
    type(None): (type(None), ""),
}


@dataclass(frozen=True)
class Option:
    """One field of a model or a study."""

    name: str
    help: str
    default: Any
    types: frozenset[Any]  # the classes that its annotation admits
    choices: tuple[str, ...]  # the strings in its `Literal` annotations
    is_numeric_list: bool  # whether it accepts `Sequence[float]`

    @property
    def is_required(self) -> bool:
        """Whether the option has no default."""
        return self.default is MISSING

    def map_paths(self, value: Any, map_path: Callable[[str], str]) -> Any:
        """Apply `map_path` to each path in `value`, as to resolve the paths of a study file."""
        if os.PathLike not in self.types:
            return value
        if Sequence in self.types:  # a list of names, or the path of a file that lists them
            return map_path(value) if isinstance(value, str) and is_table_path(value) else value
        if isinstance(value, list):
            return [self.map_paths(item, map_path) for item in value]
        return map_path(value) if isinstance(value, str) and value not in self.choices else value

    def check_value(self, value: object) -> None:
        """Raise `InputError` if `value` has the wrong type. Data are validated when read."""
        if isinstance(value, str) and value in self.choices:
            return
        builtin_types = [builtin for builtin in _BUILTIN_TYPES if builtin in self.types]
        is_unexpected_bool = isinstance(value, bool) and bool not in builtin_types
        is_builtin = any(isinstance(value, _BUILTIN_TYPES[builtin][0]) for builtin in builtin_types)
        if is_builtin and not is_unexpected_bool:
            return
        is_data = not isinstance(value, Real | str | None) and len(builtin_types) < len(self.types)
        if is_data or (Sequence in builtin_types and hasattr(value, "tolist")):
            return
        if self.choices and isinstance(value, str):
            raise build_unknown_name_error(self.name, value, self.choices)
        raise self.build_type_error(value)

    def build_type_error(self, value: object) -> InputError:
        """Return the error for a `value` whose type this option does not accept."""
        if os.PathLike in self.types:
            descriptions = ["a path"]
        else:
            descriptions = [
                description
                for builtin, (_, description) in _BUILTIN_TYPES.items()
                if builtin in self.types
            ]
        allowed = " or ".join([*map(repr, self.choices), *filter(None, descriptions)])
        return InputError(f"The option {self.name} must be {allowed}; got {value!r}.")


@cache
def get_options(dataclass_type: type) -> dict[str, Option]:
    """Return the fields of `dataclass_type` that have a help text, the required ones first."""
    hints = get_type_hints(dataclass_type, include_extras=True)
    options = []
    for field in fields(dataclass_type):
        if get_origin(hints[field.name]) is Annotated:
            annotation, help_text = get_args(hints[field.name])
            members = list(_iter_union_members(annotation))
            choices = tuple(member for member in members if isinstance(member, str))
            types = frozenset(members) - set(choices)
            is_numeric_list = Sequence[float] in get_args(annotation)
            options.append(
                Option(field.name, help_text, field.default, types, choices, is_numeric_list)
            )
    return {option.name: option for option in sorted(options, key=lambda o: not o.is_required)}


def get_field_annotations[T](owner: type, annotation_type: type[T]) -> dict[str, T]:
    """Return, by field name, the `annotation_type` in each field's `Annotated` that has one."""
    return {
        name: annotation
        for name, hint in get_type_hints(owner, include_extras=True).items()
        if get_origin(hint) is Annotated
        for annotation in get_args(hint)[1:]
        if isinstance(annotation, annotation_type)
    }


def check_names(
    names: Sequence[str], valid_names: Mapping[str, object], category: str = "option"
) -> None:
    """Raise `InputError` if any of `names` is not in `valid_names`, which are of `category`."""
    for name in names:
        if name not in valid_names:
            raise build_unknown_name_error(category, name, valid_names)


def check_count(name: str, value: int | None, minimum: int, maximum: float = np.inf) -> None:
    """Raise `InputError` for `name` unless `value` is None or an integer within the limits.

    Both `minimum` and `maximum` are inclusive.
    """
    if value is not None:
        check_required_count(name, value, minimum, maximum)


def check_required_count(name: str, value: int, minimum: int, maximum: float = np.inf) -> None:
    """Raise `InputError` for `name` unless `value` is an integer within the inclusive limits."""
    if not (isinstance(value, Integral) and minimum <= value <= maximum):
        limits = f"at least {minimum}"
        if maximum < np.inf:
            limits += f" and at most {maximum:,}"
        raise InputError(f"{name} must be an integer, {limits}; got {value!r}.")


def _iter_union_members(annotation: Any) -> Iterator[Any]:
    origin = get_origin(annotation)
    if isinstance(annotation, TypeAliasType):
        yield from _iter_union_members(annotation.__value__)
    elif origin in (Union, UnionType):
        for part in get_args(annotation):
            yield from _iter_union_members(part)
    elif origin is Literal:
        yield from get_args(annotation)
    else:
        yield origin or annotation
