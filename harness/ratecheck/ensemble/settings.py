"""How a check is run and how sure it must be."""

import dataclasses
import numbers
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from ratecheck.engines.choice import NAMES
from ratecheck.errors import InputError, unknown
from ratecheck.stats.limits import z_for

LOOKS = 8  # a check looks at its paths this many times at most, and each look spends part of alpha
ALPHA, MARGIN = 1e-3, 0.05
LIGHT = 1 / 32  # of the budget, for one instance of a search or one cell of a sweep
RANGES: dict[str, tuple[Any, float, float]] = {
    "seed": (numbers.Integral, 0, 2**64 - 1),
    "threads": (numbers.Integral, 1, 1024),
    "alpha": (numbers.Real, 1e-12, 0.1),
    "margin": (numbers.Real, 0.005, 0.5),
    "budget": (numbers.Real, 4e6, 1e15),
}


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    engine: str = "auto"
    threads: int | None = None
    executor: Executor | None = None
    alpha: float = ALPHA  # the chance of refuting a true claim
    margin: float = MARGIN  # smaller differences in an exponent are not judged
    budget: float | None = None  # path-steps
    precise: bool = False  # take the paths that a comparison with a baseline needs
    compare_at: int | None = None  # the n that the baseline reached
    simulate: bool = False  # "auto" then never takes the exact engine
    effort: float = 1  # the part of the engine's budget that a check gets, where none is set

    def __post_init__(self) -> None:
        if self.engine not in NAMES:
            raise unknown("engine", self.engine, NAMES)
        for name, (kind, low, high) in RANGES.items():
            value = getattr(self, name)
            optional = value is None and name in ("threads", "budget")
            if not optional and not (isinstance(value, kind) and low <= value <= high):
                whole = " whole" if kind is numbers.Integral else ""
                raise InputError(f"{name} must be a{whole} number from {low:g} to {high:.3g}")
        if self.precise not in (True, False):
            raise InputError("precise must be True or False")
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise InputError("executor must be a concurrent.futures.Executor")
        if self.threads and (self.executor or self.engine not in ("auto", "cpu")):
            raise InputError("threads has an effect only on the cpu engine, and without a cluster; remove it")
        if self.executor and self.engine == "exact":
            raise InputError("the exact engine does not use a cluster; remove the scheduler or the executor")

    def lighter(self) -> "Settings":
        """For one of many instances."""
        budget = self.budget and max(LIGHT * self.budget, RANGES["budget"][1])
        return dataclasses.replace(self, budget=budget, effort=LIGHT * self.effort)

    def shared_by(self, checks: int) -> "Settings":
        return dataclasses.replace(self, alpha=max(self.alpha / checks, RANGES["alpha"][1]))

    def refuting_level(self, tests: int = 1) -> float:
        """The error allowed to each of this many tests in one look."""
        return self.alpha / LOOKS / tests

    @property
    def supporting_level(self) -> float:
        """Support needs every test to pass, so tests and the checks of a suite do not share this."""
        return max(self.alpha, ALPHA) / LOOKS

    @property
    def z_support(self) -> float:
        return z_for(self.supporting_level)
