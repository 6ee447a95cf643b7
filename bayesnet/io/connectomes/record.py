"""The options and the result type of every connectome reader."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pandas as pd
from numpy.typing import NDArray

from bayesnet.errors import InputError, build_unknown_name_error, format_examples
from bayesnet.io.connectomes.symmetry import EdgeOrder, Symmetrize


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_connectomes` that cannot be inferred from a file."""

    variable: str | None = None
    symmetrize: Symmetrize | None = None
    edge_order: EdgeOrder | None = None
    subject: str | None = None


@dataclass(frozen=True)
class ConnectomeRecord:
    """The content of one connectome file. A label field is None if the file does not provide it."""

    edges: NDArray  # shape (scan_count, edge_count)
    nodes: pd.Index | None = None
    subjects: Iterable | None = None
    visits: Iterable | None = None
    is_edge_list: bool = False  # if so, an omitted node is isolated, not missing
    candidate_ids: dict[str, pd.Index] = field(default_factory=dict)  # alternative subject IDs

    @property
    def fill_value(self) -> float:
        """The weight of the edges of a node that the file omits."""
        return 0 if self.is_edge_list else float("nan")


def select_variable(
    candidates: Mapping[str, object], variable: str | None, description: str
) -> str:
    """Resolve the `variable` option, or raise `InputError` unless exactly one candidate matches.

    Args:
        candidates: The alternatives by name.
        variable: A name or a case-insensitive substring of one. None matches every name.
        description: A plural noun for error messages, such as "matrices".

    Returns:
        The matching key of `candidates`.
    """
    names = list(candidates)
    if not names:
        raise InputError(f"there are no {description}.")
    if variable in candidates:
        return str(variable)
    if variable is not None:
        names = [name for name in names if variable.lower() in name.lower()]
        if not names:
            raise build_unknown_name_error("variable", variable, candidates)
    if len(names) > 1:
        raise InputError(
            f"there are several {description}: {format_examples(names, 30)}. "
            "Set `variable` to one of them."
        )
    return names[0]
