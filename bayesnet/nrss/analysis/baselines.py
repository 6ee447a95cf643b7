"""The edge-wise regressions against which NRSS is cross-validated."""

from functools import partial

from bayesnet.array_types import Float64Array
from bayesnet.core.cross_validation import FoldScorer
from bayesnet.core.edge_baselines import AnalyzedScans, EdgewiseBaselines, predict_least_squares
from bayesnet.genetics.operator import GenotypeOperator
from bayesnet.nrss.priors import PREDICTOR_SD
from bayesnet.stats.families import FAMILIES
from bayesnet.stats.glm import EdgeGlm
from bayesnet.stats.projection import compute_design_basis


def build_baselines(
    scans: AnalyzedScans, design: Float64Array, predictors: GenotypeOperator, family: str
) -> dict[str, FoldScorer]:
    """Build the edge-wise baselines.

    Args:
        scans: The analyzed scans.
        design: The design matrix, shape (subject_count, column_count).
        predictors: The centered SNPs or exposures.
        family: The likelihood family under which the covariates are fitted.

    Returns:
        The scorer of each baseline, by name.
    """
    regress = predict_least_squares if family == "gaussian" else partial(_predict_glm_means, family)
    return EdgewiseBaselines(scans, design, predictors, regress).get_scorers()


def _predict_glm_means(
    family: str, y: Float64Array, training_design: Float64Array, test_design: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return each edge's mean given the covariates, for the training and the test subjects."""
    outcome = EdgeGlm.from_edges(family, y, compute_design_basis(training_design), PREDICTOR_SD)
    etas = predict_least_squares(
        outcome.compute_linear_predictor(0.0), training_design, test_design
    )
    fitted, predicted = map(FAMILIES[family].link.compute_mean, etas)
    return fitted, predicted
