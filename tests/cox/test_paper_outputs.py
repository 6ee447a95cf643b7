"""The tables and figures of the Cox papers, against direct calculations."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest

import bayesnet as bn
from tests.support import cox_studies as cox
from tests.support.figures import get_texts

pytestmark = pytest.mark.usefixtures("close_figures")


@pytest.fixture(scope="module")
def penalized_fit():
    model = bn.PenalizedCox(
        cox.make_study(200, 0),
        **cox.BASE_OPTIONS,
        strength=0.01,
        alpha=0.5,
        bandwidth=0.6,
        trim=False,
        bootstrap=0,
    )
    return model.fit(seed=1, quiet=True)


def test_concordance_by_stage_matches_pair_counts(penalized_fit):
    data = cox.make_study(90, 1)
    table = penalized_fit.concordance_by_stage(data, [0.4, 2])
    data = data.assign(eta=penalized_fit.predict(data).to_numpy())
    for row, stage_data in zip(
        table.itertuples(), (data[data.w <= 0.4], data[data.w > 0.4]), strict=False
    ):
        is_concordant = [
            a.eta > b.eta
            for a, b in product(list(stage_data.itertuples()), repeat=2)
            if a.event and (a.time < b.time or (a.time == b.time and not b.event))
        ]
        assert row[1:] == pytest.approx(
            (len(stage_data), stage_data.event.sum(), np.mean(is_concordant))
        )
    assert table["people"].iloc[2] == 0 and np.isnan(table["concordance"].iloc[2])
    assert penalized_fit.concordance_by_stage(cox.make_study(200, 0))["people"].tolist() == [
        67,
        66,
        67,
    ]
    with pytest.raises(bn.InputError, match="no index"):
        bn.load(Path(__file__).parents[1] / "saved/v1/penalized-cox.nc").concordance_by_stage(data)


def test_effect_and_enrichment_plots_match_tables(penalized_fit):
    pair = ["z001", "z004"]
    ax = penalized_fit.plot_effect(pair)
    assert get_texts(ax.get_legend().texts) == pair
    study = cox.make_study(200, 0)
    for line, name in zip(ax.lines[1:], pair, strict=True):
        stage, plotted = line.get_xydata()[-1]
        per_sd = penalized_fit.coefficients(stage)["estimate"][name] * study[name].std(ddof=0)
        assert plotted == pytest.approx(per_sd) and plotted != 0
    early = cox.make_study(90, 1).query("w < 0.3")
    sizes = penalized_fit.plot_enrichment(data=early).lines[0].get_ydata()
    assert (
        sizes[0]
        == penalized_fit.enrichment(early)["everyone"][0.5]
        > penalized_fit.enrichment()["everyone"][0.5]
    )
