"""The commands that run a study: `demo`, `fit`, `run`, `scan` and `simulate`."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bayesnet import zoo
from bayesnet.cli.arguments import CommandParser
from bayesnet.cli.formatting import print_table
from bayesnet.core.diagnostics import Diagnosis
from bayesnet.core.intervals import SIGNIFICANCE_LEVEL
from bayesnet.core.options import Option, get_options
from bayesnet.io.paths import expand_user
from bayesnet.study.config import Study
from bayesnet.study.output_directory import REPORT_FILE, STUDY_FILE
from bayesnet.study.runner import fit_study, scan_study, simulate_and_write_study

DEMO_DIRECTORY = "bayesnet-demo"
DEMO_SEED = 1
DEMO_MARKER_FILE = ".demo"  # a copy of the study file that the demo wrote


def handle_demo(parser: CommandParser, arguments: Sequence[str]) -> Diagnosis:
    """Run `bayesnet demo`: fit a model to its example dataset."""
    parser.add_argument("model", nargs="?", default="nrss", help="Default: nrss.")
    options = get_options(Study)
    parser.add_options(
        [
            replace(options["out"], default=DEMO_DIRECTORY),
            replace(options["seed"], default=DEMO_SEED),
            options["workers"],
        ]
    )
    parser.add_run_flags()
    values = parser.parse_values(arguments)
    flags = _pop_flags(values, {})
    defaults = {"out": DEMO_DIRECTORY, "seed": DEMO_SEED, "simulate": "example"}
    study = Study.from_values(defaults | values)
    # Without --overwrite, a demo replaces only the outputs of a previous demo.
    study_file = expand_user(study.out) / STUDY_FILE
    marker_file = study_file.with_name(DEMO_MARKER_FILE)
    is_previous_demo = (
        study_file.exists()
        and marker_file.exists()
        and study_file.read_bytes() == marker_file.read_bytes()
    )
    diagnosis = _fit_and_print(study, flags["overwrite"] or is_previous_demo, flags["quiet"])
    marker_file.write_bytes(study_file.read_bytes())
    return diagnosis


def handle_fit(parser: CommandParser, arguments: Sequence[str]) -> Diagnosis:
    """Run `bayesnet fit`: fit the study that the flags declare."""
    study, flags = _parse_model_arguments(parser, arguments, {})
    return _fit_and_print(study, **flags)


def handle_run(parser: CommandParser, arguments: Sequence[str]) -> Diagnosis:
    """Run `bayesnet run`: fit the study that a file declares."""
    study, overrides, flags = _parse_file_arguments(parser, arguments, {})
    return _fit_and_print(replace(study, **overrides), **flags)


def handle_scan(parser: CommandParser, arguments: Sequence[str]) -> None:
    """Run `bayesnet scan`: test each SNP or exposure separately."""
    study, flags = parse_analysis_arguments(parser, arguments, {})
    table = scan_study(study, **flags)
    if flags["quiet"]:
        return
    threshold = SIGNIFICANCE_LEVEL / table["p_value"].count()
    significant_count = (table["p_value"] < threshold).sum()
    noun = "exposures" if table.index.name == "exposure" else "SNPs"
    print(
        f"\n{significant_count:,} {noun} pass the Bonferroni threshold, p < {threshold:.2g}. "
        "The smallest p-values:"
    )
    print_table(table.nsmallest(10, "p_value"))
    print(f"\nThe table and its figure are in {study.out}")


def handle_simulate(parser: CommandParser, arguments: Sequence[str]) -> None:
    """Run `bayesnet simulate`: write simulated data and their study file."""
    parser.add_argument("model", help="Such as nrss.")
    parser.add_argument(
        "simulate",
        nargs="?",
        default="example",
        metavar="design",
        help="example (the default), or paper; for ripeer, cliques.",
    )
    parser.add_options(get_options(Study)[name] for name in ("out", "seed"))
    parser.add_run_flags()
    values = parser.parse_values(arguments)
    flags = _pop_flags(values, {})
    study_file = simulate_and_write_study(Study.from_values(values), **flags)
    if not flags["quiet"]:
        print(f"To fit it: bayesnet run {shlex.quote(str(study_file))}")


def parse_analysis_arguments(
    parser: CommandParser, arguments: Sequence[str], command_options: Mapping[str, Option]
) -> tuple[Study, dict[str, Any]]:
    """Parse the arguments of a command that runs a study without fitting it.

    Args:
        parser: The command's empty parser.
        arguments: A model's name or a study file, followed by flags.
        command_options: The options of the command, in addition to those of a study.

    Returns:
        The study, and the values of `overwrite`, `quiet` and the provided `command_options`.
    """
    if not (arguments and arguments[0].lower().endswith(".toml")):
        return _parse_model_arguments(parser, arguments, command_options)
    study, overrides, flags = _parse_file_arguments(parser, arguments, command_options)
    # Ignore the file's sampler settings, so that the study file of a fit can be reused.
    study = replace(study, method=None, chains=None, draws=None)
    return replace(study, **overrides), flags


def _parse_model_arguments(
    parser: CommandParser, arguments: Sequence[str], command_options: Mapping[str, Option]
) -> tuple[Study, dict[str, Any]]:
    """Parse `MODEL --OPTION ...`. Return the study, and the flags that are not part of it."""
    if not arguments or arguments[0].startswith("-"):
        parser.add_argument("model", choices=list(zoo.MODELS), help="Its --help lists its options.")
        parser.parse_args(arguments[:1])  # prints the help, or raises for the missing model
    model_name, *model_arguments = arguments
    model_class = zoo.get_model_class(model_name)
    model_parser = CommandParser(f"{parser.command} {model_name}", model_class.__doc__)
    options = get_options(model_class) | get_options(Study) | dict(command_options)
    model_parser.add_options(options.values())
    model_parser.add_run_flags()
    values = model_parser.parse_values(model_arguments)
    flags = _pop_flags(values, command_options)
    return Study.from_values({"model": model_name, **values}), flags


def _parse_file_arguments(
    parser: CommandParser, arguments: Sequence[str], command_options: Mapping[str, Option]
) -> tuple[Study, dict[str, Any], dict[str, Any]]:
    """Parse `STUDY.toml --OPTION ...`. Return the study, its overrides, and the other flags."""
    parser.add_argument("study", type=Path, help="The study file. Its paths are relative to it.")
    parser.add_options((get_options(Study) | dict(command_options)).values())
    parser.add_run_flags()
    values = parser.parse_values(arguments)
    flags = _pop_flags(values, command_options)
    study = Study.from_file(values.pop("study"))
    return study, values, flags


def _pop_flags(values: dict[str, Any], command_options: Mapping[str, Option]) -> dict[str, Any]:
    """Remove and return the entries of `values` that are not part of a study."""
    names = [*command_options, "overwrite", "quiet"]
    return {name: values.pop(name) for name in names if name in values}


def _fit_and_print(study: Study, overwrite: bool, quiet: bool) -> Diagnosis:
    result = fit_study(study, overwrite=overwrite, quiet=quiet)
    if not quiet:
        print(f"\n{result.fit.finding()}")
        print_table(result.fit.summary())
        if result.truth_comparison is not None:
            print("\nThe simulated effects and their estimates:")
            print_table(result.truth_comparison)
        directory = result.output_directory
        print(f"\nTables and the fit are in {directory}. Open {directory / REPORT_FILE}")
    return result.fit.diagnose()
