"""A thread pool that respects the core limit, and in which no thread starts more threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar, copy_context

from bayesnet.runtime.resources import get_core_limit

MAX_PENDING_TASKS_PER_CORE = 16  # bounds the number of unconsumed results in memory

_core_count: ContextVar[int | None] = ContextVar("core_count", default=None)
_shared_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("shared_pool", default=None)


def get_allocated_cores() -> int:
    """Return the calling thread's core count: that of `use_cores`, or the process's limit."""
    return _core_count.get() or get_core_limit()


@contextmanager
def use_cores(core_count: int | None) -> Iterator[None]:
    """Allocate `core_count` cores to the calling thread, with one pool for all its maps.

    None keeps the current allocation.
    """
    with ExitStack() as stack:
        stack.callback(_core_count.reset, _core_count.set(core_count or get_allocated_cores()))
        stack.callback(_shared_pool.reset, _shared_pool.set(stack.enter_context(_open_pool())))
        yield


def map_in_threads[A, B](function: Callable[[A], B], items: Sequence[A]) -> Generator[B]:
    """Yield `function` of each of `items`, in order. It must release the GIL to run in parallel."""
    core_count = get_allocated_cores()
    if min(core_count, len(items)) <= 1:
        yield from map(function, items)
        return
    # With a core for each item, the caller runs the first: a short task costs less than waking a
    # thread.
    caller_runs_first = len(items) <= core_count
    pending: deque[Future[B]] = deque()
    shared_pool = _shared_pool.get()
    with nullcontext(shared_pool) if shared_pool else _open_pool() as pool:
        try:
            for item in items[1:] if caller_runs_first else items:
                pending.append(pool.submit(function, item))
                if len(pending) > MAX_PENDING_TASKS_PER_CORE * core_count:
                    yield pending.popleft().result()
            if caller_runs_first:
                yield copy_context().run(_run_on_one_core, function, items[0])
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def map_unordered[A, B](function: Callable[[A], B], items: Sequence[A]) -> Generator[B]:
    """Yield `function` of each of `items`, in completion order, for long tasks.

    The tasks run in parallel only within `use_cores`.
    """
    pool = _shared_pool.get()
    if pool is None or get_allocated_cores() == 1:
        yield from map(function, items)
        return
    futures = [pool.submit(function, item) for item in items]
    try:
        yield from (future.result() for future in as_completed(futures))
    finally:
        for future in futures:
            future.cancel()


def _run_on_one_core[A, B](function: Callable[[A], B], item: A) -> B:
    _core_count.set(1)
    return function(item)


@contextmanager
def _open_pool() -> Iterator[ThreadPoolExecutor]:
    """Yield a pool whose threads have one core each. Pending tasks are canceled on exit."""
    pool = ThreadPoolExecutor(get_allocated_cores(), initializer=_core_count.set, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
