"""A command's output directory: its checkpoint, and the staged replacement of its outputs."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from bayesnet.core.run import Running
from bayesnet.errors import InputError
from bayesnet.io.atomic_write import check_output_directory
from bayesnet.io.paths import PathLike, expand_user
from bayesnet.runtime.checkpoint import Checkpoint
from bayesnet.study.config import ExecutionOptions
from bayesnet.zoo import FIT_FILE

STUDY_FILE = "study.toml"
REPORT_FILE = "report.html"
CHECKPOINT_FILE = "checkpoint.sqlite"
STAGING_PREFIX = ".writing"  # a directory of outputs that are being written
COMMIT_DIRECTORY = ".moving"  # complete outputs that are being moved into the output directory
# The files that later commands derive from a fit. They are archived when the fit is replaced.
DERIVED_OUTPUT_PATTERN = re.compile(
    r"(predictions|replication|locus_(genes|pathways|eqtls|edge_shares))\.csv"
    r"|summary_statistics\.tsv|figure-\d+\.(pdf|svg|png)"
)
ARCHIVE_PREFIX = "of-earlier-fit"


class OutputDirectory:
    """The output directory of one command, which is validated before any computation.

    Args:
        path: The directory, which need not exist.
        output_names: Every file that the command may write.
        overwrite: Whether existing outputs may be replaced.
    """

    def __init__(self, path: PathLike, output_names: list[str], overwrite: bool) -> None:
        self.path = expand_user(path)
        self.checkpoint = Checkpoint(
            self.path / CHECKPOINT_FILE, allow_other_runs=overwrite, restart_hint="pass --overwrite"
        )
        self._output_names = output_names
        self._uses_checkpoint = False
        # A run that was killed during its commit left incomplete outputs, which may be replaced.
        self._overwrite = overwrite or any((self.path / COMMIT_DIRECTORY).glob("*"))
        self._deferred_error: Exception | None = None
        check_output_directory(self.path, output_names, self._overwrite)

    def configure_run(self, options: ExecutionOptions, quiet: bool) -> Running:
        """Convert `options` and `quiet` to the keyword arguments of a fit, scan or check."""
        self._uses_checkpoint = options.checkpoint
        checkpoint = self.checkpoint if options.checkpoint else None
        return Running(
            workers=options.workers, client=options.scheduler, checkpoint=checkpoint, quiet=quiet
        )

    @contextmanager
    def stage_outputs(self) -> Iterator[Path]:
        """Yield a staging directory, and commit its files on exit.

        Existing outputs are unchanged until all new ones are complete. The commit deletes those
        that the new run did not write, and the checkpoint.
        """
        staging_directory = self.path / f"{STAGING_PREFIX}-{secrets.token_hex(4)}"
        commit_directory = self.path / COMMIT_DIRECTORY
        try:
            yield staging_directory
            # Another run may have written to this directory since the first check.
            check_output_directory(self.path, self._output_names, self._overwrite)
            shutil.rmtree(commit_directory, ignore_errors=True)
            staging_directory.rename(commit_directory)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
        for name in self._output_names:
            if (commit_directory / name).exists():
                os.replace(commit_directory / name, self.path / name)
            else:
                (self.path / name).unlink(missing_ok=True)
        if self._uses_checkpoint:
            self.checkpoint.delete_file()
        for stale_directory in [commit_directory, *self.path.glob(f"{STAGING_PREFIX}-*")]:
            shutil.rmtree(stale_directory, ignore_errors=True)
        if self._deferred_error is not None:
            raise self._deferred_error

    @contextmanager
    def defer_errors(self, note: str) -> Iterator[None]:
        """Within `stage_outputs`, add `note` to an exception and raise it after the commit."""
        try:
            yield
        except InputError:  # such as a full disk, after which no output may be replaced
            raise
        except Exception as error:
            error.add_note(note)
            self._deferred_error = error

    def archive_derived_outputs(self, study_text: str) -> Path | None:
        """Move the files derived from the fit that is being replaced to a new subdirectory.

        Args:
            study_text: The new study file. A file that it names is an input, and is not moved.

        Returns:
            The subdirectory, or None if no file was moved.
        """
        derived_paths = [
            path
            for path in self.path.iterdir()
            if DERIVED_OUTPUT_PATTERN.fullmatch(path.name) and path.name not in study_text
        ]
        if not (derived_paths and (self.path / FIT_FILE).exists()):
            return None
        candidates = (self.path / f"{ARCHIVE_PREFIX}-{number}" for number in count(1))
        archive_directory = next(path for path in candidates if not path.exists())
        archive_directory.mkdir()
        for path in derived_paths:
            path.rename(archive_directory / path.name)
        return archive_directory
