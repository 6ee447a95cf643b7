"""A set of scans, each an undirected network on the same nodes."""

import copy
import warnings
from collections.abc import Iterable
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bayesnet.data.transforms import Transform, apply_transform, validate_edge_weights
from bayesnet.errors import InputError, build_unknown_name_error, format_examples
from bayesnet.io.connectomes.symmetry import EdgeOrder, Symmetrize, check_node_count, stack_edges
from bayesnet.io.names import build_label_index, normalize_label
from bayesnet.runtime.memmap import allocate_array, fill_by_chunks, make_row_batches
from bayesnet.stats.graphs import convert_to_matrices, count_edges, count_nodes, get_edge_endpoints

# A scan's all-zero nodes are treated as missing only if its other edges have fewer zeros than this.
MAX_ZERO_FRACTION = 0.01


class Connectomes:
    """Networks from a scans × nodes × nodes array. NaN is missing, and the diagonal is ignored.

    Args:
        array: Symmetric or triangular matrices, shape (scan_count, node_count, node_count), or
            edge vectors, shape (scan_count, edge_count).
        subjects: One ID per scan.
        visits: One label per scan.
        nodes: One name per node.
        transform: The transform of the weights.
        symmetrize: How to combine the two directions of asymmetric matrices.
        edge_order: The order of edge vectors, for which it is required.

    Attributes:
        edges: The upper triangles row by row, after any transform, shape (scan_count, edge_count).
        subjects: One ID per scan; "0", "1", … if none were given, and then `has_ids` is false.
        other_ids: Alternative IDs from the files or their paths, which a join may select.
        visits: One label per scan, or None.
        nodes: One name per node; "0", "1", … if none were given, and then `has_names` is false.
        atlas: The atlas's row for each node, if the scans were read with one.
        transform: The transform that was applied, or None.
        notes: The assumptions made in reading.
    """

    def __init__(
        self,
        array: ArrayLike,
        *,
        subjects: Iterable | None = None,
        visits: Iterable | None = None,
        nodes: Iterable | None = None,
        transform: Transform | None = None,
        symmetrize: Symmetrize | None = None,
        edge_order: EdgeOrder | None = None,
    ) -> None:
        edges = stack_edges(array, symmetrize, edge_order)
        self._set_attributes(edges, subjects, visits, nodes, transform, overwrite=True)

    @classmethod
    def from_edges(
        cls,
        edges: NDArray,
        *,
        subjects: Iterable | None = None,
        visits: Iterable | None = None,
        nodes: Iterable | None = None,
        transform: Transform | None = None,
        overwrite: bool = False,
    ) -> Self:
        """Wrap edge vectors without copying them.

        Args:
            edges: The upper triangles row by row, shape (scan_count, edge_count).
            subjects: One ID per scan.
            visits: One label per scan.
            nodes: One name per node.
            transform: The transform of the weights.
            overwrite: Allow `edges` to be modified in place.
        """
        connectomes = cls.__new__(cls)
        connectomes._set_attributes(
            np.asarray(edges).view(), subjects, visits, nodes, transform, overwrite
        )
        return connectomes

    def _set_attributes(
        self,
        edges: NDArray,
        subjects: Iterable | None,
        visits: Iterable | None,
        nodes: Iterable | None,
        transform: Transform | None,
        overwrite: bool,
    ) -> None:
        scan_count = len(edges)
        node_count = count_nodes(edges.shape[-1])
        if edges.ndim != 2 or count_edges(node_count) != edges.shape[1]:
            raise InputError(f"An array of shape {edges.shape} is not scans × edges of a network.")
        check_node_count(node_count)
        self.has_ids = subjects is not None
        self.has_names = nodes is not None
        self.subjects = build_label_index(subjects, scan_count, "scans", unique=False)
        self.visits = (
            None if visits is None else build_label_index(visits, scan_count, "scans", unique=False)
        )
        self.nodes = build_label_index(nodes, node_count, "nodes")
        self.edges = edges
        self.other_ids: dict[str, pd.Index] = {}
        self.atlas: pd.DataFrame | None = None
        self.transform = transform
        self.notes: tuple[str, ...] = ()
        validate_edge_weights(np.isinf, edges, self.subjects, self.nodes, "weights must be finite")
        caller_edges = None if overwrite else edges
        if edges.dtype != np.result_type(edges.dtype, np.float32):
            self._copy_edges()
        self._mask_empty_nodes(caller_edges)
        if transform is not None:
            can_overwrite = self.edges is not caller_edges
            self.edges = apply_transform(
                self.edges, transform, self.subjects, self.nodes, can_overwrite
            )
        self.edges.flags.writeable = False

    def _copy_edges(self) -> None:
        edges, dtype = self.edges, np.result_type(self.edges.dtype, np.float32)
        self.edges = fill_by_chunks(
            allocate_array(edges.shape, dtype, reserved_bytes=edges.nbytes), edges
        )

    def _mask_empty_nodes(self, caller_edges: NDArray | None) -> None:
        """Set to NaN the edges of each node whose correlations in a scan are all exactly 0.

        Pipelines write zeros for a parcel without signal, and no measured correlation is exactly 0.
        `caller_edges` is copied before it would be modified.
        """
        first, second = get_edge_endpoints(len(self.nodes))
        affected_scans = []
        affected_nodes: dict[str, None] = {}
        for scan_index, weights in enumerate(self.edges):
            is_zero = weights == 0
            if np.count_nonzero(is_zero) < len(self.nodes) - 1 or not _is_correlation_like(weights):
                continue
            is_empty_node = ~convert_to_matrices(np.abs(weights) > 0).any(
                axis=1
            ) & convert_to_matrices(is_zero).any(axis=1)
            is_empty_edge = is_empty_node[first] | is_empty_node[second]
            if (
                0 < is_empty_node.sum() < is_empty_node.size / 2
                and np.mean(is_zero[~is_empty_edge]) < MAX_ZERO_FRACTION
            ):
                if self.edges is caller_edges:
                    self._copy_edges()
                self.edges[scan_index, is_empty_edge] = np.nan
                affected_scans.append(self.subjects[scan_index])
                affected_nodes |= dict.fromkeys(self.nodes[is_empty_node])
        if affected_scans:
            note = (
                f"In {len(affected_scans):,} of the scans, all correlations of some nodes are "
                f"exactly 0 ({format_examples(affected_nodes)}). They are treated as missing."
            )
            self.notes = (note,)
            warnings.warn(f"{note} Scans: {format_examples(affected_scans)}.", stacklevel=4)

    def to_numpy(self) -> NDArray:
        """Return symmetric matrices with a zero diagonal and NaN for a missing weight.

        Returns:
            An array of shape (scan_count, node_count, node_count).
        """
        return convert_to_matrices(self.edges)

    def matrix(self, subject: str, visit: str | int | None = None) -> pd.DataFrame:
        """Return the scan of `subject` as a nodes × nodes table. `visit` selects one of several."""
        scan_mask = self.subjects == normalize_label(subject)
        if not scan_mask.any():
            raise build_unknown_name_error("subject", subject, self.subjects)
        if visit is not None:
            visits = [] if self.visits is None else self.visits[scan_mask]
            if normalize_label(visit) not in visits:
                raise build_unknown_name_error("visit", visit, visits)
            scan_mask &= self.visits == normalize_label(visit)
        if scan_mask.sum() > 1:
            raise InputError(
                f"{subject!r} has {scan_mask.sum()} scans. Give the visit that names one."
            )
        return self._build_labeled_matrix(self.edges[scan_mask.argmax()])

    def edge_summary(
        self, what: Literal["mean", "variance", "sd", "presence"] = "mean"
    ) -> pd.DataFrame:
        """Compute a statistic of each edge, over the scans in which it is not missing.

        Args:
            what: The statistic. "presence" is the fraction of scans in which the edge is nonzero.

        Returns:
            A table of shape (node_count, node_count).
        """
        statistics = {
            "mean": pd.DataFrame.mean,
            "variance": pd.DataFrame.var,
            "sd": pd.DataFrame.std,
            "presence": lambda weights: np.sign(weights).abs().mean(),
        }
        if what not in statistics:
            raise build_unknown_name_error("statistic", what, statistics)
        parts = [
            statistics[what](pd.DataFrame(self.edges[:, edge_slice], dtype=float))
            for edge_slice in make_row_batches(self.edges.shape[1], len(self))
        ]
        return self._build_labeled_matrix(np.concatenate(parts))

    def _build_labeled_matrix(self, edges: NDArray) -> pd.DataFrame:
        return pd.DataFrame(convert_to_matrices(edges), self.nodes, self.nodes)

    def transformed(self, transform: Transform) -> Self:
        """Return a copy with `transform` applied. Raise `InputError` if one was applied before."""
        if self.transform is not None:
            raise InputError(f"The connectomes are {self.transform} already. Transform them once.")
        connectomes = copy.copy(self)
        connectomes.edges = apply_transform(self.edges, transform, self.subjects, self.nodes)
        connectomes.transform = transform
        return connectomes

    def __len__(self) -> int:
        return len(self.edges)

    def describe(self) -> str:
        """Summarize the scan count, the node count and the transform."""
        size = f"{len(self):,} scans, {len(self.nodes):,} nodes"
        return f"{size}, {self.transform}" if self.transform else size

    def __repr__(self) -> str:
        return f"<Connectomes: {self.describe()}>"


def _is_correlation_like(weights: NDArray) -> bool:
    """Return whether non-integer `weights` are at most 1, as r is, or signed and small, as z is."""
    minimum, maximum = np.fmin.reduce(weights), np.fmax.reduce(weights)
    return bool((maximum <= 1 or (minimum < 0 and maximum < 5)) and np.any(weights % 1 > 0))
