import sys
from unittest.mock import Mock

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import bayesnet as bn
from bayesnet.data.graphs import load_aligned_weights
from bayesnet.io.connectomes import formats
from bayesnet.io.connectomes.edge_list import parse_numeric_edge_list
from bayesnet.io.connectomes.number_stream import MatrixLayout
from bayesnet.stats.graphs import compute_laplacian

MATRIX = np.array([[0, 1, 2, 3], [1, 0, 4, 5], [2, 4, 0, 6.5], [3, 5, 6.5, 0]])
NAMES = ["a", "b", "c", "d"]
LABELED_MATRIX = pd.DataFrame(MATRIX, NAMES, NAMES)
STACK = np.array([MATRIX, 2 * MATRIX, 4 * MATRIX])
UNLABELED_CSV = LABELED_MATRIX.to_csv(header=False, index=False)
EDGES = [(a, b, MATRIX[a, b]) for a, b in zip(*np.triu_indices(4, 1), strict=True)]


def read_from_text(tmp_path, text, name="scan.csv", **options):
    (tmp_path / name).write_text(text)
    return bn.read_connectomes(tmp_path / name, **options)


def assert_connectomes_equal(connectomes, expected, nodes=None):
    np.testing.assert_array_equal(
        connectomes.to_numpy(), np.reshape(expected, (-1, *np.shape(expected)[-2:]))
    )
    assert nodes is None or list(connectomes.nodes) == list(nodes)


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("is_labeled", [False, True])
@pytest.mark.parametrize("comment", ["", "# made by a pipeline\n"])
def test_separator_detection_ignores_extension(tmp_path, separator, is_labeled, comment):
    table = pd.DataFrame(MATRIX[:3, :3], NAMES[:3], NAMES[:3])
    text = comment + table.to_csv(sep=separator, header=is_labeled, index=is_labeled)
    assert_connectomes_equal(read_from_text(tmp_path, text, "scan.tsv"), MATRIX[:3, :3])


def test_upper_triangular_matrix_keeps_its_weights(tmp_path):
    assert read_from_text(tmp_path, "5,2,0\n0,7,4\n0,0,1\n").edges.tolist() == [[2, 0, 4]]


@pytest.mark.parametrize(
    ("symmetrize", "expected_weight"),
    {"mean": 3, "sum": 6, "max": 4, "min": 2, "upper": 2, "lower": 4}.items(),
)
def test_asymmetric_matrix_requires_symmetrize(tmp_path, symmetrize, expected_weight):
    text = "0 2 1\n4 0 1\n1 1 0\n"
    with pytest.raises(bn.InputError, match=r"scan\.csv.*not symmetric.*symmetrize"):
        read_from_text(tmp_path, text)
    assert read_from_text(tmp_path, text, symmetrize=symmetrize).edges[0, 0] == expected_weight


def test_edge_vectors_require_edge_order(tmp_path):
    for order, indices in {"upper": np.triu_indices(4, 1), "lower": np.tril_indices(4, -1)}.items():
        vectors = STACK[:, *indices]
        assert_connectomes_equal(bn.Connectomes(vectors, edge_order=order), STACK)
        np.savetxt(tmp_path / "vectors.txt", vectors)
        assert_connectomes_equal(
            bn.read_connectomes(tmp_path / "vectors.txt", edge_order=order), STACK
        )
    with pytest.raises(bn.InputError, match="edge_order"):
        bn.Connectomes(vectors)


def simulate_correlations(rng, node_count=6):
    names = [f"parcel {k}" for k in range(node_count)]
    return pd.DataFrame(np.corrcoef(rng.normal(size=(node_count, 30))).round(5), names, names)


def test_parcel_without_coverage_is_masked_and_subject_is_retained(tmp_path):
    rng = np.random.default_rng(0)
    tables = [simulate_correlations(rng) for _ in range(20)]
    for scan, fill_value in {3: np.nan, 11: 0}.items():
        tables[scan].iloc[2], tables[scan].iloc[:, 2] = fill_value, fill_value
        tables[scan].iloc[2, 2] = 1
    for k, table in enumerate(tables):
        written = table.drop(index="parcel 2", columns="parcel 2") if k == 0 else table
        written.to_csv(
            tmp_path / f"sub-{k:02}_relmat.tsv", sep="\t", na_rep="n/a", index_label="Node"
        )
    with pytest.warns(UserWarning, match="exactly 0.*'parcel 2'.*'sub-11'"):
        connectomes = bn.read_connectomes(tmp_path, transform="fisher-z")
    assert list(np.isnan(connectomes.edges).sum(axis=1)) == [
        5 * (k in (0, 3, 11)) for k in range(20)
    ]
    get_index = connectomes.nodes.get_loc
    assert connectomes.to_numpy()[5, get_index("parcel 2"), get_index("parcel 4")] == np.arctanh(
        tables[5].iloc[2, 4]
    )
    model = bn.NRSS(connectomes, rng.normal(size=20))
    assert model.dropped.empty and "15 weights (5.00%) are missing, in 3 scans" in repr(model)


