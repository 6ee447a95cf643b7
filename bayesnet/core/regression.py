"""The base classes of regressions whose predictors are the nodes of a graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayesnet.core.fit import Fit
from bayesnet.core.metadata import MetadataRecord, RegressionMetadata
from bayesnet.core.model import Model
from bayesnet.data.atlas import AtlasSource
from bayesnet.data.cohort.subject_ids import IdMap
from bayesnet.data.cohort.tabular import (
    Tables,
    TabularCohort,
    assemble_tabular_cohort,
    ensure_list,
    read_prediction_rows,
)
from bayesnet.data.features import FeatureSource
from bayesnet.data.graphs import GraphSource
from bayesnet.errors import InputError
from bayesnet.io.netcdf import group_to_table, table_to_group

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RegressionFit(Fit):
    """The base class of the fits of a `Regression`."""

    @cached_property
    def features(self) -> pd.Index:
        """The features' names, as in the input data."""
        return pd.Index(group_to_table(self.idata, "features")["feature"], name="feature")

    @cached_property
    def feature_sd(self) -> pd.Series:
        """Each feature's standard deviation among the analyzed subjects."""
        return group_to_table(self.idata, "features")["sd"].set_axis(self.features)

    @cached_property
    def edges(self) -> pd.DataFrame:
        """The network as it was used: `source, target, weight`."""
        edges = group_to_table(self.idata, "edges")
        return edges.assign(
            **{endpoint: self.features[edges[endpoint]] for endpoint in ("source", "target")}
        )

    def _plot_brain(
        self, values: pd.Series, atlas: AtlasSource, colorbar_label: str, ax: "Axes | None"
    ) -> "Axes":
        from bayesnet.plotting.brain import draw_glass_brain

        return draw_glass_brain(
            values, self._get_coordinates(self.features, atlas), "", colorbar_label, ax
        )

    @property
    def _regression_metadata(self) -> RegressionMetadata:
        return RegressionMetadata.from_tree(self.idata)

    def _new_people(self, data: Tables) -> tuple[pd.DataFrame, NDArray, NDArray]:
        """Read the tables of new subjects, and encode them like the training data.

        Returns:
            The joined table, the features, shape (subject_count, feature_count), and the design
            matrix with the intercept first, shape (subject_count, covariate_count).
        """
        metadata = self._regression_metadata
        if metadata.has_linked_ids and len(ensure_list(data)) > 1:
            raise InputError(
                "The model's tables were linked by an id_map, which a fit does not store. "
                "Pass bayesnet.join_tables(tables, id_map=...) instead of the list."
            )
        table, values = read_prediction_rows(data, self.features, metadata.subject_column)
        return table, values, metadata.coding.build_design(table)


@dataclass(frozen=True, eq=False, repr=False)
class Regression[F: RegressionFit](Model[F]):
    """The base class of models that read a table of features, with a row per subject."""

    data: Annotated[Tables, "A table with a row per subject, or several that are joined by ID."]
    features: Annotated[
        FeatureSource | None,
        "Columns, a pattern such as 'lh_*', or a table of them. By default, the network's nodes.",
    ] = field(default=None, kw_only=True)
    covariates: Annotated[
        str | Sequence[str] | None,
        "Unpenalized: a formula such as 'age + C(site)', or a list of columns.",
    ] = field(default=None, kw_only=True)
    id_map: Annotated[IdMap | None, "A table with all IDs of one subject in each row."] = field(
        default=None, kw_only=True
    )

    sample: TabularCohort = field(init=False)

    @property
    def notes(self) -> tuple[str, ...]:
        """The assumptions and exclusions that were made in reading the data."""
        return self.sample.notes

    @property
    def dropped(self) -> pd.DataFrame:
        """The excluded subjects: `subject, reason`."""
        return self.sample.dropped

    def _assemble(self, network: GraphSource | None, **columns: Any) -> TabularCohort:
        """Read and join the tables, and initialize `sample`, from `__post_init__`.

        Args:
            network: The graph over the features, if there is one.
            **columns: The arguments `outcomes`, `others` and `exclusions` of the cohort's assembly.
        """
        cohort = assemble_tabular_cohort(
            self.data,
            self.features,
            network,
            self.covariates,
            subject=self.subject,
            id_map=self.id_map,
            allow_dropped=self.allow_dropped,
            **columns,
        )
        self._initialize_fields(sample=self._complete_sample(cohort))
        return self.sample

    def _complete_sample(self, cohort: TabularCohort) -> TabularCohort:
        """Add what a subclass derives from the joined tables, such as an estimated network."""
        return cohort

    def _select_tables(self, subjects: NDArray | slice = slice(None)) -> list[pd.DataFrame]:
        """Return the non-feature columns and the features of `subjects`, a mask or slice."""
        cohort = self.sample
        subject_column = self.subject or "subject"
        features = pd.DataFrame(cohort.values, cohort.rows.index, cohort.features)
        return [
            table.iloc[subjects].rename_axis(subject_column) for table in (cohort.rows, features)
        ]

    def _with_tables(self, tables: list[pd.DataFrame], **options: Any) -> Self:
        """Construct this model on other `tables`, which also determine its encoding and priors.

        Args:
            tables: A pair of tables, as from `_select_tables`.
            **options: Options to replace.
        """
        sources = {"data": tables[0], "features": tables[1], "id_map": None}
        return replace(self, **sources | self._refit_options | options)

    @property
    def _refit_options(self) -> dict[str, Any]:
        """The options that `_with_tables` replaces, including any that would read a file."""
        cohort = self.sample
        if cohort.weights is None:
            return {}
        return {"network": pd.DataFrame(cohort.weights, cohort.features, cohort.features)}

    def _with_priors(self, changes: Mapping[str, float]) -> Self:
        return self._with_tables(self._select_tables(), priors={**(self.priors or {}), **changes})

    def _make_null_resampler(self) -> Callable[[np.random.Generator], Self]:
        rows, features = self._select_tables()
        return lambda rng: self._with_tables(
            [rows, features.sample(frac=1, random_state=rng).set_axis(rows.index)]
        )

    def _result(
        self,
        fit_type: type[F],
        groups: dict[str, xr.Dataset],
        *records: MetadataRecord,
        **metadata: Any,
    ) -> F:
        """Build the fit, with the groups and metadata that every `RegressionFit` reads.

        Args:
            fit_type: The fit's class.
            groups: The model's own groups.
            *records: The model's own typed metadata.
            **metadata: Further JSON values, by key.
        """
        cohort = self.sample
        weights = np.zeros((0, 0)) if cohort.weights is None else cohort.weights
        source, target = np.nonzero(np.triu(weights))
        tables = {
            "features": {"feature": cohort.features, "sd": cohort.values.std(axis=0)},
            "edges": {"source": source, "target": target, "weight": weights[source, target]},
            "dropped": cohort.dropped,
        }
        shared = {name: table_to_group(pd.DataFrame(t), "row") for name, t in tables.items()}
        fit = fit_type(xr.DataTree.from_dict(groups | shared))
        regression_metadata = RegressionMetadata(
            subject_column=self.subject,
            coding=cohort.encoder,
            has_linked_ids=self.id_map is not None,
        )
        for record in (regression_metadata, *records):
            record.write_to(fit.idata)
        fit.annotate(**metadata)
        return fit
