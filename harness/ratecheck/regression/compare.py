"""The regression gate: results against a baseline, by verdict, exponent and constant."""

import enum
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ratecheck.results.levels import shifts
from ratecheck.results.result import Level, Result, Verdict, count
from ratecheck.stats.limits import z_for

ALPHA = 1e-3  # for a change right at a tolerance, shared by all the tests; without a change, far less
SAME_RUN = 2e-4  # a baseline keeps four decimals


class Change(enum.StrEnum):
    REGRESSION = "regression"
    WEAK = "too weak"
    IMPROVEMENT = "improvement"
    MISSING = "missing"
    NEW = "new"
    UNCHANGED = "unchanged"


@dataclass(frozen=True)
class Comparison:
    key: str
    change: Change
    reason: str
    old: Result | None
    new: Result | None

    @property
    def differences(self) -> list[str]:
        """How the experiment differs from the baseline's. Drawn instances differ by design."""
        old, new = self.old, self.new
        if not old or not new or (new.form and new.instances > 1):
            return []
        return list(
            _differences({"claim": old.claim, **old.experiment}, {"claim": new.claim, **new.experiment})
        )


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], within: str = "") -> Iterator[str]:
    for key in {**old, **new}:
        before, after = old.get(key, "unset"), new.get(key, "unset")
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            yield from _differences(before, after, f"{within}{key}.")
        elif before != after and str(before) != str(after):
            yield f"{within}{key}: {str(before)[:200]} → {str(after)[:200]}"


def keyed(results: Sequence[Result]) -> dict[str, Result]:
    """By id and form. Results that share those are told apart by their order."""
    seen: Counter[str] = Counter()
    found = {}
    for result in results:
        seen[result.key] += 1
        found[result.key + (f" #{seen[result.key]}" if seen[result.key] > 1 else "")] = result
    return found


class Gate:
    def __init__(self, baseline: Sequence[Result]) -> None:
        self.baseline = keyed(baseline)
        self.z = z_for(ALPHA / max(2 * sum(len(result.levels) for result in baseline), 1))

    def reached(self, key: str) -> int | None:
        """The last n at which the baseline is as precise as a comparison needs, or else its last."""
        old = self.baseline.get(key)
        levels = next(iter(old.levels.values()), []) if old and old.instances == 1 else []
        precise = [level for level in levels if not self._weak(level, level)]
        return (precise or levels)[-1].n if levels else None

    def all(self, results: Sequence[Result]) -> list[Comparison]:
        """With the regressions first."""
        new = keyed(results)
        found = [self.one(key, result) for key, result in new.items()]
        found += [
            Comparison(key, Change.MISSING, "it is in the baseline, and was not run", old, None)
            for key, old in self.baseline.items()
            if key not in new
        ]
        return sorted(found, key=lambda comparison: list(Change).index(comparison.change))

    def one(self, key: str, new: Result) -> Comparison:
        if (old := self.baseline.get(key)) is None:
            return Comparison(key, Change.NEW, "it is not in the baseline", None, new)
        found = [
            (change, (f"{name}: " if new.instances > 1 else "") + reason)
            for name, levels in new.levels.items()
            if (pair := self._pair(old.levels.get(name, []), levels))
            for change, reason in [self._curves(*pair)]
        ]
        if old.verdict and new.verdict and _rank(new) != _rank(old):
            change = Change.REGRESSION if _rank(new) > _rank(old) else Change.IMPROVEMENT
            found.insert(0, (change, f"the verdict went from {old.verdict} to {new.verdict}"))
        for change in (Change.REGRESSION, Change.IMPROVEMENT, Change.UNCHANGED, Change.WEAK):
            if reasons := [reason for kind, reason in found if kind is change]:
                told = reasons[: 1 + (change in (Change.REGRESSION, Change.IMPROVEMENT))]
                return Comparison(key, change, "; ".join(told), old, new)
        if any(new.levels.values()) or any(old.levels.values()):
            reason = "the verdict is the same, and the runs share no instance and n to compare; use one seed"
            return Comparison(key, Change.WEAK, reason, old, new)
        return Comparison(key, Change.UNCHANGED, "the verdict is the same", old, new)

    def _pair(self, old: Sequence[Level], new: Sequence[Level]) -> tuple[Level, Level] | None:
        """At the last n that both reach and, if there is one, that both are precise at."""
        pairs = [(a, b) for a in old for b in new if a.n == b.n]
        late = [pair for pair in pairs if pair[0].n >= min(4096, pairs[-1][0].n)]
        return ([pair for pair in late if not self._weak(*pair)] or pairs)[-1] if pairs else None

    def _weak(self, old: Level, new: Level) -> bool:
        return any(s.tolerance + (self.z + 1.65) * s.error > s.caught for s in shifts(old, new))

    def _curves(self, old: Level, new: Level) -> tuple[Change, str]:
        found = list(shifts(old, new))
        told = f"the mean is {math.exp(min(found[0].change, 700)):.3g} times the baseline's"
        if old.slope is not None and new.slope is not None:
            told = f"the exponent went from {old.slope:.3f} to {new.slope:.3f}, and {told}"
        told = f"up to n = {count(new.n)}, {told}"
        for sign, change in ((1, Change.REGRESSION), (-1, Change.IMPROVEMENT)):
            if any(sign * s.change - self.z * s.error > s.tolerance for s in found):
                return change, told
        if self._weak(old, new) and max(abs(s.change) for s in found) > SAME_RUN:
            return Change.WEAK, f"{told}, but a regression could hide in the errors; run both with --precise"
        return Change.UNCHANGED, told


def _rank(result: Result) -> int:
    return 0 if result.as_expected else 1 if result.verdict is Verdict.INCONCLUSIVE else 2
