"""Write docs/theorems.md, and the README's table of findings, from the modules and the baseline.

    python reports/generate.py

Run it after updating reports/baseline.json. A test fails while they are out of date.
"""

import re
import sys
import textwrap
from pathlib import Path

from ratecheck import Counterexample, Result, Theorem
from ratecheck.checking import replay
from ratecheck.report import terminal, wording
from ratecheck.results import document
from ratecheck_theorems import catalogue

ROOT = Path(__file__).parents[1]
HEAD = """# The catalogue

<!-- Written by reports/generate.py from theorems/ and reports/baseline.json. Edit those. -->

`pytest -m theorem` and `ratecheck theorems` check these statements. Once installed, use
`pytest -m theorem --pyargs ratecheck_theorems`.
[Adding a theorem](adding-a-theorem.md) explains the four forms.

The sources are Jin, He, Chen, Cheng and Gupta, "Revisit last-iterate convergence of mSGD under milder
requirement on step size", and Yutong Dai's slides "Momentum: Last Iterate Convergence and Variance Reduction"
(2023). Only the paper's main text was read, not its appendix, and none of the papers that the slides cite.
So a finding about a slide says nothing of the result that it reports. A run supports; it never proves.

Every instance must pass its statement's assumptions, counterexamples included. Three are not checked: that
the stationary set has finitely many components, bounded iterates, and the paper's "probability retention".

In the tables, a bound's figure is the largest mean over it, which sampling error can put just over 100%. For
excursions it is their frequency in the last window over that in the one before.
"""
Results = dict[str, Result]


def baseline() -> Results:
    saved = {result.key: result for result in document.load(ROOT / "reports/baseline.json").results}
    keys = (f"{theorem.id} ({form})" for theorem in catalogue() for form in theorem.forms)
    return {key: saved[key] for key in keys}


def table(results: Results) -> str:
    return f"```text\n{terminal.findings(list(results.values()))}\n```\n"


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
            paragraph(f"{theorem.printed.says} In the run, {printed.reason}.", "**Counterexample.** "),
            f"```toml\n# Refuted.\n{replay.claim_file(case.claim, case.experiment.keys())}```",
            paragraph(f"{theorem.corrected.says} Its basis: {theorem.basis}.", "**Correction.** "),
        ]
    rows = ["| Form | | Instances | Finding | Claimed / measured |", "| --- | --- | ---: | --- | --- |"]
    for name, form in theorem.forms.items():
        result = results[f"{theorem.id} ({name})"]
        says = "See above." if theorem.corrected and name in ("printed", "corrected") else line(form.says)
        cells = (f"`{name}`", says, str(result.instances), wording.verdict(result), wording.against(result))
        rows.append(f"| {' | '.join(cells)} |")
    return "\n\n".join([*parts, "\n".join(rows), f"`ratecheck theorems {theorem.id}` shows each form.\n"])


def pages() -> dict[Path, str]:
    """The text that each file should have."""
    results, readme = baseline(), (ROOT / "README.md").read_text("utf-8")
    sections = (section(theorem, results) for theorem in catalogue())
    return {
        ROOT / "docs/theorems.md": "\n".join([HEAD, table(results), *sections]),
        ROOT / "README.md": re.sub(
            r"```text\nstatement .*?```\n", lambda _: table(results), readme, flags=re.S
        ),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
