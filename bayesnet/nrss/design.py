"""Conversion of a cohort to the arrays on which the NRSS engine works."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.data.cohort.assembly import MIN_DEGREES_OF_FREEDOM
from bayesnet.data.cohort.cross_sectional import CrossSectionalCohort
from bayesnet.data.connectomes import Connectomes
from bayesnet.data.transforms import validate_edge_weights
from bayesnet.errors import InputError
from bayesnet.genetics.operator import GenotypeBlock, GenotypeOperator
from bayesnet.genetics.reader import ArrayReader, GenotypeReader, SubsetReader
from bayesnet.nrss.config import ModelVariant
from bayesnet.nrss.node_blocks import assign_node_blocks, has_atlas_blocks
from bayesnet.nrss.priors import PREDICTOR_SD
from bayesnet.runtime.memmap import make_row_batches
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.glm import EdgeGlm
from bayesnet.stats.graphs import convert_to_edges, convert_to_matrices, get_edge_index_matrix
from bayesnet.stats.missing_patterns import MissingPatterns
from bayesnet.stats.projection import (
    compute_design_basis,
    compute_weighted_basis,
    residualize_in_place,
)
from bayesnet.stats.relatedness import Relatedness
from bayesnet.stats.robust import estimate_subject_weights

MAX_EDGES_FOR_WEIGHTS = 2048  # evenly spaced edges from which subjects' noise scales are estimated
MAX_CACHED_DOSAGES = 4_000_000  # a smaller panel is read only once
MIN_PREDICTORS_FOR_KINSHIP = 16  # fewer cannot show which families are exchangeable
OUTLYING_SCALE = 3.0  # times the median subject's noise scale


@dataclass(frozen=True)
class EdgeData:
    """A study as arrays, in canonical order.

    Each subject's row of the edges, predictors and covariates is multiplied by their weight. The
    covariates are then projected out, which gives the mode under their flat prior.
    """

    edges: Float64Array  # subjects × edges, in the input's units and in Fortran order
    is_nonconstant: BoolArray  # per edge; constant edges are excluded from the likelihood
    missing: MissingPatterns
    observed_counts: IndexArray  # per non-constant edge
    edge_degrees_of_freedom: IndexArray  # per non-constant edge, after the covariates
    subject_weights: Float64Array  # the reciprocal of each subject's noise scale
    covariate_basis: Float64Array  # unweighted and orthonormal, with the intercept first
    predictors: GenotypeOperator
    has_standardized_predictors: bool  # whether the model's x has unit variance, or is a dosage
    network: BoolArray  # nodes × nodes
    node_blocks: IndexArray  # per node: its atlas network or cluster
    has_atlas_blocks: bool
    relatedness: Relatedness
    outcome: EdgeGlm | None  # the covariates-only GLM; `edges` are then its Pearson residuals

    @property
    def subject_count(self) -> int:
        """The number of analyzed subjects."""
        return self.edges.shape[0]

    @property
    def node_count(self) -> int:
        """The number of nodes."""
        return self.network.shape[0]

    @property
    def edge_count(self) -> int:
        """The number of non-constant edges."""
        return int(self.is_nonconstant.sum())

    @property
    def degrees_of_freedom(self) -> int:
        """The residual degrees of freedom of an edge without missing values."""
        return self.subject_count - self.predictors.basis.shape[1]

    def get_predictor_norms(self, block: GenotypeBlock) -> Float64Array:
        """Return the norm of the model's x for each SNP of `block`."""
        if self.has_standardized_predictors:
            return np.full(block.norms.size, self.subject_count**0.5)
        return block.norms

    def compute_dosage_sd(self, snps: IndexArray) -> Float64Array:
        """Return the dosage per unit of the model's x, for each of `snps`."""
        block = self.predictors.read_dense_block(snps)
        return block.norms / self.get_predictor_norms(block)


