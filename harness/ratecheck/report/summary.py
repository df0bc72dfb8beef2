"""A short summary in Markdown, for a CI job's page."""

import re

from ratecheck.regression.compare import Gate
from ratecheck.report import wording
from ratecheck.report.overview import Overview
from ratecheck.results.document import Document

MOST_ROWS = 200


def _text(text: object) -> str:
    """As character references, so that no mark in it can act."""
    return re.sub(r"[^\w ,./=+^()%;-]|(?<!\w)_|_(?!\w)", lambda found: f"&#{ord(found[0])};", str(text))


def markdown(document: Document, gate: Gate | None) -> str:
    view = Overview(document, gate)
    rows = [(found.key, "-", str(found.change), found.reason) for found in view.stopping if not found.new]
    for entry in view.entries:
        result, found = entry.result, entry.comparison
        note = found.reason if found and found.change.fails else wording.against(result)
        verdict = f"{wording.sign(result)} {wording.verdict(result)}"
        change = str(found.change) if found else "-"
        rows.append((entry.name, verdict, change, note if result.as_expected else result.reason))
    lines = [f"### ratecheck: {view.headline}", ""]
    if gate:
        lines += [f"Against the baseline: {wording.tally(view.changes)}.", ""]
        if view.remedy:
            lines += [f"To accept the change: {_text(view.remedy)}", ""]
    lines += ["| Check | Verdict | Baseline | |", "| --- | --- | --- | --- |"]
    return "\n".join([*lines, *(f"| {' | '.join(map(_text, row))} |" for row in rows[:MOST_ROWS]), "", ""])
