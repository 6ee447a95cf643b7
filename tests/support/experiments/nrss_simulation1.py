"""The experiment of `benchmarks/nrss_simulation1.py`, which tests run with other seeds."""

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.nrss.simulate import generate_simulation_1
from bayesnet.stats.graphs import convert_to_edges
from tests.support.measurement import compute_auc, time_call

SCENARIO_PARAMETERS = ["rank", "pattern", "n_nodes", "noise_variance"]
PUBLISHED_RESULTS = pd.DataFrame(
    [
        (1, "P1", 20, 0.1, 0.11, 0.21, 0.98, 0.99),
        (1, "P1", 20, 0.5, 0.89, 1.57, 0.96, 0.99),
        (1, "P1", 70, 0.1, 0.03, 0.14, 1.00, 1.00),
        (1, "P1", 70, 0.5, 0.25, 0.84, 0.99, 1.00),
        (1, "P2", 20, 0.1, 0.31, 0.48, 0.98, 1.00),
        (1, "P2", 20, 0.5, 2.61, 3.96, 0.93, 0.99),
        (1, "P2", 70, 0.1, 0.13, 0.27, 0.98, 1.00),
        (1, "P2", 70, 0.5, 1.28, 2.37, 0.94, 1.00),
        (3, "P1", 20, 0.1, 16.23, 17.15, 0.94, 0.95),
        (3, "P1", 20, 0.5, 16.72, 18.17, 0.93, 0.95),
        (3, "P1", 70, 0.1, 23.36, 23.09, 0.97, 0.97),
        (3, "P1", 70, 0.5, 23.51, 23.73, 0.97, 0.97),
        (3, "P2", 20, 0.1, 18.71, 19.19, 0.91, 0.90),
        (3, "P2", 20, 0.5, 19.90, 21.21, 0.91, 0.90),
        (3, "P2", 70, 0.1, 25.19, 25.57, 0.94, 0.93),
        (3, "P2", 70, 0.5, 25.72, 26.81, 0.94, 0.92),
    ],
    columns=[*SCENARIO_PARAMETERS, "mse_x1000", "mspe", "auc_b", "auc_snp"],
).set_index(SCENARIO_PARAMETERS)


def run_replicate(
    genotypes: bn.Genotypes | None, seed: int, **scenario: object
) -> dict[str, float]:
    """Fit 100 subjects at the default settings, and predict another 100."""
    study = generate_simulation_1(genotypes, seed=seed, **scenario)
    train = study.select_subjects(slice(100))
    test = study.select_subjects(slice(200, 300))
    fit, seconds = time_call(
        lambda: bn.NRSS(train.connectomes, train.genotypes).fit(seed=seed, quiet=True)
    )

    causal = fit.snps.index.isin(study.causal)
    selected = fit.snps["selected"].to_numpy()
    truth, estimate, score = np.zeros((3, len(fit.snps), study.coefficients.shape[1]))
    truth[causal] = study.coefficients
    for row in np.flatnonzero(selected):
        estimate[row] = convert_to_edges(fit.effect(fit.snps.index[row]).to_numpy())
        score[row] = convert_to_edges(fit.edge_scores(fit.snps.index[row]).to_numpy())
    return {
        "mse_x1000": 1000 * np.mean((estimate - truth) ** 2),
        "mspe": np.mean(
            (convert_to_edges(fit.predict(test.genotypes)) - test.connectomes.edges) ** 2
        ),
        "auc_b": compute_auc(score, truth != 0),
        "auc_snp": compute_auc(-fit.snps["p_value"].fillna(1).to_numpy(), causal),
        "zero_mse_x1000": 1000 * np.mean(truth**2),
        "false_share": np.mean(~causal[selected]),
        "converged": fit.diagnose().ok,
        "seconds": seconds,
    }
