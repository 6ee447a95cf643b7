"""The commands that read earlier runs: `compare`, `report` and `predict`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd

from bayesnet import zoo
from bayesnet.cli.arguments import CommandParser
from bayesnet.cli.formatting import print_table
from bayesnet.comparison import Comparison
from bayesnet.core.diagnostics import Diagnosis
from bayesnet.core.fit import Fit
from bayesnet.core.options import get_options
from bayesnet.errors import InputError
from bayesnet.io.atomic_write import check_output_directory, write_csv
from bayesnet.io.paths import PathLike, expand_user
from bayesnet.model_selection.cross_validation import cross_validate
from bayesnet.model_selection.leave_one_out import compare
from bayesnet.study.config import ExecutionOptions, Study
from bayesnet.study.output_directory import REPORT_FILE, STUDY_FILE, OutputDirectory

DEFAULT_FOLD_COUNT = 5


@dataclass(frozen=True, kw_only=True)
class CompareOptions(ExecutionOptions):
    """The options of `bayesnet compare`."""

    cross_validate: Annotated[
        bool, "Refit each run's study on held-out subjects. Study files always are."
    ] = False
    folds: Annotated[int | None, "How many folds, for that. By default 5."] = None
    seed: Annotated[int | None, "Makes the folds repeatable."] = None
    out: Annotated[PathLike, "The output directory."] = "comparison"


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """The options of `bayesnet report`."""

    figures: Annotated[
        Literal["pdf", "svg", "png"] | None, "Write the report's figures in this format instead."
    ] = None


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """The options of `bayesnet predict`."""

    data: Annotated[PathLike | list[PathLike] | None, "The new subjects' table, or tables."] = None
    genotypes: Annotated[PathLike | list[PathLike] | None, "For NRSS, or a SNP as exposure."] = None


def handle_compare(parser: CommandParser, arguments: Sequence[str]) -> Diagnosis:
    """Run `bayesnet compare`: rank saved fits or studies."""
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="A run's directory, a saved fit or a study file.",
    )
    parser.add_options(get_options(CompareOptions).values())
    parser.add_run_flags()
    values = parser.parse_values(arguments)
    paths = values.pop("runs")
    overwrite = values.pop("overwrite")
    quiet = values.pop("quiet")
    options = CompareOptions(**values)
    comparison = _write_comparison(options, paths, overwrite, quiet)
    if not quiet:
        print(f"{comparison}\n\nOpen {Path(options.out, REPORT_FILE)}")
    return comparison.diagnosis


def handle_report(parser: CommandParser, arguments: Sequence[str]) -> Diagnosis:
    """Run `bayesnet report`: write the report or the figures of a saved fit."""
    return run_on_saved_fit(parser, arguments, ReportOptions, zoo.load, _write_report)


def handle_predict(parser: CommandParser, arguments: Sequence[str]) -> Diagnosis:
    """Run `bayesnet predict`: write a saved fit's predictions for new subjects."""
    return run_on_saved_fit(parser, arguments, PredictOptions, zoo.load, _write_predictions)


def run_on_saved_fit[F: Fit](
    parser: CommandParser,
    arguments: Sequence[str],
    options_class: type,
    load_fit: Callable[[Path], F],
    write_outputs: Callable[[Any, F, Path, bool], list[pd.DataFrame]],
) -> Diagnosis:
    """Run a command that derives files from one saved fit.

    Args:
        parser: The command's empty parser.
        arguments: The path of the fit, and flags.
        options_class: The dataclass of the command's options.
        load_fit: Loads the fit from its path.
        write_outputs: Takes the options, the fit, the output directory and `overwrite`. It writes
            the files, and returns the tables to print.

    Returns:
        The diagnosis of the fit.
    """
    options = get_options(options_class)
    parser.add_argument("fit", type=Path, help="A saved fit, or the directory of its run.")
    parser.add_options(options.values())
    parser.add_argument("--out", type=Path, help="The output directory. Default: the fit's.")
    parser.add_run_flags()
    values = parser.parse_values(arguments)
    path = expand_user(values.pop("fit"))
    overwrite = values.pop("overwrite")
    quiet = values.pop("quiet")
    output_directory = expand_user(values.pop("out", path if path.is_dir() else path.parent))
    for name, option in options.items():
        if name in values:
            option.check_value(values[name])
        elif option.is_required:
            parser.error(f"--{name} is required")
    command_options = options_class(**values)
    fit = load_fit(path)
    tables = write_outputs(command_options, fit, output_directory, overwrite)
    if not quiet:
        for table in tables:
            print_table(table)
        print(f"\nThe results are in {output_directory}")
    return fit.diagnose()


