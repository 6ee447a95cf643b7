"""PenalizedCox, the penalized estimators of the network Cox paper."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from typing import Annotated, Any, Literal, NoReturn

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.core.options import check_count
from bayesnet.core.sampling import Sampling
from bayesnet.cox import schema
from bayesnet.cox.example import SIMULATIONS
from bayesnet.cox.inference.assessment import select_nonzero_curves
from bayesnet.cox.inference.penalized.config import (
    DEFAULT_FOLD_COUNT,
    DEFAULT_PILOT_STRENGTH,
    PenalizedConfig,
    build_default_grid,
    build_network_penalty,
)
from bayesnet.cox.inference.penalized.cross_validation import (
    DEFAULT_ALPHAS,
    count_window_events,
    list_bandwidths,
)
from bayesnet.cox.inference.penalized.estimator import fit_penalized
from bayesnet.cox.model import CoxModel
from bayesnet.cox.penalized_fit import PenalizedCoxFit
from bayesnet.data.labels import column
from bayesnet.errors import InputError
from bayesnet.io.names import normalize_label
from bayesnet.runtime.context import Run
from bayesnet.runtime.cost import Cost

MAX_FOLD_COUNT = 100
MAX_VALUE_COUNT = 200
MAX_RESAMPLE_COUNT = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class PenalizedCox(CoxModel[PenalizedCoxFit]):
    """The network Cox paper's estimators: lasso, elastic net and network, constant or local.

    With an index, the coefficients are fitted at each point of a grid, with kernel weights.
    Settings that are not specified are cross-validated.
    """

    fit_type = PenalizedCoxFit
    methods = ("map",)
    simulations = SIMULATIONS

    _: KW_ONLY
    penalty: Annotated[
        Literal["lasso", "elastic-net", "network"] | None,
        "By default network, or elastic-net without one.",
    ] = None
    adaptive: Annotated[
        bool | Literal["signs"] | None,
        "Take the lasso's weights and the edges' signs from a pilot fit. By default, for network.",
    ] = None
    strength: Annotated[
        float | Sequence[float] | None, "The penalty's weight, or several to choose from."
    ] = None
    alpha: Annotated[float | None, "The L1 fraction of the penalty, from 0 to 1."] = None
    bandwidth: Annotated[float | None, "The kernel's half-width, in the index's unit."] = None
    grid: Annotated[Sequence[float] | None, "Values of the index. By default, its deciles."] = None
    trim: Annotated[bool, "Drop features with small curves, by a cross-validated threshold."] = True
    pilot: Annotated[float | None, "The strength of the pilot's ridge penalty."] = None
    folds: Annotated[int | str, "The fold count, or the column with each subject's fold."] = (
        DEFAULT_FOLD_COUNT
    )
    bootstrap: Annotated[int, "The number of resamples for the intervals; 0 for none."] = 100
    published: Annotated[
        bool, "As Coxnet: the folds share one scaling and pilot, and trimming does not refit."
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.priors:
            raise InputError(
                "PenalizedCox has no priors. Set strength and alpha, or use NetworkCox."
            )
        check_count("bootstrap", self.bootstrap, 0, MAX_RESAMPLE_COUNT)
        if isinstance(self._folds, int):
            check_count("folds", self._folds, 2, min(MAX_FOLD_COUNT, self._outcome.event_count))
        elif not 2 <= self._folds.max() + 1 <= MAX_FOLD_COUNT:
            raise InputError(
                f"Column {self.folds!r} must contain from 2 to {MAX_FOLD_COUNT} folds; "
                f"got {self._folds.max() + 1}."
            )
        _check_numbers("strength", self.strength, lambda value: value >= 0, "at least 0")
        _check_numbers("alpha", self.alpha, lambda value: 0 <= value <= 1, "from 0 to 1")
        _check_numbers("bandwidth", self.bandwidth, lambda value: value > 0, "positive")
        _check_numbers("pilot", self.pilot, lambda value: value > 0, "positive")
        _check_numbers("grid", self.grid, lambda value: True, "finite numbers")
        self._check_combination()

    def _check_combination(self) -> None:
        design, grid = self._design, self._grid
        if self._penalty == "network" and self.sample.weights is None:
            raise InputError("penalty='network' needs a network.")
        if self._penalty == "lasso" and self.alpha not in (None, 1):
            raise InputError(
                f"penalty='lasso' requires alpha=1; got {self.alpha!r}. Set penalty='elastic-net'."
            )
        if self.pilot is not None and not self._adaptive:
            raise InputError(f"pilot={self.pilot!r} applies only to an adaptive penalty.")
        if self.index is None and (self.bandwidth is not None or self.grid is not None):
            raise InputError("bandwidth and grid apply to an index, but index is None.")
        if self._is_unpenalized and len(design.columns) >= self._outcome.event_count:
            raise InputError(
                "With strength=0 there must be more events than coefficients; got "
                f"{self._outcome.event_count} events and {len(design.columns)} coefficients."
            )
        if grid is not None:
            is_empty = count_window_events(design, grid, self._bandwidths[-1]) == 0
            if is_empty.any():
                raise InputError(
                    f"No event lies within the bandwidth of {self.index} {grid[is_empty][0]:g}. "
                    f"The grid is in the index's unit: {self.describe()['Index']}."
                )

    def describe(self) -> dict[str, str]:
        """Describe the data and the estimator in labeled lines, without subject IDs."""
        return super().describe() | {"Penalty": self._describe_penalty()}

    def to_pymc(self) -> NoReturn:
        """Raise `InputError`, since a penalized estimate has no PyMC spec."""
        raise InputError("PenalizedCox has no PyMC spec. NetworkCox is the Bayesian model.")

    def cost(self, method: str, sampling: Sampling) -> Cost:
        """Estimate the time and memory of one fit."""
        value_count = self.sample.values.size
        grid_size = 1 if self._grid is None else len(self._grid)
        return Cost(
            0, 5e-6 * value_count * grid_size, 8 * value_count, 16 * value_count * (1 + grid_size)
        )

    def _fit(self, method: str, run: Run, sampling: Sampling) -> PenalizedCoxFit:
        result = fit_penalized(self._design, self._build_config(), run)
        hazard = self._estimate_hazard(result.coefficients)
        feature_sd = pd.Series(self.sample.values.std(axis=0), self.sample.features)
        checks = self._assess_hazard(hazard, select_nonzero_curves(hazard, feature_sd))

        groups = schema.build_penalized_groups(result, hazard, checks, self._axis_labels)
        metadata = schema.PenalizedMetadata(
            settings=result.settings,
            converged=result.converged,
            published=bool(self.published),
            fold_count=result.fold_count,
        )
        return self._result(PenalizedCoxFit, groups, self._build_metadata(hazard, checks), metadata)

    def _build_config(self) -> PenalizedConfig:
        """Resolve the options, and convert the strengths to the engine's scale."""
        index_range = self._design.index_range
        adjacency = self.sample.weights
        strengths = None
        pilot_strength = DEFAULT_PILOT_STRENGTH
        if self.strength is not None:
            strengths = np.unique(np.asarray(self.strength, float))[::-1] * index_range
        if self.pilot is not None:
            pilot_strength = self.pilot * index_range
        if self._penalty == "network" and adjacency is not None:
            quadratic_penalty = build_network_penalty(adjacency, bool(self._adaptive))
        else:
            quadratic_penalty = np.eye(len(self.sample.features))
        return PenalizedConfig(
            quadratic_penalty=quadratic_penalty,
            grid=self._grid,
            bandwidths=self._bandwidths,
            alphas=self._alphas,
            strengths=strengths,
            adapts_l1_weights=self._adaptive is True,
            adapts_signs=bool(self._adaptive),
            pilot_strength=pilot_strength,
            trim=self._trims,
            published=bool(self.published),
            folds=self._folds,
            bootstrap_count=self.bootstrap,
            uses_wald_intervals=self._is_unpenalized and not (self.index or self.weights),
        )

    def _describe_penalty(self) -> str:
        if self._is_unpenalized:
            return "none"
        prefix = {True: "adaptive ", "signs": "sign-adapted ", False: ""}[self._adaptive]
        settings = {"strength": self.strength}
        if self._penalty != "lasso":
            settings["alpha"] = self.alpha
        if self.index is not None:
            prefix += "local "
            settings["bandwidth"] = self.bandwidth
        parts = [prefix + self._penalty]
        for name, value in settings.items():
            parts.append(f"{name} {'cross-validated' if value is None else value}")
        if self._trims:
            parts.append("trimmed")
        if self.published:
            parts.append("as published")
        return ", ".join(parts)

    @property
    def _refit_options(self) -> dict[str, Any]:
        return super()._refit_options | {"bootstrap": 0}  # a refit needs no intervals

    @property
    def _options_without_graph(self) -> dict[str, Any]:
        penalty = "lasso" if self._penalty == "lasso" else "elastic-net"
        return super()._options_without_graph | {"penalty": penalty, "adaptive": self._adaptive}

    @property
    def _penalty(self) -> str:
        return self.penalty or ("elastic-net" if self.sample.weights is None else "network")

    @property
    def _adaptive(self) -> bool | str:
        if self.adaptive is None:
            return self._penalty == "network" and not self._is_unpenalized
        return self.adaptive if isinstance(self.adaptive, str) else bool(self.adaptive)

    @property
    def _is_unpenalized(self) -> bool:
        return self.strength is not None and not np.any(self.strength)

    @property
    def _trims(self) -> bool:
        return bool(self.trim) and not self._is_unpenalized

    @property
    def _alphas(self) -> Sequence[float]:
        if self._penalty == "lasso":
            return [1.0]
        if self.alpha is not None:
            return [float(self.alpha)]
        return DEFAULT_ALPHAS[:1] if self._is_unpenalized else DEFAULT_ALPHAS

    @cached_property
    def _grid(self) -> Float64Array | None:
        if self.grid is None:
            return build_default_grid(self._inputs.index)
        return np.unique(np.asarray(self.grid, float))

    @cached_property
    def _bandwidths(self) -> Sequence[float | None]:
        if self.bandwidth is not None:
            return [self.bandwidth]
        return list_bandwidths(self._design, self._grid)

    @property
    def _fold_column(self) -> str | None:
        # The command line passes a number of folds as a string.
        return self.folds if isinstance(self.folds, str) and not self.folds.isdigit() else None

    @cached_property
    def _folds(self) -> int | IndexArray:
        """The number of folds, or each subject's fold if a column has them."""
        if self._fold_column is None:
            return int(self.folds)
        labels = column(self.sample.rows, self._fold_column).map(normalize_label)
        return pd.factorize(labels, sort=True)[0]


def _check_numbers(
    name: str, value: Any, is_valid: Callable[[Any], bool], requirement: str
) -> None:
    """Raise `InputError` unless the option `name` is None, a valid number, or a list of them."""
    if value is None:
        return
    values = [value] if isinstance(value, Real) else list(value)
    is_finite = all(isinstance(number, Real) and np.isfinite(float(number)) for number in values)
    if not (is_finite and all(map(is_valid, values))):
        raise InputError(f"{name} must be {requirement}; got {value!r}.")
    if not 0 < len(values) <= MAX_VALUE_COUNT:
        raise InputError(f"{name} must have from 1 to {MAX_VALUE_COUNT} values; got {len(values)}.")
