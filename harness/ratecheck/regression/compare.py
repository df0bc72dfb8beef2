"""The regression gate: results against a baseline, by verdict, exponent, factor and constant."""

import dataclasses
import math
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ratecheck.regression.change import Change, Difference
from ratecheck.regression.ids import keyed, moves, place
from ratecheck.regression.instance import Judge, instances, sharp_levels
from ratecheck.results.document import Document
from ratecheck.results.result import Result, Verdict, count
from ratecheck.stats.limits import z_for

ALPHA = 1e-3  # for a change right at a tolerance, shared by all the tests; without a change, far less


@dataclass(frozen=True)
class Comparison:
    key: str
    change: Change
    reason: str
    old: Result | None
    new: Result | None
    size: str = ""

    @property
    def differences(self) -> list[str]:
        return _differences(self.old, self.new) if self.old and self.new else []


def _differences(old: Result, new: Result) -> list[str]:
    """How the experiment differs from the baseline's. Drawn instances differ by design."""
    if new.is_drawn:
        return []
    return list(_unequal({"claim": old.claim, **old.experiment}, {"claim": new.claim, **new.experiment}))


def _unequal(old: Mapping[str, Any], new: Mapping[str, Any], within: str = "") -> Iterator[str]:
    for key in {**old, **new}:
        before, after = old.get(key, "unset"), new.get(key, "unset")
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            yield from _unequal(before, after, f"{within}{key}.")
        elif before != after and str(before) != str(after):
            yield f"{within}{key}: {str(before)[:200]} → {str(after)[:200]}"