def test_node_without_streamlines_is_not_missing():
    counts = np.pad(MATRIX.round(), (0, 1))
    assert_connectomes_equal(bn.Connectomes(counts), counts)


def test_bids_directory_with_several_file_types_requires_variable(tmp_path):
    for subject, visit in (("01", "a"), ("01", "b"), ("02", "a")):
        directory = tmp_path / f"sub-{subject}" / f"ses-{visit}" / "func"
        directory.mkdir(parents=True)
        stem = directory / f"sub-{subject}_ses-{visit}_task-rest"
        for suffix, text in {
            "_seg-Small_relmat.tsv": UNLABELED_CSV,
            "_seg-Large_relmat.tsv": "x",
            "_timeseries.tsv": "x",
        }.items():
            stem.with_name(stem.name + suffix).write_text(text)
    (tmp_path / "participants.tsv").write_text("participant_id\nsub-01\n")
    with pytest.raises(bn.InputError, match="seg-Large_relmat.*seg-Small_relmat.*variable"):
        bn.read_connectomes(tmp_path)
    connectomes = bn.read_connectomes(tmp_path, variable="small")
    assert_connectomes_equal(connectomes, [MATRIX] * 3)
    assert list(connectomes.subjects + connectomes.visits) == [
        "sub-01ses-a",
        "sub-01ses-b",
        "sub-02ses-a",
    ]


def make_cell_array(items):
    array = np.empty(len(items), object)
    array[:] = list(items)
    return array


@pytest.mark.parametrize(
    "content",
    [
        {
            "nets": np.moveaxis(STACK, 0, 2),
            "subjects": make_cell_array("xyz"),
            "labels": make_cell_array(NAMES),
            "age": [1, 2, 3],
        },
        {
            "study": {
                "dti": {"nets": STACK},
                "subject_ids": make_cell_array("xyz"),
                "roi_names": np.array(NAMES),
            }
        },
        {
            "nets": make_cell_array(list(STACK)),
            "ids": make_cell_array("xyz"),
            "names": make_cell_array(NAMES),
        },
        {
            "scan": np.array(
                list(zip("xyz", STACK, strict=True)), [("id", object), ("net", object)]
            ),
            "regions": make_cell_array(NAMES),
        },
    ],
    ids=["scans last", "struct", "cells", "struct array"],
)
def test_read_mat_supports_nested_and_stacked_layouts(tmp_path, content):
    scipy.io.savemat(tmp_path / "study.mat", content)
    connectomes = bn.read_connectomes(tmp_path / "study.mat")
    assert_connectomes_equal(connectomes, STACK, NAMES)
    assert list(connectomes.subjects) == list("xyz")


def test_read_mat_selects_matrix_by_variable(tmp_path):
    content = {"aal_count": scipy.sparse.csc_array(MATRIX), "dk_count": 2 * MATRIX}
    content |= {
        "aal_region_labels": make_cell_array("wxyz"),
        "dk_region_labels": make_cell_array(NAMES),
    }
    path = tmp_path / "sub-01.mat"
    scipy.io.savemat(path, content)
    with pytest.raises(bn.InputError, match="'aal_count', 'dk_count'. Set `variable`"):
        bn.read_connectomes(path)
    assert_connectomes_equal(bn.read_connectomes(path, variable="aal"), MATRIX, "wxyz")
    assert_connectomes_equal(bn.read_connectomes(path, variable="dk_count"), 2 * MATRIX, NAMES)


def test_read_mat_aligns_conn_targets_with_sources(tmp_path):
    z = np.moveaxis(np.dstack([STACK[:, :, ::-1], np.ones((3, 4, 1))]), 0, 2)
    scipy.io.savemat(
        tmp_path / "r.mat",
        {"Z": z, "names": make_cell_array(NAMES), "names2": make_cell_array("dcbaG")},
    )
    assert_connectomes_equal(bn.read_connectomes(tmp_path / "r.mat"), STACK, NAMES)


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("".join(f"{a} {b} {w}\n" for a, b, w in EDGES), "0123"),
        ("".join(f"{a + 1:.18e} {b + 1:.1f} {w}\n" for a, b, w in EDGES), "1234"),
        ("".join(f"{b},{a},{w}\n{a},{b},{w}\n" for a, b, w in EDGES), "0123"),
        (
            "Target;count;Source\n"
            + "".join(f"{NAMES[a]};{w};{NAMES[b]}\n" for a, b, w in EDGES[::-1]),
            NAMES,
        ),
        ("roi_i,roi_j,fa\n" + "".join(f"{NAMES[a]},{NAMES[b]},{w}\n" for a, b, w in EDGES), NAMES),
    ],
)
def test_edge_list_layouts_give_same_matrix(tmp_path, text, nodes):
    assert_connectomes_equal(read_from_text(tmp_path, text), MATRIX, nodes)


