"""Selection of the genome-wide panel from which kinship and ancestry are estimated."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import IndexArray
from bayesnet.genetics.kinship import MISSING_CALL
from bayesnet.genetics.ld import prune_variants
from bayesnet.genetics.qc import compute_call_counts
from bayesnet.genetics.reader import GenotypeReader, SubsetReader, read_dosages, split_cache_blocks
from bayesnet.genetics.variants import find_x_linked, sort_by_position
from bayesnet.runtime.threads import map_in_threads

# With fewer variants, unrelated samples appear related and a component may be a single locus.
MIN_PANEL_SIZE = 5000
MAX_PANEL_SIZE = 10_000
MAX_CANDIDATE_COUNT = 20_000  # variants that are filtered and pruned
MAX_FILTERING_SAMPLE_COUNT = 1000
MIN_MAF = 0.05
MAX_MISSING_RATE = 0.1


def read_panel_calls(
    reader: GenotypeReader,
    variants: pd.DataFrame,
    sample_indices: IndexArray,
    canonical_order: IndexArray,
) -> NDArray[np.int8] | None:
    """Read hard calls of common, LD-pruned variants that are evenly spaced on the autosomes.

    Args:
        reader: The genotypes.
        variants: Their `chromosome` and `position`.
        sample_indices: The samples to read.
        canonical_order: A permutation of `range(sample_indices.size)` that does not depend on how
            the input was sorted. The filters use evenly spaced samples in this order.

    Returns:
        Shape (sample_indices.size, panel_size), with `MISSING_CALL` for a missing call; or None
        if fewer than `MIN_PANEL_SIZE` variants qualify.
    """
    filtering_samples = _select_evenly(sample_indices[canonical_order], MAX_FILTERING_SAMPLE_COUNT)
    panel = _select_panel(SubsetReader(reader, sample_indices=filtering_samples), variants)
    if panel is None:
        return None

    def read_hard_calls(variant_indices: IndexArray) -> NDArray[np.int8]:
        dosages = read_dosages(reader, variant_indices, sample_indices)
        rounded = (dosages - 1).round() + 1  # ties go to 1, whichever allele is counted
        return np.where(np.isnan(dosages), MISSING_CALL, rounded).astype(np.int8).T

    blocks = split_cache_blocks(panel, reader.shape[1])
    return np.ascontiguousarray(np.hstack(list(map_in_threads(read_hard_calls, blocks))))


def _select_panel(reader: GenotypeReader, variants: pd.DataFrame) -> IndexArray | None:
    """Return the panel's variant indices, or None if fewer than `MIN_PANEL_SIZE` qualify."""
    if len(variants) < MIN_PANEL_SIZE:
        return None
    order = sort_by_position(variants, pd.factorize(variants["chromosome"], sort=True)[0])
    autosomal = order[~find_x_linked(variants)[order]]
    if autosomal.size < MIN_PANEL_SIZE:
        return None
    candidates = np.sort(_select_evenly(autosomal, MAX_CANDIDATE_COUNT))
    calls = compute_call_counts(SubsetReader(reader, candidates))
    is_common = np.abs(calls.frequencies - 0.5) <= 0.5 - MIN_MAF + 1e-9
    is_valid = (calls.missing_rates <= MAX_MISSING_RATE) & ~calls.is_out_of_range
    candidates = candidates[is_common & is_valid]
    if candidates.size < MIN_PANEL_SIZE:
        return None
    pruned = candidates[prune_variants(SubsetReader(reader, candidates), variants.iloc[candidates])]
    return _select_evenly(pruned, MAX_PANEL_SIZE) if pruned.size >= MIN_PANEL_SIZE else None


def _select_evenly(indices: IndexArray, max_count: int) -> IndexArray:
    """Return at most `max_count` evenly spaced elements of `indices`."""
    if indices.size <= max_count:
        return indices
    return indices[np.arange(max_count) * indices.size // max_count]
