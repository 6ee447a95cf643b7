"""The mixed model that all block pairs share: its design matrix, grouping and variances."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Annotated

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.blnr.priors import Priors
from bayesnet.core.metadata import Stored
from bayesnet.data.cohort.longitudinal import LongitudinalCohort
from bayesnet.errors import InputError
from bayesnet.stats.mixed.likelihood import NestedLayout
from bayesnet.stats.projection import compute_design_basis, compute_ols_residual

# The spec's name for each component of `stats.mixed.likelihood`, in its order. The residual is
# that of a scan's block mean, and the measurement error that of an edge.
VARIANCE_NAMES = (
    "scan_variance",
    "edge_variance",
    "intercept_variance",
    "slope_on_intercept",
    "slope_variance",
    "family_variance",
)
MIN_RESIDUAL_SD_RATIO = 1e-7  # below it, a term is collinear with the covariates


@dataclass(frozen=True)
class DesignScaler:
    """The transform from covariates, exposure and time to the design matrix. It is stored as JSON.

    Attributes:
        center: Subtracted from the covariates, shape (covariate_count,).
        whitening: Multiplies the centered covariates, shape (covariate_count, covariate_count).
        exposure: The exposure's center and scale, or None if there is no exposure.
        time: The time's center and scale, or None if there is no time.
        has_covariate_slopes: Whether the covariates also interact with time.
    """

    center: Annotated[list[float], Stored("centre")]
    whitening: list[list[float]]
    exposure: list[float] | None
    time: list[float] | None
    has_covariate_slopes: Annotated[bool, Stored("by_time")]

    @property
    def terms(self) -> list[str]:
        """The names of the terms that have a spike-and-slab prior, in column order."""
        scales = {
            "exposure": self.exposure,
            "time": self.time,
            "interaction": self.exposure and self.time,
        }
        return [term for term, scale in scales.items() if scale]

    @property
    def term_scales(self) -> Float64Array:
        """The scale of each term's column, shape (term_count,)."""
        scales = [scale[1] for scale in (self.exposure, self.time) if scale]
        return np.array([*scales, np.prod(scales)] if len(scales) == 2 else scales)

    def transform_time(self, time: Float64Array | None, scan_count: int) -> Float64Array:
        """Center and scale `time`, or return `scan_count` zeros if there is no time."""
        if not self.time or time is None:
            return np.zeros(scan_count)
        return (time - self.time[0]) / self.time[1]

    def build_design_matrix(
        self, covariates: Float64Array, exposure: Float64Array | None, time: Float64Array | None
    ) -> Float64Array:
        """Build the columns of the intercept, the covariates and the terms, in that order.

        Args:
            covariates: Without an intercept, shape (scan_count, covariate_count).
            exposure: Shape (scan_count,), or None.
            time: Shape (scan_count,), or None.

        Returns:
            Shape (scan_count, column_count).
        """
        whitening = np.reshape(self.whitening, (len(self.center), len(self.center)))
        whitened = (covariates - self.center) @ whitening
        t = self.transform_time(time, len(covariates))
        if self.exposure and exposure is not None:
            g = (exposure - self.exposure[0]) / self.exposure[1]
        else:
            g = 0 * t
        terms = {"exposure": g, "time": t, "interaction": g * t}
        nuisance = [np.ones(len(t)), whitened]
        if self.has_covariate_slopes:
            nuisance.append(whitened * t[:, None])
        return np.column_stack([*nuisance, *(terms[term] for term in self.terms)])


