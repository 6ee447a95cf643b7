"""The posterior of the selected terms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import bayesnet as bn
from bayesnet.nrss.inference.posterior.log_density import build_constants, compute_log_density
from bayesnet.nrss.inference.posterior.sufficient_statistics import SufficientStatistics
from bayesnet.stats.graphs import compute_clique_edges
from tests.support.experiments import nrss_intervals
from tests.support.nrss_spec import (
    build_spec_point,
    compile_spec_log_density,
    inject_hub_and_block,
    run_engine,
)
from tests.support.nrss_studies import (
    get_strong_study,
    make_small_study,
    swap_alleles,
)


def test_sampled_log_density_matches_spec(study):
    edges = study.connectomes.edges + inject_hub_and_block(study)
    model = bn.NRSS(bn.Connectomes.from_edges(edges), study.genotypes.to_numpy())
    fit = model.fit(seed=1, quiet=True)
    assert {"clique", "hub", "block"} <= set(fit.loci["shape"])
    edge_data, order, config, mode = run_engine(model)
    members = mode.active_set.u != 0
    spec = compile_spec_log_density(model, fit)
    rng = np.random.default_rng(0)
    axes = rng.normal(0, 0.02, (members.sum(), 9))
    data = SufficientStatistics.from_estimate(edge_data, mode)
    constants = build_constants(config, mode, data, csr_array(axes), np.ones(len(data.gram), bool))
    differences = []
    for coordinates in rng.normal(size=(5, 9)):
        u = mode.active_set.u.copy()
        u[members] += axes @ coordinates
        point = replace(mode, active_set=replace(mode.active_set, u=u))
        value, gradient = compute_log_density(coordinates, constants)
        differences.append(spec(build_spec_point(model, edge_data, order, point)) - value)
        finite_differences = [
            (compute_log_density(coordinates + 1e-6 * step, constants)[0] - value) / 1e-6
            for step in np.eye(9)
        ]
        assert_allclose(gradient, finite_differences, atol=1e-3)
    assert np.ptp(differences) < 0.01


def test_intervals_cover_true_effects():
    """Without covariates, since the cliques are injected in units of each edge's marginal SD."""
    runs = []
    for study in (
        make_small_study(seed, subject_count=240, standard_errors=7) for seed in range(4)
    ):
        fit = bn.NRSS(study.connectomes, study.genotypes).fit(
            "posterior", seed=1, chains=2, draws=300, quiet=True
        )
        runs.append(nrss_intervals.compute_coverage(study.truth, fit))
    fractions = pd.DataFrame(runs)[["planted edges listed", "edges covered", "nodes covered"]]
    assert fractions.mean().min() >= 0.9


def test_intervals_are_saved_and_negated_by_allele_swap(tmp_path):
    fit = bn.NRSS(get_strong_study().connectomes, get_strong_study().genotypes).fit(
        "posterior", seed=1, quiet=True
    )
    assert fit.diagnose().ok and "NUTS" in fit.methods()
    edges = fit.edges[fit.edges.snp.isin(get_strong_study().truth.causal)]
    assert (edges.lower < edges.effect).all() and (edges.effect < edges.upper).all()
    assert np.median((edges.upper - edges.lower) / edges.effect.abs()) < 0.5
    fit.save(tmp_path / "fit.nc")
    for name, table in bn.load(tmp_path / "fit.nc").tables().items():
        assert name == "exposures" or table.equals(fit.tables()[name])

    other = bn.NRSS(get_strong_study().connectomes, swap_alleles(get_strong_study().genotypes))
    other = other.fit("posterior", seed=1, quiet=True)
    assert_allclose(other.loci[["upper", "lower"]], -fit.loci[["lower", "upper"]], rtol=0.03)


def test_twins_widen_the_intervals():
    """Identical twins whose edges correlate at 0.5 have a design effect of 1.5."""
    rng = np.random.default_rng(0)
    x = np.repeat(get_strong_study().genotypes.to_numpy()[:150, :20], 2, axis=0)
    edges = np.repeat(rng.normal(size=(150, 105)), 2, axis=0) + rng.normal(size=(300, 105))
    edges += np.outer(x[:, 7], compute_clique_edges(1.0 * (np.arange(15) < 6)))
    model = bn.NRSS(bn.Connectomes.from_edges(edges), x, relatives=list(np.arange(300) // 2 + 1))
    locus = model.fit(seed=1, quiet=True).loci.loc["7"]
    independent_error = np.sqrt(2 / (15 * 300 * x[:, 7].var()))  # of the mean of 15 edges
    assert locus["n_nodes"] == 6
    assert 1.1 < (locus["upper"] - locus["lower"]) / (2 * 1.96 * independent_error) < 1.4


def test_posterior_tuning_and_stability_accept_null_study():
    null = make_small_study(seed=1, causal_count=0)
    model = bn.NRSS(null.connectomes, null.genotypes)
    fit = model.fit("posterior", seed=1, quiet=True)
    assert fit.loci.empty and fit.node_effects.empty and fit.diagnose().ok
    tuning = model.tune(seed=1, quiet=True)
    assert not tuning.table["test_gain"].any() and tuning.priors == vars(model.resolved_priors)
    assert not model.stability(splits=4, seed=1, quiet=True).snps["stable"].any()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_intervals_cover_true_effects_in_real_scans(real_data, family):
    runs = pd.DataFrame(
        [nrss_intervals.evaluate_study(real_data, family, s) for s in range(200, 204)]
    )
    assert runs["edges covered"].mean() >= 0.9 and runs["planted SNPs found"].mean() >= 0.9
    # A binary edge that is nearly always present or absent cannot pass `fdr` on its own evidence.
    assert runs["planted edges listed"].mean() >= {"gaussian": 0.9, "binomial": 0.7}[family]
    assert runs["nodes covered"].mean() >= 0.9
