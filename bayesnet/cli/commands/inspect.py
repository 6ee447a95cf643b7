"""`bayesnet inspect`: detect each file's type, read it as a fit would, and describe it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bayesnet.cli.arguments import CommandParser
from bayesnet.core.imaging import InputOptions
from bayesnet.core.model import Model
from bayesnet.core.options import get_options
from bayesnet.data import inspection
from bayesnet.data.atlas import ATLAS_COLUMN_ALIASES, NODE_NAME_COLUMNS, read_atlas
from bayesnet.data.cohort.imaging_inputs import build_genotype_id_source, build_scan_id_source
from bayesnet.data.cohort.join import IdSource
from bayesnet.data.genotype_files import GENOTYPE_READERS, PLINK_MAIN_EXTENSIONS
from bayesnet.data.tables import read_table
from bayesnet.errors import format_examples
from bayesnet.io.connectomes.formats import (
    CONNECTOME_EXTENSIONS,
    TEXT_EXTENSIONS,
    is_connectome_text,
)
from bayesnet.io.names import find_column
from bayesnet.io.paths import expand_paths, get_extension, wrap_read_errors
from bayesnet.io.text.columns import ID_COLUMNS
from bayesnet.io.text.delimited import PREVIEW_ROW_COUNT, read_text_table

ARRAY_EXTENSIONS = (".npz", ".npy", ".mat")
# With at most this many arguments, each array file is a separate input rather than one scan.
MAX_SEPARATE_ARRAY_ARGUMENTS = 3


def handle_inspect(parser: CommandParser, arguments: Sequence[str]) -> None:
    """Run `bayesnet inspect`: describe input files, and how their IDs match."""
    options = get_options(InputOptions)
    parser.add_argument("files", nargs="+", metavar="FILE", help="Files, directories or patterns.")
    parser.add_options([*options.values(), get_options(Model)["subject"]])
    values = parser.parse_values(arguments)
    patterns = values.pop("files")
    subject_column = values.pop("subject", None)
    for name, value in values.items():
        options[name].check_value(value)
    for line in _describe_files(patterns, InputOptions(**values), subject_column):
        print(line)


def _describe_files(
    patterns: list[str], options: InputOptions, subject_column: str | None
) -> Iterator[str]:
    """Yield the lines to print: one section per input, and one on the matching of IDs."""
    id_sources: dict[str, IdSource] = {}
    for file_type, paths in _group_files(patterns, options):
        id_source: IdSource | None
        if file_type == "connectomes":
            scans = options.read_connectomes(list(paths), subject_column)
            lines = inspection.describe_connectomes(scans)
            id_source = build_scan_id_source(scans, np.flatnonzero(~scans.subjects.duplicated()))
        elif file_type == "genotypes":
            genotypes = options.read_genotypes(list(paths), subject_column)
            lines = inspection.describe_genotypes(genotypes)
            id_source = build_genotype_id_source(genotypes)
        else:
            file_type, lines, id_source = _describe_table_or_atlas(paths[0], subject_column)
        title = f"{file_type.capitalize()}: {paths[0]}"
        if len(paths) > 1:
            title += f" and {len(paths) - 1:,} more files"
        yield title
        yield from (f"  {line}" for line in lines)
        yield ""
        if id_source is not None:
            is_ambiguous = file_type in id_sources or file_type == "table"
            label = f"{file_type} ({paths[0].name})" if is_ambiguous else file_type
            id_sources[label] = id_source
    if len(id_sources) > 1:
        lines = inspection.describe_matching(id_sources, options.id_map)
        yield "IDs"
        yield from (f"  {line}" for line in lines)


def _group_files(patterns: list[str], options: InputOptions) -> list[tuple[str, list[Path]]]:
    """Return the file type and the paths of each input, sorted by file type.

    Connectome files of one format are one input, and so are all genotype files.
    """
    groups: dict[tuple[str, str], list[Path]] = defaultdict(list)
    # To avoid parsing thousands of scans twice, a file is assumed to be a scan if it has the
    # extension and name length of a detected scan.
    scan_signatures: set[tuple[str, int]] = set()
    separate_arrays = len(patterns) <= MAX_SEPARATE_ARRAY_ARGUMENTS
    for path in expand_paths(list(patterns)):
        extension = get_extension(path)
        signature = extension, len(path.name)
        is_scan = signature in scan_signatures
        file_type = "connectomes" if is_scan else _detect_file_type(path, options)
        if file_type == "connectomes" and path.name.lower().startswith("sub-"):
            scan_signatures.add(signature)
        if file_type == "table" or (separate_arrays and extension in ARRAY_EXTENSIONS):
            group_key = str(path)
        else:
            group_key = extension if file_type == "connectomes" else ""
        groups[file_type, group_key].append(path)
    inputs = [(file_type, paths) for (file_type, _), paths in groups.items()]
    return sorted(inputs, key=lambda item: item[0])


def _detect_file_type(path: Path, options: InputOptions) -> str:
    """Return "genotypes", "connectomes" or "table"."""
    extension = get_extension(path)
    if extension in (*GENOTYPE_READERS, *PLINK_MAIN_EXTENSIONS):
        return "genotypes"
    if path.is_dir() or (extension in CONNECTOME_EXTENSIONS and extension not in TEXT_EXTENSIONS):
        return "connectomes"
    with wrap_read_errors(path, "a table or a connectome"):
        preview = read_text_table(path, header_names=ID_COLUMNS, max_rows=PREVIEW_ROW_COUNT)
        is_connectome = is_connectome_text(preview, path, bool(options.edge_order))
    return "connectomes" if is_connectome else "table"


def _describe_table_or_atlas(
    path: Path, subject_column: str | None
) -> tuple[str, list[str], IdSource | None]:
    """Return "atlas" or "table", the lines that describe the file, and a table's IDs."""
    table = read_table(path, subject=subject_column)
    node_attribute_columns = (
        *ATLAS_COLUMN_ALIASES["x"],
        *ATLAS_COLUMN_ALIASES["hemisphere"],
        *ATLAS_COLUMN_ALIASES["network"],
        "index",
    )
    if table.shape[1] == 1 or (
        not find_column(table, ID_COLUMNS[:-1])
        and find_column(table, NODE_NAME_COLUMNS)
        and find_column(table, node_attribute_columns)
    ):
        atlas = read_atlas(path)
        lines = [
            f"{len(atlas):,} nodes: {format_examples(atlas.index, 3)}",
            f"Node attributes: {format_examples(atlas.dropna(axis=1, how='all').columns, 6)}",
        ]
        return "atlas", lines, None
    id_source = IdSource.from_table(table, subject_column)
    ids = id_source.ids
    if ids is not None and id_source.families is None:  # a table may have one row per visit
        id_source = replace(id_source, ids=ids.unique(), row_count=ids.nunique())
    return "table", inspection.describe_table(table, subject_column), id_source
