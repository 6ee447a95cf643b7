"""The results of PenalizedCox."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array
from bayesnet.core.diagnostics import Check
from bayesnet.core.intervals import NORMAL_QUANTILE, summarise
from bayesnet.cox import report_text, schema
from bayesnet.cox.fit import TABLE_NAMES, CoxFit
from bayesnet.cox.inference.assessment import select_nonzero_curves
from bayesnet.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class PenalizedCoxFit(CoxFit):
    """The penalized estimate. Its intervals are conditional on tuning and feature selection."""

    model_name = "penalized-cox"
    title = "Penalized Cox"
    table_names = (*TABLE_NAMES, "selection", "tuning")

    @cached_property
    def selection(self) -> pd.DataFrame:
        """By feature: its curve's `size`, and whether that is nonzero (`selected`).

        The size is the root mean square over the grid, per standard deviation.
        """
        return select_nonzero_curves(self.hazard, self.feature_sd)

    @property
    def settings(self) -> dict[str, float | None]:
        """The `strength`, `alpha`, `bandwidth` and trimming `threshold` of the estimate."""
        return asdict(self._penalized_metadata.settings)

    @property
    def tuning(self) -> pd.DataFrame | None:
        """Each setting's cross-validated `score`, and its `gain` over the covariates alone."""
        return schema.read_tuning(self.idata)

    def _checks(self) -> list[Check]:
        converged = self._penalized_metadata.converged
        if converged:
            message = "The estimate satisfies the optimality conditions."
        else:
            message = "A coefficient diverges. Increase strength, or omit it to cross-validate it."
        return [Check("Convergence", converged, message)]

    def methods(self) -> str:
        """Return a methods paragraph for this fit."""
        return report_text.format_penalized_methods(
            self._fit_metadata,
            self._penalized_metadata,
            self.tuning,
            feature_count=len(self.features),
            bootstrap_count=schema.read_bootstrap_count(self.idata),
            has_wald_intervals=schema.read_standard_errors(self.idata) is not None,
        )

    def plot_tuning(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the held-out `gain` along each evaluated path, and mark the selected setting."""
        from bayesnet.cox import plots

        table = self.tuning
        if table is None:
            raise InputError(
                "This fit has no tuning results, because no setting was cross-validated."
            )
        return plots.plot_tuning(table, ax)

    def _figures(self) -> Iterator[tuple[str, "Figure"]]:
        from bayesnet.cox import plots

        yield from super()._figures()
        if self.tuning is not None:
            yield plots.draw_tuning_figure(self.tuning)

    def _summarize_columns(self, columns: slice, at: Iterable[float | None]) -> pd.DataFrame:
        estimate = self._interpolate_coefficients(self.hazard.coefficients[0, columns], at)
        if self._bootstrap is not None:
            table = summarise(
                self._interpolate_coefficients(self._bootstrap[:, columns], at)
            ).assign(estimate=estimate)
        else:
            standard_errors = schema.read_standard_errors(self.idata)
            sd = np.nan if standard_errors is None else standard_errors[columns]
            half_width = NORMAL_QUANTILE * sd
            limits = {"lower": estimate - half_width, "upper": estimate + half_width, "sd": sd}
            table = pd.DataFrame({"estimate": estimate, **limits})
        # A coefficient that was fixed at 0 has no interval, rather than one of zero width.
        table.loc[table["sd"] == 0, ["lower", "upper", "sd"]] = np.nan
        return table

    @cached_property
    def _bootstrap(self) -> Float64Array | None:
        return schema.read_bootstrap(self.idata)

    @property
    def _penalized_metadata(self) -> schema.PenalizedMetadata:
        return schema.PenalizedMetadata.from_tree(self.idata)
