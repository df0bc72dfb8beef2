"""What a reader came for: which statements fail and their repairs, and which checks got worse."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ratecheck.regression.change import Change
from ratecheck.regression.compare import Comparison, Gate
from ratecheck.regression.ids import keyed
from ratecheck.results.document import Document
from ratecheck.results.result import Result, Verdict

FORMS = {
    "printed": "the statement as its source has it",
    "corrected": "the repair of a statement that fails as printed",
    "tight": "an instance near the claim's limit, which shows that passing is not vacuous",
    "false_variant": "a claim that is false on purpose, which shows that the same check can fail",
}


def anchor(key: str) -> str:
    """From the name alone, so that a shared link keeps its target. No two names get the same."""
    return "check-" + re.sub(r"[^A-Za-z0-9 ._/:()-]", lambda c: f"~{ord(c[0]):x}~", key).replace(" ", "+")


@dataclass(frozen=True)
class Entry:
    name: str
    result: Result
    comparison: Comparison | None = None
    replay: str | None = None

    @property
    def stops_the_gate(self) -> bool:
        return self.comparison is not None and self.comparison.change.fails

    @property
    def failed(self) -> bool:
        """As a test would."""
        return self.stops_the_gate or not self.result.as_expected

    @property
    def fails_as_printed(self) -> bool:
        return self.result.form == "printed" and self.result.verdict is Verdict.REFUTED

    @property
    def old(self) -> Result | None:
        """The baseline's result, if its curve is of the same instance."""
        return self.comparison.old if self.comparison and self.result.instances == 1 else None


def entries(document: Document, gate: Gate | None) -> list[Entry]:
    """With the failures first, and then the statements that fail as printed."""
    compared = {found.key: found for found in gate.all(document.results)} if gate else {}
    found = [
        Entry(key, result, compared.get(key), gate.replay(compared[key]) if gate else result.replay)
        for key, result in keyed(document.results).items()
    ]
    false = {entry.result.id for entry in found if entry.fails_as_printed}
    return sorted(found, key=lambda entry: (not entry.failed, entry.result.id not in false))


class Overview:
    def __init__(self, document: Document, gate: Gate | None) -> None:
        self.entries, self.gate, self.finished = entries(document, gate), gate, document.finished
        compared = gate.all(document.results) if gate else []
        self.changes = Counter(found.change for found in compared)
        self.stopping = [found for found in compared if found.change.fails]
        self.objections = gate.objections(document) if gate else []
        self.remedy = gate.remedy(compared, document) if gate else ""
        self.unexpected = [entry for entry in self.entries if not entry.result.as_expected]
        self.false = [entry for entry in self.entries if entry.fails_as_printed]
        self.forms: dict[str, dict[str, Entry]] = {}
        for entry in self.entries:
            if entry.result.form:
                self.forms.setdefault(entry.result.id, {})[entry.result.form] = entry

    @property
    def headline(self) -> str:
        checks, failed = len(self.entries), sum(entry.failed for entry in self.entries)
        printed = sum("printed" in forms for forms in self.forms.values())
        parts = [f"{failed} of {_some(checks, 'check')} failed"] * bool(failed)
        parts += self._against_the_baseline()
        if self.false:
            verb = "fail" if len(self.false) > 1 else "fails"
            parts.append(f"{len(self.false)} of {_some(printed, 'statement')} {verb} as printed")
        parts += ["the run did not finish"] * (not self.finished)
        return "; ".join(parts) or f"{_some(checks, 'check')}, none failed"

    def _against_the_baseline(self) -> Iterator[str]:
        told = {
            Change.REGRESSION: "got worse",
            Change.WEAK: "too weak to compare",
            Change.MISSING: "missing",
        }
        yield from (f"{self.changes[change]} {says}" for change, says in told.items() if self.changes[change])
        if self.objections and self.finished:
            yield "nothing was compared"


def _some(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
