"""Checks of the arguments and of the fits, shared by both ranking methods."""

from collections.abc import Mapping

from bayesnet.core.diagnostics import Check
from bayesnet.errors import InputError, format_examples


def validate_named_items[T](
    items: Mapping[str, T], item_type: type, min_count: int, usage: str
) -> dict[str, T]:
    """Return `items` with string keys.

    Args:
        items: The user's argument.
        item_type: The required type of its values.
        min_count: The minimum number of values.
        usage: The error message.

    Raises:
        InputError: If `items` is not a mapping, or violates `item_type` or `min_count`.
    """
    if not (
        isinstance(items, Mapping)
        and len(items) >= min_count
        and all(isinstance(item, item_type) for item in items.values())
    ):
        raise InputError(usage)
    return {str(name): item for name, item in items.items()}


def build_fits_check(failed_names: list[str]) -> Check:
    """Build the check that fails if any model, named in `failed_names`, failed its diagnostics."""
    if not failed_names:
        return Check("Fits", True, "Each fit passed its diagnostics.")
    message = (
        f"The diagnostics failed for {format_examples(failed_names)}. "
        "Resolve those failures before you rely on this ranking."
    )
    return Check("Fits", False, message)
