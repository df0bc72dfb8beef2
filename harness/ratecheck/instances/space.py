"""The instances that `[vary]` and a family's name stand for."""

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr.formula import reading
from ratecheck.model.inputs.experiment import Experiment, mentions
from ratecheck.model.inputs.keys import read_number, require_free
from ratecheck.model.inputs.named_losses import FAMILIES, OVER_DATA, loss_name

MOST_VALUES = 1000
FIXABLE = ("mu", "L")


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    @property
    def _wide(self) -> bool:
        return self.low > 0 and self.high >= 100 * self.low

    def moved(self, value: float, share: float) -> float:
        """By this share of the range."""
        low, now, high = map(math.log if self._wide else float, (self.low, value, self.high))
        return self.at(min(max((now - low) / (high - low) + share, 0), 1), 3)

    def along(self, shares: np.ndarray) -> np.ndarray:
        """The values this far along it, unrounded."""
        spaced = (
            self.low * (self.high / self.low) ** shares
            if self._wide
            else self.low + shares * (self.high - self.low)
        )
        return np.clip(spaced, self.low, self.high)

    def at(self, share: float, digits: int) -> float:
        """This far along it, to so many digits of its width. Over two decades or more, on a log scale."""
        if self._wide:
            value = float(f"{self.low * (self.high / self.low) ** share:.{digits}g}")
        else:
            width = self.high - self.low
            value = round(self.low + share * width, digits - math.ceil(math.log10(width / 2)))
        return self.high if share == 1 else self.low if share == 0 else min(max(value, self.low), self.high)


class Space:
    """An instance is given by a value for each name and, for a family, by `loss`: one of its problems."""

    def __init__(self, claim: object, experiment: Experiment, own: str | None = None) -> None:
        """`own` is a name that the claim itself varies."""
        self.experiment, name = experiment, loss_name(experiment)
        self.family = (
            name if name in FAMILIES and not (name in OVER_DATA and experiment.data is not None) else None
        )
        self.axes = {name: read_axis(name, value) for name, value in experiment.vary.items() if name != own}
        self._claim = claim
        # The constants of a family that [let] fixes.
        self.fixed = {
            name: _positive(name, experiment.let[name])
            for name in FIXABLE
            if self.family and name in experiment.let
        }
        for name in self.axes:
            require_free("vary", name)
            if name in experiment.let:
                raise InputError(f"'{name}' is in both [let] and [vary]; keep one")
            if not self._uses(name):
                raise InputError(f"[vary] '{name}' is used by no formula; use it or remove it")
        for key in (
            ("start", "minimizer", "solution", "regularizer", "data", "dimension") if self.family else ()
        ):
            if getattr(experiment, key) is not None:
                raise InputError(
                    f"the family {self.family} sets its own {key}; remove it, or write the loss out"
                )

    def _uses(self, name: str) -> bool:
        return mentions(self._claim, name) or dataclasses.replace(self.experiment, vary={}).mentions(name)

    def __bool__(self) -> bool:
        return bool(self.family or self.axes)

    @property
    def size(self) -> float:
        sizes = [math.inf if isinstance(axis, Range) else len(axis) for axis in self.axes.values()]
        return math.inf if self.family else math.prod(sizes)

    def grid(self, points: int) -> list[dict[str, Any]]:
        """Every combination, with so many points on each range."""
        axes = [
            list(dict.fromkeys(axis.at(s, 3) for s in np.linspace(0, 1, points).tolist()))
            if isinstance(axis, Range)
            else axis
            for axis in self.axes.values()
        ]
        combinations = itertools.islice(itertools.product(*axes), 100_000)
        return [dict(zip(self.axes, values, strict=True)) for values in combinations]

    def instance(self, values: Mapping[str, Any]) -> Experiment:
        let = {name: value for name, value in values.items() if name != "loss"}
        left = {name: value for name, value in self.experiment.vary.items() if name not in self.axes}
        experiment = dataclasses.replace(self.experiment, vary=left, let={**let, **self.experiment.let})
        if not (problem := values.get("loss")):
            return experiment
        keys = {key: value for key, value in problem.keys.items() if key != "noise"}
        for name in sorted(keys["let"].keys() & experiment.let.keys()):
            raise InputError(f"the family {self.family} has a '{name}' of its own; choose another name")
        known = {
            name: v
            for name, v in problem.constants.items()
            if self._uses(name) and name not in experiment.let
        }
        keys["let"] = {**keys["let"], **known, **experiment.let}
        keys["domain"] = experiment.domain or keys.get("domain")
        return dataclasses.replace(experiment, **keys)


def _positive(name: str, value: Any) -> float:
    if (number := read_number(f"[let] {name} =", value, {})) <= 0:
        raise InputError(f"[let] {name} must be positive")
    return number


def read_axis(name: str, value: Any) -> Range | list[float]:
    key = f"[vary] {name} ="
    if isinstance(value, str) and len(ends := re.split(r"\.\.\.?|…|\bto\b", value)) == 2:
        low, high = (read_number(key, end, {}) for end in ends)
        if low < high and np.isfinite(high - low):
            return Range(low, high)
    elif isinstance(value, list | tuple | range | np.ndarray) and 0 < len(value) <= MOST_VALUES:
        return list(dict.fromkeys(read_number(key, item, {}) for item in value))
    with reading(key, value):
        raise InputError(
            f'write a range from low to high, "0.5..0.9", or up to {MOST_VALUES} values, [0.5, 0.9]'
        )
