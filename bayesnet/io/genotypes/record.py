"""The result type of every genotype reader."""

from dataclasses import dataclass

import pandas as pd

VARIANT_COLUMNS = {
    "chromosome": str,
    "position": "Int64",
    "effect_allele": str,
    "other_allele": str,
}


@dataclass(frozen=True)
class GenotypeRecord[Reader]:
    """An open genotype file. `Reader` satisfies the protocol `genetics.reader.GenotypeReader`."""

    reader: Reader
    samples: pd.DataFrame  # with the column IID, and optionally FID and SEX
    variants: pd.DataFrame  # indexed by ID, with those of `VARIANT_COLUMNS` that the format stores
    allele_note: str  # states which allele is counted
