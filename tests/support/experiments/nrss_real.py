"""The experiment of `benchmarks/nrss_real.py`, which tests run with other seeds."""

from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.stats.graphs import convert_to_matrices
from tests.support.datasets import load_hcp_connectomes
from tests.support.measurement import time_call

LEFT_ISOCORTEX = slice(0, 41)
RIGHT_ISOCORTEX = slice(166, 207)


def analyze_mouse_strains(data_directory: Path, seed: int) -> dict[str, float]:
    directory = data_directory / "mouse_strains"
    table = bn.read_table(directory / "subjects.csv")
    strains = pd.get_dummies(table.set_index("participant_id")["genotype"])
    model = bn.NRSS(
        directory / "connectomes.npz", strains, table, covariates="sex", transform="log1p"
    )
    fit, seconds = time_call(lambda: model.fit(seed=seed, quiet=True))
    # The indicators identify only differences, so the effect is taken from the mean of the strains.
    effect = (fit.effect("BTBR") - sum(map(fit.effect, strains)) / strains.shape[1]).to_numpy()
    edges = model.cohort.connectomes.edges
    btbr = strains["BTBR"].to_numpy()
    contrast = convert_to_matrices(edges[btbr].mean(axis=0) - edges.mean(axis=0))
    interhemispheric_effects = effect[LEFT_ISOCORTEX, RIGHT_ISOCORTEX]
    return {
        "BTBR selected": fit.snps.loc["BTBR", "selected"],
        "BTBR p": fit.snps.loc["BTBR", "p_value"],
        "BTBR, left to right isocortex": interhemispheric_effects.mean(),
        "share of those edges lowered": np.mean(interhemispheric_effects < 0),
        "BTBR, within left isocortex": effect[LEFT_ISOCORTEX, LEFT_ISOCORTEX].mean(),
        "BTBR, correlation with its raw contrast": np.corrcoef(effect.flat, contrast.flat)[0, 1],
        "BTBR, largest effect over largest contrast": abs(effect).max() / abs(contrast).max(),
        "mice converged": fit.diagnose().ok,
        "mice, s": seconds,
    }


def analyze_reading_score(data_directory: Path, seed: int) -> dict[str, float]:
    subjects = bn.read_table(data_directory / "hcp200_reading" / "subjects.csv")
    score = subjects[["subject", "reading_age_adjusted"]]
    fit, seconds = time_call(
        lambda: bn.NRSS(load_hcp_connectomes(data_directory), score).fit(seed=seed, quiet=True)
    )
    return {
        "reading selected": fit.snps["selected"].iloc[0],
        "reading p": fit.snps["p_value"].iloc[0],
        "reading, mean effect": fit.effect("reading_age_adjusted").to_numpy().mean(),
        "reading, s": seconds,
    }
