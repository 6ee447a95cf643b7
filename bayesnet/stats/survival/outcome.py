"""Right-censored survival outcomes, with delayed entry, strata and case weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.stats.survival.partial_likelihood import RiskSets, build_risk_sets


@dataclass(frozen=True)
class Outcome:
    """Survival outcomes. Each array has shape (subject_count,).

    Attributes:
        time: The time of the event or of censoring. The subject is at risk at this time.
        event: Whether the event was observed.
        entry: The time after which the subject is at risk.
        stratum: Stratum codes from 0.
        weight: Case weights.
        uses_efron_ties: Whether tied events get Efron's correction, or else Breslow's.
    """

    time: Float64Array
    event: BoolArray
    entry: Float64Array
    stratum: IndexArray
    weight: Float64Array
    uses_efron_ties: bool

    @property
    def event_count(self) -> int:
        """The number of observed events."""
        return int(self.event.sum())

    def select_subjects(self, rows: NDArray) -> Self:
        """Return the outcomes at `rows`, which are indices or a mask."""
        return replace(
            self,
            time=self.time[rows],
            event=self.event[rows],
            entry=self.entry[rows],
            stratum=self.stratum[rows],
            weight=self.weight[rows],
        )

    def scale_weights(self, factor: Float64Array) -> Self:
        """Return a copy with the weights multiplied by `factor`, shape (subject_count,)."""
        return replace(self, weight=self.weight * factor)

    def split_strata(self, groups: IndexArray) -> Self:
        """Return a copy with each stratum split by the codes `groups`, shape (subject_count,)."""
        pairs = self.stratum * (groups.max() + 1) + groups
        return replace(self, stratum=np.unique(pairs, return_inverse=True)[1])

    def build_risk_sets(self, factor: NDArray | float = 1.0) -> RiskSets:
        """Build the risk sets, with the weights multiplied by `factor`."""
        return build_risk_sets(
            *self._keys_and_orders, self.event, self.weight * factor, self.uses_efron_ties
        )

    @cached_property
    def _keys_and_orders(self) -> tuple[IndexArray, IndexArray, int]:
        entry_keys, exit_keys, distinct_time_count = self.time_keys
        keys = np.array([entry_keys, exit_keys])
        return keys, np.argsort(keys, kind="stable"), distinct_time_count

    @cached_property
    def time_keys(self) -> tuple[IndexArray, IndexArray, int]:
        """The entry and exit times as stratum × n + rank, and n, the distinct time count."""
        distinct, ranks = np.unique(np.r_[self.entry, self.time], return_inverse=True)
        entry_keys, exit_keys = ranks.reshape(2, -1) + self.stratum * distinct.size
        return entry_keys, exit_keys, distinct.size


def compute_epanechnikov_weights(distance: Float64Array, bandwidth: float) -> Float64Array:
    """Evaluate the Epanechnikov kernel of half-width `bandwidth` at `distance`.

    The kernel integrates to 1. A distance that equals `bandwidth` within rounding has weight 0.
    """
    height = 1 - (distance / bandwidth) ** 2
    return np.where(height > 1e-9, 0.75 * height / bandwidth, 0)
