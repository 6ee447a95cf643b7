"""Files written by standard neuroimaging and genetics tools, compared with independent readers."""

import re

import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
import scipy.io

import bayesnet as bn
from bayesnet.genetics.alleles import read_aligned_dosages


@pytest.fixture(scope="module")
def formats_directory(real_data):
    return real_data / "formats"


def load_reference(real_data, name):
    return np.load(real_data / name / "connectomes.npz")


def zero_diagonal(matrices):
    return np.where(np.eye(matrices.shape[-1]), 0, matrices)


def test_mrtrix_matrices_match_loadtxt(formats_directory):
    directory = formats_directory / "mrtrix"
    expected = np.loadtxt(directory / "symmetric_zero_diagonal.csv", delimiter=",")
    for name, drop_nodes in {
        "symmetric_zero_diagonal": [],
        "default_upper": [],
        "keep_unassigned": ["0"],
    }.items():
        connectomes = bn.read_connectomes(
            directory / f"{name}.csv", atlas=directory / "nodes.csv", drop_nodes=drop_nodes
        )
        np.testing.assert_array_equal(connectomes.to_numpy()[0], expected)
        assert connectomes.nodes[0] == "L_bankssts" and connectomes.atlas.hemisphere.iloc[0] == "L"
    lengths = np.triu(np.loadtxt(directory / "mean_length.txt"), 1)
    np.testing.assert_array_equal(
        bn.read_connectomes(directory / "mean_length.txt").to_numpy()[0], lengths + lengths.T
    )


def test_fsl_matrix_requires_symmetrize(formats_directory):
    path = formats_directory / "fsl" / "fdt_network_matrix"
    counts = np.loadtxt(path)
    with pytest.raises(bn.InputError, match="not symmetric"):
        bn.read_connectomes(path)
    np.testing.assert_array_equal(
        bn.read_connectomes(path, symmetrize="mean").to_numpy()[0], (counts + counts.T) / 2
    )


def test_xcpd_directory_matches_pandas(formats_directory):
    tables = [
        pd.read_table(table_path, index_col=0)
        for table_path in sorted(formats_directory.glob("xcpd/sub-*"))
    ]
    connectomes = bn.read_connectomes(
        formats_directory / "xcpd", atlas=formats_directory / "xcpd" / "atlas-Schaefer100_dseg.tsv"
    )
    np.testing.assert_array_equal(connectomes.to_numpy(), zero_diagonal(np.array(tables)))
    assert (
        list(connectomes.nodes) == list(tables[0].index)
        and connectomes.atlas.network.iloc[0] == "Vis"
    )
    assert list(np.isnan(connectomes.edges).sum(axis=1)) == [0, 99, 294]


def test_matlab_and_dsi_studio_files_match_reference(formats_directory, real_data):
    hcp = load_reference(real_data, "hcp200_reading")
    for name, scan_count in {
        "matlab/HCP_200sub_data.mat": 200,
        "matlab/stack_68x68x5_v73.mat": 5,
    }.items():
        np.testing.assert_array_equal(
            bn.read_connectomes(formats_directory / name).to_numpy(),
            hcp["connectomes"][:scan_count],
        )
    path = formats_directory / "matlab" / "Coactivation_matrix.mat"
    expected = scipy.io.loadmat(path)["Coactivation_matrix"]
    np.testing.assert_array_equal(bn.read_graph(path), zero_diagonal(expected))
    text_path, mat_path = (
        formats_directory / "dsistudio" / f"sub-01.count.pass.connectivity.{suffix}"
        for suffix in ("txt", "mat")
    )
    for path in (text_path, mat_path):
        np.testing.assert_array_equal(
            bn.read_connectomes(path).to_numpy()[0], np.loadtxt(text_path)
        )
    assert list(bn.read_connectomes(mat_path).nodes) == list(hcp["region"])


def test_conn_files_match_scipy_and_h5py(formats_directory):
    v5_path, v73_path = (
        formats_directory / "conn" / f"resultsROI_Condition001{suffix}.mat"
        for suffix in ("", "_v73")
    )
    with h5py.File(v73_path) as file:
        arrays = {
            v5_path: np.moveaxis(scipy.io.loadmat(v5_path)["Z"], 2, 0),
            v73_path: file["Z"][:].mT,
        }
    for path, z in arrays.items():
        connectomes = bn.read_connectomes(path)
        np.testing.assert_allclose(connectomes.to_numpy(), zero_diagonal(z[:, :, :32]), atol=1e-15)
        assert connectomes.nodes[0] == "networks.DefaultMode.MPFC (1,55,-3)"


