"""Export of an association scan in the GWAS summary statistics format, GWAS-SSF 1.1."""

import numpy as np
import pandas as pd

from bayesnet.errors import InputError
from bayesnet.io.atomic_write import write_atomically
from bayesnet.io.paths import PathLike

_CHROMOSOME_NUMBERS = {str(number): number for number in range(1, 23)} | {
    "X": 23,
    "XY": 23,
    "Y": 24,
    "MT": 25,
}


def build_ssf_table(snps: pd.DataFrame, chromosomes: pd.Series) -> pd.DataFrame:
    """Convert a scan to the GWAS-SSF columns, omitting variants that lack a mandatory field.

    Args:
        snps: Indexed by ID, with `position`, `effect_allele`, `other_allele`, `frequency`, `n`
            and `scan_p_value`.
        chromosomes: Normalized chromosome names, such as "1" or "X", with the index of `snps`.

    Returns:
        The rows in genomic order. An effect on a network has no single coefficient, so `beta` and
        `standard_error` are missing.
    """
    columns = {
        "chromosome": chromosomes.map(_CHROMOSOME_NUMBERS).astype("Int64"),
        "base_pair_location": snps["position"].where(snps["position"] > 0),
    }
    for name in ("effect_allele", "other_allele"):
        alleles = snps[name].fillna("").str.upper()
        columns[name] = alleles.where(alleles.str.fullmatch("[ACGT]+"))
    columns |= {"effect_allele_frequency": snps["frequency"], "p_value": snps["scan_p_value"]}
    table = pd.DataFrame(columns).dropna()
    if table.empty:
        raise InputError("No tested variant has a human chromosome, a position and two alleles.")
    table.insert(4, "beta", np.nan)
    table.insert(5, "standard_error", np.nan)
    table = table.assign(rsid=table.index.where(table.index.str.fullmatch(r"rs\d+")), n=snps["n"])
    return table.sort_values(["chromosome", "base_pair_location"], kind="stable")


def write_ssf_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write the result of `build_ssf_table` atomically, compressed if `path` ends in .gz."""
    with write_atomically(path) as temporary_path:
        table.to_csv(
            temporary_path,
            sep="\t",
            na_rep="#NA",
            float_format="%.6g",
            index=False,
            compression="gzip" if str(path).lower().endswith(".gz") else None,
            lineterminator="\n",
        )
