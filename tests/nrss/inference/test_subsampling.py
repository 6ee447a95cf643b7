"""Fits to subsamples of the subjects."""

import numpy as np

from bayesnet.core.run import start_run
from bayesnet.nrss.inference.selection.forward import run_selection
from tests.support.nrss_studies import (
    build_strong_model,
)


def test_null_snps_that_correlate_with_a_noise_factor_are_not_loci():
    with start_run(1, workers=1) as run:
        subsampler = build_strong_model()._build_subsampler(None, run)
        half = subsampler.draw_splits((0.5, 0.25, 0.25), run.make_rng(200))[0]
        active_set = run_selection(
            subsampler.build_edge_data(half)[0], subsampler.config, run
        ).estimate.active_set
    assert list(active_set.loci.snps) == [41, 153, 328]


def test_draw_splits_never_divides_a_family():
    with start_run(1, workers=1) as run:
        subsampler = build_strong_model(relatives=list(np.arange(240) // 3 + 1))._build_subsampler(
            None, run
        )
    splits = subsampler.draw_splits([0.5, 0.25, 0.25], np.random.default_rng(0))
    assert [len(split.ids) for split in splits] == [120, 60, 60]
    assert all((np.bincount(split.families) == 3).all() for split in splits)
