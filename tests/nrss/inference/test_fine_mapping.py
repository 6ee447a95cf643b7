"""Credible sets and regions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesnet.nrss.inference.fine_mapping import find_regions


def test_credible_sets_report_lead_correlations_and_purity(fit, model):
    for lead, members in fit.credible_sets.groupby("locus"):
        rows = fit.snps.index.get_indexer(members.index)
        design = model.cohort.design
        x = model.cohort.genotypes.read(rows, model.cohort.genotype_rows).T.astype(float)
        r = pd.DataFrame(x - design @ np.linalg.lstsq(design, x)[0], columns=members.index).corr()
        assert_allclose(members.r, r[lead], atol=1e-5)
        assert fit.loci.purity[lead] == pytest.approx(r.abs().min(axis=None), abs=1e-5)
        assert members.pip.sum() >= 0.95 and len(members) == fit.loci.set_size[lead]
    assert fit.nodes.edges.sum() == 2 * len(fit.edges) and fit.plot_locus().collections


def test_find_regions_names_each_region_by_its_strongest_lead():
    leads = pd.DataFrame(
        {"chromosome": ["1", "2", "1", "1", "1"], "position": [900e3, 900e3, 100e3, 500e3, 2e6]},
        list("abcde"),
    )
    assert "".join(find_regions(leads)) == "abaae"
