"""A small survival study with ties, delayed entry, strata, weights, a covariate and an index."""

import numpy as np
import pandas as pd

from bayesnet.data.simulate import build_clique_graph
from bayesnet.stats.survival.outcome import Outcome

NETWORK = build_clique_graph(9, 3)
NETWORK.iloc[0, 1] = NETWORK.iloc[1, 0] = -0.5
NETWORK.iloc[8] = NETWORK.iloc[:, 8] = 0
FEATURES = list(NETWORK.index)
BASE_OPTIONS = {"time": "time", "event": "event", "network": NETWORK, "index": "w"}
FULL_OPTIONS = BASE_OPTIONS | {
    "entry": "entry",
    "strata": "site",
    "weights": "weight",
    "covariates": "x",
}


def compute_true_eta(data):
    return 1.5 * data.w * data.z001 - 0.7 * data.z004 + 0.4 * data.x + data.w


def build_outcome(data):
    """Return the outcome of a `make_study` table, with its entry times, strata and weights."""
    time, entry, weight = (
        data[name].to_numpy(float, copy=True) for name in ("time", "entry", "weight")
    )
    stratum = (data.site == "b").to_numpy(np.intp)
    return Outcome(time, data.event.to_numpy(copy=True), entry, stratum, weight, True)


def make_study(subject_count, seed, delayed=False):
    """Simulate a table with a baseline hazard of 0.1. Times are rounded up to create ties."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(subject_count, 10)), columns=[*FEATURES, "x"])
    data["w"] = rng.random(subject_count)
    data["site"] = rng.choice(["a", "b"], subject_count)
    data["weight"] = rng.uniform(0.5, 2, subject_count)
    data["entry"] = rng.integers(0, 4, subject_count) * delayed
    event_time = rng.exponential(10 / np.exp(compute_true_eta(data)))
    censoring_time = rng.uniform(0, 30, subject_count)
    data["time"] = data.entry + np.ceil(20 * np.minimum(event_time, censoring_time)) / 20
    return data.assign(event=event_time <= censoring_time)