@dataclass(frozen=True)
class CanonicalOrder:
    """The engine's order of subjects, nodes and edges, as indices into the input's order.

    It is derived from the edge weights, so the permutations, the EM sweeps and every borderline
    decision are independent of how the input was sorted.
    """

    subjects: IndexArray  # shape (subject_count,)
    nodes: IndexArray  # shape (node_count,)
    edges: NDArray[np.uint32]  # shape (edge_count,)

    @classmethod
    def from_cohort(cls, cohort: CrossSectionalCohort) -> Self:
        """Sort the nodes of `cohort` by edge variance, and its subjects by weighted edge sum."""

        def sort_indices(values: NDArray, labels: pd.Index) -> IndexArray:
            rounded = np.round(values / (np.abs(values).max() or 1), 10)
            return np.lexsort((labels.to_numpy(str), rounded))

        names = cohort.connectomes.nodes
        edges = cohort.connectomes.edges

        def compute_moments(columns: slice) -> tuple[Float64Array, Float64Array]:
            values = np.nan_to_num(edges[cohort.scan_rows, columns].astype(np.float64), copy=False)
            variance = values.var(axis=0)
            return variance, values @ variance

        batches = make_row_batches(edges.shape[1], len(cohort.ids))
        variances, sizes = zip(*map_in_threads(compute_moments, batches), strict=True)
        nodes = sort_indices(convert_to_matrices(np.concatenate(variances)).sum(axis=1), names)
        edge_indices = get_edge_index_matrix(len(names))[np.ix_(nodes, nodes)]
        return cls(
            sort_indices(np.sum(sizes, axis=0), cohort.ids), nodes, convert_to_edges(edge_indices)
        )

    def restore_matrix(self, matrix: NDArray) -> NDArray:
        """Return a nodes × nodes `matrix` in the input's order."""
        inverse_permutation = np.argsort(self.nodes)
        return matrix[np.ix_(inverse_permutation, inverse_permutation)]

    def read_edges(self, cohort: CrossSectionalCohort) -> Float64Array:
        """Return subjects × edges in this order, with each edge's subjects contiguous."""
        edges = np.empty((self.subjects.size, self.edges.size), order="F")

        def fill_rows(rows: slice) -> None:
            scans = cohort.connectomes.edges[cohort.scan_rows[self.subjects[rows]]]
            edges[rows] = scans.take(self.edges, axis=1)

        list(map_in_threads(fill_rows, make_row_batches(*edges.shape)))
        return edges


def build_relatedness(
    cohort: CrossSectionalCohort,
    rows: IndexArray,
    predictors: GenotypeOperator,
    basis: Float64Array,
) -> Relatedness:
    """Group the families into exchangeable classes, by their kinship if there is a SNP panel.

    Args:
        cohort: The analyzed subjects and their data.
        rows: The indices in `cohort` of the subjects of `predictors`.
        predictors: The SNPs or exposures.
        basis: The orthonormal covariate basis, shape (subject_count, column_count).
    """
    has_panel = (
        cohort.exposure_levels is None and predictors.variant_count >= MIN_PREDICTORS_FOR_KINSHIP
    )
    return Relatedness.from_families(
        cohort.families[rows], basis, predictors.read_spaced_block().x if has_panel else None
    )


