"""KING kinship, ancestry components and the permutation of unrelated subjects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesnet as bn
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.genetics import ancestry, kinship
from bayesnet.io.genotypes.plink import write_bed
from bayesnet.nrss.simulate import add_populations, add_twins, inject_effects
from bayesnet.stats import relatedness
from tests.support.nrss_studies import make_small_study

SCANS = make_small_study(seed=3, causal_count=0, subject_count=160).connectomes
NULL = inject_effects(SCANS, simulate_genotypes(160, 6500, ld=0, seed=3), n_causal=0, seed=3)
TWINS, FAMILY = add_twins(NULL, seed=3)
TWO_POPULATIONS, POPULATION = add_populations(NULL, seed=3)


def test_kinship_matches_plink2(plink2, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    calls = TWINS.genotypes.to_numpy()[:60].copy()
    calls[50:] = rng.binomial(1, calls[:10] / 2) + rng.binomial(1, calls[10:20] / 2)
    calls[rng.random(calls.shape) < np.linspace(0, 0.15, 60)[:, None]] = np.nan
    write_bed(
        tmp_path / "g.bed",
        bn.Genotypes(calls, subjects=range(1, 61), snps=TWINS.genotypes.variants),
    )
    plink2(tmp_path, "--bfile g --make-king-table")
    table = pd.read_csv(tmp_path / "plink2.kin0", sep="\t").rename(columns=lambda c: c.strip("#"))
    table[["IID1", "IID2"]] -= 1
    hard_calls = np.nan_to_num(calls, nan=-1).astype(np.int8)
    packed_calls = kinship.pack_calls(hard_calls)
    actual = [
        kinship.compute_kinship(packed_calls, i, j)
        for i, j in zip(table.IID1, table.IID2, strict=True)
    ]
    assert_allclose(actual, table.KINSHIP, atol=1e-5)
    monkeypatch.setattr(kinship, "TILE_SIZE", 25)
    related = table[table.KINSHIP > kinship.MIN_RELATIVE_KINSHIP]
    expected = set(zip(related.IID1, related.IID2, strict=True))
    assert (
        len(expected) >= 20
        and set(zip(*kinship.find_related_pairs(hard_calls), strict=True)) == expected
    )


@pytest.mark.parametrize("max_exact_sample_count", [4000, 10])
def test_ancestry_components_are_added_only_for_unadjusted_structure(
    monkeypatch, max_exact_sample_count
):
    monkeypatch.setattr(ancestry, "MAX_EXACT_SAMPLE_COUNT", max_exact_sample_count)
    monkeypatch.setattr(ancestry, "KRYLOV_OVERSAMPLING", 10)
    monkeypatch.setattr(ancestry, "MAX_COMPONENT_COUNT", 4)

    def get_ancestry_components(study, *data, **options):
        model = bn.NRSS(study.connectomes, study.genotypes, *data, **options)
        return model._adjusted_cohort.design[:, model.cohort.design.shape[1] :]

    assert abs(np.corrcoef(get_ancestry_components(TWO_POPULATIONS).T, POPULATION)[0, 1]) > 0.99
    declared = get_ancestry_components(
        TWO_POPULATIONS, POPULATION.rename("group"), covariates="group"
    )
    assert (
        declared.size
        == get_ancestry_components(NULL).size
        == get_ancestry_components(TWINS).size
        == 0
    )
    assert get_ancestry_components(NULL, ancestry=3).shape == (160, 3)


def test_resampling_of_singletons_is_uniform_over_permutations():
    singletons = relatedness.Relatedness.from_families(np.arange(4), np.ones((4, 1)) / 2, None)
    rows = singletons.resample_variants(
        np.tile(np.arange(4.0), (4800, 1)), np.random.default_rng(0)
    )
    counts = np.unique(rows, axis=0, return_counts=True)[1]
    assert counts.size == 24 and stats.chisquare(counts).pvalue > 0.001
