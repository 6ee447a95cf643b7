"""The regeneration of docs/evidence.md."""

import re
import shutil
from pathlib import Path

from benchmarks import evidence

REPOSITORY_ROOT = Path(__file__).parents[1]


def test_evidence_page_has_one_section_per_benchmark():
    matches = evidence.SECTION_PATTERN.finditer(evidence.PAGE_PATH.read_text())
    section_names = {match["name"] for match in matches}
    module_names = {path.stem for path in REPOSITORY_ROOT.glob("benchmarks/*.py")}
    assert section_names == module_names - {"__init__", "common", "evidence", "test_evidence"}


def test_regenerate_page_records_missed_targets(tmp_path, monkeypatch):
    (tmp_path / "benchmarks").mkdir()
    shutil.copy(REPOSITORY_ROOT / "benchmarks" / "common.py", tmp_path / "benchmarks")
    (tmp_path / "benchmarks" / "__init__.py").touch()
    (tmp_path / "benchmarks" / "stub.py").write_text(
        "from benchmarks.common import *\n"
        "report_results(pd.Series({'error': 0.25}), {'no error': False})"
    )
    page_path = tmp_path / "page.md"
    page_path.write_text("Method.\n<!-- stub -->\nold\n<!-- end -->\nMore.")
    monkeypatch.chdir(tmp_path)
    assert evidence.regenerate_page(page_path, tmp_path, []) == ["stub"]
    expected = r"Method.*\| error \| 0.25 \|.*MISSED\*\*: no error.*More."
    assert re.fullmatch(expected, page_path.read_text(), re.DOTALL)
    assert "old" not in page_path.read_text()
