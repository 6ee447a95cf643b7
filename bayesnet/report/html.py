"""Rendering of a `ReportContent` as one self-contained HTML page."""

import base64
import hashlib
import io
from importlib.resources import files
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bayesnet.io.atomic_write import write_atomically
from bayesnet.io.paths import PathLike, expand_user
from bayesnet.report.content import ReportContent
from bayesnet.report.references import list_references

MAX_ROWS = 200
# A longer table is sorted by the first of these columns that it has, and then truncated.
IS_ASCENDING_BY_COLUMN = {"p_value": True, "r_hat": False}
FIGURE_DPI = 130


class _Cell(NamedTuple):
    text: str
    sort_value: str = ""  # a JavaScript number, or empty if the cell is not numeric


class _Table(NamedTuple):
    title: str
    row_count: int  # before truncation
    columns: list[tuple[str, bool]]  # each label, and whether the column is numeric
    rows: list[list[_Cell]]


def write_report(content: ReportContent, path: PathLike) -> Path:
    """Write a page that loads no external resource and runs no script but its own.

    Args:
        content: The sections of the page.
        path: The output file, which is replaced atomically.

    Returns:
        The output path, with `~` expanded.
    """
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesnet.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    script = files("bayesnet.report").joinpath("sort.js").read_text("utf-8")
    text = templates.get_template("report.html.jinja").render(
        content=content,
        figures=[(caption, _encode_png(figure)) for caption, figure in content.figures],
        tables=[_format_table(name, table) for name, table in content.tables.items()],
        references=list_references(content.methods),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
    return expand_user(path)


def _format_table(name: str, table: pd.DataFrame) -> _Table:
    row_count, table = len(table), table.dropna(axis=1, how="all")
    sort_column = next((column for column in IS_ASCENDING_BY_COLUMN if column in table), None)
    if row_count > MAX_ROWS and sort_column is not None:
        ascending = IS_ASCENDING_BY_COLUMN[sort_column]
        table = table.sort_values(sort_column, ascending=ascending, kind="stable")
    table = table.head(MAX_ROWS).reset_index(drop=table.index.name is None, allow_duplicates=True)
    return _Table(
        title=name.replace("_", " ").capitalize().replace("Snp", "SNP"),
        row_count=row_count,
        columns=[(str(label), values.dtype.kind in "iuf") for label, values in table.items()],
        rows=[[_format_cell(value) for value in row] for row in table.itertuples(index=False)],
    )


def _encode_png(figure: Figure) -> str:
    """Return the figure as base64. `savefig` would draw it twice."""
    figure.set_dpi(FIGURE_DPI)
    buffer = io.BytesIO()
    FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 3})
    return base64.b64encode(buffer.getvalue()).decode()


def _format_cell(value: Any) -> _Cell:
    if pd.isna(value):
        return _Cell("")
    if isinstance(value, bool | np.bool_):
        return _Cell("yes" if value else "no")
    if isinstance(value, Integral):
        return _Cell(str(value), str(value))
    if not isinstance(value, Real):
        return _Cell(str(value))
    number = float(value)
    text = f"{number:,.0f}" if 1000 <= abs(number) < 1e9 else f"{number:.3g}"
    return _Cell(text, f"{number:.12g}".replace("inf", "Infinity"))
