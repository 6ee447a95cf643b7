"""The scan's channels, and the layout of the features from which they are computed.

A channel is one test statistic, directed at one shape of effect.
"""

from typing import NamedTuple

from bayesnet.array_types import Float32Array

# Channel indices. The first five need only the fixed patterns, and the rest need every edge.
NODE, NODE_SUM, BLOCK, GLOBAL, FACTOR_SUM = range(5)
UNWHITENED_SUM, WHITENED_SUM, COMBINED_SUM, EDGE, ROW_SUM = range(5, 10)
FIRST_BICLIQUE = 10
BICLIQUE_SIZES = (8, 20)
FIRST_CLIQUE = 12
CLIQUE_SIZES = (5, 10, 20, 60)
EIGENVECTOR = 16
UNIFORM_CLIQUE = 17
CHANNEL_COUNT = 18
UNIFORM_CLIQUE_SIZES = (30, 20, 14, 10, 10)  # by iteration
ALL_CHANNELS = -1


class FeatureLayout(NamedTuple):
    """The meaning of the columns of the two feature matrices.

    Linear features are the covariates, the patterns and the whitened edges. Variance features are
    a constant, the squared patterns, and then either the squared edges, or each node's mean square
    and the centered covariates. Patterns are the principal components, the nodes, the block pairs
    and the global sum.
    """

    node_count: int
    covariate_count: int
    factor_count: int  # the components above the noise edge
    block_pair_count: int
    # Per edge, if the variance features have the squared edges, and otherwise empty: the part of
    # its variance ratio that a unit of its squared score explains.
    effect_variances: Float32Array
    node_sum_weight: float  # gives the node sum the null variance of the whitened sum
    clipped_variances: Float32Array  # per component: the variance that whitening removed
    variance_slopes: Float32Array  # centered covariates × edges: slopes of the relative variance
