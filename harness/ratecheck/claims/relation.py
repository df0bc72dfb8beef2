"""A relation between two formulas in n, as a proof's lemma states one. No optimiser is run.

The two are compared to 1e-9.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ratecheck.ensemble.runs import Work, grid
from ratecheck.ensemble.settings import Settings
from ratecheck.ensemble.trial import Trial
from ratecheck.errors import InputError
from ratecheck.expr import formula
from ratecheck.expr.graph import N
from ratecheck.expr.sequences import sequence_of
from ratecheck.model.inputs.experiment import Experiment, mentions
from ratecheck.model.inputs.keys import read_let, text_of
from ratecheck.model.inputs.span import Span
from ratecheck.results.result import Curve, Result, Verdict, count
from ratecheck.stats.limits import first_true

KEYS = ("from", "to", "at", "step", "let", "vary")
LAST, MOST = 1 << 16, 1 << 20
ROUNDING = 1e-9  # relative; ratios of gamma functions keep about this much at the last n


@dataclass(frozen=True)
class Relation:
    left: str
    sign: str  # "<=" or "=="
    right: str
    text: str = field(default="", compare=False)
    kind: ClassVar[str] = "relation"

    def unused_keys(self, experiment: Experiment) -> Iterator[tuple[str, str]]:
        for key in experiment.given():
            if key not in KEYS or (key == "step" and not mentions(self.text, "step")):
                yield key, f"'{key}' has no effect on a relation between formulas in n; remove it"

    def begin(self, experiment: Experiment, settings: Settings) -> tuple[list[Trial], Work[Result]]:
        def work() -> Work[Result]:
            yield from ()
            return self._judge(experiment)

        return [], work()

    def _judge(self, experiment: Experiment) -> Result:
        scope = {**read_let(experiment, None, None), "n": N}
        span = Span.read(experiment, scope)
        if experiment.step is not None:
            with formula.reading("step", experiment.step):
                scope["step"] = formula.read(text_of(experiment.step), scope)
        if (last := span.last or max(LAST, 2 * span.first)) > MOST:
            raise InputError(f"a relation is checked up to n = {count(MOST)} at most")
        n = span.near(np.arange(span.first, last + 1) if span.at is None else grid(last, 16, 4096))
        n = n[span.includes(n) & (n <= last)]
        with formula.reading("claim", f"{self.left} {self.sign} {self.right}"):
            sides = [formula.read(text, scope) for text in (self.left, self.right)]
            if any(side.size > 1 for side in sides):
                raise InputError("each side must be one number")
            left, right = (sequence_of(side)(n) for side in sides)
            if (i := first_true(~np.isfinite(left + right))) is not None:
                raise InputError(f"it is undefined at n = {n[i]}; say where it starts with 'from'")
        excess = (left - right) / np.maximum(abs(left) + abs(right), 1e-300)
        if self.sign == "==":  # a side that should be 0 keeps the rounding errors of its terms
            excess = abs(left - right) / np.maximum(abs(left) + abs(right), 1e-3 * abs(left).max() + 1e-300)
        worst = int(np.argmax(excess > ROUNDING if excess.max() > ROUNDING else excess))
        told = f"at n = {count(n[worst])}, the sides are {left[worst]:.10g} and {right[worst]:.10g}"
        fails = excess[worst] > ROUNDING
        return Result(
            verdict=Verdict.REFUTED if fails else Verdict.SUPPORTED,
            reason=told if fails else f"it holds up to rounding; in the worst case, {told}",
            closeness=float(np.max(left / right)) if np.all(right > 0) else None,
            n_range=(int(n[0]), int(n[-1])),
            label="left side",
            curve=Curve.of(n, left, left, left, right),
            engine="exact",
            steps=int(n[-1]),
        )
