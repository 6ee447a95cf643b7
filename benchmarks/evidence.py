"""Run the benchmarks, and write their output to docs/evidence.md, including missed targets."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from bayesnet.io.atomic_write import write_atomically

PAGE_PATH = Path(__file__).parents[1] / "docs" / "evidence.md"
# The name of a benchmark, whether it needs the data directory, and its output.
SECTION_PATTERN = re.compile(r"<!-- (?P<name>\w+)(?P<data> DATA)? -->\n.*?<!-- end -->", re.DOTALL)


def regenerate_page(page_path: Path, data_directory: Path, names: list[str]) -> list[str]:
    """Run benchmarks, and save the page after each.

    Args:
        page_path: A Markdown file with one `SECTION_PATTERN` match per benchmark.
        data_directory: The directory of the public datasets.
        names: The benchmarks to run. An empty list runs all.

    Returns:
        The names of the benchmarks that missed a target or failed.
    """
    matches = SECTION_PATTERN.finditer(page_path.read_text("utf-8"))
    sections = {match["name"]: match for match in matches}
    unknown_names = set(names) - set(sections)
    if unknown_names:
        raise SystemExit(
            f"Unknown benchmark: {unknown_names.pop()}. Valid names: {', '.join(sections)}."
        )
    failed_names = []
    for name in names or sections:
        print(name, file=sys.stderr, flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        if sections[name]["data"]:
            command.append(str(data_directory))
        process = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8")
        output = process.stdout.strip() or f"- **MISSED**: exit status {process.returncode}"
        if process.returncode:
            failed_names.append(name)
        old_section = sections[name][0]
        new_section = f"{old_section.splitlines()[0]}\n{output}\n\n<!-- end -->"
        text = page_path.read_text("utf-8").replace(old_section, new_section)
        with write_atomically(page_path) as temporary_path:
            temporary_path.write_text(text, "utf-8")
    return failed_names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The data directory that the page describes.")
    parser.add_argument("names", nargs="*", help="Run only these benchmarks.")
    options = parser.parse_args()
    failed_names = regenerate_page(PAGE_PATH, options.data, options.names)
    if failed_names:
        raise SystemExit(f"Missed a target: {', '.join(failed_names)}.")


if __name__ == "__main__":
    main()
