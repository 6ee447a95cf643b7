import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesnet as bn

MATRIX = np.array([[0, 1, 2, 3], [1, 0, 4, 5], [2, 4, 0, 6.5], [3, 5, 6.5, 0]])
NAMES = ["a", "b", "c", "d"]
HEMISPHERE_NAMES = ["L_insula", "R_insula", "L_cuneus", "R_cuneus"]
LABELED = pd.DataFrame(MATRIX, NAMES, NAMES)
STACK = np.array([MATRIX, 2 * MATRIX, 4 * MATRIX])
UNLABELED_CSV = LABELED.to_csv(header=False, index=False)


def read_matrix_text(tmp_path, text):
    (tmp_path / "sub-01.csv").write_text(text)
    return bn.read_connectomes(tmp_path / "sub-01.csv")


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        (UNLABELED_CSV, "0123"),
        (UNLABELED_CSV.replace(",", "  ").replace("\n", "  \n"), "0123"),
        (UNLABELED_CSV.replace(",", ";").replace(".", ","), "0123"),
        ("# command: tck2connectome, a, b\n" + UNLABELED_CSV.replace("\n", ",\n"), "0123"),
        (UNLABELED_CSV.replace("0.0", "Inf"), "0123"),
        (pd.DataFrame(np.triu(MATRIX) + 9 * np.eye(4)).to_csv(header=False, index=False), "0123"),
        (LABELED.where(np.tril(MATRIX) > 0).to_csv(), "abcd"),
        (LABELED.where(np.triu(MATRIX) > 0).to_csv(), "abcd"),
        (LABELED.to_csv(), "abcd"),
        (LABELED.to_csv().replace("0.0", "-"), "abcd"),
        (LABELED.to_csv(sep="\t", index_label="Node"), "abcd"),
        (LABELED.to_csv(sep=" ", index_label=False), "abcd"),
        (LABELED.to_csv(index=False), "abcd"),
        (LABELED.to_csv(header=False), "abcd"),
        (LABELED.iloc[[2, 0, 3, 1]].to_csv(), "abcd"),
        ("Streamline counts,,,,\n\n" + LABELED.to_csv(), "abcd"),
        (LABELED.assign(node=NAMES, lobe="frontal").to_csv(index=False), "abcd"),
        (pd.DataFrame(MATRIX, columns=HEMISPHERE_NAMES).to_csv(index=False), HEMISPHERE_NAMES),
        (pd.DataFrame(MATRIX).to_csv(), "0123"),
        (pd.DataFrame(MATRIX, list("5791"), list("5791")).to_csv(), "5791"),
        (pd.DataFrame(MATRIX, columns=list("5791")).to_csv(index=False), "5791"),
    ],
)
def test_read_connectomes_parses_each_matrix_layout(tmp_path, text, nodes):
    scans = read_matrix_text(tmp_path, text)
    np.testing.assert_array_equal(scans.to_numpy(), [MATRIX])
    assert list(scans.nodes) == list(nodes) and list(scans.subjects) == ["sub-01"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (UNLABELED_CSV.replace("6.5", "7", 1), "not symmetric: row 3, column 4 is 7"),
        (UNLABELED_CSV.replace("6.5", "six"), "line 3, value 4: 'six' is not a number"),
        (UNLABELED_CSV[: UNLABELED_CSV.rindex("3.0")], "3 rows of 4 values"),
        (UNLABELED_CSV[:-6], "line 4 has 3 values"),
        (LABELED.iloc[:3].to_csv(), "3 rows of 4 values"),
        (LABELED.rename({"a": "z"}).to_csv(), "'a' have no row"),
        (UNLABELED_CSV.replace("6.5", "inf"), "must be finite"),
        ("\n\n", "is empty"),
    ],
)
def test_malformed_matrix_error_names_file_and_cause(tmp_path, text, message):
    with pytest.raises(bn.InputError, match=rf"sub-01\.csv.*{message}"):
        read_matrix_text(tmp_path, text)


