"""Assembly of a tabular cohort from tables, features and a graph."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayesnet import InputError
from bayesnet.data.cohort.tabular import assemble_tabular_cohort, read_prediction_rows
from bayesnet.data.encoding.columns import encode_binary_column, parse_event_indicator

RNG = np.random.default_rng(0)
IDS = [f"sub-{k:02}" for k in range(20)]
NODES = ["L_insula", "L_cuneus", "R_insula", "R_cuneus"]
OUTCOMES = pd.DataFrame({"participant_id": IDS, "y": RNG.normal(size=20)})
VALUES = pd.DataFrame(RNG.normal(size=(20, 4)), pd.Index(IDS, name="subject"), NODES)
GRAPH = pd.DataFrame(np.add.outer(range(4), range(4)) * (1 - np.eye(4)), NODES, NODES)


def assemble_cohort(data, features=None, network=GRAPH, **options):
    return assemble_tabular_cohort(data, features, network, None, outcomes=["y"], **options)


def test_freesurfer_columns_match_graph_nodes_in_any_row_order():
    renamed = VALUES.rename(columns=lambda n: f"{n[0].lower()}h{n[1:]}_thickness")
    left, right = (renamed.filter(regex=f"^{side}").assign(eTIV=1.5) for side in ("lh", "rh"))
    cohort = assemble_cohort([OUTCOMES, right[::-1], left[2:]])
    assert list(cohort.features) == list(renamed) and list(cohort.dropped.subject) == IDS[:2]
    assert_array_equal(cohort.values, VALUES[2:])
    assert_array_equal(cohort.weights, GRAPH)
    assert_array_equal(read_prediction_rows([right, left[::-1]], cohort.features, None)[1], VALUES)


def test_two_measures_of_one_region_require_feature_selection():
    data = [OUTCOMES, VALUES.add_suffix("_thickness"), (VALUES * 2).add_suffix("_area")]
    with pytest.raises(InputError, match="could be any of"):
        assemble_cohort(data)
    assert_array_equal(assemble_cohort(data, "*_area").values, VALUES * 2)
    with pytest.raises(InputError, match="share nodes"):
        assemble_cohort(data, ["*_area", "*_thickness"])


def test_features_missing_from_edge_list_are_isolated():
    edges = pd.DataFrame({"source": ["L_insula", "elsewhere"], "target": ["R_insula"] * 2})
    cohort = assemble_cohort(OUTCOMES, VALUES, edges)
    assert cohort.weights.sum(axis=0).tolist() == [1, 0, 1, 0] and "elsewhere" in cohort.notes[0]
    assert (
        "'L_cuneus', 'R_cuneus' are features"
        in assemble_cohort([OUTCOMES, VALUES], None, edges[:1]).notes[0]
    )
    with pytest.raises(InputError, match="lacks the features 'R_cuneus'"):
        assemble_cohort(OUTCOMES, VALUES, GRAPH.iloc[:3, :3])


def test_cohort_excludes_incomplete_subjects_and_constant_features():
    values = VALUES.assign(L_cuneus=2.5, R_insula=VALUES.R_insula.mask(VALUES.index == IDS[3]))
    cohort = assemble_cohort([OUTCOMES.assign(y=OUTCOMES.y.mask(OUTCOMES.index == 5)), values])
    assert (
        list(cohort.dropped.subject) == [IDS[5], IDS[3]] and "R_insula" in cohort.dropped.reason[1]
    )
    assert "L_cuneus" not in cohort.features and cohort.weights[0].tolist() == [0, 2, 3]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([pd.concat([OUTCOMES, OUTCOMES[:1]]), VALUES], "same ID more than once"),
        ([OUTCOMES, VALUES, VALUES + 1], "different values"),
        ([OUTCOMES, VALUES[:5]], "15 of the 20 subjects"),
        ([OUTCOMES, VALUES.assign(L_insula=np.inf)], "infinite for 'sub-00'"),
        ([OUTCOMES, VALUES.assign(L_insula=["oops", *range(19)])], "'sub-00'.*oops"),
    ],
)
def test_invalid_tables_raise_input_error(data, message):
    with pytest.raises(InputError, match=message):
        assemble_cohort(data)


@pytest.mark.parametrize(
    "cells", [[1, 0], [True, False], ["YES", "no"], ["Dead", "Alive"], ["1:DECEASED", "0:LIVING"]]
)
def test_binary_labels_encode_positive_level_as_one(cells):
    assert parse_event_indicator(pd.Series(cells)).tolist() == [True, False]
    assert encode_binary_column(pd.Series(cells))[0].tolist() == [1, 0]


def test_event_indicator_rejects_codes_1_and_2():
    assert encode_binary_column(pd.Series([10, 2]))[1] == ["2", "10"]
    with pytest.raises(InputError, match="Code it 1"):
        parse_event_indicator(pd.Series([1, 2]))
