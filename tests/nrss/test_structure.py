"""NRSS with declared or inferred relatives and ancestry."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesnet as bn
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.io.genotypes.plink import write_bed
from bayesnet.nrss.simulate import Simulation, add_populations, add_twins, inject_effects
from tests.support.experiments import nrss_structure
from tests.support.nrss_studies import make_small_study, swap_alleles

SCANS = make_small_study(seed=3, causal_count=0, subject_count=160).connectomes
NULL = inject_effects(SCANS, simulate_genotypes(160, 6500, ld=0, seed=3), n_causal=0, seed=3)
TWINS, FAMILY = add_twins(NULL, seed=3)
TWO_POPULATIONS, _ = add_populations(NULL, seed=3)


def infer_families(study=TWINS, data=None, **options):
    cohort = bn.NRSS(study.connectomes, study.genotypes, data, **options)._adjusted_cohort
    return pd.factorize(cohort.families)[0]


def test_all_forms_of_relatives_give_identical_families(plink2, tmp_path):
    expected = pd.factorize(FAMILY)[0]
    ids = FAMILY.index
    assert_array_equal(infer_families(), expected)
    assert infer_families(relatives="none").max() == 159

    write_bed(tmp_path / "g.bed", TWINS.genotypes)
    plink2(tmp_path, "--bfile g --make-king-table")
    write_bed(tmp_path / "null.bed", NULL.genotypes)
    plink2(tmp_path, "--bfile null --make-king-table --king-table-filter 0.2 --out unrelated")
    small_panel_study = Simulation(
        TWINS.connectomes, TWINS.genotypes.subset(snps=np.arange(50)), None, None
    )
    table = pd.DataFrame(
        {"subject": "sub-" + ids, "Family": FAMILY.where(FAMILY.duplicated(False)).values}
    )
    biobank = pd.DataFrame({"ID1": ids, "ID2": FAMILY.values, "Kinship": 0.49})
    assert (
        infer_families(small_panel_study).max()
        == infer_families(small_panel_study, relatives=tmp_path / "unrelated.kin0").max()
        == 159
    )
    for relatives in ("family", tmp_path / "plink2.kin0", biobank, FAMILY[::-1]):
        assert_array_equal(
            infer_families(small_panel_study, table[::-1], relatives=relatives), expected
        )

    assert_array_equal(infer_families(small_panel_study, relatives=list(FAMILY)), expected)

    dosage_table = pd.DataFrame(small_panel_study.genotypes.to_numpy()).assign(
        FID=FAMILY.values, IID=ids
    )
    assert_array_equal(
        infer_families(Simulation(TWINS.connectomes, dosage_table, None, None)), expected
    )
    two_cohort_study = Simulation(
        TWINS.connectomes, dosage_table.assign(FID=["a", "b"] * 80), None, None
    )
    assert infer_families(two_cohort_study).max() == 159


def test_integer_ids_are_not_read_as_row_indices():
    table = pd.DataFrame({"subject": range(1001, 1161), "family": FAMILY.to_numpy()})
    scans = bn.Connectomes.from_edges(SCANS.edges, subjects=table.subject)
    genotypes = bn.Genotypes(TWINS.genotypes.to_numpy()[::-1, :20], subjects=table.subject[::-1])
    for relatives in (dict(table.to_numpy()), table.set_index("subject").family):
        actual = bn.NRSS(scans, genotypes, relatives=relatives).cohort.families
        assert_array_equal(actual, pd.factorize(FAMILY)[0])
    with pytest.raises(bn.InputError, match="one order"):
        bn.NRSS(scans, genotypes, table, relatives=table.family)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relatives": pd.DataFrame({"IID1": ["x"], "IID2": ["y"], "KINSHIP": 0.3})}, "names 'x'"),
        ({"relatives": pd.DataFrame({"subject": ["x"], "family": [1]})}, "needs the columns"),
        ({"relatives": pd.DataFrame({"#IID1": ["x"], "IID2": "y", "KINSHIP": None})}, "x and y"),
        ({"relatives": [1, 2]}, "lists 2 families"),
        ({"relatives": list(np.arange(160) % 4 + 1)}, "at least 20"),
        ({"relatives": "family"}, "Unknown column"),
        ({"ancestry": 99}, "at most 20"),
    ],
)
def test_invalid_relatives_or_ancestry_is_rejected(options, message):
    with pytest.raises(bn.InputError, match=message):
        infer_families(NULL, **options)


@pytest.mark.parametrize(
    ("study", "expected_note"), [(TWINS, "20 undeclared pairs"), (TWO_POPULATIONS, "1 principal")]
)
def test_undeclared_structure_is_inferred_and_yields_no_locus(study, expected_note):
    fit = bn.NRSS(study.connectomes, study.genotypes).fit(seed=1, quiet=True)
    assert fit.loci.empty and expected_note in " ".join(fit.metadata["notes"])
    assert np.mean(fit.snps["scan_p_value"] < 0.01) < 0.016
    unadjusted_model = bn.NRSS(study.connectomes, study.genotypes, relatives="none", ancestry=0)
    assert np.mean(unadjusted_model.scan(1, quiet=True)["p_value"] < 0.01) > 0.03

    order = np.random.default_rng(0).permutation(160)
    other = swap_alleles(study.genotypes, slice(None, None, 2)).subset(people=order)
    repeated_scan = bn.NRSS(study.connectomes, other).scan(1, quiet=True)
    assert (
        np.corrcoef(np.log(repeated_scan["p_value"]), np.log(fit.snps["scan_p_value"]))[0, 1]
        > 0.999
    )


def test_small_panel_is_not_assessed_for_structure(fit, model):
    assert "not assessed" in " ".join(fit.metadata["notes"]) and "not searched" in fit.methods()
    with pytest.raises(bn.InputError, match="Ancestry needs"):
        bn.NRSS(model.connectomes, model.genotypes, ancestry=2).scan(quiet=True)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["twins, undeclared", "populations, undeclared", "binary"])
def test_null_is_calibrated_on_structured_real_scans(real_data, case):
    result = nrss_structure.summarize_null_runs(real_data, case, range(200, 220))
    assert result["selecting"] <= 3
    assert_allclose(result[["O/E 0.1", "O/E 0.01", "O/E 0.001"]], 1, atol=0.3)
