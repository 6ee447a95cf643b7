"""The hyperparameters of the NRSS prior, under the paper's symbols."""

from dataclasses import dataclass
from typing import Annotated

from bayesnet.core.priors import LOG_SCALE

PREDICTOR_SD = 5.0  # of the log odds or log mean, which separation would leave unbounded


@dataclass(frozen=True)
class Priors:
    """The hyperparameters. Larger rates and a larger psi shrink more."""

    lambda_f: float  # rate of each SNP-set's scale f
    lambda_h: float  # rate of each SNP-node term h
    psi: Annotated[float, LOG_SCALE]  # mean of the log rate of each node's scale g
    nu: float = 0.1  # variance of those log rates
    tau: float = 2.0  # shape and rate of the Gamma weight on each edge of the network
    eta: float = 1.0


def build_default_priors(subject_count: int, published: bool) -> Priors:
    """Return the authors' priors if `published`, or else the defaults for `subject_count`.

    The defaults assume SNPs and noise of unit variance.
    """
    if published:
        return Priors(lambda_f=300.0, lambda_h=1.0, psi=5.0)
    # A just detectable u is of order N^(-1/4), so this keeps its penalty the same at every N.
    return Priors(lambda_f=1.0, lambda_h=10 * subject_count**0.25, psi=0.0)
