"""The words for a result that the terminal, the page and the summary share."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ratecheck.results.result import DataTaken, Result, Verdict, count

AUDITED = {Verdict.SUPPORTED: "agrees", Verdict.REFUTED: "departs", Verdict.INCONCLUSIVE: "not judged"}
CELL_MARKS: dict[Verdict | None, str] = {Verdict.REFUTED: "×", Verdict.INCONCLUSIVE: "?"}


def number(value: float) -> str:
    """With all the digits that anyone types. A computed value, which has more, is marked as rounded."""
    return f"{value:.12g}" if float(f"{value:.12g}") == value else f"≈{value:.6g}"


def exponent(value: float | None) -> str:
    return "–" if value is None else f"{round(value, 2) + 0.0:.2f}".replace("-", "−")


def verdict(result: Result) -> str:
    if not result.expected:
        return str(result.verdict or "measured")
    if result.form == "printed" and result.verdict is Verdict.REFUTED is result.expected:
        return "fails as printed"
    surprise = "" if result.verdict is Verdict.SUPPORTED else ", as expected"
    return f"{result.verdict}{surprise if result.as_expected else ' (unexpected)'}"


def subject(result: Result) -> str:
    """What the verdict is about."""
    if result.kind == "audit" and "like" in result.experiment:
        return f"it is like {result.experiment['like']}"
    if result.kind == "audit" and result.experiment.get("rule") == "none":
        return "it does what any optimiser must"
    if result.kind == "audit":
        return f"it follows {result.experiment.get('method', 'its rule')}"
    return result.claim or result.label


def sign(result: Result) -> str:
    if result.form == "printed" and result.verdict is Verdict.REFUTED:
        return "✗"
    return "✓" if result.as_expected else "?" if result.verdict is Verdict.INCONCLUSIVE else "✗"


def tally(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{number} {name}" for name, number in counts.items()) or "no checks"


def is_lower_bound(result: Result) -> bool:
    outside, count = result.claim, 1
    while count:
        outside, count = re.subn(r"[\[(][^\[\]()]*[\])]", "", outside)
    return result.kind == "bound" and ">=" in outside


def _of_a_limit(result: Result) -> str | None:
    """None where the verdict rests on a rate."""
    if result.order or not (result.curve.mean and result.curve.predicted):
        return None
    if result.kind == "limit":
        return f"tends to {result.curve.predicted[-1]:.4g} / {result.curve.mean[-1]:.4g} at the end"
    claimed, seen = (abs(part[-1] or 0) ** 0.5 for part in (result.curve.predicted, result.curve.mean))
    return f"normal, spread {claimed:.3g} / spread {seen:.3g}"


def against(result: Result | None) -> str:
    """The claim's limit and what was measured, in the terms that suit its kind."""
    if result is None:
        return "-"
    seen, predicted, closeness = result.exponent, result.predicted_exponent, result.closeness
    n, rival = result.variable, result.others.get("versus")
    measured = f"{n}^{seen.estimate:.2f}" if seen else "-"
    if result.overflowed:
        return "overflowed"
    if rival and rival.mean and result.curve.mean:
        return f"{result.curve.mean[-1]:.3g} against {rival.mean[-1]:.3g}"
    if result.kind in ("limit", "law"):
        claimed = "settles" if any(result.curve.predicted or ()) else "tends to 0"
        return _of_a_limit(result) or f"{claimed} / {measured}"
    if is_lower_bound(result) and closeness:
        return f"lower bound / {1 / closeness:.3g} times it"
    is_rate = result.kind in ("rate", "hitting") or (result.kind == "almost_sure" and result.order)
    if is_rate and (seen or result.verdict is Verdict.SUPPORTED):
        claimed = "geometric" if predicted is None else f"{n}^{predicted:.2f}"
        return f"{claimed} / {measured if seen else 'as fast or faster'}"
    if result.kind == "same" and result.curve.mean:
        return f"equal / apart by {max(result.curve.mean):.0e}"
    if result.kind == "almost_sure" and closeness is not None:
        return f"excursions fall / to {closeness:.0%}"
    if result.kind == "almost_sure" and seen:
        ratio = "ratio " * bool(re.search(r"= ?[oO] ?\(", result.claim))
        return f"{ratio}tends to 0 / mean as {measured}"
    if result.kind in ("bound", "relation", "recurrence") and closeness is not None:
        share = f"{closeness:.0%} of it" if closeness < 10 else f"{closeness:.3g} times it"
        return f"{'level' if result.kind == 'recurrence' else 'bound'} / {share}"
    return f"{'-' if predicted is None else f'{n}^{predicted:.2f}'} / {measured}" if seen else "-"


def facts(result: Result) -> Iterator[tuple[str, str]]:
    """The evidence, and the experiment as it was read."""
    if result.suggestion:
        yield "try", f'"{result.suggestion}"'
    if seen := result.exponent:
        yield "exponent", f"{seen.estimate:.3f} ({seen.low:.3f} to {seen.high:.3f})"
    work = f"{count(result.paths)} path{'s' * (result.paths > 1)} on {result.engine}"
    first, last = map(count, result.n_range)
    yield (
        "range",
        f"{result.variable} = {first} to {last}, {'no sampling' if result.engine == 'exact' else work}",
    )
    if result.engine_note:
        yield "engine", result.engine_note
    if far := result.far:
        leap = f", n times {count(far.stride)}" if far.stride > 1 else ""
        size = f"{count(far.paths)} path{'s' * (far.paths > 1)} of {count(far.steps)} steps"
        yield (
            "far run",
            f"{size}, from where the paths end up, with the step times {far.step_factor:.2g}{leap}",
        )
    yield from ((key, _short(value)) for key, value in result.experiment.items())
    yield from (("taken", _data(taken)) for taken in result.data)
    yield from ((("theory" if i == 0 else ""), line) for i, line in enumerate(result.theory))


def _data(taken: DataTaken) -> str:
    rows, names = f"{taken.rows:,} row{'s' * (taken.rows != 1)}", taken.features
    if taken.target is None:
        return rows
    shown = names if len(names) <= 24 else [*names[:20], f"... ({len(names):,} in all) ...", names[-1]]
    classes = " ({} is negative, {} is positive)".format(*taken.classes) if taken.classes else ""
    return f"{rows}; features: {', '.join(shown)}; target: {taken.target}{classes}"


def _short(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} = {_short(item)}" for key, item in value.items())
    if isinstance(value, list) and value and isinstance(value[0], list):
        return f"{len(value)} rows of {len(value[0])}"
    if isinstance(value, list):
        return f"[{', '.join(map(_short, value[:8]))}{f', ... ({len(value)})' * (len(value) > 8)}]"
    return number(value) if isinstance(value, float) else str(value)
