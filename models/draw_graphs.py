"""Draw each card's graph from its PyMC spec. Needs Graphviz: python models/draw_graphs.py"""

from pathlib import Path

import numpy as np
import pymc as pm

import bayesnet as bn
from bayesnet.blnr import simulate as blnr
from bayesnet.cox import simulate as cox
from bayesnet.nrss import simulate as nrss
from bayesnet.ripeer import simulate as ripeer


def build_specs() -> dict[str, pm.Model]:
    """Build the PyMC model of each card, by directory name, on a small simulated dataset."""
    nrss_study = nrss.generate_simulation_2(n_people=100, n_snps=50, n_nodes=10, n_causal=2, seed=0)
    blnr_study = blnr.simulate_study(n_people=50, n_nodes=12, n_blocks=3, seed=0)
    ripeer_study = ripeer.simulate_study(100, 20, seed=0)
    cox_study = cox.simulate_study(n_features=20, seed=0)
    models = {
        "nrss": bn.NRSS(nrss_study.connectomes, nrss_study.genotypes),
        "blnr": bn.BLNR(
            blnr_study.connectomes, blnr_study.data, exposure="snp", time="time", blocks=3
        ),
        "ripeer": bn.RiPEER(ripeer_study.data, outcome="y", network=ripeer_study.network),
        "network-cox": bn.NetworkCox(
            cox_study.data, time="time", event="event", index="w", network=cox_study.network
        ),
    }
    return {name: model.to_pymc() for name, model in models.items()}


if __name__ == "__main__":
    # PyMC infers each variable's shape from a draw, which a flat prior does not implement.
    type(pm.Flat.dist().owner.op).rng_fn = staticmethod(lambda _, size: np.zeros(size))
    for name, spec in build_specs().items():
        svg = pm.model_to_graphviz(spec, graph_attr={"fontname": "Helvetica"}).pipe("svg")
        Path(__file__).with_name(name).joinpath("graph.svg").write_bytes(svg)
