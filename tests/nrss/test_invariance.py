"""Arbitrary choices in how the data are coded change no conclusion."""

import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from tests.support.nrss_studies import swap_alleles


def fit_with_inputs(study, **overrides):
    inputs = {
        "connectomes": study.connectomes,
        "genotypes": study.genotypes,
        "data": study.participants,
    }
    return bn.NRSS(**inputs | overrides, covariates="age + sex").fit(seed=1, quiet=True)


def assert_fits_agree(first, second, factor=1.0):
    assert len(first.loci) >= 3
    for column in ("selected", "locus"):
        pd.testing.assert_series_equal(first.snps[column], second.snps[column])
    np.testing.assert_allclose(np.log(first.snps.p_value), np.log(second.snps.p_value), atol=0.02)
    np.testing.assert_allclose(first.snps.pip, second.snps.pip, atol=1e-3)
    for snp, scale in (pd.Series(factor, first.snps.index)[first.loci.index]).items():
        expected = first.effect(snp) * scale
        actual = second.effect(snp).loc[expected.index, expected.columns]
        np.testing.assert_allclose(actual, expected, atol=1e-3 * expected.abs().max().max())


def test_swapping_alleles_only_negates_effects(study, fit):
    swapped = np.arange(400) % 2 == 0
    swapped[fit.snps.index.get_indexer(fit.loci.index[:2])] = True, False
    other = fit_with_inputs(study, genotypes=swap_alleles(study.genotypes, swapped))
    assert_fits_agree(fit, other, np.where(swapped, -1, 1))


@pytest.mark.parametrize("unit_scale", [1e-9, 3.7, 1e12])
def test_edge_units_only_rescale_effects(study, fit, unit_scale):
    scans = study.connectomes
    edges = (scans.edges + 10) * unit_scale
    rescaled = bn.Connectomes.from_edges(edges, subjects=scans.subjects, nodes=scans.nodes)
    assert_fits_agree(fit, fit_with_inputs(study, connectomes=rescaled), unit_scale)


def test_fit_is_invariant_to_covariate_units_and_reference_level(study, fit):
    sex = study.participants.sex.map({"F": "woman", "M": "man"})
    assert_fits_agree(
        fit,
        fit_with_inputs(
            study, data=study.participants.assign(age=study.participants.age * 3e7 + 1e9, sex=sex)
        ),
    )


def test_fit_is_invariant_to_order_of_each_input(study, fit):
    rng = np.random.default_rng(1)
    scans = study.connectomes
    subjects = rng.permutation(120)
    nodes = rng.permutation(24)
    array = scans.to_numpy()[np.ix_(subjects, nodes, nodes)]
    shuffled = fit_with_inputs(
        study,
        connectomes=bn.Connectomes(
            array, subjects=scans.subjects[subjects], nodes=scans.nodes[nodes]
        ),
        genotypes=study.genotypes.subset(people=rng.permutation(120)),
        data=study.participants.sample(frac=1, random_state=2),
    )
    assert_fits_agree(fit, shuffled)


def test_fit_is_invariant_to_joint_order_of_unlabeled_arrays(study):
    scans = study.connectomes.to_numpy()
    dosages = study.genotypes.to_numpy()
    order = np.random.default_rng(1).permutation(120)
    fits = [bn.NRSS(scans[o], dosages[o]).fit(seed=1, quiet=True) for o in (order, slice(None))]
    assert_fits_agree(*fits)


def test_fit_depends_on_seed_but_not_on_worker_count(model, fit):
    serial_fit = model.fit(seed=1, workers=1, quiet=True)
    pd.testing.assert_frame_equal(serial_fit.snps, fit.snps, check_exact=True)
    pd.testing.assert_frame_equal(serial_fit.edges, fit.edges, check_exact=True)
    unseeded = model.fit(quiet=True)
    assert not unseeded.snps.p_value.equals(fit.snps.p_value)
    repeated_scan = model.scan(unseeded.metadata["seed"], quiet=True)
    np.testing.assert_array_equal(repeated_scan.p_value, unseeded.snps.scan_p_value)
