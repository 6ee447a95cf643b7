"""Tests of the loci in a new cohort."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesnet as bn
from tests.support.nrss_studies import make_small_study, swap_alleles


@pytest.fixture(scope="module")
def cohorts():
    """A fit on 150 subjects, and the other 250 of the same study."""
    study = make_small_study(seed=3, subject_count=400, standard_errors=9)
    participants = study.participants.assign(participant_id=study.genotypes.subjects)
    first = study.truth.select_subjects(slice(150))
    second = study.truth.select_subjects(slice(150, None))
    model = bn.NRSS(first.connectomes, first.genotypes, participants, covariates="age + C(site)")
    return model.fit(seed=1, quiet=True), second, participants


def replace_variants(genotypes, variants):
    return bn.Genotypes(genotypes.to_numpy(), subjects=genotypes.subjects, snps=variants)


def flip_strand(genotypes):
    alleles = genotypes.variants[["effect_allele", "other_allele"]]
    flipped = alleles.replace({"A": "T", "T": "A", "C": "G", "G": "C"})
    return replace_variants(genotypes, genotypes.variants.assign(**flipped))


def test_replication_is_invariant_to_alleles_strand_and_node_order(cohorts):
    fit, new_study, participants = cohorts
    expected = fit.replicate(new_study.connectomes, new_study.genotypes, participants)
    causal_rows = expected.loc[fit.snps.locus[new_study.causal]]
    assert causal_rows.replicated.all() and causal_rows["size"].between(0.6, 1.4).all()
    order = np.random.default_rng(0).permutation(24)
    scans = bn.Connectomes(
        new_study.connectomes.to_numpy()[::-1][:, order][:, :, order],
        subjects=new_study.connectomes.subjects[::-1],
        nodes=new_study.connectomes.nodes[order],
    )
    actual = fit.replicate(scans, flip_strand(swap_alleles(new_study.genotypes)), participants)
    assert_allclose(actual[["size", "p_value"]], expected[["size", "p_value"]], rtol=1e-6)


def test_replication_p_value_of_null_locus_is_uniform(cohorts):
    fit, new_study, participants = cohorts
    rng = np.random.default_rng(0)
    selected = new_study.genotypes.subset(snps=fit.snps.selected.to_numpy())
    p_values = [
        fit.replicate(
            new_study.connectomes,
            bn.Genotypes(
                selected.to_numpy(),
                subjects=rng.permutation(selected.subjects),
                snps=selected.variants,
            ),
            participants,
        ).p_value
        for _ in range(60)
    ]
    assert stats.kstest(np.ravel(p_values), "uniform").pvalue > 0.01


def test_replication_skips_palindromic_lead_or_uses_its_proxy(cohorts):
    _, new_study, participants = cohorts
    lead, second = new_study.genotypes.variants.index.get_indexer(new_study.causal[:2])
    dosages = new_study.genotypes.to_numpy()[:, [lead, lead, second]]
    variants = new_study.genotypes.variants.iloc[[lead, lead, second]]
    dosages[:, 1] = 2 - dosages[:, 1]
    variants = variants.set_axis(["at", "mirror", "cg"]).assign(
        effect_allele=list("AAC"), other_allele=list("TGG")
    )
    genotypes = bn.Genotypes(dosages, subjects=new_study.genotypes.subjects, snps=variants)
    fit = bn.NRSS(new_study.connectomes, genotypes, participants, covariates="age + C(site)").fit(
        seed=1, quiet=True
    )
    replication = fit.replicate(new_study.connectomes, genotypes, participants)
    table = replication.loc[fit.snps.locus[["at", "cg"]]]
    assert list(table.tested) == ["mirror", ""] and list(table.note) == ["", "strand unknown"]
    assert table["size"].iloc[0] == pytest.approx(1, abs=0.3)
    only_last = genotypes.subset(snps=np.array([2]))
    assert "not genotyped" in list(
        fit.replicate(new_study.connectomes, only_last, participants).note
    )
