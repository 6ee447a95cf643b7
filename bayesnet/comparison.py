"""The result of ranking models: its table, text, figures and report."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from bayesnet.core.diagnostics import FAILURE_LABEL, Diagnosis
from bayesnet.errors import InputError
from bayesnet.io.paths import PathLike
from bayesnet.report import notebook
from bayesnet.report.content import ReportContent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TITLE = "Model comparison"


@dataclass(frozen=True, repr=False)
class Comparison:
    """A ranking of models, from `compare` or `cross_validate`.

    `table` has one row per model, the best first, with each model's `difference` from the best.
    """

    table: pd.DataFrame
    measure: str  # the name of the table's first column
    diagnosis: Diagnosis
    models: dict[str, str]  # the description of each
    finding: str
    methods: str
    footer: str
    errors: pd.DataFrame | None = None  # subjects × models, from cross-validation

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot each model's difference from the best on `ax`, with two paired standard errors."""
        from bayesnet.plotting.diagnostics import draw_ranking

        label = f"{self._measure_label}, minus the best model's"
        return draw_ranking(self.table["difference"], self.table["difference_se"], label, ax)

    def plot_errors(self, ax: "Axes | None" = None) -> "Axes":
        """Draw box plots of the held-out subjects' errors under each model on `ax`."""
        from bayesnet.plotting.diagnostics import draw_box_plots

        if self.errors is None:
            raise InputError(
                "Per-subject errors are available only in cross_validate, "
                "and not for survival outcomes."
            )
        return draw_box_plots(self.errors, self._measure_label, ax)

    def report(self, path: PathLike) -> Path:
        """Write a self-contained HTML report to `path`, and return that path."""
        from bayesnet.plotting.diagnostics import compute_ranking_height
        from bayesnet.plotting.style import add_failure_watermark, make_panel_row
        from bayesnet.report.html import write_report

        figure, (ax,) = make_panel_row(1, compute_ranking_height(len(self.table)), 7)
        self.plot(ax)
        if not self.diagnosis.ok:
            add_failure_watermark(figure, f"A fit {FAILURE_LABEL}")
        caption = "Each model against the best, with two standard errors of the paired difference."
        content = ReportContent(
            title=TITLE,
            finding=self.finding,
            checks=self.diagnosis.checks,
            failure_label=None if self.diagnosis.ok else FAILURE_LABEL,
            figures=[(caption, figure)],
            tables={"ranking": self.table},
            description=self.models,
            methods=self.methods,
            footer=self.footer,
        )
        return write_report(content, path)

    @property
    def _measure_label(self) -> str:
        return "ELPD" if self.measure == "elpd" else f"Held-out {self.measure.replace('_', ' ')}"

    def __repr__(self) -> str:
        warnings = [
            str(check)
            for check in self.diagnosis.checks
            if not check.ok or check.caution or not check.is_evaluated
        ]
        table = self.table.to_string(float_format="{:.4g}".format)
        return "\n".join([self.finding, table, *warnings])

    def _repr_html_(self) -> str:
        return notebook.render_html(TITLE, [self.finding, *self.diagnosis.checks], self.table)
