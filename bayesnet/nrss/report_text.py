"""The notes, the finding and the methods paragraph of an NRSS fit."""

from dataclasses import dataclass

import pandas as pd

from bayesnet.core.metadata import FitMetadata
from bayesnet.errors import format_examples
from bayesnet.nrss.design import OUTLYING_SCALE
from bayesnet.nrss.inference.engine import DataSummary
from bayesnet.nrss.inference.scan.tails import MIN_MEASURED_P_VALUE
from bayesnet.nrss.schema import NRSSMetadata, OptionMetadata
from bayesnet.report.references import Reference, add_citations, join_sentences

FAMILY_SENTENCES = {
    "binomial": "Edges were present or absent, with a logit link.",
    "poisson": "Edges were Poisson counts, with a log link.",
    "negative-binomial": "Edges were negative binomial counts, with a log link.",
}
DIRECTION_PHRASES = {"raises": "stronger", "lowers": "weaker", "mixed": "both stronger and weaker"}
SHAPE_PHRASES = {
    "clique": "in a clique of {n_nodes} nodes, chiefly {main_nodes}",
    "hub": "at a hub, chiefly {main_nodes}",
    "block": "in a block between two sets of nodes, chiefly {main_nodes}",
    "edges": "on single edges, chiefly among {main_nodes}",
    "diffuse": "in a diffuse pattern over {n_nodes} nodes, chiefly {main_nodes}",
}
SEVERAL_TERMS_PHRASE = (
    "in {term_count} sub-networks (main shape: {shape}) over {n_nodes} nodes, chiefly {main_nodes}"
)


@dataclass(frozen=True, kw_only=True)
class FitDescription:
    """The records and counts from which the text is written."""

    run: FitMetadata
    options: OptionMetadata
    metadata: NRSSMetadata
    is_genetic: bool  # whether the predictors have chromosomes or alleles
    predictor_count: int
    tested_count: int
    factor_count: int
    draw_shape: tuple[int, ...] | None  # the chains and draws of a posterior

    @property
    def noun(self) -> str:
        """The noun for one predictor."""
        if self.metadata.exposure_levels is not None:
            return "exposure"
        return "SNP" if self.is_genetic else "predictor"


def list_notes(summary: DataSummary) -> list[str]:
    """Return what the fit assumed or excluded, as sentences without subject IDs."""
    notes = []
    if summary.untested_predictor_count:
        notes.append(
            f"{summary.untested_predictor_count:,} predictors do not vary beyond the covariates, "
            "and were not tested."
        )
    if summary.missing_call_count:
        notes.append(
            f"{summary.missing_call_count:,} missing predictor values count as their predictor's "
            "mean."
        )
    if summary.excluded_edge_count:
        notes.append(
            f"{summary.excluded_edge_count:,} of {summary.edge_count:,} edges never vary, or are "
            "in too few scans, and were left out."
        )
    if summary.outlying_subject_count:
        notes.append(
            f"Scans that deviate over {OUTLYING_SCALE:g} times as much as the median one have "
            f"little weight ({summary.outlying_subject_count:,} here). Check them for failed "
            "processing or other units."
        )
    if summary.collinear_snps.size:
        notes.append(
            f"The predictors {format_examples(summary.collinear_snps)} are collinear, so the data "
            "identify only the differences between their effects. The smallest effects with those "
            "differences are shown."
        )
    return notes


def format_finding(description: FitDescription, loci: pd.DataFrame, p_value: float) -> str:
    """State the result, for the first lines of a report.

    Args:
        description: The fit's metadata and counts.
        loci: The table of loci or of selected exposures, with the further column `term_count`.
        p_value: The p-value of the overall test.
    """
    metadata = description.metadata
    noun = description.noun
    rate = f"at a false discovery rate of {100 * metadata.fdr:g}%"
    if metadata.exposure_levels is not None:
        exposures = list(metadata.exposure_levels)
        return _format_exposure_finding(description, exposures, loci, p_value, rate)

    scope = f"{format_count(description.tested_count, noun)} in {metadata.subject_count:,} subjects"
    if loci.empty:
        return (
            f"Nothing was found. In a test of {scope}, no {noun} was selected {rate}. "
            "Effects too small for this sample are not ruled out."
        )
    lead = loci.iloc[0]
    subject = str(lead.name)
    if pd.notna(lead["effect_allele"]):
        subject = f"the {lead['effect_allele']} allele of {lead.name}"
    singular = "predictor"
    plural = "distinct predictors"
    if description.is_genetic:
        singular = "locus"
        plural = "loci"
    count = f"1 {singular} is" if len(loci) == 1 else f"{len(loci):,} {plural} are"
    return (
        f"{count} associated with the connectome, in a test of {scope}, {rate}. "
        f"In the strongest, {_format_effect(subject, lead)} ({_format_p_value(lead['p_value'])}). "
        f"{_format_edges(metadata, lead, 'at that rate')}"
    ).strip()


