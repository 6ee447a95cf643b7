"""The seed, workers, checkpoint and progress output of one run."""

from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, field, replace
from threading import Event
from typing import TYPE_CHECKING

import numpy as np

from bayesnet.runtime.checkpoint import CheckpointSection
from bayesnet.runtime.progress import Progress
from bayesnet.runtime.threads import map_unordered

if TYPE_CHECKING:
    from bayesnet.runtime.cluster import Cluster


@dataclass(frozen=True)
class Run:
    """The execution context of one fit or scan. Of its fields, only `seed` affects results.

    Attributes:
        seed: The root of every random stream.
        progress: The destination of messages and progress bars.
        cluster: The executor of `map_tasks`, or None for local threads.
        checkpoint_section: The store of completed results, or None without a checkpoint.
        cancel_event: Set when the run ends, as after Ctrl-C, so that threads start no more steps.
        fit_statuses: If provided, each fit appends whether it passed its diagnostics.
    """

    seed: int
    progress: Progress = field(default_factory=lambda: Progress(quiet=True))
    cluster: "Cluster | None" = None
    checkpoint_section: CheckpointSection | None = None
    cancel_event: Event = field(default_factory=Event)
    fit_statuses: list[bool] | None = None

    def __reduce__(self) -> tuple:
        """Send only the seed to another process."""
        return Run, (self.seed,)

    def make_rng(self, *key: int) -> np.random.Generator:
        """Return the random stream for `key`, which is independent of worker and call order.

        The first element of `key` is a constant of `streams`.
        """
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def spawn_child(self, *key: int) -> "Run":
        """Return a quiet, local run for a fit within a task, with a seed derived from `key`."""
        return Run(int(self.make_rng(*key).integers(2**31)), cancel_event=self.cancel_event)

    @property
    def without_cluster(self) -> "Run":
        """This run on local threads, for tasks that cost less than transferring their data."""
        return replace(self, cluster=None)

    def map_tasks[A, B](
        self, function: Callable[[A], B], items: Sequence[A], label: str
    ) -> list[B]:
        """Run independent tasks, on the cluster if there is one, and checkpoint each result.

        Args:
            function: Called once for each item without a stored result. It must have no side
                effects, and return a value that `serialization.encode_result` supports.
            items: The argument of each task.
            label: The text of the progress bar.

        Returns:
            The results, in the order of `items`.
        """
        section = self.checkpoint_section.create_subsection() if self.checkpoint_section else None
        results: dict[int, B] = section.load_results() if section else {}
        pending = {index: item for index, item in enumerate(items) if index not in results}
        if pending:
            map_pending = self.cluster.map_unordered if self.cluster else self._map_locally
            with closing(map_pending(function, pending)) as completed:
                for index, result in self.progress.track_items(completed, len(pending), label):
                    results[index] = result
                    if section:
                        section.save_result(index, result)
        return [results[index] for index in range(len(items))]

    def execute_step[B](self, function: Callable[["Run"], B]) -> B:
        """Run one stage of a fit, or return its stored result.

        Args:
            function: The stage, which must use the `Run` that it receives for nested steps and
                tasks. Its result replaces theirs in the checkpoint.
        """
        if self.cancel_event.is_set():
            raise CancelledError
        if self.checkpoint_section is None:
            return function(self)
        section = self.checkpoint_section.create_subsection()
        stored_results = section.load_results()
        if stored_results:
            return stored_results[0]
        result = function(replace(self, checkpoint_section=section))
        section.save_result(0, result)
        section.delete_subsections()
        return result

    def _map_locally[A, B](
        self, function: Callable[[A], B], items: Mapping[int, A]
    ) -> Generator[tuple[int, B]]:
        """The equivalent of `Cluster.map_unordered` on local threads."""

        def run_task(index: int) -> tuple[int, B]:
            if self.cancel_event.is_set():
                raise CancelledError
            return index, function(items[index])

        return map_unordered(run_task, list(items))
