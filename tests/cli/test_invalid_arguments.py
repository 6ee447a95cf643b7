"""Arguments that are rejected before any file is written."""

import pytest

from bayesnet.cli.main import EXIT_BAD_INPUT, main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simulate", "ripeer", "--seed", "-1"], "seed must be an integer, at least 0"),
        (["scan", "study.toml"], "Scans apply to nrss and blnr"),
        (["report", "~no-such-user/fit.nc"], "~no-such-user/fit.nc"),
        (["compare", "~no-such-user/a", "~no-such-user/b"], "~no-such-user/a"),
    ],
)
def test_invalid_argument_writes_no_output(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text('model = "ripeer"\nsimulate = "example"\n')
    assert main(arguments) == EXIT_BAD_INPUT
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["study.toml"]
