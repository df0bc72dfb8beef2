"""Which built-in rule an optimiser follows: each is fitted to a short trace, rounded, and must then match."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from ratecheck.auditing.rules.reference import Claimed, Reference, with_method
from ratecheck.auditing.rules.unrolled import Stepwise
from ratecheck.auditing.trace import Trace
from ratecheck.expr.ops import Array, Op
from ratecheck.model.method.rules import RULES

FITTED = 4  # elements of each tensor, where they follow the rule apart; the match is checked on all
SWITCHES = ("nesterov", "centered")
# Where a coefficient has no default, or an option is to be tried.
GUESSES = {
    "alpha": 0.9,
    "beta": 0.9,
    "c": 0.5,
    "momentum": 0.5,
    "nesterov": 1,
    "centered": 1,
    "initial_accumulator_value": 1e-3,
}
UNTRIED = ("ftrl_sgdm", "extragradient", "sam", "storm", "lsvrg", "clipped_sgd")
TRIED_FIRST = ("sgd", "torch_sgd", "adam", "adamw")  # among rules that agree, these names are the usual ones
CONVENTIONS = {
    "msgd": "the rate is inside the buffer",
    "nesterov": "the rate is inside the buffer, and the gradient is taken ahead",
    "shb": "the buffer is an average that starts from 0",
    "torch_sgd": "the rate is outside the buffer, which starts from the first gradient",
    "adam": "any weight decay is added to the gradient",
    "adamw": "the weight decay is kept out of the averages",
    "adam_eps_hat": "eps is added before the bias correction",
    "amsgrad": "it divides by the largest second moment so far",
}


def identify(claimed: Claimed, probe: Trace) -> Iterator[Claimed]:
    """The rules that match the probe under the claimed step, or else under a multiple of it.

    Adaptive rules come last: with no second moment left, their eps would pass for that multiple.
    """
    if not len(probe.g):
        return
    names = [name for name in dict.fromkeys([*TRIED_FIRST, *RULES]) if name not in UNTRIED]
    scales = (False, True) if claimed.step or np.allclose(probe.rate, probe.lr, 1e-6, 0) else (False,)
    tries = itertools.product(scales, names)
    for scaled, name in sorted(tries, key=lambda one: "eps" in RULES[one[1]].parameters):
        for start in _starts(name, probe.settings)[: 1 if scaled else None]:
            found = _Fit(claimed, probe, name, start | ({"scale": 1.0} if scaled else {})).best()
            if found and not Reference(found, probe).compare().departure:
                yield found


def _starts(name: str, settings: dict[str, float]) -> list[dict[str, float]]:
    """Where to begin: at the optimiser's own settings of the same names, with no option, and with each.

    An option that starts at 0 stays off.
    """
    defaults = {key: float(default or GUESSES[key]) for key, default in RULES[name].parameters.items()}
    options = [key for key, value in defaults.items() if not value]
    plain = defaults | ({"momentum": 0.9} if name == "torch_sgd" else {})
    starts = [{key: settings.get(key, value) for key, value in defaults.items()}, plain]
    starts += [plain | {key: GUESSES.get(key, 0.01)} for key in options]
    return [start for i, start in enumerate(starts) if start not in starts[:i]]


def convention(found: Claimed, claimed: Claimed) -> str:
    name = found.name.partition("(")[0]
    note = f": {CONVENTIONS[name]}" if name in CONVENTIONS and not claimed.name.startswith(f"{name}(") else ""
    return f"this is {found.name}{f' with the step {found.step}' * (found.step != claimed.step)}{note}"


class _Fit:
    def __init__(self, claimed: Claimed, probe: Trace, name: str, start: dict[str, float]) -> None:
        self.claimed, self.name, self.start = claimed, name, start
        reference = Reference(with_method(claimed, self._text(start)), probe)
        reference = reference.of(probe.leading(FITTED)) if reference.separable else reference
        self._given = {
            key: node for key, node in reference.system.coefficients.items() if node.op == Op.PARAM
        }
        self._follow = reference.follower(Stepwise(reference.separable), list(self._given.values()))
        self._x = reference.trace.x[..., None]
        self._size = abs(np.diff(self._x, axis=0)).mean(0) + 1e-300

    def _text(self, values: dict[str, float]) -> str:
        """Leading coefficients by place, and options by name unless they are off."""
        words = []
        for key, default in RULES[self.name].parameters.items():
            word = "true" if key in SWITCHES else f"{values[key]:.12g}".replace("e-0", "e-")
            if default != "0" or values[key]:
                words.append(word if default != "0" and key != "weight_decay" else f"{key}={word}")
        return f"{self.name}({', '.join(words)})" if words else self.name

    def _residuals(self, values: Mapping[str, Any]) -> Array:
        """(residual, candidate), each relative to its coordinate's moves."""
        given = [np.reshape(values[key], (1, 1, -1)) for key in self._given]
        found = np.concatenate([*self._follow(given, np.ravel(values.get("scale", 1)))])
        apart = np.nan_to_num((found - self._x[1:]) / self._size, nan=1e6, posinf=1e6, neginf=-1e6)
        return np.arcsinh(apart).reshape(-1, apart.shape[-1])

    def _misfit(self, values: dict[str, float]) -> float:
        return abs(self._residuals(values)).max()

    def best(self) -> Claimed | None:
        """Each coefficient in turn gets the fewest digits that fit as well, and the rest are fitted again."""
        free = [key for key, value in self.start.items() if value and key not in SWITCHES]
        values = self._solved(self.start, free)
        if self._misfit(values) > 1e-4 or values.get("scale", 1) <= 0:
            return None
        while free:
            key, allowed = free.pop(0), 10 * self._misfit(values) + 1e-10
            tried = (values | {key: float(f"{values[key]:.{digits}g}")} for digits in range(1, 13))
            values = next((v for v in (values | {key: 0.0}, *tried) if self._misfit(v) <= allowed), values)
            values = self._solved(values, free)
        return with_method(self.claimed, self._text(values), values.get("scale", 1))

    def _solved(self, values: dict[str, float], keys: list[str]) -> dict[str, float]:
        """By least squares; for those that range over decades, in their logarithms."""
        if not keys or self._misfit(values) < 1e-11:
            return values
        logs = np.array([[key in ("eps", "initial_accumulator_value", "weight_decay")] for key in keys])

        def at(points: Array) -> dict[str, Any]:
            return values | dict(zip(keys, np.where(logs, np.exp(points.clip(-90, 9)), points), strict=True))

        @functools.lru_cache(maxsize=1)
        def around(*point: float) -> tuple[Array, Array]:
            """The residuals and their slopes, which cost no more together than either alone."""
            found = self._residuals(at(np.array(point)[:, None] + 1e-7 * np.eye(len(keys), len(keys) + 1, 1)))
            return found[:, 0].copy(), (found[:, 1:] - found[:, :1]) / 1e-7

        start = np.array([[values[key]] for key in keys])
        start = np.where(logs, np.log(abs(start) + 1e-30), start)[:, 0]
        options = {"method": "lm", "xtol": 1e-15, "ftol": 1e-4, "max_nfev": 40}
        point = least_squares(lambda p: around(*p)[0], start, lambda p: around(*p)[1], **options).x
        return {key: float(np.ravel(value)[0]) for key, value in at(point[:, None]).items()}