def _write_comparison(
    options: CompareOptions, paths: list[Path], overwrite: bool, quiet: bool
) -> Comparison:
    """Compare the runs at `paths`, and write the table and the report."""
    directory = OutputDirectory(options.out, ["comparison.csv", REPORT_FILE], overwrite)
    paths_by_label = _label_paths(paths)
    if options.cross_validate or any(path.suffix.lower() == ".toml" for path in paths):
        models = {label: _read_study(path).build_model() for label, path in paths_by_label.items()}
        fold_count = DEFAULT_FOLD_COUNT if options.folds is None else options.folds
        run_options = directory.configure_run(options, quiet)
        comparison = cross_validate(models, folds=fold_count, seed=options.seed, **run_options)
    elif (options.folds, options.seed, options.scheduler) != (None, None, None):
        raise InputError("--folds, --seed and --scheduler require --cross-validate.")
    else:
        comparison = compare({label: zoo.load(path) for label, path in paths_by_label.items()})
    with directory.stage_outputs() as staging_directory:
        table = comparison.diagnosis.marked(comparison.table)
        write_csv(table, staging_directory / "comparison.csv")
        comparison.report(staging_directory / REPORT_FILE)
    return comparison


def _write_report(
    options: ReportOptions, fit: Fit, output_directory: Path, overwrite: bool
) -> list[pd.DataFrame]:
    """Write the HTML report, or its figures. There is no table to print."""
    if options.figures:
        check_output_directory(output_directory, [f"figure-1.{options.figures}"], overwrite)
        fit.save_figures(output_directory, options.figures)
    else:
        check_output_directory(output_directory, [REPORT_FILE], overwrite)
        fit.report(output_directory / REPORT_FILE)
    return []


def _write_predictions(
    options: PredictOptions, fit: Fit, output_directory: Path, overwrite: bool
) -> list[pd.DataFrame]:
    """Write predictions.csv, with one row per subject or scan."""
    check_output_directory(output_directory, ["predictions.csv"], overwrite)
    provided = {name: value for name, value in vars(options).items() if value is not None}
    parameters = signature(fit.predictions).parameters
    for name, parameter in parameters.items():
        if parameter.default is Parameter.empty and name not in provided:
            raise InputError(f"A prediction by {fit.title} needs --{name}.")
    for name in provided:
        if name not in parameters:
            raise InputError(f"A prediction by {fit.title} takes no --{name}.")
    table = fit.predictions(*(provided.get(name) for name in parameters)).rename_axis("subject")
    write_csv(fit.diagnose().marked(table), output_directory / "predictions.csv")
    return [table]


def _label_paths(paths: list[Path]) -> dict[str, Path]:
    """Return `paths` by label: the run's name, or the full path if the names are not unique."""
    labels = [_get_run_name(expand_user(path).absolute()) for path in paths]
    if len(set(labels)) < len(labels):
        labels = [str(path) for path in paths]
    return {label: expand_user(path) for label, path in zip(labels, paths, strict=True)}


def _get_run_name(path: Path) -> str:
    """Return the name of a run's output directory, or the stem of a file with a custom name."""
    if path.name in (zoo.FIT_FILE, STUDY_FILE):
        return path.parent.name
    return path.name if path.is_dir() else path.stem


def _read_study(path: Path) -> Study:
    """Read a study file, or the study.toml of an output directory or of a saved fit."""
    if path.suffix.lower() == ".nc":
        path = path.parent
    return Study.from_file(path / STUDY_FILE if path.is_dir() else path)