def test_cifti_matches_nibabel(formats_directory, real_data):
    path = formats_directory / "cifti" / "sub-01.pconn.nii"
    connectomes = bn.read_connectomes(path)
    np.testing.assert_allclose(
        connectomes.to_numpy()[0], zero_diagonal(nibabel.load(path).get_fdata()), atol=1e-7
    )
    assert list(connectomes.nodes) == list(load_reference(real_data, "hcp200_reading")["region"])


def test_graphml_and_edge_list_match_reference(formats_directory, real_data):
    (path,) = formats_directory.glob("graphml/*")
    swu = load_reference(real_data, "swu4_retest")
    (scan_index,) = np.flatnonzero(
        np.char.endswith(swu["subject"], "25863") & (swu["session"].astype(int) == 2)
    )
    np.testing.assert_array_equal(
        bn.read_connectomes(path).to_numpy()[0], swu["connectomes"][scan_index]
    )
    mice = load_reference(real_data, "mouse_strains")
    edge_list = bn.read_connectomes(formats_directory / "edgelist")
    np.testing.assert_array_equal(
        edge_list.to_numpy(), mice["connectomes"][mice["subject"] == edge_list.subjects[0]]
    )


@pytest.mark.parametrize(
    "name", ["lct.pgen", "lct.ped", "lct.vcf", "lct.vcf.gz", "lct_plink1.raw", "lct_plink2.raw"]
)
def test_genotype_formats_match_bed(formats_directory, name):
    bed, genotypes = (
        bn.read_genotypes(formats_directory / "plink" / file_name)
        for file_name in ("lct.bed", name)
    )
    assert list(genotypes.subjects) == list(bed.subjects) and list(
        genotypes.variants.index
    ) == list(bed.variants.index)
    np.testing.assert_array_equal(
        read_aligned_dosages(genotypes.reader, genotypes.variants, bed.variants, np.arange(218)).T,
        bed.to_numpy(),
    )
    ped = np.loadtxt(formats_directory / "plink" / "lct.ped", str)[:, 6:].reshape(60, 218, 2)
    np.testing.assert_array_equal(
        genotypes.to_numpy(),
        (ped == genotypes.variants.effect_allele.to_numpy()[:, None]).sum(axis=2),
    )


def test_plink_and_freesurfer_tables_match_reference(formats_directory):
    expected = np.loadtxt(formats_directory / "plink" / "pcs_plink1.eigenvec", usecols=range(2, 7))
    for path in [
        *formats_directory.glob("plink/*.eigenvec"),
        *formats_directory.glob("plink/*.cov"),
    ]:
        table = bn.read_table(path)
        np.testing.assert_array_equal(table.iloc[:, 2:], expected)
        assert table.IID[0] == "HG00096"
    for path in formats_directory.glob("freesurfer/*"):
        pd.testing.assert_frame_equal(bn.read_table(path), pd.read_table(path), check_dtype=False)


@pytest.mark.parametrize(("name", "node_count"), [("voles", 16), ("frontal2D", 28)])
def test_wide_table_matches_pandas(real_data, name, node_count):
    path = real_data / "nbr_altered" / f"{name}.csv"
    table = pd.read_csv(path).iloc[:, 3:]
    connectomes = bn.read_connectomes(path)
    sources, targets = (
        connectomes.nodes.get_indexer(table.columns.str.split(".").str[k]) for k in (0, 1)
    )
    np.testing.assert_allclose(connectomes.to_numpy()[:, sources, targets], table)
    assert len(connectomes.nodes) == node_count


def test_atlases_and_graphs_have_expected_sizes(real_data):
    for path in real_data.glob("atlases/*.csv"):
        atlas = bn.read_atlas(path)
        table = pd.read_csv(path)
        assert len(atlas) == int(re.findall(r"\d+", path.name)[0])
        np.testing.assert_array_equal(atlas[["x", "y", "z"]], table.filter(like=".mni"))
    assert (
        np.count_nonzero(bn.read_graph(real_data / "ixi_thickness" / "graph_structural.csv"))
        == 2 * 697
    )
    assert (
        np.count_nonzero(bn.read_graph(real_data / "tcga_glioma" / "graph_hallmark.csv"))
        == 2 * 2026
    )
