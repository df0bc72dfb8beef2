import csv

import pytest

from ratecheck.report import figures, summary
from ratecheck.report.plots import plots
from ratecheck.results.document import Document


def test_each_kind_gets_its_pictures(results):
    found = {result.kind: [plot.name for plot in plots(result)] for result in results}
    assert (
        found["rate"] == found["bound"] == found["hitting"] == found["versus"] == ["curve", "ratio", "slope"]
    )
    assert (found["almost_sure"][1], found["sweep"]) == ("far", ["measured", "claimed"])


@pytest.mark.parametrize(("kind", "magic"), [("pdf", b"%PDF"), ("png", b"\x89PNG"), ("svg", b"<?xml")])
def test_plots_for_a_paper(results, tmp_path, kind, magic):
    paths = figures.save_all([("../a/b", results[0], None)], tmp_path, kind)
    assert [(path.parent, path.read_bytes()[: len(magic)]) for path in paths] == [(tmp_path, magic)] * 3


def test_a_curve_as_csv(results, tmp_path):
    with figures.save_all([("a", results[0], None)], tmp_path, "csv")[0].open() as file:
        rows = [row for row in csv.DictReader(file) if row["curve"] == "measured"]
    assert [float(row["value"]) for row in rows] == results[0].curve.mean


def test_the_summary_keeps_text_as_text(results):
    rows = summary.markdown(Document(results), None).splitlines()[4:-1]
    assert len(rows) == len(results)
    assert all(row.count("|") == 5 and not set(row) & set("<*$") for row in rows)


def test_in_a_notebook(results):
    assert results[0]._repr_html_().count("<svg") == 3
