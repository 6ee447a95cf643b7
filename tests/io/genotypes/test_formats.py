import subprocess
import sys

import cyvcf2
import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.genetics import ancestry
from bayesnet.genetics.alleles import read_aligned_dosages
from bayesnet.io.genotypes.plink import write_bed

NAN = np.nan
VCF = """##fileformat=VCFv4.2
##contig=<ID=chr1>
##contig=<ID=chrX>
##contig=<ID=chrM>
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT 007 b c d
chr1 10 rs1 A G . . . GT 0/0 0|1 1/1 ./.
chr1 20 . C T . . . GT:DS 0/0:0.123 0/1:0.9 1/1:. ./.:.
chr1 30 rs3 A G,T . . . GT 0/0 0/2 1/1 0/1
chr1 40 twin T A . . . GT 0/1 0/. 1 0
chr1 40 twin T TC . . . DS 0 2 1.5 .
chrX 50 rsx A G . . . GT 1 0 0/1 1/1
chrM 60 rsm A G . . . GT 1 0 0 1
""".replace(" ", "\t")
EXPECTED_VCF_DOSAGES = [[0, 1, 2, NAN], [0.123, 0.9, 2, NAN], [1, NAN, 2, 0], [0, 2, 1.5, NAN]]


def read_aligned(genotypes, reference):
    indices = np.arange(len(reference.variants))
    return read_aligned_dosages(genotypes.reader, genotypes.variants, reference.variants, indices).T


@pytest.mark.parametrize("name", ["calls.vcf", "calls.vcf.gz", "calls.bcf"])
def test_read_vcf_applies_variant_rules_and_detects_truncation(tmp_path, name):
    source = tmp_path / "source.vcf"
    source.write_text(VCF)
    records = cyvcf2.VCF(str(source))
    writer = cyvcf2.Writer(str(tmp_path / name), records)
    for record in records:
        writer.write_record(record)
    writer.close()
    genotypes = bn.read_genotypes(tmp_path / name)
    np.testing.assert_array_equal(genotypes.to_numpy().T, np.float32(EXPECTED_VCF_DOSAGES))
    assert list(genotypes.subjects) == ["007", "b", "c", "d"]
    assert list(genotypes.variants.index) == ["rs1", "chr1:20:C:T", "chr1:40:A:T", "chr1:40:T:TC"]
    assert list(genotypes.variants.effect_allele) == ["G", "T", "A", "TC"]
    for note in (
        "allele is ALT",
        "1 variants with more",
        "1 variants on X",
        "1 variants on Y",
        "3 variants with no ID",
    ):
        assert note in repr(genotypes)

    (tmp_path / name).write_bytes(
        (tmp_path / name).read_bytes()[: -5 if name == "calls.vcf" else -40]
    )
    with pytest.raises(bn.InputError, match=f"{name}.*(truncated|complete)"):
        bn.read_genotypes(tmp_path / name)


def test_read_pgen_keeps_dosages_and_excludes_multiallelic_variants(tmp_path, plink2):
    lines = [
        line
        for line in VCF.splitlines()
        if not line.startswith(("chrX", "chrM", "chr1\t40", "chr1\t30"))
    ]
    (tmp_path / "a.vcf").write_text("\n".join(lines) + "\n")
    plink2(tmp_path, "--vcf a.vcf dosage=DS --make-pgen vzs --out a")
    np.testing.assert_allclose(
        bn.read_genotypes(tmp_path / "a").to_numpy().T, EXPECTED_VCF_DOSAGES[:2], atol=1e-4
    )
    (tmp_path / "b.vcf").write_text(VCF[: VCF.index("chr1\t40")])
    plink2(tmp_path, "--vcf b.vcf --make-pgen --out b")
    assert list(bn.read_genotypes(tmp_path / "b.pgen").variants.position) == [10, 20]


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """Two populations, with SNPs and samples that fail each filter."""
    rng = np.random.default_rng(0)
    simulated = simulate_genotypes(301, 3000, ld=0.9, seed=0)
    dosages = simulated.to_numpy()
    dosages[:120, ::3] = rng.binomial(2, rng.uniform(0.2, 0.8, 1000), (120, 1000))
    dosages[:, 5:100:5] = rng.binomial(2, np.linspace(0, 0.08, 19), (301, 19))
    dosages[:, 101:200:5] = np.where(
        rng.random((301, 20)) < np.linspace(0, 0.6, 20), 1, dosages[:, 101:200:5]
    )
    missing_rate = np.add.outer(
        0.15 * (np.arange(301) < 6) * rng.random(301), 0.08 * (rng.random(3000) < 0.1)
    )
    dosages[rng.random(dosages.shape) < missing_rate] = NAN
    directory = tmp_path_factory.mktemp("panel")
    write_bed(
        directory / "panel.bed",
        bn.Genotypes(dosages, subjects=simulated.subjects, snps=simulated.variants),
    )
    return directory, bn.read_genotypes(directory / "panel.bed")


