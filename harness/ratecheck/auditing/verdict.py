"""An audit: what it is asked for, and the verdict that its situations add up to."""

import contextlib
import dataclasses
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ratecheck.auditing import invariants
from ratecheck.auditing import like as likeness
from ratecheck.auditing.bench import Bench
from ratecheck.auditing.comparison import NOT_FINITE, WITHHELD
from ratecheck.auditing.habits import Lengths
from ratecheck.auditing.invariants import FINITE, Planned
from ratecheck.auditing.rules import rates
from ratecheck.auditing.rules.judge import SCHEDULE, RuleJudge
from ratecheck.auditing.rules.reference import Claimed
from ratecheck.auditing.scenarios import KNOWN, LONG, MANY, ONE, Shape
from ratecheck.auditing.subject import Factory, described, isolated
from ratecheck.ensemble.settings import ALPHA, Settings
from ratecheck.errors import InputError, unknown
from ratecheck.expr import spelling
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.model.method.rules import Rule
from ratecheck.results.result import Result, Situation, Verdict

MOST_ELEMENTS = 90_000  # in the user's shapes together; a rule runs 17 copies of them
SKIPPED = "it was skipped"
# The plainest situations. If a fault could hide in one of them, the others are no ground for a pass.
CORE = (ONE.name, MANY.name)


def audit(
    factory: Factory | str,
    rule: Any = None,
    step: Any = None,
    *,
    like: Factory | str | None = None,
    steps: int | None = None,
    shapes: Sequence[Sequence[int] | str] = (),
    skip: Sequence[str] = (),
    float32_scalars: bool = False,
    seed: int = 0,
    alpha: float = ALPHA,
    precise: bool = False,
) -> Result:
    """Compare a torch optimiser with a rule, or with another implementation. A departure is `refuted`.

    `factory(params, lr)` returns an optimiser, or a pair (optimiser, scheduler), and so does `like`. The rule
    is a built-in one, a `Rule` or its table; left out, it is identified; "none" checks what must hold for any
    optimiser. The step is a formula in `lr` and `n`; with none it is the rate that each group holds.

    `steps` is the longest run. `shapes` replace those of the tensors. `skip` leaves out the situations whose
    names hold one of its phrases. `float32_scalars` accepts coefficients that are rounded to float32.
    """
    return audited(
        factory,
        Settings(seed, alpha=alpha, precise=precise),
        rule,
        step,
        like=like,
        steps=steps,
        shapes=shapes,
        skip=skip,
        float32_scalars=float32_scalars,
    )


def audited(
    factory: Factory | str,
    settings: Settings,
    rule: Any = None,
    step: Any = None,
    *,
    like: Factory | str | None = None,
    steps: int | None = None,
    shapes: Sequence[Sequence[int] | str] = (),
    skip: Sequence[str] = (),
    float32_scalars: bool = False,
) -> Result:
    if steps is not None and (not isinstance(steps, int) or not 20 <= steps <= 100_000):
        raise InputError("steps must be a whole number from 20 to 100,000")
    no_rule = isinstance(rule, str) and rule.strip().lower() == "none"
    if like is not None and (rule is not None or step is not None):
        raise InputError("like replaces the rule and the step; give it without them")
    if no_rule and step is not None:
        raise InputError("a step has no effect with the rule none; give a rule, or leave the step out")
    own_shapes = _shapes(shapes)
    # Whatever the optimiser prints must not get into the JSON on standard output.
    with isolated(), np.errstate(all="ignore"), contextlib.redirect_stdout(sys.stderr):
        bench = Bench(factory, settings.seed, own_shapes, float32_scalars)
        run = _Audit(bench, settings, steps, _phrases(skip))
        if like is not None:
            return run.against(Bench(like, settings.seed, own_shapes, float32_scalars))
        bench.habits.require_steps()
        return run.without_rule() if no_rule else run.with_rule(_claimed(rule, step))


def _claimed(rule: Any, step: Any) -> Claimed:
    if isinstance(rule, Experiment):
        return Claimed(rule, rule.step if step is None and rule.mentions("lr") else step)
    return Claimed(
        Experiment(rule=rule) if isinstance(rule, Rule | Mapping) else Experiment(method=rule), step
    )


