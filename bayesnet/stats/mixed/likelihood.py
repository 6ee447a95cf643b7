"""Marginal likelihood of linear mixed models with observations nested in subjects and families.

Each outcome has its own variance components, and all outcomes share one layout. The observations
of a subject have covariance C = diag(v) + Z D Z', with Z = [1, time] and
v = residual variance + measurement variance × `noise`. With D = L L' and
M = I + L' Z' diag(1/v) Z L, Woodbury's identity requires only the 2 × 2 matrix M, and a family's
random intercept is one further rank-one update. Every function is therefore linear in the number
of observations, whatever their times.

`noise` is the known relative measurement variance of each observation, and is 0 where the
observation is missing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.jit import compile_kernel
from bayesnet.runtime.threads import get_allocated_cores, map_in_threads

# Indices into the last axis of `variances`. D is parameterized by the variance of the intercept,
# the regression of the slope on the intercept, and the slope's variance given the intercept.
COMPONENT_COUNT = 6
RESIDUAL, MEASUREMENT, INTERCEPT, SLOPE_ON_INTERCEPT, SLOPE, FAMILY = range(COMPONENT_COUNT)

_FASTMATH_FLAGS = {"reassoc", "contract", "arcp", "nsz"}


@dataclass(frozen=True)
class NestedLayout:
    """The grouping of observations, which are sorted by family and then by subject.

    Attributes:
        time: Covariate of the random slope, shape (observation_count,).
        subject_starts: Index of each subject's first observation, then the observation count.
        family_starts: Index of each family's first subject, then the subject count.
    """

    time: Float64Array
    subject_starts: IndexArray
    family_starts: IndexArray

    @property
    def subject_count(self) -> int:
        """The number of subjects."""
        return self.subject_starts.size - 1

    @property
    def family_count(self) -> int:
        """The number of families."""
        return self.family_starts.size - 1

    @cached_property
    def subject_indices(self) -> IndexArray:
        """The subject of each observation."""
        return np.repeat(np.arange(self.subject_count), np.diff(self.subject_starts))

    @cached_property
    def family_indices(self) -> IndexArray:
        """The family of each subject."""
        return np.repeat(np.arange(self.family_count), np.diff(self.family_starts))


def compute_log_likelihood(
    layout: NestedLayout, residual: Float64Array, noise: Float64Array, variances: Float64Array
) -> Float64Array:
    """Compute each outcome's marginal log-likelihood at several values of its variances.

    Args:
        layout: Grouping of the observations.
        residual: Outcomes minus fixed effects, shape (outcome_count, observation_count).
        noise: Relative measurement variances, in the shape of `residual`.
        variances: Shape (point_count, outcome_count, COMPONENT_COUNT).

    Returns:
        Shape (point_count, outcome_count).
    """
    out = np.empty(variances.shape[:2])
    arguments = residual, noise, np.ascontiguousarray(variances), *_get_layout_arrays(layout), out
    _run_over_outcomes(_write_log_likelihood, arguments, len(residual))
    return out


def compute_subject_log_likelihood(
    layout: NestedLayout, residual: Float64Array, noise: Float64Array, variances: Float64Array
) -> Float64Array:
    """Compute each subject's log-likelihood given their relatives, summed over the outcomes.

    Args:
        layout: Grouping of the observations.
        residual: Outcomes minus fixed effects, shape (outcome_count, observation_count).
        noise: Relative measurement variances, in the shape of `residual`.
        variances: Shape (outcome_count, COMPONENT_COUNT).

    Returns:
        Shape (subject_count,).
    """
    points = np.ascontiguousarray(variances[None])
    return _compute_subject_log_likelihood(residual, noise, points, *_get_layout_arrays(layout))


def compute_normal_equations(
    layout: NestedLayout,
    columns: Float64Array,
    y: Float64Array,
    noise: Float64Array,
    variances: Float64Array,
) -> Float64Array:
    """Compute the generalized least-squares cross products [X y]' C⁻¹ [X y] of each outcome.

    Args:
        layout: Grouping of the observations.
        columns: The transpose of X, contiguous, shape (column_count, observation_count).
        y: Outcomes, shape (outcome_count, observation_count).
        noise: Relative measurement variances, in the shape of `y`.
        variances: Shape (outcome_count, COMPONENT_COUNT).

    Returns:
        Shape (outcome_count, column_count + 1, column_count + 1).
    """
    out = np.empty((len(variances), len(columns) + 1, len(columns) + 1))
    arguments = columns, y, noise, variances, *_get_layout_arrays(layout), out
    _run_over_outcomes(_write_normal_equations, arguments, len(out))
    return out


def compute_inverse_cholesky(matrices: Float64Array, ridge: float) -> Float64Array:
    """Invert the lower Cholesky factor of each small matrix. LAPACK is slow at these sizes.

    Args:
        matrices: Positive semi-definite, shape (..., size, size).
        ridge: Added to the diagonal before factorization.

    Returns:
        Lower triangular matrices, in the shape of `matrices`.
    """
    stack_shape = math.prod(matrices.shape[:-2]), *matrices.shape[-2:]
    stack = np.ascontiguousarray(matrices).reshape(stack_shape)
    return _compute_inverse_cholesky(stack, ridge).reshape(matrices.shape)


def _get_layout_arrays(layout: NestedLayout) -> tuple[Float64Array, IndexArray, IndexArray]:
    return layout.time, layout.subject_starts, layout.family_starts


def _run_over_outcomes(kernel: Callable[..., None], arguments: tuple, outcome_count: int) -> None:
    """Call `kernel(*arguments, start, stop)` on one range of the independent outcomes per core."""
    batches = make_batch_slices(outcome_count, math.ceil(outcome_count / get_allocated_cores()))
    list(map_in_threads(lambda batch: kernel(*arguments, batch.start, batch.stop), batches))


@compile_kernel(inline="always", fastmath=_FASTMATH_FLAGS, error_model="numpy")
def _compute_capacitance(
    w: float, wt: float, wtt: float, a: float, b: float, c: float
) -> tuple[float, float, float]:
    """Return M11, M12 and M22, for Z' diag(1/v) Z = [[w, wt], [wt, wtt]], L = [[a, 0], [b, c]]."""
    return 1 + a * a * w + 2 * a * b * wt + b * b * wtt, c * (a * wt + b * wtt), 1 + c * c * wtt


