"""The Cox paper's run times: the adaptive local search by subject count and feature count."""

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.cox.simulate import GRID, simulate_study
from bayesnet.plotting.style import GROUP_COLORS, make_panel_row
from benchmarks.common import parse_arguments, report_results, save_evidence_figure
from tests.support.measurement import time_call

SUBJECT_COUNTS = (250, 500, 1000, 2000, 4000)
FEATURE_COUNTS = (55, 115, 230, 460)


def time_fit(subject_count: int, feature_count: int, seed: int) -> float:
    study = simulate_study(n_people=subject_count, n_features=feature_count, seed=seed)
    options = {"time": "time", "event": "event", "index": "w", "grid": GRID, "bootstrap": 0}
    model = bn.PenalizedCox(study.data, **options, network=study.network)
    return time_call(lambda: model.fit(seed=seed, quiet=True))[1]


def main() -> None:
    seeds = parse_arguments(__doc__, default_run_count=3, needs_data=False).seeds
    # The first fit compiles the kernels, or loads them.
    time_fit(SUBJECT_COUNTS[0], FEATURE_COUNTS[0], seeds[0])
    medians = [
        [
            np.median([time_fit(subject_count, feature_count, seed) for seed in seeds])
            for feature_count in FEATURE_COUNTS
        ]
        for subject_count in SUBJECT_COUNTS
    ]
    table = pd.DataFrame(medians, pd.Index(SUBJECT_COUNTS, name="people"), pd.Index(FEATURE_COUNTS))

    figure, panels = make_panel_row(2, 3, 4)
    views = [(table, "People", "features"), (table.iloc[1:].T, "Features", "people")]
    for ax, (lines, axis_label, legend_noun) in zip(panels, views, strict=True):
        ax.set_prop_cycle(color=GROUP_COLORS)
        ax.plot(lines, "o-", label=[f"{count:,} {legend_noun}" for count in lines])
        ax.set(xlabel=axis_label, ylabel="Seconds", ylim=(0, 1.35 * table.max(axis=None)))
        ax.legend(frameon=False, ncols=2, loc="upper left", fontsize=8)
    save_evidence_figure(figure, "cox_growth", "Seconds against people, and against features")

    growth = {
        "people": (table.iloc[-1] / table.iloc[0]).max() * SUBJECT_COUNTS[0] / SUBJECT_COUNTS[-1],
        "features": (table[FEATURE_COUNTS[-1]] / table[FEATURE_COUNTS[0]]).max()
        * FEATURE_COUNTS[0]
        / FEATURE_COUNTS[-1],
    }
    targets = {
        f"time at most 1.2 times linear in the {dimension}": ratio <= 1.2
        for dimension, ratio in growth.items()
    }
    report_results(table.add_suffix(" features"), targets)


if __name__ == "__main__":
    main()
