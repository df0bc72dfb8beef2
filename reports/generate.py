"""Write docs/theorems.md from the modules and the baseline.

    python reports/generate.py

Run it after updating reports/baseline.json. A test fails while it is out of date.
"""

import re
import sys
import textwrap
from pathlib import Path

from ratecheck import Counterexample, Result, Theorem
from ratecheck.checking import replay
from ratecheck.report import wording
from ratecheck.results import document
from ratecheck_theorems import catalogue

ROOT = Path(__file__).parents[1]
HEAD = """# The catalogue

<!-- Written by reports/generate.py from theorems/ and reports/baseline.json. Edit those. -->

`pytest -m theorem` checks these statements, and `ratecheck theorems ID` shows one's
[forms](adding-a-theorem.md). Outside a clone, add `--pyargs ratecheck_theorems` to pytest.

The sources are Jin, He, Chen, Cheng and Gupta, "Revisit last-iterate convergence of mSGD under milder
requirement on step size", and Yutong Dai's slides "Momentum: Last Iterate Convergence and Variance Reduction"
(2023). Only the paper's main text was read, not its appendix, and none of the papers that the slides cite.
So a finding about a slide says nothing of the result that it reports.

Every instance must pass its statement's assumptions, counterexamples included. Three are not checked: that
the stationary set has finitely many components, bounded iterates, and the paper's "probability retention".
"""
Results = dict[str, Result]


def baseline() -> Results:
    saved = {result.key: result for result in document.load(ROOT / "reports/baseline.json").results}
    keys = (f"{theorem.id} ({form})" for theorem in catalogue() for form in theorem.forms)
    return {key: saved[key] for key in keys}


def line(text: str) -> str:
    return re.sub(r"([*_|<\[])", r"\\\1", " ".join(text.split()))


def paragraph(text: str, title: str = "") -> str:
    return textwrap.fill(title + line(text), 118, break_long_words=False, break_on_hyphens=False)


def section(theorem: Theorem, results: Results) -> str:
    module = next(
        m
        for name, m in sys.modules.items()
        if name.startswith("ratecheck_theorems.") and vars(m).get("theorem") is theorem
    )
    printed = results[f"{theorem.id} (printed)"]
    parts = [f"## {theorem.id}", "> " + paragraph(theorem.statement).replace("\n", "\n> ")]
    parts += map(paragraph, str(module.__doc__).split("\n\n"))
    if isinstance(theorem.printed, Counterexample) and theorem.corrected:
        case = theorem.printed.cases[0]
        parts += [
            paragraph(theorem.printed.says, "**Counterexample.** "),
            f"```toml\n# Refuted.\n{replay.claim_file(case.claim, case.experiment.keys())}```",
            paragraph(f"{theorem.corrected.says} Its basis: {theorem.basis}.", "**Correction.** "),
        ]
    general = results.get(f"{theorem.id} (corrected)", printed)
    which = "As printed" if general is printed else "So corrected"
    return "\n\n".join(
        [*parts, f"{which}, it is {wording.verdict(general)} on {general.instances} instances.\n"]
    )


def page() -> str:
    results = baseline()
    return "\n".join([HEAD, *(section(theorem, results) for theorem in catalogue())])


if __name__ == "__main__":
    (ROOT / "docs/theorems.md").write_text(page(), "utf-8")
