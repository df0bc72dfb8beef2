"""The plugin, in a user's project."""

import json
from xml.etree import ElementTree

import pytest

FILE = 'claim = "E[gap] = O(n^-0.4)"\nloss = "x^2/2"\nstep = "1/sqrt(n)"\nnoise = "gaussian({})"\n'
TEST = """
from ratecheck import Experiment

def test_mine(ratecheck):
    result = ratecheck("E[gap] = O(1/n)", Experiment(loss="x^2/2", step="{}/n"))
    assert result.exponent.high < 0
"""
GATE = ["-m", "theorem", "--rate-engine", "cpu", "--rate-report", "out", "--rate-baseline", "base.json"]


def project(pytester, noise=1, scale=1):
    (pytester.path / "claims").mkdir(exist_ok=True)
    (pytester.path / "claims/root.claim.toml").write_text(FILE.format(noise))
    pytester.makepyfile(test_own=TEST.format(scale))


def test_from_nothing_to_a_failed_build(pytester, monkeypatch, seed):
    project(pytester)
    pytester.runpytest_subprocess(*GATE).stderr.fnmatch_lines(["*no baseline*--rate-update"])
    pytester.runpytest_subprocess(*GATE, "--rate-update").assert_outcomes(passed=2)
    before = (pytester.path / "base.json").read_text()
    project(pytester, noise=1.1)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(pytester.path / "summary.md"))
    done = pytester.runpytest_subprocess(
        *GATE, "-n", "2", "--rate-seed", str(seed + 1), "--junitxml", "junit.xml"
    )
    done.assert_outcomes(passed=1, failed=1)
    done.stdout.fnmatch_lines(
        ["regression: *times the baseline's", "*gaussian(1) → gaussian(1.1)", "1 regression, 1 unchanged"]
    )
    saved = json.loads((pytester.path / "out/results.json").read_text())["results"]
    assert {(result["id"], result["seed"]) for result in saved} == {
        ("claims/root", seed + 1),
        ("test_own.py::test_mine", seed + 1),
    }
    assert "New over baseline" in (pytester.path / "out/index.html").read_text("utf-8")
    assert "1 of 2 checks failed; 1 got worse" in (pytester.path / "summary.md").read_text("utf-8")
    slopes = ElementTree.parse(pytester.path / "junit.xml").findall(".//property[@name='exponent']")
    assert sorted(float(slope.get("value")) for slope in slopes) == pytest.approx([-1, -0.5], abs=0.06)
    assert (pytester.path / "base.json").read_text() == before


def test_false_undecided_and_bad_claims_fail_and_an_interrupt_keeps_them(pytester):
    project(pytester, noise=-1e400, scale=0.3)
    pytester.makefile(
        ".claim.toml", undecided=FILE.format(1).replace("1/sqrt", "100/sqrt"), none=FILE.format(1)[29:]
    )
    pytester.makepyfile(z_test="def test(): raise KeyboardInterrupt")
    done = pytester.runpytest_subprocess("--rate-report", "out")
    done.assert_outcomes(failed=4)
    for line in (
        "*unknown name 'inf'*",
        "a test needs a claim*",
        "*start with smaller steps*",
        "*: refuted*",
    ):
        done.stdout.fnmatch_lines([line])
    saved = json.loads((pytester.path / "out/results.json").read_text())["results"]
    assert [result["verdict"] for result in saved] == ["refuted", "inconclusive"]


def test_the_report_does_not_replace_a_page_of_the_project(pytester):
    project(pytester)
    page = pytester.makefile(".html", index="<h1>Home</h1>")
    pytester.runpytest_subprocess("--rate-report", ".").stderr.fnmatch_lines(["*is not a ratecheck report*"])
    assert page.read_text() == "<h1>Home</h1>"


def test_a_baseline_outside_the_project_still_gates(pytester, tmp_path):
    baseline = ["--rate-baseline", str(tmp_path / "base.json")]
    project(pytester)
    pytester.runpytest_subprocess(*baseline, "--rate-update").assert_outcomes(passed=2)
    project(pytester, noise=2, scale=3)
    pytester.runpytest_subprocess(*baseline).assert_outcomes(failed=2)
