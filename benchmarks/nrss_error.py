"""The NRSS paper's Figure 7: the coefficients' error in Simulation 2, over repeated studies."""

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.nrss.simulate import generate_simulation_2
from bayesnet.plotting.diagnostics import draw_box_plots
from bayesnet.plotting.style import make_panel_row
from bayesnet.stats.graphs import convert_to_edges
from benchmarks.common import parse_arguments, report_results, save_evidence_figure


def evaluate_study(seed: int) -> dict[str, float]:
    """Return the squared errors summed over SNPs and edges, per coefficient of a causal SNP."""
    study = generate_simulation_2(seed=seed)
    fit = bn.NRSS(study.connectomes, study.genotypes).fit(seed=seed, quiet=True)
    errors = {
        "NRSS": sum(
            np.sum(convert_to_edges((fit.effect(snp) - study.get_true_effect(snp)).to_numpy()) ** 2)
            for snp in study.causal.union(fit.loci.index)
        ),
        "Guessing zero": np.sum(study.coefficients**2),
    }
    return {name: error / study.coefficients.size for name, error in errors.items()}


def main() -> None:
    errors = pd.DataFrame(
        map(evaluate_study, parse_arguments(__doc__, default_run_count=5, needs_data=False).seeds)
    )
    figure, (ax,) = make_panel_row(1, 1.8, 7)
    draw_box_plots(errors, "Mean squared error of the coefficients", ax).set_xscale("log")
    save_evidence_figure(figure, "nrss_error", "Box plots of the coefficients' error")
    table = 1e6 * errors.agg(["min", "median", "max"]).T.rename_axis("MSE × 10⁶")
    max_error_ratio = (errors["NRSS"] / errors["Guessing zero"]).max()
    report_results(table, {"at most a tenth of the error of guessing zero": max_error_ratio <= 0.1})


if __name__ == "__main__":
    main()
