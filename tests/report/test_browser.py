"""The page in Chromium: on a desktop, on a phone, in the dark and on paper."""

import dataclasses
import re
import shutil

import pytest

from ratecheck.regression.compare import Gate
from ratecheck.report.page import page
from ratecheck.results.document import Document

CUT_LABELS = """() => [...document.querySelectorAll("svg text")].filter((text) => {
  const [a, b] = [text, text.closest("svg")].map((element) => element.getBoundingClientRect());
  return a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1 || a.bottom > b.bottom + 1;
}).map((text) => text.textContent)"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def file(browser, results, kinds, statement, command, tmp_path_factory):
    faster = dataclasses.replace(command(f"{kinds['field'].replay} --step 0.2"), id="field")
    gate = Gate([results[0], dataclasses.replace(results[1], id="gone"), faster], "base.json", "accept")
    path = tmp_path_factory.mktemp("page") / "index.html"
    path.write_text(page(Document([*results, *kinds.values(), *statement]), gate), "utf-8")
    return path


@pytest.fixture
def tab(browser, file):
    """It loads nothing else, and has no errors."""
    tab, requests, errors = browser.new_page(viewport={"width": 1280, "height": 900}), set(), []
    tab.on("request", lambda request: requests.add(request.url))
    tab.on("console", lambda message: errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.goto(file.as_uri())
    yield tab
    tab.close()
    assert (requests, errors) == ({file.as_uri()}, [])


def test_it_leads_with_what_got_worse_and_what_fails(tab):
    assert "1 got worse; 1 missing; 1 of 1 statement fails as printed" in tab.inner_text("h1")
    assert "steps ×1.94" in tab.inner_text("#worse")  # log(0.68)/log(0.82)
    tab.click("#false td:last-child a")
    assert tab.inner_text("section:target h2") == "uniform-average (corrected)"
    assert tab.url.endswith("#check-uniform-average+(corrected)")
    ids = tab.eval_on_selector_all("[id]", "found => found.map((element) => element.id)")
    links = tab.eval_on_selector_all("a", "found => found.map((link) => link.hash.slice(1))")
    assert len(set(ids)) == len(ids)
    assert set(links) <= set(ids)
    assert tab.locator("img").count() == 0


def test_each_cell_has_its_number(tab, results):
    cells = next(result.cells for result in results if result.id == "map")
    texts = tab.locator("#check-map figure").first.locator("text").all_text_contents()
    assert sum(bool(re.fullmatch(r"−?\d\.\d\d[×?]?", text)) for text in texts) == len(cells)


def test_the_filter_holds_after_back(tab):
    names = tab.locator("#findings tbody tr:visible td:first-child")
    tab.fill("#filter", "HITTING")
    assert names.all_text_contents() == tab.locator("section:visible h2").all_text_contents() == ["hitting"]
    tab.fill("#filter", "")
    tab.check("#failures")
    failures = names.all_text_contents()
    assert ("uniform-average (printed)" in failures, "rate" in failures) == (True, False)
    tab.goto("about:blank")
    tab.go_back()
    tab.wait_for_selector("#findings tr[hidden]", state="attached")
    assert (tab.is_checked("#failures"), names.all_text_contents()) == (True, failures)


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_nothing_is_cut_and_plots_take_the_colour_of_the_text(tab, width, scheme):
    tab.set_viewport_size({"width": width, "height": 700})
    tab.emulate_media(color_scheme=scheme)
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert tab.evaluate(CUT_LABELS) == []
    ink = tab.eval_on_selector("svg text", "text => getComputedStyle(text).fill")
    assert ink == {"light": "rgb(0, 0, 0)", "dark": "rgb(230, 230, 230)"}[scheme]


def test_on_paper(tab):
    tab.set_viewport_size({"width": 703, "height": 1000})  # A4 within its margins
    tab.emulate_media(media="print")
    assert tab.evaluate("document.documentElement.scrollWidth") <= 703
    folded = "details:not([open]) > :not(summary)"
    assert tab.eval_on_selector_all(folded, "all => all.length && all.every((one) => one.checkVisibility())")
    pages = len(re.findall(rb"/Type /Page\b", tab.pdf(format="A4")))
    assert 0 < pages <= tab.locator("section").count() * 2 / 3
