"""The values that a step, a coefficient or a noise law's parameter may take."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ratecheck.expr.ops import Array


@dataclass(frozen=True)
class Allowed:
    wording: str
    holds: Callable[[Array], Array]


ANY = Allowed("defined", np.isfinite)
POSITIVE = Allowed("positive", lambda value: value > 0)
NOT_NEGATIVE = Allowed("0 or more", lambda value: value >= 0)
CHANCE = Allowed("positive and 1 at most", lambda value: (value > 0) & (value <= 1))
SHARE = Allowed("from 0 to 1", lambda value: (value >= 0) & (value <= 1))
DECAY = Allowed("0 or more and under 1", lambda value: (value >= 0) & (value < 1))
SWITCH = Allowed("true or false", lambda value: (value == 0) | (value == 1))
