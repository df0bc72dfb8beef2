"""Claims "for all" instances. Cheap checks look for a counterexample, and a full one must confirm it.

Hypothesis steers the draws, and SciPy's differential evolution steers the screen.
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ratecheck.checking import replay
from ratecheck.checking.check import Check, run_checks
from ratecheck.checking.screen import Screen, Unscreenable
from ratecheck.claims.claim import AboutRuns, Claim
from ratecheck.ensemble.driver import Progress
from ratecheck.ensemble.settings import Settings
from ratecheck.errors import InputError
from ratecheck.instances import drawing
from ratecheck.instances.space import Range, Space
from ratecheck.results.instances import Instances
from ratecheck.results.result import Result, Verdict

SPREAD = {True: 8, False: 48}  # points spread evenly over the ranges: fewer with noise, or after a screen
EXAMPLES, MOST_LOOKS = 32, 128  # drawn; and looked at in all, with the shrinking
EVERY = 64  # a list of up to this many is gone through
FEW = 6  # instances of one shape of a class, where they cannot be screened
CONFIRMATIONS = 4
Values = Mapping[str, Any]


def named(values: Values) -> str:
    """An instance in words. A family's problem is told from the others by a checksum."""
    return ", ".join(
        f"{value.family} {value.experiment().checksum}" if name == "loss" else f"{name} = {value:.12g}"
        for name, value in values.items()
    )


def check_of(claim: Claim, space: Space, values: Values, settings: Settings) -> Check:
    try:
        return Check(claim, space.instance(values), settings)
    except InputError as error:
        raise InputError(f"with {named(values)}: {error}") from None


