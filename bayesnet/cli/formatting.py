"""Formatting of tables for a terminal."""

from typing import Any

MAX_ROWS = 20
MAX_COLUMNS = 14
MAX_COLUMN_WIDTH = 30


def print_table(table: Any) -> None:
    """Print the first rows and columns of the DataFrame `table`, with its index if that is named.

    Columns other than the first are omitted if they are empty or wider than `MAX_COLUMN_WIDTH`.
    """
    table = table.iloc[:, :MAX_COLUMNS].reset_index(drop=table.index.name is None)
    head = table.head(MAX_ROWS)
    if len(head):
        widths = {name: max(map(len, map(str, head[name].dropna())), default=0) for name in head}
        displayed_columns = [
            name
            for name, width in widths.items()
            if 0 < width <= MAX_COLUMN_WIDTH or name == head.columns[0]
        ]
        head = head[displayed_columns].astype(object)
        head = head.where(head.notna(), "")
        formatted = head.map(lambda value: f"{value:.3g}" if isinstance(value, float) else value)
        print(f"\n{formatted.to_string(index=False)}")
    if len(table) > MAX_ROWS:
        print(f"and {len(table) - MAX_ROWS:,} more")
