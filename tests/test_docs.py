"""The README, the manual and the model cards match the code."""

import ast
import inspect
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from types import FunctionType

import pytest
from pymc.model_graph import ModelGraph

import bayesnet as bn
from bayesnet.cli.main import main
from models.draw_graphs import build_specs

ROOT = Path(__file__).parents[1]
MODEL_CARDS = sorted(ROOT.glob("models/*/README.md"))
# A comment above a code block names the demo in whose directory it runs, or the file it defines.
CODE_BLOCK_PATTERN = re.compile(
    r"(?:<!-- (?P<directive>\w+)(?:: (?P<name>\S+))? -->\n)?"
    r"```(?P<language>[^\n]*)\n(?P<code>.*?)```",
    re.DOTALL,
)
GUIDE = ROOT / "docs" / "adding-a-model.md"
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {GUIDE})]
# Stubs of the programs that a test cannot run: the installers and the batch system.
STUB_PROGRAMS = {
    "pip": "",
    "uv": 'shift; [ "$1" = pytest ] && set -- pytest --version; exec "$@"',
    "sbatch": 'job=$(cat "$1"); bash -c "$job" >/dev/null 2>&1 & echo $!',
    "scancel": "",
}


def find_code_blocks(page):
    return [
        match
        for match in CODE_BLOCK_PATTERN.finditer(page.read_text())
        if match["language"] != "{toctree}"
    ]


def parse_statements(code):
    return {ast.dump(node) for node in ast.walk(ast.parse(code)) if isinstance(node, ast.stmt)}


@pytest.mark.parametrize("card", MODEL_CARDS, ids=lambda p: p.parent.name)
def test_model_card_quotes_spec_and_lists_study_files(card):
    package = card.parent.name.removeprefix("network-")
    source = (ROOT / "bayesnet" / package / "spec.py").read_text()
    quoted_code = "".join(
        block["code"] for block in find_code_blocks(card) if block["directive"] == "spec"
    )
    assert parse_statements(quoted_code) <= parse_statements(source)
    variable_pattern = re.compile(r'pm\.\w+\(\s*"(\w+)"')
    collapsed_source = source.partition("def build_collapsed_model")[2].partition("\ndef ")[0]
    assert set(variable_pattern.findall(quoted_code)) == set(
        variable_pattern.findall(source.replace(collapsed_source, ""))
    )

    (commands,) = [
        block["code"] for block in find_code_blocks(card) if block["directive"] != "spec"
    ]
    studies = {
        f"bayesnet run {path.relative_to(ROOT).as_posix()}" for path in card.parent.glob("*.toml")
    }
    assert {line.partition("#")[0].strip() for line in commands.splitlines()} == studies


def test_model_card_graph_matches_spec():
    models = build_specs()
    for card in MODEL_CARDS:
        svg = card.with_name("graph.svg").read_text()
        edges = {pair[::-1] for pair in re.findall(r"<title>(\w+)&#45;&gt;(\w+)</title>", svg)}
        assert edges == set(ModelGraph(models[card.parent.name]).edges())


def test_public_names_have_docstrings_and_api_entries():
    api_names = re.findall(r"auto\w+:: ([\w.]+)", (ROOT / "docs" / "api.rst").read_text())
    assert {f"bayesnet.{name}" for name in bn.__all__} <= set(api_names)
    member_types = property | cached_property | classmethod | FunctionType
    undocumented = []
    for name in api_names:
        api_object = resolve_name(name)
        members = [(name, api_object)]
        if inspect.isclass(api_object):
            members += inspect.getmembers_static(api_object)
        for label, member in members:
            is_public = isinstance(member, member_types) and not label.startswith("_")
            if member is api_object or is_public:
                function = getattr(member, "func", getattr(member, "__func__", member))
                if not inspect.getdoc(function):
                    undocumented.append(f"{name} {label}")
    assert not undocumented


def run_block(block, directory, **environment):
    if block["directive"] == "file":
        (directory / block["name"]).parent.mkdir(exist_ok=True)
        (directory / block["name"]).write_text(block["code"])
        return
    stub_directory = directory / ".programs"
    stub_directory.mkdir(exist_ok=True)
    for name, script in STUB_PROGRAMS.items():
        (stub_directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (stub_directory / name).chmod(0o755)
    environment["PATH"] = os.pathsep.join(
        map(str, [stub_directory, Path(sys.executable).parent, os.environ["PATH"]])
    )
    environment["DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS"] = repr(
        {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    )
    shell = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[block["language"]]
    process = subprocess.Popen(
        [*shell, block["code"]], cwd=directory, env=os.environ | environment, start_new_session=True
    )
    try:
        assert process.wait(300) == 0, block["code"]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def add_follow_up_files(directory):
    """Write the inputs that the manual assumes in addition to the demo's files."""
    variants = bn.read_genotypes(directory / "cohort.bed").variants[::20]
    genes = [
        f"{chromosome} {position} {position + 50_000} G{k}"
        for k, (chromosome, position) in enumerate(variants.iloc[:, :2].to_numpy())
    ]
    (directory / "glist-hg19.txt").write_text("\n".join(genes))
    (directory / "hallmark.gmt").write_text("\t".join(["set", "-", *(f"G{k}" for k in range(200))]))
    eqtls = [f"{snp}\tG{k}\tcortex\t0.01" for k, snp in enumerate(variants.index)]
    (directory / "brain_eqtls.tsv").write_text("\n".join(["snp\tgene\ttissue\tp_value", *eqtls]))
    assert (
        main(["run", str(directory.with_name("study.toml")), "--out", str(directory / "run1")]) == 0
    )
    assert main(["simulate", "nrss", "--out", str(directory / "new"), "--seed", "1"]) == 0
    for path in (directory / "new" / "simulated-data").iterdir():
        path.rename(directory / "new" / path.name)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(find_code_blocks, PAGES)), ids=lambda p: p.stem)
def test_code_blocks_run(page, tmp_path):
    for block in find_code_blocks(page):
        demo = block["name"] if block["directive"] == "in" else "nrss"
        directory = tmp_path / demo / "simulated-data"
        if not directory.exists():
            assert main(["simulate", demo, "--out", str(directory.parent), "--seed", "1"]) == 0
            if page.stem == "nrss-follow-up":
                add_follow_up_files(directory)
        run_block(block, directory)


@pytest.mark.slow
def test_guide_adds_model_with_one_package_and_registry_line(tmp_path):
    shutil.copytree(ROOT / "bayesnet", tmp_path / "bayesnet")
    zoo = tmp_path / "bayesnet" / "zoo.py"
    for block in find_code_blocks(GUIDE):
        if block["directive"] == "row":
            zoo.write_text(zoo.read_text().replace("MODELS = {\n", "MODELS = {\n" + block["code"]))
        else:
            assert (block["name"] or "bayesnet/lasso/").startswith("bayesnet/lasso/")
            run_block(block, tmp_path, PYTHONPATH=str(tmp_path))
    file_names = {path.name for path in (tmp_path / "lasso").iterdir()}
    assert {
        "fit.nc",
        "summary.csv",
        "convergence.csv",
        "study.toml",
        "predictions.csv",
    } <= file_names
    assert "R-hat" in (tmp_path / "lasso" / "report.html").read_text()
    code = "import bayesnet as bn; fit = bn.load('lasso'); assert bn.Lasso and fit.diagnose().ok"
    run_block(
        {"directive": None, "language": "python", "code": code}, tmp_path, PYTHONPATH=str(tmp_path)
    )
