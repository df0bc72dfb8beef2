"""The gate in a user's project: it never passes by comparing nothing, and what it prints can be run."""

import html
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ratecheck.cli.app import app

FILE = 'claim = "E[gap] = O(0.99^n)"\nloss = "x^2/2"\nnoise = "none"\nstep = {}\n'
TEST = """
import pytest
from ratecheck import Experiment

@pytest.mark.parametrize("h", [0.5])
def test_mine(ratecheck, h):
    ratecheck("E[gap] = O(1)", Experiment(loss="x^2/2", step=h, noise="none"))
    ratecheck("E[gap] = O(1/n)", Experiment(loss="x^2/2", step=h, noise="none"))

def test_other():
    assert 1 + 1 == 2
"""
GATE = "pytest --rate-engine cpu --rate-baseline base.json"
QUICK = "--capture=no --assert=plain -p no:unraisableexception"
ALL = ["claims/a", "claims/b", "test_own.py::test_mine[0.5]", "test_own.py::test_mine[0.5] #2"]


def run(line):
    """In this process, which is many times as quick."""
    program, *words = shlex.split(line)
    if program == "ratecheck":
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        return done.exit_code, done.output
    with pytest.MonkeyPatch.context() as patch, open(".output", "w+", encoding="utf-8") as output:
        patch.setattr(sys, "stdout", output)
        patch.setattr(sys, "dont_write_bytecode", True)
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        patch.setenv("PYTEST_ADDOPTS", f"-p pytest_ratecheck --import-mode=importlib {QUICK}")
        patch.delenv("GITHUB_STEP_SUMMARY", raising=False)
        status = pytest.main(words)
        sys.modules.pop("test_own", None)
        output.seek(0)
        return status, output.read()


def edit(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def entries(name="base.json"):
    return {entry["id"]: entry for entry in json.loads(Path(name).read_text())["results"]}


def remedy(output):
    return re.search(r"To accept the change: (.*)", output)[1]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    (folder / "claims").mkdir()
    files = {"pyproject.toml": "", "test_own.py": TEST, "claims/a.claim.toml": FILE.format(0.5)}
    for name, text in {**files, "claims/b.claim.toml": FILE.format(0.4)}.items():
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert (run(f"{GATE} --rate-update")[0], list(entries())) == (0, ALL)
    return folder


@pytest.fixture(autouse=True)
def project(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "project"))


