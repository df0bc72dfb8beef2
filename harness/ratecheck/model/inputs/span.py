"""The n that a claim speaks of: the keys `from`, `to` and `at`."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import formula
from ratecheck.expr.formula import reading
from ratecheck.expr.graph import N, Node
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import Sequence, sequence_of
from ratecheck.model.inputs.experiment import Experiment, numbers
from ratecheck.model.inputs.keys import read_number, text_of

LARGEST = 2**40


@dataclass(frozen=True)
class Span:
    first: int = 1
    last: int | None = None
    at: Sequence | tuple[int, ...] | None = None  # a formula of k = 1, 2, ... that never falls, or a list

    @classmethod
    def read(cls, experiment: Experiment, let: formula.Scope) -> "Span":
        given = {"from": experiment.from_, "to": experiment.to}
        first, last = (None if text is None else read_number(key, text, let) for key, text in given.items())
        if not _whole([n for n in (first, last) if n is not None]) or (first or 1) > (last or np.inf):
            raise InputError("from and to are whole numbers from 1 to 2^40, with from no larger than to")
        span = cls(int(first or 1), int(last) if last else None)
        if experiment.at is None:
            return span
        with reading("at", experiment.at):
            span = dataclasses.replace(span, at=_read_at(experiment.at, let))
            named = span.near(np.array(span.at if isinstance(span.at, tuple) else [span.first]))
            if not len(named := named[span.includes(named)]):
                raise InputError("none of these n lies between from and to")
        last = int(named[-1]) if isinstance(span.at, tuple) else span.last
        return dataclasses.replace(span, first=int(named[0]), last=last)

    def near(self, n: Array) -> Array:
        """The first that `at` names from each of these n on; of a list, all of it."""
        if not isinstance(self.at, Sequence):
            return n if self.at is None else np.array(self.at)
        low, high = np.zeros(len(n)), np.ones(len(n))
        while np.any(short := (self.at(high) < n - 0.5) & (high < self.at.reach) & (high < LARGEST)):
            low, high = np.where(short, high, low), np.where(short, 2 * high, high)
        while np.any(high - low > 1):
            middle = np.ceil((low + high) / 2)
            enough = self.at(middle) >= n - 0.5
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        found = np.rint(self.at(high))
        return np.unique(found[found <= LARGEST]).astype(np.int64)

    def named(self, n: Array) -> Array:
        """Which of these n `at` names."""
        return np.isin(n, self.near(n))

    def includes(self, n: Array) -> Array:
        return self.named(n) & (n >= self.first) & (n <= (self.last or np.inf))


def every(period: int, first: int) -> Span:
    return Span(at=sequence_of((N - 1) * period + first))


def _whole(values: Any) -> bool:
    values = np.asarray(values, dtype=float)
    return bool(np.all((abs(values - np.rint(values)) < 1e-3) & (values >= 1) & (values <= LARGEST)))


def _read_at(at: Any, let: formula.Scope) -> Sequence | tuple[int, ...]:
    if isinstance(at, str):
        node: Node = formula.read(text_of(at), {**let, "k": N})
        if node.size > 1:
            raise InputError("this must be one number for each k")
        if node.varies:
            values = sequence_of(node)(np.arange(1.0, 1025))
            values = values[~(values > LARGEST)]
            if not len(values) or not _whole(values) or np.any(np.diff(values) < 0):
                raise InputError("for k = 1, 2, ... it must give rising whole numbers; floor(...) may help")
            return sequence_of(node)
        at = formula.fixed(node)
    values = numbers("it", at).ravel()
    if not _whole(values) or len(values) > 1000:
        raise InputError("give up to 1,000 whole numbers from 1 to 2^40, or a formula in k")
    return tuple(np.unique(np.rint(values).astype(np.int64)).tolist())