def test_edge_list_merges_spellings_unless_connected(tmp_path):
    assert list(read_from_text(tmp_path, "source,target\nV1,V2\nv1,MT\nV1,IT\n").nodes) == [
        "IT",
        "MT",
        "V1",
        "V2",
    ]
    assert list(read_from_text(tmp_path, "source,target\nPMv,PMV\nPMv,M1\n").nodes) == [
        "M1",
        "PMV",
        "PMv",
    ]


def test_edge_list_fills_omitted_edges_with_zero(tmp_path):
    (tmp_path / "sub-1.edgelist").write_text("0 1 5\n1 2 6\n")
    (tmp_path / "sub-2.edgelist").write_text("4 0 7\n0 1 1\n2 1 2\n")
    connectomes = bn.read_connectomes(tmp_path)
    assert list(connectomes.nodes) == list("01234")
    assert connectomes.edges.tolist() == [
        [5, 0, 0, 0, 6, 0, 0, 0, 0, 0],
        [1, 0, 0, 7, 2, 0, 0, 0, 0, 0],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,target,weight\na,b,1\nb,a,2\nb,c,1\n", "not symmetric"),
        ("source,target,weight\na,b,1\na,b,2\nb,c,1\n", "'a', 'b' is listed twice"),
        ("source,target,fa,count\na,b,1,1\nb,c,1,1\n", "'fa', 'count'. Set `variable`"),
        ("source,target,weight\na,b,1\nb,c,high\n", "'high' is not a number"),
        ("source,target,weight\na,b,1\nc,,1\n", "edge 2 lacks a node"),
    ],
)
def test_invalid_edge_list_raises_input_error(tmp_path, text, message):
    with pytest.raises(bn.InputError, match=message):
        read_from_text(tmp_path, text)


def test_long_table_gives_one_scan_per_subject():
    rows = [
        (s, NAMES[a], NAMES[b], w * k)
        for s, k in zip("xyz", (1, 2, 4), strict=True)
        for a, b, w in EDGES
    ]
    connectomes = bn.read_connectomes(
        pd.DataFrame(rows, columns=["subject", "from", "to", "weight"])
    )
    assert_connectomes_equal(connectomes, STACK, NAMES)
    assert list(connectomes.subjects) == list("xyz")


@pytest.mark.parametrize(
    ("name_template", "nodes"),
    [
        ("{}.{}", NAMES),
        ("{}_{}", ["L_a", "L_b_2", "R_a", "R_b_2"]),
        ("edge_{}_{}", ["1", "2", "3", "10"]),
    ],
)
def test_wide_table_parses_nodes_from_column_names(tmp_path, name_template, nodes):
    table = pd.DataFrame(
        {name_template.format(nodes[a], nodes[b]): STACK[:, a, b] for a, b, _ in EDGES}
    )
    table = table.assign(
        **{"id": ["01", "01", "02"], "Session": [1, 2, 1], "Head.Motion": 0.1, "scan_date": 5}
    )
    connectomes = read_from_text(tmp_path, table.to_csv(index=False))
    assert_connectomes_equal(connectomes, STACK, nodes)
    assert list(connectomes.subjects + connectomes.visits) == ["011", "012", "021"]


def test_graphml_uses_node_names_and_selected_weight(tmp_path):
    graph = nx.Graph([(f"n{a}", f"n{b}", {"fa": w, "count": 2 * w}) for a, b, w in EDGES])
    nx.set_node_attributes(graph, dict(zip(graph, NAMES, strict=True)), "name")
    graph.add_node("n4", name="alone")
    path = tmp_path / "scan.graphml"
    nx.write_graphml(graph, path)
    with pytest.raises(bn.InputError, match="Set `variable`"):
        bn.read_connectomes(path)
    assert_connectomes_equal(
        bn.read_connectomes(path, variable="fa"), np.pad(MATRIX, (0, 1)), [*NAMES, "alone"]
    )


