"""What a fit stores, and the settings that decided it."""

from dataclasses import asdict, fields

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bayesnet as bn
from bayesnet.core.run import start_run
from bayesnet.nrss import config, schema
from bayesnet.nrss.inference.engine import run_inference


def test_saved_parameters_equal_the_engine_result(model, tmp_path):
    model.fit(seed=2, quiet=True).save(tmp_path / "fit.nc")
    actual = schema.read_parameters(bn.load(tmp_path / "fit.nc").idata)
    edge_data, order = model._build_edge_data()
    with start_run(2, quiet=True) as run:
        search_config = model._build_config(edge_data, run)
        result = run_inference(model.cohort, edge_data, order, search_config, None, run)
    expected = result.parameters
    assert expected.terms.snp_rows.size
    for stored, computed in ((actual, expected), (actual.terms, expected.terms)):
        for name in {field.name for field in fields(computed)} - {"terms"}:
            assert_array_equal(getattr(stored, name), getattr(computed, name), name)


@pytest.mark.parametrize("published", [False, True])
def test_fit_stores_the_search_settings_that_it_used(study, published, monkeypatch):
    thresholds = config.SearchThresholds(max_rounds=1)
    monkeypatch.setattr(config, "DEFAULT_THRESHOLDS", thresholds)
    fit = bn.NRSS(study.connectomes, study.genotypes, published=published).fit(seed=1, quiet=True)
    metadata = schema.NRSSMetadata.from_tree(fit.idata)
    assert metadata.search_settings == asdict(config.get_variant(published)) | asdict(thresholds)
    assert metadata.round_count == 1
    assert np.all(schema.read_parameters(fit.idata).subject_scale == 1) == published
