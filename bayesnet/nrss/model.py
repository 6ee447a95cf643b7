"""The NRSS model: its options, its inputs and its entry points."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, Unpack

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.core.cross_validation import NO_GRAPH_BASELINE, CrossValidationPlan, OutcomeScale
from bayesnet.core.edge_baselines import AnalyzedScans
from bayesnet.core.imaging import ImagingModel
from bayesnet.core.options import check_count, check_required_count
from bayesnet.core.priors import resolve_priors
from bayesnet.core.run import Running, start_run
from bayesnet.core.sampling import Sampling
from bayesnet.data.cohort.cross_sectional import (
    CrossSectionalCohort,
    assemble_cross_sectional_cohort,
)
from bayesnet.data.cohort.pedigree import Relatives
from bayesnet.data.cohort.population_structure import STRUCTURE_FIELDS, add_population_structure
from bayesnet.data.connectome_files import ConnectomeSource
from bayesnet.data.genotype_files import GenotypeSource
from bayesnet.data.graphs import GraphSource, load_aligned_weights
from bayesnet.data.tables import load_table
from bayesnet.errors import InputError
from bayesnet.genetics.ancestry import MAX_COMPONENT_COUNT
from bayesnet.genetics.operator import GenotypeOperator
from bayesnet.genetics.reader import PermutedReader, SubsetReader, read_dosages
from bayesnet.io.paths import PathLike
from bayesnet.nrss import report_text, schema
from bayesnet.nrss.analysis.baselines import build_baselines
from bayesnet.nrss.config import SearchConfig, get_variant
from bayesnet.nrss.design import (
    CanonicalOrder,
    EdgeData,
    build_edge_data,
    build_relatedness,
    check_edges,
)
from bayesnet.nrss.example import SIMULATIONS
from bayesnet.nrss.fit import NRSSFit
from bayesnet.nrss.inference.cost import estimate_fit_cost, estimate_scan_cost
from bayesnet.nrss.inference.engine import build_scan_table, run_inference
from bayesnet.nrss.inference.predictive import PRIOR_SNP_COUNT, simulate_prior_residuals
from bayesnet.nrss.inference.scan.association import scan_all_predictors
from bayesnet.nrss.inference.snp_sets import SnpSets, build_ld_snp_sets, resolve_snp_sets
from bayesnet.nrss.inference.subsampling import Settings, Subsampler, build_prior_grid
from bayesnet.nrss.priors import Priors, build_default_priors
from bayesnet.nrss.stability import Stability, run_stability_selection
from bayesnet.nrss.tables import relabel_for_exposures
from bayesnet.nrss.tuning import Tuning, tune_priors
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.runtime.cost import Cost

if TYPE_CHECKING:
    import pymc as pm

DEFAULT_SPLIT_COUNT = 40  # of stability selection
MAX_SPLIT_COUNT = 10_000
DEFAULT_STABILITY_THRESHOLD = 0.6


@dataclass(frozen=True)
class NRSSInputs:
    """The model's inputs, after they are read and aligned."""

    cohort: CrossSectionalCohort
    network: BoolArray | None  # shape (node_count, node_count); None for the edges in all scans
    snp_sets: IndexArray | None  # per SNP; None for sets from LD
    is_adjusted: bool = False  # whether `cohort` already has its relatives and ancestry


