"""What theory says of an experiment, before any run."""

from collections.abc import Iterable

from ratecheck.checking.theorem import Theorem
from ratecheck.instances.assumptions import first_failed
from ratecheck.model.system import System

MOST_PROBED = 2000  # dimensions times data rows


def coverage(system: System, theorems: Iterable[Theorem]) -> list[str]:
    """Which statements' assumptions it meets, and for the others the first that it does not."""
    if (
        not (system.loss.has_values and system.plain_oracle)
        or system.domain.penalizes
        or system.drawn_at_start
    ):
        return ["no statement of the catalogue covers it"]
    if system.loss.opaque or system.x.size > 64 or system.x.size * system.loss.rows > MOST_PROBED:
        return ["the loss is too large, or no formula, so the catalogue's assumptions were not probed"]
    by_cause: dict[str | None, list[str]] = {None: []}
    for theorem in theorems:
        if theorem.method:
            general = theorem.corrected or theorem.printed
            cause = first_failed([theorem.method, *theorem.assumes, *general.assumes], system)
            name = theorem.id + (" (corrected)" if theorem.corrected and not cause else "")
            by_cause.setdefault(cause if cause != theorem.method.name else "", []).append(name)
    covered, _ = by_cause.pop(None), by_cause.pop("", None)
    return [
        f"covered by {', '.join(covered)}" if covered else "no statement of the catalogue covers it",
        *(f'not by {", ".join(names)}: it fails "{cause}"' for cause, names in by_cause.items()),
    ]
