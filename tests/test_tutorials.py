"""The tutorials run, and are stored with clean outputs."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

TUTORIAL_DIRECTORY = Path(__file__).parents[1] / "tutorials"
MAX_NOTEBOOK_BYTES = 700_000
FORBIDDEN_OUTPUT_PATTERN = re.compile(
    r"Warning\b|Traceback|site-packages|/(home|Users|root|tmp|work)/|\b[A-Z]:\\"
)

parametrize_tutorials = pytest.mark.parametrize(
    "path", sorted(TUTORIAL_DIRECTORY.glob("*.ipynb")), ids=lambda path: path.stem
)


def collect_outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in collect_outputs(notebook))


@pytest.mark.slow
@parametrize_tutorials
def test_tutorial_runs_and_reproduces_figure_count(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    stored_figure_count = count_figures(notebook)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert count_figures(notebook) == stored_figure_count > 0


@parametrize_tutorials
def test_tutorial_stores_clean_outputs_of_one_run(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert count_figures(notebook) and path.stat().st_size < MAX_NOTEBOOK_BYTES
    for output in collect_outputs(notebook):
        assert output.output_type != "error"
        texts = [
            text
            for mime_type, text in output.get("data", {}).items()
            if mime_type.startswith("text/")
        ]
        assert not FORBIDDEN_OUTPUT_PATTERN.search("\n".join([output.get("text", ""), *texts]))


@parametrize_tutorials
def test_tutorial_is_listed_and_has_one_title(path):
    cells = nbformat.read(path, as_version=4).cells
    markdown = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    title, *sections = re.findall(r"^#+(?= )", markdown, re.MULTILINE)
    assert title == "#" and set(sections) == {"##"}
    assert f"]({path.name})" in (TUTORIAL_DIRECTORY / "README.md").read_text(encoding="utf-8")