def test_missing_dependency_error_names_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(bn.InputError, match="pip install nibabel.*--extra cifti"):
        read_from_text(tmp_path, "", "scan.pconn.nii")


def test_atlas_names_orders_and_drops_nodes(tmp_path):
    unassigned = pd.DataFrame(np.pad(MATRIX, (1, 0))).to_csv(header=False, index=False)
    with pytest.raises(bn.InputError, match="5 nodes, but the atlas has 4.*drop_nodes"):
        read_from_text(tmp_path, unassigned, atlas=NAMES)
    assert_connectomes_equal(
        read_from_text(tmp_path, unassigned, atlas=NAMES, drop_nodes=["0", "d"]),
        MATRIX[:3, :3],
        "abc",
    )
    assert_connectomes_equal(
        read_from_text(tmp_path, LABELED_MATRIX.to_csv(), atlas=list("DCBA")),
        MATRIX[::-1, ::-1],
        "DCBA",
    )
    for start in (0, 1):
        text = "".join(f"{a + start} {b + start} {w}\n" for a, b, w in EDGES)
        if start == 1:
            text += "5 5 0\n"
        assert_connectomes_equal(
            read_from_text(tmp_path, text, atlas=[*NAMES, "e"]), np.pad(MATRIX, (0, 1)), "abcde"
        )
    with pytest.raises(bn.InputError, match="'d' are not in the atlas"):
        read_from_text(tmp_path, LABELED_MATRIX.to_csv(), atlas=NAMES[:3])


def test_read_atlas_supports_tables_and_name_lists(tmp_path):
    text = "Index,ROI.Name,x.mni,y.mni,z.mni,Hemi,network\n"
    text += "2,Vis,5,6,7,RH,a\n1,Vis,-5,6,7,LH,a\n3,Stem,0,1,2,,b\n"
    (tmp_path / "atlas.csv").write_text(text)
    atlas = bn.read_atlas(tmp_path / "atlas.csv")
    assert list(atlas.index) == ["LH_Vis", "RH_Vis", "Stem"]
    assert list(atlas.loc["LH_Vis"]) == [1, -5, 6, 7, "L", "a"]
    (tmp_path / "lut.txt").write_text(
        "# lookup table\n0 Unknown 0 0 0 0\n17 Left-Hippocampus 220 216 20 0\n"
    )
    assert bn.read_atlas(tmp_path / "lut.txt")["index"].to_dict() == {"Left-Hippocampus": 17}
    (tmp_path / "names.txt").write_text("Left insula\nRight insula\nBrain stem\n")
    assert list(bn.read_atlas(tmp_path / "names.txt").index) == [
        "Left insula",
        "Right insula",
        "Brain stem",
    ]


def test_graph_allows_isolated_nodes_and_negative_weights(tmp_path):
    (tmp_path / "graph.csv").write_text("source,target,weight\nc,a,-2\na,b,1\n")
    weights = load_aligned_weights(tmp_path / "graph.csv", pd.Index(NAMES), has_names=True)
    np.testing.assert_array_equal(weights[:3, :3], bn.read_graph(tmp_path / "graph.csv"))
    b = np.array([1.0, 3, 5, 7])
    assert b @ compute_laplacian(weights, normalized=False) @ b == (1 - 3) ** 2 + 2 * (1 + 5) ** 2
    unsigned = nx.normalized_laplacian_matrix(nx.from_numpy_array(abs(weights))).toarray()
    np.testing.assert_allclose(compute_laplacian(abs(weights)), unsigned)
    assert np.linalg.eigvalsh(compute_laplacian(weights)).min() > -1e-12
    with pytest.raises(bn.InputError, match="the data lack its nodes 'c'"):
        load_aligned_weights(tmp_path / "graph.csv", pd.Index(list("abd")), has_names=True)


@pytest.mark.parametrize("number_format", ["%d", "%.5f", "%.6g", "%.17g", "%.18e", "%.3E"])
def test_matrix_layout_rounds_like_python_float(number_format):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2, 60, 60)) * 10.0 ** rng.integers(-25, 12, (2, 60, 60))
    cells = np.char.mod(number_format, values)
    first_content, second_content = (
        "\n".join(" ".join(row) for row in scan).encode() for scan in cells
    )
    expected = cells.astype(float)
    np.testing.assert_array_equal(
        MatrixLayout.from_example(first_content, expected[0]).parse_matrix(second_content),
        expected[1],
    )


