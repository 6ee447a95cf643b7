"""The `bayesnet` command: dispatch and exit codes.

A command's module is imported only when it runs, so `--help` and `--version` do not import numpy.
"""

import gc
import os
import sys
import warnings
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import NamedTuple

import bayesnet
from bayesnet.cli.arguments import CommandParser
from bayesnet.errors import DISK_FULL_ERRNOS, InputError, build_unknown_name_error

EXIT_SUCCESS = 0
EXIT_BAD_INPUT = 2
EXIT_FAILED_DIAGNOSTICS = 3
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


class Command(NamedTuple):
    """One row of `COMMANDS`.

    Attributes:
        handler: "module:function". The function takes an empty `CommandParser` and the command's
            arguments. It returns the `Diagnosis` that determines the exit code, or None.
        help: The command's line in `bayesnet --help`, and the description in its own help.
    """

    handler: str
    help: str


COMMANDS = {
    "demo": Command(
        "bayesnet.cli.commands.fit:handle_demo",
        "Write example files in real formats, fit them, and write the report.",
    ),
    "fit": Command(
        "bayesnet.cli.commands.fit:handle_fit",
        "Fit a model to your files: bayesnet fit MODEL --OPTION ... --out DIR.",
    ),
    "run": Command(
        "bayesnet.cli.commands.fit:handle_run",
        "Fit the study that a TOML file declares.",
    ),
    "scan": Command(
        "bayesnet.cli.commands.fit:handle_scan",
        "Test every SNP on its own: bayesnet scan MODEL --OPTION ..., or bayesnet scan STUDY.toml.",
    ),
    "predict": Command(
        "bayesnet.cli.commands.saved_fits:handle_predict",
        "Predict new subjects' outcomes or networks from a saved fit.",
    ),
    "compare": Command(
        "bayesnet.cli.commands.saved_fits:handle_compare",
        "Rank runs by leave-one-subject-out, or studies on held-out subjects against baselines.",
    ),
    "report": Command(
        "bayesnet.cli.commands.saved_fits:handle_report",
        "Write a saved fit's report again, or its figures as PDF, SVG or PNG.",
    ),
    "simulate": Command(
        "bayesnet.cli.commands.fit:handle_simulate",
        "Write a simulated study in real file formats, with the study file that fits it.",
    ),
    "inspect": Command(
        "bayesnet.cli.commands.inspect:handle_inspect",
        "Show what files contain, what is missing, outlying scans, and how the IDs match.",
    ),
    "tune": Command(
        "bayesnet.cli.commands.nrss:handle_tune",
        "Choose NRSS's prior on held-out subjects. Takes a model's options, or a study file.",
    ),
    "stability": Command(
        "bayesnet.cli.commands.nrss:handle_stability",
        "Count how often NRSS selects each SNP and edge in random halves of the subjects.",
    ),
    "annotate": Command(
        "bayesnet.cli.commands.nrss:handle_annotate",
        "Find the genes, pathways and eQTLs of an NRSS fit's loci, or export its scan.",
    ),
    "replicate": Command(
        "bayesnet.cli.commands.nrss:handle_replicate",
        "Test an NRSS fit's loci in a new cohort.",
    ),
    "prior": Command(
        "bayesnet.cli.commands.nrss:handle_prior",
        "Simulate from the NRSS prior: its density figure, and its correlations.",
    ),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command.

    Args:
        arguments: The command's name and its arguments. By default, `sys.argv[1:]`.

    Returns:
        The exit code: 0 on success, 2 for bad input, 3 if the fit failed its diagnostics, 130
        after Ctrl-C, and 141 if standard output was closed.
    """
    if arguments is None:
        arguments = sys.argv[1:]
    name, *command_arguments = arguments or ["--help"]
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    try:
        return _dispatch_command(name, command_arguments)
    except InputError as error:
        _print_error(error)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        _print_error("interrupted. The same command resumes a run.")
        return EXIT_INTERRUPTED
    except BrokenPipeError:  # as after `| head`; results are written before they are printed
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except MemoryError:
        _print_error("there is not enough memory for this command. Request more memory.")
        return EXIT_BAD_INPUT
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        _print_error(f"{error.strerror}. Free disk space, and repeat the command.")
        return EXIT_BAD_INPUT


def run_program() -> int:
    """Run `main` as the process's entry point, with less frequent garbage collection.

    Most objects in such a process are created by imports, and are never freed.
    """
    gc.set_threshold(100_000)
    exit_code = main()
    gc.freeze()
    return exit_code


def _dispatch_command(name: str, arguments: Sequence[str]) -> int:
    if name in ("-h", "--help"):
        print("usage: bayesnet COMMAND [--help]\n\nBayesian models for data on a network.\n")
        for command_name, command in COMMANDS.items():
            print(f"  {command_name:<11}{command.help}")
        return EXIT_SUCCESS
    if name == "--version":
        print(f"bayesnet {bayesnet.__version__}")
        return EXIT_SUCCESS
    if name not in COMMANDS:
        raise build_unknown_name_error("command", name, COMMANDS)
    command = COMMANDS[name]
    diagnosis = resolve_name(command.handler)(CommandParser(name, command.help), arguments)
    if diagnosis is None or diagnosis.ok:
        return EXIT_SUCCESS
    _print_error(f"do not rely on this fit.\n{diagnosis}")
    return EXIT_FAILED_DIAGNOSTICS


def _print_error(message: object) -> None:
    print(f"bayesnet: {message}", file=sys.stderr)
