import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.genetics.alleles import compare_alleles
from bayesnet.genetics.ld import assign_ld_sets, compute_banded_products


@pytest.fixture
def bed_path(tmp_path):
    """By PLINK's specification, from the low bits up: 00 two A1, 01 missing, 10 one, 11 none."""
    (tmp_path / "a.b.bed").write_bytes(bytes([0x6C, 0x1B, 1, 0b11_10_01_00, 0b10, 0xFF, 0b00]))
    (tmp_path / "a.b.bim").write_text("1\trs1\t0\t100\tT\tC\n2 . 0 200 G A\n")
    (tmp_path / "a.b.fam").write_text("".join(f"F {i} 0 0 0 -9\n" for i in ["007", "NA", *"cde"]))
    return tmp_path / "a.b.bed"


def test_bed_dosage_counts_first_allele(bed_path):
    for path in (bed_path, bed_path.with_suffix(""), bed_path.with_suffix(".bim")):
        genotypes = bn.read_genotypes(path)
        np.testing.assert_array_equal(
            genotypes.to_numpy().T, [[2, np.nan, 1, 0, 1], [0, 0, 0, 0, 2]]
        )
    assert list(genotypes.subjects) == ["007", "NA", "c", "d", "e"]
    assert list(genotypes.variants.index) == ["rs1", "2:200:A:G"]
    assert list(genotypes.variants.loc["rs1"]) == ["1", 100, "T", "C"]
    np.testing.assert_array_equal(genotypes.subset(people=[4, 0], snps=[1]).to_numpy(), [[2], [0]])


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (".bed", b"\x6c\x1b\x01\x00", "truncated"),
        (".bed", bytes(7), "cannot be read"),
        (".bim", b"1 rs1 0 100 T C\n", "do not belong together"),
        (".bim", b"1 rs1 0 100 T C\n2 rs2 0 2", "line 2"),
        (".fam", b"", r"\.fam: the file is empty"),
    ],
)
def test_read_genotypes_rejects_malformed_plink_fileset(bed_path, suffix, content, message):
    bed_path.with_suffix(suffix).write_bytes(content)
    with pytest.raises(bn.InputError, match=message):
        bn.read_genotypes(bed_path)


def test_missing_companion_file_error_names_file(bed_path):
    bed_path.with_suffix(".fam").unlink()
    with pytest.raises(bn.InputError, match=r"a\.b\.fam does not exist"):
        bn.read_genotypes(bed_path)


def test_genotypes_accept_numeric_table_and_reject_text():
    genotypes = bn.Genotypes(
        pd.DataFrame({"IID": ["a", "b"], "score": [0.5, None], "btbr": [True, False]})
    )
    np.testing.assert_array_equal(genotypes.to_numpy(), [[0.5, 1], [np.nan, 0]])
    assert list(genotypes.subjects) == ["a", "b"] and list(genotypes.variants.index) == [
        "score",
        "btbr",
    ]
    with pytest.raises(bn.InputError, match="Column 'strain', at row 1: 'B6'"):
        bn.Genotypes(pd.DataFrame({"strain": ["B6", "CAST"]}))


def test_ld_sets_match_published_rule():
    genotypes = simulate_genotypes(150, 700, ld=0.9, seed=0)
    dosages = genotypes.to_numpy()
    chromosome = pd.factorize(genotypes.variants.chromosome)[0] // 6
    is_linked = np.corrcoef(dosages.T) ** 2 > 0.02
    expected = []
    while (start := len(expected)) < 700:
        stop = min(start + 100, 700)
        while (
            chromosome[stop - 1] != chromosome[start]
            or is_linked[start:stop, start:stop].mean() <= 0.5
        ):
            stop -= 1
        expected += [len(set(expected))] * (stop - start)

    x = (dosages - dosages.mean(axis=0)).T
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    assert 20 < len(set(expected)) < 200
    assert (
        list(
            assign_ld_sets(
                np.packbits(compute_banded_products(x, x, 700, 100) ** 2 > 0.02, 1), chromosome
            )
        )
        == expected
    )


def compare_allele_strings(reference, target):
    tables = (
        pd.DataFrame(map(list, allele_pairs.split()), columns=["effect_allele", "other_allele"])
        for allele_pairs in (reference, target)
    )
    return " ".join(compare_alleles(*(table.replace("?", None) for table in tables)))


def test_compare_alleles_resolves_swaps_and_strand_flips():
    assert (
        compare_allele_strings("AG AG AG AG AT", "GA TC CT AC AT")
        == "negate keep negate reject ambiguous"
    )
    # There is no evidence of a strand flip.
    assert compare_allele_strings("AG AT AT", "GA AT TA") == "negate keep negate"
    assert compare_allele_strings("A? A? A? ??", "A? G? T? AG") == "keep negate ambiguous keep"
    assert compare_allele_strings("AG AG AT", "A? G? T?") == "keep negate negate"
