"""Memory-mapped connectomes, and input that exceeds the memory limit."""

import errno
import gzip
import mmap
import os
import re
import struct
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import bayesnet as bn
from bayesnet.data.inspection import describe_connectomes
from bayesnet.io import npy
from bayesnet.runtime import memmap, resources
from bayesnet.stats.graphs import convert_to_matrices, get_edge_endpoints
from tests.support.blnr_studies import make_unbalanced_study

MILLION = 1_000_000
NODES = [f"area{k}" for k in range(9)]
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")


def force_disk_storage(monkeypatch):
    monkeypatch.setattr(memmap, "get_max_resident_bytes", lambda: 0)
    monkeypatch.setattr(memmap, "CHUNK_VALUES", 100)
    monkeypatch.setattr(npy, "MAX_IN_MEMORY_BYTES", 0)


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


@pytest.fixture
def edges(tmp_path, monkeypatch):
    """Eleven scans, which are also written to the working directory in each format."""
    monkeypatch.chdir(tmp_path)
    edges = np.random.default_rng(0).uniform(0.1, 0.9, (11, 36)).round(3)
    stack = convert_to_matrices(edges)
    first, second = np.take(NODES, get_edge_endpoints(9))
    np.save("stack.npy", stack)
    np.save("last.npy", np.ascontiguousarray(np.moveaxis(stack, 0, 2)))
    np.save("lower.npy", stack[:, *np.tril_indices(9, -1)])
    np.savez_compressed("stack.npz", weights=np.asfortranarray(stack))
    scipy.io.savemat("stack.mat", {"weights": stack})
    wide = pd.DataFrame(edges, columns=first + "--" + second).rename_axis("subject")
    wide.to_csv("wide.csv")
    wide.join(wide.set_axis(second + "--" + first, axis=1)).to_csv("both.csv")
    endpoints = {"source": np.tile(first, 11), "target": np.tile(second, 11)}
    long = pd.DataFrame({"subject": np.arange(11).repeat(36), **endpoints, "weight": edges.ravel()})
    long.to_csv("long.csv", index=False)
    for scan, matrix in enumerate(stack):
        pd.DataFrame(matrix, NODES, NODES).to_csv(f"sub-{scan}.csv")
    return edges


@pytest.mark.parametrize(
    "source",
    "stack.npy last.npy lower.npy stack.npz stack.mat wide.csv both.csv long.csv sub-*.csv".split(),  # noqa: SIM905
)
def test_read_connectomes_maps_each_format_to_disk(edges, monkeypatch, source):
    force_disk_storage(monkeypatch)
    scans = bn.read_connectomes(source, edge_order="lower" if source == "lower.npy" else None)
    assert is_mapped(scans.edges)
    np.testing.assert_array_equal(scans.edges, edges)


@pytest.mark.parametrize("retained_count", [8, 4])
@pytest.mark.parametrize("transform", ["log1p", "fisher-z", "rank-normal", "binary"])
def test_node_selection_masking_and_transforms_match_in_memory_results(
    edges, monkeypatch, transform, retained_count
):
    stack = convert_to_matrices(edges)
    stack[7, -1] = stack[7, :, -1] = 0
    np.save("stack.npy", stack)
    with pytest.warns(UserWarning, match="exactly 0"):
        expected = bn.Connectomes(stack[:, -retained_count:, -retained_count:]).transformed(
            transform
        )
    summary = describe_connectomes(expected)[2:4]
    force_disk_storage(monkeypatch)
    with pytest.warns(UserWarning, match="exactly 0"):
        scans = bn.read_connectomes(
            "stack.npy", transform=transform, drop_nodes=range(9 - retained_count)
        )
    assert is_mapped(scans.edges)
    np.testing.assert_array_equal(scans.edges, expected.edges)
    assert describe_connectomes(scans)[2:4] == summary


def test_nodes_added_by_later_files_are_missing_in_earlier_scans(edges, monkeypatch):
    force_disk_storage(monkeypatch)
    expected = convert_to_matrices(edges)
    for scan, node_count in enumerate([6, 6, 7, 5, 7]):
        path = f"sub-{scan}.csv"
        pd.read_csv(path, index_col=0).iloc[:node_count, :node_count].to_csv(path)
        expected[scan, node_count:] = expected[scan, :, node_count:] = np.nan
    scans = bn.read_connectomes("sub-*.csv")
    np.testing.assert_array_equal(scans.edges, expected[:, *get_edge_endpoints(9)])


def test_invalid_weights_are_counted_across_chunks(edges, monkeypatch):
    force_disk_storage(monkeypatch)
    edges[5, 1] = edges[9, 0] = -2
    with pytest.raises(bn.InputError, match=r"Scan '5' .* '0' and '2' \(2 such in all\)"):
        bn.Connectomes.from_edges(edges, transform="log1p")