@pytest.mark.parametrize("labels", [None, NAMES, ["area 1", "area 2", "area 3", "9"], [1, 2, 3, 4]])
def test_matrix_layout_matches_general_parser(tmp_path, labels, monkeypatch):
    matrices = np.array([MATRIX * k for k in range(1, 13)])
    matrices[4, 0, 1] = matrices[4, 1, 0] = np.nan
    for k, matrix in enumerate(matrices):
        table = pd.DataFrame(matrix, labels, labels)
        table = table.iloc[::-1, ::-1] if labels and k == 7 else table
        text = table.to_csv(header=bool(labels), index=bool(labels), na_rep="n/a")
        text = text.replace(",", ";").replace(".", ",") if k == 9 else text
        (tmp_path / f"sub-{k}.csv").write_text(f"# scan {k}\n{text}")
    parse_matrix = Mock(wraps=formats.parse_matrix)
    monkeypatch.setattr(formats, "parse_matrix", parse_matrix)
    assert_connectomes_equal(bn.read_connectomes(tmp_path / "*.csv"), matrices)
    assert parse_matrix.call_count == 2 + bool(labels)

    text = (tmp_path / "sub-10.csv").read_text()
    for invalid_token in ("22.0x", "2-2.0", "22.0.0", "22.0,1", "22e", "-"):
        (tmp_path / "sub-10.csv").write_text(text.replace("22.0", invalid_token, 1))
        with pytest.raises(bn.InputError, match=r"sub-10\.csv"):
            bn.read_connectomes(tmp_path / "*.csv")


def test_labeled_frames_are_aligned_by_name():
    assert_connectomes_equal(
        bn.read_connectomes([LABELED_MATRIX, LABELED_MATRIX.iloc[::-1, ::-1]]), [MATRIX] * 2, NAMES
    )
    assert_connectomes_equal(bn.read_connectomes(LABELED_MATRIX), MATRIX, NAMES)


def test_dropping_node_zero_of_edge_list_preserves_atlas_names(tmp_path):
    text = "0 1 10\n1 2 12\n2 3 23\n3 4 34\n"
    atlas = list("ABCDE")
    connectomes = read_from_text(tmp_path, text, "a.edgelist", atlas=atlas, drop_nodes=["0"])
    assert list(connectomes.nodes) == list("BCDE") and connectomes.edges[0, 0] == 12
    with pytest.raises(bn.InputError, match="count from 0 or from 1"):
        read_from_text(tmp_path, text[7:], "a.edgelist", atlas=atlas)


def test_directory_search_warns_about_skipped_subjects(tmp_path):
    for name in ("sub-01_conn.csv", "sub-02_conn.csv", "sub-03_matrix.csv", "04_conn.csv"):
        (tmp_path / name).write_text(UNLABELED_CSV)
    with pytest.warns(UserWarning, match="'04_conn.csv', 'sub-03_matrix.csv'"):
        assert len(bn.read_connectomes(tmp_path)) == 2


def test_symmetrize_sum_counts_one_way_edge_once(tmp_path):
    assert bn.Connectomes([[5, 2, 0], [0, 7, 4], [0, 0, 1]], symmetrize="sum").edges.tolist() == [
        [2, 0, 4]
    ]
    assert read_from_text(
        tmp_path, "source,target,\na,b,2\nc,b,4\n", symmetrize="sum"
    ).edges.tolist() == [[2, 0, 4]]


@pytest.mark.parametrize("separator", " \t,")
@pytest.mark.parametrize("header", ["", "source target weight\r\n"])
def test_edge_list_batch_matches_individual_reads(separator, header, tmp_path):
    weights = ["1.234", "-2e-3", "17", "0.5", "1e+2", "0"]
    pairs = list(zip(*np.triu_indices(4, 1), strict=True))
    paths = [tmp_path / f"sub-{k}.edgelist" for k in range(4)]
    for k, path in enumerate(paths):
        scan_weights = [*np.roll(weights, k)[:-1], "NA" if k == 3 else "9"]
        lines = [f"{a} {b} {w}\n" for (a, b), w in zip(pairs, scan_weights, strict=True)]
        path.write_bytes("".join([header, *lines]).replace(" ", separator).encode())
        assert (parse_numeric_edge_list(path.read_bytes()) is None) == (k == 3)
    expected = np.vstack([bn.read_connectomes(path).edges for path in paths])
    np.testing.assert_array_equal(bn.read_connectomes(paths).edges, expected)


def test_square_table_with_text_column_raises_wide_table_error():
    table = pd.DataFrame({"subject": list("abcd"), "x": 1.0, "y": 2.0})
    with pytest.raises(bn.InputError) as nonsquare_error:
        bn.read_connectomes(table)
    with pytest.raises(bn.InputError) as square_error:
        bn.read_connectomes(table[:3])
    assert str(square_error.value) == str(nonsquare_error.value)
