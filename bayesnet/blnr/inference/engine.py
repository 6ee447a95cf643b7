"""The drivers of a fit and of a scan: from a cohort to its partition, draws and tests."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesnet.array_types import Float32Array
from bayesnet.blnr.design.blocks import BlockStatistics, EdgeData, Partition, Scaling
from bayesnet.blnr.design.mixed_model import (
    DesignScaler,
    MixedModelDesign,
    build_design,
    fit_design_scaler,
)
from bayesnet.blnr.inference import predictive
from bayesnet.blnr.inference.mcmc.labels import find_modal_labels
from bayesnet.blnr.inference.mcmc.variance_components import fit_laplace_approximation
from bayesnet.blnr.inference.partition.block_count import (
    PartitionRequest,
    compute_bic,
    resolve_partition,
)
from bayesnet.blnr.inference.posterior import PosteriorDraws, draw_at_mode, sample_posterior
from bayesnet.blnr.inference.score_test import (
    CalibratedScan,
    NullModel,
    compute_time_p_value,
    fit_null_model,
    scan_variants,
)
from bayesnet.blnr.inference.summaries import PosteriorSummary, summarize_posterior
from bayesnet.blnr.priors import Priors
from bayesnet.core.sampling import Sampling
from bayesnet.data.cohort.longitudinal import LongitudinalCohort
from bayesnet.data.genotypes import Genotypes
from bayesnet.errors import InputError
from bayesnet.genetics.association import build_variant_table
from bayesnet.genetics.operator import GenotypeOperator
from bayesnet.genetics.reader import ArrayReader, GenotypeReader, SubsetReader
from bayesnet.runtime.context import Run
from bayesnet.stats.projection import compute_orthonormal_basis


class PredictiveResult(NamedTuple):
    """The quantities of a sampled posterior that checks and model comparisons use.

    Attributes:
        log_likelihood: Shape (chain_count, draw_count, subject_count).
        block_means: Posterior predictive draws, shape (count, scan_count, pair_count).
        bic: The BIC, including the edge intercepts.
    """

    log_likelihood: Float32Array
    block_means: Float32Array
    bic: float


class InferenceResult(NamedTuple):
    """The output of one fit.

    Attributes:
        partition: The fixed partition, or each node's modal block if it was sampled.
        blocks: The block statistics under `partition`.
        draws: In the model's units.
        summary: Effects and point estimates in the input's units.
        p_value: The p-value of the exposure over all block pairs, if there is an exposure.
        time_p_value: The p-value of time over all block pairs, if there is a time.
        predictive: None for a fit at the mode.
    """

    partition: Partition
    blocks: BlockStatistics
    draws: PosteriorDraws
    summary: PosteriorSummary
    p_value: float | None
    time_p_value: float | None
    predictive: PredictiveResult | None


@dataclass(frozen=True)
class Engine:
    """Inference for one cohort.

    Attributes:
        cohort: The analyzed scans.
        scaler: The scaling of the columns of `design`.
        design: The mixed model of every block pair.
        partition_request: The given partition, or how to search for one.
        published: Whether edges have no intercepts, and priors apply to the input's units.
        sample_partition: Whether the partition is sampled rather than fixed.
    """

    cohort: LongitudinalCohort
    scaler: DesignScaler
    design: MixedModelDesign
    partition_request: PartitionRequest
    published: bool
    sample_partition: bool = False

    @cached_property
    def edges(self) -> EdgeData:
        """The analyzed scans, with each edge's mean and variance."""
        edges = EdgeData.from_weights(
            self.cohort.connectomes.edges, self.cohort.scan_rows, self.published
        )
        if not edges.variance.any():
            raise InputError("Every edge is constant across the scans. Check `connectomes`.")
        return edges

    def find_partition(self, run: Run) -> Partition:
        """Return the given partition, or search for one."""
        request = self.partition_request
        return resolve_partition(request, self.edges, self.design, self._scaling, run)

    def summarize_blocks(self, partition: Partition) -> BlockStatistics:
        """Compute the block statistics under `partition`, in the model's units."""
        return BlockStatistics.from_edges(
            self.edges, partition.labels, partition.block_count, self._scaling
        )

    def build_coords(self, partition: Partition) -> dict[str, Any]:
        """Build the coordinates of the spec's dimensions."""
        return {
            "node": self.cohort.connectomes.nodes,
            "block": partition.names,
            "pair": partition.pair_names,
            "term": self.design.terms,
            "regressor": range(self.design.nuisance_count),
        }

    def run_inference(self, sampling: Sampling | None, run: Run) -> InferenceResult:
        """Fit the model: by MCMC, or at the mode of the variances if `sampling` is None."""
        edges, design = self.edges, self.design
        partition = self.find_partition(run)
        blocks = self.summarize_blocks(partition)
        coords = self.build_coords(partition)
        if sampling is None:
            draws = draw_at_mode(design, blocks, coords, run)
        else:
            draws = sample_posterior(
                edges,
                design,
                blocks,
                partition.labels,
                coords,
                self.sample_partition,
                sampling,
                run,
            )
        # The tests use the searched partition: unlike a sampled one, it ignores the exposure.
        p_value, time_p_value = self._compute_p_values(partition, run)
        if self.sample_partition:
            labels = find_modal_labels(draws.variables["labels"].to_numpy())
            partition = replace(partition, labels=labels)
            blocks = blocks.with_labels(edges, labels)
        summary = summarize_posterior(design, self.scaler, blocks, draws.variables)
        predictive_result = None
        if sampling is not None:
            predictive_result = self._compute_predictive(partition, blocks, draws.variables, run)
        return InferenceResult(
            partition, blocks, draws, summary, p_value, time_p_value, predictive_result
        )

    def scan_genotypes(self, genotypes: Genotypes, run: Run) -> pd.DataFrame:
        """Test every variant, and build the table that `BLNR.scan` documents."""
        partition = self.find_partition(run)
        reader = SubsetReader(genotypes.reader, sample_indices=self.cohort.genotype_rows)
        scan = self._test_variants(self._fit_null_model(partition), reader, run)
        table = build_variant_table(genotypes.variants, scan.mean_dosages, scan.call_counts).assign(
            p_value=scan.scores.p_values,
            log10_bayes_factor=scan.scores.log_bayes_factors / np.log(10),
        )
        best_pairs = partition.pairs.convert_dtypes().reindex(scan.scores.best_pair_indices)
        table = table.join(best_pairs.set_axis(table.index))
        node_blocks = partition.names[partition.labels].tolist()
        table.attrs = {
            "seed": run.seed,
            "partition": dict(zip(self.cohort.connectomes.nodes, node_blocks, strict=True)),
        }
        return table

    @property
    def _scaling(self) -> Scaling:
        if self.published:
            return "none"
        # With a scale per pair, a sampled partition's posterior would depend on the blocks' order.
        return "common" if self.sample_partition else "per_pair"

    def _compute_predictive(
        self, partition: Partition, blocks: BlockStatistics, variables: xr.Dataset, run: Run
    ) -> PredictiveResult:
        design = self.design
        parameters = predictive.stack_parameters(design, variables)
        labels = variables["labels"].to_numpy() if self.sample_partition else partition.labels
        log_likelihood = predictive.compute_pointwise_log_likelihood(
            self.edges, design, blocks, labels.reshape(-1, partition.labels.size), parameters
        )
        intercept_count = 0 if self.published else np.count_nonzero(self.edges.variance)
        bic = compute_bic(
            design, blocks, partition.labels, fit_laplace_approximation(design, blocks)
        )
        return PredictiveResult(
            log_likelihood.reshape(variables.sizes["chain"], variables.sizes["draw"], -1),
            predictive.draw_posterior_predictive(design, blocks, parameters, run),
            float(bic + np.log(design.time.size) * intercept_count),
        )

    def _compute_p_values(
        self, partition: Partition, run: Run
    ) -> tuple[float | None, float | None]:
        """Return the p-values of the exposure and of time."""
        null_model = self._fit_null_model(partition)
        p_value = None
        if self.cohort.exposure is not None:
            reader = ArrayReader(self.cohort.exposure[None, self.design.subject_starts[:-1]])
            p_value = float(
                self._test_variants(null_model, reader, run.without_cluster).scores.p_values[0]
            )
        return p_value, compute_time_p_value(null_model)

    def _fit_null_model(self, partition: Partition) -> NullModel:
        """Fit the model without an exposure. It is standardized even if `published` is set."""
        edges, priors = self.edges, self.design.priors
        if self.published:
            edges = EdgeData.from_weights(edges.values, edges.rows, published=False)
            priors = Priors()
        scaler = fit_design_scaler(self.cohort, exposure=None, published=False)
        design = build_design(self.cohort, scaler, priors, heredity=False, published=False)
        blocks = BlockStatistics.from_edges(
            edges, partition.labels, partition.block_count, "per_pair"
        )
        return fit_null_model(design, blocks)

    def _test_variants(
        self, null_model: NullModel, reader: GenotypeReader, run: Run
    ) -> CalibratedScan:
        """Test the variants of `reader`, adjusted for each subject's mean covariates."""
        covariates = pd.DataFrame(null_model.design.x[:, : self.cohort.design.shape[1]])
        subject_means = covariates.groupby(self.design.subject_indices).mean().to_numpy()
        basis = compute_orthonormal_basis(subject_means, normalize=False)
        return scan_variants(null_model, GenotypeOperator(reader, basis), run)
