"""The base class of fits: one ArviZ tree, from which tables, plots and reports are derived."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayesnet.core import predictive
from bayesnet.core.convergence import check_convergence, check_divergences, check_pareto_k
from bayesnet.core.cross_validation import PredictionTarget
from bayesnet.core.diagnostics import FAILURE_LABEL, Check, Diagnosis
from bayesnet.core.intervals import summarise
from bayesnet.core.metadata import FitMetadata, FormatMetadata
from bayesnet.data.atlas import AtlasSource, get_node_coordinates
from bayesnet.data.cohort.assembly import EXCLUSIONS_KEY
from bayesnet.errors import InputError, build_unknown_name_error
from bayesnet.io.atomic_write import FIGURE_FORMATS, write_figure
from bayesnet.io.netcdf import (
    FORMAT_VERSION,
    group_to_table,
    read_metadata,
    save_tree,
    write_metadata,
)
from bayesnet.io.paths import PathLike, expand_user
from bayesnet.report import notebook
from bayesnet.report.content import ReportContent
from bayesnet.report.references import Reference, add_citations, join_sentences

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def format_p_value(p_value: float) -> str:
    """Format `p_value` for a sentence, as in "p = 0.031"."""
    return f"p = {p_value:.2g}" if p_value > 1e-100 else "p < 1e-100"


class Fit(ABC):
    """The base class of fits. Its only state is `idata`, so a loaded fit equals a new one."""

    model_name: ClassVar[str]  # its key in `zoo.MODELS`
    title: ClassVar[str]
    table_names: ClassVar[tuple[str, ...]]  # the attributes and methods that a run writes as CSV
    predicted: ClassVar[str] = "Outcome"  # the axis label of the posterior predictive plot

    def __init__(self, idata: xr.DataTree) -> None:
        """Wrap a new or loaded tree. One of an earlier format version is migrated first."""
        stored = FormatMetadata.from_tree(idata)
        if stored.model_name not in (None, self.model_name):
            raise InputError(
                f"The tree is a fit of the model {stored.model_name!r}, not {self.model_name!r}. "
                "Open it with bayesnet.load."
            )
        if stored.format_version is not None and stored.format_version < FORMAT_VERSION:
            idata = self.migrate_tree(idata, stored.format_version)
        FormatMetadata(model_name=self.model_name, format_version=FORMAT_VERSION).write_to(idata)
        self.idata = idata

    @classmethod
    def migrate_tree(cls, tree: xr.DataTree, format_version: int) -> xr.DataTree:
        """Convert a tree stored in `format_version` to the current format.

        A model whose stored groups have changed overrides this method.
        """
        return tree

    @property
    def metadata(self) -> dict[str, Any]:
        """The model, method, seed, data description, notes and version of the run."""
        return read_metadata(self.idata)

    def annotate(self, **metadata: Any) -> None:
        """Add the JSON-serializable values in `metadata` to the stored metadata."""
        write_metadata(self.idata, self.metadata | metadata)

    @property
    def dropped(self) -> pd.DataFrame:
        """The excluded subjects: `subject, reason`."""
        return group_to_table(self.idata, "dropped")

    @property
    def convergence(self) -> pd.DataFrame | None:
        """R-hat, the Gelman-Rubin statistic and ESS of each quantity, if chains were run."""
        return self._read_optional_table("convergence", "quantity")

    @property
    def predictive_check(self) -> pd.DataFrame | None:
        """Statistics of the data, with their intervals in the posterior predictive draws."""
        has_draws = "posterior_predictive" in self.idata.children
        return predictive.predictive_check(self.idata) if has_draws else None

    def diagnose(self) -> Diagnosis:
        """Run the diagnostic checks, which determine whether the fit is reliable."""
        return self._diagnosis

    def tables(self) -> dict[str, pd.DataFrame | pd.Series | None]:
        """Return the result tables by name, with None for one that does not apply.

        If a check failed, each table has a last column `fit` that states it.
        """
        tables = {}
        for name in self.all_table_names():
            attribute = getattr(self, name)
            table = attribute() if callable(attribute) else attribute
            tables[name] = None if table is None else self.diagnose().marked(table)
        return tables

    @classmethod
    def all_table_names(cls) -> tuple[str, ...]:
        """Return the names of the model's tables, and of those that any fit may have."""
        return (*cls.table_names, "convergence", "predictive_check", "dropped")

    def save(self, path: PathLike) -> None:
        """Write a netCDF file for `bayesnet.load` to `path`. It contains no genotypes or scans."""
        self.idata.attrs["diagnostics"] = "passed" if self.diagnose().ok else FAILURE_LABEL
        save_tree(self.idata, path)

    def report(self, path: PathLike) -> Path:
        """Write a self-contained HTML report to `path`, and return that path."""
        from bayesnet.report.html import write_report  # imports matplotlib

        return write_report(self._build_report_content(), path)

    def figures(self) -> Iterator[tuple[str, "Figure"]]:
        """Yield the report's captions and figures, with a watermark if a check failed."""
        from bayesnet.plotting.style import add_failure_watermark, make_panel_row

        figures = list(self._figures())
        if "posterior_predictive" in self.idata.children:
            figure, (ax,) = make_panel_row(1, 3.4, 6)
            self.plot_predictive(ax)
            caption = "The observed percentiles, with their posterior predictive intervals."
            figures.append((caption, figure))
        for caption, figure in figures:
            yield (
                caption,
                figure
                if self.diagnose().ok
                else add_failure_watermark(figure, f"This fit {FAILURE_LABEL}"),
            )

    def save_figures(self, folder: PathLike, format: str = "pdf") -> list[Path]:
        """Write the report's figures, numbered in its order.

        Args:
            folder: The output directory.
            format: "pdf", "svg" or "png".

        Returns:
            The paths of the files.
        """
        if format not in FIGURE_FORMATS:
            raise build_unknown_name_error("format", format, FIGURE_FORMATS)
        paths = []
        for number, (_, figure) in enumerate(self.figures(), start=1):
            paths.append(expand_user(folder) / f"figure-{number}.{format}")
            write_figure(figure, paths[-1])
        return paths

    def plot_predictive(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the observed percentiles and their posterior predictive intervals on `ax`."""
        from bayesnet.plotting import diagnostics

        if "posterior_predictive" not in self.idata.children:
            raise InputError(
                "A predictive check requires posterior draws. Fit with method='posterior'."
            )
        observed, simulated = predictive.pool_values(
            self.idata, predictive.list_simulated_variables(self.idata)[0]
        )
        probabilities = predictive.QUANTILES
        band = summarise(np.quantile(simulated, probabilities, axis=1).T)
        return diagnostics.draw_predictive_quantiles(
            probabilities, np.quantile(observed, probabilities), band, self.predicted, ax
        )

    def predictions(self, data: Any, /) -> pd.DataFrame:
        """Predict for the subjects in `data`, as the table that `bayesnet predict` writes."""
        return pd.DataFrame(self.predict(data))

    @abstractmethod
    def predict(self, data: Any, /) -> Any:
        """Predict the expected outcome of the new subjects in `data`."""

    @abstractmethod
    def finding(self) -> str:
        """Summarize the result in a few sentences."""

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """Return the main result table."""

    @abstractmethod
    def methods(self) -> str:
        """Return a methods paragraph that describes this fit."""

    def target(self) -> PredictionTarget:
        """Return the outcome that `log_likelihood` refers to, for `bayesnet.compare`."""
        raise InputError(f"{self.title} has no log-likelihood by which it can be ranked.")

    def results(self) -> pd.DataFrame:
        """Return `estimate, sd, found` by quantity, for null checks and prior sensitivity.

        An optional column `tested` is False for a quantity that a null check does not resample.
        """
        raise InputError(
            f"{self.title} does not implement results(), so it cannot be compared with refits."
        )

    def _checks(self) -> list[Check]:
        """Return the model's own checks. The MCMC diagnostics are added to them."""
        return []

    def _figures(self) -> Iterator[tuple[str, "Figure"]]:
        """Yield the captions and figures that are specific to the model."""
        return iter(())

    @property
    def _fit_metadata(self) -> FitMetadata:
        return FitMetadata.from_tree(self.idata)

    def _build_report_content(self) -> ReportContent:
        """Collect the report's sections, without subject IDs or values of single subjects."""
        metadata, summary, diagnosis = self._fit_metadata, self.summary(), self.diagnose()
        marked_summary = diagnosis.marked(summary)
        tables = {
            name: pd.DataFrame(table)
            for name, table in self.tables().items()
            if table is not None and name != "dropped" and not table.equals(marked_summary)
        }
        methods = [self.methods(), self._format_convergence()]
        if not diagnosis.ok:
            methods.append(f"The fit {FAILURE_LABEL}.")
        return ReportContent(
            title=f"{self.title} report",
            finding=self.finding(),
            checks=diagnosis.checks,
            failure_label=None if diagnosis.ok else FAILURE_LABEL,
            figures=self.figures(),
            tables={"results": summary} | tables,
            # The exclusions have their own section.
            description={k: v for k, v in metadata.description.items() if k != EXCLUSIONS_KEY},
            notes=metadata.notes,
            exclusion_counts=self.dropped["reason"].value_counts().to_dict(),
            methods=join_sentences(methods),
            footer=f"bayesnet {metadata.version}, seed {metadata.seed}, "
            f"fitted in {metadata.seconds:.1f} s.",
        )

    def _format_convergence(self) -> str:
        """Return the methods sentence on R-hat and ESS, or "" if there is no R-hat."""
        table = self.convergence
        if table is None or table["r_hat"].isna().all():
            return ""
        return add_citations(
            f"Rank-normalized R-hat was at most {table['r_hat'].max():.3f}, and the bulk "
            f"effective sample size at least {table['ess'].min():,.0f} (Vehtari et al. 2021).",
            Reference.VEHTARI_2021,
        )

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        checks, groups = self._checks(), self.idata.children
        if self.convergence is not None:
            checks += check_convergence(self.convergence, groups["posterior"].sizes["draw"])
        if "diverging" in groups.get("sample_stats", ()):
            checks.append(check_divergences(groups["sample_stats"].to_dataset()["diverging"]))
        if "log_likelihood" in groups:
            checks.append(check_pareto_k(*groups["log_likelihood"].data_vars.values()))
        return Diagnosis(tuple(checks))

    def _get_coordinates(self, nodes: pd.Index, atlas: AtlasSource | None) -> NDArray:
        """Return MNI coordinates, shape (node_count, 3), from `atlas` or else from the fit."""
        if atlas is not None:
            return get_node_coordinates(nodes, atlas)
        if "places" not in self.idata.children:
            raise InputError("A brain view requires an atlas with MNI coordinates x, y and z.")
        return group_to_table(self.idata, "places").to_numpy()

    def _read_optional_table(self, group: str, index: str) -> pd.DataFrame | None:
        if group not in self.idata.children:
            return None
        return group_to_table(self.idata, group).set_index(index)

    def __repr__(self) -> str:
        failed = [str(check) for check in self.diagnose().checks if not check.ok]
        return "\n".join([f"{self.title}: {self.finding()}", *failed])

    def _repr_html_(self) -> str:
        title = self.title if self.diagnose().ok else f"{self.title}: {FAILURE_LABEL}"
        paragraphs = [self.finding(), *self.diagnose().checks]
        return notebook.render_html(title, paragraphs, self.summary().dropna(axis=1, how="all"))
