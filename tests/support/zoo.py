"""One small dataset per model, with labels that contain HTML, TeX and spreadsheet formulas."""

from functools import cache

import numpy as np
import pandas as pd

import bayesnet as bn
from tests.support import cox_studies as cox
from tests.support.blnr_studies import make_unbalanced_study
from tests.support.nrss_studies import make_small_study

INJECTION_LABELS = [r"<script>alert(1)</script>$\frac{$", "=1+1"]
MODEL_NAMES = ["nrss", "blnr", "ripeer", "network-cox", "penalized-cox"]
POSTERIOR_MODEL_NAMES = MODEL_NAMES[:-1]


def add_injection_labels(names):
    return [INJECTION_LABELS[1], *(INJECTION_LABELS[0] + names[1:])]


@cache
def get_model_and_inputs(name):
    """Return the model `name`, and the arguments of its fit's `predict`."""
    if name == "nrss":
        simulation = make_small_study(
            seed=2, causal_count=1, subject_count=80, snp_count=30, node_count=10, standard_errors=8
        )
        nodes = add_injection_labels(simulation.connectomes.nodes)
        snps = simulation.genotypes.variants
        scans = bn.Connectomes.from_edges(
            simulation.connectomes.edges, subjects=simulation.connectomes.subjects, nodes=nodes
        )
        snps = snps.rename(
            {
                simulation.truth.causal[0]: INJECTION_LABELS[0],
                snps.index[0]: INJECTION_LABELS[1],
            }
        )
        genotypes = bn.Genotypes(
            simulation.genotypes.to_numpy(), subjects=simulation.genotypes.subjects, snps=snps
        )
        return bn.NRSS(scans, genotypes, simulation.participants[2:], covariates="age"), (
            genotypes,
            simulation.participants,
        )
    if name == "blnr":
        scans, data, blocks = make_unbalanced_study(subject_count=40, noise_sd=1)
        data = data.assign(
            subject="sub-" + data.subject, group=np.take(INJECTION_LABELS, data.snp > 0)
        )
        edges = scans.edges + 3 * (data[["snp"]].to_numpy() > 0)
        scans = bn.Connectomes.from_edges(edges, subjects=data.subject, visits=data.visit)
        blocks = pd.Series(np.take(INJECTION_LABELS, blocks.factorize()[0]), blocks.index)
        options = {"exposure": "group", "time": "time", "relatives": "family", "blocks": blocks}
        return bn.BLNR(scans, data, **options), (data,)
    names = dict(zip(["z004", "z001"], INJECTION_LABELS, strict=True))
    data = cox.make_study(120, 0)
    data = data.assign(
        y=cox.compute_true_eta(data) + data.z009, subject=[f"sub-{k}x" for k in range(120)]
    )
    data, network = data.rename(columns=names), cox.NETWORK.rename(index=names, columns=names)
    data["site"] = np.take(INJECTION_LABELS, data.site == "a")
    options = {"network": network, "covariates": "C(site)"}
    if name == "ripeer":
        return bn.RiPEER(data.drop(columns="z009").assign(z009=data.x), outcome="y", **options), (
            data,
        )
    model_class = bn.NetworkCox if name == "network-cox" else bn.PenalizedCox
    return model_class(data, time="time", event="event", **options), (data,)


@cache
def get_cached_fit(name):
    """Fit the model `name` once per process, by its posterior if it has one."""
    return get_model_and_inputs(name)[0].fit(
        "posterior" if name in POSTERIOR_MODEL_NAMES else "map", seed=1, quiet=True
    )
