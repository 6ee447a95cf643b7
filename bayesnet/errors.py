"""The errors that a user can correct, and helpers that format their messages."""

import difflib
import errno
from collections.abc import Iterable

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Fuzzy matching against the SNP names of a genome would take minutes.
MAX_FUZZY_MATCH_NAMES = 5000


class InputError(ValueError):
    """Input that cannot be used. The message gives the file, the location and the correction."""


class ResourceError(InputError):
    """The machine lacks a resource: disk space, memory, or a cluster's worker or scheduler."""


class DependencyError(InputError):
    """A required package is not installed, or its installed version is incompatible."""


def build_write_error(path: object, error: OSError) -> InputError:
    """Return the error for a failed write to `path`: a `ResourceError` if the disk is full."""
    error_type = ResourceError if error.errno in DISK_FULL_ERRNOS else InputError
    return error_type(f"{path} cannot be written: {error.strerror or error}.")


def format_examples(values: Iterable[object], max_count: int = 5) -> str:
    """Quote the first `max_count` of `values` and count the remainder: "'a', 'b' and 3 more"."""
    quoted = [repr(str(value)) for value in values]
    if not quoted:
        return "none"
    text = ", ".join(quoted[:max_count])
    if len(quoted) > max_count:
        text += f" and {len(quoted) - max_count:,} more"
    return text


def build_unknown_name_error(
    category: str, name: object, valid_names: Iterable[object]
) -> InputError:
    """Return the error for an invalid name, which suggests the closest valid one.

    Args:
        category: What the name denotes, such as "option" or "column".
        name: The invalid name.
        valid_names: The alternatives. Matching ignores letter case.
    """
    names_by_key = {str(valid_name).lower(): str(valid_name) for valid_name in valid_names}
    matches = []
    if len(names_by_key) < MAX_FUZZY_MATCH_NAMES:
        matches = difflib.get_close_matches(str(name).lower(), names_by_key, n=1)
    hint = f" Did you mean {names_by_key[matches[0]]!r}?" if matches else ""
    valid_text = format_examples(names_by_key.values(), 12)
    return InputError(f"Unknown {category} {name!r}.{hint} Known: {valid_text}.")