@pytest.mark.filterwarnings("ignore:.*exactly 0")
@pytest.mark.parametrize("empty_node", [False, True])
def test_connectomes_do_not_modify_input_array(edges, empty_node):
    if empty_node:
        edges[3, :8] = 0
    np.save("upper.npy", edges)
    original = edges.copy()
    copy_on_write = np.load("upper.npy", mmap_mode="c")
    copy_on_write[0, 0] = 0.5  # releasing its pages would undo this write
    bn.Connectomes.from_edges(edges, transform="log1p")
    bn.Connectomes.from_edges(edges).transformed("rank-normal")
    for array in (edges, copy_on_write):
        bn.read_connectomes(array, edge_order="upper", transform="log1p", drop_nodes=["8"])
    np.testing.assert_array_equal(edges, original)
    assert copy_on_write[0, 0] == 0.5


def test_large_weight_arrays_are_stored_as_float32(edges, monkeypatch):
    assert bn.read_connectomes("stack.npy").edges.dtype == np.float64
    monkeypatch.setattr(memmap, "MAX_FLOAT64_BYTES", edges.nbytes - 1)
    for source in ("stack.npy", "sub-*.csv", "wide.csv", "long.csv"):
        actual = bn.read_connectomes(source).edges
        np.testing.assert_array_equal(actual, edges.astype(np.float32), strict=True)


@pytest.mark.parametrize("transform", ["fisher-z", "rank-normal"])
def test_read_connectomes_allocates_no_second_copy_or_full_mask(tmp_path, monkeypatch, transform):
    monkeypatch.setattr(memmap, "CHUNK_VALUES", 20_000)
    edges = np.random.default_rng(0).random((1000, 4950), np.float32)
    path = tmp_path / "edges.npy"
    np.save(path, edges)
    options = {"edge_order": "lower", "transform": transform, "drop_nodes": ["3"]}
    bn.read_connectomes(edges[:5], **options)  # imports must not count in the peak_bytes
    tracemalloc.start()
    bn.read_connectomes(path, **options)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert edges.nbytes < peak_bytes < 1.2 * edges.nbytes


