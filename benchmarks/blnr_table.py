"""The 16 settings of the BLNR paper's Table 1, and the 400 nodes of its Table S1."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.blnr.simulate import simulate_study
from bayesnet.stats.graphs import convert_to_edges
from benchmarks.common import parse_arguments, report_results
from tests.support.measurement import compute_auc, map_in_processes

SETTING_GRID = {
    "zero_fraction": (0.5, 0.9),
    "noise_sd": (3, 10),
    "n_nodes": (100, 200, 400),
    "n_people": (500, 1000),
}
# Sensitivity, specificity and AUC, by zero fraction and noise SD, then by node and subject count.
PAPER_METRICS = {
    (0.5, 3): [(0.76, 0.83, 0.79), (0.94, 1, 0.98), (0.75, 0.84, 0.80), (0.93, 1, 0.97)],
    (0.5, 10): [(0.83, 0.81, 0.80), (0.93, 1, 0.97), (0.73, 0.82, 0.77), (0.94, 1, 0.98)],
    (0.9, 3): [(0.97, 0.64, 0.83), (1, 1, 0.99), (0.97, 0.62, 0.82), (1, 1, 0.99)],
    (0.9, 10): [(0.97, 0.56, 0.80), (0.99, 1, 0.98), (0.97, 0.56, 0.80), (0.99, 1, 0.98)],
}
RMSE_SCAN_COUNT = 150


def run_replicate(setting: tuple, seed: int) -> pd.DataFrame:
    """Return each effect's `pip` and `truth`, with the study's RMSE."""
    options = dict(zip(SETTING_GRID, setting, strict=True))
    study_seed = int(
        np.random.default_rng([seed, *(int(10 * value) for value in setting)]).integers(2**31)
    )
    truth = simulate_study(seed=study_seed, **options)
    model = bn.BLNR(truth.connectomes, truth.data, exposure="snp", time="time", blocks=5)
    fit = model.fit("map", seed=seed, workers=1, quiet=True)
    errors = (
        convert_to_edges(fit.predict(truth.data.head(RMSE_SCAN_COUNT)))
        - truth.connectomes.edges[:RMSE_SCAN_COUNT]
    )
    return truth.attach_true_effects(fit.partition, fit.effects).assign(
        rmse=np.sqrt(np.mean(errors**2))
    )


def compute_metrics(setting: tuple, seeds: range) -> dict[str, float]:
    """Pool the effects of all `seeds`, since a sparse study may have no true effect."""
    effects = pd.concat(map_in_processes(partial(run_replicate, setting), seeds))
    pip, is_nonzero = effects["pip"].to_numpy(), (effects["truth"] != 0).to_numpy()
    return {
        "RMSE": effects["rmse"].mean(),
        "sensitivity": np.mean(pip[is_nonzero] > 0.5),
        "specificity": np.mean(pip[~is_nonzero] <= 0.5),
        "AUC": compute_auc(pip, is_nonzero),
    }


def main() -> None:
    seeds = parse_arguments(__doc__, default_run_count=6, needs_data=False).seeds
    table = pd.DataFrame(
        {setting: compute_metrics(setting, seeds) for setting in product(*SETTING_GRID.values())}
    ).T
    table.index.names = ["zeros", "noise", "nodes", "subjects"]
    sizes = list(product((100, 200), SETTING_GRID["n_people"]))
    paper = pd.Series(
        {
            (*case, *size): tuple(map(float, reported))
            for case, row in PAPER_METRICS.items()
            for size, reported in zip(sizes, row, strict=True)
        }
    )
    noise = table.index.get_level_values("noise")
    targets = {
        "RMSE within 5% of the noise's SD": (table["RMSE"] <= 1.05 * noise).all(),
        "specificity at least 0.95": table["specificity"].min() >= 0.95,
        "AUC within 0.02 of the paper's, or above": (
            table["AUC"][paper.index].to_numpy() >= paper.str[2] - 0.02
        ).all(),
    }
    report_results(
        table.assign(**{"the paper's three": paper.rename_axis(table.index.names)}), targets
    )


if __name__ == "__main__":
    main()
