import csv
import dataclasses
import shutil

import pytest

from ratecheck.regression.compare import Gate
from ratecheck.report import figures, summary
from ratecheck.report.maths import mathml
from ratecheck.report.page import page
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


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("E[gap] = O(1/sqrt(n))", "<mfrac><mn>1</mn><msqrt><mi>n</mi></msqrt></mfrac>"),
        ("a - (b - c)", "<mo>−</mo><mrow><mo>(</mo>"),
        ("(a*b)^2", "<msup><mrow><mo>(</mo>"),
        ("gap -> 0 a.s.", "<mo>→</mo><mn>0</mn></mrow><mtext>"),
    ],
)
def test_typeset_formulas(text, part):
    assert part in mathml(text)


def test_the_summary_keeps_text_as_text(results):
    rows = summary.markdown(Document(results), None).splitlines()[4:-1]
    assert len(rows) == len(results)
    assert all(row.count("|") == 5 and not set(row) & set("<*$") for row in rows)


def test_in_a_notebook(results):
    assert results[0]._repr_html_().count("<svg") == 3


def test_in_a_browser(results, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium")
    gate = Gate([results[0], dataclasses.replace(results[1], id="gone")])
    (file := tmp_path / "index.html").write_text(page(Document(results), gate), "utf-8")
    requests, errors = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        tab = browser.new_page(viewport={"width": 375, "height": 700}, color_scheme="dark")
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", errors.append)
        tab.on("pageerror", errors.append)
        tab.goto(file.as_uri())
        names = tab.locator("#findings tbody tr:visible td:first-child")
        assert names.all_text_contents()[:3] == ["overflow", "map", results[-1].id]
        assert tab.evaluate("document.documentElement.scrollWidth") <= 375
        ids = tab.eval_on_selector_all("[id]", "found => found.map((element) => element.id)")
        assert len(set(ids)) == len(ids)
        assert tab.locator("img").count() == 0
        tab.fill("#filter", "HITTING")
        assert (
            names.all_text_contents() == tab.locator("section:visible h2").all_text_contents() == ["hitting"]
        )
        tab.fill("#filter", "")
        tab.check("#failures")
        assert names.count() == 3
    assert (requests, errors) == ([file.as_uri()], [])