def format_methods(description: FitDescription) -> str:
    """Write a paragraph for a paper, with its references attached."""
    run = description.run
    metadata = description.metadata
    noun = description.noun
    predictors = format_count(description.predictor_count, noun)
    if metadata.exposure_levels is not None:
        predictors = run.description["Exposure"]
    covariates = "No covariates were named."
    if metadata.coding.formula:
        covariates = (
            f"Covariates ({metadata.coding.formula}) had free coefficients on each edge, and were "
            f"projected out of each {noun}."
        )
    statements = [
        add_citations(
            f"Connectomes ({run.description['Connectomes']}) of {metadata.subject_count:,} "
            f"subjects were regressed on {predictors} with network response structural shrinkage "
            f"(NRSS; Zhao et al.), as implemented in bayesnet {run.version}.",
            Reference.ZHAO_NRSS,
        ),
        FAMILY_SENTENCES.get(description.options.family, ""),
        covariates,
        *_list_structure_methods(description),
    ]
    if description.options.published:
        statements.append(
            f"The model was the published one: one unsigned clique per {noun}, and no factors."
        )
    if metadata.engine_version == 1:
        return join_sentences([*statements, *_list_version_1_methods(description)])
    return join_sentences(
        [*statements, *_list_selection_methods(description), *_list_estimation_methods(description)]
    )


def _format_exposure_finding(
    description: FitDescription, exposures: list[str], loci: pd.DataFrame, p_value: float, rate: str
) -> str:
    metadata = description.metadata
    names = " or ".join(exposures)
    test = f"in {metadata.subject_count:,} subjects ({_format_p_value(p_value)})"
    opening = f"The connectome is associated with {names} {test}."
    if loci.empty and p_value <= metadata.fdr:
        reason = "No single exposure or level was selected"
        if description.options.published:
            reason += " by the published model: the effect is negative, or the priors remove it"
        return f"{opening} {reason}."
    if loci.empty:
        return (
            f"Nothing was found {rate}. The connectome is not detectably associated with "
            f"{names} {test}. Effects too small for this sample are not ruled out."
        )
    lead = loci.iloc[0]
    subject = f"A higher {lead.name}"
    if lead["contrast"] != "per unit":
        subject = f"The contrast of {lead['contrast']}"
        if len(exposures) > 1:
            subject += f" ({lead.name})"
    return f"{opening} {_format_effect(subject, lead)}. {_format_edges(metadata, lead, rate)}"


def _list_selection_methods(description: FitDescription) -> list[str]:
    metadata = description.metadata
    noun = description.noun
    statements = []
    if not description.options.published:
        statements.append(
            "Beyond the published model, an effect was a sum of signed rank-two terms: cliques, "
            "hubs, blocks, single edges or diffuse patterns."
        )
        if description.options.family == "gaussian":
            statements.append(
                "Noise had edge and subject scales, and latent factors "
                f"({description.factor_count} found)."
            )
    blocks = "atlas networks" if metadata.has_atlas_blocks else "clusters of the mean connectome"
    scan = (
        f"Each {noun} was tested with studentized statistics for cliques, hubs, bicliques, single "
        f"edges, diffuse effects and blocks between {metadata.block_count} {blocks}. The p-value "
        f"of its best statistic came from permutations (seed {description.run.seed}), and beyond "
        "their range from multilevel splitting (Au and Beck 2001); a p-value below "
        f"{MIN_MEASURED_P_VALUE:g} is an extrapolated bound."
    )
    statements.append(add_citations(scan, Reference.AU_BECK_2001))
    if description.predictor_count > 1:
        if metadata.exposure_levels is not None:
            combination = "The overall p-value combined the columns and levels (Simes 1986)."
            statements.append(add_citations(combination, Reference.SIMES_1986))
        selection = (
            f"Each selected {noun} passed the Benjamini-Hochberg rule at a false discovery rate of "
            f"{metadata.fdr:g}, given those with stronger evidence."
        )
        statements.append(add_citations(selection, Reference.BENJAMINI_HOCHBERG_1995))
    return statements


