"""Study files: a model, its options and its run settings, from TOML or from command-line flags."""

import datetime
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import tomli_w
from threadpoolctl import threadpool_limits

from bayesnet import zoo
from bayesnet.core.model import Model
from bayesnet.core.options import Option, check_count, check_names, get_options
from bayesnet.errors import InputError
from bayesnet.io.paths import PathLike, wrap_read_errors
from bayesnet.io.text.delimited import read_text
from bayesnet.runtime.threads import use_cores

FORMAT_VERSION = 2
MAX_NESTING_DEPTH = 8  # of the arrays and tables in a study file


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """The options that select a command's workers and checkpoint. They do not affect results."""

    workers: Annotated[int | None, "How many cores to use. By default, all that are allocated."] = (
        None
    )
    scheduler: Annotated[
        str | None, "The address of a Dask scheduler, for scans, resampling, splits and folds."
    ] = None
    checkpoint: Annotated[bool, "Store completed results, so that a run can resume."] = True


@dataclass(frozen=True)
class Study(ExecutionOptions):
    """The configuration of one run. Each annotated field is a study file key and a flag.

    Attributes:
        model: A key of `zoo.MODELS`.
        options: The arguments of the model's constructor.
        simulate: The name of one of the model's simulations, which then provides the data.
    """

    model: str
    options: dict[str, Any]
    simulate: str | None = None

    out: Annotated[PathLike, "The output directory."] = "results"
    method: Annotated[str | None, "How to fit, where a model has more than one way."] = None
    seed: Annotated[
        int | None, "Makes the run repeatable. By default one is drawn and recorded."
    ] = None
    chains: Annotated[int | None, "How many chains sample a posterior. By default 4."] = None
    draws: Annotated[int | None, "How many draws each chain keeps. By default 1,000."] = None

    @property
    def model_class(self) -> type[Model]:
        """The class that is registered as `model`."""
        return zoo.get_model_class(self.model)

    @classmethod
    def from_values(cls, values: Mapping[str, Any], base_directory: Path = Path()) -> Self:
        """Validate the names and types of a study's values, and resolve its paths.

        Args:
            values: "model", the model's options and the run settings, in one flat mapping.
            base_directory: The directory against which relative paths are resolved.
        """
        values = dict(values)
        if "model" not in values:
            raise InputError('The study names no model. Add a line such as model = "nrss".')
        model_name = values.pop("model")
        simulation_name = values.pop("simulate", None)
        model_class = zoo.get_model_class(model_name)
        options = get_options(model_class) | get_options(Study)
        check_names(list(values), options)
        for name, value in values.items():
            _check_study_value(options[name], value)
            values[name] = _resolve_paths(options[name], value, base_directory)
        if simulation_name is not None:
            check_names([str(simulation_name)], model_class.simulations, "simulation")
        else:
            required = [name for name, option in options.items() if option.is_required]
            missing = [name for name in required if name not in values]
            if missing:
                raise InputError(f"The model {model_name} needs {' and '.join(missing)}.")
        values.setdefault("out", base_directory / "results")
        if not isinstance(values["out"], str | os.PathLike):
            raise InputError(f"The option out must be one path; got {values['out']!r}.")
        settings = {name: values.pop(name) for name in get_options(Study) if name in values}
        return cls(model_name.lower(), values, simulation_name, **settings)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the TOML file at `path`. Relative paths are resolved against its directory."""
        # tomllib raises these for an integer that is too long, and for nesting that is too deep.
        with wrap_read_errors(path, "a TOML study file", (ValueError, RecursionError)):
            document = tomllib.loads(read_text(path))
            _check_nesting_depth(document)
        with wrap_read_errors(path, "a TOML study file"):
            values = {key.lower().replace("-", "_"): value for key, value in document.items()}
            version = values.pop("format_version", 1)
            if version not in range(1, FORMAT_VERSION + 1):
                raise InputError(
                    f"format_version is {version!r}, but this bayesnet reads versions 1 to "
                    f"{FORMAT_VERSION}. Upgrade bayesnet."
                )
            return cls.from_values(values, path.parent)

    def build_model(self) -> Model:
        """Construct the model, which reads its input files."""
        if self.simulate is not None:
            raise InputError(
                f"This study has no data until simulate = {self.simulate!r} has been run. "
                "Run it, and pass its output directory."
            )
        check_count("workers", self.workers, 1)
        with use_cores(self.workers), threadpool_limits(1):
            return self.model_class(**self.options)

    def format_toml(self, output_directory: Path) -> str:
        """Return the text of a study file that repeats this study.

        Paths inside `output_directory` are relative, so that it can be moved. Others are absolute.
        """
        base_directory = os.path.abspath(output_directory)

        def make_portable(file: str) -> str:
            path = Path(os.path.abspath(file))
            if path.is_relative_to(base_directory):
                path = path.relative_to(base_directory)
            return path.as_posix()

        values = {
            "format_version": FORMAT_VERSION,
            "model": self.model,
            "method": self.method,
            "seed": self.seed,
            "chains": self.chains,
            "draws": self.draws,
        }
        options = get_options(self.model_class)
        for name, value in self.options.items():
            values[name] = options[name].map_paths(value, make_portable)
        return tomli_w.dumps({name: value for name, value in values.items() if value is not None})


def _check_nesting_depth(value: object, depth: int = 0) -> None:
    """Raise `ValueError` if `value`, at `depth`, is nested beyond `MAX_NESTING_DEPTH`."""
    if depth > MAX_NESTING_DEPTH:
        raise ValueError(f"a value is nested more than {MAX_NESTING_DEPTH} levels deep")
    for item in _get_items(value):
        _check_nesting_depth(item, depth + 1)


def _check_study_value(option: Option, value: object) -> None:
    """Raise `InputError` if `option` does not accept the type of `value`, or of an item in it.

    `Option.check_value` alone would accept a TOML date, time or table as in-memory data.
    """
    option.check_value(value)
    is_unexpected_table = isinstance(value, dict) and Mapping not in option.types
    if is_unexpected_table or isinstance(value, datetime.date | datetime.time):
        raise option.build_type_error(value)
    pending_items = _get_items(value)
    while pending_items:
        item = pending_items.pop()
        if isinstance(item, dict | datetime.date | datetime.time):
            raise InputError(
                f"The option {option.name} cannot contain a date, a time or a nested table; "
                f"got {item!r}."
            )
        pending_items += _get_items(item)


def _get_items(value: object) -> list[object]:
    """Return the items of a TOML array, the values of a TOML table, or else an empty list."""
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list) else []


def _resolve_paths(option: Option, value: Any, base_directory: Path) -> Any:
    """Expand `~` in each path in `value`, and resolve the path against `base_directory`."""
    try:
        return option.map_paths(value, lambda file: str(base_directory / Path(file).expanduser()))
    except RuntimeError as error:  # from `expanduser`, for an unknown user name
        raise InputError(
            f"The option {option.name} refers to an unknown home directory; got {value!r}."
        ) from error
