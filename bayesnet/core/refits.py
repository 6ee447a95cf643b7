"""Checks that refit a model: with a resampled predictor, or under other priors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import bdtrc

NULL_CHECK_SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True, repr=False)
class NullCheck:
    """The discoveries of a model whose predictor has no effect.

    Attributes:
        table: By run, the number of `discoveries` and the `first` of them.
        rate: The nominal fraction of runs with a discovery.
        seed: The random seed.
    """

    table: pd.DataFrame
    rate: float
    seed: int

    @property
    def ok(self) -> bool:
        """False if a binomial test at 1% finds more runs with a discovery than `rate` allows."""
        positive_run_count = int((self.table["discoveries"] > 0).sum())
        return bool(
            not positive_run_count
            or bdtrc(positive_run_count - 1, len(self.table), self.rate)
            >= NULL_CHECK_SIGNIFICANCE_LEVEL
        )

    def __repr__(self) -> str:
        counts = self.table["discoveries"]
        conclusion = "That agrees with" if self.ok else "FAILED: that is too many for"
        text = (
            f"{(counts > 0).sum():,} of {counts.size:,} fits with a resampled predictor had "
            f"a discovery ({counts.sum():,} discoveries in all). "
            f"{conclusion} a rate of {100 * self.rate:g}%."
        )
        return text if self.ok else f"{text} Look for outlying subjects, and try a transform."


def compute_shifts(baseline: pd.DataFrame, refit: pd.DataFrame) -> dict[str, object]:
    """Compare two tables from `Fit.results`.

    Args:
        baseline: `estimate, sd, found` by quantity, under the model's priors.
        refit: The same under other priors. A quantity that either omits has the estimate 0.

    Returns:
        The statistics in one row of `Model.prior_sensitivity`, by column name.
    """
    baseline, refit = baseline.align(refit, axis=0)
    change = (refit["estimate"].fillna(0) - baseline["estimate"].fillna(0)).abs()
    standardized_change = (change / baseline["sd"].where(baseline["sd"] > 0)).dropna()
    ranked = standardized_change if len(standardized_change) else change
    is_discovery = [table["found"].fillna(False).astype(bool) for table in (baseline, refit)]
    return {
        "largest_shift": standardized_change.max(),
        "relative_shift": change.max() / (baseline["estimate"].abs().max() or np.nan),
        "of": ranked.idxmax() if len(ranked) else None,
        "gained": int((is_discovery[1] & ~is_discovery[0]).sum()),
        "lost": int((is_discovery[0] & ~is_discovery[1]).sum()),
    }
