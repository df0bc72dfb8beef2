"""Write docs/theorems.md from the modules and the baseline.

    python reports/generate.py

Run it after updating reports/baseline.json. A test fails while it is out of date.
"""

import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from types import ModuleType

from ratecheck import Counterexample, Result, Theorem, Verdict
from ratecheck.results import document
from ratecheck_theorems import catalogue

ROOT = Path(__file__).parents[1]
HEAD = """# The catalogue

<!-- Written by reports/generate.py from theorems/ and reports/baseline.json. Edit those. -->

`pytest -m theorem` checks these statements; outside a clone, add `--pyargs ratecheck_theorems`. `ratecheck
theorems ID --form printed` checks one as printed, and shows the whole experiment of its counterexample.

Each statement that does not fail as printed, and each correction, is supported on {instances} generated
instances. Every instance, counterexamples included, must pass the statement's assumptions. Three are not
checked: that the stationary set has finitely many components, bounded iterates, and the paper's
"probability retention".
"""
SOURCES = {
    "jin": """## The paper

Jin, He, Chen, Cheng and Gupta, "Revisit last-iterate convergence of mSGD under milder requirement on step
size". Only its main text was read, not its appendix.

Its mSGD is [`msgd`](rules.md), with the loss g, iterates θ, steps ε and momentum α. As checked here,
Assumption 3.1 asks for a smooth, nonnegative loss, a bounded stationary set, and unbiased noise with a
second-moment bound. Assumption 3.2 asks for steps that decrease to 0, with Σε = ∞ and Σε^(2+η) < ∞ for some
η < ½. Assumption 3.3 lets ‖∇g‖² be under δ_0 times the gap only where g is under T_0.
""",
    "dai": """## The slides

Yutong Dai, "Momentum: Last Iterate Convergence and Variance Reduction" (2023). The papers that the slides
cite were not read, so a finding about a slide says nothing of the original result.

Assumption 1.1 asks for a convex loss, a domain of radius D, and sampled gradients no longer than G. SGD+M
and SGD+H are [`sgd_m` and `sgd_h`](rules.md). The centred box and the ramp are [hard convex
losses](keys.md#losses-by-name).
""",
}
Results = dict[str, Result]


def baseline() -> Results:
    saved = {result.key: result for result in document.load(ROOT / "reports/baseline.json").results}
    keys = (f"{theorem.id} ({form})" for theorem in catalogue() for form in theorem.forms)
    return {key: saved[key] for key in keys}


def line(text: str) -> str:
    return re.sub(r"([*_|<\[])", r"\\\1", " ".join(text.split()))


def paragraph(text: str, title: str = "") -> str:
    return textwrap.fill(title + line(text), 118, break_long_words=False, break_on_hyphens=False)


def module_of(theorem: Theorem) -> ModuleType:
    return next(
        module
        for name, module in sys.modules.items()
        if name.startswith("ratecheck_theorems.") and vars(module).get("theorem") is theorem
    )


def section(theorem: Theorem) -> str:
    """A module's docstring starts with a summary and the finding. Any more is for readers of the code."""
    summary, *finding = map(paragraph, str(module_of(theorem).__doc__).split("\n\n")[:2])
    parts = [f"### {theorem.id}", summary, "> " + line(theorem.statement), *finding]
    if isinstance(theorem.printed, Counterexample) and theorem.corrected:
        parts += [
            paragraph(theorem.printed.says, "**Counterexample.** "),
            paragraph(theorem.corrected.says, "**Correction.** "),
        ]
    return "\n\n".join(parts) + "\n"


def bases() -> str:
    """Many corrections rest on one argument, which is given once."""
    ids = defaultdict(list)
    for theorem in catalogue():
        if theorem.corrected:
            ids[theorem.basis].append(theorem.id)
    items = (f"- {', '.join(names)}: {line(basis)}.\n" for basis, names in ids.items())
    return "## What the corrections rest on, besides simulation\n\n" + "".join(items)


def instances(results: Results) -> int:
    """The page says once that each general form is supported on so many, so the baseline must bear it out."""
    general = [results[f"{t.id} ({'corrected' if t.corrected else 'printed'})"] for t in catalogue()]
    if failed := [result.key for result in general if result.verdict != Verdict.SUPPORTED]:
        raise SystemExit(f"not supported in reports/baseline.json: {', '.join(failed)}")
    return min(result.instances for result in general)


def page() -> str:
    groups: dict[str, list[str]] = {package: [head] for package, head in SOURCES.items()}
    for theorem in catalogue():
        package = module_of(theorem).__name__.split(".")[1]
        groups.setdefault(package, [f"## {package}\n"]).append(section(theorem))
    sections = (text for group in groups.values() for text in group)
    return "\n".join([HEAD.format(instances=instances(baseline())), *sections, bases()])


if __name__ == "__main__":
    (ROOT / "docs/theorems.md").write_text(page(), "utf-8")
