import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from bayesnet.data.cohort.join import IdSource, exclude_unmatched, join_sources


def make_id_source(*ids, families=None):
    return IdSource(pd.Index(ids, dtype=str), len(ids), families and pd.Index(families, dtype=str))


def find_genotype_rows(scans, other, id_map=None):
    return list(join_sources({"connectomes": scans, "genotypes": other}, id_map).rows["genotypes"])


def test_join_matches_normalized_ids_and_records_exclusions():
    scans = make_id_source("sub-NDARINV1", "sub-02", "sub-1-11", "sub-7", "HG1")
    data = make_id_source("11-1", "02", "007", "ndar_inv1", "1-11", "HG1_HG1")
    joined = exclude_unmatched(join_sources({"scans": scans, "data": data}))
    assert list(joined.ids) == ["sub-NDARINV1", "sub-02", "sub-1-11", "HG1"]
    assert list(joined.rows["data"]) == [3, 1, 4, 5]
    assert joined.dropped.to_numpy().tolist() == [["sub-7", "not in the data"]]


def test_join_needs_family_id_only_for_duplicate_iid():
    assert find_genotype_rows(
        make_id_source("B", "A"), make_id_source("A", "B", families=["F1", "F2"])
    ) == [1, 0]
    duplicate_iids = make_id_source("A", "B", "A", families=["F1", "F2", "F3"])
    with pytest.raises(bn.InputError, match="more than once: 'F1 A', 'F3 A'"):
        find_genotype_rows(make_id_source("A", "B"), duplicate_iids)
    assert find_genotype_rows(make_id_source("F3_A", "sub-F1A"), duplicate_iids) == [2, 0]


def test_id_map_links_ids_in_either_column_order(tmp_path):
    (tmp_path / "map.csv").write_text("dna,mri\n007,s2\n008,s1\n")
    for id_map in (tmp_path / "map.csv", {"s1": "008", "s2": "007"}):
        assert find_genotype_rows(
            make_id_source("sub-s1", "s2", "s3", "s4"), make_id_source("007", "s3", "008"), id_map
        ) == [
            2,
            0,
            1,
            -1,
        ]


def test_id_map_with_overlapping_ids_links_only_listed_pairs():
    assert find_genotype_rows(
        make_id_source("1", "2", "9"), make_id_source("2", "3", "9"), {"1": "2", "2": "3"}
    ) == [0, 1, -1]
    cyclic_map = pd.DataFrame({"a": ["1", "2", "3"], "b": ["2", "3", "1"]})
    all_subjects = make_id_source("1", "2", "3")
    with pytest.raises(bn.InputError, match="Name the columns connectomes"):
        find_genotype_rows(all_subjects, all_subjects, cyclic_map)
    assert find_genotype_rows(
        all_subjects, all_subjects, cyclic_map.set_axis(["connectomes", "genotypes"], axis=1)
    ) == [
        1,
        2,
        0,
    ]


@pytest.mark.parametrize(
    ("sources", "id_map", "message"),
    [
        (
            [make_id_source("a", "b"), make_id_source("sub-a", "A", "b")],
            None,
            "more than once: 'sub-a', 'A'",
        ),
        (
            [make_id_source("a", "b"), make_id_source("x", "y")],
            {"a": "x", "b": "x"},
            "'x' in several rows",
        ),
        ([make_id_source("a", "b"), IdSource(None, 3)], None, "no IDs and 3 rows"),
        (
            [IdSource(None, 2), make_id_source("a", "b"), make_id_source("b", "a")],
            None,
            "different orders",
        ),
        (
            [make_id_source("1", "2"), IdSource.from_table(pd.DataFrame({"code": [2, 1]}), None)],
            None,
            "'code'",
        ),
    ],
)
def test_ambiguous_join_raises_input_error(sources, id_map, message):
    with pytest.raises(bn.InputError, match=message):
        join_sources(dict(zip(["scans", "genotypes", "data"], sources, strict=False)), id_map)


def test_excluding_most_scans_requires_allow_dropped(study):
    ids = study.genotypes.subjects
    genotypes = bn.Genotypes(study.genotypes.to_numpy(), subjects=[*ids[:36], *("x" + ids[36:])])
    message = f"84 of the 120 scans.*missing from the 120.*'{ids[36]}'.*'x{ids[36]}'.*allow_dropped"
    with pytest.raises(bn.InputError, match=message):
        bn.NRSS(study.connectomes, genotypes)
    model = bn.NRSS(study.connectomes, genotypes, allow_dropped=True)
    assert len(model.cohort.ids) == 36 and f"not in the genotypes: '{ids[36]}'" in repr(model)
    id_map = dict(zip(ids, genotypes.subjects, strict=True))
    assert len(bn.NRSS(study.connectomes, genotypes, id_map=id_map).dropped) == 0


