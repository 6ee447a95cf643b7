"""The BLNR paper's simulation: the partition, the block count, selection and convergence."""

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.blnr.inference.partition.block_count import select_block_count
from bayesnet.blnr.inference.partition.search import compute_adjusted_rand_index
from bayesnet.blnr.simulate import simulate_study
from benchmarks.common import parse_arguments, report_results
from tests.support.measurement import compute_auc

CRITERIA = ("bic", "dic", "stability")


def run_replicate(
    seed: int, method: str, blocks: int | str, **setting: object
) -> tuple[dict[str, float], pd.DataFrame]:
    """Return one data set's metrics, and its estimated and true effects."""
    truth = simulate_study(seed=seed, **setting)
    model = bn.BLNR(truth.connectomes, truth.data, exposure="snp", time="time", blocks=blocks)
    fit = model.fit(method, seed=seed, quiet=True)
    metrics = {"adjusted Rand": compute_adjusted_rand_index(fit.partition, truth.partition)}
    if fit.block_selection is not None:
        metrics |= {
            name: select_block_count(fit.block_selection, name) == truth.partition.nunique()
            for name in CRITERIA
        }
    if fit.convergence is not None:
        metrics |= {"R-hat": fit.convergence["r_hat"].max(), "ESS": fit.convergence["ess"].min()}
    return metrics, truth.attach_true_effects(fit.partition, fit.effects)


def summarize_replicates(
    seeds: range, method: str, blocks: int | str, **setting: object
) -> pd.Series:
    """Return the worst agreement and convergence, the rate of correct counts, and the mean AUC."""
    metrics, effects = zip(
        *(run_replicate(seed, method, blocks, **setting) for seed in seeds), strict=True
    )
    aggregations = {"adjusted Rand": "min", "R-hat": "max", "ESS": "min"}
    row = pd.DataFrame(metrics).apply(
        lambda values: values.agg(aggregations.get(values.name, "mean"))
    )
    row["AUC"] = np.mean(
        [
            compute_auc(table["pip"].to_numpy(), (table["truth"] != 0).to_numpy())
            for table in effects
            if table["truth"].any()
        ]
    )
    return row


def main() -> None:
    seeds = parse_arguments(__doc__, default_run_count=20, needs_data=False).seeds
    table = pd.DataFrame(
        {
            "N 500, posterior": summarize_replicates(seeds, "posterior", 5),
            "N 500, count searched": summarize_replicates(seeds, "map", "stability"),
            "N 500, uneven edge means": summarize_replicates(seeds, "map", 5, edge_means_sd=5),
            "N 500, V 200, high noise, 90% zeros": summarize_replicates(
                seeds, "map", 5, n_nodes=200, noise_sd=10, zero_fraction=0.9
            ),
            "N 1,000": summarize_replicates(seeds, "map", 5, n_people=1000),
        }
    ).T
    min_recovery_rate = table[list(CRITERIA)].min(axis=None)
    targets = {
        "adjusted Rand index at least 0.99": table["adjusted Rand"].min() >= 0.99,
        "each criterion finds the block count 90% of the time": min_recovery_rate >= 0.9,
        "AUC at least 0.90 at N 500": table["AUC"].min() >= 0.9,
        "AUC at least 0.96 at N 1,000": table.loc["N 1,000", "AUC"] >= 0.96,
        "R-hat at most 1.01": table["R-hat"].max() <= 1.01,
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