@dataclass(frozen=True)
class MixedModelDesign(NestedLayout):
    """The layout of the scans, with the fixed effects and priors that all block pairs share.

    Attributes:
        x: The nuisance columns and then the terms, shape (scan_count, column_count).
        terms: The names of the last columns of `x`.
        is_estimated: Whether each of VARIANCE_NAMES is identifiable. The others are fixed at 0.
        heredity: Whether the interaction requires both main effects.
        priors: The hyperparameters.
    """

    x: Float64Array
    terms: tuple[str, ...]
    is_estimated: BoolArray
    heredity: bool
    priors: Priors

    @property
    def nuisance_count(self) -> int:
        """The number of columns for the intercept and the covariates."""
        return self.x.shape[1] - len(self.terms)

    @cached_property
    def columns(self) -> Float64Array:
        """The transpose of x, contiguous."""
        return np.ascontiguousarray(self.x.T)

    @cached_property
    def indicator_states(self) -> NDArray[np.int64]:
        """All combinations of the inclusion indicators, shape (2**term_count, term_count)."""
        count = len(self.terms)
        return np.array(list(product((0, 1), repeat=count)), np.int64).reshape(2**count, count)

    def apply_heredity(self, delta: NDArray) -> NDArray:
        """Map the indicators `delta`, shape (..., term_count), to the inclusion of each term.

        With heredity, the interaction requires its indicator and those of both main effects.
        """
        if not (self.heredity and len(self.terms) == 3):
            return delta
        return np.concatenate([delta[..., :2], delta.prod(axis=-1, keepdims=True)], axis=-1)


def fit_design_scaler(
    cohort: LongitudinalCohort, exposure: Float64Array | None, published: bool
) -> DesignScaler:
    """Center and scale all columns, so that units, origins and the counted allele have no effect.

    Args:
        cohort: The analyzed scans.
        exposure: Shape (scan_count,), or None for a model without an exposure.
        published: Whether to keep the input's units, as the paper does.

    Raises:
        InputError: If the exposure or the time is collinear with the covariates.
    """
    basis = compute_design_basis(cohort.design)
    for name, values in {"exposure": exposure, "time": cohort.time}.items():
        if values is not None and _is_collinear(values, basis):
            raise InputError(
                f"The {name} does not vary among the analyzed scans after adjustment for "
                "`covariates`. Remove any covariate that determines it."
            )

    def compute_scale(values: Float64Array | None) -> list[float] | None:
        if values is None:
            return None
        return [0.0, 1.0] if published else [float(values.mean()), float(values.std())]

    covariates = cohort.design[:, 1:]
    center, whitening = np.zeros(covariates.shape[1]), np.eye(covariates.shape[1])
    if not published and center.size:
        center = covariates.mean(axis=0)
        whitening = np.linalg.inv(np.linalg.qr(covariates - center, "r")) * np.sqrt(len(covariates))
    return DesignScaler(
        center.tolist(),
        whitening.tolist(),
        compute_scale(exposure),
        compute_scale(cohort.time),
        has_covariate_slopes=cohort.time is not None and not published,
    )


def build_design(
    cohort: LongitudinalCohort,
    scaler: DesignScaler,
    priors: Priors,
    heredity: bool,
    published: bool,
) -> MixedModelDesign:
    """Build the design, with the variance components that the visits and relatives identify.

    Args:
        cohort: The analyzed scans.
        scaler: The transform of the columns.
        priors: The hyperparameters.
        heredity: Whether the interaction requires both main effects.
        published: Whether to estimate a random slope even with only two distinct times.
    """
    subject_starts = _find_run_starts(cohort.subject_indices)
    family_starts = _find_run_starts(cohort.families)
    time = scaler.transform_time(cohort.time, cohort.subject_indices.size)
    has_intercept = len(cohort.ids) < cohort.subject_indices.size
    # Two common times give three covariances, which cannot identify four variance components.
    has_slope = cohort.time is not None and (published or pd.unique(time.round(9)).size > 2)
    has_family = family_starts.size < subject_starts.size
    return MixedModelDesign(
        time,
        subject_starts,
        family_starts,
        x=scaler.build_design_matrix(cohort.design[:, 1:], cohort.exposure, cohort.time),
        terms=tuple(scaler.terms),
        is_estimated=np.array([True, True, has_intercept, has_slope, has_slope, has_family]),
        heredity=heredity,
        priors=priors,
    )


def _is_collinear(values: Float64Array, basis: Float64Array) -> bool:
    residual_sd = compute_ols_residual(values, basis).std()
    return bool(not np.ptp(values) or residual_sd < MIN_RESIDUAL_SD_RATIO * values.std())


def _find_run_starts(codes: IndexArray) -> IndexArray:
    """Return the first index of each run of equal codes, and then `codes.size`."""
    return np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
