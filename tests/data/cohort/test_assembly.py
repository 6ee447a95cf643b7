"""Behavior that the three cohort classes share."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesnet as bn
from bayesnet.data.cohort.cross_sectional import assemble_cross_sectional_cohort
from bayesnet.data.cohort.longitudinal import assemble_longitudinal_cohort
from bayesnet.data.cohort.tabular import assemble_tabular_cohort
from bayesnet.data.cohort.visit_matching import LongitudinalColumns

SUBJECT_COUNT = 30
IDS = [f"s{k:02}" for k in range(SUBJECT_COUNT)]
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "subject": IDS,
        "age": RNG.normal(50, 10, SUBJECT_COUNT),
        "site": list("abc") * 10,
        "family": [f"f{k // 2}" for k in range(SUBJECT_COUNT)],
        "dose": RNG.integers(0, 3, SUBJECT_COUNT),
        "score": RNG.normal(size=SUBJECT_COUNT),
    }
)
EDGES = RNG.normal(size=(2 * SUBJECT_COUNT, 6))
COVARIATES = "age + site"


def assemble_cross_sectional(table, edges=EDGES):
    scans = bn.Connectomes.from_edges(edges[:SUBJECT_COUNT], subjects=IDS)
    return assemble_cross_sectional_cohort(
        scans, None, table, exposure="dose", covariates=COVARIATES, relatives="family"
    )


def assemble_longitudinal(table, edges=EDGES):
    scans = bn.Connectomes.from_edges(edges, subjects=IDS * 2, visits=np.repeat([1, 2], len(IDS)))
    columns = LongitudinalColumns(exposure="dose", time="visit", relatives="family")
    return assemble_longitudinal_cohort(scans, table, None, columns, COVARIATES, None, False)


def assemble_tabular(table):
    return assemble_tabular_cohort(table, ["score"], None, COVARIATES, outcomes=["dose"])


for_each_cohort = pytest.mark.parametrize(
    "assemble_cohort", [assemble_cross_sectional, assemble_longitudinal, assemble_tabular]
)


def get_observation_ids(cohort):
    return cohort.ids[cohort.subject_indices] if hasattr(cohort, "subject_indices") else cohort.ids


@for_each_cohort
def test_design_equals_pandas_dummy_coding_in_any_row_order(assemble_cohort):
    cohort = assemble_cohort(TABLE.sample(frac=1, random_state=1))
    rows = TABLE.set_index("subject").loc[get_observation_ids(cohort), ["age", "site"]]
    assert_array_equal(cohort.design[:, 1:], pd.get_dummies(rows, drop_first=True, dtype=float))
    assert cohort.covariates == ["age", "site[T.b]", "site[T.c]"]
    assert_allclose(cohort.basis @ cohort.basis.T @ cohort.design, cohort.design, atol=1e-10)


@for_each_cohort
def test_exclusion_cites_the_first_missing_covariate(assemble_cohort):
    table = TABLE.copy()
    table.loc[[3, 8], "site"] = None
    table.loc[8, "age"] = np.nan
    cohort = assemble_cohort(table)
    assert cohort.dropped.drop_duplicates().to_numpy().tolist() == [
        ["s08", "without a value of age"],
        ["s03", "without a value of site"],
    ]
    assert set(cohort.ids) == set(IDS) - {"s03", "s08"}
    assert re.search("28 (subjects|people)", cohort.describe()["Analysed"])


@pytest.mark.parametrize("assemble_cohort", [assemble_cross_sectional, assemble_longitudinal])
def test_exclusions_are_ordered_unmatched_then_empty_then_incomplete(assemble_cohort):
    edges = EDGES.copy()
    edges[[2, 5]] = np.nan
    table = TABLE.assign(age=TABLE.age.mask(TABLE.index < 3)).drop(index=5)
    first_reasons = assemble_cohort(table, edges).dropped.drop_duplicates("subject")
    assert first_reasons.to_numpy().tolist() == [
        ["s05", "not in the data"],
        ["s02", "with an empty scan"],
        ["s00", "without a value of age"],
        ["s01", "without a value of age"],
    ]


@for_each_cohort
def test_too_many_exclusions_and_too_few_subjects_are_rejected(assemble_cohort):
    with pytest.raises(bn.InputError, match="would be excluded.*without a value of age"):
        assemble_cohort(TABLE.assign(age=TABLE.age.mask(TABLE.index < 16)))
    many_levels = TABLE.assign(
        site=[f"site {k // 2}" for k in range(SUBJECT_COUNT)],
        age=[f"band {k % 11}" for k in range(SUBJECT_COUNT)],
    )
    with pytest.raises(bn.InputError, match="Only 30 subjects can be analyzed"):
        assemble_cohort(many_levels)


@for_each_cohort
@pytest.mark.parametrize("as_mask", [False, True])
def test_select_subjects_keeps_each_subjects_rows_and_relatives(assemble_cohort, as_mask):
    cohort = assemble_cohort(TABLE)
    indices = np.array([4, 5, 11, 20, 21, 29])
    mask = np.isin(np.arange(SUBJECT_COUNT), indices)
    selected = cohort.select_subjects(mask if as_mask else indices)
    observation_mask = get_observation_ids(cohort).isin(cohort.ids[indices])

    assert type(selected) is type(cohort) and selected.encoder is cohort.encoder
    assert list(selected.ids) == list(cohort.ids[indices])
    assert list(get_observation_ids(selected)) == list(
        get_observation_ids(cohort)[observation_mask]
    )
    for name in {"design", "scan_rows", "time", "exposure", "rows", "values"} & set(vars(cohort)):
        assert_array_equal(getattr(selected, name), getattr(cohort, name)[observation_mask])
    families = cohort.families[indices]
    assert_array_equal(
        selected.families[:, None] == selected.families, families[:, None] == families
    )
    assert selected.family_count == np.unique(families).size


def test_longitudinal_scans_are_grouped_by_family_and_subject_and_ordered_by_time():
    cohort = assemble_longitudinal(TABLE)
    assert_array_equal(cohort.subject_indices, np.repeat(np.arange(SUBJECT_COUNT), 2))
    assert_array_equal(cohort.families, np.repeat(np.arange(SUBJECT_COUNT // 2), 2))
    assert_array_equal(cohort.time, np.tile([1, 2], SUBJECT_COUNT))
    assert list(cohort.connectomes.subjects[cohort.scan_rows]) == list(
        cohort.ids[cohort.subject_indices]
    )
    assert cohort.describe()["Analysed"] == "60 scans of 30 people (2 each), in 15 families"


def test_longitudinal_exposure_of_minus_nine_is_missing_only_among_dosages():
    table = TABLE.assign(dose=TABLE.dose.mask(TABLE.index == 7, -9))
    assert set(assemble_longitudinal(table).dropped.subject) == {"s07"}
    assert assemble_longitudinal(table.assign(dose=table.dose - 1)).dropped.empty
    assert assemble_longitudinal(table.assign(dose=table.dose.replace(2, 3))).dropped.empty
