"""Each kind of claim has its pictures, its words, its comparison and its replay."""

import dataclasses

import numpy as np
import pytest

from ratecheck.regression import baseline
from ratecheck.regression.compare import Gate
from ratecheck.report import figures, numbers, wording
from ratecheck.report.plots import Line, Plot, claimed_curve, plots
from ratecheck.results import document

SHOWN = {
    "lower": ("curve ratio slope", "lower bound / 1.11 times it"),
    "limit": ("curve ratio", "tends to 0.1111 / 0.1111 at the end"),
    "law": ("quantiles curve ratio", "normal, spread 2 / spread "),
    "pathwise": ("curve far slope", "ratio tends to 0 / mean as n^-0."),
    "order": ("curve ratio", "h^1.00 / h^"),
    "window": ("curve ratio slope", "n^-0.50 / n^-0.5"),
    "class": ("curve ratio slope", "bound / 1"),
    "field": ("curve ratio slope", "geometric / "),
    "proximal": ("curve ratio slope", "geometric / "),
}
WORSE = {
    "lower": "--noise 'gaussian(1.1)'",
    "limit": "--noise 'gaussian(1.1)'",
    "law": "--noise 'uniform(7)'",
    "pathwise": "--noise 'gaussian(1.1)'",
    "order": "--noise 'gaussian(1.1)'",
    "window": "--noise 'gaussian(1.1)'",
    "field": "--step 0.08",
    "proximal": "--step 0.08",
}


@pytest.mark.parametrize("name", SHOWN)
def test_pictures_and_words(kinds, name):
    assert " ".join(plot.name for plot in plots(kinds[name]) if plot.is_a_picture) == SHOWN[name][0]
    assert wording.against(kinds[name]).startswith(SHOWN[name][1])


def test_every_replay_gives_what_the_page_says(kinds, statement, command):
    for result in (*kinds.values(), statement[0]):
        assert dataclasses.replace(command(result.replay), id=result.id) == result


def test_a_counterexample_is_refuted_as_a_file(kinds, statement, command, tmp_path):
    for result in (kinds["class"], statement[0]):
        (file := tmp_path / "found.claim.toml").write_text(result.claim_file, "utf-8")
        assert command(f"check {file.as_posix()}").verdict == "refuted"


@pytest.mark.parametrize("name", WORSE)
def test_against_a_baseline_on_a_fresh_seed(kinds, command, tmp_path, seed, name):
    baseline.update(path := tmp_path / "base.json", Gate([]), [kinds[name]], {})
    gate, line = Gate(document.load(path).results), f"{kinds[name].replay} --seed {seed + 1}"
    found = [gate.one(name, command(f"{line} {more}")) for more in ("", WORSE[name])]
    assert [one.change for one in found] == ["unchanged", "regression"], [one.reason for one in found]


def test_a_class_is_compared_member_by_member(kinds, command):
    gate, slower = Gate([old := kinds["class"]]), command(f"{kinds['class'].replay} --step 0.6/L")
    assert [gate.one("class", one).change for one in (old, slower)] == ["unchanged", "regression"]
    assert "a quadratic: L = " in gate.one("class", slower).reason


@pytest.mark.parametrize("name", ["field", "proximal"])
def test_a_geometric_rate_that_holds_lies_under_its_claim(kinds, name):
    ratio = next(plot for plot in plots(kinds[name]) if plot.name == "ratio")
    assert np.nanmax(ratio.lines[0].y) == pytest.approx(1)


def test_a_law_shows_each_quantile_beside_the_claimed_one(kinds):
    rows = dict(numbers.tables(plots(kinds["law"])[:1])[0].rows)
    claimed = [float(row[-1]) for name, row in rows.items() if ": claimed" in name]
    assert claimed == pytest.approx([-3.92, -1.989, 0, 1.989, 3.92], abs=1e-3)


def test_a_refuted_rate_lies_over_its_claim(kinds):
    assert np.nanmin(np.array(kinds["refuted"].curve.mean) / claimed_curve(kinds["refuted"])) > 1 - 1e-9


def test_a_thinned_baseline_of_the_same_run_shows_no_swings(kinds, tmp_path):
    baseline.update(path := tmp_path / "base.json", Gate([]), [new := kinds["field"]], {})
    change = next(plot for plot in plots(new, document.load(path).results[0]) if plot.name == "change")
    assert change.lines[0].y[np.isfinite(change.lines[0].y)] == pytest.approx(1, abs=1e-3)


def test_a_log_spaced_range_gets_a_log_axis(kinds):
    assert not plots(kinds["range"])[0].linear_x


def test_ticks_keep_their_leading_digits_and_one_dot_is_no_picture():
    x = np.array([1.0, 10, 100])
    picture = figures.inline(Plot("curve", "A", "n", [Line("a", x, 123_456 + 100 * x)], False))
    assert ">130000<" in picture
    assert not Plot("a", "A", "n", [Line("a", x[:1], x[:1])]).is_a_picture
