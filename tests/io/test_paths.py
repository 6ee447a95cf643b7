"""Which exceptions a reader reports as a corrupt file."""

import errno
import gzip

import networkx
import nibabel
import numpy as np
import pandas as pd
import pytest
import scipy.io

import bayesnet as bn
from bayesnet.errors import DependencyError, ResourceError
from bayesnet.io.annotations import read_gene_sets
from bayesnet.io.atomic_write import write_atomically
from bayesnet.io.connectomes import formats
from bayesnet.io.netcdf import load_tree
from bayesnet.io.paths import wrap_read_errors

MATRIX = np.add.outer(np.arange(5.0), np.arange(5.0)) * (1 - np.eye(5))


def write_cifti(path):
    voxels = nibabel.cifti2.BrainModelAxis.from_mask(np.ones((5, 1, 1)), affine=np.eye(4))
    parcels = [(f"parcel{k}", voxels[k : k + 1]) for k in range(5)]
    axis = nibabel.cifti2.ParcelsAxis.from_brain_models(parcels)
    nibabel.Cifti2Image(MATRIX, (axis, axis)).to_filename(path)


WRITERS = {
    "scan.npy": lambda path: np.save(path, MATRIX),
    "scan.npz": lambda path: np.savez_compressed(path, scan=MATRIX, nodes=list("abcde")),
    "scan.mat": lambda path: scipy.io.savemat(path, {"scan": MATRIX}, do_compression=True),
    "scan.pconn.nii": write_cifti,
    "scan.graphml": lambda path: networkx.write_graphml(networkx.from_numpy_array(MATRIX), path),
    "scan.xlsx": lambda path: pd.DataFrame(MATRIX).to_excel(path, header=False, index=False),
    "scan.csv.gz": lambda path: np.savetxt(path, MATRIX, delimiter=","),
}


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_or_other_format_raises_input_error_with_its_path(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    np.testing.assert_array_equal(bn.read_connectomes(path).to_numpy()[0], MATRIX)
    content = path.read_bytes()
    truncated = [content[:size] for size in (0, 7, 40, len(content) // 2, len(content) - 10)]
    for corrupt in [*truncated, b"subject,age\n" * 60, gzip.compress(bytes(900))]:
        path.write_bytes(corrupt)
        with pytest.raises(bn.InputError, match=name):
            bn.read_connectomes(path)


@pytest.mark.parametrize("error_type", [ValueError, TypeError, KeyError, AttributeError])
def test_programming_error_in_a_reader_propagates(tmp_path, monkeypatch, error_type):
    def raise_error(*_):
        raise error_type("a defect")

    np.save(tmp_path / "scan.npy", MATRIX)
    monkeypatch.setattr(formats, "stack_edges", raise_error)
    with pytest.raises(error_type) as error_info:
        bn.read_connectomes(tmp_path / "scan.npy")
    assert error_info.type is error_type


def test_wrap_read_errors_converts_listed_parser_exceptions():
    expected = "^a.bed cannot be read as genotypes: bad magic. Check that it is complete"
    with (
        pytest.raises(bn.InputError, match=expected),
        wrap_read_errors("a.bed", "genotypes", (ValueError,)),
    ):
        raise ValueError("bad magic.\nsecond line")


@pytest.mark.parametrize(
    ("error", "expected_type", "hint"),
    [
        (DependencyError("this needs nibabel"), DependencyError, "needs nibabel"),
        (ResourceError("too little memory"), ResourceError, "too little memory"),
        (OSError(errno.EMFILE, "Too many open files"), ResourceError, "raise its limit"),
        (OSError(errno.EACCES, "Permission denied"), bn.InputError, "its permissions"),
    ],
)
def test_wrap_read_errors_distinguishes_environment_failures(error, expected_type, hint):
    with (
        pytest.raises(expected_type, match=f"^scan.nii.*{hint}"),
        wrap_read_errors("scan.nii", "a scan"),
    ):
        raise error


@pytest.mark.parametrize(
    ("read_file", "text", "message"),
    [
        (bn.read_connectomes, "title,,,more", "a square matrix is expected"),
        (bn.read_connectomes, "data,data,1,2\ndata,data,a,b\n1,a,0,1\n1", "line 4 has 1 values"),
        (bn.read_atlas, f"index,name\n{10**20},a\n2,b\n3,c", "distinct integers"),
    ],
)
def test_malformed_text_raises_a_specific_input_error(tmp_path, read_file, text, message):
    (tmp_path / "input.csv").write_text(text)
    with pytest.raises(bn.InputError, match=message):
        read_file(tmp_path / "input.csv")


def test_read_atlas_skips_comments_in_node_list(tmp_path):
    (tmp_path / "nodes.txt").write_text("# exported\ninsula\ncuneus\nputamen\n")
    assert list(bn.read_atlas(tmp_path / "nodes.txt").index) == ["insula", "cuneus", "putamen"]


@pytest.mark.parametrize(
    ("path", "message"), [(7, "path is expected"), ("~$open.xlsx", "does not exist")]
)
def test_invalid_path_raises_input_error(path, message):
    with pytest.raises(bn.InputError, match=message):
        bn.read_table(path)


@pytest.mark.parametrize("read_file", [load_tree, bn.read_genotypes, bn.read_genes, read_gene_sets])
def test_unknown_home_directory_is_reported_as_missing_file(read_file):
    with pytest.raises(bn.InputError, match="Check the path"):
        read_file("~no-such-user/input")


def test_unknown_home_directory_is_written_as_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with write_atomically("~no-such-user.txt") as path:
        path.write_text("content")
    assert (tmp_path / "~no-such-user.txt").read_text() == "content"
