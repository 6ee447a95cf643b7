"""The simulation study of the BLNR paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.blnr.design.blocks import compute_edge_pairs
from bayesnet.data.connectomes import Connectomes

EFFECT_SIZE = 0.15
RANDOM_EFFECT_COVARIANCE = np.array([[1, 0.3], [0.3, 1]])


@dataclass(frozen=True)
class SimulatedStudy:
    """Simulated data and their true parameters.

    Attributes:
        connectomes: One network per scan.
        data: One row per scan, with the columns `subject, visit, time, snp`.
        partition: Each node's block, numbered from 1.
        effects: The columns `block_a, block_b, term, effect`, at time 0 and dosage 0.
    """

    connectomes: Connectomes
    data: pd.DataFrame
    partition: pd.Series
    effects: pd.DataFrame

    def attach_true_effects(self, partition: pd.Series, effects: pd.DataFrame) -> pd.DataFrame:
        """Add the column `truth` to a fit's `effects`.

        Each block of the fit's `partition` is matched to the true block that it overlaps most.
        """
        true_blocks = pd.crosstab(partition, self.partition).idxmax(axis=1)
        true_pairs = np.sort(
            [true_blocks[effects[name]].to_numpy() for name in ("block_a", "block_b")], axis=0
        )
        truth = self.effects.set_index(["block_a", "block_b", "term"])["effect"]
        keys = zip(*true_pairs, effects["term"], strict=True)
        return effects.assign(truth=truth.reindex(keys).to_numpy())


def simulate_study(
    *,
    n_people: int = 500,
    n_nodes: int = 100,
    n_blocks: int = 5,
    times: Sequence[float] = (1, 2, 3),
    zero_fraction: float = 0.5,
    noise_sd: float = 3.0,
    edge_means_sd: float = 0.0,
    seed: int | None = None,
) -> SimulatedStudy:
    """Simulate equally probable blocks and genotypes, and effects of size EFFECT_SIZE.

    The paper's "variances" of 3 and 10 are read as SDs, as its table of errors implies. It gives
    no times and no edge means. An interaction is present only with both main effects.

    Args:
        n_people: Number of subjects.
        n_nodes: Number of nodes.
        n_blocks: Number of blocks.
        times: The visit times, which all subjects share.
        zero_fraction: The probability that an effect's inclusion indicator is 0.
        noise_sd: The SD of an edge weight around its block pair's mean.
        edge_means_sd: The SD of the edge intercepts.
        seed: Seed of the random generator.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_blocks, size=n_nodes)
    while np.bincount(labels, minlength=n_blocks).min() < min(3, n_nodes // n_blocks):
        labels = rng.integers(n_blocks, size=n_nodes)
    pair_count = n_blocks * (n_blocks + 1) // 2
    is_included = rng.random((pair_count, 3)) >= zero_fraction
    is_included[:, 2] = is_included.all(axis=1)

    subject_indices = np.repeat(np.arange(n_people), len(times))
    t = np.tile(np.asarray(times, float), n_people)
    g = rng.integers(3, size=n_people)[subject_indices]
    random_effects = rng.multivariate_normal(
        [0, 0], RANDOM_EFFECT_COVARIANCE, (n_people, pair_count)
    )
    random_effects = random_effects[subject_indices]
    means = (
        np.column_stack([g, t, g * t]) @ (EFFECT_SIZE * is_included.T)
        + random_effects[..., 0]
        + random_effects[..., 1] * t[:, None]
    )
    means += rng.normal(size=means.shape)

    pairs = compute_edge_pairs(labels, n_blocks)
    intercepts = rng.normal(0, edge_means_sd, pairs.size)
    edges = np.empty((t.size, pairs.size), np.float32)
    for scan, mean in enumerate(means):
        edges[scan] = (
            intercepts + mean[pairs] + noise_sd * rng.standard_normal(pairs.size, np.float32)
        )

    visit = np.tile(np.arange(1, len(times) + 1), n_people)
    subject_ids = [f"P{index + 1:04}" for index in subject_indices]
    data = pd.DataFrame({"subject": subject_ids, "visit": visit, "time": t, "snp": g})
    connectomes = Connectomes.from_edges(edges, subjects=data["subject"], visits=visit)
    effects = build_effect_table(EFFECT_SIZE * is_included, n_blocks)
    return SimulatedStudy(connectomes, data, pd.Series(labels + 1, connectomes.nodes), effects)


def build_effect_table(effects: NDArray[np.floating], block_count: int) -> pd.DataFrame:
    """Convert `effects` of shape (pair_count, 3) to the table `SimulatedStudy.effects`."""
    first, second = np.triu_indices(block_count)
    return pd.DataFrame(
        {
            "block_a": np.repeat(first + 1, 3),
            "block_b": np.repeat(second + 1, 3),
            "term": ["exposure", "time", "interaction"] * first.size,
            "effect": effects.ravel(),
        }
    )
