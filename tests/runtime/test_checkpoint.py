"""Which files and runs a checkpoint accepts."""

import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from bayesnet.errors import InputError
from bayesnet.runtime.checkpoint import Checkpoint


def test_unrelated_database_is_rejected_and_unchanged(tmp_path):
    path = tmp_path / "subjects.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE subjects (id)")
    content = path.read_bytes()
    with (
        pytest.raises(InputError, match="is not a checkpoint file. Pass another path"),
        Checkpoint(path).open_run(1, {}, Mock()),
    ):
        pass
    assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]


def test_reopened_checkpoint_uses_no_shared_memory_file(tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint")
    with checkpoint.open_run(1, {}, Mock()) as section:
        section.create_subsection().save_result(0, 5)
    with checkpoint.open_run(1, {}, Mock()) as section:
        assert section.create_subsection().load_results() == {0: 5}
        assert not list(tmp_path.glob("*-shm"))


def test_mismatch_names_input_that_only_the_stored_run_has(tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint")
    with checkpoint.open_run(1, {"network": 1}, Mock()) as section:
        section.create_subsection().save_result(0, 5)
    with (
        pytest.raises(InputError, match="differs in: 'network'"),
        checkpoint.open_run(1, {}, Mock()),
    ):
        pass


def test_unknown_home_directory_is_not_expanded():
    assert Checkpoint("~no-such-user/checkpoint").path == Path("~no-such-user/checkpoint")
