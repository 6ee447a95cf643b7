"""A SQLite store of a run's completed results, which a restarted run replays.

The seed and inputs determine the order of a run's steps, so each step is keyed by its index in
that order: section "1.0.2" is the third step within the first step of run 1.
"""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path
from typing import Any

from bayesnet.errors import InputError, ResourceError, build_write_error, format_examples
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.fingerprint import compute_code_digest, compute_fingerprints
from bayesnet.runtime.progress import Progress
from bayesnet.runtime.serialization import decode_result, encode_result

CHUNK_BYTES = 1 << 26  # SQLite rejects a value larger than 1 GB
TABLE_NAMES = {"runs", "work"}


class CheckpointSection:
    """The stored results of one call of `Run.map_tasks` or `Run.execute_step`."""

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        self._subsection_indices = count()

    def create_subsection(self) -> "CheckpointSection":
        """Return the section for the next nested step."""
        name = f"{self._name}.{next(self._subsection_indices)}"
        return CheckpointSection(self._connection, name)

    def load_results(self) -> dict[int, Any]:
        """Return the stored results, by item index."""
        query = "SELECT item, content FROM work WHERE section = ? ORDER BY item, piece"
        rows_by_item = groupby(self._connection.execute(query, [self._name]), lambda row: row[0])
        return {
            item_index: decode_result(b"".join(chunk for _, chunk in rows))
            for item_index, rows in rows_by_item
        }

    def save_result(self, item_index: int, result: object) -> None:
        """Store `result` under `item_index`, in one transaction."""
        content = memoryview(encode_result(result))
        chunk_slices = make_batch_slices(len(content), CHUNK_BYTES)
        with self._connection:
            self._connection.executemany(
                "INSERT INTO work VALUES (?, ?, ?, ?)",
                ((self._name, item_index, chunk.start, content[chunk]) for chunk in chunk_slices),
            )

    def delete_subsections(self) -> None:
        """Delete the results of nested steps, which this section's stored result supersedes."""
        with self._connection:
            self._connection.execute("DELETE FROM work WHERE section GLOB ?", [f"{self._name}.*"])


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file.

    Attributes:
        file: Its path. The file and its directory are created on first use.
        allow_other_runs: Whether a run may start if the file contains another run's results.
        restart_hint: The action that the mismatch error suggests, if `allow_other_runs` is False.
    """

    file: str | os.PathLike[str]
    allow_other_runs: bool = False
    restart_hint: str = "delete that file"

    @property
    def path(self) -> Path:
        """The path of the file, with `~` expanded."""
        return Path(os.path.expanduser(self.file))  # Path.expanduser raises for an unknown user

    def read_latest_seed(self) -> int | None:
        """Return the seed of the latest run with stored results, or None if there is none."""
        if not self.path.exists():
            return None
        with self._open_connection() as connection:
            identities = _read_run_identities(connection).values()
            return next((int(identity["seed"]) for identity in identities), None)

    @contextmanager
    def open_run(
        self, seed: int, inputs: Mapping[str, object], progress: Progress
    ) -> Iterator[CheckpointSection]:
        """Lock the file, and resume or register a run. Other runs' results are not modified.

        Args:
            seed: The seed of the run.
            inputs: Everything else that its results depend on, by the name that a message shows.
            progress: Receives a message if the run resumes, or starts alongside another.

        Yields:
            The root section of the run.
        """
        identity = compute_fingerprints(inputs)
        identity["seed"] = str(seed)
        identity["bayesnet version"] = compute_code_digest()
        with self._open_connection() as connection:
            identities = _read_run_identities(connection)
            run_id = next((key for key, stored in identities.items() if stored == identity), None)
            if run_id is not None:
                progress.log_message(f"Resuming from {self.path}")
            else:
                if identities:
                    self._check_other_run(next(iter(identities.values())), identity, progress)
                with connection:
                    row = [json.dumps(identity)]
                    run_id = connection.execute("INSERT INTO runs VALUES (?)", row).lastrowid
            yield CheckpointSection(connection, str(run_id))

    def delete_file(self) -> None:
        """Delete the file. Call this only after the run's outputs are written."""
        self.path.unlink(missing_ok=True)

    def _check_other_run(
        self, stored: dict[str, str], current: dict[str, str], progress: Progress
    ) -> None:
        """Raise `InputError` naming the inputs that differ, or log them if `allow_other_runs`."""
        changed = format_examples(
            name for name in current | stored if current.get(name) != stored.get(name)
        )
        message = f"{self.path} contains results of a run that differs in: {changed}."
        if not self.allow_other_runs:
            raise InputError(
                f"{message} Repeat that run to resume it, or {self.restart_hint} to restart."
            )
        progress.log_message(f"{message} Restarting; those results remain until this run ends.")

    @contextmanager
    def _open_connection(self) -> Iterator[sqlite3.Connection]:
        """Open the database with an exclusive lock.

        Its errors are converted to `InputError`, or to `ResourceError` for a full disk.
        """
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise build_write_error(self.path, error) from error
        try:
            with closing(sqlite3.connect(self.path, timeout=1)) as connection:
                # With an exclusive lock, the write-ahead log needs no shared memory, which network
                # file systems do not support.
                connection.execute("PRAGMA locking_mode = EXCLUSIVE").fetchall()
                tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
                if not {name for (name,) in tables} <= TABLE_NAMES:
                    raise InputError(
                        f"{self.path} is not a checkpoint file. Pass another path as `checkpoint`."
                    )
                # `piece` is the byte offset of a chunk of the encoded result.
                connection.executescript(
                    "PRAGMA journal_mode = WAL;"
                    "PRAGMA synchronous = NORMAL;"
                    "CREATE TABLE IF NOT EXISTS runs (identity);"
                    "CREATE TABLE IF NOT EXISTS work"
                    " (section, item, piece, content, PRIMARY KEY (section, item, piece));"
                )
                yield connection
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(f"Another run is using {self.path}. Wait for it to end.") from None
            # SQLite reports an exceeded quota or file size limit as an I/O error.
            primary_code = error.sqlite_errorcode & 0xFF
            is_disk_failure = primary_code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
            error_type = ResourceError if is_disk_failure else InputError
            raise error_type(
                f"{self.path} cannot be written: {error}. If the disk or your quota is full, free "
                "disk space and repeat the run, which will resume. On a file system without "
                "locking, run without a checkpoint."
            ) from error
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self.path} is corrupt, or is not a checkpoint file. Pass another path, or "
                "delete it if it is a checkpoint."
            ) from error


def _read_run_identities(connection: sqlite3.Connection) -> dict[int, dict[str, str]]:
    """Return the input digests of each run with stored results, by run ID, latest first."""
    # "/" follows "." in ASCII, so this range selects the sections with the prefix "<run ID>.".
    result_query = (
        "SELECT 1 FROM work WHERE section > runs.rowid || '' AND section < runs.rowid || '/'"
    )
    query = f"SELECT rowid, identity FROM runs WHERE EXISTS ({result_query}) ORDER BY rowid DESC"
    return {run_id: json.loads(identity) for run_id, identity in connection.execute(query)}