def test_read_connectomes_aligns_nodes_by_name_across_files(tmp_path):
    LABELED.to_csv(tmp_path / "sub-A_ses-1_relmat.csv")
    LABELED.iloc[::-1, ::-1].to_csv(tmp_path / "sub-B_ses-2_relmat.csv")
    scans = bn.read_connectomes(tmp_path / "sub-*.csv")
    np.testing.assert_array_equal(scans.to_numpy(), [MATRIX, MATRIX])
    assert list(scans.subjects) == ["sub-A", "sub-B"] and list(scans.visits) == ["ses-1", "ses-2"]


@pytest.mark.parametrize(
    ("names", "subjects"),
    [
        (["conn_1001.txt", "conn_1002.txt"], ["1001", "1002"]),
        (["NDAR_A1_sift.txt", "NDAR_B2_sift.txt"], ["A1", "B2"]),
        (["007/dwi/network", "012/dwi/network"], ["007", "012"]),
        (["siteA/17.csv", "siteB/18.csv", "siteB/19.csv"], ["17", "18", "19"]),
        (["ill/101/conn.csv", "well/102/conn.csv"], ["101", "102"]),
        (["sub-study/101-conn.csv", "sub-study/102-conn.csv"], ["101", "102"]),
        (["sub-CON-01_conn.csv", "sub-CON-02_conn.csv"], ["sub-CON-01", "sub-CON-02"]),
        (["x_7/7_fa.txt", "x_8/8_fa.txt"], ["7", "8"]),
    ],
)
def test_subject_id_is_the_varying_part_of_non_bids_paths(tmp_path, names, subjects):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(UNLABELED_CSV)
    assert list(bn.read_connectomes([tmp_path / name for name in names]).subjects) == subjects


def test_connectomes_detect_scan_axis_and_labels_of_stack(tmp_path):
    np.save(tmp_path / "last.npy", np.moveaxis(STACK, 0, 2))
    np.savez(tmp_path / "named.npz", weights=STACK, subject=[3, 1, 2], region=NAMES)
    np.testing.assert_array_equal(bn.read_connectomes(tmp_path / "last.npy").to_numpy(), STACK)
    named = bn.read_connectomes(tmp_path / "named.npz")
    assert list(named.subjects) == ["3", "1", "2"] and list(named.nodes) == NAMES
    cube = np.array([*STACK, 3 * MATRIX])
    for array in (cube, np.moveaxis(cube, 0, 2), np.triu(cube)):
        np.testing.assert_array_equal(bn.Connectomes(array).to_numpy(), cube)


def test_read_connectomes_rejects_pickled_array(tmp_path):
    np.savez(tmp_path / "scans.npz", weights=STACK, subject=np.array(["a", "b", "c"], object))
    with pytest.raises(bn.InputError, match=r"scans\.npz.*[Oo]bject"):
        bn.read_connectomes(tmp_path / "scans.npz")


def test_transforms_match_reference_and_reject_invalid_input():
    def transform_edges(array, transform):
        return bn.Connectomes(array, transform=transform).edges

    untransformed = transform_edges(STACK, None)
    np.testing.assert_allclose(
        transform_edges(STACK.astype(np.uint8), "log1p"), np.log1p(untransformed // 1)
    )
    np.testing.assert_allclose(
        transform_edges(STACK / 30 + np.eye(4), "fisher-z"), np.arctanh(untransformed / 30)
    )
    np.testing.assert_array_equal(transform_edges(STACK * (STACK > 4), "binary"), untransformed > 4)
    blom_scores = stats.norm.ppf((np.arange(1, 4) - 3 / 8) / 3.25)
    np.testing.assert_allclose(transform_edges(STACK, "rank-normal")[:, 0], blom_scores)
    with pytest.raises(bn.InputError, match="Scan '0' has the weight 1 between nodes '0' and '1'"):
        transform_edges(STACK, "fisher-z")
    with pytest.raises(bn.InputError, match="log1p already"):
        bn.Connectomes(STACK, transform="log1p").transformed("log1p")
