"""Partial permutations, against their stationary distribution."""

from collections import Counter

import numpy as np
from scipy import stats

from bayesnet.stats.permutation import PartialPermutation


def test_partial_permutations_reach_the_family_null_uniformly():
    """Three singletons permute, two twin pairs exchange, and one trio changes sign."""
    twins, trio = np.array([[3, 4], [5, 6]]), np.array([7, 8, 9])
    moves = PartialPermutation.from_families([np.arange(3)[:, None], twins], [*twins, trio])
    values = np.tile(np.arange(1, 11, dtype=np.float32), (2400, 1))
    rng = np.random.default_rng(0)
    offsets, subjects, sources, signs = moves.propose_moves(0.5, 60, len(values), rng)
    for entries in map(slice, offsets[:-1], offsets[1:]):
        proposed = np.take_along_axis(values, sources[:, entries], axis=1) * signs[:, entries]
        values[:, subjects[entries]] = proposed
    counts = Counter(map(tuple, values))
    assert len(counts) == 6 * 2 * 2 and stats.chisquare(list(counts.values())).pvalue > 0.001
    assert {row[3:7] for row in counts} == {(4, 5, 6, 7), (6, 7, 4, 5)}
    assert {row[7:] for row in counts} == {(8, 9, 10), (-8, -9, -10)}