@dataclass(frozen=True, eq=False, repr=False)
class NRSS(ImagingModel[NRSSFit]):
    """Select the SNPs or exposures that change brain sub-networks, and estimate their effects.

    Network response structural shrinkage: each selected SNP or exposure raises or lowers cliques,
    hubs, blocks, single edges or a diffuse pattern. Inputs are joined by ID, one scan per subject.
    """

    fit_type = NRSSFit
    methods = ("map", "posterior")
    simulations = SIMULATIONS

    connectomes: Annotated[
        ConnectomeSource,
        "One network per subject: a file, a directory or a pattern of files.",
    ]
    genotypes: Annotated[
        GenotypeSource | None, "PLINK or VCF files, or a table of numeric predictors."
    ] = None
    data: Annotated[
        pd.DataFrame | PathLike | None, "The table of covariates, one row per subject."
    ] = None
    _: KW_ONLY
    exposure: Annotated[
        str | Sequence[str] | None,
        "Columns of data to test in place of SNPs: a group, a factor or a score, such as "
        "'diagnosis' or 'diagnosis, age'. Any genotypes then only supply relatives and ancestry.",
    ] = None
    covariates: Annotated[
        str | Sequence[str] | None, "A formula such as 'age + sex + C(site)', or a list of columns."
    ] = None
    relatives: Annotated[
        Relatives | None,
        "The column of family IDs, or a kinship table. A genome-wide panel adds any others, "
        "unless this is none.",
    ] = None
    ancestry: Annotated[
        int | None,
        "The number of ancestry components to adjust for. By default, inferred from a panel.",
    ] = None
    visit: Annotated[str | int | None, "The visit to analyze, of several per subject."] = None
    network: Annotated[
        GraphSource | Literal["none"] | None,
        "The population network of the prior. By default, the edges present in all scans.",
    ] = None
    snp_sets: Annotated[
        SnpSets, "Sets of SNPs that shrink together: a table with columns snp and set."
    ] = "ld"
    family: Annotated[
        Literal["gaussian", "binomial", "poisson", "negative-binomial"],
        "The edges' distribution: binomial for present or absent, negative-binomial for counts.",
    ] = "gaussian"
    fdr: Annotated[float, "The false discovery rate of loci and of edges."] = 0.05
    published: Annotated[bool, "Fit the paper's model: no sign, one variance, rank one."] = False

    cohort: CrossSectionalCohort = field(init=False)
    resolved_priors: Priors = field(init=False)
    _loaded_inputs: NRSSInputs = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.fdr < 1:
            raise InputError(f"fdr must be between 0 and 1, such as 0.05; got {self.fdr}.")
        if self.genotypes is None and (self.qc or self.keep_x):
            raise InputError("qc and keep_x apply to genotypes, and none were given.")
        check_count("ancestry", self.ancestry, 0, MAX_COMPONENT_COUNT)
        cohort = self._load_inputs(self._read_inputs).cohort
        priors = resolve_priors(build_default_priors(len(cohort.ids), self.published), self.priors)
        self._initialize_fields(cohort=cohort, resolved_priors=priors)

    def _read_inputs(self) -> NRSSInputs:
        scans = self.read_connectomes(self.connectomes, self.subject)
        check_edges(scans, self.family)
        cohort = assemble_cross_sectional_cohort(
            scans,
            None if self.genotypes is None else self.read_genotypes(self.genotypes, self.subject),
            None if self.data is None else load_table(self.data, self.subject),
            exposure=self.exposure,
            covariates=self.covariates,
            subject=self.subject,
            relatives=self.relatives,
            visit=self._visit_label,
            id_map=self.id_map,
            allow_dropped=self.allow_dropped,
        )

        network = None
        if isinstance(self.network, str) and self.network == "none":
            network = np.zeros((len(scans.nodes), len(scans.nodes)), bool)
        elif self.network is not None:
            network = load_aligned_weights(self.network, scans.nodes, scans.has_names) != 0
        snp_sets = resolve_snp_sets(self.snp_sets, cohort.genotypes.variants.index)
        return NRSSInputs(cohort, network, snp_sets)

    def describe(self) -> dict[str, str]:
        """Describe the data and the resolved priors, as labeled lines without subject IDs."""
        mask = self._loaded_inputs.network
        sets = self._loaded_inputs.snp_sets
        network = "the edges present in all scans"
        if mask is not None:
            network = f"given, with {mask.sum() // 2:,} edges" if mask.any() else "none"
        model = "as published" if self.published else "rank-two terms"
        if self.family == "gaussian" and not self.published:
            model += ", edge and subject scales, latent factors"
        description = self.cohort.describe() | {
            "Edges": self.family,
            "Model": model,
            "Network": network,
            "SNP-sets": "from LD" if sets is None else f"{sets.max() + 1:,} given",
            "Priors": self._priors_text,
            "FDR": f"{self.fdr:g}",
        }
        if self.exposure is not None:
            del description["SNP-sets"]
        return description

    @property
    def notes(self) -> tuple[str, ...]:
        """The assumptions and exclusions made in reading the data."""
        return self.cohort.notes

    @property
    def dropped(self) -> pd.DataFrame:
        """The excluded subjects, with the reason for each."""
        return self.cohort.dropped

    def scan(self, seed: int | None = None, **run_options: Unpack[Running]) -> pd.DataFrame:
        """Test each SNP or exposure marginally.

        Args:
            seed: The random seed.
            **run_options: See `Running`.

        Returns:
            One row per predictor, indexed by name, with a calibrated `p_value`.
        """
        with start_run(
            seed,
            self._build_job(estimate_scan_cost(self.cohort, self.family), "scan"),
            **run_options,
        ) as run:
            edge_data = self._build_edge_data(self._load_adjusted_cohort(run))[0]
            table = build_scan_table(self.cohort, scan_all_predictors(edge_data, self.fdr, run))
        if self.exposure is not None:
            table = relabel_for_exposures(table)
        table.attrs["seed"] = run.seed
        return table

    def tune(
        self,
        settings: Settings | None = None,
        *,
        seed: int | None = None,
        **run_options: Unpack[Running],
    ) -> Tuning:
        """Choose among priors: train on half of the subjects, validate and test on a quarter each.

        Args:
            settings: Maps hyperparameters to the values to try, in every combination. By default,
                nine combinations of `lambda_h` and `nu`.
            seed: The random seed.
            **run_options: See `Running`.

        Returns:
            The validation and test errors, and the best setting.
        """
        priors = build_prior_grid(settings, self.resolved_priors)
        job = self._build_job(self.cost("map", Sampling()), "tune", settings=priors)
        with start_run(seed, job, **run_options) as run:
            return tune_priors(self._build_subsampler(priors, run), self.family, run)

    def stability(
        self,
        settings: Settings | None = None,
        *,
        splits: int = DEFAULT_SPLIT_COUNT,
        threshold: float = DEFAULT_STABILITY_THRESHOLD,
        seed: int | None = None,
        **run_options: Unpack[Running],
    ) -> Stability:
        """Count how often each SNP and edge is selected in random halves of the subjects.

        Args:
            settings: Maps hyperparameters to the values to try, in every combination. By default,
                nine combinations of `lambda_h` and `nu`.
            splits: The number of random halves. Each is fitted under every setting.
            threshold: The selection frequency from which a SNP or edge is stable; above 0.5.
            seed: The random seed.
            **run_options: See `Running`.

        Returns:
            The selection frequency of each SNP and edge.
        """
        check_required_count("splits", splits, 2, MAX_SPLIT_COUNT)
        if not (isinstance(threshold, Real) and 0.5 < float(threshold) <= 1):
            raise InputError(f"threshold must be above 0.5 and at most 1; got {threshold!r}.")
        priors = build_prior_grid(settings, self.resolved_priors)
        cost = self.cost("map", Sampling()).repeat_concurrently(splits, 0.5)
        job = self._build_job(cost, "stability", settings=priors, splits=splits)
        with start_run(seed, job, **run_options) as run:
            subsampler = self._build_subsampler(priors, run)
            return run_stability_selection(subsampler, splits, float(threshold), run)

    def to_pymc(self, fit: NRSSFit | None = None) -> "pm.Model":
        """Build the PyMC spec: one effect for every SNP, or only the effects that `fit` selected.

        With a fit, its signs, sides, scales and loadings are fixed, and `fit.mode` is its mode.
        """
        from bayesnet.nrss import spec  # imports PyMC
        from bayesnet.nrss.analysis import spec_inputs  # imports `spec`

        cohort = self._adjusted_cohort
        edge_data, order = self._build_edge_data()
        if fit is None:
            spec_inputs.check_spec_size(edge_data)
            with start_run(0) as run:
                config = self._build_config(edge_data, run)
                parameters = spec_inputs.build_unselected_parameters(
                    cohort, edge_data, order, config
                )
        else:
            parameters = schema.read_parameters(fit.idata)
            spec_inputs.check_fit_matches(cohort, fit.snps.index, parameters)
        has_fixed_shapes = fit is not None or bool(self.published)
        network = order.restore_matrix(edge_data.network)
        data = spec_inputs.build_spec_data(
            cohort, network, parameters, self.family, has_fixed_shapes
        )
        return spec.build(data, self.resolved_priors)

    def prior_network(self) -> pd.DataFrame:
        """Return the adjacency matrix of the prior's network, for the analyzed subjects."""
        edge_data, order = self._build_edge_data()
        nodes = self.cohort.connectomes.nodes
        return pd.DataFrame(order.restore_matrix(edge_data.network).astype(bool), nodes, nodes)

    def simulate_prior(self, draws: int = 1000, seed: int | None = None) -> xr.DataArray:
        """Draw one SNP's node weights `u` from the prior, with shape (`draws`, node_count)."""
        from bayesnet.nrss import prior_draws  # imports PyMC

        check_required_count("draws", draws, 1)
        check_count("seed", seed, 0)
        edge_data, order = self._build_edge_data()
        rng = np.random.default_rng(seed)
        u = prior_draws.draw_u(self.resolved_priors, edge_data.network, 1, draws, rng)[:, 0]
        coords = {"draw": range(draws), "node": self.cohort.connectomes.nodes.tolist()}
        return xr.DataArray(u[:, np.argsort(order.nodes)], coords, name="u")

    def cost(self, method: str, sampling: Sampling) -> Cost:
        """Estimate the time and memory of one fit by `method`, with `sampling`."""
        return estimate_fit_cost(self.cohort, self.family, method, sampling)

    def held_out(self) -> CrossValidationPlan:
        """Plan cross-validation against edge-wise regressions, and NRSS without a network.

        The regressions are on the covariates alone, and on all SNPs.
        """
        cohort = self._adjusted_cohort
        node_count = len(self.cohort.connectomes.nodes)
        no_graph = np.zeros((node_count, node_count), bool)
        scans = AnalyzedScans(cohort.connectomes, cohort.scan_rows, np.arange(len(cohort.ids)))
        reader = cohort.genotypes.reader

        def score_fold(
            network: NDArray | None, training: BoolArray, scale: OutcomeScale, run: Run
        ) -> Float64Array:
            subset = cohort.select_subjects(np.flatnonzero(training))
            fit = self._with_cohort(subset, network=network)._run_fit(run)
            read_rows = partial(
                read_dosages, reader, sample_indices=cohort.genotype_rows[~training]
            )
            mean = fit.expected(cohort.design[~training], read_rows)
            return scans.compute_subject_losses(~training, mean, scale)

        baselines = build_baselines(scans, cohort.design, self._centered_predictors, self.family)
        return CrossValidationPlan(
            scans.build_target(cohort.ids, self.family),
            cohort.families,
            cohort.design,
            partial(score_fold, self._loaded_inputs.network),
            baselines | {NO_GRAPH_BASELINE: partial(score_fold, no_graph)},
        )

    @property
    def _visit_label(self) -> str | None:
        return None if self.visit is None else str(self.visit)

    @property
    def _centered_predictors(self) -> GenotypeOperator:
        """The centered SNPs or exposures, in the cohort's order of subjects."""
        reader = SubsetReader(
            self.cohort.genotypes.reader, sample_indices=self.cohort.genotype_rows
        )
        return GenotypeOperator(reader, self.cohort.basis[:, :1])

    def _with_cohort(self, cohort: CrossSectionalCohort, **changes: Any) -> Self:
        """Construct this model on a `cohort` that has its relatives and ancestry.

        `changes` replaces other fields of `NRSSInputs`.
        """
        inputs = replace(self._loaded_inputs, cohort=cohort, is_adjusted=True, **changes)
        return self._with_inputs(inputs)

    def _with_priors(self, changes: Mapping[str, float]) -> Self:
        """Pass on `_adjusted_cohort`, so that a refit need not infer relatives and ancestry."""
        inputs = replace(self._loaded_inputs, cohort=self._adjusted_cohort, is_adjusted=True)
        return self._with_inputs(inputs, priors={**self._get_prior_values(), **changes})

    def _make_null_resampler(self) -> Callable[[np.random.Generator], Self]:
        cohort = self._adjusted_cohort
        subjects = np.arange(len(self.cohort.ids))
        genotypes = cohort.genotypes.subset(people=cohort.genotype_rows)
        relatedness = build_relatedness(cohort, subjects, self._centered_predictors, cohort.basis)

        def build_null_model(rng: np.random.Generator) -> Any:  # mypy rejects a nested `Self`
            reader = PermutedReader(genotypes.reader, relatedness.draw_permutation(rng))
            permuted = genotypes.with_reader(reader)
            return self._with_cohort(replace(cohort, genotypes=permuted, genotype_rows=subjects))

        return build_null_model

    def _draw_prior_predictive(self, draws: int, run: Run) -> xr.DataTree:
        from bayesnet.nrss import prior_draws  # imports PyMC

        edge_data = self._build_edge_data()[0]
        rng = run.make_rng(streams.PRIOR)
        count = min(PRIOR_SNP_COUNT, edge_data.predictors.variant_count)
        u = prior_draws.draw_u(self.resolved_priors, edge_data.network, count, draws, rng)
        return simulate_prior_residuals(edge_data, get_variant(self.published), u, rng)

    def _fit(self, method: str, run: Run, sampling: Sampling) -> NRSSFit:
        cohort = self._load_adjusted_cohort(run)
        edge_data, order = self._build_edge_data(cohort)
        config = self._build_config(edge_data, run)
        result = run_inference(
            cohort, edge_data, order, config, sampling if method == "posterior" else None, run
        )
        options = schema.OptionMetadata(
            family=self.family,
            published=bool(self.published),
            subject_column=self.subject,
            visit=self._visit_label,
            keep_x=bool(self.keep_x),
        )
        notes = [*self._get_structure_notes(cohort), *report_text.list_notes(result.data_summary)]
        return NRSSFit(schema.build_tree(cohort, config, result, options, notes))

    @cached_property
    def _adjusted_cohort(self) -> CrossSectionalCohort:
        """The cohort with the relatives and ancestry inferred from its genotypes."""
        if self._loaded_inputs.is_adjusted:
            return self.cohort
        return add_population_structure(self.cohort, self.ancestry)

    def _load_adjusted_cohort(self, run: Run) -> CrossSectionalCohort:
        """Return `_adjusted_cohort` as a step of `run`, whose checkpoint may supply it instead."""
        values = run.execute_step(
            lambda _: {name: getattr(self._adjusted_cohort, name) for name in STRUCTURE_FIELDS}
        )
        cohort = replace(self.cohort, **values)
        for note in self._get_structure_notes(cohort):
            run.progress.log_message(f"  Note: {note}")
        return cohort

    def _get_structure_notes(self, cohort: CrossSectionalCohort) -> tuple[str, ...]:
        """Return the notes on relatives and ancestry that `cohort` adds to `self.cohort`."""
        return cohort.notes[len(self.cohort.notes) :]

    def _build_edge_data(
        self, cohort: CrossSectionalCohort | None = None
    ) -> tuple[EdgeData, CanonicalOrder]:
        """Return the engine's arrays for `cohort`, which is by default `_adjusted_cohort`."""
        network = self._loaded_inputs.network
        variant = get_variant(self.published)
        return build_edge_data(cohort or self._adjusted_cohort, network, self.family, variant)

    def _build_config(self, edge_data: EdgeData, run: Run) -> SearchConfig:
        snp_sets = self._loaded_inputs.snp_sets
        if snp_sets is None:
            chromosomes = self.cohort.genotypes.variants["chromosome"]
            snp_sets = build_ld_snp_sets(edge_data.predictors, chromosomes, run)
        return SearchConfig.from_options(
            self.resolved_priors, float(self.fdr), snp_sets, self.published
        )

    def _build_subsampler(self, priors: list[Priors], run: Run) -> Subsampler:
        """Build the `Subsampler`, whose subsamples share SNP-sets, relatives and ancestry."""
        cohort = self._load_adjusted_cohort(run)
        edge_data, order = self._build_edge_data(cohort)
        weights = pd.Series(edge_data.subject_weights, cohort.ids[order.subjects])
        config = self._build_config(edge_data, run)
        return Subsampler(
            cohort,
            order.subjects,
            weights,
            edge_data.predictors,
            self._build_edge_data,
            config,
            priors,
        )
