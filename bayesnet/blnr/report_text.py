"""The result summary and the methods paragraph of a BLNR fit."""

import pandas as pd

from bayesnet.blnr.schema import BLNRMetadata, FitRecord
from bayesnet.core.intervals import SIGNIFICANCE_LEVEL
from bayesnet.core.metadata import FitMetadata
from bayesnet.report.references import Reference, add_citations, join_sentences


def format_exposure_name(metadata: BLNRMetadata) -> str:
    """Name the exposure, with the allele or the contrast to which its effects refer."""
    name, levels = metadata.exposure_name, metadata.exposure_levels
    if metadata.effect_allele:
        return f"the {metadata.effect_allele} allele of {name}"
    if levels:
        return f"{name} ({levels[1]} against {levels[0]})"
    return f"{name}"


def format_result_summary(metadata: BLNRMetadata, block_count: int, selected: pd.DataFrame) -> str:
    """State the result for the first lines of a report, with the global test before any pair.

    Args:
        metadata: The fit's metadata.
        block_count: Number of blocks.
        selected: The selected effects, strongest first.
    """
    is_time_effect = selected["term"] == "time"
    parts = [
        _format_exposure_result(metadata, block_count, selected[~is_time_effect]),
        _format_time_result(metadata, int(is_time_effect.sum())),
    ]
    return join_sentences(parts)


def format_methods(record: FitRecord, fit_metadata: FitMetadata) -> str:
    """Write a methods paragraph for a paper, with its references attached."""
    description, metadata = fit_metadata.description, record.metadata
    blocks = f"There were {record.partition.block_count} blocks"
    if record.partition.selection is not None:
        blocks += f", selected {description['Blocks']}"
    parts = [
        add_citations(
            f"Connectomes ({description['Connectomes']}; analyzed: {description['Analysed']}) were "
            "fitted with Bayesian longitudinal network-variant regression (BLNR), "
            f"in bayesnet {fit_metadata.version}.",
            Reference.BLNR,
        ),
        f"{blocks}.",
        _format_partition_method(record),
        f"Each block pair's mean weight had a mixed model (exposure: {description['Exposure']}; "
        f"time: {description['Time']}; covariates: {description['Covariates']}; "
        f"random effects: {description['Random']}), with point-mass spike-and-slab priors "
        f"({description['Model']}; {description['Priors']}).",
        _format_inference_method(record, fit_metadata),
    ]
    if metadata.p_value is not None:
        text = (
            "The exposure's p-value is the Cauchy combination of robust score tests on the "
            "rank-normalized block means, calibrated by permuting the exposure."
        )
        parts.append(add_citations(text, Reference.LIU_XIE_2020))
    if metadata.time_p_value is not None:
        text = "Time's p-value is the Simes combination of the pairs' Wald tests."
        parts.append(add_citations(text, Reference.SIMES_1986))
    return join_sentences(parts)


def _format_exposure_result(metadata: BLNRMetadata, block_count: int, effects: pd.DataFrame) -> str:
    scope = (
        f"{metadata.scan_count:,} scans of {metadata.subject_count:,} subjects, "
        f"with {block_count} blocks"
    )
    if metadata.p_value is None:
        return f"In {scope}, no exposure was tested."
    test = (
        f"{format_exposure_name(metadata)} "
        f"(p = {metadata.p_value:.2g} over all block pairs, in {scope})"
    )
    if effects.empty:
        is_significant = metadata.p_value < SIGNIFICANCE_LEVEL
        result = "No block pair was selected" if is_significant else "Nothing was found"
        return f"{result} for {test}. Effects too small for this sample are not ruled out."

    strongest, pair_count = effects.iloc[0], len(effects.groupby(["block_a", "block_b"]))
    location = f"between blocks {strongest.block_a} and {strongest.block_b}"
    if strongest.block_a == strongest.block_b:
        location = f"within block {strongest.block_a}"
    quantity = "the weights"
    if strongest.term == "interaction":
        quantity = f"the change per unit of {metadata.time_name}"
    return (
        f"The connectome is associated with {test}, in {pair_count} of the block pairs. "
        f"The most probable effect is {location}, where it shifts {quantity} by "
        f"{strongest.estimate:+.3g} (95% interval {strongest.lower:.3g} to {strongest.upper:.3g})."
    )


def _format_time_result(metadata: BLNRMetadata, pair_count: int) -> str:
    if metadata.time_p_value is None:
        return ""
    change = f"change with {metadata.time_name} (p = {metadata.time_p_value:.2g})"
    if pair_count:
        return f"The weights {change} in {pair_count} of the block pairs."
    return f"No block pair shows a clear {change}."


def _format_partition_method(record: FitRecord) -> str:
    if record.metadata.is_partition_given:
        return "The blocks were given."
    criterion = "The blocks were those whose means best explain how edges vary between scans"
    if record.label_draws is not None:
        return f"{criterion}, and were then sampled."
    return f"{criterion}, estimated without the exposure and then fixed."


def _format_inference_method(record: FitRecord, fit_metadata: FitMetadata) -> str:
    chain_count, draw_count = record.effect_draws.shape[:2]
    method = "The variances were fixed at their mode, and the effects drawn exactly given them"
    if fit_metadata.method == "posterior":
        method = f"The posterior was sampled in {chain_count} chains of {draw_count:,} draws"
    return f"{method} (seed {fit_metadata.seed})."
