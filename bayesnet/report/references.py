"""The bibliography, and text that cites its entries by key."""

from collections.abc import Iterable
from enum import Enum


class Reference(Enum):
    """A work that a methods paragraph may cite. The value is its entry in the bibliography."""

    ZHAO_NRSS = (
        "Zhao, Chang, Zhang and Zhang. Genetic underpinnings of brain structural connectome for "
        "young adults. arXiv:2212.00967."
    )
    BLNR = "Bayesian longitudinal network regression with application to brain connectome genetics."
    KARAS_2017 = (
        "Karas et al. (2017). Brain connectivity-informed regularization methods for regression. "
        "doi:10.1101/117945."
    )
    BRZYSKI_2021 = (
        "Brzyski et al. (2021). Connectivity-informed adaptive regularization for generalized "
        "outcomes."
    )
    LI_NETWORK_COX = (
        "Li, Zeng, Marder and Wang. Constructing disease onset signatures using multi-dimensional"
        " network-structured biomarkers. Biostatistics."
    )
    BENJAMINI_HOCHBERG_1995 = (
        "Benjamini and Hochberg (1995). Controlling the false discovery rate. Journal of the "
        "Royal Statistical Society B."
    )
    BENJAMINI_YEKUTIELI_2005 = (
        "Benjamini and Yekutieli (2005). False discovery rate-adjusted multiple confidence "
        "intervals for selected parameters. Journal of the American Statistical Association."
    )
    AU_BECK_2001 = (
        "Au and Beck (2001). Estimation of small failure probabilities in high dimensions by "
        "subset simulation. Probabilistic Engineering Mechanics."
    )
    BESAG_CLIFFORD_1989 = (
        "Besag and Clifford (1989). Generalized Monte Carlo significance tests. Biometrika."
    )
    HOFFMAN_GELMAN_2014 = (
        "Hoffman and Gelman (2014). The No-U-Turn sampler. Journal of Machine Learning Research."
    )
    LIU_XIE_2020 = (
        "Liu and Xie (2020). Cauchy combination test. Journal of the American Statistical "
        "Association."
    )
    MANICHAIKUL_2010 = (
        "Manichaikul et al. (2010). Robust relationship inference in genome-wide association "
        "studies. Bioinformatics."
    )
    PATTERSON_2006 = (
        "Patterson, Price and Reich (2006). Population structure and eigenanalysis. PLoS Genetics."
    )
    PIIRONEN_VEHTARI_2017 = (
        "Piironen and Vehtari (2017). Sparsity information and regularization in the horseshoe "
        "and other shrinkage priors. Electronic Journal of Statistics."
    )
    SHABY_2014 = (
        "Shaby (2014). The open-faced sandwich adjustment for MCMC using estimating functions. "
        "Journal of Computational and Graphical Statistics."
    )
    SIMES_1986 = (
        "Simes (1986). An improved Bonferroni procedure for multiple tests of significance. "
        "Biometrika."
    )
    VEHTARI_2017 = (
        "Vehtari, Gelman and Gabry (2017). Practical Bayesian model evaluation using "
        "leave-one-out cross-validation and WAIC. Statistics and Computing."
    )
    VEHTARI_2021 = (
        "Vehtari et al. (2021). Rank-normalization, folding, and localization: an improved R-hat "
        "for assessing convergence of MCMC. Bayesian Analysis."
    )
    VERWEIJ_1993 = (
        "Verweij and van Houwelingen (1993). Cross-validation in survival analysis. Statistics in"
        " Medicine."
    )
    YAO_2018 = (
        "Yao, Vehtari, Simpson and Gelman (2018). Using stacking to average Bayesian predictive "
        "distributions. Bayesian Analysis."
    )


class CitedText(str):
    """A string with the references that it cites.

    `+` and formatting return a plain string, so combine sentences with `join_sentences`.
    """

    references: tuple[Reference, ...] = ()


def add_citations(text: str, *references: Reference) -> CitedText:
    """Return `text` unchanged, with `references` attached after any that it already has."""
    cited_text = CitedText(text)
    cited_text.references = tuple(dict.fromkeys([*_get_references(text), *references]))
    return cited_text


def join_sentences(texts: Iterable[str]) -> CitedText:
    """Join the non-empty `texts` with spaces, and retain their references in order."""
    parts = [sentence for sentence in texts if sentence]
    references = [reference for part in parts for reference in _get_references(part)]
    return add_citations(" ".join(parts), *references)


def list_references(text: str) -> list[str]:
    """Return the bibliography entries that `text` cites: none, if it is a plain string."""
    return [reference.value for reference in _get_references(text)]


def _get_references(text: str) -> tuple[Reference, ...]:
    return text.references if isinstance(text, CitedText) else ()