def build_edge_data(
    cohort: CrossSectionalCohort, network: BoolArray | None, family: str, variant: ModelVariant
) -> tuple[EdgeData, CanonicalOrder]:
    """Sort and weight the cohort, and project out its covariates.

    Args:
        cohort: The subjects, with their relatives and ancestry.
        network: The prior's adjacency matrix, shape (node_count, node_count), or None for the
            paper's rule: the edges that are present in all scans.
        family: The likelihood family of the edges.
        variant: Whether subjects are weighted and predictors are standardized.

    Returns:
        The engine's arrays, and their order.
    """
    order = CanonicalOrder.from_cohort(cohort)
    edges = order.read_edges(cohort)
    if network is None:
        network = convert_to_matrices(np.all(edges != 0, axis=0))
    else:
        network = network[np.ix_(order.nodes, order.nodes)]

    covariate_basis = basis = compute_design_basis(cohort.design[order.subjects])
    is_missing = np.isnan(edges)
    is_constant = ~(np.fmax.reduce(edges) > np.fmin.reduce(edges))
    observed_counts = np.sum(~is_missing, axis=0)
    weights = np.ones(len(edges))
    outcome = None
    if family != "gaussian":
        outcome = EdgeGlm.from_edges(family, edges, basis, PREDICTOR_SD)
    elif variant.estimates_subject_scales and not is_constant.all():
        sampled = np.flatnonzero(~is_constant)
        sampled = sampled[:: math.ceil(sampled.size / MAX_EDGES_FOR_WEIGHTS)]
        weights = estimate_subject_weights(edges[:, sampled], basis)
        basis = compute_weighted_basis(basis, weights)
    edges[is_missing] = 0
    mean_edges = weights**2 @ edges / observed_counts.clip(1)
    if outcome is not None:
        edges, link_scale = outcome.compute_pearson_residuals()
        edges[:, is_constant] = 0
    edges *= weights[:, None]

    missing = MissingPatterns.from_mask(is_missing, basis)
    residual_squares, degrees_of_freedom, is_nonconstant = _residualize_edges(
        edges, missing, observed_counts, cohort.connectomes.edges.dtype
    )
    edges = np.asfortranarray(edges)
    if outcome is not None:  # an edge that the covariates separate must not appear noise-free
        edges *= link_scale / np.sqrt(residual_squares / observed_counts.clip(1)).clip(1e-12, 1)

    predictors = _build_predictors(cohort, order.subjects, basis, weights)
    atlas = cohort.connectomes.atlas
    networks = None if atlas is None else atlas["network"].iloc[order.nodes]
    edge_data = EdgeData(
        edges=edges,
        is_nonconstant=is_nonconstant,
        missing=missing,
        observed_counts=observed_counts[is_nonconstant],
        edge_degrees_of_freedom=degrees_of_freedom[is_nonconstant],
        subject_weights=weights,
        covariate_basis=covariate_basis,
        predictors=predictors,
        has_standardized_predictors=variant.standardizes_predictors,
        network=network,
        node_blocks=assign_node_blocks(networks, mean_edges),
        has_atlas_blocks=has_atlas_blocks(networks),
        relatedness=build_relatedness(cohort, order.subjects, predictors, basis),
        outcome=outcome,
    )
    return edge_data, order


def _residualize_edges(
    edges: Float64Array,
    missing: MissingPatterns,
    observed_counts: IndexArray,
    input_dtype: np.dtype,
) -> tuple[Float64Array, IndexArray, BoolArray]:
    """Project the covariates out of `edges` in place, and set the constant edges to 0.

    Returns:
        Per edge: the residual sum of squares, its degrees of freedom, and whether the edge varies
        by more than the rounding error of `input_dtype` among enough subjects.
    """
    total_squares = np.einsum("ie,ie->e", edges, edges)
    missing.residualize_in_place(residualize_in_place(edges, missing.basis))
    residual_squares = np.einsum("ie,ie->e", edges, edges)
    ranks = np.full(total_squares.size, missing.basis.shape[1])
    ranks[missing.edges] = missing.ranks
    rounding = (10 * np.finfo(input_dtype).eps) ** 2 + 1e-24
    is_nonconstant = residual_squares > rounding * total_squares
    is_nonconstant &= observed_counts - ranks >= MIN_DEGREES_OF_FREEDOM
    if not is_nonconstant.any():
        raise InputError(
            "No edge differs between subjects after adjusting for the covariates. Check the files."
        )
    edges[:, ~is_nonconstant] = 0
    return residual_squares, observed_counts - ranks, is_nonconstant


def _build_predictors(
    cohort: CrossSectionalCohort, subjects: IndexArray, basis: Float64Array, weights: Float64Array
) -> GenotypeOperator:
    rows = cohort.genotype_rows[subjects]
    reader: GenotypeReader = SubsetReader(cohort.genotypes.reader, sample_indices=rows)
    if reader.shape[0] * rows.size <= MAX_CACHED_DOSAGES:
        reader = ArrayReader.from_reader(reader)
    return GenotypeOperator(reader, basis, weights)


def check_edges(scans: Connectomes, family: str) -> None:
    """Raise `InputError` if `scans` has an edge weight outside the support of `family`."""
    if family == "gaussian":
        return
    if family == "binomial":
        requirement = "must be 0 or 1. Set transform='binary'"
    else:
        requirement = (
            "must be non-negative integers. For other weights, use transform='log1p' and no family"
        )

    def is_invalid(weights: NDArray) -> BoolArray:
        return (weights % 1 > 0) | (weights < 0) | ((weights > 1) & (family == "binomial"))

    validate_edge_weights(
        is_invalid, scans.edges, scans.subjects, scans.nodes, f"{family} edges {requirement}"
    )
