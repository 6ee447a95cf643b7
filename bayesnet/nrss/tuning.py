"""Prior tuning on a validation split, and the improvement over covariates on a test split."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array
from bayesnet.data.cohort.cross_sectional import CrossSectionalCohort
from bayesnet.nrss.analysis.edge_effects import compute_linear_predictor
from bayesnet.nrss.design import OUTLYING_SCALE
from bayesnet.nrss.inference.parameters import ModelParameters, build_parameters
from bayesnet.nrss.inference.selection.forward import run_selection
from bayesnet.nrss.inference.selection.refinement import run_final_em
from bayesnet.nrss.inference.state import ActiveSet
from bayesnet.nrss.inference.subsampling import Subsampler
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.stats.families import FAMILIES
from bayesnet.stats.relatedness import sum_by_family

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SPLIT_FRACTIONS = (0.5, 0.25, 0.25)  # training, validation and test, as in the paper


class HeldOutErrors(NamedTuple):
    """The errors of held-out subjects: squared in units of each edge's SD, or else deviances."""

    by_family: Float64Array  # sums, shape (family_count,)
    by_subject: pd.Series  # means, one per subject
    r: float  # of observed and predicted weights, over subjects and edges together


@dataclass(frozen=True, repr=False)
class Tuning:
    """The result of prior tuning.

    A gain is the fraction by which the SNPs reduce the held-out error of the covariates alone.
    """

    table: pd.DataFrame  # a row per setting, the best on the validation split first
    priors: dict[str, float]  # that setting, for `NRSS(priors=...)`
    seed: int
    errors: pd.DataFrame  # by test subject: the mean under that setting, and under covariates alone

    def plot_errors(self, ax: "Axes | None" = None) -> "Axes":
        """Draw box plots of the test subjects' `errors`, with and without the SNPs."""
        from bayesnet.plotting.diagnostics import draw_box_plots

        return draw_box_plots(self.errors, "A test subject's mean error", ax)

    def __repr__(self) -> str:
        best = self.table.iloc[0]
        if not best["loci"]:
            return "Nothing was selected in the training half, so no prior predicts better."
        best_setting = ", ".join(
            f"{k} = {v:.3g}" for k, v in self.priors.items() if k in self.table
        )
        return (
            f"The best setting is {best_setting}, with {best['loci']:,.0f} selected. In the test "
            f"split its gain over covariates alone is {best['test_gain']:.2%} "
            f"(SE {best['test_se']:.2%})."
        )


def tune_priors(subsampler: Subsampler, family: str, run: Run) -> Tuning:
    """Fit each prior setting on a training split, and rank the settings on a validation split.

    Args:
        subsampler: The cohort and the settings.
        family: The likelihood family of the edges.
        run: Supplies the random streams and the workers.
    """
    training, *held_out_splits = subsampler.draw_splits(
        SPLIT_FRACTIONS, run.make_rng(streams.NRSS_TUNING_SPLIT)
    )
    edge_data, order = subsampler.build_edge_data(training)
    selected = run_selection(edge_data, subsampler.config, run).estimate
    no_terms = ActiveSet.create_empty(edge_data)
    null_estimate = run_final_em(edge_data, subsampler.config, no_terms, selected.noise)[0]
    null_parameters = build_parameters(training, edge_data, order, null_estimate)
    scorer = _HeldOutScorer(subsampler, family, null_parameters)
    null_validation, null_test = (
        scorer.compute_errors(null_parameters, split) for split in held_out_splits
    )

    rows = []
    test_errors = []
    for estimate in subsampler.refit_settings(edge_data, selected):
        parameters = build_parameters(training, edge_data, order, estimate)
        validation, test = (scorer.compute_errors(parameters, split) for split in held_out_splits)
        terms = parameters.terms
        row: dict[str, float] = {
            "loci": np.unique(terms.snp_rows[np.count_nonzero(terms.u, axis=1) > 1]).size
        }
        row["validation_gain"], row["validation_se"] = _estimate_improvement(
            validation, null_validation
        )
        row["test_gain"], row["test_se"] = _estimate_improvement(test, null_test)
        rows.append(row | {"test_r": test.r, "covariates_r": null_test.r})
        test_errors.append(test.by_subject)
    table = subsampler.build_settings_table().join(pd.DataFrame(rows))
    # Where settings tie, as when nothing is selected, the model's priors come first.
    is_changed = [priors != subsampler.config.priors for priors in subsampler.settings]
    ranking = np.lexsort((is_changed, -table["validation_gain"].round(12)))
    errors = {"best setting": test_errors[ranking[0]], "covariates only": null_test.by_subject}
    return Tuning(
        table.iloc[ranking].reset_index(drop=True),
        asdict(subsampler.settings[ranking[0]]),
        run.seed,
        pd.DataFrame(errors),
    )


class _HeldOutScorer:
    """Errors that are scaled so that neither one edge nor one outlying scan dominates them."""

    def __init__(
        self, subsampler: Subsampler, family: str, null_parameters: ModelParameters
    ) -> None:
        cohort = subsampler.cohort
        weights = subsampler.subject_weights
        self._family = FAMILIES[family]
        self._dispersion = null_parameters.dispersion
        self._is_scored = null_parameters.noise_scale > 0
        self._weights = weights.where(weights < 1 / OUTLYING_SCALE, 1)
        edges = cohort.connectomes.edges[cohort.scan_rows][:, self._is_scored]
        deviations = edges - np.nanmedian(edges, axis=0)
        self._edge_sd = np.nanstd(deviations * self._get_weights(cohort), axis=0)

    def compute_errors(
        self, parameters: ModelParameters, split: CrossSectionalCohort
    ) -> HeldOutErrors:
        """Compare the edges of `split` with their predictions under `parameters`."""
        dosages = split.genotypes.read(parameters.terms.snp_rows, split.genotype_rows)
        eta = compute_linear_predictor(parameters, split.design, dosages)[:, self._is_scored]
        y = split.connectomes.edges[split.scan_rows][:, self._is_scored].astype(float)
        if self._dispersion is None:  # Gaussian edges
            errors = ((y - eta) / self._edge_sd * self._get_weights(split)) ** 2
        else:
            errors = self._family.compute_deviance(y, eta, self._dispersion[self._is_scored])
        is_observed = ~np.isnan(errors)
        return HeldOutErrors(
            sum_by_family(np.nansum(errors, axis=1), split.families),
            pd.DataFrame(errors, split.ids).mean(axis=1),
            np.corrcoef(y[is_observed], self._family.link.compute_mean(eta[is_observed]))[0, 1],
        )

    def _get_weights(self, cohort: CrossSectionalCohort) -> Float64Array:
        return self._weights[cohort.ids].to_numpy()[:, None]


def _estimate_improvement(full: HeldOutErrors, null: HeldOutErrors) -> tuple[float, float]:
    """Return the relative decrease from `null` to `full`, and its standard error over families."""
    decreases = null.by_family - full.by_family
    total = null.by_family.sum()
    improvement = decreases.sum() / total
    return improvement, np.linalg.norm(decreases - improvement * null.by_family) / total
