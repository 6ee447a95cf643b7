"""Small longitudinal studies for the BLNR tests."""

import numpy as np

import bayesnet as bn
from bayesnet.blnr.simulate import simulate_study


def make_unbalanced_study(
    seed=0,
    subject_count=30,
    node_count=8,
    block_count=2,
    times=(0, 1, 2),
    noise_sd=2.0,
    has_missing_edges=True,
):
    """Simulate missed visits, irregular times, siblings, a covariate and missing edges.

    Returns:
        The connectomes, a table with one row per scan, and the true partition.
    """
    rng = np.random.default_rng(seed)
    truth = simulate_study(
        n_people=subject_count,
        n_nodes=node_count,
        n_blocks=block_count,
        times=times,
        noise_sd=noise_sd,
        edge_means_sd=1,
        seed=seed,
    )
    subject_indices = truth.data.subject.factorize()[0]
    data = truth.data.assign(
        time=truth.data.time + rng.normal(0, 0.2, subject_indices.size),
        family=np.minimum(subject_indices, subject_indices // 3 + subject_count // 3) + 1,
        motion=rng.normal(size=subject_indices.size),
    )
    edges = (
        truth.connectomes.edges
        + rng.normal(size=subject_count + 1)[data.family, None]
        + 0.3 * data[["snp"]].to_numpy()
    )
    if has_missing_edges:
        edges[rng.random(edges.shape) < 0.15] = np.nan
        edges[1, :-1] = np.nan
        edges[:, 2] = 1.0
    keep_mask = (data.visit == 1) | (rng.random(subject_indices.size) < 0.8)
    connectomes = bn.Connectomes.from_edges(
        edges[keep_mask], subjects=data.subject[keep_mask], visits=data.visit[keep_mask]
    )
    return connectomes, data[keep_mask], truth.partition


FULL_MODEL_OPTIONS = {
    "exposure": "snp",
    "time": "time",
    "covariates": "motion",
    "relatives": "family",
}
