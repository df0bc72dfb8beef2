import json
from pathlib import Path

import pytest

from ratecheck import InputError
from ratecheck.regression.compare import Gate
from ratecheck.report.page import page
from ratecheck.results import document

FIRST = Path(__file__).with_name("schema-1.json")


def test_results_come_back_as_they_were_saved(results, tmp_path):
    recorder = document.Recorder(tmp_path / "r.json")
    for result in results:
        recorder.add(result)
    loaded = document.load(tmp_path / "r.json")
    assert loaded.results == results
    assert {"python", "ratecheck", "numpy", "system"} <= set(loaded.environment)


def test_a_file_of_the_first_format_opens_whole():
    loaded, saved = document.load(FIRST), json.loads(FIRST.read_text("utf-8"))["results"]
    assert [document.as_dict(result) for result in loaded.results] == saved
    assert {found.change for found in Gate(loaded.results).all(loaded.results)} == {"unchanged"}
    assert page(loaded).count("<section") == len(saved)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:2000], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[]", "not a file of results"),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "upgrade ratecheck"),
        (lambda text: text.replace('"supported"', '"proved"'), r"damaged .*results\[0\].verdict"),
        (lambda text: text.replace('"n": [1, ', '"n": ['), "is not whole"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, damage, cause):
    (tmp_path / "r.json").write_text(damage(FIRST.read_text("utf-8")), "utf-8")
    with pytest.raises(InputError, match=cause):
        document.load(tmp_path / "r.json")
