"""The result summary and the methods paragraph of a riPEER fit."""

import pandas as pd

from bayesnet.core.fit import format_p_value
from bayesnet.core.intervals import SIGNIFICANCE_LEVEL
from bayesnet.core.metadata import FitMetadata
from bayesnet.report.references import Reference, add_citations, join_sentences
from bayesnet.ripeer.schema import NO_FEATURES, PLAIN_RIDGE, REWIRED_GRAPHS, RiPEERMetadata
from bayesnet.stats.families import FAMILIES


def excludes_zero(table: pd.DataFrame) -> pd.Series:
    """Return whether the interval from `lower` to `upper` excludes zero, for each row."""
    return table["lower"] * table["upper"] > 0


def format_effect_name(metadata: RiPEERMetadata) -> str:
    """Name the quantity that a coefficient changes, such as "the log odds of group = case"."""
    if metadata.family_name == "gaussian":
        return metadata.outcome
    level = f" = {metadata.levels[1]}" if metadata.levels else ""
    return f"{FAMILIES[metadata.family_name].effect_label} of {metadata.outcome}{level}"


def format_result_summary(
    metadata: RiPEERMetadata,
    fit_metadata: FitMetadata,
    coefficients: pd.DataFrame,
    evidence: pd.DataFrame | None,
    graph_helps: bool | None,
) -> str:
    """State whether the features predict the outcome, which ones do, and whether the graph helps.

    Args:
        metadata: The outcome and its family.
        fit_metadata: The description of the data.
        coefficients: By feature, `estimate, lower, upper`, in descending order of |z|.
        evidence: The `p_value` against each null model, or None if a weight was fixed.
        graph_helps: Whether all of those tests are significant.
    """
    scope = f"{len(coefficients):,} features in {fit_metadata.description['Analysed']}"
    selected = coefficients[excludes_zero(coefficients)]
    selection_text = _format_selected_features(metadata, selected)
    if evidence is None:
        return f"{metadata.outcome} was regressed on {scope}. {selection_text}"

    p_values = evidence["p_value"]
    overall_text = f"{metadata.outcome} ({format_p_value(p_values[NO_FEATURES])})"
    if p_values[NO_FEATURES] > SIGNIFICANCE_LEVEL:
        text = (
            f"Nothing was found: {scope} do not predict {overall_text}. "
            "Effects too small for this sample are not ruled out."
        )
        if len(selected):
            text += (
                " Some intervals exclude zero, but do not rely on them: they may result from a few "
                "outlying subjects or from unequal variances. A transform of the outcome or the "
                "features may help."
            )
        return text
    graph_text = "The graph helps" if graph_helps else "The graph does not clearly help"
    return (
        f"Together, {scope} predict {overall_text}. {selection_text} {graph_text}: "
        f"{format_p_value(p_values[PLAIN_RIDGE])} against plain ridge, and "
        f"{format_p_value(p_values[REWIRED_GRAPHS])} against rewired graphs."
    )


def format_methods(
    metadata: RiPEERMetadata,
    fit_metadata: FitMetadata,
    *,
    feature_count: int,
    penalties: dict[str, float],
    draw_shape: tuple[int, int],
    rewiring_count: int | None,
) -> str:
    """Write a methods paragraph, with its references attached.

    Args:
        metadata: The outcome and its family.
        fit_metadata: The method, seed and description of the data.
        feature_count: The number of features.
        penalties: The estimates of the weights `graph` and `ridge`.
        draw_shape: The number of chains, and of draws in each.
        rewiring_count: The number of rewired graphs, or None if the graph was not tested.
    """
    description = fit_metadata.description
    papers, references = "Karas et al. 2017", [Reference.KARAS_2017]
    if metadata.family_name != "gaussian":
        papers += "; Brzyski et al. 2021"
        references.append(Reference.BRZYSKI_2021)
    estimator = " (posterior medians)" if fit_metadata.method == "posterior" else ""
    parts = [
        add_citations(
            f"The outcome ({description['Outcome']}) of {description['Analysed']} was regressed on "
            f"{feature_count:,} features with riPEER ({papers}), in bayesnet "
            f"{fit_metadata.version} (seed {fit_metadata.seed}).",
            *references,
        ),
        f"Unpenalized covariates: {description['Covariates']}.",
        f"The network had {description['Network']} ({description['Penalty']}).",
        _format_inference(metadata, fit_metadata, draw_shape),
        f"The graph weight was {penalties['graph']:.3g} and the ridge weight "
        f"{penalties['ridge']:.3g}{estimator}.",
    ]
    if rewiring_count is not None:
        tests_text = (
            "The model was tested against one without features and against plain ridge by "
            "marginal likelihood ratios, the first also by flipping the residuals' signs, and "
            f"the graph against {rewiring_count} degree-preserving rewirings by a score "
            "statistic (Besag and Clifford 1989)."
        )
        parts.append(add_citations(tests_text, Reference.BESAG_CLIFFORD_1989))
    return join_sentences(parts)


def _format_selected_features(metadata: RiPEERMetadata, selected: pd.DataFrame) -> str:
    if selected.empty:
        return "No single feature's interval excludes zero."
    first = selected.iloc[0]
    return (
        f"The 95% interval excludes zero for {len(selected)} of them. The clearest is "
        f"{first.name}: one unit more shifts {format_effect_name(metadata)} by "
        f"{first.estimate:+.3g} ({first.lower:.3g} to {first.upper:.3g})."
    )


def _format_inference(
    metadata: RiPEERMetadata, fit_metadata: FitMetadata, draw_shape: tuple[int, int]
) -> str:
    is_gaussian = metadata.family_name == "gaussian"
    if fit_metadata.method == "map":
        if metadata.published:
            criterion = "mdpeer's criterion"
        elif is_gaussian:
            criterion = "REML"
        else:
            criterion = "Laplace's approximation to the marginal likelihood"
        return (
            f"Weights that were not fixed were estimated by {criterion}, "
            "and the intervals are conditional on them."
        )
    chain_count, draw_count = draw_shape
    priors_text = f"Under the priors {fit_metadata.description['Priors']}"
    if is_gaussian:
        return (
            f"{priors_text}, the weights were integrated numerically, "
            f"and {chain_count * draw_count:,} independent draws taken."
        )
    return add_citations(
        f"{priors_text}, the posterior was sampled by NUTS in "
        f"{chain_count} chains of {draw_count:,} draws.",
        Reference.HOFFMAN_GELMAN_2014,
    )
