"""Each page's blocks run in order, in a folder of their own.

A block whose first line is a comment with a file's name is saved as that file. A command, or a claim, that
should not give exit status 0 says so in a comment. A block marked `text` is output, or needs a fresh machine.
A command on a file that imports an optional package runs only where that is installed.
"""

import importlib.util
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ratecheck.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ABSENT = [name for name in ("optax",) if not importlib.util.find_spec(name)]


def lacks_a_package(line):
    files = [Path(name) for name in re.findall(r"\w+\.py", line) if Path(name).exists()]
    return any(f"import {name}" in file.read_text("utf-8") for file in files for name in ABSENT)


def command(line):
    words, status = shlex.split(line, comments=True), re.search(r"# exit (\d)", line)
    if words[0] == "ratecheck":
        done = CliRunner().invoke(app, words[1:], catch_exceptions=False)
        found, output = done.exit_code, done.output
    else:
        done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)
        found, output = done.returncode, done.stdout + done.stderr
    assert found == (int(status[1]) if status else 0), f"{line}\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles], (
                target,
                anchor,
            )
    if "import torch" in text or "ratecheck experiment" in text:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    for language, code in re.findall(r"```(sh|toml|python|yaml)\n(.*?)```", text, re.S):
        if language == "yaml":
            command(re.search(r"run: (pytest .*)", code)[1])
        elif name := re.match(r"# ([\w/.]+\.(?:py|toml|csv))\n", code):
            Path(name[1]).parent.mkdir(exist_ok=True)
            Path(name[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(code, {})
        elif language == "toml":
            Path("page.toml").write_text(code, "utf-8")
            command("ratecheck check page.toml" + " # exit 1" * code.startswith("# Refuted"))
        else:
            for line in code.replace("\\\n", "").splitlines():
                if not lacks_a_package(line):
                    command(line)


def test_the_readme_and_the_catalogues_page_say_what_the_baseline_does():
    generate = runpy.run_path(str(ROOT / "reports/generate.py"))
    rows = re.findall(
        r"^\| (\S+) \| (?:paper|slides).*\| (fails|supported)", PAGES[0].read_text("utf-8"), re.M
    )
    printed = [result for result in generate["baseline"]().values() if result.form == "printed"]
    assert dict(rows) == {r.id: "fails" if r.verdict == "refuted" else str(r.verdict) for r in printed}
    assert (ROOT / "docs/theorems.md").read_text("utf-8") == generate["page"](), (
        "run python reports/generate.py"
    )
