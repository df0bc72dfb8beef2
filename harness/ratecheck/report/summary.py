"""A short summary in Markdown, for a CI job's page."""

import re
from collections import Counter

from ratecheck.regression.compare import Change, Gate, keyed
from ratecheck.report import wording
from ratecheck.results.document import Document

MOST_ROWS = 200


def _text(text: object) -> str:
    """As character references, so that no mark in it can act."""
    return re.sub(r"[^\w ,./=+^()%;-]|(?<!\w)_|_(?!\w)", lambda found: f"&#{ord(found[0])};", str(text))


def markdown(document: Document, gate: Gate | None) -> str:
    compared = {found.key: found for found in gate.all(document.results)} if gate else {}
    rows = []
    for key, result in keyed(document.results).items():
        found = compared.get(key)
        regressed = found is not None and found.change is Change.REGRESSION
        note = found.reason if found and regressed else wording.against(result)
        verdict = f"{wording.sign(result)} {wording.verdict(result)}"
        cells = (key, verdict, found.change if found else "-", note if result.as_expected else result.reason)
        rows.append((result.as_expected and not regressed, f"| {' | '.join(map(_text, cells))} |"))
    lines = [f"### ratecheck: {sum(not passed for passed, _ in rows)} of {len(rows)} checks failed", ""]
    if gate:
        lines += [f"Against the baseline: {wording.tally(Counter(f.change for f in compared.values()))}.", ""]
    lines += ["| Check | Verdict | Baseline | |", "| --- | --- | --- | --- |"]
    return "\n".join([*lines, *(row for _, row in sorted(rows, key=lambda row: row[0])[:MOST_ROWS]), "", ""])
