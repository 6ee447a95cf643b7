"""Figures that several models use, and exploratory figures, which require no fit."""

from bayesnet.plotting.exploratory import plot_circle, plot_distributions, plot_matrix, plot_scan

__all__ = ["plot_circle", "plot_distributions", "plot_matrix", "plot_scan"]
