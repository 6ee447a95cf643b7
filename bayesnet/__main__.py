"""`python -m bayesnet` runs the `bayesnet` command."""

from bayesnet.cli.main import run_program

raise SystemExit(run_program())