@compile_kernel(fastmath=_FASTMATH_FLAGS, error_model="numpy")
def _write_log_likelihood(
    residual: Float64Array,
    noise: Float64Array,
    variances: Float64Array,
    t: Float64Array,
    subject_starts: IndexArray,
    family_starts: IndexArray,
    out: Float64Array,
    start: int,
    stop: int,
) -> None:
    """Write `out[:, start:stop]` of `compute_log_likelihood`, which documents the shapes."""
    for k in range(start, stop):
        r, outcome_noise = residual[k], noise[k]
        for point in range(len(variances)):
            error, measurement, intercept, slope_on_intercept, slope, family = variances[point, k]
            a, b, c = np.sqrt(intercept), slope_on_intercept * np.sqrt(intercept), np.sqrt(slope)
            squares = log_det = count = 0.0
            det = 1.0  # a running product, since a logarithm per observation would double the time
            for f in range(family_starts.size - 1):
                one_one = one_r = 0.0
                for i in range(family_starts[f], family_starts[f + 1]):
                    w = wt = wtt = wr = wtr = 0.0
                    for s in range(np.uint64(subject_starts[i]), np.uint64(subject_starts[i + 1])):
                        if outcome_noise[s] > 0:
                            v = error + measurement * outcome_noise[s]
                            weight = 1 / v
                            w, wt, wtt = w + weight, wt + weight * t[s], wtt + weight * t[s] * t[s]
                            wr, wtr = wr + weight * r[s], wtr + weight * t[s] * r[s]
                            squares += weight * r[s] * r[s]
                            det *= v
                            count += 1
                            if not 1e-100 < det < 1e100:
                                log_det, det = log_det + np.log(det), 1.0
                    m11, m12, m22 = _compute_capacitance(w, wt, wtt, a, b, c)
                    m_det = m11 * m22 - m12 * m12
                    r1, r2 = a * wr + b * wtr, c * wtr
                    h1, h2 = (m22 * r1 - m12 * r2) / m_det, (m11 * r2 - m12 * r1) / m_det
                    squares, det = squares - r1 * h1 - r2 * h2, det * m_det
                    if family > 0:
                        o1, o2 = a * w + b * wt, c * wt
                        one_one += w - (m22 * o1 * o1 - 2 * m12 * o1 * o2 + m11 * o2 * o2) / m_det
                        one_r += wr - o1 * h1 - o2 * h2
                if family > 0:
                    squares -= family * one_r * one_r / (1 + family * one_one)
                    det *= 1 + family * one_one
            out[point, k] = -0.5 * (squares + log_det + np.log(det) + count * np.log(2 * np.pi))


@compile_kernel()
def _compute_subject_log_likelihood(
    residual: Float64Array,
    noise: Float64Array,
    variances: Float64Array,
    t: Float64Array,
    subject_starts: IndexArray,
    family_starts: IndexArray,
) -> Float64Array:
    """Subtract from each family's log-likelihood its value with one subject masked as missing.

    `compute_subject_log_likelihood` documents the shapes, except that `variances` has a leading
    axis of size 1. `t`, `subject_starts` and `family_starts` are the fields of `NestedLayout`.
    """
    outcome_count = len(noise)
    result = np.empty(subject_starts.size - 1)
    out = np.empty((1, outcome_count))
    masked = noise.copy()
    for f in range(family_starts.size - 1):
        bounds = family_starts[f : f + 2]
        _write_log_likelihood(
            residual, noise, variances, t, subject_starts, bounds, out, 0, outcome_count
        )
        result[bounds[0] : bounds[1]] = out.sum()
        if bounds[1] == bounds[0] + 1:
            continue
        for i in range(bounds[0], bounds[1]):
            rows = slice(subject_starts[i], subject_starts[i + 1])
            masked[:, rows] = 0
            _write_log_likelihood(
                residual, masked, variances, t, subject_starts, bounds, out, 0, outcome_count
            )
            np.positive(noise[:, rows], masked[:, rows])  # a copy
            result[i] -= out.sum()
    return result


