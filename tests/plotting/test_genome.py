"""Figures of scan tables that have no positions, or were edited or reloaded."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesnet.plotting.exploratory import plot_scan
from bayesnet.plotting.genome import build_scan_figure

SCAN = pd.DataFrame(
    {"chromosome": [10, 10, 2, 2], "position": [1, 900, 1, 900], "p_value": [0.5, 0.1, 0.01, 0.9]},
    index=["a", "b", "c", "d"],
)


def test_plot_scan_names_exposures_in_tick_labels():
    ax = plot_scan(SCAN[["p_value"]], {"c": "dose"}, Figure().subplots())
    assert [label.get_text() for label in ax.get_xticklabels()] == ["a", "b", "dose", "d"]
    assert not ax.texts


def test_plot_scan_orders_integer_chromosomes():
    ax = plot_scan(SCAN, {"c": "gene"}, Figure().subplots())
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "10"]
    assert [text.get_text() for text in ax.texts] == ["gene"]


def test_zero_p_value_is_drawn_within_the_axis_limits():
    scan = SCAN.assign(p_value=[0, 0.1, np.nan, 0.9])
    for ax in build_scan_figure(scan, scan["p_value"]).axes:
        assert 300 < ax.get_ylim()[1] < np.inf
