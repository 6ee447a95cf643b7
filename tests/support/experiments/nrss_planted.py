"""The experiment of `benchmarks/nrss_planted.py`, which tests run with other seeds."""

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.nrss.simulate import inject_effects
from bayesnet.stats.graphs import convert_to_edges
from tests.support.measurement import time_call


def run_replicate(
    connectomes: bn.Connectomes, genotypes: bn.Genotypes, seed: int
) -> dict[str, float]:
    """Inject cliques, fit, and score the loci and the effect maps (in the edges' units).

    A locus is a true positive if its credible set contains a causal SNP.
    """
    study = inject_effects(connectomes, genotypes, seed=seed)
    fit, seconds = time_call(
        lambda: bn.NRSS(study.connectomes, study.genotypes).fit(seed=seed, quiet=True)
    )
    leads = fit.snps.loc[study.causal, "locus"].dropna()
    correlations = []
    for snp, lead in leads.items():
        pair = study.genotypes.subset(snps=fit.snps.index.get_indexer([snp, lead])).to_numpy()
        allele_sign = np.sign(pd.DataFrame(pair).corr().iloc[0, 1])
        maps = [
            convert_to_edges(effect.to_numpy())
            for effect in (study.get_true_effect(snp), fit.effect(lead))
        ]
        correlations.append(allele_sign * np.corrcoef(maps)[0, 1])
    return {
        "found": len(leads),
        "false share": 1 - leads.nunique() / len(fit.loci),
        "map correlation": np.mean(correlations),
        "worst map": np.min(correlations),
        "cliques per locus": fit.idata["posterior"].sizes["effect"] / len(fit.loci),
        "seconds": seconds,
    }
