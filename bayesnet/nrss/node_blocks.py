"""The partition of the nodes whose block pairs the scan tests."""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.stats.graphs import convert_to_matrices

MAX_ATLAS_NETWORKS = 50  # a finer labeling names regions rather than systems
MAX_CLUSTERS = 12


def has_atlas_blocks(networks: pd.Series | None) -> bool:
    """Whether an atlas's `network` column defines between 2 and `MAX_ATLAS_NETWORKS` blocks."""
    return networks is not None and 2 <= networks.nunique() <= MAX_ATLAS_NETWORKS


def assign_node_blocks(networks: pd.Series | None, mean_edges: Float64Array) -> IndexArray:
    """Number each node's block from 0: by atlas network, or else by clustering.

    Args:
        networks: The atlas network of each node. Nodes without one form a single block.
        mean_edges: The mean connectome, shape (edge_count,). Ward's method clusters its rows into
            about sqrt(node_count) blocks, using ranks so that units do not matter.
    """
    if networks is not None and has_atlas_blocks(networks):
        return pd.factorize(networks.fillna(""))[0]
    rounded = np.round(mean_edges / (np.abs(mean_edges).max() or 1), 9)
    profiles = convert_to_matrices(pd.Series(rounded).rank(pct=True).to_numpy())
    np.fill_diagonal(profiles, profiles.max(axis=1))
    cluster_count = min(round(len(profiles) ** 0.5), MAX_CLUSTERS)
    profiles -= profiles.mean(axis=1, keepdims=True)
    squares = np.einsum("vw,vw->v", profiles, profiles)
    distances = np.sqrt((squares[:, None] + squares - 2 * profiles @ profiles.T).clip(0))
    tree = linkage(distances[np.triu_indices(len(profiles), 1)], "ward")
    return pd.factorize(fcluster(tree, cluster_count, "maxclust"))[0]
