"""No output replaces a file of another kind, and no failure looks like a verdict."""

import os
import stat
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from ratecheck.cli import commands
from ratecheck.cli.app import app

CLAIM = 'claim = "E[gap] = O(1/n)"\nloss = "least_squares"\ndata = "my-curve.csv"\nstep = "2/(n + 9)"\n'
CHECK = [sys.executable, "-m", "ratecheck", "check", "E[gap] = O(1/n)", "--loss", "x^2/2", "--step", "1/n"]


def ratecheck(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.toml").write_text(CLAIM)
    (tmp_path / "my-curve.csv").write_text("u,y\n1,2\n2,1\n")
    (tmp_path / "other.json").write_text('{"schema": 1, "users": []}')
    (tmp_path / "newer.json").write_text('{"schema": 12, "environment": {}, "results": []}')
    (tmp_path / "index.html").write_text("<!DOCTYPE html><title>Home</title>")
    (tmp_path / "link.json").symlink_to("my.toml")
    assert ratecheck("check my.toml --out r.json").exit_code == 0
    return tmp_path


@pytest.mark.parametrize(
    "line",
    [
        *(f"check my.toml --out {name}" for name in ("my.toml", "my-curve.csv", "link.json")),
        *(f"check my.toml --out {name}" for name in ("other.json", "newer.json")),
        *(f"report r.json -o {name}" for name in ("my.toml", "r.json", "index.html")),
        "compare r.json r.json -o my-curve.csv",
        "compare my.toml r.json --update",
        "report r.json --figures . --format csv",
    ],
)
def test_an_output_never_replaces_a_file_of_another_kind(folder, line):
    inputs = {path: path.read_bytes() for path in folder.iterdir()}
    assert ratecheck(line).exit_code == 2
    assert {path: path.read_bytes() for path in inputs} == inputs


@pytest.mark.parametrize(
    "line",
    [
        "check my.toml --out r.json",
        "report r.json -o out/page.html",
        *(f"report r.json --figures out --format {kind}" for kind in ("pdf", "svg", "png", "csv")),
    ],
)
def test_an_output_replaces_its_own_kind_and_keeps_the_mode(folder, line):
    assert ratecheck(line).exit_code == 0
    outputs = [folder / "r.json", *folder.glob("out/*")]
    for path in outputs:
        path.chmod(0o600)
    assert ratecheck(line).exit_code == 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in outputs} == {0o600}


@pytest.mark.parametrize("error", [KeyError("two\nlines"), MemoryError(), SystemExit(1)])
def test_a_crash_has_its_own_status_and_a_traceback_only_on_request(monkeypatch, error):
    def crash(options):
        raise error

    monkeypatch.setitem(commands.COMMANDS, "check", crash)
    done = ratecheck("check")
    assert (done.exit_code, len(done.stderr.splitlines())) == (4, 1)
    monkeypatch.setenv("RATECHECK_TRACEBACK", "1")
    assert "in crash" in ratecheck("check").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("more", [[], ["--json"], ["--help"]])
@pytest.mark.parametrize("output", ["full", "broken", "closed"])
def test_output_that_cannot_be_written_is_a_failure(tmp_path, output, more):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "wb") as full, open(writer, "wb") as broken:
        done = subprocess.run(
            [*CHECK, "--out", tmp_path / "r.json", *more],
            stdout=full if output == "full" else broken,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: output == "closed" and os.close(1),
            text=True,
        )
    assert (done.returncode, len(done.stderr.splitlines())) == (4, 1), done.stderr
    assert "standard output" in done.stderr
    assert (tmp_path / "r.json").exists() == (output != "closed" and more != ["--help"])
