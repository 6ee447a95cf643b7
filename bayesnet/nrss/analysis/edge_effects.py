"""The effects, sub-networks and predictions that a fit's parameters imply."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array
from bayesnet.nrss.inference.parameters import FittedTerms, ModelParameters, scale_dosages
from bayesnet.nrss.inference.term_products import compute_couplings
from bayesnet.nrss.shapes import find_dominant_shape
from bayesnet.stats.graphs import convert_to_matrices, get_edge_endpoints

MAIN_NODE_COUNT = 5  # per locus, in the summary
DOMINANT_FRACTION = 0.8  # of the summed absolute effect, for a locus to have one direction
SIDE_NAMES = np.array(["both", "u", "v"])  # indexed by side


class LabeledEffect(NamedTuple):
    """A predictor's effect, with the labels of its figure."""

    matrix: pd.DataFrame  # nodes × nodes
    name: str
    axis_label: str


class EffectDescription(NamedTuple):
    """The columns of the table of loci that describe the estimated matrix."""

    shape: str
    n_nodes: int
    direction: str
    main_nodes: str


def compute_linear_predictor(
    parameters: ModelParameters, design: Float64Array, dosages: NDArray
) -> Float64Array:
    """Predict the edges on the link's scale.

    Args:
        parameters: The fitted parameters.
        design: Shape (subject_count, column_count), with the intercept first. Omitted ancestry
            components are set to their mean.
        dosages: The dosages of each term's SNP, shape (term_count, subject_count).

    Returns:
        Shape (subject_count, edge_count).
    """
    terms = parameters.terms
    intercepts = parameters.intercepts
    x = scale_dosages(dosages, terms.dosage_mean, terms.dosage_sd)
    rows, first_terms = np.unique(terms.snp_rows, return_index=True)
    effects = [terms.sum_terms(terms.find_terms(row)) for row in rows]
    eta = intercepts + design[:, 1:] @ parameters.covariate_coefficients[: design.shape[1] - 1]
    return eta + x[:, first_terms] @ np.reshape(effects, (rows.size, intercepts.size))


def describe_effect(
    parameters: ModelParameters, snp_row: int, effects: Float64Array
) -> EffectDescription:
    """Describe the SNP in `snp_row`, whose effect on each edge is `effects`."""
    terms = parameters.terms
    indices = parameters.terms.find_terms(snp_row)
    scale = np.where(parameters.noise_scale > 0, parameters.noise_scale, np.inf)
    shape = find_dominant_shape(
        terms.shapes[indices], lambda mask: terms.sum_terms(indices[mask]) / scale
    )
    positive_fraction = effects.clip(0).sum() / np.abs(effects).sum()
    direction = "raises" if positive_fraction > 0.5 else "lowers"
    if max(positive_fraction, 1 - positive_fraction) <= DOMINANT_FRACTION:
        direction = "mixed"
    strengths = np.abs(convert_to_matrices(effects)).sum(axis=1)
    node_count = int(np.count_nonzero(strengths))
    main_nodes = np.argsort(-strengths, kind="stable")[: min(node_count, MAIN_NODE_COUNT)]
    return EffectDescription(shape, node_count, direction, ", ".join(parameters.nodes[main_nodes]))


def build_subnetwork_table(terms: FittedTerms, snps: pd.Index, nodes: pd.Index) -> pd.DataFrame:
    """Return `NRSSFit.subnetworks`, given the names of all `snps` and `nodes`."""
    rows = terms.snp_rows
    u = terms.u
    side = terms.side
    # Negating one side of a term negates it, and negating both changes nothing.
    u_signs, v_signs = (
        np.where(np.sum(u * is_member, axis=1, keepdims=True) < 0, -1, 1)
        for is_member in (side >= 0, side <= 0)
    )
    orientation = np.where(side >= 0, u_signs, v_signs)
    term, node = np.nonzero(u)
    table = {
        "snp": snps[rows[term]],
        "clique": (pd.Series(rows).groupby(rows).cumcount().to_numpy() + 1)[term],
        "shape": terms.shapes[term],
        "sign": (terms.sign * (u_signs * v_signs)[:, 0])[term].astype(int),
        "node": nodes[node],
        "side": SIDE_NAMES[side[term, node]],
        "u": (u * orientation)[term, node],
        "z": (terms.node_z * orientation)[term, node],
    }
    return pd.DataFrame(table)


def compute_edge_scores(terms: FittedTerms, snp_row: int) -> Float64Array:
    """Return each edge's smaller absolute node z-score, in the SNP's term where it is largest."""
    indices = terms.find_terms(snp_row)
    first, second = get_edge_endpoints(terms.u.shape[1])
    z = np.abs(terms.node_z[indices])
    is_possible = compute_couplings(terms.side[indices]) > 0
    return (np.minimum(z[:, first], z[:, second]) * is_possible).max(axis=0, initial=0)