class Gate:
    def __init__(self, baseline: Sequence[Result], path: str = "", accept: str = "") -> None:
        """With the baseline's file, and the command that accepts a change, for messages."""
        self.baseline, self.path, self.accept = keyed(baseline), path, accept
        self.left_out: set[str] = set()  # entries that were not run on purpose
        self.moved = False
        self.z = z_for(ALPHA / max(2 * sum(len(result.levels) for result in baseline), 1))

    def follow(self, keys: Iterable[str]) -> None:
        """Give the entries these checks' ids, where only the root that their paths start from differs."""
        new = moves(self.baseline, [*keys, *self.left_out])
        for key in [key for key in self.baseline if place(key) in new]:
            old, path, self.moved = self.baseline.pop(key), place(key), True
            own_id = new[path] + old.id.removeprefix(path)
            self.baseline[new[path] + key.removeprefix(path)] = dataclasses.replace(old, id=own_id)

    def reached(self, key: str) -> int | None:
        """The last n at which the baseline is as precise as a comparison needs, or else its last."""
        old = self.baseline.get(key)
        levels = next(iter(old.levels.values()), []) if old and old.instances == 1 else []
        return (sharp_levels(levels, self.z) or levels)[-1].n if levels else None

    def all(self, results: Sequence[Result]) -> list[Comparison]:
        """With those that fail first."""
        self.follow(new := keyed(results))
        found = [self.one(key, result) for key, result in new.items()]
        found += [
            Comparison(key, Change.NOT_RUN, "this run left it out", old, None)
            if key in self.left_out
            else Comparison(key, Change.MISSING, "it is in the baseline, and gave no result", old, None)
            for key, old in self.baseline.items()
            if key not in new
        ]
        return sorted(found, key=lambda comparison: list(Change).index(comparison.change))

    def objections(self, run: Document) -> list[str]:
        """Why the run fails, apart from what its checks' own comparisons say."""
        self.follow(new := keyed(run.results))
        found = [] if run.finished else ["the run did not finish, so its results are not whole"]
        if not run.selection and not new.keys() & self.baseline.keys():
            found.append("nothing was compared: no check of this run is in the baseline")
        return found

    def remedy(self, found: Sequence[Comparison], run: Document) -> str:
        """The command that accepts the change, if there is one to accept. A check that fails is none."""
        passing = [one for one in found if not one.new or one.new.as_expected]
        unmatched = bool(self.objections(run))
        changed = any(one.change.fails or (one.new and unmatched) for one in passing)
        return self.accept if changed and run.finished and run.results else ""

    def one(self, key: str, new: Result) -> Comparison:
        if (old := self.baseline.get(key)) is None:
            return Comparison(key, Change.NEW, "it is not in the baseline", None, new)
        found = [*self._of_whole(old, new), *self._of_instances(old, new)]
        found = found or [Difference(Change.UNCHANGED, "the verdict is the same")]
        change = min((one.change for one in found), key=list(Change).index)
        told = [one for one in found if one.change is change]
        size = "; ".join(dict.fromkeys(one.size for one in told if one.size))
        return Comparison(key, change, "; ".join(one.reason for one in told), old, new, size)

    def replay(self, found: Comparison) -> str | None:
        """The command that repeats a check. Where its comparison fails, the command repeats that too."""
        line = found.new.replay if found.new else None
        if not line or not self.path or not found.change.fails:
            return line
        if line.startswith("pytest "):
            unbased = line.partition(" --rate-baseline=")[0]
            return f"{unbased} --rate-baseline={shlex.quote(self.path)}"
        return f"{line} --baseline={shlex.quote(self.path)} --entry={shlex.quote(found.key)}"

    def _of_whole(self, old: Result, new: Result) -> Iterator[Difference]:
        if old.verdict and new.verdict and _rank(new) != _rank(old):
            change = Change.REGRESSION if _rank(new) > _rank(old) else Change.IMPROVEMENT
            told = f"the verdict went from {old.verdict} to {new.verdict}"
            yield Difference(change, told, f"{old.verdict} → {new.verdict}")
        if old.instances == new.instances == 1 and self._overflows_more(old, new):
            told = f"{count(new.overflowed)} of {count(new.paths)} paths overflow"
            yield Difference(Change.REGRESSION, f"{told}, and {count(old.overflowed)} did", "overflows")

    def _overflows_more(self, old: Result, new: Result) -> bool:
        """With a claim, a few more may be chance, and the verdict says whether they matter."""
        shares = [(min(one.overflowed / max(one.paths, 1), 1), max(one.paths, 1)) for one in (old, new)]
        error = math.sqrt(sum(share * (1 - share) / paths for share, paths in shares))
        first = new.verdict is None and new.overflowed > 0 == old.overflowed
        return first or shares[1][0] - shares[0][0] > self.z * error

    def _of_instances(self, old: Result, new: Result) -> Iterator[Difference]:
        """The worst instance for each kind of change, and whether too few could be compared."""
        before, after = instances(old), instances(new)
        judge = Judge(self.z, old.paths == new.paths == new.instances == 1 and not _differences(old, new))
        shared = [name for name in after if name in before]
        found = {name: one for name in shared if (one := judge.difference(before[name], after[name]))}
        in_bulk = new.is_drawn or new.kind == "order"
        for change in Change:
            alike = {name: one for name, one in found.items() if one.change is change}
            # Drawn instances, and an order's values, take no more paths for a comparison: most must do.
            if not alike or (change is Change.WEAK and in_bulk and 2 * len(alike) <= len(found)):
                continue
            name, worst = max(alike.items(), key=lambda item: item[1].weight)
            if len(after) > 1:
                noun = "cells" if new.cells else "instances" if new.instances > 1 else "values"
                share = f"{len(alike)} of {len(found)} {noun}"
                size = worst.size and f"{worst.size} ({share})"
                which = "most of all" if worst.weight else "such as"
                worst = Difference(change, f"in {share}, {which} {name}: {worst.reason}", size)
            yield worst
        lost = len(before) - len(shared)
        if lost and (new.cells or old.experiment.get("vary") != new.experiment.get("vary")) and not new.form:
            told = f"{lost} of the baseline's {len(before)} instances were not run, as the range has changed"
            yield Difference(Change.WEAK, told)
        elif not shared and any(one.levels or one.verdict for one in (*before.values(), *after.values())):
            yield Difference(Change.WEAK, "the two runs share no instance to compare; keep the seed")


def _rank(result: Result) -> int:
    return 0 if result.as_expected else 1 if result.verdict is Verdict.INCONCLUSIVE else 2