def _phrases(skip: Any) -> list[str]:
    phrases = list(skip) if isinstance(skip, list | tuple | set) else [skip]
    if not all(isinstance(phrase, str) and phrase.strip() for phrase in phrases):
        raise InputError('skip takes names of situations, or words from them, such as ["float16", "resumed"]')
    return [phrase.strip() for phrase in phrases]


def _shapes(shapes: Any) -> list[Shape]:
    found = []
    for shape in shapes if isinstance(shapes, list | tuple) else [shapes]:
        sizes = shape
        if isinstance(shape, str) and re.fullmatch(
            r"[0-9]{1,9}([x×,][0-9]{1,9})*", text := shape.replace(" ", "")
        ):
            sizes = [int(size) for size in re.split("[x×,]", text)]
        if (
            not isinstance(sizes, list | tuple)
            or len(sizes) > 8
            or not all(type(n) is int and n > 0 for n in sizes)
        ):
            raise InputError(
                f"a shape is up to 8 sizes from 1, as in 64x32 or shapes=[(64, 32)], and not {shape!r}"
            )
        found.append(tuple(sizes))
    if (total := sum(map(math.prod, found))) > MOST_ELEMENTS:
        raise InputError(f"the shapes have {total:,} elements in all; an audit takes up to {MOST_ELEMENTS:,}")
    return found


def _holds(name: str, phrase: str) -> bool:
    return bool(re.search(rf"(?<![\w.]){re.escape(phrase)}(?![\w.])", name))