@requires_linux
@pytest.mark.parametrize("order", ["C", "F"])
def test_source_pages_do_not_stay_resident(tmp_path, order):
    def read_resident_bytes():
        return int(re.findall(r"RssFile:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    path = tmp_path / "edges.npy"
    np.save(path, np.ones((2000, 4950), np.float32, order))
    source = np.load(path, mmap_mode="r")
    initial_bytes = read_resident_bytes()
    assert bn.Connectomes(source, edge_order="upper").edges.all()
    assert read_resident_bytes() - initial_bytes < source.nbytes / 4


@requires_linux
def test_full_disk_error_suggests_tmpdir(edges, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    force_disk_storage(monkeypatch)
    monkeypatch.setattr(os, "posix_fallocate", raise_disk_full)
    with pytest.raises(bn.InputError, match=r"No space left on device.*TMPDIR"):
        bn.read_connectomes("stack.npy")


@pytest.mark.parametrize("name", ["blnr", "nrss"])
def test_fit_from_disk_equals_fit_in_memory(study, monkeypatch, name):
    if name == "blnr":
        connectomes, data, _ = make_unbalanced_study(subject_count=40)
    else:
        connectomes = study.connectomes

    def fit_model():
        labels = {"subjects": connectomes.subjects, "visits": connectomes.visits}
        scans = bn.Connectomes(connectomes.to_numpy(), **labels)
        model = (
            bn.BLNR(scans, data, exposure="snp", time="time", blocks=2)
            if name == "blnr"
            else bn.NRSS(scans, study.genotypes)
        )
        return is_mapped(scans.edges), model.fit("map", seed=1, quiet=True).results()

    monkeypatch.setattr(memmap, "CHUNK_VALUES", 100)  # rounding depends on it
    in_memory = fit_model()
    force_disk_storage(monkeypatch)
    on_disk = fit_model()
    assert (in_memory[0], on_disk[0]) == (False, True)
    pd.testing.assert_frame_equal(in_memory[1], on_disk[1], check_exact=True)


def test_truncated_gzip_is_reported_as_corrupt_not_oversized(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "get_memory_limit", lambda: 10**9)
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress(b"1,2\n" * 99, 0)[:-8])
    with pytest.raises(bn.InputError, match="Check that it is complete"):
        bn.read_table(path)


def write_header(file, shape):
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )


def write_npy(path, shape, data_bytes=0):
    with path.open("wb") as file:
        write_header(file, shape)
        file.truncate(file.tell() + data_bytes)  # sparse, so it uses no disk space


def write_npz(path, shape, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive, archive.open("w.npy", "w") as file:
        write_header(file, shape)
        file.write(bytes(MILLION))


def write_mat5(path):
    scipy.io.savemat(path, {"weights": np.ones((7, 7))})
    shapes = (struct.pack("<ii", size, size) for size in (7, MILLION))
    path.write_bytes(path.read_bytes().replace(*shapes))


def write_mat73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        weights = file.create_dataset("study/weights", (MILLION, MILLION), float, chunks=(99, 99))
        weights.attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_cifti(path):
    header = pytest.importorskip("nibabel").Nifti2Header()
    header.set_data_shape((1, 1, 1, 1, MILLION, MILLION))
    header.set_intent(3003)
    path.write_bytes(header.binaryblock + bytes(4))


def write_pgen(path):
    pytest.importorskip("pgenlib")
    path.write_bytes(b"\x6c\x1b\x10" + struct.pack("<II", 2000 * MILLION, MILLION) + bytes(99))
    path.with_suffix(".psam").write_text("#IID\na\nb\n")
    path.with_suffix(".pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n1\t5\trs1\tA\tG\n")


def write_lines(path, line, start="", end=""):
    path.write_text(start + "".join(line.format(k, k + 1) for k in range(MILLION)) + end)


def write_gzip(path):
    """A quarter of a gigabyte of text."""
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.writelines([b"0," * MILLION] * 125)


NODE_LIMIT = "3 to 2,000 nodes"
MEMORY_LIMIT = "may use 2.0 GB"
FIT_BLNR = "fit blnr --data subjects.csv --out run --connectomes"
FIT_RIPEER = "fit ripeer --data subjects.csv --outcome y --out run --network"
SQUARE = (MILLION, MILLION)
MANY_SCANS = (MILLION, 100, 100)
OVERSIZED_INPUTS = {
    "square.npy": (lambda p: write_npy(p, SQUARE), "inspect", NODE_LIMIT),
    "scans.npy": (
        lambda p: write_npy(p, MANY_SCANS),
        "inspect",
        "80 GB, but contains only 0 bytes",
    ),
    "complete.npy": (
        lambda p: write_npy(p, (40_000, 100, 100), 32 * 10**8),
        "inspect",
        MEMORY_LIMIT,
    ),
    "square.npz": (lambda p: write_npz(p, SQUARE), "inspect", NODE_LIMIT),
    "compressed.npz": (
        lambda p: write_npz(p, MANY_SCANS, zipfile.ZIP_DEFLATED),
        "inspect",
        "80 GB, but contains only 1,000,000 bytes",
    ),
    "five.mat": (write_mat5, "inspect", MEMORY_LIMIT),
    "seven.mat": (write_mat73, "inspect", MEMORY_LIMIT),
    "sparse.mat": (
        lambda p: scipy.io.savemat(p, {"weights": scipy.sparse.eye_array(MILLION, format="csc")}),
        "inspect",
        NODE_LIMIT,
    ),
    "parcels.pconn.nii": (write_cifti, "inspect", NODE_LIMIT),
    "nodes.graphml": (
        lambda p: write_lines(p, '<node id="{}"/>', "<graphml><graph>", "</graph></graphml>"),
        "inspect",
        NODE_LIMIT,
    ),
    "chain.edgelist": (lambda p: write_lines(p, "{} {} 1\n"), FIT_BLNR, NODE_LIMIT),
    "matrix.txt": (lambda p: p.write_text(("0.5 " * MILLION + "\n") * 3), FIT_BLNR, MEMORY_LIMIT),
    "matrix.csv.gz": (write_gzip, "inspect", MEMORY_LIMIT),
    "wide.csv": (
        lambda p: write_lines(p, ",edge_{}_{}", "subject", "\na" + ",1" * MILLION),
        "inspect",
        MEMORY_LIMIT,
    ),
    "graph.csv": (lambda p: write_lines(p, "n{},n{}\n", "source,target\n"), FIT_RIPEER, NODE_LIMIT),
    "atlas.csv": (
        lambda p: write_lines(p, "{1},n{0}\n", "index,name\n"),
        f"{FIT_BLNR} stack.npy --atlas",
        "may have 10,000 rows",
    ),
    "calls.pgen": (write_pgen, "inspect", "for the 2 samples of its .psam"),
}
MEMORY_LIMITED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
from bayesnet.cli.main import main
sys.exit(main())
"""


def run_with_memory_limit(arguments):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread reserves address space
    command = [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *arguments.split()]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@requires_linux
@pytest.mark.parametrize("name", OVERSIZED_INPUTS)
def test_oversized_input_is_rejected_under_memory_limit(edges, name):
    write_file, command, limit_message = OVERSIZED_INPUTS[name]
    write_file(Path(name))
    pd.DataFrame({"subject": list("abc"), "y": [1, 2, 4]}).to_csv("subjects.csv", index=False)
    process = run_with_memory_limit(f"{command} {name}")
    assert process.returncode == 2, process.stderr
    (message,) = process.stderr.splitlines()
    assert name in message
    assert limit_message in message
