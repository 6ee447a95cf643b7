"""Execution of independent tasks on a Dask cluster."""

import io
import pickle
import warnings
import weakref
import zlib
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  threadpoolctl limits only loaded libraries
from numba.core.dispatcher import Dispatcher
from threadpoolctl import threadpool_limits

from bayesnet.errors import DependencyError, InputError, ResourceError
from bayesnet.runtime.dependencies import import_optional
from bayesnet.runtime.fingerprint import compute_code_digest
from bayesnet.runtime.progress import Progress
from bayesnet.runtime.resources import format_gigabytes
from bayesnet.runtime.threads import use_cores

distributed = import_optional("distributed", "dask")
cloudpickle = import_optional("cloudpickle", "dask")

# An array in this size range is sent once, separately from the functions that refer to it.
MIN_SHARED_ARRAY_BYTES = 1 << 20
MAX_SHARED_ARRAY_BYTES = 8e9
SCHEDULER_TIMEOUT_SECONDS = 10


class Cluster:
    """An executor on a Dask client.

    Data are submitted as tasks rather than scattered, so that the scheduler can send them to a
    worker that joins later.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        # By array ID and checksum. An entry is removed when its array is garbage-collected.
        self._array_futures: dict[tuple[int, int], Any] = {}

    @property
    def core_count(self) -> int:
        """The current number of worker threads."""
        return sum(self._client.nthreads().values())

    def map_unordered(
        self, function: Callable, items: Mapping[int, Any]
    ) -> Generator[tuple[int, Any]]:
        """Apply `function` to each value of `items`. Yield (key, result) in completion order."""
        payload, arrays = _pickle_function(function)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            array_futures = [self._submit_array(array) for array in arrays]
            remote_function = self._client.submit(
                _RemoteFunction, compute_code_digest(), payload, array_futures, pure=False
            )
            futures = self._client.map(
                _run_task, list(items.values()), pure=False, remote_function=remote_function
            )
        pending_keys = dict(zip(futures, items, strict=True))
        try:
            for batch in distributed.as_completed(futures, self._client.loop).batches():
                for future, result in zip(batch, self._client.gather(batch), strict=True):
                    yield pending_keys.pop(future), result
                    future.release()
        except InputError as error:
            raise type(error)(f"On a worker: {error}") from error
        except distributed.KilledWorker as error:
            raise ResourceError(
                "Several workers died on the same task, most likely because they ran out of "
                "memory. Increase the memory per worker, and repeat the run."
            ) from error
        except distributed.client.FutureCancelledError as error:
            raise ResourceError(
                "The connection to the Dask scheduler was lost. Restart it, and repeat the run."
            ) from error
        finally:
            for future in pending_keys:
                future.release()

    def release_arrays(self) -> None:
        """Release the shared arrays, which frees the workers' memory."""
        self._array_futures.clear()

    def _submit_array(self, array: np.ndarray) -> Any:
        """Return a future of `array`, which is sent again only if its content has changed."""
        if array.nbytes > MAX_SHARED_ARRAY_BYTES:
            raise ResourceError(
                f"An array of {format_gigabytes(array.nbytes)} would be sent to every worker, but "
                f"the limit is {format_gigabytes(MAX_SHARED_ARRAY_BYTES)}. If it contains "
                "genotypes, pass them as .bed or .pgen files, which workers read directly. "
                "Otherwise run without a scheduler."
            )
        key = id(array), zlib.crc32(array.ravel("K").view(np.uint8).data)
        futures = self._array_futures
        if key not in futures:
            futures[key] = self._client.submit(np.asarray, np.asarray(array), pure=False)
            weakref.finalize(array, futures.pop, key, None).atexit = False
        return futures[key]


@contextmanager
def connect_cluster(client: Any, progress: Progress) -> Iterator[Cluster]:
    """Yield a `Cluster`, and release its arrays on exit.

    Args:
        client: A `distributed.Client`, which is left open, or the address of a scheduler.
        progress: Receives a message if the cluster has no workers.
    """
    with ExitStack() as stack:
        if isinstance(client, str):
            address = client
            try:
                client = distributed.Client(
                    address, timeout=SCHEDULER_TIMEOUT_SECONDS, set_as_default=False
                )
            except (OSError, ValueError) as error:
                raise ResourceError(
                    f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, "
                    "and pass the address that it prints, such as tcp://node1:8786."
                ) from error
            stack.callback(client.close)
        elif not isinstance(client, distributed.Client):
            raise InputError(f"client must be a Dask Client or an address; got {client!r}.")
        cluster = Cluster(client)
        stack.callback(cluster.release_arrays)
        if not cluster.core_count:
            progress.log_message("The cluster has no workers yet. Tasks will wait until one joins.")
        yield cluster


class _RemoteFunction:
    """A pickled function that each worker unpickles once, on its first call."""

    def __init__(self, code_digest: str, payload: bytes, arrays: list[np.ndarray]) -> None:
        self._code_digest = code_digest
        self._payload = payload
        self._arrays = arrays
        self._function: Callable | None = None

    def __reduce__(self) -> tuple:
        return _RemoteFunction, (self._code_digest, self._payload, self._arrays)

    def __call__(self, item: Any) -> Any:
        if self._function is None:
            if self._code_digest != compute_code_digest():
                raise DependencyError(
                    "bayesnet's source differs from the client's. Install the same version on both."
                )
            threadpool_limits(1)
            self._function = _unpickle_function(self._payload, self._arrays)
        with use_cores(1):
            return self._function(item)


def _run_task(item: Any, remote_function: _RemoteFunction) -> Any:
    return remote_function(item)


def _pickle_function(function: Callable) -> tuple[bytes, list[np.ndarray]]:
    """Return the pickle of `function`, and the large arrays that the pickle refers to by index."""
    arrays_by_id: dict[int, np.ndarray] = {}

    class FunctionPickler(cloudpickle.Pickler):  # type: ignore[name-defined]
        def persistent_id(self, value: Any) -> int | None:
            if not isinstance(value, np.ndarray) or value.dtype.hasobject:
                return None
            if value.nbytes < MIN_SHARED_ARRAY_BYTES:
                return None
            arrays_by_id.setdefault(id(value), value)
            return list(arrays_by_id).index(id(value))

        def reducer_override(self, value: Any) -> Any:
            # A numba kernel is pickled by name; otherwise each worker would recompile it.
            if isinstance(value, Dispatcher):
                return resolve_name, (f"{value.py_func.__module__}:{value.py_func.__qualname__}",)
            return super().reducer_override(value)

    stream = io.BytesIO()
    FunctionPickler(stream).dump(function)
    return stream.getvalue(), list(arrays_by_id.values())


def _unpickle_function(payload: bytes, arrays: list[np.ndarray]) -> Callable:
    """Invert `_pickle_function`."""

    class FunctionUnpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> np.ndarray:
            return arrays[index]

    return FunctionUnpickler(io.BytesIO(payload)).load()
