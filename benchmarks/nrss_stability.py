"""The paper's 360 fits at Simulation 2's size, against one fit at the subsample size."""

import tempfile
from pathlib import Path

import pandas as pd

import bayesnet as bn
from bayesnet.nrss.simulate import generate_simulation_2
from benchmarks.common import parse_arguments, report_results
from benchmarks.nrss_simulation2 import measure_fit
from tests.support.experiments.nrss_simulation2 import compute_accuracy, write_study
from tests.support.measurement import time_call

SUBSAMPLE_SIZE = 506


def main() -> None:
    seed = parse_arguments(__doc__, needs_data=False).seed
    study = generate_simulation_2(n_people=2 * SUBSAMPLE_SIZE, seed=seed)
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        write_study(study.select_subjects(slice(SUBSAMPLE_SIZE)), directory)
        single_fit_seconds = measure_fit(directory, seed)[1]
        write_study(study, directory)
        model = bn.NRSS(directory / "scans.npz", directory / "cohort.bed")
        stability, seconds = time_call(lambda: model.stability(seed=seed))
    stable = stability.snps.index[stability.snps["stable"]]
    results = pd.Series(
        compute_accuracy(stable, study.causal)
        | {
            "fits": stability.splits * len(stability.settings),
            "false": len(stable.difference(study.causal)),
            "bound": stability.expected_false,
            "one fit, s": single_fit_seconds,
            "all, s": seconds,
            "all / one": seconds / single_fit_seconds,
        }
    )
    report_results(results, {"at most 60 times one fit": seconds <= 60 * single_fit_seconds})


if __name__ == "__main__":
    main()
