"""The page, its figures and the CSV files, for every model."""

import csv
import re
import shutil
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesnet as bn
from bayesnet.io.atomic_write import write_csv
from tests.support.zoo import INJECTION_LABELS, MODEL_NAMES, get_cached_fit, get_model_and_inputs


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    if not program:
        pytest.skip("needs Chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture(scope="module", params=[*MODEL_NAMES, "comparison"])
def report(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    if request.param == "comparison":
        return bn.cross_validate(
            {INJECTION_LABELS[0]: get_model_and_inputs("ripeer")[0]}, seed=1, quiet=True
        ).report(path)
    return get_cached_fit(request.param).report(path)


def test_report_opens_offline_without_errors_and_sorts_tables(browser, report):
    page = browser.new_page()
    error_events, requests = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda payload: error_events.append(payload))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("script").count() == 1 and "<script>" in page.locator("body").text_content()

    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    read_column_script = (
        "th => [...th.closest('table').tBodies[0].rows]"
        ".map(row => row.cells[th.cellIndex].dataset.number)"
    )
    column = next(
        th for th in page.locator("thead th").all() if len(set(th.evaluate(read_column_script))) > 2
    )
    for descending in (False, True):
        column.locator("button").click()
        numbers = [float(number) for number in column.evaluate(read_column_script) if number]
        assert numbers == sorted(numbers, reverse=descending)
    assert not error_events and [url for url in requests if not url.startswith("data:")] == [
        report.as_uri()
    ]


def test_report_omits_subject_ids_and_cites_used_methods(report):
    page = re.sub(r'src="data:[^"]*"', "", report.read_text())
    assert not re.search(r"sub-\w|P0\d\d\d", page) and "http:" not in page
    assert ("Hoffman and Gelman" in page) == ("NUTS" in page)
    assert "Model comparison" in page or (
        "<h2>Exclusions</h2>" in page and '<ul class="small">' in page
    )


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_labels_are_escaped_in_figures_tables_and_notebooks(name, tmp_path):
    fit = get_cached_fit(name)
    labels = []
    for path in fit.save_figures(tmp_path, "svg"):
        svg = ElementTree.parse(path)
        assert not svg.findall(".//{*}script")
        labels += [text.text for text in svg.findall(".//{*}text")]
    assert any(label.startswith("<scr") for label in filter(None, labels))

    cells = []
    for table in (table for table in fit.tables().values() if table is not None):
        write_csv(table, tmp_path / "table.csv")
        cells += [
            cell
            for row in csv.reader((tmp_path / "table.csv").read_text().splitlines())
            for cell in row
        ]
    assert "'=1+1" in cells and not any(cell.startswith(("=", "@", "+")) for cell in cells)
    assert "<script" not in fit._repr_html_() + get_model_and_inputs(name)[0]._repr_html_()
    assert "<table" in get_model_and_inputs(name)[0]._repr_html_()


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_plot_methods_draw_on_provided_axes(name):
    fit = get_cached_fit(name)
    nodes = getattr(fit, "features", None)
    nodes = (fit.nodes if name == "nrss" else fit.partition).index if nodes is None else nodes
    atlas = pd.DataFrame(
        np.random.default_rng(0).uniform(-40, 40, (len(nodes), 3)), nodes, list("xyz")
    )
    skipped = {"plot_block_selection", "plot_effect"} | (
        {"plot_predictive"} if name == "penalized-cox" else set()
    )
    arguments = {
        "plot_brain": {"atlas": atlas},
        "plot_calibration": {"data": get_model_and_inputs(name)[1][0]},
    }
    for plot in (plot for plot in dir(fit) if plot.startswith("plot_") and plot not in skipped):
        figure, ax = plt.subplots()
        assert getattr(fit, plot)(ax=ax, **arguments.get(plot, {})) is ax
        assert ax.has_data() or ax.child_axes
        plt.close(figure)
    assert not plt.get_fignums()
