"""How a formula in n behaves in the end: by algebra, or else read off its values far beyond any run."""

import functools
from dataclasses import dataclass, field

import numpy as np

from harness.model.leading import leading
from harness.model.operations import Array
from harness.model.sequences import Sequence


@functools.lru_cache(maxsize=256)
def _by_octave(sequence: Sequence) -> tuple[Array, Array]:
    """Powers of two up to the sequence's reach, and its logarithm there.

    A sequence that may oscillate is averaged over the octave before each.
    """
    n = 2.0 ** np.arange(1, np.log2(sequence.reach) + 1)
    if sequence.smooth or sequence.stepwise:
        return n, sequence.log(n)
    within = np.ceil(n[:, None] * np.random.default_rng(0).uniform(0.5, 1, 2048))
    with np.errstate(all="ignore"):
        return n, np.logaddexp.reduce(sequence.log(within), axis=1) - np.log(2048)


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
        n, log = _by_octave(sequence)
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
            return cls(round(float(np.polyfit(t, log, 1)[0]), 3 if sequence.smooth else 2) + 0.0)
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
    n, log = (values[:60] for values in _by_octave(sequence))
    with np.errstate(invalid="ignore"):
        rest = log - limit.power * np.log(n) - limit.logs * np.log(np.log(n))
        off = np.flatnonzero(
            ~(np.abs(rest[3:] - rest[:-3]) <= tolerance * max(1, abs(limit.power)) * np.log(8))
        )
    return float(2 * n[off[-1]]) if len(off) else 1
