"""The model registry. Each model is imported on first use."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from bayesnet.errors import InputError, build_unknown_name_error

if TYPE_CHECKING:
    from bayesnet.core.fit import Fit
    from bayesnet.core.model import Model
    from bayesnet.io.paths import PathLike

FIT_FILE = "fit.nc"  # the saved fit in the output directory of a run
MODELS = {
    "nrss": "bayesnet.nrss.model:NRSS",
    "blnr": "bayesnet.blnr.model:BLNR",
    "ripeer": "bayesnet.ripeer.model:RiPEER",
    "network-cox": "bayesnet.cox.network_model:NetworkCox",
    "penalized-cox": "bayesnet.cox.penalized_model:PenalizedCox",
}


def get_model_class(name: object) -> "type[Model]":
    """Import and return the model registered as `name`, ignoring letter case."""
    if str(name).lower() not in MODELS:
        raise build_unknown_name_error("model", name, MODELS)
    return resolve_name(MODELS[str(name).lower()])


def load(path: "PathLike") -> "Fit":
    """Restore a fit that `Fit.save` wrote, with its tables, predictions, plots and report.

    Args:
        path: The saved file, or the output directory of a run, which contains fit.nc.
    """
    # Imported here because `import bayesnet` loads this module, and must not import xarray.
    from bayesnet.core.metadata import FormatMetadata
    from bayesnet.io.netcdf import load_tree
    from bayesnet.io.paths import expand_user

    path = Path(path, FIT_FILE) if expand_user(path).is_dir() else path
    tree = load_tree(path)
    name = FormatMetadata.from_tree(tree).model_name
    if name not in MODELS:
        raise InputError(
            f"{path} contains a fit of the unknown model {name!r}. Upgrade bayesnet to read it."
        )
    return get_model_class(name).fit_type(tree)
