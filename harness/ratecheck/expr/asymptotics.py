"""How a formula in n behaves in the end: by algebra, or else read off its values far beyond any run."""

import functools
from dataclasses import dataclass, field

import numpy as np

from ratecheck.expr.leading import leading
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import Sequence

SAMPLES = 1 << 14


@functools.lru_cache(maxsize=256)
def _by_octave(sequence: Sequence) -> tuple[Array, Array, Array]:
    """Powers of two up to the sequence's reach, its logarithm there, and the error of that.

    A sequence that may oscillate is averaged over samples from the octave before each.
    """
    if (logs := sequence.cancelled) is not None:
        return 2.0 ** np.arange(1, len(logs) + 1), logs, np.zeros(len(logs))
    n = 2.0 ** np.arange(1, np.log2(sequence.reach) + 1)
    if sequence.smooth or sequence.stepwise:
        return n, sequence.log(n), np.zeros(len(n))
    within = np.ceil(n[:, None] * np.random.default_rng(0).uniform(0.5, 1, SAMPLES))
    with np.errstate(all="ignore"):
        logs = sequence.log(within)
        top = np.nan_to_num(logs.max(1), neginf=0, posinf=0)
        scaled = np.exp(logs - top[:, None])
        return n, np.log(scaled.mean(1)) + top, np.nan_to_num(scaled.std(1) / scaled.mean(1)) / SAMPLES**0.5


@dataclass(frozen=True)
class Asymptote:
    """n^power · log(n)^logs · log(log(n))^loglogs. An infinite power is `geometric`: beyond all others."""

    power: float
    logs: float = 0
    loglogs: float = 0
    symbolic: bool = field(default=False, compare=False)

    @classmethod
    @functools.lru_cache(maxsize=256)
    def of(cls, sequence: Sequence) -> "Asymptote":
        if term := leading(sequence.root):
            return cls(float(term.order[0]), term.order[1], term.order[2], symbolic=True)
        n, log, error = _by_octave(sequence)
        far = slice(60, None) if len(n) > 100 else slice(-4 if sequence.stepwise else -len(n) // 3, None)
        t, log = np.log(n[far]), log[far]
        t, log = t[np.isfinite(log)], log[np.isfinite(log)]
        if len(t) < 4:
            return cls(np.inf if np.any(_by_octave(sequence)[1][far] == np.inf) else -np.inf)
        half = len(t) // 2
        early, late = (log[half] - log[0]) / (t[half] - t[0]), (log[-1] - log[half]) / (t[-1] - t[half])
        if abs(late) > 3 and abs(late) > 1.1 * abs(early):
            return cls(float(np.copysign(np.inf, late)))
        if len(n) <= 100:  # too near to tell a log factor from a power
            digits = 3 if sequence.smooth else 2 if error[far].max() < 0.02 else 1
            return cls(round(float(np.polyfit(t, log, 1)[0]), digits) + 0.0)
        power, logs, _ = np.linalg.lstsq(np.stack([t, np.log(t), t**0], axis=1), log)[0]
        return cls(round(float(power), 6) + 0.0, round(float(logs), 3))

    @property
    def geometric(self) -> bool:
        return bool(np.isinf(self.power))

    @property
    def vanishes(self) -> bool:
        return (self.power, self.logs, self.loglogs) < (0, 0, 0)

    def summable(self, exponent: float = 1) -> bool:
        """Whether the sum of the sequence's powers converges, by Bertrand's test."""
        order = (self.power, self.logs, self.loglogs)
        return tuple(round(part * exponent, 10 if self.symbolic else 5) for part in order) < (-1, -1, -1)


def settles_at(sequence: Sequence, tolerance: float) -> float:
    """The n from which the slope over each eightfold range is within tolerance of the asymptote's."""
    limit = Asymptote.of(sequence)
    if limit.geometric:
        return 1
    n, log, error = (values[:60] for values in _by_octave(sequence))
    with np.errstate(invalid="ignore"):
        rest = log - limit.power * np.log(n) - limit.logs * np.log(np.log(n))
        off = np.flatnonzero(
            ~(
                np.abs(rest[3:] - rest[:-3])
                <= tolerance * max(1, abs(limit.power)) * np.log(8) + 4 * np.hypot(error[3:], error[:-3])
            )
        )
    return float(2 * n[off[-1]]) if len(off) else 1


def shows_its_power(sequence: Sequence, tolerance: float) -> bool:
    """Whether it is a plain power by the end of its reach. A log factor's slope changes for longer."""
    logs = _by_octave(sequence)[1][-10::3]
    earlier, last = abs(np.diff(logs, 2)) / np.log(8)
    return bool(np.isfinite(logs).all() and last < tolerance * (2.5 if last < earlier / 2 else 1))
