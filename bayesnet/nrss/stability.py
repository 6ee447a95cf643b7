"""Stability selection (Meinshausen and Bühlmann 2010): selection frequencies in half-samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.core.options import check_required_count
from bayesnet.errors import build_unknown_name_error
from bayesnet.genetics.operator import CandidateSet, GenotypeOperator
from bayesnet.nrss.inference.selection.forward import run_selection
from bayesnet.nrss.inference.subsampling import Subsampler
from bayesnet.nrss.inference.term_products import list_term_entries
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.stats.graphs import count_edges, get_edge_endpoints

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_PROXY_R2 = 0.5  # from which another SNP's selection counts for the locus


@dataclass(frozen=True, repr=False)
class Stability:
    """The result of stability selection.

    Frequencies are fractions of the fits, and not probabilities that an effect is real.
    """

    snps: pd.DataFrame  # every SNP: `selection_frequency, locus_frequency, stable`
    edges: pd.DataFrame  # each SNP and edge that any fit listed: `selection_frequency, stable`
    threshold: float
    expected_false: float  # the bound on the mean number of stable SNPs without an effect
    splits: int
    settings: pd.DataFrame
    seed: int

    def summary(self) -> pd.DataFrame:
        """Return the SNPs whose locus reaches the threshold, by descending selection frequency."""
        reached = self.snps[self.snps["locus_frequency"] >= self.threshold]
        return reached.sort_values("selection_frequency", ascending=False, kind="stable")

    def plot_manhattan(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the selection frequencies along the genome."""
        from bayesnet.plotting.genome import draw_selection_frequencies

        return draw_selection_frequencies(self.snps, self.threshold, ax)

    def plot_top(
        self, count: int = 400, causal: Sequence[str] | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot the highest non-zero selection frequencies, by rank.

        Args:
            count: The maximum number of SNPs.
            causal: The true causal SNPs, which are then highlighted instead of the stable ones.
            ax: The axes to draw on; by default, those of a new figure.
        """
        from bayesnet.plotting.genome import draw_ranked_frequencies

        check_required_count("count", count, 1)
        top = self.snps.query("selection_frequency > 0").nlargest(count, "selection_frequency")
        category = "stable"
        is_member = top["stable"].to_numpy()
        if causal is not None:
            unknown_names = pd.Index(np.ravel(causal)).difference(self.snps.index)
            if unknown_names.size:
                raise build_unknown_name_error("SNP", unknown_names[0], self.snps.index)
            category = "causal"
            is_member = top.index.isin(np.ravel(causal))
        masks_by_label = {category.capitalize(): is_member, f"Not {category}": ~is_member}
        return draw_ranked_frequencies(
            top["selection_frequency"], masks_by_label, self.threshold, ax
        )

    def __repr__(self) -> str:
        stable_count = self.snps["stable"].sum()
        fit_count = self.splits * len(self.settings)
        noun = "SNPs" if self.snps["chromosome"].notna().any() else "predictors"
        verb = "was" if stable_count == 1 else "were"
        return (
            f"{stable_count:,} of {len(self.snps):,} {noun} {verb} selected "
            f"in at least {self.threshold:.0%} of {fit_count:,} fits ({self.splits} splits × "
            f"{len(self.settings)} settings). By the Meinshausen-Bühlmann bound, at most "
            f"{self.expected_false:.2g} are expected to be false positives."
        )


def run_stability_selection(
    subsampler: Subsampler, split_count: int, threshold: float, run: Run
) -> Stability:
    """Fit random halves of the subjects under each prior setting, one half per worker.

    Args:
        subsampler: The cohort and the settings.
        split_count: The number of halves.
        threshold: The selection frequency from which a SNP or edge is stable.
        run: Supplies the random streams and the workers.
    """
    variants = subsampler.cohort.genotypes.variants
    nodes = subsampler.cohort.connectomes.nodes
    results = run.map_tasks(partial(_fit_split, subsampler, run), range(split_count), "Splits")
    fits = [snps for selected, _ in results for snps in selected]
    rows = np.repeat(range(len(fits)), [snps.size for snps in fits])
    shape = len(fits), len(variants)
    is_selected = csr_array((np.ones(rows.size), (rows, np.concatenate(fits))), shape)
    frequency = is_selected.sum(axis=0) / len(fits)
    snps = variants.assign(
        selection_frequency=frequency,
        locus_frequency=_compute_locus_frequencies(is_selected, subsampler.predictors),
        stable=frequency >= threshold,
    )

    shape = len(variants), count_edges(len(nodes))
    edge_counts = sum((coo_array(counts, shape) for _, counts in results), csr_array(shape))
    pairs = (edge_counts / len(fits)).tocoo()
    first, second = (nodes[end[pairs.col]] for end in get_edge_endpoints(len(nodes)))
    edges = pd.DataFrame({"snp": variants.index[pairs.row], "node_a": first, "node_b": second})
    edges = edges.assign(selection_frequency=pairs.data, stable=pairs.data >= threshold)
    edges = edges.sort_values("selection_frequency", ascending=False, kind="stable")

    mean_count = np.mean([np.unique(np.concatenate(selected)).size for selected, _ in results])
    bound = float(mean_count**2 / ((2 * threshold - 1) * len(variants)))  # their equation 9
    return Stability(
        snps,
        edges.reset_index(drop=True),
        threshold,
        bound,
        split_count,
        subsampler.build_settings_table(),
        run.seed,
    )


def _fit_split(
    subsampler: Subsampler, run: Run, split_index: int
) -> tuple[list[IndexArray], tuple]:
    """Return each setting's SNPs, and how many settings list each SNP and edge, in COO form."""
    (half,) = subsampler.draw_splits(
        [0.5], run.make_rng(streams.NRSS_STABILITY_SPLITS, split_index)
    )
    edge_data, order = subsampler.build_edge_data(half)
    if not edge_data.predictors.read_spaced_block().x.any():  # such as a half without a small group
        empty = np.zeros(0, np.intp)
        return [empty] * len(subsampler.settings), (empty, (empty, empty))
    inner_run = run.spawn_child(streams.NRSS_STABILITY_FITS, split_index)
    selection = run_selection(edge_data, subsampler.config, inner_run)
    edge_count = order.edges.size
    discoveries = selection.edge_discoveries
    leads = selection.estimate.active_set.loci.snps
    significant_keys = leads[discoveries.loci] * edge_count + order.edges[discoveries.edges]
    selected_snps = []
    selected_keys = []
    for estimate in subsampler.refit_settings(edge_data, selection.estimate):
        active_set = estimate.active_set
        entries = list_term_entries(active_set.u != 0, active_set.side)
        entries = entries.select_rows(edge_data.is_nonconstant[entries.edges])
        keys = active_set.snp[entries.terms] * edge_count + order.edges[entries.edges]
        selected_keys.append(np.intersect1d(keys, significant_keys))
        selected_snps.append(np.unique(active_set.snp[entries.terms]))
    keys, counts = np.unique(np.concatenate(selected_keys), return_counts=True)
    return selected_snps, (counts, np.divmod(keys, edge_count))


def _compute_locus_frequencies(
    is_selected: csr_array, predictors: GenotypeOperator
) -> Float64Array:
    """Return how often each SNP or a proxy is selected, from `is_selected` of fits × SNPs.

    In dense LD the splits select different leads for one locus, which divides its frequency.
    """
    frequencies = np.zeros(is_selected.shape[1])
    leads = np.flatnonzero(is_selected.sum(axis=0))
    blocks = CandidateSet(predictors, leads)
    is_selected = is_selected[:, leads]
    for block in blocks:
        is_proxy = np.vstack(
            [other.multiply_matrix(block.x.T) ** 2 >= MIN_PROXY_R2 for other in blocks]
        )
        frequencies[block.variant_indices] = np.mean(is_selected @ is_proxy > 0, axis=0)
    return frequencies