class Search:
    def __init__(
        self, claim: Claim, space: Space, settings: Settings, progress: Progress, thorough: bool = True
    ) -> None:
        """One that is not `thorough` is one of several, and checks fewer instances one by one."""
        self._thorough, self._screened = thorough, 0
        self.claim, self.space, self.settings, self.progress = claim, space, settings, progress
        self._ranges = {name: axis for name, axis in space.axes.items() if isinstance(axis, Range)}
        self.seen: dict[str, tuple[Values, Result]] = {}
        self._noisy = True
        self.simplest: str | None = None  # the failing instance that shrinking found last

    def _look(self, values: Values, settings: Settings) -> Result:
        check = check_of(self.claim, self.space, values, settings)
        self._noisy = any(trial.noisy for trial in check.trials)
        result = run_checks([check], self.progress)[0]
        self.seen[named(values)] = values, result
        return result

    def _glance(self, values: Values) -> Result:
        known = self.seen.get(named(values))
        return known[1] if known else self._look(values, self.settings.lighter())

    def _visit(self, values: Values) -> float:
        if named(values) not in self.seen and len(self.seen) >= MOST_LOOKS:
            return -100.0
        if (result := self._glance(values)).verdict is Verdict.REFUTED:
            self.simplest = named(values)
            raise drawing.Found
        return float(np.clip(result.nearness, -99, 99))

    def _explore(self) -> None:
        """The ends of the ranges come first: a claim most often fails there, and they are round."""
        space = self.space
        with contextlib.suppress(drawing.Found):
            if not self._thorough:
                self._visit_few()
                return
            for values in [] if space.family else space.grid(2)[: EVERY if space.size <= EVERY else 16]:
                self._visit(values)
            if space.size > EVERY and (worst := self._screen()):
                self._visit(worst)
            for spread in self._spread():
                self._visit(spread)
            if space.size > EVERY:
                drawing.explore(drawing.instances(space), self._visit, self.settings.seed, EXAMPLES)
            if self.simplest is None:
                self._climb()

    def _visit_few(self) -> None:
        """The screen's worst, or else some from all over."""
        if worst := self._screen():
            self._visit(worst)
        shares = np.random.default_rng(self.settings.seed).random((1 if worst else FEW, len(self.space.axes)))
        for row in shares.tolist():
            axes = zip(self.space.axes.items(), row, strict=True)
            self._visit(
                {name: a.at(s, 2) if isinstance(a, Range) else a[int(s * len(a))] for (name, a), s in axes}
            )

    def _screen(self) -> Values | None:
        """The worst of many instances, which are run as paths. A shape with few ranges needs fewer."""
        if (
            self.space.family
            or not isinstance(self.claim, AboutRuns)
            or not self.claim.limited_by
            or not self.space.axes
        ):
            return None
        try:
            screen = Screen(self.claim, self.space, self.settings, self.progress)
        except Unscreenable:
            return None
        values, score = screen.worst(1 if self._thorough else min(1, len(self._ranges) / 20))
        self._screened = screen.tried
        return screen.shrunk(values, score) if score > 1e-9 else values

    def _spread(self) -> list[Values]:
        """A Kronecker sequence, which leaves no wide gap for a failure to hide in."""
        if self.space.family or not self._ranges:
            return []
        first, count = next(iter(self.seen.values()))[0], SPREAD[self._noisy or bool(self._screened)]
        offsets = np.random.default_rng(self.settings.seed).random(len(self._ranges))
        strides = ((1 + 5**0.5) / 2) ** (1 / np.arange(1, len(offsets) + 1))
        shares = (offsets + np.outer(np.arange(count), strides)) % 1
        return [
            {
                **first,
                **{
                    name: axis.at(share, 3)
                    for (name, axis), share in zip(self._ranges.items(), row.tolist(), strict=True)
                },
            }
            for row in shares
        ]

    def _climb(self) -> None:
        """From the instance that is nearest to failing, in ever smaller moves along each range."""
        best, score = max(
            ((values, self._visit(values)) for values, _ in self.seen.values()), key=lambda pair: pair[1]
        )
        for size, name, sign in itertools.product((1 / 16, 1 / 32, 1 / 64, 1 / 128), self._ranges, (1, -1)):
            tried = {**best, name: self._ranges[name].moved(best[name], sign * size)}
            if (found := self._visit(tried)) > score:
                best, score = tried, found

    def _rounder(self, name: str) -> str:
        """The failing instance with each value at its fewest digits that still fail."""
        values = dict(self.seen[name][0])
        for key, axis in self._ranges.items() if self._thorough else ():
            for digits in (1, 2):
                tried = values | {key: float(f"{values[key]:.{digits}g}")}
                if axis.low <= tried[key] <= axis.high and self._glance(tried).verdict is Verdict.REFUTED:
                    values = tried
                    break
        return named(values)

    def _suspects(self) -> list[str]:
        """The instances that are not supported, the most likely to fail first."""
        open_ = {name: r for name, (_, r) in self.seen.items() if r.verdict is not Verdict.SUPPORTED}
        return sorted(open_, key=lambda name: (open_[name].verdict != "refuted", -open_[name].nearness))

    def run(self) -> Result:
        self._explore()
        candidates = ([self._rounder(self.simplest)] if self.simplest is not None else []) + self._suspects()
        for i, name in enumerate(list(dict.fromkeys(candidates))[:CONFIRMATIONS], 1):
            values = self.seen[name][0]
            seed = int(np.random.SeedSequence([self.settings.seed, i]).generate_state(1)[0])
            fresh = dataclasses.replace(self.settings.shared_by(CONFIRMATIONS), seed=seed, precise=False)
            if (result := self._look(values, fresh)).verdict is Verdict.REFUTED:
                return self._refuted(values, result)
        return self._unrefuted()

    def _summed_up(self, worst: Result, **fields: Any) -> Result:
        return dataclasses.replace(
            worst,
            seed=self.settings.seed,
            instances=len(self.seen) + self._screened,
            undecided=sum(result.verdict is Verdict.INCONCLUSIVE for _, result in self.seen.values()),
            **Instances({name: result for name, (_, result) in self.seen.items()}).fields(),
            experiment={**self.space.experiment.keys(), **({} if self.space.family else _defaults(worst))},
            **fields,
        )

    def _refuted(self, values: Values, result: Result) -> Result:
        found = {name: value for name, value in values.items() if name != "loss"}
        if problem := values.get("loss"):
            found |= {"loss": problem.family, "dimension": len(problem.start)}
        return self._summed_up(
            result,
            reason=f"with {named(values)}, confirmed on a fresh seed: {result.reason}",
            counterexample=found,
            claim_file=replay.claim_file(result.claim, result.experiment, self.settings),
        )

    def _spanned(self) -> str:
        """The ranges of a family's constants."""
        known = [values["loss"].constants for values, _ in self.seen.values() if "loss" in values]
        for constants in known:
            if constants.keys() >= {"L", "mu"}:
                constants["L/mu"] = constants["L"] / constants["mu"]
        names = dict.fromkeys(name for constants in known for name in constants)
        found = {name: [constants[name] for constants in known if name in constants] for name in names}
        spans = [f"{name} from {min(values):.2g} to {max(values):.4g}" for name, values in found.items()]
        return f" ({', '.join(spans)})" if spans else ""

    def _unrefuted(self) -> Result:
        suspects = self._suspects()
        name = suspects[0] if suspects else max(self.seen, key=lambda name: self.seen[name][1].nearness)
        worst, tried = self.seen[name][1], len(self.seen)
        # An undecided instance that looks false may well be one: only those that look true can be let pass.
        looks_false = any(_looks_false(self.seen[name][1], self.settings.margin) for name in suspects)
        allowed = 0 if math.isfinite(self.space.size) else tried // 2
        verdict = Verdict.INCONCLUSIVE if looks_false or len(suspects) > allowed else Verdict.SUPPORTED
        reason = f"no counterexample in {tried + self._screened:,} instances{self._spanned()}"
        reason += f", of which {len(suspects)} stayed undecided"
        return self._summed_up(worst, verdict=verdict, reason=f"{reason}; with {name}, {worst.reason}")


def _looks_false(result: Result, margin: float) -> bool:
    if result.verdict is Verdict.REFUTED or result.overflowed:
        return True
    if result.exponent and result.predicted_exponent is not None:
        return result.nearness - (result.exponent.high - result.exponent.estimate) > 0.3 * margin
    if not any(result.curve.mean):  # it starts at the minimiser and stays there
        return False
    return result.closeness is None or result.closeness > 1


def _defaults(result: Result) -> dict[str, Any]:
    return {key: value for key, value in result.experiment.items() if key in ("start", "noise", "method")}
