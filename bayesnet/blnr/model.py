"""The BLNR model: its options, their validation, and its entry points."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, Self, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.blnr import schema
from bayesnet.blnr.design.blocks import Partition
from bayesnet.blnr.design.mixed_model import (
    DesignScaler,
    MixedModelDesign,
    build_design,
    fit_design_scaler,
)
from bayesnet.blnr.example import SIMULATIONS
from bayesnet.blnr.fit import BLNRFit
from bayesnet.blnr.inference.cost import estimate_fit_cost, estimate_scan_cost
from bayesnet.blnr.inference.engine import Engine
from bayesnet.blnr.inference.partition.block_count import BlockCountSearch, PartitionRequest
from bayesnet.blnr.inference.partition.search import MIN_BLOCK_SIZE
from bayesnet.blnr.inference.predictive import draw_prior_predictive
from bayesnet.blnr.priors import PUBLISHED_PRIORS, Priors
from bayesnet.core.cross_validation import NO_GRAPH_BASELINE, CrossValidationPlan, OutcomeScale
from bayesnet.core.edge_baselines import AnalyzedScans, EdgewiseBaselines, predict_least_squares
from bayesnet.core.imaging import ImagingModel
from bayesnet.core.priors import resolve_priors
from bayesnet.core.run import Running, start_run
from bayesnet.core.sampling import Sampling
from bayesnet.data.atlas import load_node_groups
from bayesnet.data.cohort.longitudinal import LongitudinalCohort, assemble_longitudinal_cohort
from bayesnet.data.cohort.visit_matching import LongitudinalColumns
from bayesnet.data.connectome_files import ConnectomeSource
from bayesnet.data.genotype_files import GenotypeSource
from bayesnet.data.tables import load_table
from bayesnet.errors import InputError
from bayesnet.genetics.operator import GenotypeOperator
from bayesnet.genetics.reader import ArrayReader
from bayesnet.io.paths import PathLike
from bayesnet.runtime.context import Run
from bayesnet.runtime.cost import Cost
from bayesnet.stats.mixed.likelihood import FAMILY, INTERCEPT, SLOPE
from bayesnet.stats.projection import compute_design_basis
from bayesnet.stats.relatedness import Relatedness

if TYPE_CHECKING:
    import pymc as pm

MIN_SEARCHED_BLOCK_COUNT, MAX_BLOCK_COUNT = 3, 50
CRITERIA = ("stability", "bic", "dic")
MAX_SPEC_WEIGHT_COUNT = 5_000_000  # for the spec that observes every weight


@dataclass(frozen=True)
class BLNRInputs:
    """The inputs that are read from files: the cohort, and the given partition if there is one."""

    cohort: LongitudinalCohort
    partition: Partition | None


@dataclass(frozen=True, eq=False, repr=False)
class BLNR(ImagingModel[BLNRFit]):
    """How does one SNP or exposure change brain modules over time?

    Bayesian longitudinal network regression: nodes fall into blocks, and the mean weight between
    each two blocks follows a mixed model with effects of the exposure, time, and their product.
    """

    fit_type = BLNRFit
    methods = ("posterior", "map")
    simulations = SIMULATIONS

    connectomes: Annotated[
        ConnectomeSource, "One network per scan: a file, a directory or a glob pattern."
    ]
    data: Annotated[pd.DataFrame | PathLike, "A table with a row per scan, or per subject."]
    _: KW_ONLY
    exposure: Annotated[
        str | None, "A column of numbers or of two levels, or a SNP of the genotypes."
    ] = None
    time: Annotated[str | None, "The column with each scan's time, such as age."] = None
    genotypes: Annotated[
        GenotypeSource | None, "PLINK or VCF files, for a SNP as exposure or for a scan."
    ] = None
    covariates: Annotated[
        str | Sequence[str] | None, "A formula such as 'sex + C(site)', or a list of columns."
    ] = None
    relatives: Annotated[str | None, "The column with each subject's family."] = None
    blocks: Annotated[
        Literal["stability", "bic", "dic"]
        | int
        | PathLike
        | Mapping[str, object]
        | pd.Series
        | None,
        "How to choose the number of blocks; or that number; or an atlas with each node's network. "
        "Default: stability, or bic with published.",
    ] = None
    most_blocks: Annotated[int, "The largest number of blocks to try."] = 12
    sample_partition: Annotated[
        bool | None,
        "Sample the partition too, rather than fix it at the search result. "
        "By default, only a posterior with published does.",
    ] = None
    heredity: Annotated[bool, "Admit the interaction only with both main effects."] = True
    published: Annotated[
        bool, "Fit the paper's model: no edge intercepts, and its priors on raw units."
    ] = False

    cohort: LongitudinalCohort = field(init=False)
    resolved_priors: Priors = field(init=False)
    _loaded_inputs: BLNRInputs = field(init=False)
    _partition_request: PartitionRequest = field(init=False)
    _scaler: DesignScaler = field(init=False)
    _design: MixedModelDesign = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.genotypes is None and (self.qc or self.keep_x):
            raise InputError("qc and keep_x apply to genotypes, and none were given.")
        priors = resolve_priors(PUBLISHED_PRIORS if self.published else Priors(), self.priors)
        inputs = self._load_inputs(self._read_inputs)
        cohort = inputs.cohort
        scaler = fit_design_scaler(cohort, cohort.exposure, self.published)
        self._initialize_fields(
            cohort=cohort,
            resolved_priors=priors,
            _partition_request=self._resolve_partition_request(inputs),
            _scaler=scaler,
            _design=build_design(cohort, scaler, priors, self.heredity, self.published),
        )

    def describe(self) -> dict[str, str]:
        """Describe the data and the resolved priors, as labeled lines without subject IDs."""
        components = {"intercept": INTERCEPT, "slope": SLOPE, "family": FAMILY}
        random_effects = [
            name for name, index in components.items() if self._design.is_estimated[index]
        ]
        time_scale = self._scaler.time
        variant = "as published" if self.published else "edge intercepts, standardized"
        return self.cohort.describe() | {
            "Exposure": self.exposure or "none",
            "Time": f"{self.time}, centered at {time_scale[0]:.4g}" if time_scale else "none",
            "Blocks": _describe_partition_request(self._partition_request),
            "Random": ", ".join(random_effects) or "none",
            "Model": f"{variant}, with heredity" if self.heredity else variant,
            "Priors": self._priors_text,
        }

    @property
    def notes(self) -> tuple[str, ...]:
        """The assumptions and exclusions that were made in reading the data."""
        notes = [*self.cohort.notes]
        levels = self.cohort.exposure_coding.get("levels")
        if levels:
            notes.append(f"The exposure's effect is that of {levels[1]} against {levels[0]}.")
        if self._scaler.time and not self._design.is_estimated[SLOPE]:
            notes.append("Two distinct times do not identify a random slope, so it is omitted.")
        return tuple(notes)

    @property
    def dropped(self) -> pd.DataFrame:
        """The excluded scans, with the reason for each."""
        return self.cohort.dropped

    def scan(self, seed: int | None = None, **run_options: Unpack[Running]) -> pd.DataFrame:
        """Test each SNP's effect on the level and slope of every block pair.

        Args:
            seed: The blocks are those that `fit` finds with the same seed.
            **run_options: The options of `Running`, such as `workers` and `quiet`.

        Returns:
            A table indexed by SNP, with a calibrated `p_value`, `log10_bayes_factor`, and the best
            pair. `attrs["partition"]` maps each node to its block.
        """
        genotypes = self.cohort.genotypes
        if genotypes is None:
            raise InputError("A scan requires `genotypes`.")
        if self.exposure and "snp" not in self.cohort.exposure_coding:
            raise InputError(
                f"In a scan each SNP is the exposure. To adjust for {self.exposure}, add it to "
                "`covariates`."
            )
        cost = estimate_scan_cost(self.cohort, self._partition_request, len(genotypes.variants))
        with start_run(seed, self._build_job(cost, "scan"), **run_options) as run:
            return self._build_engine().scan_genotypes(genotypes, run)

    def to_pymc(self, fit: BLNRFit | None = None, *, collapsed: bool = False) -> "pm.Model":
        """Build the PyMC spec.

        Args:
            fit: The source of the partition. The partition is fixed if `blocks` specifies it or
                `fit` fixed it, and is otherwise a random variable.
            collapsed: Whether to integrate out the block means and random effects, which with a
                fixed partition suits any sample size. By default every edge weight is observed,
                which suits small studies.
        """
        from bayesnet.blnr import spec  # imports PyMC

        record = None if fit is None else schema.read_fit_record(fit.idata)
        if record is None:
            is_sampled = self._loaded_inputs.partition is None
        else:
            is_sampled = record.label_draws is not None
        engine = self._build_engine(is_sampled)
        edges = engine.edges
        weight_count = edges.rows.size * edges.mean.size
        if not collapsed and weight_count > MAX_SPEC_WEIGHT_COUNT:
            raise InputError(
                f"The data have {weight_count:,} edge weights, and the edge-level spec supports "
                f"at most {MAX_SPEC_WEIGHT_COUNT:,}. Use to_pymc(fit, collapsed=True)."
            )
        if fit is None:
            with start_run(0) as run:
                partition = engine.find_partition(run)
        else:
            labels = fit.blocks.get_indexer(fit.partition[self.cohort.connectomes.nodes])
            partition = Partition(labels.astype(np.int64), fit.blocks)
        blocks = engine.summarize_blocks(partition)
        if record is not None and is_sampled:  # the fit has the scales of its initial partition
            blocks = replace(blocks, pair_scales=record.pair_scales)
            blocks = blocks.with_labels(edges, partition.labels)
        fixed_labels = None if is_sampled else partition.labels
        coords = engine.build_coords(partition)
        data = spec.SpecData(coords, edges, self._design, blocks, fixed_labels)
        return spec.build_collapsed_model(data) if collapsed else spec.build_edge_model(data)

    def cost(self, method: str, sampling: Sampling) -> Cost:
        """Estimate the time and memory of one fit with this `method` and `sampling`."""
        mcmc_settings = sampling if method == "posterior" else None
        return estimate_fit_cost(self.cohort, self._partition_request, mcmc_settings)

    def held_out(self) -> CrossValidationPlan:
        """Build the cross-validation plan.

        The baselines are edge-wise regressions with and without the exposure, and a single block.
        """
        cohort, design, scans = self.cohort, self._design, self._analyzed_scans

        def score_fold(
            training: BoolArray, scale: OutcomeScale, run: Run, partition: Partition | None
        ) -> Float64Array:
            model = self._with_refit_inputs(BLNRInputs(cohort.select_subjects(training), partition))
            test = cohort.select_subjects(~training)
            predicted = model._run_fit(run).expected(test.design, test.exposure, test.time)
            return scans.compute_subject_losses(~training[cohort.subject_indices], predicted, scale)

        # Time is a covariate of the baselines, unless it is the only term.
        terms = dict(zip(design.terms, design.columns[design.nuisance_count :], strict=True))
        time_columns = [terms.pop("time")] if len(terms) > 1 else []
        covariates = np.column_stack([cohort.design, *time_columns])
        reader = ArrayReader(np.array([*terms.values()]))
        operator = GenotypeOperator(reader, compute_design_basis(covariates[:, :1]))
        baselines = EdgewiseBaselines(
            scans, covariates, operator, predict_least_squares
        ).get_scorers()
        one_block = Partition(np.zeros(len(cohort.connectomes.nodes), np.int64), pd.Index([1]))
        return CrossValidationPlan(
            scans.build_target(cohort.ids, "gaussian"),
            design.family_indices,
            np.add.reduceat(design.x, design.subject_starts[:-1]),
            partial(score_fold, partition=self._loaded_inputs.partition),
            baselines | {NO_GRAPH_BASELINE: partial(score_fold, partition=one_block)},
        )

    @property
    def _columns(self) -> LongitudinalColumns:
        return LongitudinalColumns(self.exposure, self.time, self.relatives, self.subject)

    @property
    def _analyzed_scans(self) -> AnalyzedScans:
        return AnalyzedScans(
            self.cohort.connectomes, self.cohort.scan_rows, self.cohort.subject_indices
        )

    @property
    def _criterion(self) -> str | None:
        """The criterion that selects the block count, or None if `blocks` determines it."""
        if self.blocks is None:
            return "bic" if self.published else "stability"
        if isinstance(self.blocks, str) and self.blocks.lower() in CRITERIA:
            return self.blocks.lower()
        return None

    def _read_inputs(self) -> BLNRInputs:
        connectomes = self.read_connectomes(self.connectomes, self.subject)
        genotypes = None
        if self.genotypes is not None:
            genotypes = self.read_genotypes(self.genotypes, self.subject)
        cohort = assemble_longitudinal_cohort(
            connectomes,
            load_table(self.data, self.subject),
            genotypes,
            self._columns,
            self.covariates,
            self.id_map,
            self.allow_dropped,
        )
        if self.blocks is None or self._criterion or isinstance(self.blocks, int | np.integer):
            return BLNRInputs(cohort, None)
        labels, names = pd.factorize(load_node_groups(self.blocks, connectomes.nodes), sort=True)
        if len(names) > MAX_BLOCK_COUNT:
            raise InputError(
                f"blocks has {len(names)} different blocks, and the limit is {MAX_BLOCK_COUNT}."
            )
        return BLNRInputs(cohort, Partition(labels.astype(np.int64), names))

    def _resolve_partition_request(self, inputs: BLNRInputs) -> PartitionRequest:
        """Validate `blocks`, `most_blocks` and `sample_partition` against the inputs."""
        if inputs.partition is not None:
            if self.sample_partition:
                raise InputError(
                    "A partition that is given in `blocks` cannot be sampled. Set `blocks` to a "
                    "block count, or omit `sample_partition`."
                )
            return inputs.partition
        node_count = len(inputs.cohort.connectomes.nodes)
        max_count = min(node_count // MIN_BLOCK_SIZE, MAX_BLOCK_COUNT)
        if isinstance(self.blocks, int | np.integer):
            if not 1 <= self.blocks <= max_count:
                raise InputError(
                    f"With {node_count} nodes, blocks must be from 1 to {max_count}; "
                    f"got {self.blocks}."
                )
            return int(self.blocks)
        candidates = range(MIN_SEARCHED_BLOCK_COUNT, min(self.most_blocks, max_count) + 1)
        if not candidates or self.most_blocks > MAX_BLOCK_COUNT:
            raise InputError(
                f"A search needs at least {MIN_SEARCHED_BLOCK_COUNT * MIN_BLOCK_SIZE} nodes, and "
                f"most_blocks from {MIN_SEARCHED_BLOCK_COUNT} to {MAX_BLOCK_COUNT}. "
                f"Got {node_count} nodes and most_blocks={self.most_blocks}. "
                "Otherwise set `blocks` to a block count."
            )
        assert self._criterion is not None
        return BlockCountSearch(self._criterion, candidates)

    def _should_sample_partition(self, method: str) -> bool:
        """Resolve `sample_partition`. The paper samples the partition; `False` overrides it."""
        if self.sample_partition is None:
            is_searched = self._loaded_inputs.partition is None
            return bool(self.published) and is_searched and method == "posterior"
        if self.sample_partition and method == "map":
            raise InputError("method='map' requires a fixed partition. Omit `sample_partition`.")
        return bool(self.sample_partition)

    def _build_engine(self, sample_partition: bool = False) -> Engine:
        return Engine(
            self.cohort,
            self._scaler,
            self._design,
            self._partition_request,
            bool(self.published),
            sample_partition,
        )

    def _with_refit_inputs(self, inputs: BLNRInputs) -> Self:
        """Construct this model on other inputs, for a fit at the mode."""
        return self._with_inputs(inputs, sample_partition=False)

    def _with_cohort(self, cohort: LongitudinalCohort) -> Self:
        return self._with_refit_inputs(replace(self._loaded_inputs, cohort=cohort))

    def _make_null_resampler(self) -> Callable[[np.random.Generator], Self]:
        cohort = self.cohort
        if cohort.exposure is None:
            raise InputError("A null check resamples the exposure, and this model has none.")
        exposure = cohort.exposure[None, self._design.subject_starts[:-1]]
        # One exposure cannot show how similar relatives are, so no two families are exchangeable.
        relatedness = Relatedness.from_families(cohort.families, np.zeros((exposure.size, 0)), None)

        def resample_cohort(rng: np.random.Generator) -> LongitudinalCohort:
            resampled = relatedness.draw_permutation(rng)(exposure)[0, cohort.subject_indices]
            return replace(cohort, exposure=resampled)

        return lambda rng: self._with_cohort(resample_cohort(rng))

    def _draw_prior_predictive(self, draws: int, run: Run) -> xr.DataTree:
        engine = self._build_engine()
        partition = engine.find_partition(run)
        blocks = engine.summarize_blocks(partition)
        block_means = draw_prior_predictive(self._design, blocks, draws, run)
        return schema.build_prior_tree(blocks, partition, block_means)

    def _fit(self, method: str, run: Run, sampling: Sampling) -> BLNRFit:
        if not self._design.terms:
            raise InputError(
                "A fit requires an `exposure`, or a `time` that varies within subjects."
            )
        engine = self._build_engine(self._should_sample_partition(method))
        result = engine.run_inference(sampling if method == "posterior" else None, run)
        subject_sums = None
        if result.predictive is not None:
            subject_sums = self._analyzed_scans.build_target(self.cohort.ids, "gaussian").values
        return BLNRFit(schema.build_fit_tree(engine, result, self._columns, subject_sums))


def _describe_partition_request(request: PartitionRequest) -> str:
    if isinstance(request, Partition):
        return f"{request.block_count} given"
    if isinstance(request, int):
        return str(request)
    return f"by {request.criterion}, from {request.candidates[0]} to {request.candidates[-1]}"