@pytest.mark.parametrize(
    ("export", "name"),
    [
        ("--make-pgen", "out.pgen"),
        ("--export vcf bgz", "out.vcf.gz"),
        ("--export bcf", "out.bcf"),
        ("--export A", "out.raw"),
        ("--export AD include-alt", "out.raw"),
        ("--export A-transpose", "out.traw"),
        ("--export ped", "out.ped"),
    ],
)
def test_plink_exports_match_bed(panel, plink2, export, name):
    directory, genotypes = panel
    plink2(directory, f"--bfile panel {export} --out out")
    exported = bn.read_genotypes(directory / name)
    np.testing.assert_array_equal(read_aligned(exported, genotypes), genotypes.to_numpy())
    assert [subject[:5] for subject in exported.subjects] == list(genotypes.subjects)


def test_statistics_and_qc_match_plink(panel, plink2):
    directory, genotypes = panel
    plink2(directory, "--bfile panel --freq --missing --hardy --out out")
    actual = genotypes.statistics()
    for column, (extension, plink_column) in {
        "frequency": ("afreq", "ALT_FREQS"),
        "missing": ("vmiss", "F_MISS"),
        "hwe_p": ("hardy", "P"),
    }.items():
        np.testing.assert_allclose(
            actual[column], pd.read_table(directory / f"out.{extension}")[plink_column], rtol=1e-5
        )

    plink2(
        directory, "--bfile panel --mind 0.1 --geno 0.05 --maf 0.05 --hwe 1e-6 --make-bed --out out"
    )
    filtered = genotypes.qc()
    expected = bn.read_genotypes(directory / "out.bed")
    assert list(filtered.subjects) == list(expected.subjects) and 0 < len(filtered.failed) < 6
    assert list(filtered.variants.index) == list(expected.variants.index)
    np.testing.assert_array_equal(filtered.to_numpy(), expected.to_numpy())
    assert " 0 " not in filtered.notes[-1]  # every filter removed something


def check_pruning(directory, plink2, prefix, window, step, r2):
    plink2(directory, f"--bfile {prefix} --indep-pairwise {window} {step} {r2} --out out")
    retained = bn.read_genotypes(directory / prefix).prune(window=window, step=step, r2=r2)
    assert list(retained.variants.index) == (directory / "out.prune.in").read_text().split()


@pytest.mark.parametrize("settings", [(100, 10, 0.2), (50, 5, 0.5), (7, 3, 0.1)], ids=str)
def test_prune_matches_plink(panel, plink2, settings):
    check_pruning(panel[0], plink2, "panel", *settings)


@pytest.mark.parametrize("name", ["eur378_chr22", "eur503_3loci"])
def test_prune_matches_plink_on_real_ld(real_data, plink2, tmp_path, name):
    check_pruning(tmp_path, plink2, real_data / "genotypes_1000g" / name, 100, 10, 0.2)


def test_exact_and_iterative_ancestry_match_plink(panel, plink2, monkeypatch):
    directory, genotypes = panel
    plink2(directory, "--bfile panel --pca 4 meanimpute --out out")
    expected = bn.read_table(directory / "out.eigenvec").filter(like="PC").to_numpy()
    exact = genotypes.ancestry(4, prune=False)
    np.testing.assert_allclose(
        exact, expected * np.sign(np.sum(expected * exact.to_numpy(), axis=0)), atol=1e-4
    )
    monkeypatch.setattr(ancestry, "MAX_EXACT_SAMPLE_COUNT", 0)
    np.testing.assert_allclose(genotypes.ancestry(4, prune=False), exact, atol=1e-3)
    assert abs(np.corrcoef(genotypes.ancestry(2).PC1, np.arange(301) < 120)[0, 1]) > 0.95


def test_chromosome_files_are_concatenated_and_aligned(panel, tmp_path):
    genotypes = panel[1]
    rng = np.random.default_rng(0)
    for name, snps in genotypes.variants.groupby("chromosome").indices.items():
        sample_indices = np.arange(301) if name == "1" else rng.permutation(301)
        write_bed(tmp_path / f"chr{name}.bed", genotypes.subset(people=sample_indices, snps=snps))
    for pattern in ("chr*.bed", "chr*"):
        concatenated = bn.read_genotypes(tmp_path / pattern)
        pd.testing.assert_frame_equal(concatenated.variants, genotypes.variants)
        np.testing.assert_array_equal(
            concatenated.subset(snps=[2999, 3, 1500]).to_numpy(),
            genotypes.to_numpy()[:, [2999, 3, 1500]],
        )
    write_bed(tmp_path / "chr2.bed", genotypes.subset(people=np.arange(1, 301), snps=[0]))
    with pytest.raises(
        bn.InputError, match=r"chr2\.bed and .*chr1\.bed must contain the same samples.*P0001"
    ):
        bn.read_genotypes(tmp_path / "chr*.bed")


