"""A test that the features predict the outcome, which assumes neither equal nor normal errors.

With r the residuals of the covariates-only model and K the fit's hat matrix, the statistic is r'Kr
without its diagonal. One outlying subject adds only to that diagonal, and so cannot raise it.
"""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc

from bayesnet.array_types import Float64Array
from bayesnet.ripeer.design import SpectralDesign
from bayesnet.ripeer.inference.laplace import LaplaceApproximation

MAX_DEGREES_OF_FREEDOM = 1e6  # the chi-square distribution is then effectively normal
MIN_RELATIVE_VARIANCE = 1e-14  # below this, the off-diagonal entries are rounding error


def compute_p_value(
    design: SpectralDesign, posterior: LaplaceApproximation, residuals: Float64Array
) -> float:
    """Approximate the p-value over all sign flips by a chi-square with the same three cumulants.

    Args:
        design: The regression.
        posterior: The posterior of the coefficients, which defines the hat matrix.
        residuals: The residuals of the covariates-only model, shape (subject_count,).
    """
    whitened = solve_triangular(
        posterior.cholesky_factor, design.columns.T, trans="T", check_finite=False
    )
    factor = whitened[design.x.shape[1] :] * residuals  # factor' factor = diag(r) K diag(r)
    diagonal = np.einsum("ji,ji->i", factor, factor)
    statistic = np.square(factor.sum(axis=1)).sum() - diagonal.sum()
    second, third = _compute_power_traces(factor, diagonal)
    if second <= MIN_RELATIVE_VARIANCE * (diagonal @ diagonal):
        return 1.0
    degrees_of_freedom = 1 / max((max(third, 0) / second**1.5) ** 2, 1 / MAX_DEGREES_OF_FREEDOM)
    chi_square = degrees_of_freedom + statistic * np.sqrt(degrees_of_freedom / second)
    return float(chdtrc(degrees_of_freedom, max(chi_square, 0)))


def _compute_power_traces(factor: Float64Array, diagonal: Float64Array) -> tuple[float, float]:
    """Return trace(A²) and trace(A³) for A = factor' factor - diag(diagonal).

    The products are formed in the smaller dimension of `factor`.
    """
    if len(factor) >= diagonal.size:
        off_diagonal = factor.T @ factor - np.diag(diagonal)
        third = np.vdot(off_diagonal @ off_diagonal, off_diagonal)
        return np.square(off_diagonal).sum(), float(third)
    gram, weighted = factor @ factor.T, factor * np.sqrt(diagonal)
    third = np.vdot(gram, gram @ gram.T - 3 * (weighted @ weighted.T)) + 2 * np.sum(diagonal**3)
    return np.square(gram).sum() - diagonal @ diagonal, third
