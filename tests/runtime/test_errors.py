"""The subclasses of `InputError`."""

import errno

import pytest

from bayesnet.errors import DependencyError, InputError, ResourceError
from bayesnet.io.atomic_write import write_atomically
from bayesnet.runtime.checkpoint import Checkpoint
from bayesnet.runtime.dependencies import import_optional
from bayesnet.runtime.progress import Progress


@pytest.mark.parametrize(
    ("code", "expected_type"), [(errno.EDQUOT, ResourceError), (errno.EACCES, InputError)]
)
def test_write_failure_is_resource_error_only_if_disk_is_full(code, expected_type, tmp_path):
    with (
        pytest.raises(InputError, match="cannot be written") as caught,
        write_atomically(tmp_path / "a"),
    ):
        raise OSError(code, "failure")
    assert caught.type is expected_type


def test_full_checkpoint_raises_resource_error(tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint")
    with (
        pytest.raises(ResourceError, match="disk is full"),
        checkpoint.open_run(1, {}, Progress(quiet=True)) as section,
    ):
        section._connection.execute("PRAGMA max_page_count = 10")
        section.save_result(0, "x" * 100_000)


def test_missing_package_raises_dependency_error():
    with pytest.raises(DependencyError, match="needs missing_package, which is not installed"):
        import_optional("missing_package.module", "extra")