SKIP = "@pytest.mark.skip\n@pytest.mark.param"
LOSSES = {
    "renamed file": lambda: Path("claims/a.claim.toml").rename("claims/c.claim.toml"),
    "renamed test": lambda: edit("test_own.py", "test_mine", "test_yours"),
    "changed parameter": lambda: edit("test_own.py", "[0.5]", "[0.1]"),
    "skipped test": lambda: edit("test_own.py", "@pytest.mark.param", SKIP),
    "skipped module": lambda: edit(
        "test_own.py", "import pytest", "import pytest\npytest.importorskip('no')"
    ),
    "dropped call": lambda: edit("test_own.py", 'ratecheck("E[gap] = O(1/n)"', '("E[gap] = O(1/n)"'),
    "dropped fixture": lambda: edit("test_own.py", "mine(ratecheck, h)", "mine(h, ratecheck=print)"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_an_entry_that_is_no_longer_produced_fails_until_it_is_accepted(loss):
    LOSSES[loss]()
    status, output = run(line := f"{GATE} claims test_own.py -m theorem")
    assert (status, "\nmissing " in output) == (1, True)
    assert [run(remedy(output))[0], run(line)[0]] == [0, 0]


@pytest.mark.parametrize(
    "selection",
    [
        "-k mine",
        "-k other",
        "claims",
        "claims/a.claim.toml",
        "test_own.py::test_other",
        "--deselect test_own.py::test_mine",
        "--ignore claims",
        "--ignore-glob '*/b.*'",
        "--collect-only",
    ],
)
def test_a_deliberate_selection_passes_and_drops_nothing(selection):
    assert [run(f"{GATE} {selection} {more}")[0] for more in ("", "--rate-update")] == [0, 0]
    assert list(entries()) == ALL


def test_the_workers_of_xdist_tell_what_was_deselected():
    pytest.importorskip("xdist")
    Path("claims/b.claim.toml").unlink()
    words = [sys.executable, "-m", *GATE.split(), "-n", "1", "--deselect", "test_own.py::test_mine"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, "1 missing, 1 unchanged, 2 not run" in done.stdout) == (1, True)


def test_a_run_that_compares_nothing_fails():
    Path("test_plain.py").write_text("def test(): assert 1")
    Path("c.claim.toml").write_text(FILE.format(0.5))
    for path in ("test_plain.py", "c.claim.toml"):
        status, output = run(f"{GATE} {path}")
        assert (status, "nothing was compared" in output) == (1, True)


def test_a_new_root_still_gates():
    Path("claims/pytest.ini").write_text("[pytest]")
    assert run(f"{GATE} claims")[0] == 0
    edit("claims/a.claim.toml", "0.5", "0.3")
    assert "regression  a: " in run(f"{GATE} claims")[1]


def test_a_comparison_that_is_too_weak_fails():
    Path("claims/a.claim.toml").write_text(FILE.format('"h"\nvary = {h = [0.5, 0.6]}'))
    assert run(f"{GATE} claims --rate-update")[0] == 0
    edit("claims/a.claim.toml", "[0.5, 0.6]", "[0.1, 0.2]")
    status, output = run(f"{GATE} claims")
    assert (status, "too weak    claims/a" in output) == (1, True)
    assert [run(remedy(output))[0], run(f"{GATE} claims")[0]] == [0, 0]


def test_an_update_never_records_a_check_that_fails():
    before = Path("base.json").read_text()
    edit("claims/a.claim.toml", "0.5", "0.001")
    Path("claims/c.claim.toml").write_text(FILE.format(0.001))
    edit("test_own.py", 'step=h, noise="none"))', 'step=h/2, noise="none")); assert h > 1')
    assert run(f"{GATE} --rate-update --rate-report out")[0] == 1
    run("ratecheck check claims/a.claim.toml claims/c.claim.toml --out new.json")
    status, output = run("ratecheck compare base.json new.json --partial --update")
    assert (status, output.count("not recorded"), Path("base.json").read_text()) == (1, 2, before)
    assert "To accept" not in run("ratecheck compare base.json new.json --partial")[1]


def test_the_command_and_pytest_give_a_file_the_same_id(monkeypatch):
    monkeypatch.chdir("claims")
    run("ratecheck check a.claim.toml --out new.json")
    assert list(entries("new.json")) == ["claims/a"]
    assert run("ratecheck compare ../base.json new.json --partial")[0] == 0
    status, output = run("ratecheck compare ../base.json new.json")
    assert [status, run(remedy(output))[0], list(entries("../base.json"))] == [1, 0, ["claims/a"]]


def test_a_baseline_with_the_bare_names_of_0_1_0_still_matches():
    edit("base.json", '"id": "claims/', '"id": "')
    assert run(GATE)[0] == 0
    run("ratecheck check claims/a.claim.toml --step 0.3 --out new.json")
    assert "regression  claims/a" in run("ratecheck compare base.json new.json --partial")[1]


def test_the_file_of_a_run_that_was_cut_short_never_passes():
    Path("test_z.py").write_text("def test(): raise KeyboardInterrupt")
    run(f"{GATE} --rate-report out")
    assert list(entries("out/results.json")) == ALL
    status, output = run("ratecheck compare base.json out/results.json --partial")
    assert (status, "did not finish" in output) == (1, True)
    assert run("ratecheck compare base.json out/results.json --update")[0] == 2


@pytest.mark.parametrize(
    "lines",
    [
        [f"{GATE} --rate-report ."],
        ["pytest --rate-report .", "ratecheck compare base.json results.json -o index.html"],
        [
            "ratecheck check claims/a.claim.toml --out results.json",
            "ratecheck report results.json --baseline base.json --partial -o index.html",
        ],
    ],
)
def test_a_regression_on_the_page_has_its_size_and_a_command_that_shows_it_again(lines):
    edit("claims/a.claim.toml", "0.5", "0.01")
    edit("test_own.py", "step=h,", "step=h/50,")
    for line in lines:
        run(line)
    page = html.unescape(Path("index.html").read_text("utf-8"))
    assert "steps ×69" in page.partition('id="worse"')[2].partition("</table>")[0]
    sections = [part for part in page.split("<section")[1:] if ">regression<" in part]
    assert sections
    for section in sections:
        status, output = run(re.search(r'replays it">(.*?)</pre>', section)[1])
        assert (status, re.search(r">regression</span>: (.*?)\.</p>", section)[1] in output) == (1, True)
