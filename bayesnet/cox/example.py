"""Simulated studies written to files: the demo's example, and the paper's simulation."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array
from bayesnet.core.simulation import ExampleDataset, write_tables
from bayesnet.cox.fit import CoxFit
from bayesnet.cox.simulate import simulate_study
from bayesnet.data.simulate import simulate_people

CARRIER_COUNT = 800
HELD_OUT_COUNT = 300
CONTROL_COUNT = 200
STRUCTURES = (
    "Thalamus",
    "Caudate",
    "Putamen",
    "Pallidum",
    "Hippocampus",
    "Amygdala",
    "Accumbens-area",
    "VentralDC",
    "Cerebellum-Cortex",
    "Cerebellum-White-Matter",
    "Lateral-Ventricle",
    "Inf-Lat-Vent",
)
FEATURE_NAMES = [f"{side}-{name}" for side in ("Left", "Right") for name in STRUCTURES]
STAGE_RANGE = (0.5, 1.1)
# Log hazard ratios per standard deviation, on each side, at the earliest and the latest stage.
TRUE_EFFECTS = {"Putamen": (0.0, -0.9), "Pallidum": (-0.7, -0.1), "Thalamus": (0.4, 0.4)}


def _simulate_volumes(
    subjects: pd.DataFrame, z: Float64Array, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the IDs of `subjects`, and volumes whose standard scores are `z`."""
    mean_volumes = np.tile(rng.uniform(600, 8000, len(STRUCTURES)), 2)
    volumes = pd.DataFrame(mean_volumes * (1 + 0.1 * z), columns=FEATURE_NAMES).round(1)
    return subjects.iloc[:, :1].join(volumes)


def _simulate_follow_up(
    z: Float64Array, effect_endpoints: Float64Array, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Draw the outcome columns, with effects that are linear in the stage.

    Args:
        z: Standard scores of the features, shape (subject_count, feature_count).
        effect_endpoints: The effects at the first and last stage, shape (feature_count, 2).
        rng: The random generator.
    """
    subject_count = len(z)
    stage = rng.uniform(*STAGE_RANGE, subject_count).round(3)
    age = rng.uniform(25, 55, subject_count).round(1)
    scaled_stage = (stage[:, None] - STAGE_RANGE[0]) / np.ptp(STAGE_RANGE)
    effects = effect_endpoints[:, 0] + scaled_stage * np.diff(effect_endpoints).T
    eta = (z * effects).sum(axis=1) + 2 * scaled_stage[:, 0]
    onset_age = 68 * ((age / 68) ** 5 + rng.exponential(size=subject_count) / np.exp(eta)) ** 0.2
    censoring_age = age + rng.uniform(4, 16, subject_count)
    return {
        "age": age,
        "stage": stage,
        "last_age": np.ceil(100 * np.minimum(onset_age, censoring_age)) / 100,
        "diagnosed": np.where(onset_age <= censoring_age, "yes", "no"),
    }


def write_example(folder: Path, seed: int) -> ExampleDataset:
    """Write a study of age at onset in gene carriers, with delayed entry and subcortical volumes.

    Args:
        folder: The output directory, which is created if necessary.
        seed: The random seed.

    Returns:
        The model options that read the files, and the comparison with the true effects.
    """
    rng = np.random.default_rng(seed)
    subject_count = CARRIER_COUNT + HELD_OUT_COUNT + CONTROL_COUNT
    bilateral_factors = np.tile(rng.standard_normal((subject_count, len(STRUCTURES))), 2)
    z = (
        0.4 * rng.standard_normal((subject_count, 1))
        + 0.7 * bilateral_factors
        + 0.6 * rng.standard_normal(bilateral_factors.shape)
    )
    ids = pd.Index([f"{k + 1:04}" for k in range(subject_count)])
    subjects = simulate_people(ids, rng)
    volumes = _simulate_volumes(subjects, z, rng)
    effect_endpoints = np.array([TRUE_EFFECTS.get(name, (0, 0)) for name in np.tile(STRUCTURES, 2)])
    subjects = subjects.assign(**_simulate_follow_up(z, effect_endpoints, rng))

    folder.mkdir(parents=True, exist_ok=True)
    tables = {
        "participants.tsv": subjects[:CARRIER_COUNT],
        "volumes.tsv": volumes[:CARRIER_COUNT],
        "held_out.tsv": subjects.merge(volumes)[CARRIER_COUNT:-CONTROL_COUNT],
        "controls.tsv": volumes[-CONTROL_COUNT:],
    }
    for name, table in tables.items():
        table.to_csv(folder / name, sep="\t", index=False)
    files = dict(zip(("data", "features", "validation", "controls"), tables, strict=True))
    options = {option: str(folder / name) for option, name in files.items()} | {
        "time": "last_age",
        "event": "diagnosed",
        "entry": "age",
        "index": "stage",
        "covariates": "sex",
        "network": "partial-correlation",
        "horizon": 5,
    }
    midpoint_effects = (
        pd.Series(effect_endpoints.mean(axis=1), FEATURE_NAMES) / volumes[FEATURE_NAMES].std()
    )
    return ExampleDataset(
        options, partial(compare_with_truth, midpoint_effects, float(np.mean(STAGE_RANGE)))
    )


def write_simulation(directory: Path, seed: int) -> ExampleDataset:
    """Write the paper's Model 1, at its lowest correlation, to `directory`."""
    study = simulate_study(seed=seed)
    options = write_tables(directory, study.data, study.network)
    options |= {"time": "time", "event": "event", "index": "w"}
    return ExampleDataset(
        options, partial(compare_with_truth, study.compute_true_coefficients(0.5)[0.5], 0.5)
    )


def compare_with_truth(true_effects: pd.Series, stage: float, fit: CoxFit) -> pd.DataFrame:
    """Tabulate the true and the estimated effects, per standard deviation.

    Args:
        true_effects: The log hazard ratios per unit at `stage`, by feature.
        stage: The value of the index at which the effects are compared.
        fit: The fit to the simulated study.

    Returns:
        One row for each feature that has an effect or is selected.
    """
    coefficients = fit.coefficients(stage)
    table = coefficients[["estimate", "lower", "upper"]].mul(fit.feature_sd, axis=0)
    table.insert(0, "planted", true_effects * fit.feature_sd)
    table["found"] = np.where(
        coefficients["selected"], np.where(table["planted"], "yes", "(false)"), "(missed)"
    )
    return table[coefficients["selected"] | (table["planted"] != 0)].reset_index(names="feature")


SIMULATIONS = {"example": write_example, "paper": write_simulation}
