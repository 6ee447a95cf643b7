"""Bayesian models for data on a network."""

from importlib import import_module
from pkgutil import resolve_name
from typing import Any

import lazy_loader

from bayesnet.runtime.cache_directories import isolate_compile_cache
from bayesnet.zoo import MODELS

# Names are imported on first use, so that `bayesnet --help` does not import pandas or numba.
_import_public_name, _, _public_names = lazy_loader.attach_stub(__name__, __file__)
_MODEL_PATHS = {path.partition(":")[2]: path for path in MODELS.values()}
__all__ = sorted({*_public_names, *_MODEL_PATHS})

isolate_compile_cache()


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("bayesnet")
    if name in _MODEL_PATHS:
        return resolve_name(_MODEL_PATHS[name])
    return _import_public_name(name)


def __dir__() -> list[str]:
    return __all__
