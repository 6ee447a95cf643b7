"""Compilation of numba kernels, with a disk cache that is keyed by their source."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.dispatcher import Dispatcher


def compile_kernel[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """Return a decorator that compiles a function on its first call, and releases the GIL in it.

    A kernel may use kernels and constants that its module imports by name. numba's own cache
    would not detect a change to those.

    Args:
        **options: Passed to `numba.njit`, such as `fastmath` or `inline`.
    """
    # Unless they are set, numba inherits these from whichever caller is compiled first.
    jit_options: dict[str, Any] = {"fastmath": False, "error_model": "python", **options}

    def wrap_function(function: F) -> F:
        dispatcher: Any = njit(function, nogil=True, **jit_options)
        dispatcher._cache = _SourceKeyedCache(function)
        return dispatcher

    return wrap_function


class _SourceKeyedCache(FunctionCache):
    """numba's cache, with a digest of the sources instead of one file's modification time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        digest = _compute_source_digest(function.__module__)
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, digest)


@cache
def _compute_source_digest(module_name: str) -> str:
    """Hash a module's source, its constants, and the digests of the kernels that it imports."""
    namespace = vars(sys.modules[module_name])
    digest = hashlib.sha256(Path(namespace["__file__"]).read_bytes())
    for name, value in namespace.items():
        if isinstance(value, Dispatcher) and value.py_func.__module__ != module_name:
            digest.update(_compute_source_digest(value.py_func.__module__).encode())
        elif name.isupper() and isinstance(value, int | float | tuple):
            digest.update(repr(value).encode())
    return digest.hexdigest()
