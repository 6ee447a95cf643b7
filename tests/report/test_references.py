"""Citation by key."""

import pickle

import pandas as pd

from bayesnet.report.content import ReportContent
from bayesnet.report.html import write_report
from bayesnet.report.references import Reference, add_citations, join_sentences, list_references


def render_methods(methods, path):
    content = ReportContent(
        title="Title",
        finding="Finding.",
        checks=[],
        failure_label=None,
        figures=[],
        tables={"results": pd.DataFrame({"estimate": [1.0]})},
        description={},
        methods=methods,
        footer="Footer.",
    )
    return write_report(content, path).read_text()


def test_references_are_listed_once_in_order_of_first_citation():
    simes, shaby = Reference.SIMES_1986, Reference.SHABY_2014
    text = join_sentences(
        [add_citations("One.", simes), "", "Two.", add_citations("Three.", shaby, simes)]
    )
    assert text == "One. Two. Three."
    assert list_references(pickle.loads(pickle.dumps(text))) == [simes.value, shaby.value]


def test_report_lists_cited_works_and_does_not_search_text(tmp_path):
    text = "The outcome <SMOKING> was regressed on NUTS."
    page = render_methods(text, tmp_path / "plain.html")
    assert "The outcome &lt;SMOKING&gt; was regressed on NUTS." in page
    assert "Manichaikul" not in page and "Hoffman" not in page

    page = render_methods(add_citations(text, Reference.SHABY_2014), tmp_path / "cited.html")
    assert "&lt;SMOKING&gt;" in page and Reference.SHABY_2014.value in page
