"""The results of an NRSS fit, as tables."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayesnet.core.fit import Fit
from bayesnet.data.encoding.exposures import describe_contrasts
from bayesnet.errors import build_unknown_name_error
from bayesnet.nrss import schema
from bayesnet.nrss.analysis import edge_effects
from bayesnet.nrss.inference.engine import IntervalTables
from bayesnet.nrss.inference.fine_mapping import find_regions
from bayesnet.nrss.inference.parameters import ModelParameters
from bayesnet.stats.graphs import convert_to_matrices, get_edge_endpoints
from bayesnet.stats.p_values import combine_simes

VARIANT_COLUMNS = ["chromosome", "position", "effect_allele", "other_allele", "frequency"]


def relabel_for_exposures(table: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """Rename the columns and index that refer to SNPs, and drop those that only a SNP has."""
    names = {"snp": "exposure", "loci": "exposures", "clique": "term"}
    table = pd.DataFrame(table).drop(columns=[*VARIANT_COLUMNS, "locus_frequency"], errors="ignore")
    return table.rename(columns=names).rename_axis(
        names.get(str(table.index.name), table.index.name)
    )


class NRSSTables(Fit):
    """The loci and their effects. `NRSSFit` adds prediction, follow-up and figures."""

    @property
    def mode(self) -> xr.Dataset:
        """The mode as one draw, under the spec's names."""
        return schema.read_mode_group(self.idata)

    @property
    def p_value(self) -> float:
        """The test of no association with the exposure, whether or not anything is selected.

        Several columns, levels or SNPs are combined by Simes's rule.
        """
        return float(combine_simes(self.snps["scan_p_value"].dropna().to_numpy()))

    @cached_property
    def snps(self) -> pd.DataFrame:
        """Every SNP or exposure, with `p_value, selected, locus, pip`.

        `scan_p_value` tests a SNP marginally. `p_value` is the same, except that a lead is tested
        given the other loci. `selected` marks the lead of each locus, which carries its effect;
        `locus` is the lead's name for each SNP of the 95% credible set; `pip` is conditional on
        the locus being real.
        """
        return schema.read_snps(self.idata)

    @cached_property
    def loci(self) -> pd.DataFrame:
        """One row per selected SNP or exposure, in ascending order of p-value."""
        leads = self._leads
        table = self._describe_effects()
        levels = self._model_metadata.exposure_levels
        if levels is not None:
            contrasts = describe_contrasts(levels, list(leads.index))
            return leads.assign(contrast=contrasts)[["contrast", "p_value"]].join(table)
        return (
            leads[[*VARIANT_COLUMNS, "p_value", "pip"]]
            .assign(
                set_size=self.snps["locus"].value_counts().reindex(leads.index),
                purity=self._linkage.groupby("locus")["purity"].first().reindex(leads.index),
                region=find_regions(leads),
            )
            .join(table)
        )

    @cached_property
    def credible_sets(self) -> pd.DataFrame:
        """One row per SNP of each 95% set, with its `pip` and its correlation `r` with the lead."""
        pairs = self._linkage
        pairs = pairs[pairs["locus"] == self.snps["locus"][pairs.index]]
        table = self.snps.loc[pairs.index, ["locus", "chromosome", "position", "p_value", "pip"]]
        order = np.lexsort((-table["pip"], self.loci.index.get_indexer(table["locus"])))
        return table.assign(r=pairs["r"]).iloc[order]

    @property
    def nodes(self) -> pd.DataFrame:
        """By node, the most affected first: its count of listed `edges`, and of their `loci`."""
        endpoints = self.edges.melt("snp", ["node_a", "node_b"], value_name="node")
        by_node = endpoints.groupby("node")["snp"]
        table = pd.DataFrame({"loci": by_node.nunique(), "edges": by_node.size()})
        table = table.reindex(self._nodes.rename("node"), fill_value=0)
        return table.sort_values(["loci", "edges"], ascending=False, kind="stable")

    @property
    def subnetworks(self) -> pd.DataFrame:
        """One row per node of each term, with its weight `u` and z-score.

        `clique` numbers a SNP's terms. `side` is the node's vector: "u", "v", or a clique's "both".
        """
        terms = self._parameters.terms
        return edge_effects.build_subnetwork_table(terms, self.snps.index, self._nodes)

    @property
    def edges(self) -> pd.DataFrame:
        """One row per locus and edge that passes `fdr`, with its effect, interval and q-value."""
        table = self._label_intervals(self._intervals.edges)
        edges = table["edge"].to_numpy()
        first, second = (
            self._nodes[endpoint_nodes[edges]]
            for endpoint_nodes in get_edge_endpoints(len(self._nodes))
        )
        effects = self._effects_by_locus[self._leads.index.get_indexer(table["snp"]), edges]
        table = table.assign(node_a=first, node_b=second, effect=effects)
        return table[["snp", "node_a", "node_b", "effect", "lower", "upper", "q_value"]]

    @property
    def node_effects(self) -> pd.DataFrame:
        """One row per locus and node that it changes: the sum over the node's edges."""
        table = self._label_intervals(self._intervals.nodes)
        node_count = len(self._nodes)
        sums = [convert_to_matrices(effect).sum(axis=1) for effect in self._effects_by_locus]
        loci = self._leads.index.get_indexer(table["snp"])
        nodes = table["node"].to_numpy()
        effects = np.reshape(sums, (-1, node_count))[loci, nodes]
        table = table.assign(node=self._nodes[nodes], effect=effects)
        return table[["snp", "node", "effect", "lower", "upper"]]

    def effect(self, snp: str) -> pd.DataFrame:
        """Return the change in each edge per effect allele or unit of `snp`, as nodes × nodes.

        It includes any diffuse part, which no single edge supports. It is 0 unless `snp` is
        selected.
        """
        return pd.DataFrame(
            convert_to_matrices(self._compute_edge_effects(snp)), self._nodes, self._nodes
        )

    def edge_scores(self, snp: str) -> pd.DataFrame:
        """Return nodes × nodes: the evidence that `snp` changes each edge, also outside its terms.

        An edge scores the smaller `abs(z)` of its two nodes, in the term where that is largest.
        """
        scores = edge_effects.compute_edge_scores(self._parameters.terms, self._get_snp_row(snp))
        return pd.DataFrame(convert_to_matrices(scores), self._nodes, self._nodes)

    def edge_counts(self, snps: Sequence[str] | None = None) -> pd.DataFrame:
        """Return nodes × nodes: for how many of `snps`, by default all, each edge is listed."""
        table = self._intervals.edges
        if snps is not None:
            table = table[table["snp_row"].isin([self._get_snp_row(snp) for snp in np.ravel(snps)])]
        counts = np.bincount(table["edge"], minlength=self._parameters.intercepts.size)
        return pd.DataFrame(convert_to_matrices(counts), self._nodes, self._nodes)

    def tables(self) -> dict[str, pd.DataFrame | pd.Series | None]:
        """Return the result tables by name, labeled if the fit failed; None for a missing one.

        A fit of exposures has `exposures` in place of `snps`, `loci` and `credible_sets`.
        """
        tables = super().tables()
        if not self._has_exposures:
            return tables
        tables |= {"snps": None, "credible_sets": None, "loci": None}
        return {name: None if t is None else relabel_for_exposures(t) for name, t in tables.items()}

    @classmethod
    def all_table_names(cls) -> tuple[str, ...]:
        """Return the names of this model's tables, and of those that any fit may have."""
        return ("exposures", *super().all_table_names())

    def summary(self) -> pd.DataFrame:
        """Return the table of loci or of selected exposures, which is empty if there are none."""
        return relabel_for_exposures(self.loci) if self._has_exposures else self.loci

    @property
    def exposures(self) -> pd.DataFrame | None:
        """One row per exposure or level, with its effect if selected; None in a fit of SNPs."""
        if not self._has_exposures:
            return None
        table = self.snps[["n", "scan_p_value", "p_value", "selected"]]
        return table.join(self.loci.drop(columns="p_value"))

    def _describe_effects(self) -> pd.DataFrame:
        """Return the columns of `loci` that describe each estimated matrix."""
        leads = self._leads.index
        rows = self.snps.index.get_indexer(leads)
        descriptions = [
            edge_effects.describe_effect(self._parameters, row, effects)
            for row, effects in zip(rows, self._effects_by_locus, strict=True)
        ]
        table = pd.DataFrame(descriptions, leads, edge_effects.EffectDescription._fields)
        edge_counts = np.bincount(self._intervals.edges["snp_row"], minlength=len(self.snps))
        table.insert(table.columns.get_loc("n_nodes") + 1, "n_edges", edge_counts[rows])
        main_nodes = table.pop("main_nodes")
        means = self._label_intervals(self._intervals.means).set_index("snp")
        return table.join([means[["mean_effect", "lower", "upper"]], main_nodes])

    def _label_intervals(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return one of `IntervalTables` with a `snp` column, in the order of the loci."""
        table = table.assign(snp=self.snps.index[table["snp_row"]])
        order = np.argsort(self._leads.index.get_indexer(table["snp"]), kind="stable")
        return table.iloc[order].reset_index(drop=True)

    @property
    def _model_metadata(self) -> schema.NRSSMetadata:
        return schema.NRSSMetadata.from_tree(self.idata)

    @property
    def _options(self) -> schema.OptionMetadata:
        return schema.OptionMetadata.from_tree(self.idata)

    @cached_property
    def _has_exposures(self) -> bool:
        return self._model_metadata.exposure_levels is not None

    @cached_property
    def _is_genetic(self) -> bool:
        return bool(self.snps[["chromosome", "effect_allele"]].notna().any(axis=None))

    @cached_property
    def _intervals(self) -> IntervalTables:
        return schema.read_intervals(self.idata)

    @cached_property
    def _linkage(self) -> pd.DataFrame:
        pairs = schema.read_linkage(self.idata)
        names = self.snps.index
        return pairs.assign(locus=names[pairs["lead"]]).set_axis(names[pairs["row"]])

    @cached_property
    def _effects_by_locus(self) -> NDArray:
        effects = [self._compute_edge_effects(snp) for snp in self._leads.index]
        return np.reshape(effects, (len(effects), self._parameters.intercepts.size))

    @cached_property
    def _parameters(self) -> ModelParameters:
        return schema.read_parameters(self.idata)

    @cached_property
    def _leads(self) -> pd.DataFrame:
        return self.snps[self.snps["selected"]].sort_values("p_value", kind="stable")

    @property
    def _nodes(self) -> pd.Index:
        return self._parameters.nodes

    def _get_snp_row(self, snp: str) -> int:
        if str(snp) not in self.snps.index:
            raise build_unknown_name_error(
                "exposure" if self._has_exposures else "SNP", snp, self.snps.index
            )
        return self.snps.index.get_loc(str(snp))

    def _compute_edge_effects(self, snp: str) -> NDArray:
        return self._parameters.terms.compute_edge_effects(self._get_snp_row(snp))