def _list_estimation_methods(description: FitDescription) -> list[str]:
    metadata = description.metadata
    noun = description.noun
    mode = add_citations(
        f"The posterior mode was found by EM ({description.run.description['Priors']}). Each edge "
        "was then tested by its own regression with a robust variance, and listed by the "
        f"Benjamini-Hochberg rule at {metadata.fdr:g}, within each term and among the remaining "
        "edges. The 95% intervals used robust variances, and were widened for the selection of the "
        f"{noun} and of the edges (Benjamini and Yekutieli 2005).",
        Reference.BENJAMINI_HOCHBERG_1995,
        Reference.BENJAMINI_YEKUTIELI_2005,
    )
    if description.draw_shape is None:
        return [mode]
    chain_count, draw_count = description.draw_shape
    posterior = add_citations(
        f"Effects are means of {chain_count} chains of {draw_count:,} posterior draws, with the "
        "sandwich covariance over families (Shaby 2014). The prior's scales and any latent factors "
        "were fixed at their mode.",
        Reference.SHABY_2014,
    )
    sampler = "The draws came from NUTS."
    if metadata.normal_limit_count:
        sampler = (
            "Draws came from the posterior's normal limit for "
            f"{format_count(metadata.normal_limit_count, noun)} with many edges, and from NUTS "
            "for any other."
        )
    return [mode, posterior, add_citations(sampler, Reference.HOFFMAN_GELMAN_2014)]


def _list_version_1_methods(description: FitDescription) -> list[str]:
    """Describe a fit that was stored in format 1."""
    run = description.run
    noun = description.noun
    statements = []
    if not description.options.published:
        statements.append(
            f"Beyond the published model, each clique had a sign, a {noun} could have several, and "
            "nodes were chosen by their z-scores."
        )
        if description.options.family == "gaussian":
            statements.append(
                f"Noise had a scale per edge, and latent factors ({description.factor_count} "
                "found)."
            )
    selection = (
        f"Each {noun} was scored for cliques, single edges and diffuse effects. Its p-value came "
        f"from permutations (seed {run.seed}), with a fitted tail beyond their range. "
        "Selection used the Benjamini-Hochberg rule at a false discovery rate of "
        f"{description.metadata.fdr:g}. The posterior mode was found by EM "
        f"({run.description['Priors']}). Every edge of a selected clique is listed."
    )
    statements.append(add_citations(selection, Reference.BENJAMINI_HOCHBERG_1995))
    if description.draw_shape is not None:
        chain_count, draw_count = description.draw_shape
        posterior = (
            f"Effects are means of {chain_count} NUTS chains of {draw_count:,} draws, with "
            "the sandwich covariance over families (Shaby 2014). The 95% intervals are conditional "
            "on the selection, and do not allow for it."
        )
        statements.append(
            add_citations(posterior, Reference.HOFFMAN_GELMAN_2014, Reference.SHABY_2014)
        )
    return statements


def _list_structure_methods(description: FitDescription) -> list[str]:
    metadata = description.metadata
    statements = []
    if metadata.is_structure_assessed and metadata.has_inferred_relatives:
        search = (
            "A pruned panel of common variants was searched for relatives (KING-robust kinship)."
        )
        statements.append(add_citations(search, Reference.MANICHAIKUL_2010))
    families = "Subjects were assumed to be unrelated."
    if metadata.family_count < metadata.subject_count:
        families = (
            f"Subjects belonged to {metadata.family_count:,} families, which the null resampled as "
            "units: by exchange with a similar family, or by negating the centered "
            f"{description.noun}."
        )
    if not metadata.is_structure_assessed:
        if description.is_genetic:
            return [families, "The genotypes were not searched for relatives or ancestry."]
        return [families]
    count = metadata.component_count
    ancestry = (
        f"Of the panel's principal components (Patterson et al. 2006), {count or 'none'} "
        f"{'were' if count > 1 else 'was'} added to the covariates."
    )
    return [*statements, families, add_citations(ancestry, Reference.PATTERSON_2006)]


def _format_effect(subject: str, lead: pd.Series) -> str:
    shape = SHAPE_PHRASES[lead["shape"]].format(**lead)
    if lead["term_count"] > 1 and lead["shape"] != "diffuse":
        shape = SEVERAL_TERMS_PHRASE.format(**lead)
    return (
        f"{subject} is associated with {DIRECTION_PHRASES[lead['direction']]} connections {shape}"
    )


def _format_edges(metadata: NRSSMetadata, lead: pd.Series, rate: str) -> str:
    if metadata.engine_version == 1:
        return ""
    count = lead["n_edges"]
    if not count:
        return f"No single edge is significant {rate}."
    return f"{format_count(count, 'edge')} {'is' if count == 1 else 'are'} significant {rate}."


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun`, which is plural unless `count` is 1."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _format_p_value(p_value: float) -> str:
    return (
        f"p < {MIN_MEASURED_P_VALUE:g}" if p_value < MIN_MEASURED_P_VALUE else f"p = {p_value:.2g}"
    )