class _Audit:
    def __init__(self, bench: Bench, settings: Settings, steps: int | None, skip: list[str]) -> None:
        self.bench, self.settings, self.skip = bench, settings, skip
        self.lengths = Lengths(steps, steps) if steps else None

    def _judged(self, planned: Iterable[Planned]) -> list[Situation]:
        planned = list(planned)
        names = {*KNOWN, *(name for name, _ in planned), *invariants.FORMS, "maximize", SCHEDULE, rates.NAME}
        for phrase in self.skip:
            if not any(_holds(name, phrase) for name in names):
                raise unknown(
                    "situation", phrase, {part for name in names for part in re.split(", (?:in )?", name)}
                )
        return [
            Situation(name, Verdict.INCONCLUSIVE, SKIPPED)
            if any(_holds(name, phrase) for phrase in self.skip)
            else dataclasses.replace(judge(), name=name)
            for name, judge in planned
        ]

    def against(self, reference: Bench) -> Result:
        bench = self.bench
        reference.habits.require_steps()
        bench.single_scalars = reference.single_scalars = bench.single_scalars or reference.single_scalars
        lengths = self.lengths or min(
            reference.habits.affordable, bench.habits.affordable, key=lambda one: one.longest
        )
        situations = self._judged(likeness.planned(bench, reference, lengths))
        keys = {"like": reference.name}
        return self._result(situations, f"it agrees with {reference.name}", keys, lengths, reference)

    def without_rule(self, unmatched: str = "") -> Result:
        lengths = self.lengths or self.bench.habits.affordable
        situations = self._judged(invariants.planned(self.bench, lengths, forms=not unmatched))
        keys = {"step": "the rate in each group"} if unmatched else {"rule": "none"}
        result = self._result(situations, "it does what any optimiser must", keys, lengths, self.bench)
        if result.verdict is Verdict.REFUTED or not unmatched:
            return dataclasses.replace(
                result, reason=f"{result.reason}; {unmatched or 'no update rule was checked'}"
            )
        reason = f"{unmatched}; give --like, --rule none, or a [rule] of your own with its --step"
        return dataclasses.replace(result, verdict=Verdict.INCONCLUSIVE, reason=reason)

    def with_rule(self, stated: Claimed) -> Result:
        lengths = self.lengths or self.bench.habits.bounded or Lengths(LONG, LONG)
        judge = RuleJudge(self.bench, stated, lengths)
        if not (claimed := judge.claimed):
            return self.without_rule(judge.unmatched)
        if not (self.lengths or self.skip) and len(judge.probe.g) and judge.plainly_departs(claimed):
            lengths = judge.lengths = self.bench.habits.affordable  # the verdict is settled
        curves: list[Result | None] = []

        def rate() -> Situation:
            try:
                curve, situation = rates.measure(self.bench, claimed, self.settings, lengths)
            except Exception as error:  # the optimiser's own, in a run longer or wider than the others
                return Situation(rates.NAME, Verdict.INCONCLUSIVE, f"the run raised {described(error)}")
            curves.append(curve)
            return situation

        situations = self._judged([*judge.planned(claimed), (rates.NAME, rate)])
        keys = {**claimed.keys.keys(), "step": spelling.tidy(str(claimed.step or "the rate in each group"))}
        keys = {key: value for key, value in keys.items() if key in ("method", "rule", "let", "step")}
        name = claimed.name if judge.given else f"{claimed.name}, identified by a fit,"
        return self._result(situations, f"it agrees with {name}", keys, lengths, self.bench, *curves)

    def _result(
        self,
        situations: list[Situation],
        agrees: str,
        keys: dict[str, Any],
        lengths: Lengths,
        fitted: Bench,
        curve: Result | None = None,
    ) -> Result:
        verdict, reason = _verdict(situations, agrees)
        notes = [f"it was given only {' and '.join(limits)}" for limits in [fitted.habits.limits] if limits]
        notes += ["float32 scalars were accepted"] * self.bench.single_scalars
        if (reached := self.bench.longest) < (lengths.longest if self.lengths else LONG):
            notes.append(f"the longest run had {reached:,} steps")
        if lengths.evaluations:
            notes.append(f"short runs ended each step after {lengths.evaluations} gradients from the closure")
        if error := self.bench.unsaved:
            notes.append(f"its state was only copied, since torch.save or torch.load raised {error}")
        shapes = ["x".join(map(str, shape)) or "()" for shape in fitted.habits.shapes]
        keys |= {key: value for key, value in (("shapes", shapes), ("skip", self.skip)) if value}
        curve = curve or Result(
            verdict=None, reason="", engine="the optimiser", steps=reached, n_range=(1, max(reached, 1))
        )
        return dataclasses.replace(
            curve,
            id=self.bench.name,
            kind="audit",
            verdict=verdict,
            reason="; ".join([reason, *(notes if verdict is not Verdict.REFUTED else ())]),
            situations=situations,
            experiment={**keys, **curve.experiment},
            seed=self.settings.seed,
        )


def _verdict(situations: list[Situation], agrees: str) -> tuple[Verdict, str]:
    departed, agreed, left = (
        [situation for situation in situations if situation.verdict is verdict]
        for verdict in (Verdict.REFUTED, Verdict.SUPPORTED, Verdict.INCONCLUSIVE)
    )
    if departed:
        first, count = departed[0], f"{len(departed)} of {len(situations)} situations"
        return Verdict.REFUTED, f'it departs in {count}, first in "{first.name}": {first.reason}'
    for one in left:
        if one.name.endswith(CORE) and one.reason.startswith((WITHHELD, NOT_FINITE)):
            return Verdict.INCONCLUSIVE, f'a fault could hide: in "{one.name}", {one.reason}'
    # Staying finite, or resuming as it ran, says nothing of the update itself.
    if all(one.name.startswith(("resumed", rates.NAME)) or one.reason.startswith(FINITE) for one in agreed):
        return Verdict.INCONCLUSIVE, f'no update was compared; in "{left[0].name}", {left[0].reason}'
    if not left:
        return Verdict.SUPPORTED, f"{agrees} in all {len(agreed)} situations"
    skipped = sum(one.reason == SKIPPED for one in left)
    names = ", ".join(
        [f'"{one.name}"' for one in left if one.reason != SKIPPED] + [f"{skipped} skipped"] * bool(skipped)
    )
    return (
        Verdict.SUPPORTED,
        f"{agrees} in {len(agreed)} of {len(situations)} situations; not compared: {names}",
    )
