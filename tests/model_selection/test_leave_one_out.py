"""Ranking of posterior fits by `compare`."""

from dataclasses import replace

import pytest
from numpy.testing import assert_allclose

import bayesnet as bn
from tests.support.experiments import comparison
from tests.support.zoo import get_cached_fit

QUIET = {"seed": 1, "quiet": True}
TRUE_MODEL = comparison.build_ripeer_models(1)["true"]
DATA = TRUE_MODEL.data.assign(subject=lambda data: "p" + data.index.astype(str))


def fit_ripeer(data=DATA, method=None, **options):
    return replace(TRUE_MODEL, data=data, **options).fit(method, **QUIET)


def test_compare_ranks_and_pairs_subjects_by_id():
    options = {"features": list(TRUE_MODEL.network.index[:5])}
    table = bn.compare({"few": fit_ripeer(**options), "all": fit_ripeer()}).table
    assert list(table.index) == ["all", "few"] and table["weight"].sum() == pytest.approx(1)
    assert table["difference"]["few"] == pytest.approx(table["elpd"].diff()["few"])
    assert_allclose(table["dic"], -2 * table["elpd"], rtol=0.03)
    reordered = bn.compare({"few": fit_ripeer(DATA[::-1], **options), "all": fit_ripeer()}).table
    assert_allclose(reordered["difference_se"], table["difference_se"], rtol=0.02)


def test_partitions_are_compared_on_the_edges():
    model = comparison.build_blnr_models(1)["true"]
    fits = {k: replace(model, blocks=k).fit(chains=2, draws=200, **QUIET) for k in (1, 2)}
    table = bn.compare(fits).table
    assert table.index[0] == table["bic"].idxmin() == table["dic"].idxmin() == "2"


@pytest.mark.parametrize(
    ("build_other_fit", "message"),
    [
        (lambda: fit_ripeer(DATA[1:]), "different subjects: 1 .*'p0'"),
        (lambda: fit_ripeer(DATA.assign(y=2 * DATA.y)), "different outcomes"),
        (lambda: fit_ripeer(method="map"), "is a mode.*cross_validate"),
        (lambda: get_cached_fit("nrss"), "selects its SNPs.*cross_validate"),
        (lambda: TRUE_MODEL, "two or more fits"),
    ],
)
def test_compare_rejects_incompatible_fits(build_other_fit, message):
    with pytest.raises(bn.InputError, match=message):
        bn.compare({"a": fit_ripeer(), "b": build_other_fit()})


def test_leave_one_out_has_no_subject_errors():
    fit = fit_ripeer()
    with pytest.raises(bn.InputError, match="only in cross_validate"):
        bn.compare({"a": fit, "b": fit}).plot_errors()


def test_report_lists_the_cited_works(tmp_path):
    fit = fit_ripeer()
    html = bn.compare({"a": fit, "b": fit}).report(tmp_path / "report.html").read_text("utf-8")
    assert "Practical Bayesian model evaluation" in html and "Using stacking" in html


@pytest.mark.slow
def test_psis_agrees_with_refits():
    result = comparison.compare_psis_with_refits("riPEER", 100)
    assert abs(result["PSIS"] - result["refits"]) < result["SE"] / 3
