"""The HTML representation of models and fits in a notebook."""

from collections.abc import Iterable
from html import escape

import pandas as pd

MAX_ROWS = 20


def render_html(
    title: str, paragraphs: Iterable[object], table: pd.DataFrame, header: bool = True
) -> str:
    """Render an HTML fragment, with all text escaped and excluded from MathJax.

    Args:
        title: The heading.
        paragraphs: Each is displayed by its `str`.
        table: Truncated to `MAX_ROWS` rows, and omitted if it is empty.
        header: If True, the table has its header, and follows the first paragraph. If False, it
            has none, and precedes all paragraphs.
    """
    lines = [f"<p><strong>{escape(title)}</strong></p>"]
    lines += [f"<p>{escape(str(paragraph))}</p>" for paragraph in paragraphs]
    if len(table):
        style = {"float_format": "{:.3g}".format, "na_rep": "", "border": 0, "header": header}
        lines.insert(2 if header else 1, table.to_html(max_rows=MAX_ROWS, **style))
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</div>'
