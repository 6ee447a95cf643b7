"""Atomic file output, with protection against formula injection in spreadsheets."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from bayesnet.errors import InputError, build_write_error
from bayesnet.io.paths import PathLike, expand_user

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_FORMATS = ("pdf", "svg", "png")
_FORMULA_PATTERN = r"^(?=[=+\-@\t\r])(?![-+]?\d+(\.\d+)?$)"


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block completes."""
    target = expand_user(path)
    if target.is_dir():
        raise InputError(f"{target} is a directory. Specify the path of an output file.")
    temporary_path = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            # A network file system may not report a full disk until fsync.
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            os.replace(temporary_path, target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise build_write_error(target, error) from error


def write_csv(table: pd.DataFrame | pd.Series, path: PathLike) -> None:
    """Write `table` to `path`, including its index if the index is named.

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    """
    table = pd.DataFrame(table).reset_index(drop=table.index.name is None)
    table.columns = table.columns.astype(str).str.replace(_FORMULA_PATTERN, "'", regex=True)
    for name in table.select_dtypes(include=["object", "string"]):
        table[name] = table[name].astype(str).str.replace(_FORMULA_PATTERN, "'", regex=True)
    with write_atomically(path) as temporary_path:
        table.to_csv(temporary_path, index=False, float_format="%.7g", lineterminator="\n")


def write_figure(figure: "Figure", path: PathLike) -> None:
    """Write `figure` in the format of the extension of `path`.

    Text remains editable, and a PDF embeds TrueType fonts, as journals require.
    """
    from matplotlib import rc_context

    with (
        write_atomically(path) as temporary_path,
        rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}),
    ):
        figure.savefig(temporary_path, format=Path(path).suffix[1:], dpi=300)


def check_output_directory(output_directory: Path, file_names: list[str], overwrite: bool) -> None:
    """Raise `InputError`, before any computation, if the results could not be written.

    Args:
        output_directory: It must be writable, or have a nearest existing ancestor that is.
        file_names: The outputs, relative to `output_directory`.
        overwrite: Whether an existing output may be replaced.
    """
    existing_names = [name for name in file_names if (output_directory / name).exists()]
    if existing_names and not overwrite:
        raise InputError(
            f"{output_directory} already contains {existing_names[0]}. "
            "Choose another --out, or pass --overwrite."
        )
    ancestors = [output_directory, *output_directory.absolute().parents]
    nearest_ancestor = next(ancestor for ancestor in ancestors if ancestor.exists())
    if not (nearest_ancestor.is_dir() and os.access(nearest_ancestor, os.W_OK)):
        raise InputError(
            f"{output_directory} cannot be written: {nearest_ancestor} is not a writable directory."
        )
