"""Conversion of typed options to command-line flags."""

import argparse
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from bayesnet.errors import InputError, build_unknown_name_error

if TYPE_CHECKING:
    from bayesnet.core.options import Option


class CommandParser(argparse.ArgumentParser):
    """The parser of one command. A usage error raises `InputError` instead of exiting."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(f"bayesnet {command}", description=description, allow_abbrev=False)
        self.command = command

    def error(self, message: str) -> NoReturn:
        """Raise `InputError` with argparse's `message`."""
        raise InputError(f"{message}. See {self.prog} --help.")

    def parse_values(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Parse `arguments`, and return the values by name, without the omitted options."""
        arguments = [_hyphenate_flag(argument) for argument in arguments]
        valid_flags = self._option_string_actions
        for name in (argument.partition("=")[0] for argument in arguments):
            if name.startswith("--") and name not in valid_flags:
                raise build_unknown_name_error("option", name, valid_flags)
        values = vars(self.parse_args(arguments))
        return {name: value for name, value in values.items() if value is not None}

    def add_options(self, options: Iterable["Option"]) -> None:
        """Add a flag for each of `options`."""
        for option in options:
            help_text = option.help
            if option.default and not option.is_required:
                help_text += f" Default: {option.default}."
            self.add_argument(
                _hyphenate_flag(f"--{option.name}"),
                help=help_text.replace("%", "%%"),
                default=None,
                **_get_argparse_settings(option),
            )

    def add_run_flags(self) -> None:
        """Add `--overwrite` and `--quiet`, which have no equivalent in a study file."""
        self.add_argument("--overwrite", action="store_true", help="Replace earlier results.")
        self.add_argument("--quiet", action="store_true", help="Print nothing but errors.")


def _hyphenate_flag(argument: str) -> str:
    """Convert a constructor's spelling, such as --snp_sets, to the flag --snp-sets."""
    if not argument.startswith("--"):
        return argument
    name, separator, value = argument.partition("=")
    return name.replace("_", "-") + separator + value


def _get_argparse_settings(option: "Option") -> dict[str, Any]:
    """Return the keyword arguments of `add_argument` that parse the type of `option`."""
    if bool in option.types:
        action = "store_true" if option.default is False else argparse.BooleanOptionalAction
        return {"action": action}
    if os.PathLike in option.types:
        return _get_path_settings(option)
    if Mapping in option.types:
        return {"nargs": "+", "metavar": "NAME=VALUE", "action": _NumericMappingAction}
    if option.choices:
        return {"metavar": "|".join(option.choices)}
    if str in option.types:
        return {}
    if option.is_numeric_list:
        return {"nargs": "+", "type": float}
    if Sequence in option.types:
        return {"nargs": "+"}
    return {"type": int if int in option.types else float}


def _get_path_settings(option: "Option") -> dict[str, Any]:
    """Return the keyword arguments of `add_argument` for an option that accepts a path."""
    if int in option.types:
        return {
            "metavar": "|".join([*option.choices, "NUMBER", "PATH"]),
            "type": lambda text: int(text) if text.isdigit() else text,
        }
    alternatives = ["NAME"] if Sequence in option.types else option.choices
    settings: dict[str, Any] = {"metavar": "|".join(["PATH", *alternatives])}
    if option.types & {list, Sequence}:  # the shell expands an unquoted pattern to many paths
        settings |= {"nargs": "+", "action": _ScalarOrListAction}
    return settings


class _ScalarOrListAction(argparse.Action):
    """Stores one value as a scalar, and several as a list."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: Any = None) -> None:
        setattr(namespace, self.dest, values[0] if len(values) == 1 else values)


class _NumericMappingAction(argparse.Action):
    """Parses `a=1 b=2,3` as {"a": 1.0, "b": [2.0, 3.0]}. A repeated flag updates the mapping."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: Any = None) -> None:
        mapping = dict(getattr(namespace, self.dest) or {})
        try:
            for pair in values:
                name, text = pair.split("=")
                numbers = [float(number) for number in text.split(",")]
                mapping[name] = numbers[0] if len(numbers) == 1 else numbers
        except ValueError:
            parser.error(f"{flag} takes pairs such as name=0.5; got {' '.join(values)}")
        setattr(namespace, self.dest, mapping)
