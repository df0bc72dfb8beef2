"""The docs' examples run. A block marked `text` needs a cluster or a fresh machine, or is output."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from harness import Theorem
from harness.cli.app import app

ROOT = Path(__file__).parents[1]
BLOCKS = [
    pytest.param(language, code, id=f"{page.name}-{i}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for i, (language, code) in enumerate(
        re.findall(r"```(sh|toml|python)\n(.*?)```", page.read_text("utf-8"), re.S)
    )
]


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_block(language, code, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    if language == "python":
        if "import torch" in code:
            pytest.importorskip("torch")
        exec(code, names := {})
        for theorem in (value for value in names.values() if isinstance(value, Theorem)):
            assert all(theorem.check(name).verdict is form.expected for name, form in theorem.forms.items())
        return
    if language == "toml":
        (tmp_path / "page.toml").write_text(code)
        code = f"ratecheck check {shlex.quote(str(tmp_path / 'page.toml'))}"
    for line in code.splitlines():
        done = CliRunner().invoke(app, shlex.split(line)[1:])
        assert done.exit_code == 0, done.output
