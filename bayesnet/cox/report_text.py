"""The result summary and the methods paragraph of a Cox fit."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from bayesnet.core.fit import format_p_value
from bayesnet.core.metadata import FitMetadata
from bayesnet.cox.schema import NetworkMetadata, PenalizedMetadata
from bayesnet.data.cohort.assembly import EXCLUSIONS_KEY
from bayesnet.report.references import Reference, add_citations, join_sentences

PAPER = "Li, Zeng, Marder and Wang, Biostatistics"
PROPORTIONAL_HAZARDS_LEVEL = 0.01  # the summary reports a smaller p-value of the risk score


@dataclass(frozen=True, kw_only=True)
class ResultSummary:
    """The results that `format_result_summary` reports.

    Attributes:
        selected: The fit's `summary()` table, largest effect first.
        feature_sd: The standard deviations of all features.
        curve_endpoints: The largest effect per unit at the first and last stage, if they differ.
        likely_features: The likeliest features, if there is an effect that none is selected for.
        index_name: The name of the index, if there is one.
        subject_count: The number of analyzed subjects.
        event_count: The number of their events.
        has_bootstrap_intervals: Whether the intervals are bootstrap percentiles.
        validation_concordance: Harrell's C among the validation subjects, if there were any.
        proportional_hazards_p_value: The p-value of the test of the risk score.
    """

    selected: pd.DataFrame
    feature_sd: pd.Series
    curve_endpoints: pd.Series | None
    likely_features: list[str]
    index_name: str | None
    subject_count: int
    event_count: int
    has_bootstrap_intervals: bool
    validation_concordance: float | None
    proportional_hazards_p_value: float


def format_result_summary(summary: ResultSummary) -> str:
    """Describe what was selected, how well it predicts, and whether hazards are proportional."""
    sample_text = f"{summary.subject_count:,} subjects with {summary.event_count:,} events"
    if summary.selected.empty:
        statements = _describe_empty_selection(summary, sample_text)
    else:
        statements = _describe_selection(summary, sample_text)
    if summary.validation_concordance is not None:
        statements.append(
            f"Concordance among the held-out subjects is {summary.validation_concordance:.3f}."
        )
    p_value = summary.proportional_hazards_p_value
    if p_value < PROPORTIONAL_HAZARDS_LEVEL:
        statements.append(
            f"The risk score's effect changes with time ({format_p_value(p_value)}), so read the "
            "hazard ratios as averages over the follow-up."
        )
    return " ".join(statements)


def format_network_methods(
    fit_metadata: FitMetadata,
    metadata: NetworkMetadata,
    *,
    feature_count: int,
    index_name: str | None,
    has_edges: bool,
    chain_count: int,
    draw_count: int,
) -> str:
    """Write NetworkCox's methods paragraph, with its citations.

    Args:
        fit_metadata: The description, version and seed of the fit.
        metadata: The selection threshold.
        feature_count: The number of features.
        index_name: The name of the index, if there is one.
        has_edges: Whether the graph has any edge.
        chain_count: The number of chains.
        draw_count: The number of draws per chain.
    """
    model_text = f"a Bayesian form of the network Cox model of {PAPER}"
    form = f"a natural cubic spline in {index_name}" if index_name else "constant"
    prior_text = (
        f"Each feature's effect was {form}, under a regularized horseshoe prior "
        "(Piironen and Vehtari 2017)"
    )
    if has_edges:
        prior_text += ", and correlated with its neighbors' through the graph's Laplacian"
    sampling_text = (
        f"NUTS sampled the partial likelihood's posterior in {chain_count} chains of "
        f"{draw_count:,} draws."
    )
    statements = [
        _describe_analysis(fit_metadata, feature_count, model_text),
        add_citations(
            f"{prior_text} ({fit_metadata.description['Priors']}).",
            Reference.PIIRONEN_VEHTARI_2017,
        ),
        add_citations(sampling_text, Reference.HOFFMAN_GELMAN_2014),
        "A feature was selected if its root mean square log hazard ratio per standard deviation "
        f"was more likely than not above {metadata.least_effect:g}, and its direction was 97.5% "
        "certain.",
    ]
    return join_sentences(statements)


def format_penalized_methods(
    fit_metadata: FitMetadata,
    metadata: PenalizedMetadata,
    tuning: pd.DataFrame | None,
    *,
    feature_count: int,
    bootstrap_count: int,
    has_wald_intervals: bool,
) -> str:
    """Write PenalizedCox's methods paragraph, with its citations.

    Args:
        fit_metadata: The description, version and seed of the fit.
        metadata: The selected settings and the fold count.
        tuning: The cross-validation table, if anything was cross-validated.
        feature_count: The number of features.
        bootstrap_count: The number of bootstrap refits, which may be 0.
        has_wald_intervals: Whether the intervals are from the information matrix.
    """
    settings = metadata.settings
    model_text = f"a Cox model ({PAPER}; penalty: {fit_metadata.description['Penalty']})"
    statements = [_describe_analysis(fit_metadata, feature_count, model_text)]
    if metadata.fold_count:
        scope = "on the full sample" if metadata.published else "inside each fold"
        tuning_text = (
            f"Tuning was by {metadata.fold_count}-fold cross-validated partial likelihood (Verweij "
            f"and van Houwelingen 1993), with the scaling and any pilot fit made {scope}."
        )
        statements.append(add_citations(tuning_text, Reference.VERWEIJ_1993))
    if settings.threshold is not None and not metadata.published:
        statements.append(
            "The features retained by trimming were tuned and fitted again without the others."
        )
    # Cross-validation may choose a strength of 0 from a list that has positive ones.
    if settings.strength > 0 or (tuning is not None and tuning["strength"].any()):
        values = [
            f"{name} {value:.3g}" for name, value in asdict(settings).items() if value is not None
        ]
        statements.append(f"The estimate has {', '.join(values)}.")
    if bootstrap_count:
        statements.append(
            f"Intervals are percentiles of {bootstrap_count} bootstrap refits; they include "
            "neither the shrinkage's bias nor the choice of features."
        )
    elif has_wald_intervals:
        statements.append("Intervals are Wald intervals.")
    return join_sentences(statements)


def _describe_empty_selection(summary: ResultSummary, sample_text: str) -> list[str]:
    if summary.likely_features:
        caveat = (
            "Some of them very likely have an effect, but the data cannot tell which, as when "
            "correlated features are proxies for each other. The likeliest are "
            f"{', '.join(summary.likely_features)}."
        )
    else:
        caveat = (
            "Effects too small for this sample, or spread over many features, are not ruled out."
        )
    feature_count = len(summary.feature_sd)
    return [f"None of the {feature_count:,} features was selected, in {sample_text}.", caveat]


def _describe_selection(summary: ResultSummary, sample_text: str) -> list[str]:
    selected_count = len(summary.selected)
    largest = summary.selected.iloc[0]
    sd = summary.feature_sd[largest.name]
    effect_text = f"a hazard ratio of {largest.hazard_ratio_per_sd:.3g} per standard deviation"
    if summary.index_name is not None:
        effect_text += f" at {summary.index_name} {largest.stage:.3g}"
    lower, upper = np.exp(largest[["lower", "upper"]].astype(float) * sd)
    if np.isfinite(lower):
        interval_name = "bootstrap range" if summary.has_bootstrap_intervals else "interval"
        effect_text += f" (95% {interval_name} {lower:.3g} to {upper:.3g})"
    verb = "was" if selected_count == 1 else "were"
    statements = [
        f"Of {len(summary.feature_sd):,} features, {selected_count} {verb} selected, "
        f"in {sample_text}.",
        f"The largest effect is that of {largest.name}: {effect_text}.",
    ]
    if summary.curve_endpoints is not None:
        ratios = np.exp(summary.curve_endpoints * sd)
        first, last = (f"{ratio:.3g} at {stage:.3g}" for stage, ratio in ratios.items())
        statements.append(f"Its curve runs from {first} to {last}.")
    return statements


def _describe_analysis(metadata: FitMetadata, feature_count: int, model_text: str) -> str:
    lines = metadata.description
    text = (
        f"In {lines['Analysed']} ({lines['Outcome']}; left out: {lines[EXCLUSIONS_KEY]}), "
        f"the hazard was regressed on {feature_count:,} features with {model_text}, in bayesnet "
        f"{metadata.version} (seed {metadata.seed}). Index: {lines['Index']}. "
        f"Network: {lines['Network']}. Unpenalized covariates: {lines['Covariates']}."
    )
    return add_citations(text, Reference.LI_NETWORK_COX)
