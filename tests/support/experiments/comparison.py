"""The experiment of `benchmarks/comparison.py`, which tests run with other seeds."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import bayesnet as bn
from bayesnet.blnr import simulate as blnr
from bayesnet.blnr.design.blocks import BlockStatistics
from bayesnet.blnr.design.mixed_model import build_design
from bayesnet.blnr.inference import predictive
from bayesnet.data.simulate import build_clique_graph
from bayesnet.nrss.simulate import generate_simulation_2
from bayesnet.ripeer import simulate as ripeer
from bayesnet.stats.families import FAMILIES
from tests.support.measurement import map_in_processes

QUIET = {"workers": 1, "quiet": True}
REFIT_SUBJECT_COUNT = 40  # subjects in the studies that are refitted without each subject
NETWORK = build_clique_graph(9, 3)


def build_nrss_models(seed: int) -> dict:
    study = generate_simulation_2(
        n_people=120,
        n_snps=200,
        n_nodes=20,
        n_causal=3,
        mean_nodes=7,
        signal_to_noise=0.05,
        seed=seed,
    )
    shuffled = np.random.default_rng(seed).permutation(study.genotypes.to_numpy())
    is_omitted = study.genotypes.variants.index.isin(study.causal[:2])
    reduced = study.genotypes.subset(snps=~is_omitted)
    genotype_sets = {"true": study.genotypes, "shuffled": shuffled, "left out": reduced}
    return {
        name: bn.NRSS(study.connectomes, genotypes) for name, genotypes in genotype_sets.items()
    }


def build_blnr_models(seed: int, subject_count: int = 80) -> dict:
    study = blnr.simulate_study(
        n_people=subject_count, n_nodes=12, n_blocks=2, noise_sd=1, seed=seed
    )
    subject_codes = study.data["subject"].factorize()[0]
    snp = study.data.groupby(subject_codes)["snp"].first().to_numpy()
    data = study.data.assign(other=np.random.default_rng(seed).permutation(snp)[subject_codes])
    edges = study.connectomes.edges + 0.8 * data[["snp"]].to_numpy()
    connectomes = bn.Connectomes.from_edges(edges, subjects=data["subject"], visits=data["visit"])
    build_model = partial(bn.BLNR, connectomes, data, time="time", blocks=study.partition)
    return {
        "true": build_model(exposure="snp"),
        "shuffled": build_model(exposure="other"),
        "left out": build_model(),
    }


def build_ripeer_models(seed: int, subject_count: int = 150) -> dict:
    study = ripeer.simulate_study(subject_count, 20, seed=seed)
    return _build_regression_models(
        partial(bn.RiPEER, outcome="y"), study.data, study.network, study.b, seed
    )


def build_cox_models(seed: int, subject_count: int = 150) -> dict:
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(subject_count, 9)), columns=NETWORK.index)
    b = pd.Series([0.6] * 3 + [0] * 6, NETWORK.index)
    event_time = rng.exponential(np.exp(-data @ b))
    censoring_time = rng.uniform(0, 4, subject_count)
    data = data.assign(
        time=np.minimum(event_time, censoring_time), event=event_time <= censoring_time
    )
    return _build_regression_models(
        partial(bn.NetworkCox, time="time", event="event"), data, NETWORK, b, seed
    )


def _build_regression_models(
    build_model: partial, data: pd.DataFrame, network: pd.DataFrame, b: pd.Series, seed: int
) -> dict:
    """Build the true model, one with shuffled features, and one without the larger effects."""
    weak_features = list(b.abs().nsmallest(len(b) // 2).index)
    shuffled = data.copy()
    shuffled[b.index] = np.random.default_rng(seed).permutation(data[b.index].to_numpy())
    return {
        "true": build_model(data, network=network),
        "shuffled": build_model(shuffled, network=network),
        "left out": build_model(data, network=network, features=weak_features),
    }


MODEL_BUILDERS = {
    "NRSS": build_nrss_models,
    "BLNR": build_blnr_models,
    "riPEER": build_ripeer_models,
    "Cox": build_cox_models,
}


def is_true_model_first(model_name: str, seed: int) -> bool:
    """Return whether the true model ranks first: by PSIS-LOO, or for NRSS by cross-validation."""
    models = MODEL_BUILDERS[model_name](seed)
    if model_name == "NRSS":
        table = bn.cross_validate(models, folds=3, seed=seed, **QUIET).table.query("not baseline")
    else:
        options = {"seed": seed, "chains": 2, "draws": 500, **QUIET}
        fits = {name: model.fit(**options) for name, model in models.items()}
        table = bn.compare(fits).table
    return table.index[0] == "true"


def compute_held_out_log_density(
    model: bn.RiPEER | bn.BLNR | bn.NetworkCox, subject_index: int
) -> float:
    """Compute one subject's log predictive density under a fit to all other subjects."""
    options = {"seed": subject_index, "chains": 1, "draws": 400, **QUIET}
    is_held_out = np.arange(len(model.held_out().families)) == subject_index
    if isinstance(model, bn.BLNR):
        return _compute_blnr_log_density(model, is_held_out, options)
    fit = model._with_tables(model._select_tables(~is_held_out)).fit(**options)
    if isinstance(model, bn.NetworkCox):
        return float(fit.log_likelihood(model._select_tables(is_held_out)).iloc[0])
    draws = fit.idata["posterior"]
    mean = (
        draws["beta"].values @ model.sample.design[subject_index]
        + draws["b"].values @ model.sample.values[subject_index]
    )
    log_likelihoods = FAMILIES["gaussian"].compute_log_likelihood(
        model._y[subject_index], mean, draws["sigma"].values
    )
    return float(logsumexp(log_likelihoods) - np.log(log_likelihoods.size))


def _compute_blnr_log_density(model: bn.BLNR, is_held_out: np.ndarray, options: dict) -> float:
    training_model = model._with_cohort(model.cohort.select_subjects(~is_held_out))
    test_cohort = model.cohort.select_subjects(is_held_out)
    fit = training_model.fit(**options)
    training_design = training_model._design
    edges = training_model._build_engine().edges
    labels = model._loaded_inputs.partition.labels
    log_likelihoods = predictive.compute_edge_log_likelihood(
        replace(edges, rows=test_cohort.scan_rows),
        build_design(test_cohort, training_model._scaler, training_design.priors, True, False),
        BlockStatistics.from_edges(edges, labels, len(fit.blocks), "per_pair"),
        labels,
        predictive.stack_parameters(training_design, fit.idata["posterior"].to_dataset()),
    )
    return float(logsumexp(log_likelihoods) - np.log(log_likelihoods.size))


def _refit_without_subject(model_name: str, seed: int, subject_index: int) -> float:
    return compute_held_out_log_density(
        MODEL_BUILDERS[model_name](seed, REFIT_SUBJECT_COUNT)["true"], subject_index
    )


def compare_psis_with_refits(model_name: str, seed: int) -> dict[str, float]:
    """Return the true model's ELPD by PSIS-LOO, its standard error, and the ELPD by refitting."""
    models = MODEL_BUILDERS[model_name](seed, REFIT_SUBJECT_COUNT)
    fits = {name: models[name].fit(seed=seed, quiet=True) for name in ("true", "shuffled")}
    psis = bn.compare(fits).table.loc["true"]
    exact_elpd = sum(
        map_in_processes(
            partial(_refit_without_subject, model_name, seed), range(REFIT_SUBJECT_COUNT)
        )
    )
    return {"PSIS": psis["elpd"], "SE": psis["se"], "refits": exact_elpd}
