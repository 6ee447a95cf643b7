"""Colors and axes that all figures use. The colors are colorblind-safe."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

DIVERGING_COLORMAP, SEQUENTIAL_COLORMAP = "RdBu_r", "Blues"
DARK, LIGHT, ACCENT = "#44597a", "#9db0c9", "#d55e00"
GROUP_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")
# For user-provided labels, in which a dollar sign must not start mathtext.
LITERAL_TEXT_OPTIONS: dict[str, Any] = {"parse_math": False}


def ensure_axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """Return `ax` or, if it is None, the axes of a new figure of `size` inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    return ax


def hide_top_and_right_spines(ax: Axes) -> None:
    """Hide the top and right borders of `ax`."""
    ax.spines[["top", "right"]].set_visible(False)


def make_color_scale(values: ArrayLike, is_effect: bool = True) -> ScalarMappable:
    """Map `values` to colors, with NaN in gray.

    The scale is centered on zero if `is_effect` or if a value is negative, and else starts at zero.
    """
    numbers = np.nan_to_num(np.asarray(values, float))
    max_magnitude = np.abs(numbers).max(initial=0) or 1.0
    is_diverging = is_effect or (numbers < 0).any()
    colormap = colormaps[DIVERGING_COLORMAP if is_diverging else SEQUENTIAL_COLORMAP].with_extremes(
        bad="0.7"
    )
    return ScalarMappable(Normalize(-max_magnitude if is_diverging else 0, max_magnitude), colormap)


def make_panel_row(
    panel_count: int, height: float, panel_width: float = 5.5
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `panel_count` axes, each `panel_width` by `height` inches.

    The figure is at most 12 inches wide, and is not registered with pyplot.
    """
    figure = Figure(figsize=(min(12, panel_width * panel_count), height), layout="constrained")
    return figure, list(figure.subplots(1, panel_count, squeeze=False)[0])


def add_failure_watermark(figure: Figure, message: str) -> Figure:
    """Write `message` across the top of `figure`, and return the figure."""
    figure.suptitle(message, color=ACCENT, weight="bold")
    return figure


def truncate_label(name: object, max_length: int = 28) -> str:
    """Shorten `name` to at most `max_length` characters, with an ellipsis in the middle."""
    text = str(name)
    return (
        text
        if len(text) <= max_length
        else f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
    )
