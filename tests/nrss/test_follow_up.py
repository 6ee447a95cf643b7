"""Follow-up analyses of a fit: annotation, summary statistics and their commands."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesnet as bn
from bayesnet.cli.main import main
from bayesnet.data.annotations import load_genes
from bayesnet.data.atlas import classify_node_anatomy
from bayesnet.genetics import annotation
from tests.support.nrss_studies import write_files


def test_read_genes_agrees_across_formats(tmp_path):
    (tmp_path / "g.bed").write_text(
        "track name=genes\nchr1\t99\t200\tAAA\t0\t+\nchrX\t9\t20\tB\t0\t-\n"
    )
    (tmp_path / "glist").write_text("1 100 200 AAA\n23 10 20 B\n")
    (tmp_path / "g.gff3").write_text(
        "##gff-version 3\n1\t.\tgene\t100\t200\t.\t+\t.\tID=gene:E1;Name=AAA\n"
        "1\t.\tmRNA\t100\t150\t.\t+\t.\tID=t;Parent=gene\nX\t.\tgene\t10\t20\t.\t-\t.\tID=E2;Name=B\n"
    )
    with gzip.open(tmp_path / "g.gtf.gz", "wt") as file:
        file.write('chr1\t.\tgene\t100\t200\t.\t+\t.\tgene_id "E1"; gene_name "AAA";\n')
        file.write('chrX\t.\tgene\t10\t20\t.\t-\t.\tgene_id "E2"; gene_name "B";\n')
    for path in tmp_path.iterdir():
        assert bn.read_genes(path).iloc[:, :4].to_numpy().tolist() == [
            ["1", 100, 200, "AAA"],
            ["X", 10, 20, "B"],
        ]
    (tmp_path / "bad").write_text("1 100 200 AAA\n1 oops 20 B\n")
    with pytest.raises(bn.InputError, match="line 2"):
        bn.read_genes(tmp_path / "bad")


def test_pathway_p_value_uses_every_circular_shift():
    rng = np.random.default_rng(0)
    snps = pd.DataFrame(
        {
            "chromosome": np.repeat(["1", "2"], 100),
            "position": np.tile(np.arange(100) * 1000, 2),
            "p_value": 0.5,
        }
    )
    snps["selected"] = snps.index.isin([10, 11, 40, 150])
    rows = [
        ("1", 9500, 10_500, "A"),
        ("1", 39_000, 41_000, "B"),
        ("2", 50_000, 50_001, "C"),
        ("2", 0, 99_000, "LONG"),
    ]
    genes = load_genes(pd.DataFrame(rows, columns=["chromosome", "start", "end", "gene"]))
    sets = {"short": ["a", "B", "C", "unknown"], "long": ["LONG"]}
    table = annotation.compute_pathway_enrichment(snps.iloc[rng.permutation(200)], genes, sets, 500)
    is_near_gene = np.isin(range(200), [9, 10, 11, 39, 40, 41, 150])
    expected_p_value = np.mean(
        [is_near_gene[np.roll(snps.selected, k)].sum() >= 4 for k in range(200)]
    )
    assert table.loc["short", ["size", "loci", "p_value", "genes"]].tolist() == [
        3,
        4,
        expected_p_value,
        "A, B, C",
    ]
    assert table.expected["long"] == 2 and table.p_value["long"] > 0.5


def test_loci_are_annotated_with_genes_and_eqtls(fit):
    lead = fit.loci.index[0]
    chromosome, position = fit.loci.iloc[0][["chromosome", "position"]]
    genes = pd.DataFrame(
        {
            "chromosome": f"chr{chromosome}",
            "start": position + np.array([30, 200_000]),
            "gene": ["NEAR", "FAR"],
        }
    ).eval("end = start + 1000")
    assert fit.genes(genes).loc[lead].tolist() == ["NEAR", 30, "NEAR"]
    names = [lead, f"chr{chromosome}_{position}_A_G_b37", lead, "elsewhere"]
    table = pd.DataFrame(
        {
            "SNP": names,
            "Gene": ["NEAR", "NEAR", "FAR", "NEAR"],
            "tissue": list("abaa"),
            "pval": [1e-3, 0.3, 1e-9, 1e-9],
        }
    )
    (row,) = fit.eqtls(table, genes).itertuples()
    combined = stats.cauchy.sf(stats.cauchy.isf([1e-3, 0.3]).mean())
    assert (row.gene, row.tissues, row.best_tissue) == ("NEAR", 2, "a")
    assert row.p_value == pytest.approx(combined)
    assert fit.eqtls(table[3:], genes).empty


def test_edge_categories_are_counted_by_anatomy():
    nodes = pd.Index(["ctx-lh-parahippocampal", "Left-Hippocampus", "R_insula", "Brain-Stem"])
    table = annotation.count_edge_categories(
        classify_node_anatomy(nodes, None), np.array([1, 2, 4, 8, 16, 32]), np.ones(6, bool)
    )
    assert table.changes.tolist() == [2 + 8, 1 + 4 + 32, 16]
    with pytest.raises(bn.InputError, match="no hemisphere"):
        classify_node_anatomy(pd.Index(["0", "1"]), None)


def test_summary_statistics_have_gwas_ssf_columns(fit, tmp_path):
    fit.write_summary_statistics(tmp_path / "scan.tsv.gz")
    table = pd.read_csv(tmp_path / "scan.tsv.gz", sep="\t", keep_default_na=False)
    assert " ".join(table.columns[:8]) == (
        "chromosome base_pair_location effect_allele other_allele beta standard_error "
        "effect_allele_frequency p_value"
    )
    assert (table.beta == "#NA").all() and table.chromosome.is_monotonic_increasing
    assert_allclose(table.p_value, fit.snps.scan_p_value.dropna(), rtol=1e-5)


def test_annotate_and_replicate_commands_write_their_tables(
    study, fit, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write_files(study, tmp_path)
    fit.save("run/fit.nc")
    (tmp_path / "genes.txt").write_text(f"{fit.loci.chromosome.iloc[0]} 1 999999999 =1+1\n")
    (tmp_path / "sets.gmt").write_text("set\t\t=1+1\n")
    annotate = (
        "annotate run --genes genes.txt --pathways sets.gmt --edge-shares --summary-statistics"
    )
    assert main(annotate.split()) == 0 and main(annotate.split()) == 2
    assert pd.read_csv("run/locus_genes.csv").gene[0] == "'=1+1"
    replicate = "replicate run/fit.nc --connectomes scans.npz --genotypes cohort.bed"
    assert main(replicate.split()) == 2 and "need a table" in capsys.readouterr().err
    assert main([*replicate.split(), "--data", "people.csv"]) == 0
    assert pd.read_csv("run/replication.csv").replicated.any()