def test_chromosome_x_is_excluded_or_coded_by_sex(tmp_path):
    variants = pd.DataFrame(
        {"chromosome": ["XY", "23"], "position": [1, 2], "effect_allele": "A", "other_allele": "G"},
        ["par", "x"],
    )
    write_bed(
        tmp_path / "x.bed",
        bn.Genotypes([[1, 2], [0, 0], [1, 1], [2, 0], [1, 2], [1, 1]], snps=variants),
    )
    (tmp_path / "x.fam").write_text(
        "".join(f"F {k} 0 0 {sex} -9\n" for k, sex in enumerate("112201"))
    )
    default = bn.read_genotypes(tmp_path / "x.bed")
    assert list(default.variants.index) == ["par"] and "1 variants on X" in repr(default)
    retained = bn.read_genotypes(tmp_path / "x.bed", keep_x=True)
    np.testing.assert_array_equal(
        retained.to_numpy().T, [[1, 0, 1, 2, 1, 1], [2, 0, 1, 0, NAN, NAN]]
    )
    assert "men count 0 or 2" in repr(retained) and "1 samples of unknown sex" in repr(retained)
    assert list(retained.statistics().loc["x", ["frequency", "hwe_p"]]) == [3 / 8, 1]


def test_counted_allele_changes_only_effect_sign(tmp_path):
    rng = np.random.default_rng(0)
    copies = rng.binomial(2, 0.4, 100)
    is_in_clique = np.arange(12) < 5
    connectomes = bn.Connectomes(
        np.triu(
            rng.normal(size=(100, 12, 12))
            - copies[:, None, None] * np.outer(is_in_clique, is_in_clique)
        )
    )
    fits = {}
    for effect_allele, other_allele, dosages in (("A", "G", copies), ("G", "A", 2 - copies)):
        variant = {
            "chromosome": "1",
            "position": 5,
            "effect_allele": effect_allele,
            "other_allele": other_allele,
        }
        write_bed(tmp_path / "snp.bed", bn.Genotypes(dosages, snps=pd.DataFrame(variant, ["rs1"])))
        fits[effect_allele] = bn.NRSS(connectomes, tmp_path / "snp.bed").fit(seed=1, quiet=True)
    assert (
        "the A allele of rs1 is associated with weaker connections in a clique of 5 nodes"
        in fits["A"].finding()
    )
    assert (
        "the G allele of rs1 is associated with stronger connections in a clique of 5 nodes"
        in fits["G"].finding()
    )
    np.testing.assert_allclose(fits["A"].effect("rs1"), -fits["G"].effect("rs1"), atol=1e-6)
    assert fits["A"].snps.p_value.item() == pytest.approx(fits["G"].snps.p_value.item(), rel=1e-3)


def test_dosage_table_treats_minus_nine_as_missing(tmp_path):
    (tmp_path / "calls.csv").write_text("participant_id,rs1,rs2\na,0,-9\nb,2,1\n")
    np.testing.assert_array_equal(
        bn.read_genotypes(tmp_path / "calls.csv").to_numpy(), [[0, NAN], [2, 1]]
    )
    with pytest.raises(bn.InputError, match="dosages from 0 to 2"):
        bn.Genotypes(np.array([[-9.0, 5], [1, 2]])).qc()


@pytest.mark.parametrize(
    ("extension", "stop"), [("pgen", 0), ("pgen", 20), ("pgen", -50), ("pvar", 2000), ("psam", 300)]
)
def test_truncated_pgen_fileset_exits_with_one_line_error(panel, plink2, tmp_path, extension, stop):
    """Run in a subprocess, because a failure inside pgenlib could crash the interpreter."""
    plink2(tmp_path, f"--bfile {panel[0] / 'panel'} --make-pgen --out set")
    path = tmp_path / f"set.{extension}"
    path.write_bytes(path.read_bytes()[:stop])
    command = [sys.executable, "-m", "bayesnet", "inspect", "set.pgen"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 2 and process.stderr.count("\n") == 1 and "set.p" in process.stderr


TRAW_HEADER = "CHR SNP (C)M POS COUNTED ALT 0_a\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.traw", TRAW_HEADER + "1 rs1 0 ten A G 1\n", "position must be an integer"),
        ("a.raw", "FID IID PAT MAT SEX PHENOTYPE rs1_HET\n0 a 0 0 1 -9 1\n", "SNP_ALLELE"),
        ("a.raw.gz", "not compressed", "cannot be read"),
        ("a.vcf", "no header\n", "cannot be read as a VCF"),
        ("a.vcf", VCF.replace("0|1\t1/1", "x\ty"), "cannot be read as a VCF"),
    ],
    ids=["position", "no dosages", "gzip", "header", "record"],
)
def test_malformed_file_raises_input_error_with_its_path(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(bn.InputError, match=f"{name}.*{message}"):
        bn.read_genotypes(tmp_path / name)
