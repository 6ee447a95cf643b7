"""Connectomes and genotypes as inputs of a join, and the exclusions that they cause."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, IndexArray
from bayesnet.data.cohort.join import IdSource, JoinResult, exclude_unmatched
from bayesnet.data.cohort.subject_ids import normalize_id
from bayesnet.data.connectomes import Connectomes
from bayesnet.data.genotypes import Genotypes
from bayesnet.io.names import normalize_label

# A scan of zeros is a failed scan, unless such scans are so frequent that zero is a real state.
MAX_FAILED_SCAN_FRACTION = 0.2
PROBED_EDGE_COUNT = 256  # a nonzero weight among these avoids a pass over the scan


@dataclass(frozen=True)
class ScanCompleteness:
    """The missing weights of every scan of some connectomes.

    Attributes:
        missing_counts: The number of NaN weights, shape (scan_count,).
        is_empty: Whether all weights are missing, or the scan failed, shape (scan_count,).
        edge_count: The number of weights in a scan.
    """

    missing_counts: IndexArray
    is_empty: BoolArray
    edge_count: int

    @classmethod
    def from_connectomes(cls, connectomes: Connectomes) -> Self:
        """Count scan by scan, since the weights may be memory-mapped."""
        edges = connectomes.edges
        missing_counts = np.array([np.count_nonzero(np.isnan(scan)) for scan in edges], np.intp)
        is_blank = ~np.array([_has_nonzero_weight(scan) for scan in edges])
        is_empty = missing_counts == edges.shape[1]
        if is_blank.mean() < MAX_FAILED_SCAN_FRACTION:
            is_empty |= is_blank
        return cls(missing_counts, is_empty, edges.shape[1])

    def exclude_empty_scans(self, joined: JoinResult, scan_rows: IndexArray) -> JoinResult:
        """Exclude the observations of `joined` whose scan, given by `scan_rows`, is empty."""
        return joined.exclude_rows(self.is_empty[scan_rows], "with an empty scan")

    def describe_missing_weights(self, scan_rows: IndexArray) -> list[str]:
        """Return a note that counts the missing weights of these scans, if there are any."""
        counts = self.missing_counts[scan_rows]
        if not counts.any():
            return []
        return [
            f"{counts.sum():,} weights ({counts.mean() / self.edge_count:.2%}) are missing, in "
            f"{np.count_nonzero(counts):,} scans. They are masked."
        ]


def build_genotype_id_source(genotypes: Genotypes) -> IdSource:
    """Return the subject IDs of `genotypes`, as an input of `join_sources`."""
    ids = genotypes.subjects if genotypes.has_ids else None
    return IdSource(ids, len(genotypes.subjects), genotypes.families, genotypes.other_ids)


def build_scan_id_source(connectomes: Connectomes, scan_rows: IndexArray) -> IdSource:
    """Return the subject IDs of `scan_rows` of `connectomes`, as an input of `join_sources`."""
    ids = connectomes.subjects[scan_rows] if connectomes.has_ids else None
    other_ids = {name: values[scan_rows] for name, values in connectomes.other_ids.items()}
    return IdSource(ids, scan_rows.size, candidate_ids=other_ids)


def exclude_unmatched_scans(joined: JoinResult, genotypes: Genotypes | None) -> JoinResult:
    """Exclude the scans of subjects who failed genotype QC, then those absent from an input."""
    if genotypes is not None:
        has_failed = joined.ids.map(normalize_id).isin(genotypes.failed.map(normalize_id))
        joined = joined.exclude_rows(has_failed, "with too many missing genotypes")
    return exclude_unmatched(joined)


def normalize_visit(visit: object) -> str:
    """Return the key by which `visit` is compared, so that ses-01 equals 1."""
    return normalize_label(visit).casefold().removeprefix("ses-").lstrip("0")


def _has_nonzero_weight(scan: NDArray) -> bool:
    return any((np.abs(weights) > 0).any() for weights in (scan[:PROBED_EDGE_COUNT], scan))
