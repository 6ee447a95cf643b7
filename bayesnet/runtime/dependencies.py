"""Import of optional dependencies."""

from importlib import import_module
from types import ModuleType

from bayesnet.errors import DependencyError


def import_optional(module_name: str, extra_name: str) -> ModuleType:
    """Import `module_name`, or raise `DependencyError` naming the package extra `extra_name`."""
    try:
        return import_module(module_name)
    except ImportError as error:
        package = module_name.partition(".")[0]
        raise DependencyError(
            f"this needs {package}, which is not installed. Run: pip install {package} "
            f"(or, in a clone of bayesnet, uv sync --extra {extra_name})."
        ) from error
