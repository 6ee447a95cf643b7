"""The setup of a `Run`: its seed, workers, progress output and checkpoint."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypedDict, Unpack

import scipy.linalg  # noqa: F401  numba calls SciPy's BLAS, and only loaded libraries get limited
from threadpoolctl import threadpool_limits

from bayesnet.core.options import check_count, check_names
from bayesnet.io.paths import PathLike
from bayesnet.runtime.checkpoint import Checkpoint
from bayesnet.runtime.context import Run
from bayesnet.runtime.cost import Cost
from bayesnet.runtime.progress import Progress
from bayesnet.runtime.threads import get_allocated_cores, use_cores


class Running(TypedDict, total=False):
    """Where and how a fit, scan or check runs. None of this changes a result.

    Attributes:
        workers: The number of local cores. By default, all that are allocated.
        client: A `dask.distributed.Client`, or a scheduler's address, for independent tasks.
        checkpoint: A file that stores completed tasks, so that the same call resumes.
        quiet: Print nothing.
    """

    workers: int | None
    client: Any
    checkpoint: PathLike | Checkpoint | None
    quiet: bool


@dataclass(frozen=True)
class Job:
    """The description of a task, for its progress output and its checkpoint."""

    title: object  # printed at the start
    inputs: Callable[[], Mapping[str, object]]  # what determines the results, except the seed
    cost: Cost | None


def choose_seed(checkpoint: Checkpoint | None) -> int:
    """Return the seed of the unfinished run in `checkpoint`, or else a random one."""
    stored_seed = checkpoint.read_latest_seed() if checkpoint else None
    return secrets.randbits(31) if stored_seed is None else stored_seed


@contextmanager
def start_run(
    seed: int | None, job: Job | None = None, **run_options: Unpack[Running]
) -> Iterator[Run]:
    """Start the workers, each with one BLAS thread, and open any checkpoint.

    Args:
        seed: The random seed. If None, that of the checkpoint, or else a random one.
        job: Its title and cost are printed. If None, the run is quiet by default, and has no
            checkpoint.
        **run_options: See `Running`.

    Yields:
        The run, which ends when the context exits.
    """
    check_names(list(run_options), Running.__annotations__)
    check_count("seed", seed, 0)
    check_count("workers", run_options.get("workers"), 1)
    workers = run_options.get("workers") or get_allocated_cores()
    progress = Progress(run_options.get("quiet", job is None))
    checkpoint = run_options.get("checkpoint")
    if not isinstance(checkpoint, Checkpoint | None):
        checkpoint = Checkpoint(checkpoint)
    run = Run(choose_seed(checkpoint) if seed is None else int(seed), progress)
    with ExitStack() as stack:
        if job is not None:
            progress.log_message(job.title)
        client = run_options.get("client")
        if client is not None:
            # Imports distributed, which is optional.
            from bayesnet.runtime.cluster import connect_cluster

            run = replace(run, cluster=stack.enter_context(connect_cluster(client, progress)))
        if job is not None and job.cost is not None:
            cluster_core_count = run.cluster.core_count if run.cluster else None
            progress.log_message(f"  {job.cost.check_and_describe(workers, cluster_core_count)}")
        if job is not None and checkpoint is not None:
            opened = checkpoint.open_run(run.seed, job.inputs(), progress)
            run = replace(run, checkpoint_section=stack.enter_context(opened))
        stack.enter_context(threadpool_limits(1))
        stack.enter_context(use_cores(workers))
        stack.callback(run.cancel_event.set)
        yield run
