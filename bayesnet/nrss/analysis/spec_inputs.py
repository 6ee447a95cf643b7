"""The inputs of the PyMC spec: a fit's terms, or one term for every SNP."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesnet.array_types import BoolArray
from bayesnet.data.cohort.cross_sectional import CrossSectionalCohort
from bayesnet.errors import InputError
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import CanonicalOrder, EdgeData
from bayesnet.nrss.inference.em.gaussian import initialize_estimate
from bayesnet.nrss.inference.em.noise import initialize_noise, update_noise
from bayesnet.nrss.inference.parameters import ModelParameters, build_parameters, scale_dosages
from bayesnet.nrss.inference.state import ActiveSet
from bayesnet.nrss.schema import build_term_names
from bayesnet.nrss.spec import SpecData
from bayesnet.stats.graphs import get_edge_endpoints

MAX_SPEC_COEFFICIENTS = 50_000_000  # SNPs × edges, which one evaluation of the spec stores


def check_spec_size(edge_data: EdgeData) -> None:
    """Reject a spec of every SNP that would be too large to evaluate."""
    snp_count = edge_data.predictors.variant_count
    edge_count = edge_data.is_nonconstant.size
    if snp_count * edge_count > MAX_SPEC_COEFFICIENTS:
        raise InputError(
            f"A spec with all {snp_count:,} SNPs and {edge_count:,} edges is too large. Fit first "
            "and call to_pymc(fit), or give the genotypes of one locus."
        )


def build_unselected_parameters(
    cohort: CrossSectionalCohort, edge_data: EdgeData, order: CanonicalOrder, config: SearchConfig
) -> ModelParameters:
    """Build the spec's constants, with one zero term for every SNP that varies.

    Args:
        cohort: The analyzed subjects and their data.
        edge_data: The edges and predictors, in canonical order.
        order: The canonical order of `edge_data`.
        config: The priors and search settings.
    """
    block = edge_data.predictors.read_dense_block(np.arange(edge_data.predictors.variant_count))
    snps = np.flatnonzero(block.norms > 0)
    x = block.x[snps] * edge_data.get_predictor_norms(block)[snps, None]
    u = np.zeros((snps.size, edge_data.node_count))
    signs = np.ones(snps.size)
    active_set = ActiveSet(snps, x, signs, u, u.astype(np.int8), u == 0, signs == 0)
    noise = initialize_noise(edge_data, config)
    _, noise = update_noise(edge_data, config, ActiveSet.create_empty(edge_data), noise)
    estimate = initialize_estimate(edge_data, config, active_set, noise)
    return build_parameters(cohort, edge_data, order, replace(estimate, outcome=edge_data.outcome))


def check_fit_matches(
    cohort: CrossSectionalCohort, snps: pd.Index, parameters: ModelParameters
) -> None:
    """Reject a fit of another study, given its `snps` and its `parameters`."""
    model_snps = cohort.genotypes.variants.index
    if not snps.equals(model_snps):
        raise InputError(
            f"`fit` has {len(snps):,} SNPs or exposures, and this model has {len(model_snps):,}; "
            "their names and order must match."
        )
    model_nodes = cohort.connectomes.nodes
    if list(parameters.nodes) != list(model_nodes):
        raise InputError(
            f"`fit` has {len(parameters.nodes):,} nodes, and this model has {len(model_nodes):,}; "
            "their names and order must match."
        )
    if parameters.subject_scale.size != len(cohort.ids):
        raise InputError(
            f"`fit` has {parameters.subject_scale.size:,} subjects, and this model has "
            f"{len(cohort.ids):,}; the subjects must match."
        )


def build_spec_data(
    cohort: CrossSectionalCohort,
    network: BoolArray,
    parameters: ModelParameters,
    family: str,
    has_fixed_shapes: bool,
) -> SpecData:
    """Arrange the spec's inputs.

    Args:
        cohort: The analyzed subjects and their data.
        network: The prior's adjacency matrix in the input's order, shape (node_count, node_count).
        parameters: Supplies the constants.
        family: The likelihood family of the edges.
        has_fixed_shapes: If false, the terms' signs and second vectors are left to their priors.
    """
    terms = parameters.terms
    nodes = parameters.nodes
    is_nonconstant = parameters.noise_scale > 0
    first, second = (
        nodes[endpoints[is_nonconstant]] for endpoints in get_edge_endpoints(len(nodes))
    )
    dosages = cohort.genotypes.read(terms.snp_rows, cohort.genotype_rows)
    dispersion = parameters.dispersion if family == "negative-binomial" else None
    coords = {
        "person": cohort.ids,
        "node": nodes,
        "edge": first + " - " + second,
        "covariate": pd.Index(cohort.covariates),
        "factor": pd.RangeIndex(len(parameters.loadings)),
        "effect": build_term_names(cohort.genotypes.variants.index[terms.snp_rows]),
        "snp_set": pd.RangeIndex(parameters.snp_sets.size),
    }
    return SpecData(
        coords=coords,
        edges=cohort.connectomes.edges[cohort.scan_rows][:, is_nonconstant].astype(np.float64),
        is_nonconstant=is_nonconstant,
        covariates=cohort.design[:, 1:],
        x=scale_dosages(dosages, terms.dosage_mean, terms.dosage_sd),
        set_indices=parameters.set_indices,
        sign=terms.sign if has_fixed_shapes else None,
        side=terms.side if has_fixed_shapes else None,
        network=network,
        subject_scale=parameters.subject_scale,
        noise_scale=parameters.noise_scale[is_nonconstant],
        effect_scale=terms.effect_scale[is_nonconstant],
        loadings=parameters.loadings[:, is_nonconstant],
        family=family,
        dispersion=None if dispersion is None else dispersion[is_nonconstant],
    )
