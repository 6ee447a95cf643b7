"""The spec's log density in the selected node weights, with its gradient, compiled only once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.inference.posterior.sufficient_statistics import SufficientStatistics
from bayesnet.nrss.inference.state import MapEstimate
from bayesnet.runtime.jit import compile_kernel

type UnsignedArray = NDArray[np.uint32]  # loops need no check for a negative index


class DensityConstants(NamedTuple):
    """The arrays of the log density. Members and entries are those of `TermEntries`, by edge."""

    mode: Float64Array  # per member
    rates: Float64Array  # per member: of its Laplace prior, given f and g
    edge_offsets: UnsignedArray  # each edge's first entry
    loci: UnsignedArray  # per entry
    members: UnsignedArray  # 2 × entries
    coefficients: Float64Array  # 2 × entries: the score and the root of the information
    gram: Float64Array
    # Members × coordinates in compressed rows: the deviation from the mode per unit of each.
    axis_offsets: UnsignedArray
    first_columns: UnsignedArray  # per row; its other columns follow consecutively
    axis_values: Float64Array


def build_constants(
    config: SearchConfig,
    estimate: MapEstimate,
    data: SufficientStatistics,
    axes: csr_array,
    is_sampled: BoolArray,
) -> DensityConstants:
    """Collect the arrays that `compute_log_density` reads.

    Args:
        config: The priors and search settings.
        estimate: The posterior mode.
        data: The sufficient statistics at the mode.
        axes: The deviation from the mode per coordinate, shape (member_count, coordinate_count).
        is_sampled: Shape (locus_count,). The other loci are fixed at the mode.
    """
    active_set = estimate.active_set
    is_member = active_set.u != 0
    term_loci = active_set.loci.term_loci
    entries = data.entries.select_rows(is_sampled[term_loci[data.entries.terms]])
    entries = entries.select_rows(np.argsort(entries.edges, kind="stable"))
    loci = term_loci[entries.terms]
    edges = entries.edges
    constants = DensityConstants(
        mode=active_set.u[is_member],
        rates=config.priors.lambda_h / estimate.prior_scale[is_member],
        edge_offsets=np.r_[np.unique(edges, return_index=True)[1], edges.size].astype(np.uint32),
        loci=loci.astype(np.uint32),
        members=np.array([entries.first_members, entries.second_members], np.uint32),
        coefficients=entries.couplings
        * [data.scores[loci, edges], data.root_information[loci, edges]],
        gram=data.gram,
        axis_offsets=axes.indptr.astype(np.uint32),
        first_columns=np.append(axes.indices, 0)[axes.indptr[:-1]].astype(np.uint32),
        axis_values=axes.data,
    )
    return DensityConstants._make(np.array(values, order="C") for values in constants)


@compile_kernel(error_model="numpy", fastmath={"reassoc", "contract"})
def compute_log_density(
    point: Float64Array, constants: DensityConstants
) -> tuple[float, Float64Array]:
    """Compute the log density, up to a constant, and its gradient.

    Args:
        point: The coordinates, shape (coordinate_count,).
        constants: The result of `build_constants`.

    Returns:
        The log density, and its gradient with respect to `point`.
    """
    u = constants.mode.copy()
    gradient = np.zeros(point.size)
    for m in range(u.size):
        axis = constants.axis_values[constants.axis_offsets[m] : constants.axis_offsets[m + 1]]
        coordinates = point[constants.first_columns[m] :]
        deviation = 0.0
        for k in range(axis.size):
            deviation += axis[k] * coordinates[k]
        u[m] += deviation
    total = -np.sum(constants.rates * np.abs(u))
    u_gradient = -constants.rates * np.sign(u)

    scores = constants.coefficients[0]
    root_information = constants.coefficients[1]
    shifts = np.empty(constants.loci.size)
    for t in range(shifts.size):
        v = constants.members[0, t]
        w = constants.members[1, t]
        change = u[v] * u[w] - constants.mode[v] * constants.mode[w]
        total += scores[t] * change
        shifts[t] = change * root_information[t]
    for e in range(constants.edge_offsets.size - 1):
        for t in range(constants.edge_offsets[e], constants.edge_offsets[e + 1]):
            product = 0.0
            locus = constants.loci[t]
            for other in range(constants.edge_offsets[e], constants.edge_offsets[e + 1]):
                product += constants.gram[locus, constants.loci[other]] * shifts[other]
            total -= product * shifts[t] / 2
            v = constants.members[0, t]
            w = constants.members[1, t]
            derivative = scores[t] - product * root_information[t]
            u_gradient[v] += derivative * u[w]
            u_gradient[w] += derivative * u[v]

    for m in range(u.size):
        axis = constants.axis_values[constants.axis_offsets[m] : constants.axis_offsets[m + 1]]
        out = gradient[constants.first_columns[m] :]
        derivative = u_gradient[m]
        for k in range(axis.size):
            out[k] += axis[k] * derivative
    return total, gradient
