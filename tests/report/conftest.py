import dataclasses
import shlex

import pytest
from typer.testing import CliRunner

from ratecheck.cli.app import app
from ratecheck.results import document
from ratecheck.results.result import Verdict

SQUARE, QUIET = "--loss x^2/2", "--noise none --engine cpu"
KINDS = {
    "lower": f"check 'E[dist_sq] >= 0.1' {SQUARE} --step 0.2 --from 30 --to 500",
    "limit": f"check 'E[dist_sq] -> 1/9' {SQUARE} --step 0.2",
    "law": "check 'sqrt(n)*x1 -> normal(0, 2)' --loss x^2 --noise 'uniform(6)' --step '1/(n + 2)'",
    "pathwise": f"check 'gap = o(n^-0.6) a.s.' {SQUARE} --step '1/(n + 1)^0.8'",
    "order": f"check 'limit(E[gap]) = Theta(h) as h -> 0' {SQUARE} --step h --vary h=.003..0.03 --engine cpu",
    "window": f"check 'E[gap] = Theta(n^-0.5)' {SQUARE} --step n^-0.5 --from 100 --to 1000",
    "class": f"check 'E[gap] <= 0.9*L*R^2/(4*n - 2)' --loss smooth_convex --step 1/L --from 2 --to 9 {QUIET}",
    "field": f"check 'E[dist_sq] = O(0.99^n)' --field 'x1 + x2, x2 - x1' --solution 0,0 --step 0.1 {QUIET}",
    "proximal": f"check 'E[dist_sq] = O(0.9^n)' --loss x^2/2-3*x --regularizer 'l1(1)' --step 0.1 {QUIET}",
    "refuted": f"check 'E[gap] = O(1/n)' {SQUARE} --step 0.2/n",
    "measured": f"run gap {SQUARE} --step 0.2 --paths 64 --steps 100",
    "range": f"sweep 'E[gap] = O(1)' {SQUARE} --step c/n --vary c=0.01,0.1,1 {QUIET}",
}


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    """The result of a command line."""
    out = tmp_path_factory.mktemp("kinds") / "out.json"

    def result(line):
        words = shlex.split(line.removeprefix("ratecheck "))
        done = CliRunner().invoke(app, [*words, "--out", str(out)], catch_exceptions=False)
        assert done.exit_code in (0, 1, 3), done.output
        return document.load(out).results[0]

    return result


@pytest.fixture(scope="session")
def kinds(command):
    """More kinds than `results` has, each from the command."""
    precise = {name: line + " --precise" * line.startswith("check") for name, line in KINDS.items()}
    return {name: dataclasses.replace(command(line), id=name) for name, line in precise.items()}


@pytest.fixture(scope="session")
def statement(command):
    """A statement that fails as printed, and a stand-in for its repair, whose 20 instances would be slow."""
    printed = command("theorems uniform-average --form printed")
    repair = {"form": "corrected", "verdict": Verdict.SUPPORTED, "expected": Verdict.SUPPORTED}
    return [printed, dataclasses.replace(printed, **repair)]
