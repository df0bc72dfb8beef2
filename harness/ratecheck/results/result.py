"""What a check returns. The terminal, the JSON file, the report and pytest all read this."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ratecheck.expr.ops import Array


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
    """The mean (or the quantile) at each n, its pointwise 95% interval, and what the claim predicts there."""

    n: list[int | float] = field(default_factory=list)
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

    def spaced(self, per_octave: int, end: int | None = None) -> Array:
        """The places of so many points in each octave, among the first `end`."""
        return np.flatnonzero(np.diff(np.ceil(per_octave * np.log2(self.n[:end]) - 1e-9), append=np.inf) > 0)

    def at(self, places: Array) -> "Curve":
        """These of its measured points."""
        n, mean, low, high = (np.array(part)[places] for part in (self.n, self.mean, self.low, self.high))
        return Curve(n.tolist(), mean.tolist(), low.tolist(), high.tolist())

    def __repr__(self) -> str:
        return f"Curve({len(self.n)} points)"


@dataclass(frozen=True)
class Level:
    """The curve over the nine octaves up to n, as a baseline needs it: with one standard error for each."""

    n: int
    log_mean: float
    log_mean_error: float
    slope: float | None
    slope_error: float | None


@dataclass(frozen=True)
class Cell:
    """One point of a sweep. An exponent is None where the curve is no power."""

    values: dict[str, float]
    verdict: Verdict | None
    measured: float | None
    claimed: float | None

    @property
    def name(self) -> str:
        """What the sweep's `levels` have it under."""
        return ", ".join(f"{name} = {value:.12g}" for name, value in self.values.items())


@dataclass(frozen=True)
class Situation:
    """One part of an audit."""

    name: str
    verdict: Verdict
    reason: str
    code: str | None = None  # lines that reproduce a departure


@dataclass(frozen=True)
class DataTaken:
    """What was taken from a data set. A column with no name is given by its number."""

    rows: int
    features: list[str] = field(default_factory=list)
    target: str | None = None  # None where a Python function gets the data as they are
    classes: list[str] = field(default_factory=list)  # the labels taken as negative and as positive


@dataclass(frozen=True)
class Checked:
    """One condition for a verdict about the limit."""

    name: str
    holds: bool
    says: str
    value: float | None = None
    limit: float | None = None


@dataclass(frozen=True)
class FarRun:
    """The run, set down in the last regime, that a verdict about the limit rests on."""

    step_factor: float
    stride: float  # the real steps that each of its own stands for
    paths: int
    steps: int
    from_n: float | None  # about where the real run enters that regime
    curve: Curve


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """docs/results.md describes each field."""

    id: str = "claim"
    kind: str = "measure"
    claim: str = ""
    verdict: Verdict | None  # None where there is no claim
    reason: str
    exponent: Exponent | None = None
    predicted_exponent: float | None = None
    order: str | None = None  # of a rate: "O", "Omega" or "Theta"
    closeness: float | None = None  # the largest measured value over its limit, where the claim sets one
    n_range: tuple[int | float, int | float] = (1, 1)  # what the verdict rests on
    conditions: list[Checked] = field(default_factory=list)
    far: FarRun | None = None
    label: str = ""  # of the curve
    variable: str = "n"
    curve: Curve = field(default_factory=Curve)
    others: dict[str, Curve] = field(default_factory=dict)
    levels: dict[str, list[Level]] = field(default_factory=dict)  # for each instance
    falls: dict[str, Curve] = field(default_factory=dict)  # of the instances that fall faster than any power
    overflows: list[str] = field(default_factory=list)  # the instances in which a path overflowed
    seed: int = 0
    engine: str
    engine_note: str | None = None  # why a long run stayed off the machine's GPU
    paths: int = 1
    steps: int = 1
    overflowed: int = 0  # paths
    experiment: dict[str, Any] = field(default_factory=dict)  # the keys as read, with the defaults
    data: list[DataTaken] = field(default_factory=list)  # a second entry is that of [versus]
    replay: str | None = None
    theory: list[str] = field(default_factory=list)
    suggestion: str | None = None
    # Of a search or a theorem's form, whose other fields are those of its worst instance.
    instances: int = 1
    undecided: int = 0
    counterexample: dict[str, Any] | None = None
    claim_file: str | None = None
    # Of a theorem's form.
    form: str | None = None
    expected: Verdict | None = None
    statement: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    cells: list[Cell] = field(default_factory=list)
    situations: list[Situation] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<{self.verdict or 'measured'}: {self.claim or self.label}; {self.reason}>"

    @classmethod
    def show_with(cls, as_html: Callable[["Result"], str]) -> None:
        """Set how notebooks show results. The report lies above this module, and hands its function down."""
        cls._repr_html_ = as_html  # type: ignore[attr-defined]

    @property
    def key(self) -> str:
        """What a baseline matches it by."""
        return f"{self.id} ({self.form})" if self.form else self.id

    @property
    def is_drawn(self) -> bool:
        """Whether it is a theorem's form, whose experiment is that of the worst of many instances."""
        return bool(self.form) and self.instances > 1

    @property
    def counts_steps(self) -> bool:
        """Whether its curve is against the step or the horizon, and not against a parameter or the epoch."""
        return self.variable in ("n", "T")

    @property
    def as_expected(self) -> bool:
        return self.verdict in (self.expected or Verdict.SUPPORTED, None)

    @property
    def nearness(self) -> float:
        """How near it comes to failing, for ranking the instances of one claim. Over 0, it looks false."""
        if self.exponent and self.predicted_exponent is not None:
            excess = self.exponent.estimate - self.predicted_exponent
            return {"Theta": abs(excess), "Omega": -excess}.get(self.order or "O", excess)
        return float(np.log(self.closeness)) if self.closeness else -10.0


def count(n: float) -> str:
    """A number of steps or paths, for a sentence."""
    if n % 1 and n < 100:
        return f"{n:.3g}"
    return f"{n:,.0f}" if n < 1e7 else f"{n:.1e}".replace("e+0", "e").replace("e+", "e")
