"""How a check is run and how sure it must be."""

import numbers
from concurrent.futures import Executor
from dataclasses import dataclass

from harness.engines.choice import NAMES
from harness.model.errors import InputError, unknown
from harness.stats.limits import z_for

LOOKS = 8  # a check looks at its paths this many times at most, and each look spends part of alpha
ALPHA = 1e-3


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: int = 0
    engine: str = "auto"
    threads: int | None = None
    executor: Executor | None = None
    alpha: float = ALPHA  # the chance of refuting a true claim
    margin: float = 0.05  # smaller differences in an exponent are not judged
    budget: float | None = None  # path-steps
    simulate: bool = False  # "auto" then never takes the exact engine

    def __post_init__(self) -> None:
        if self.engine not in NAMES:
            raise unknown("engine", self.engine, NAMES)
        whole = numbers.Integral
        for valid, message in (
            (isinstance(self.seed, whole) and 0 <= self.seed < 2**64, "seed must be a whole number from 0 to 2^64 - 1"),
            (self.threads is None or (isinstance(self.threads, whole) and 1 <= self.threads <= 1024), "threads must be from 1 to 1024"),
            (1e-12 <= self.alpha <= 0.1, "alpha must be from 1e-12 to 0.1"),
            (0.005 <= self.margin <= 0.5, "margin must be from 0.005 to 0.5"),
            (self.budget is None or 2**22 <= self.budget <= 1e15, "budget must be from 4.2e6 to 1e15 path-steps"),
        ):  # fmt: skip
            if not valid:
                raise InputError(message)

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
