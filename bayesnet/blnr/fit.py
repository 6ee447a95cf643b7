"""The result class of BLNR."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING

import pandas as pd
from numpy.typing import NDArray

from bayesnet.blnr import report_text, schema
from bayesnet.blnr.analysis.effects import (
    average_by_group,
    compute_comembership,
    expand_to_edges,
    rank_block_pairs,
    rank_selected_effects,
    select_pair_effects,
    summarize_effects,
    summarize_effects_at,
    summarize_visit_effects,
)
from bayesnet.blnr.analysis.prediction import predict_edges, predict_from_table
from bayesnet.blnr.inference.partition.search import compute_adjusted_rand_index
from bayesnet.core.cross_validation import PredictionTarget
from bayesnet.core.diagnostics import Check
from bayesnet.core.fit import Fit
from bayesnet.core.intervals import compute_sd_from_interval
from bayesnet.data.atlas import AtlasSource, load_node_groups
from bayesnet.data.genotype_files import GenotypeSource
from bayesnet.data.tables import load_table
from bayesnet.errors import InputError
from bayesnet.io.connectomes.wide_table import build_wide_table
from bayesnet.io.paths import PathLike
from bayesnet.io.text.columns import extract_subject_ids
from bayesnet.stats.graphs import convert_to_matrices

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Networks = PathLike | Mapping[str, object] | pd.Series

MIN_CHAIN_AGREEMENT = 0.9  # adjusted Rand index


class BLNRFit(Fit):
    """The posterior of BLNR. Effects are changes in an edge's weight, in the input's units."""

    model_name = "blnr"
    title = "BLNR"
    table_names = (
        "effects",
        "partition",
        "visit_effects",
        "block_selection",
        "overlap",
    )
    predicted = "Block mean (SD)"

    @property
    def p_value(self) -> float | None:
        """The p-value of the exposure's effect on level and slope, over all block pairs."""
        return self._record.metadata.p_value

    @property
    def time_p_value(self) -> float | None:
        """The p-value of the mean change with time, over all block pairs."""
        return self._record.metadata.time_p_value

    @property
    def blocks(self) -> pd.Index:
        """The block names: as given, or else numbers from 1 in order of decreasing size."""
        return self._record.partition.names

    @cached_property
    def partition(self) -> pd.Series:
        """The block of each node."""
        return self._record.node_blocks

    @cached_property
    def effects(self) -> pd.DataFrame:
        """One row per block pair and term, with `pip, estimate, lower, upper, selected`.

        The exposure's effect is at the reference time, and time's at the mean exposure. Estimates
        and intervals average over the term's inclusion. A `pip` above one half is not a test, so
        a row is `selected` only if `p_value`, or for time `time_p_value`, is below 0.05 as well.
        A pair whose edges are all constant has NaN.
        """
        return summarize_effects(self._record)

    def effect_at(self, times: float | Sequence[float]) -> pd.DataFrame:
        """Return the exposure's effect and its interval in each block pair at `times`."""
        return summarize_effects_at(self._record, times)

    @property
    def visit_effects(self) -> pd.DataFrame | None:
        """`effect_at` each visit's time, or at four typical times where those vary."""
        return summarize_visit_effects(self._record)

    def edge_effects(self, term: str | None = None, time: float | None = None) -> pd.DataFrame:
        """Return each edge's selected effect, shape (node_count, node_count); 0 if none.

        Args:
            term: "exposure", "time" or "interaction". By default, the first term of the fit.
            time: If given, use the exposure's effect at this time instead of `term`.
                A pair is then selected if its exposure or interaction term is, and its interval at
                that time excludes zero.
        """
        pair_effects = select_pair_effects(self._record, self.effects, term, time)
        return expand_to_edges(self._record, pair_effects.values)

    def network_effects(
        self, networks: Networks, term: str | None = None, time: float | None = None
    ) -> pd.DataFrame:
        """Average `edge_effects` between lobes or canonical networks.

        Args:
            networks: An atlas, or a mapping from nodes to networks.
            term: "exposure", "time" or "interaction". By default, the first term of the fit.
            time: If given, use the exposure's effect at this time instead of `term`.

        Returns:
            Shape (network_count, network_count).
        """
        return average_by_group(self.edge_effects(term, time), self._read_groups(networks))

    def agreement(self, other: "BLNRFit | Networks") -> float:
        """Compute the adjusted Rand index with `other`: a fit, an atlas or a mapping from nodes.

        It is 1 for the same blocks under any names, and about 0 for independent partitions.
        """
        groups = self._read_groups(other.partition if isinstance(other, BLNRFit) else other)
        return compute_adjusted_rand_index(self.partition.to_numpy(), groups.to_numpy())

    @property
    def block_selection(self) -> pd.DataFrame | None:
        """By block count: `bic, dic, stability, variance_explained`, if the count was searched."""
        return self._record.partition.selection

    @property
    def comembership(self) -> pd.DataFrame:
        """The probability that each two nodes share a block; 0 or 1 for a fixed partition."""
        return compute_comembership(self._record)

    def overlap_with(self, networks: Networks) -> pd.DataFrame:
        """Count the nodes that each block shares with each of `networks`, an atlas or a mapping."""
        return pd.crosstab(self.partition, self._read_groups(networks))

    @property
    def overlap(self) -> pd.DataFrame | None:
        """`overlap_with` the networks of the model's atlas, if it had any."""
        networks = self._record.networks
        return self.overlap_with(networks.fillna("none")) if networks.notna().any() else None

    def predict(
        self, data: pd.DataFrame | PathLike, genotypes: GenotypeSource | None = None
    ) -> NDArray:
        """Predict connectomes, on the scale after any transform.

        Args:
            data: One row per scan. Subjects whose IDs are in the fit get their random intercept
                and slope.
            genotypes: The source of a SNP exposure. By default, the exposure is a column of `data`.

        Returns:
            Shape (scan_count, node_count, node_count).
        """
        table = load_table(data, self._record.metadata.subject_column)
        return convert_to_matrices(predict_from_table(self._record, table, genotypes))

    def predictions(
        self, data: pd.DataFrame | PathLike, genotypes: GenotypeSource | None = None
    ) -> pd.DataFrame:
        """Return `predict(data, genotypes)` with one row per scan and one column per edge."""
        subject_column = self._record.metadata.subject_column
        table = load_table(data, subject_column)
        ids = extract_subject_ids(table, subject_column)[0]
        rows = table.index if ids is None else ids
        return build_wide_table(self.predict(table, genotypes), rows, self.partition.index)

    def expected(
        self,
        design: NDArray,
        exposure: NDArray | None,
        time: NDArray | None,
        person: NDArray | None = None,
    ) -> NDArray:
        """Predict edge weights from encoded arrays.

        Args:
            design: The intercept and covariates, shape (scan_count, column_count).
            exposure: Shape (scan_count,), or None if the fit has no exposure.
            time: Shape (scan_count,), or None if the fit has no time.
            person: Each scan's index among the fit's subjects, or -1 for a new subject.

        Returns:
            Shape (scan_count, edge_count).
        """
        return predict_edges(self._record, design, exposure, time, person)

    def summary(self) -> pd.DataFrame:
        """Return the selected effects, the exposure's first. The table may be empty."""
        return rank_selected_effects(self.effects)

    def finding(self) -> str:
        """Summarize the result in a short paragraph."""
        return report_text.format_result_summary(
            self._record.metadata, len(self.blocks), self.summary()
        )

    def methods(self) -> str:
        """Write the methods paragraph for this fit."""
        return report_text.format_methods(self._record, self._fit_metadata)

    def target(self) -> PredictionTarget:
        """Return sums that identify each subject's scans, for model comparison."""
        record = self._record
        if record.subject_sums is None:
            return super().target()
        transform = record.metadata.transform
        return PredictionTarget(
            record.subject_ids, record.subject_sums, "connectomes", transform, "continuous"
        )

    def results(self) -> pd.DataFrame:
        """Return one row per term and block pair, with `found` for the selected effects.

        `tested` is False for the time term, which a null check does not resample.
        """
        rows = self.effects
        names = [f"{row.term} in {row.block_a} & {row.block_b}" for row in rows.itertuples()]
        table = rows[["estimate"]].assign(
            sd=compute_sd_from_interval(rows), found=rows["selected"], tested=rows["term"] != "time"
        )
        return table.set_axis(names)

    def _checks(self) -> list[Check]:
        """Whether the mode was reached, or the chains agree on a sampled partition."""
        metadata = self._record.metadata
        if self.convergence is None:
            message = "The variances reached their mode."
            if not metadata.mode_converged:
                message = "The variances did not reach their mode. Use method='posterior'."
            return [Check("Convergence", metadata.mode_converged, message)]
        agreement = metadata.chain_agreement
        if agreement is None:
            return []
        message = f"The chains' partitions agree at an adjusted Rand index of {agreement:.2f}."
        if agreement < MIN_CHAIN_AGREEMENT:
            message += (
                " They are in different modes, which more draws will not fix. "
                "Set sample_partition=False."
            )
        return [Check("Partition", agreement >= MIN_CHAIN_AGREEMENT, message)]

    def plot_blocks(self, time: float | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot the exposure's effect by block pair, at `time` or else at the reference time."""
        from bayesnet.blnr import plots

        return plots.plot_block_effects(self._record, self.effects, time, ax)

    def plot_circle(
        self,
        term: str | None = None,
        ax: "Axes | None" = None,
        *,
        time: float | None = None,
        networks: Networks | None = None,
    ) -> "Axes":
        """Plot the selected effects as signed bands between the blocks.

        Args:
            term: "exposure", "time" or "interaction". By default, the first term of the fit.
            ax: The axes, or None for a new figure.
            time: If given, use the exposure's effect at this time instead of `term`.
            networks: An atlas or a mapping from nodes, whose groups replace the blocks.
        """
        from bayesnet.blnr import plots

        groups = self.partition if networks is None else self._read_groups(networks)
        pair_effects = select_pair_effects(self._record, self.effects, term, time)
        return plots.plot_effect_circle(self._record, pair_effects, groups, ax)

    def plot_overlap(self, networks: Networks | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot each block's size and largest overlap with `networks`, by default the atlas's."""
        from bayesnet.blnr import plots

        overlap = self.overlap if networks is None else self.overlap_with(networks)
        return plots.plot_overlap(self.partition.value_counts().sort_index(), overlap, ax)

    def plot_trajectories(self, pair: tuple | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot the observed means of `pair`, by default the strongest, by exposure and time."""
        from bayesnet.blnr import plots

        pair = rank_block_pairs(self.effects)[0] if pair is None else pair
        return plots.plot_trajectories(self._record, pair, ax)

    def plot_matrix(self, what: str = "mean", ax: "Axes | None" = None) -> "Axes":
        """Plot `what`, sorted by block: the edges' "mean" or "sd", or the "comembership"."""
        from bayesnet.blnr import plots

        return plots.plot_sorted_matrix(self._record, what, ax)

    def plot_block_selection(
        self, criterion: str = "stability", ax: "Axes | None" = None
    ) -> "Axes":
        """Plot the column `criterion` of `block_selection`, and mark the selected block count."""
        from bayesnet.blnr import plots

        return plots.plot_block_selection(self._record.partition, criterion, ax)

    def plot_brain(
        self,
        term: str | None = None,
        atlas: AtlasSource | None = None,
        ax: "Axes | None" = None,
        *,
        time: float | None = None,
        least_effect: float = 0.0,
        least_mean: float | None = None,
    ) -> "Axes":
        """Plot each node's mean of `edge_effects` in a glass brain.

        Args:
            term: "exposure", "time" or "interaction". By default, the first term of the fit.
            atlas: The source of the node coordinates. By default, the model's atlas.
            ax: The axes, or None for a new figure.
            time: If given, use the exposure's effect at this time instead of `term`.
            least_effect: Effects up to this magnitude count as 0.
            least_mean: If given, draw instead the affected edges whose mean weight exceeds this
                magnitude, colored by that weight.
        """
        from bayesnet.blnr import plots

        thresholds = least_effect, least_mean or 0
        if not all(isinstance(value, Real) and float(value) >= 0 for value in thresholds):
            raise InputError(
                "least_effect and least_mean must be non-negative numbers; "
                f"got {least_effect!r} and {least_mean!r}."
            )
        coordinates = self._get_coordinates(self.partition.index, atlas)
        pair_effects = select_pair_effects(self._record, self.effects, term, time)
        return plots.plot_glass_brain(
            self._record, pair_effects, coordinates, ax, least_effect, least_mean
        )

    def _figures(self) -> Iterator[tuple[str, "Figure"]]:
        from bayesnet.blnr import plots

        return plots.iter_report_figures(self._record, self.effects)

    @cached_property
    def _record(self) -> schema.FitRecord:
        return schema.read_fit_record(self.idata)

    def _read_groups(self, networks: Networks) -> pd.Series:
        return load_node_groups(networks, self.partition.index).rename("network")
