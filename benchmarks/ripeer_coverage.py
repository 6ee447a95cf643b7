"""The coverage of riPEER's 95% intervals, for coefficients that are drawn from the prior."""

from functools import partial

import pandas as pd

import bayesnet as bn
from bayesnet.ripeer.simulate import COVARIATES, simulate_study
from benchmarks.common import parse_arguments, report_results
from tests.support.measurement import map_in_processes


def measure_coverage(family: str, seed: int) -> dict[str, float]:
    study, results = simulate_study(150, 40, family=family, seed=seed), {}
    model = bn.RiPEER(
        study.data, outcome="y", network=study.network, covariates=COVARIATES, family=family
    )
    for method in ("posterior", "map"):
        fit = model.fit(method, seed=seed, workers=1, quiet=True)
        table = fit.coefficients()
        results[f"{method}: coverage"] = study.b.between(table["lower"], table["upper"]).mean()
        results[f"{method}: passes"] = fit.diagnose().ok
    return results


def main() -> None:
    seeds = parse_arguments(__doc__, default_run_count=200, needs_data=False).seeds
    table = pd.DataFrame(
        {
            family: pd.DataFrame(map_in_processes(partial(measure_coverage, family), seeds)).mean()
            for family in ("gaussian", "binomial")
        }
    )
    covered = table.loc["posterior: coverage"].between(0.93, 0.97)
    report_results(
        table, {f"{family}: 93% to 97% covered": is_met for family, is_met in covered.items()}
    )


if __name__ == "__main__":
    main()
