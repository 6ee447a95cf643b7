"""Path expansion, and the error handling that all file readers share."""

import errno
import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from glob import glob
from pathlib import Path
from tomllib import TOMLDecodeError
from zipfile import BadZipFile

from bayesnet.errors import InputError, ResourceError
from bayesnet.io.names import sort_naturally

type PathLike = str | os.PathLike[str]
type ExceptionTypes = tuple[type[Exception], ...]

MAX_PROBED_BYTES = 50_000_000
# Errors that only a file can cause: those of the operating system, gzip, text codecs and TOML.
FILE_ERRORS: ExceptionTypes = (OSError, EOFError, zlib.error, UnicodeError, TOMLDecodeError)
# zipfile raises RuntimeError if a member's flags declare encryption or an unsupported compression.
ZIP_ERRORS: ExceptionTypes = (BadZipFile, RuntimeError)
_RESOURCE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_TEXT_TABLE_EXTENSIONS = (".csv", ".tsv", ".txt", ".dat", ".tab", ".kin0", ".kin")
_WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xls", ".ods")


def get_extension(path: Path) -> str:
    """Return the lowercase extension of `path`, ignoring a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_table_path(text: str) -> bool:
    """Return whether `text`, which could also be a column name, is the path of a table."""
    table_extensions = (*_TEXT_TABLE_EXTENSIONS, *_WORKBOOK_EXTENSIONS)
    return get_extension(Path(text)) in table_extensions or os.path.isfile(text)


def expand_user(path: PathLike) -> Path:
    """Expand a leading ~ in `path`, and raise `InputError` if it is not a path."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A file path is expected, not a value of type {type(path).__name__}.")
    return Path(os.path.expanduser(path))  # Path.expanduser raises for an unknown user


def expand_paths(source: PathLike | list[PathLike]) -> list[Path]:
    """Return the paths that match `source`: a path, a glob pattern, or a list of either."""
    paths: list[Path] = []
    for item in source if isinstance(source, list | tuple) else [source]:
        path = expand_user(item)
        if path.exists():
            matches = [str(path)]
        else:
            # A directory may be named "scans [2024]", so brackets are first matched literally.
            escaped_pattern = str(path).replace("[", "[[]")
            matches = glob(escaped_pattern, recursive=True) or glob(str(path), recursive=True)
        if not matches:
            raise InputError(f"No file matches {item}. Check the path (from {Path.cwd()}).")
        paths += map(Path, sort_naturally(matches))
    if not paths:
        raise InputError("The list of files is empty.")
    return paths


@contextmanager
def prefix_errors_with_path(path: PathLike | None) -> Iterator[None]:
    """Prefix the message of any `InputError` with `path`, unless it is None or already there."""
    try:
        yield
    except InputError as error:
        if path is None or str(path) in str(error):
            raise
        raise type(error)(f"{path}: {error}") from error


@contextmanager
def wrap_read_errors(path: PathLike, file_type: str, errors: ExceptionTypes = ()) -> Iterator[None]:
    """Convert the exceptions of a missing, unreadable or corrupt file to `InputError`.

    Any other exception is a programming error, and propagates.

    Args:
        path: The file, which the message names.
        file_type: The expected content, with its article, such as "a table".
        errors: What a parser raises for a corrupt file, in addition to `FILE_ERRORS`. Name a
            general type, such as `ValueError`, only around the call of that parser.
    """
    try:
        with prefix_errors_with_path(path):
            yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path} does not exist. Check the path.") from error
    except FILE_ERRORS + errors as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        message = f"{path} cannot be read as {file_type}: {cause}."
        if isinstance(error, OSError) and error.errno in _RESOURCE_ERRNOS:
            raise ResourceError(f"{message} Free that resource, or raise its limit.") from error
        if isinstance(error, PermissionError):
            raise InputError(f"{message} Check its permissions.") from error
        raise InputError(f"{message} Check that it is complete and in that format.") from error


def read_bytes(path: Path) -> bytes:
    """Return the content of the file at `path`, decompressed if its name ends in .gz."""
    content = path.read_bytes()
    return gzip.decompress(content) if path.suffix.lower() == ".gz" else content


def estimate_content_size(path: Path) -> int:
    """Return a lower bound on the length of `read_bytes(path)`.

    The trailer of a gzip file stores the decompressed size modulo 2³².
    """
    file_size = path.stat().st_size
    if path.suffix.lower() != ".gz" or file_size < 4:
        return file_size
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        declared_size = int.from_bytes(file.read(), "little")
    # The last bytes of a truncated file are arbitrary. Seeking raises for such a file.
    with gzip.open(path) as stream:
        stream.seek(min(declared_size, MAX_PROBED_BYTES))
    return max(file_size, declared_size)
