"""Binary and count edges."""

from itertools import islice

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import bayesnet as bn
from bayesnet.nrss.inference.em import gaussian, irls
from bayesnet.stats.families import FAMILIES
from bayesnet.stats.graphs import compute_clique_edges, convert_to_edges
from tests.support.nrss_spec import compile_spec_log_density, run_engine
from tests.support.nrss_studies import make_small_study, swap_alleles

NULL_STUDY = make_small_study(0, causal_count=0, subject_count=200, snp_count=100, node_count=14)
CLIQUE = compute_clique_edges(1.0 * (np.arange(14) < 6))
STATSMODELS_FAMILIES = {
    "binomial": lambda alpha: sm.families.Binomial(),
    "poisson": lambda alpha: sm.families.Poisson(),
    "negative-binomial": lambda alpha: sm.families.NegativeBinomial(alpha=1 / alpha),
}


def simulate_scans(family, size, seed):
    rng = np.random.default_rng(seed)
    x = NULL_STUDY.genotypes.to_numpy()[:, 7].astype(float)
    eta = rng.normal(0 if family == "binomial" else 2, 1, CLIQUE.size)
    eta = (
        eta
        + np.outer(x - x.mean(), size * CLIQUE)
        + 0.03 * (NULL_STUDY.participants[["age"]].values - 40)
    )
    edges = (
        FAMILIES[family].draw_outcome(rng, FAMILIES[family].compute_mean(eta), 3.0).astype(float)
    )
    edges[:, -1] = 0
    edges[:, -2] = NULL_STUDY.participants.age > 40
    edges[::9, :20] = np.nan
    return bn.Connectomes.from_edges(edges, subjects=NULL_STUDY.connectomes.subjects)


@pytest.fixture(scope="module", params=STATSMODELS_FAMILIES)
def glm_case(request):
    size = 1.0 if request.param == "binomial" else 0.4
    scans = simulate_scans(request.param, size, 1)
    options = {"covariates": "age", "family": request.param}
    model = bn.NRSS(scans, NULL_STUDY.genotypes, NULL_STUDY.participants, **options)
    return model, model.fit(seed=1, quiet=True), size


def test_glm_fit_recovers_clique_on_link_scale(glm_case):
    model, fit, size = glm_case
    effect = convert_to_edges(fit.effect("snp8").to_numpy())
    assert fit.diagnose().ok and ((effect != 0) == (CLIQUE != 0)).all()
    assert effect[CLIQUE != 0].mean() == pytest.approx(size, rel=0.15)
    swapped = bn.NRSS(
        model.connectomes,
        swap_alleles(NULL_STUDY.genotypes),
        NULL_STUDY.participants,
        covariates="age",
        family=model.family,
    )
    assert_allclose(swapped.fit(seed=1, quiet=True).effect("snp8"), -fit.effect("snp8"), atol=1e-3)

    replication = fit.replicate(
        simulate_scans(model.family, size, 2), NULL_STUDY.genotypes, NULL_STUDY.participants
    ).loc["snp8"]
    assert replication["replicated"] and 0.7 < replication["size"] < 1.3


def test_prediction_of_null_edge_matches_statsmodels_glm(glm_case):
    model, fit, _ = glm_case
    predicted = convert_to_edges(fit.predict(NULL_STUDY.genotypes, NULL_STUDY.participants))
    for edge in (10, 70):  # with missing weights, and without
        family = STATSMODELS_FAMILIES[model.family](
            fit.idata["constant_data"]["dispersion"][edge].item()
        )
        x = sm.add_constant(NULL_STUDY.participants.age)
        y = model.connectomes.edges[:, edge]
        reference_fit = sm.GLM(y, x, family, missing="drop").fit()
        assert_allclose(predicted[:, edge], reference_fit.predict(x), rtol=0.02)
    assert np.isfinite(predicted).all() and predicted[:, -1].max() < 0.01


def test_irls_mode_maximizes_spec_density(glm_case):
    model, fit, _ = glm_case
    density = compile_spec_log_density(model, fit)
    mode = fit.mode
    best = density(mode)
    assert best == pytest.approx(fit.idata["sample_stats"]["lp"].item(), abs=0.01)
    for name in ("h", "B0", "gamma", "f"):
        assert all(density(mode.assign({name: mode[name] * k})) < best for k in (0.98, 1.02))


def test_irls_step_never_decreases_log_posterior(glm_case):
    edge_data, _, config, mode = run_engine(glm_case[0])
    mode.active_set.u[:] *= np.random.default_rng(0).uniform(0.2, 2, mode.active_set.u.shape)
    iterates = islice(
        irls.iterate_em(edge_data, config, edge_data.outcome, mode.active_set, mode.noise), 15
    )
    densities = np.array(
        [gaussian.compute_log_posterior(edge_data, config, point) for point in iterates]
    )
    assert np.diff(densities).min() > -1e-6 and densities[-1] > densities[0] + 5


@pytest.mark.parametrize(("family", "hint"), [("binomial", "binary"), ("poisson", "log1p")])
def test_weights_outside_family_support_are_rejected(family, hint):
    with pytest.raises(bn.InputError, match=f"Scan .* between nodes .*{hint}"):
        bn.NRSS(NULL_STUDY.connectomes, NULL_STUDY.genotypes, family=family)
