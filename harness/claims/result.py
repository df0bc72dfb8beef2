"""What a check returns. The terminal, the JSON file and pytest all read this."""

import enum
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.model.operations import Array


class Verdict(enum.StrEnum):
    SUPPORTED = "supported"
    REFUTED = "refuted"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Exponent:
    """The slope of the metric against n on log scales, over the last two windows of the run."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Curve:
    """The mean at each n, its pointwise 95% interval, and what the claim predicts there."""

    n: list[int] = field(default_factory=list)
    mean: list[float] = field(default_factory=list)
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    predicted: list[float | None] | None = None

    @classmethod
    def of(cls, n: Array, mean: Array, low: Array, high: Array, predicted: Array | None = None) -> "Curve":
        """Up to the first overflow, with every early n and 16 points in each later octave at most."""
        finite = np.logical_and.accumulate(np.isfinite(low) & np.isfinite(high))
        last_of_each = np.diff(np.ceil(16 * np.log2(n[finite]) - 1e-9), append=np.inf) > 0
        keep = np.flatnonzero(last_of_each | (n[finite] <= 128))
        shown = None if predicted is None else [float(v) if np.isfinite(v) else None for v in predicted[keep]]
        return cls(n[keep].tolist(), mean[keep].tolist(), low[keep].tolist(), high[keep].tolist(), shown)

    def __repr__(self) -> str:
        return f"Curve({len(self.n)} points)"


@dataclass(frozen=True, kw_only=True)
class Result:
    id: str = "claim"
    claim: str = ""
    verdict: Verdict | None  # None from `run`, which only measures
    reason: str
    exponent: Exponent | None = None
    predicted_exponent: float | None = None
    closeness: float | None = None  # the largest measured value over its limit, where the claim sets one
    n_range: tuple[int, int]  # what the verdict rests on
    curve: Curve
    seed: int = 0
    engine: str
    paths: int
    steps: int
    overflowed: int = 0  # paths
    experiment: dict[str, Any] = field(default_factory=dict)  # the keys as read, with the defaults
    replay: str | None = None
    # For a theorem's form: its name, the verdict that it should get, and how many instances were checked.
    form: str | None = None
    expected: Verdict | None = None
    instances: int = 1


def count(n: float) -> str:
    """A number of steps or paths, for a sentence."""
    return f"{n:,.0f}" if n < 1e7 else f"{n:.1e}".replace("e+0", "e").replace("e+", "e")
