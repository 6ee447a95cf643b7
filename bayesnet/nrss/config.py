"""The settings of an NRSS search. With the data and the seed, they determine its result."""

from dataclasses import dataclass
from typing import Self

from bayesnet.array_types import IndexArray
from bayesnet.nrss.priors import Priors


@dataclass(frozen=True, kw_only=True)
class ModelVariant:
    """The ways in which the default model extends the published one."""

    standardizes_predictors: bool  # to unit variance; otherwise they are centered dosages
    estimates_subject_scales: bool  # of Gaussian noise
    estimates_noise: bool  # edge scales and latent factors; otherwise all edges share a variance
    has_signed_terms: bool
    has_rank_two_terms: bool  # hubs, blocks and single edges; otherwise a term is one clique
    max_terms_per_snp: int
    selects_nodes: bool  # by their z-scores; otherwise the prior alone sets weights to 0
    selects_under_default_priors: bool  # so that no choice of priors changes what is selected
    restores_empty_terms: bool  # that passed the tests, and that the prior shrinks to 0


DEFAULT_VARIANT = ModelVariant(
    standardizes_predictors=True,
    estimates_subject_scales=True,
    estimates_noise=True,
    has_signed_terms=True,
    has_rank_two_terms=True,
    max_terms_per_snp=16,
    selects_nodes=True,
    selects_under_default_priors=True,
    restores_empty_terms=True,
)
PUBLISHED_VARIANT = ModelVariant(
    standardizes_predictors=False,
    estimates_subject_scales=False,
    estimates_noise=False,
    has_signed_terms=False,
    has_rank_two_terms=False,
    max_terms_per_snp=1,
    selects_nodes=False,
    selects_under_default_priors=False,
    restores_empty_terms=False,
)


@dataclass(frozen=True, kw_only=True)
class SearchThresholds:
    """The main constants of forward selection and of EM. A fit stores their values.

    The modules of `inference.selection` and `inference.em` define others, which are not stored.
    """

    # The rounds of forward selection.
    max_rounds: int = 40
    max_idle_rounds: int = 3  # that add terms to selected SNPs, but explain little
    min_growth_fraction: float = 0.01  # of the loci or terms; fewer new ones leave a round idle
    min_shortlist_size: int = 2048
    shortlist_fraction: float = 1 / 24  # of all SNPs
    rescan_threshold: float = 0.05  # the decrease in mean log variance that outdates a scan

    # The admission and removal of terms.
    same_pattern_cosine: float = 0.6  # above this, a correlated candidate may be a proxy
    min_evidence_ratio: float = 0.25  # below this, other terms have absorbed a term's effect
    strong_evidence_ratio: float = 3.0
    strong_p_value: float = 1e-10
    minor_fraction: float = 0.1  # of the terms: too few new ones to change the effect scale

    # The nodes of a term.
    node_threshold_offset: float = 0.3  # added to the universal threshold, sqrt(2 log node_count)
    max_isolated_size: int = 4  # a single edge with more significant nodes becomes a clique
    dense_clique_z: float = 5.0  # of the chi-square of the nodes outside a clique
    distinct_clique_ratio: float = 2.5  # of the mean squared z-score to the squared node threshold
    min_side_weight_fraction: float = 0.5  # of a hub's weight, for another node on its side

    # EM. A tolerance is an increase in the log posterior per free node weight.
    search_iterations: int = 15
    search_tolerance: float = 2e-3
    final_iterations: int = 1000
    final_tolerance: float = 1e-4


DEFAULT_THRESHOLDS = SearchThresholds()


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """The model's options, as the engine reads them."""

    priors: Priors
    fdr: float
    snp_sets: IndexArray  # per SNP: the set whose prior scale it shares
    variant: ModelVariant
    thresholds: SearchThresholds

    @classmethod
    def from_options(
        cls, priors: Priors, fdr: float, snp_sets: IndexArray, published: bool
    ) -> Self:
        """Collect `priors`, `fdr` and `snp_sets`, and resolve `published` into a `ModelVariant`."""
        return cls(
            priors=priors,
            fdr=fdr,
            snp_sets=snp_sets,
            variant=get_variant(published),
            thresholds=DEFAULT_THRESHOLDS,
        )


def get_variant(published: bool) -> ModelVariant:
    """Return the model variant that the option `published` selects."""
    return PUBLISHED_VARIANT if published else DEFAULT_VARIANT
