"""Markov moves that preserve a permutation null in which families are resampled as units."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.runtime.jit import compile_kernel

SIGN_FLIP = -1  # the class of a family that is exchangeable with no other


class Moves(NamedTuple):
    """Successive moves. In entry k, row r's `subjects[k]` takes the signed value of its source."""

    offsets: IndexArray  # of each move's entries, and the total
    subjects: IndexArray  # per entry
    sources: NDArray[np.int32]  # rows × entries
    signs: NDArray[np.int8]  # rows × entries


@dataclass(frozen=True)
class PartialPermutation:
    """Resamples a random subset of the families, and leaves the others unchanged."""

    subject_indices: IndexArray  # grouped by family; families are sorted by class
    offsets: IndexArray  # of each family in `subject_indices`, and the total
    classes: IndexArray  # per family; families of one class exchange their values

    @classmethod
    def from_families(
        cls, exchangeable_groups: list[IndexArray], relative_groups: list[IndexArray]
    ) -> Self:
        """Sort the families into the classes that the moves resample.

        Args:
            exchangeable_groups: Subject indices of each class, shape (family_count, family_size).
            relative_groups: Subject indices of families. Those in no class change sign as a unit.
        """
        exchangeable = set(np.concatenate([group.ravel() for group in exchangeable_groups]))
        groups = [family[None] for family in relative_groups if family[0] not in exchangeable]
        classes = [SIGN_FLIP] * len(groups) + list(range(len(exchangeable_groups)))
        groups += exchangeable_groups
        family_counts = [len(group) for group in groups]
        sizes = np.repeat([group.shape[1] for group in groups], family_counts)
        return cls(
            np.concatenate([group.ravel() for group in groups]),
            np.r_[0, sizes.cumsum()],
            np.repeat(classes, family_counts),
        )

    def propose_moves(
        self, fraction: float, move_count: int, row_count: int, rng: np.random.Generator
    ) -> Moves:
        """Draw successive moves, each of which resamples one `fraction` of the families.

        Args:
            fraction: Between 0 and 1. At least three families are resampled.
            move_count: Each move has its own subset of the families.
            row_count: Each row has its own permutation of that subset.
            rng: Source of the subsets and of the permutations.
        """
        family_count = self.classes.size
        selected_count = min(max(round(fraction * family_count), 3), family_count)
        families = _sample_indices(rng.random((move_count, family_count)), selected_count)
        uniforms = rng.random((move_count, row_count, selected_count))
        return Moves(
            *_resample_families(
                families, self.subject_indices, self.offsets, self.classes, uniforms
            )
        )


@compile_kernel()
def _sample_indices(uniforms: Float64Array, count: int) -> IndexArray:
    """Sample `count` ascending column indices for each row of `uniforms`."""
    row_count, column_count = uniforms.shape
    selected = np.empty((row_count, count), np.intp)
    for row in range(row_count):
        selected_count = 0
        for column in range(column_count):
            if uniforms[row, column] * (column_count - column) < count - selected_count:
                selected[row, selected_count] = column
                selected_count += 1
    return selected


@compile_kernel()
def _resample_families(
    families: IndexArray,
    subject_indices: IndexArray,
    offsets: IndexArray,
    classes: IndexArray,
    uniforms: Float64Array,
) -> tuple[IndexArray, IndexArray, NDArray[np.int32], NDArray[np.int8]]:
    """Run a Fisher-Yates shuffle within each class of each move's families.

    Args:
        families: Each move's ascending family indices, shape (move_count, selected_count).
        subject_indices: As in `PartialPermutation`.
        offsets: As in `PartialPermutation`.
        classes: As in `PartialPermutation`.
        uniforms: Random numbers in [0, 1), shape (move_count, row_count, selected_count).

    Returns:
        The fields of `Moves`.
    """
    move_count, row_count, selected_count = uniforms.shape
    starts = np.zeros(families.size + 1, np.intp)
    for k, family in enumerate(families.ravel()):
        starts[k + 1] = starts[k] + offsets[family + 1] - offsets[family]
    subjects = np.empty(starts[-1], np.intp)
    for k, family in enumerate(families.ravel()):
        for member in range(starts[k + 1] - starts[k]):
            subjects[starts[k] + member] = subject_indices[offsets[family] + member]

    sources = np.empty((row_count, subjects.size), np.int32)
    signs = np.ones((row_count, subjects.size), np.int8)
    for move in range(move_count):
        selected = families[move]
        move_starts = starts[move * selected_count :]
        for row in range(row_count):
            class_start = 0
            for k, family in enumerate(selected):
                if classes[family] != classes[selected[class_start]]:
                    class_start = k
                uniform = uniforms[move, row, k]
                start = move_starts[k]
                target = move_starts[class_start + int(uniform * (k - class_start + 1))]
                if classes[family] == SIGN_FLIP:
                    target = start
                for member in range(move_starts[k + 1] - start):
                    sources[row, start + member] = sources[row, target + member]
                    sources[row, target + member] = subjects[start + member]
                    if classes[family] == SIGN_FLIP and uniform < 0.5:
                        signs[row, start + member] = -1
    return starts[::selected_count].copy(), subjects, sources, signs
