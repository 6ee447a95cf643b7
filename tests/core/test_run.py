"""The setup of a run: workers, seeds and progress output."""

import io
import sys

import pytest
from threadpoolctl import threadpool_info

import bayesnet as bn
from bayesnet.core.run import start_run
from bayesnet.runtime import progress


def test_workers_preserve_order_and_use_one_blas_thread():
    with start_run(1, workers=2) as run:
        assert run.map_tasks(lambda k: 2 * k, range(50), "") == list(range(0, 100, 2))
        assert {pool["num_threads"] for pool in threadpool_info()} == {1}
        assert run.make_rng(3).random() == run.make_rng(3).random() != run.make_rng(4).random()


@pytest.mark.parametrize(("seed", "workers"), [(-1, 1), (1.5, 1), (1, 0)])
def test_start_run_rejects_invalid_seed_or_worker_count(seed, workers):
    with pytest.raises(bn.InputError, match="must be an integer"), start_run(seed, workers=workers):
        pass


def test_progress_prints_lines_without_terminal_unless_quiet(capsys, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    assert list(progress.Progress().track_items("ab", 2, "Scanning")) == ["a", "b"]
    assert capsys.readouterr().err == "Scanning: 50%\nScanning: 100%\n"
    assert list(progress.Progress(quiet=True).track_items("ab", 2, "Scanning")) == ["a", "b"]
    assert capsys.readouterr() == ("", "")


def test_progress_shows_bar_on_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    assert list(progress.Progress().track_items("ab", 2, "Scanning")) == ["a", "b"]
    assert "Scanning" in terminal.getvalue() and "\x1b[" in terminal.getvalue()