def test_input_without_ids_is_matched_by_order_with_note(study):
    model = bn.NRSS(study.connectomes.to_numpy(), study.genotypes)
    assert list(model.cohort.ids) == list(study.genotypes.subjects)
    assert "connectomes have no IDs" in repr(model)


def test_fit_stores_each_exclusion_with_reason(study):
    ids = study.genotypes.subjects
    edges = study.connectomes.edges.copy()
    dosages = study.genotypes.to_numpy()
    edges[2], dosages[3, :100] = np.nan, np.nan
    table = study.participants.assign(
        age=study.participants.age.mask(np.arange(120) == 1), unused=np.nan
    )[1:]
    scans = bn.Connectomes.from_edges(edges, subjects=ids)
    genotypes = bn.Genotypes(dosages, subjects=ids)
    fit = bn.NRSS(scans, genotypes, table, covariates="age", qc=True).fit(seed=1, quiet=True)
    assert list(fit.dropped.set_index("subject").reason[ids[:4]]) == [
        "not in the data",
        "without a value of age",
        "with an empty scan",
        "with too many missing genotypes",
    ]


def test_visit_option_selects_both_scans_and_table_rows(study):
    ids, edges = list(study.genotypes.subjects), study.connectomes.edges
    visits = ["ses-01"] * 120 + ["ses-02"] * 120
    scans = bn.Connectomes.from_edges(
        np.vstack([0 * edges, edges]), subjects=ids * 2, visits=visits
    )
    table = pd.concat(
        [study.participants.assign(session=2), study.participants.assign(session=1, age=0)]
    )
    with pytest.raises(bn.InputError, match="'ses-01', 'ses-02'.*Choose a visit"):
        bn.NRSS(scans, study.genotypes)
    cohort = bn.NRSS(scans, study.genotypes, table, covariates="age", visit=2).cohort
    np.testing.assert_array_equal(scans.edges[cohort.scan_rows], edges)
    np.testing.assert_array_equal(cohort.design[:, 1], study.participants.age)


@pytest.mark.parametrize(
    ("stem_template", "id_template"), [("PAT_{}", "PAT_{}"), ("sub-002_S_{}_conn", "002_S_{}")]
)
def test_subject_id_may_include_common_file_name_prefix(
    study, tmp_path, stem_template, id_template
):
    for k, matrix in enumerate(study.connectomes.to_numpy()[:12]):
        np.savetxt(tmp_path / f"{stem_template.format(k)}.txt", matrix)
    ids = [*map(str, range(12)), *(id_template.format(k) for k in range(12))]
    genotypes = bn.Genotypes(study.genotypes.to_numpy()[:24], subjects=ids)
    assert list(bn.NRSS(tmp_path / "*.txt", genotypes).cohort.genotype_rows) == list(range(12, 24))


def test_join_never_uses_row_order_when_candidate_ids_match(study, tmp_path):
    ids, dosages = np.arange(100_300, 100_420), study.genotypes.to_numpy()[:, :3]
    scans = bn.Connectomes.from_edges(study.connectomes.edges, subjects=ids)
    table = pd.DataFrame(dosages, ids)[::-1]
    table.to_csv(tmp_path / "calls.csv")
    for genotypes in (table, tmp_path / "calls.csv"):
        cohort = bn.NRSS(scans, genotypes).cohort
        np.testing.assert_array_equal(cohort.genotypes.to_numpy()[cohort.genotype_rows], dosages)
    with pytest.raises(bn.InputError, match="'sample' in the genotypes seems to contain IDs"):
        bn.NRSS(scans, table.reset_index(names="sample"))
    np.savez(tmp_path / "scans.npz", scans=scans.to_numpy(), PTID=ids)
    with pytest.raises(bn.InputError, match="'PTID' in the connectomes seems to contain IDs"):
        bn.NRSS(tmp_path / "scans.npz", table.rename_axis("subject"))


def test_all_zero_scan_is_excluded(study):
    scans = bn.Connectomes.from_edges(study.connectomes.edges * (np.arange(120) != 5)[:, None])
    assert list(bn.NRSS(scans, study.genotypes).dropped.subject) == [study.genotypes.subjects[5]]
