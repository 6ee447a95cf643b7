"""False positive rates on null data, and the matching of scans to table rows."""

import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from bayesnet.blnr.design.blocks import compute_edge_pairs

LABELS = np.repeat(np.arange(4), 3)
PAIRS = compute_edge_pairs(LABELS, 4)


def simulate_null_study(seed, subject_count=60):
    rng = np.random.default_rng(seed)
    subject_indices = np.repeat(np.arange(subject_count), 2)
    data = pd.DataFrame(
        {
            "subject": [f"P{k}" for k in subject_indices],
            "session": [1, 2] * subject_count,
            "g": (subject_indices % 5 == 0) * 1,
            "family": 1 + subject_indices // 2,
        }
    )
    means = rng.normal(size=(subject_count, 10))[subject_indices]
    means += rng.normal(size=means.shape)
    return rng.normal(means[:, PAIRS]), data


def build_model(edges, data, table=None, labels=("subjects", "visits"), **options):
    scan_labels = {"subjects": data.subject, "visits": data.session}
    connectomes = bn.Connectomes.from_edges(edges, **{name: scan_labels[name] for name in labels})
    options = {"exposure": "g", "time": "session", "blocks": dict(enumerate(LABELS))} | options
    return bn.BLNR(connectomes, data if table is None else table, **options)


def fit_map(*study, **options):
    return build_model(*study, **options).fit("map", seed=1, workers=1, quiet=True)


@pytest.mark.slow
def test_time_effect_is_rarely_selected_under_null():
    fits = (fit_map(*simulate_null_study(seed), exposure=None) for seed in range(40))
    assert sum(len(fit.summary()) > 0 for fit in fits) <= 5


@pytest.mark.slow
def test_p_value_is_robust_to_heteroscedasticity():
    studies = (simulate_null_study(seed, 100) for seed in range(30))
    fits = (fit_map(edges * (1 + 1.5 * data[["g"]].to_numpy()), data) for edges, data in studies)
    assert sum(fit.p_value < 0.05 for fit in fits) <= 4


@pytest.mark.slow
def test_p_value_is_robust_to_correlated_twin_slopes():
    rejection_count = 0
    for seed in range(30):
        edges, data = simulate_null_study(seed, 100)
        first_twin_rows = np.arange(200) - 2 * (np.arange(200) // 2 % 2)
        twins = data.assign(g=data.family % 3)
        fit = fit_map(edges[first_twin_rows] + 0.2 * edges, twins, relatives="family")
        rejection_count += fit.p_value < 0.05
    assert rejection_count <= 4


@pytest.fixture(scope="module")
def study():
    edges, data = simulate_null_study(0)
    return edges + 2 * np.outer(data.session, PAIRS == 0), data


@pytest.mark.parametrize(
    "reformat",
    [
        lambda table: table.assign(session="ses-0" + table.session.astype(str)),
        lambda table: table.assign(g=table.g.mask(table.session == 2)),
        lambda table: table.assign(g=table.g.mask(table.session == 2, -9)),
        lambda table: table.assign(visit=table.session + 1),
    ],
    ids=["BIDS sessions", "exposure at baseline only", "-9", "second visit column"],
)
def test_fit_is_invariant_to_table_format(study, reformat):
    expected, actual = fit_map(*study), fit_map(*study, reformat(study[1]))
    assert expected.summary().term.tolist() == ["time"]
    pd.testing.assert_frame_equal(actual.effects, expected.effects)
    np.testing.assert_allclose(
        actual.predict(reformat(study[1])[:1]), expected.predict(study[1][:1])
    )


@pytest.mark.parametrize(
    ("reformat", "options", "message"),
    [
        (lambda table: table.assign(session=table.session - 1), {}, "Name them alike"),
        (lambda table: table.assign(visit=3 - table.session), {}, "disagree"),
        (
            lambda table: table.assign(session=3 - table.session),
            {"labels": ["visits"]},
            "visits differ",
        ),
        (lambda table: table[::-1], {"labels": ["subjects"]}, "not in order"),
        (
            lambda table: table.assign(t=["baseline", "year 1"] * 60),
            {"time": "t"},
            "time as a number",
        ),
        (lambda table: table.assign(t=["6mo", "1y"] * 60), {"time": "t"}, "time as a number"),
        (lambda table: table.assign(t=[20191231, 20200101] * 60), {"time": "t"}, "dates"),
    ],
)
def test_ambiguous_visits_and_times_raise_input_error(study, reformat, options, message):
    with pytest.raises(bn.InputError, match=message):
        build_model(*study, reformat(study[1]), **options)


@pytest.mark.parametrize("value", [0, np.nan])
def test_pair_without_data_has_nan_estimate(study, value, tmp_path):
    fit = fit_map(np.where(PAIRS == 1, value, study[0]), study[1])
    assert np.flatnonzero(fit.effects.pip.isna()).tolist() == [3, 4, 5]
    assert fit.effects.estimate.isna().equals(fit.effects.pip.isna())
    fit.report(tmp_path / "report.html")