@compile_kernel(fastmath=_FASTMATH_FLAGS, error_model="numpy")
def _write_normal_equations(
    x: Float64Array,
    y: Float64Array,
    noise: Float64Array,
    variances: Float64Array,
    t: Float64Array,
    subject_starts: IndexArray,
    family_starts: IndexArray,
    out: Float64Array,
    start: int,
    stop: int,
) -> None:
    """Write `out[start:stop]` of `compute_normal_equations`, which documents the shapes.

    The result is the Gram matrix of the weighted observations, minus that of the Woodbury
    corrections: two per subject and one per family.
    """
    column_count, row_count = x.shape
    subject_count = subject_starts.size - 1
    family_count = family_starts.size - 1 if family_starts.size < subject_starts.size else 0
    weighted = np.empty((column_count + 1, row_count))
    corrections = np.empty((column_count + 1, 2 * subject_count + family_count))
    weight, sqrt_weight = np.empty(row_count), np.empty(row_count)
    work = np.empty((10, subject_count))
    w, wt, wtt, sums, time_sums = work[0], work[1], work[2], work[3], work[4]
    p, q, ratio, o1, o2 = work[5], work[6], work[7], work[8], work[9]
    for k in range(start, stop):
        error, measurement, intercept, slope_on_intercept, slope, family = variances[k]
        a, b, c = np.sqrt(intercept), slope_on_intercept * np.sqrt(intercept), np.sqrt(slope)
        for s in range(row_count):
            weight[s] = (noise[k, s] > 0) / (error + measurement * noise[k, s])
            sqrt_weight[s] = np.sqrt(weight[s])
        _write_subject_sums(weight, t, t, subject_starts, wt, wtt)
        _write_subject_sums(sqrt_weight, sqrt_weight, t, subject_starts, w, wt)
        for i in range(subject_count):
            # The inverse Cholesky factor of M is [[p, 0], [-q * ratio, q]].
            m11, m12, m22 = _compute_capacitance(w[i], wt[i], wtt[i], a, b, c)
            p[i], q[i], ratio[i] = 1 / np.sqrt(m11), 1 / np.sqrt(m22 - m12 * m12 / m11), m12 / m11
            projection = a * w[i] + b * wt[i]
            o1[i], o2[i] = p[i] * projection, q[i] * (c * wt[i] - ratio[i] * projection)
        for j in range(column_count + 1):
            column = x[j] if j < column_count else y[k]
            row, correction = weighted[j], corrections[j]
            for s in range(row_count):
                row[s] = sqrt_weight[s] * column[s]
            _write_subject_sums(weight, column, t, subject_starts, sums, time_sums)
            for i in range(subject_count):
                projection = a * sums[i] + b * time_sums[i]
                first, second = p[i] * projection, q[i] * (c * time_sums[i] - ratio[i] * projection)
                correction[i], correction[subject_count + i] = first, second
            for f in range(family_count):
                total = one_one = 0.0
                for i in range(family_starts[f], family_starts[f + 1]):
                    total += sums[i] - o1[i] * correction[i] - o2[i] * correction[subject_count + i]
                    one_one += w[i] - o1[i] * o1[i] - o2[i] * o2[i]
                correction[2 * subject_count + f] = total * np.sqrt(family / (1 + family * one_one))
        np.subtract(np.dot(weighted, weighted.T), np.dot(corrections, corrections.T), out[k])


@compile_kernel(inline="always")
def _write_subject_sums(
    weight: Float64Array,
    values: Float64Array,
    t: Float64Array,
    subject_starts: IndexArray,
    sums: Float64Array,
    time_sums: Float64Array,
) -> None:
    """Write the two entries of each subject's Z' diag(weight) values to `sums` and `time_sums`."""
    for i in range(sums.size):
        total = moment = 0.0
        s, stop = np.uint64(subject_starts[i]), np.uint64(subject_starts[i + 1])
        while s < stop:
            term = weight[s] * values[s]
            total, moment, s = total + term, moment + term * t[s], s + np.uint64(1)
        sums[i], time_sums[i] = total, moment


@compile_kernel(error_model="numpy")
def _compute_inverse_cholesky(matrices: Float64Array, ridge: float) -> Float64Array:
    """Compute `compute_inverse_cholesky` for `matrices` of shape (count, size, size)."""
    size = matrices.shape[1]
    inverses, lower = np.zeros_like(matrices), np.zeros(size)
    for k in range(len(matrices)):
        matrix, inverse = matrices[k], inverses[k]
        for i in range(size):  # row i of the factor, then of its inverse
            pivot = matrix[i, i]
            for j in range(i):
                lower[j] = 0
                for m in range(j + 1):
                    lower[j] += inverse[j, m] * matrix[i, m]
                pivot -= lower[j] * lower[j]
            inverse[i, i] = 1 / np.sqrt(max(pivot, 0.0) + ridge)
            for m in range(i):
                for j in range(m, i):
                    inverse[i, m] -= lower[j] * inverse[j, m] * inverse[i, i]
    return inverses
