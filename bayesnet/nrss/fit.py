"""The results of NRSS."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayesnet.core.diagnostics import Check
from bayesnet.core.intervals import SIGNIFICANCE_LEVEL, compute_sd_from_interval
from bayesnet.core.options import check_count
from bayesnet.data.annotations import (
    GeneSets,
    GeneSource,
    load_eqtls,
    load_gene_sets,
    load_genes,
    nearest_genes,
)
from bayesnet.data.atlas import AtlasSource, classify_node_anatomy
from bayesnet.data.cohort.cross_sectional import (
    assemble_cross_sectional_cohort,
    build_prediction_design,
    select_visit_rows,
)
from bayesnet.data.cohort.pedigree import Relatives
from bayesnet.data.cohort.population_structure import add_population_structure
from bayesnet.data.cohort.subject_ids import IdMap
from bayesnet.data.connectome_files import ConnectomeSource, load_connectomes
from bayesnet.data.encoding.exposures import encode_exposures
from bayesnet.data.genotype_files import GenotypeSource, load_genotypes
from bayesnet.data.genotypes import Genotypes
from bayesnet.data.tables import load_table
from bayesnet.errors import InputError
from bayesnet.genetics import annotation
from bayesnet.genetics.alleles import read_aligned_dosages
from bayesnet.genetics.ancestry import MAX_COMPONENT_COUNT
from bayesnet.genetics.reader import read_dosages
from bayesnet.genetics.variants import normalize_chromosome_names
from bayesnet.io.connectomes.wide_table import build_wide_table
from bayesnet.io.paths import PathLike
from bayesnet.io.summary_statistics import build_ssf_table, write_ssf_table
from bayesnet.io.text.columns import extract_subject_ids
from bayesnet.nrss import report_text, schema
from bayesnet.nrss.analysis.checks import list_checks
from bayesnet.nrss.analysis.edge_effects import LabeledEffect, compute_linear_predictor
from bayesnet.nrss.analysis.replication import Discovery, replicate_loci
from bayesnet.nrss.design import check_edges
from bayesnet.nrss.inference.fine_mapping import find_regions
from bayesnet.nrss.tables import NRSSTables, relabel_for_exposures
from bayesnet.stats.families import FAMILIES
from bayesnet.stats.graphs import convert_to_edges, convert_to_matrices

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

EFFECT_LABELS = {"identity": "Change", "logit": "Log odds", "log": "Log ratio"}  # by link


class NRSSFit(NRSSTables):
    """The result of NRSS.

    Effects are per effect allele or unit of exposure, in the units of the edges or their link. The
    95% intervals, `lower` and `upper`, allow for the selection of the locus and of its edges.
    """

    model_name = "nrss"
    title = "NRSS"
    table_names = (
        "snps",
        "loci",
        "credible_sets",
        "subnetworks",
        "edges",
        "node_effects",
        "nodes",
    )
    predicted = "Sub-network score (SD)"

    @classmethod
    def migrate_tree(cls, tree: xr.DataTree, format_version: int) -> xr.DataTree:
        """Convert a tree stored in `format_version` to the current format."""
        return schema.migrate_format_1(tree) if format_version == 1 else tree

    def predict(
        self,
        genotypes: GenotypeSource | None = None,
        data: pd.DataFrame | PathLike | None = None,
        *,
        id_map: IdMap | None = None,
    ) -> NDArray:
        """Predict each subject's network, on the scale of the transformed edges.

        SNPs are matched by name and their alleles aligned. A missing call is imputed by the mean,
        and so are the ancestry components that the fit added. Binary edges get probabilities.

        Args:
            genotypes: The subjects to predict. A fit of exposures does not need them.
            data: Their covariates. A fit of exposures predicts each row.
            id_map: Maps the IDs of one input to those of the others, as for a model.

        Returns:
            Shape (subject_count, node_count, node_count).
        """
        return self._predict_subjects(genotypes, data, id_map)[0]

    def predictions(
        self, genotypes: GenotypeSource | None = None, data: pd.DataFrame | PathLike | None = None
    ) -> pd.DataFrame:
        """Return `predict(genotypes, data)` with one row per subject and one column per edge."""
        return build_wide_table(*self._predict_subjects(genotypes, data, None), self._nodes)

    def _predict_subjects(
        self, source: Any, data: pd.DataFrame | PathLike | None, id_map: IdMap | None
    ) -> tuple[NDArray, pd.Index]:
        """Return the predicted networks and their subjects' IDs."""
        metadata = self._model_metadata
        options = self._options
        subject = options.subject_column
        encoder = metadata.coding
        if metadata.exposure_levels is None:
            genotypes = self._read_genotypes(source, subject)
            table = None if data is None else load_table(data, subject)
            design = build_prediction_design(
                encoder, genotypes, table, subject, options.visit, id_map
            )
            read_rows = partial(
                read_aligned_dosages, genotypes.reader, genotypes.variants, self.snps
            )
            return convert_to_matrices(self.expected(design, read_rows)), genotypes.subjects
        if data is None and source is None:
            raise InputError("A prediction from exposures needs their table. Pass it as data.")
        table = load_table(source if data is None else data, subject)
        table = select_visit_rows(table, options.visit, None)[0]
        ids = extract_subject_ids(table, subject)[0]
        table = table if ids is None else table.set_axis(ids)
        exposures = encode_exposures(table, metadata.exposure_levels)
        expected = self.expected(
            encoder.build_design(table), partial(read_dosages, exposures.reader)
        )
        return convert_to_matrices(expected), exposures.subjects

    def _read_genotypes(self, source: GenotypeSource | None, subject: str | None) -> Genotypes:
        if source is None:
            raise InputError("A fit of SNPs needs --genotypes, or the argument genotypes.")
        is_file = isinstance(source, str | os.PathLike | list)
        return load_genotypes(source, subject, is_file and self._options.keep_x)

    def replicate(
        self,
        connectomes: ConnectomeSource,
        genotypes: GenotypeSource | None = None,
        data: pd.DataFrame | PathLike | None = None,
        *,
        covariates: str | Sequence[str] | None = None,
        relatives: Relatives | None = None,
        ancestry: int | None = None,
        subject: str | None = None,
        visit: str | None = None,
        id_map: IdMap | None = None,
    ) -> pd.DataFrame:
        """Test each locus in a new cohort.

        Nodes, alleles and strands are aligned. The fit's transform is applied to untransformed
        scans.

        Args:
            connectomes: The new scans.
            genotypes: The new genotypes; optional for a fit of exposures.
            data: The table of covariates and exposures.
            covariates: A formula or a list of columns. By default, the fit's.
            relatives: Declared relatives, as for a model.
            ancestry: The number of ancestry components, as for a model.
            subject: The column of subject IDs.
            visit: The visit to analyze, if subjects have several scans.
            id_map: Maps the IDs of one input to those of the others, as for a model.

        Returns:
            One row per locus. `size` is the ratio of the new effect to the estimated one.
        """
        metadata = self._model_metadata
        scans = load_connectomes(connectomes, subject=subject)
        transform = metadata.transform
        if scans.transform is None and transform is not None:
            scans = scans.transformed(transform)
        check_edges(scans, self._options.family)
        check_count("ancestry", ancestry, 0, MAX_COMPONENT_COUNT)
        needs_genotypes = metadata.exposure_levels is None or genotypes is not None
        cohort = assemble_cross_sectional_cohort(
            scans,
            self._read_genotypes(genotypes, subject) if needs_genotypes else None,
            None if data is None else load_table(data, subject),
            exposure=metadata.exposure_levels,
            covariates=metadata.coding.formula if covariates is None else covariates,
            subject=subject,
            relatives=relatives,
            visit=visit,
            id_map=id_map,
        )
        cohort = add_population_structure(cohort, ancestry)
        table = replicate_loci(self._build_discovery(), cohort).assign(n=len(cohort.ids))
        if self._has_exposures:
            table = relabel_for_exposures(table)
        table.attrs["notes"] = list(cohort.notes)
        table.attrs["dropped"] = cohort.dropped.to_dict("list")
        return table

    def _build_discovery(self) -> Discovery:
        parameters = self._parameters
        noise_sd = 1.0 if parameters.sigma2 is None else np.sqrt(parameters.sigma2)
        return Discovery(
            self.snps,
            self.credible_sets,
            find_regions(self._leads),
            self._effects_by_locus,
            self._nodes,
            parameters.noise_scale,
            parameters.loadings / noise_sd,
            self._options.family,
            self._has_exposures,
        )

    def genes(
        self, genes: GeneSource, window: int = annotation.DEFAULT_GENE_WINDOW
    ) -> pd.DataFrame:
        """List by locus the nearest of `genes`, its distance, and all within `window` bases."""
        return nearest_genes(self.loci, genes, window)

    def loci_near(
        self,
        genes: GeneSource,
        members: Sequence[str],
        window: int = annotation.DEFAULT_GENE_WINDOW,
    ) -> pd.Index:
        """Return the leads that are near any of some genes.

        Args:
            genes: A file or table of gene ranges.
            members: The names of those genes, such as the members of a pathway.
            window: The maximum distance from a gene, in base pairs.
        """
        return annotation.find_loci_near_genes(self.loci, load_genes(genes), members, window)

    def pathways(
        self, genes: GeneSource, gene_sets: GeneSets, window: int = annotation.DEFAULT_GENE_WINDOW
    ) -> pd.DataFrame:
        """Test each gene set for more nearby loci than its genes' length, spacing and LD explain.

        Args:
            genes: A file or table of gene ranges.
            gene_sets: A GMT file, or a mapping from set name to gene names.
            window: The maximum distance from a gene, in base pairs.

        Returns:
            One row per gene set.
        """
        return annotation.compute_pathway_enrichment(
            self.snps, load_genes(genes), load_gene_sets(gene_sets), window
        )

    def eqtls(
        self,
        table: GeneSource,
        genes: GeneSource | None = None,
        window: int = annotation.DEFAULT_GENE_WINDOW,
    ) -> pd.DataFrame:
        """Combine over tissues the eQTL p-values of each credible SNP and gene.

        Args:
            table: A file or table of eQTL p-values.
            genes: Gene ranges, which restrict the SNP-gene pairs to those within `window`.
            window: The maximum distance from a gene, in base pairs.

        Returns:
            One row per SNP and gene.
        """
        ranges = None if genes is None else load_genes(genes)
        return annotation.combine_eqtls(
            self.credible_sets, load_eqtls(table), ranges, window, SIGNIFICANCE_LEVEL
        )

    def eqtls_by_tissue(
        self,
        table: GeneSource,
        genes: GeneSource | None = None,
        window: int = annotation.DEFAULT_GENE_WINDOW,
    ) -> pd.DataFrame:
        """Count by tissue the pairs of `eqtls` that are `tested`, `nominal` and `significant`.

        A nominal pair has a p-value below 0.05, and a significant one passes Bonferroni's rule.

        Args:
            table: A file or table of eQTL p-values.
            genes: Gene ranges, which restrict the SNP-gene pairs to those within `window`.
            window: The maximum distance from a gene, in base pairs.
        """
        ranges = None if genes is None else load_genes(genes)
        return annotation.count_eqtls_by_tissue(
            self.credible_sets, load_eqtls(table), ranges, window, SIGNIFICANCE_LEVEL
        )

    def edge_shares(
        self, atlas: AtlasSource | None = None, snps: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Compare each edge category's fraction of the changed edges with that of all edges.

        Args:
            atlas: Supplies the nodes' anatomy.
            snps: The loci to count; by default, all.

        Returns:
            One row per category, indexed by `kind`: the number of edge effects (`changes`), their
            proportion (`share`), and the proportion of the analyzed edges (`share_of_all_edges`).
        """
        changes = convert_to_edges(self.edge_counts(snps).to_numpy())
        return annotation.count_edge_categories(
            classify_node_anatomy(self._nodes, atlas), changes, self._parameters.noise_scale > 0
        )

    def write_summary_statistics(self, path: PathLike) -> None:
        """Write the scan's p-values as tab-separated text, in the layout of GWAS-SSF."""
        table = build_ssf_table(self.snps, normalize_chromosome_names(self.snps["chromosome"]))
        write_ssf_table(self.diagnose().marked(table), path)

    def finding(self) -> str:
        """Summarize the result in a few sentences."""
        terms = self.snps.index[self._parameters.terms.snp_rows]
        loci = self.loci.assign(term_count=terms.value_counts().reindex(self.loci.index))
        return report_text.format_finding(self._describe_fit(), loci, self.p_value)

    def methods(self) -> str:
        """Return a methods paragraph that describes this fit."""
        return report_text.format_methods(self._describe_fit())

    def _describe_fit(self) -> report_text.FitDescription:
        draws = self._parameters.terms.draws
        return report_text.FitDescription(
            run=self._fit_metadata,
            options=self._options,
            metadata=self._model_metadata,
            is_genetic=self._is_genetic,
            predictor_count=len(self.snps),
            tested_count=int(self.snps["p_value"].count()),
            factor_count=len(self._parameters.loadings),
            draw_shape=None if draws is None else draws.shape[:2],
        )

    def target(self) -> NoReturn:
        """Raise `InputError`: leave-one-out estimates are invalid after SNP selection."""
        raise InputError(
            "NRSS selects its SNPs on the subjects that it fits, so leave-one-out estimates are "
            "optimistically biased. Rank the models with cross_validate."
        )

    def results(self) -> pd.DataFrame:
        """Return the mean effect of each locus. `found` is true in every row."""
        table = self.loci.reindex(columns=["mean_effect", "lower", "upper"]).astype(float)
        return pd.DataFrame(
            {"estimate": table["mean_effect"], "sd": compute_sd_from_interval(table), "found": True}
        )

    def _checks(self) -> list[Check]:
        return list_checks(self._model_metadata)

    def plot_manhattan(self, ax: "Axes | None" = None) -> "Axes":
        """Plot each SNP's p-value along the genome, and highlight the selected SNPs."""
        from bayesnet.plotting.genome import draw_manhattan

        return draw_manhattan(self.snps, ax)

    def plot_qq(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the first scan's p-values against the quantiles of the uniform distribution."""
        from bayesnet.plotting.genome import draw_qq

        return draw_qq(self.snps["scan_p_value"], ax)

    def plot_locus(self, snp: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot the SNPs around the lead `snp`, by default the strongest, colored by their LD."""
        from bayesnet.nrss import plots

        lead = self._label_effect(snp).name
        if pd.isna(self.snps["position"][lead]) or not self.snps["selected"][lead]:
            raise InputError(
                f"A locus plot needs a selected SNP with a position, but {lead} is not one."
            )
        return plots.plot_locus(self.snps, self._linkage, lead, ax)

    def plot_matrix(self, snp: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot the effect of `snp`, by default the strongest lead, as a heat map."""
        from bayesnet.plotting.network import draw_heat_map

        return draw_heat_map(*self._label_effect(snp), ax)

    def plot_circle(
        self, snp: str | Sequence[str] | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot the effect of `snp`, by default the strongest lead, as arcs on a circle of nodes.

        For a list of SNPs, such as `loci_near` a pathway, the arcs are their `edge_counts`.
        """
        from bayesnet.plotting.network import draw_edge_circle

        if isinstance(snp, str | int | None):
            return draw_edge_circle(*self._label_effect(snp), ax)
        # Signs follow each SNP's counted allele, so effects cannot be summed across SNPs.
        noun = "SNP"
        axis_label = "SNPs per edge"
        if self._has_exposures:
            noun = "exposure"
            axis_label = "Exposures per edge"
        title = report_text.format_count(len(set(snp)), noun)
        counts = self.edge_counts(snp)
        zeros = np.zeros(self._parameters.intercepts.size)
        magnitudes = sum((np.abs(self._compute_edge_effects(name)) for name in snp), zeros)
        return draw_edge_circle(
            counts, title, axis_label, ax, is_effect=False, tie_breakers=magnitudes
        )

    def plot_intervals(self, snp: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot by node the summed edge effects of `snp`, by default the strongest lead."""
        from bayesnet.nrss import plots

        return plots.plot_node_intervals(self.node_effects, self._label_effect(snp), ax)

    def plot_brain(
        self, snp: str | None = None, atlas: AtlasSource | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot a SNP's effect in a glass brain.

        Args:
            snp: By default, the strongest lead.
            atlas: Supplies the node coordinates; by default, the model's atlas.
            ax: The axes to draw on; by default, those of a new figure.
        """
        from bayesnet.plotting.brain import draw_glass_brain

        effect, lead, axis_label = self._label_effect(snp)
        return draw_glass_brain(
            effect, self._get_coordinates(self._nodes, atlas), lead, axis_label, ax
        )

    def _figures(self) -> Iterator[tuple[str, "Figure"]]:
        from bayesnet.nrss import plots

        if not self._has_exposures:
            yield from plots.draw_scan_figures(self.snps, self.loci.index, self._linkage)
        effects = [self._label_effect(snp) for snp in self.loci.index[: plots.EFFECT_FIGURE_COUNT]]
        coordinates = schema.read_coordinates(self.idata)
        yield from plots.draw_effect_figures(effects, self.loci, self.node_effects, coordinates)

    def _label_effect(self, snp: str | None) -> LabeledEffect:
        """Return the effect of `snp`, or of the strongest lead, with its unit."""
        if snp is None and self.loci.empty:
            raise InputError("Nothing was selected, so there is no effect to draw.")
        name = str(self.loci.index[0] if snp is None else snp)
        matrix = self.effect(name)
        allele = self.snps.loc[name, "effect_allele"]
        unit_label = "per unit" if pd.isna(allele) else f"per {allele} allele"
        if self._has_exposures and name in self.loci.index:
            unit_label = f"({self.loci.loc[name, 'contrast']})"
        quantity = EFFECT_LABELS[FAMILIES[self._options.family].link.name]
        return LabeledEffect(matrix, name, f"{quantity} {unit_label}")

    def expected(self, design: NDArray, dosages: Callable[[NDArray], NDArray]) -> NDArray:
        """Compute the expected edges from arrays, as `predict` does from tables.

        Args:
            design: The design matrix, shape (subject_count, column_count).
            dosages: Maps row indices of `snps` to their dosages, shape (row_count, subject_count).

        Returns:
            Shape (subject_count, edge_count).
        """
        parameters = self._parameters
        eta = compute_linear_predictor(parameters, design, dosages(parameters.terms.snp_rows))
        return FAMILIES[self._options.family].link.compute_mean(eta)
