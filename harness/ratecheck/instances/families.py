"""Generated losses with known minimisers and constants, as Hypothesis strategies.

Each problem is written in the claim language, so any instance can be printed as a claim file. Instances
shrink towards few dimensions and round numbers, and their minimisers lie away from the origin.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from hypothesis import strategies as st

from ratecheck.expr.ops import Array
from ratecheck.model.build import read_system
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.model.system import System

T = TypeVar("T")
Spectra = st.SearchStrategy[tuple[float, float]] | None  # of a least curvature and a condition number
DIMENSIONS = (1, 2, 3, 5, 8, 16)
# Each with variance sigma^2.
LIGHT_NOISE = ("gaussian({})", "uniform(sqrt(3)*{})", "rademacher({})", "student_t(8, sqrt(3/4)*{})")


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A loss g with its noise and a start, and what is known of them."""

    family: str
    keys: dict[str, Any]
    smoothness: float = np.inf  # L: the gradient's Lipschitz constant
    sampled_smoothness: float = np.inf  # the same in the mean square for sampled gradients
    curvature: float = 0  # the least at the minimiser; for a flat one, that felt under the noise
    pl: float = 0  # kappa, with |grad g|^2 >= kappa (g - g*) everywhere
    growth: tuple[float, float] = (0, 0)  # (delta, T): |grad g|^2 < delta (g - g*) only where g < T
    gradient_bound: float = np.inf  # G: on every sampled subgradient in the domain
    diameter: float = np.inf
    slope: float = np.inf  # the same for the loss's own subgradients

    @property
    def constants(self) -> dict[str, float]:
        """Those that it has, by the names that a claim file's formulas may use."""
        known = {"L": self.smoothness, "mu": self.pl / 2, "G": self.slope, "D": self.diameter}
        return {name: float(value) for name, value in known.items() if 0 < value < np.inf}

    def experiment(self, let: dict[str, Any] | None = None, **keys: Any) -> Experiment:
        """The problem with a method, a step and any other keys."""
        return Experiment(**{**self.keys, **keys, "let": {**self.keys["let"], **(let or {})}})

    @functools.cached_property
    def _system(self) -> System:
        return read_system(self.experiment(step=0))

    @property
    def start(self) -> Array:
        return self._system.start

    @property
    def minimizer(self) -> Array:
        return self._system.objective.minimizer

    def gap(self, point: Array) -> float:
        return float(np.diff(self._system.loss.values(np.array([self.minimizer, point])))[0])

    def gradient(self, point: Array) -> Array:
        return self._system.loss.gradients(point)[0]

    def variance(self, point: Array) -> float:
        """E|sampled gradient - gradient|^2."""
        return float(self._system.noise_variance(point[None], 1)[0])


def choice(options: Sequence[T]) -> st.SearchStrategy[T]:
    """One of the options, shrinking towards the first.

    Hypothesis mixes constants from whatever modules are loaded into the numbers that it draws, so a seed
    would give other instances under pytest than from the command. Its booleans are free of that.
    """
    bits = (len(options) - 1).bit_length() + 2
    place = st.tuples(*[st.booleans()] * bits).map(
        lambda drawn: sum(b << i for i, b in enumerate(drawn[::-1]))
    )
    return place.map(lambda i: options[i * len(options) >> bits])


def _place(draw: st.DrawFn, reach: float) -> tuple[np.random.Generator, Array, Array]:
    """A source of arrays, a minimiser, and a start up to `reach` from it in each coordinate."""
    d, random = draw(choice(DIMENSIONS)), np.random.default_rng(draw(choice(range(256))))
    center = random.choice([-3.0, -2, -1, 1, 2, 3], d)
    return random, center, center + reach * random.choice([-1, -0.5, 0.5, 1], d)


def _noise(draw: st.DrawFn, sigmas: Sequence[float] = (1, 0.5, 0.25)) -> str:
    return draw(choice(LIGHT_NOISE)).format(draw(choice(sigmas)))


def _spectrum(draw: st.DrawFn, random: np.random.Generator, d: int, spectra: Spectra) -> tuple[Array, Array]:
    """Eigenvalues from mu to L, and a rotation."""
    least, condition = (
        draw(spectra) if spectra is not None else (draw(choice((1, 0.5, 2))), draw(choice((2, 4, 8))))
    )
    rotation = np.linalg.qr(random.normal(size=(d, d)))[0] if draw(choice((False, True, True))) else np.eye(d)
    spectrum = least * np.geomspace(1, condition, d)
    return np.round(spectrum, 2 if spectra is None else 12), rotation


def _strongly_convex(least: float, most: float, sampled: float | None = None) -> dict[str, Any]:
    return {
        "smoothness": most,
        "sampled_smoothness": sampled or most,
        "pl": 2 * least,
        "growth": (2 * least, 0),
    }


@st.composite
def quadratic(draw: st.DrawFn, spectra: Spectra = None) -> Problem:
    """A quadratic with a chosen spectrum and rotation, under additive noise."""
    random, center, start = _place(draw, 2)
    spectrum, rotation = _spectrum(draw, random, len(center), spectra)
    matrix = rotation * spectrum @ rotation.T
    let = {"center": center, "H": (matrix + matrix.T) / 2}
    keys = {"loss": "dot(x - center, H @ (x - center))/2", "let": let, "noise": _noise(draw)}
    return Problem(
        family="quadratic",
        keys={**keys, "start": start, "minimizer": center},
        curvature=spectrum[0],
        **_strongly_convex(spectrum[0], spectrum[-1]),
    )


@st.composite
def least_squares(draw: st.DrawFn, spectra: Spectra = None) -> Problem:
    """Least squares over generated rows that no x fits exactly, under minibatch noise."""
    random, center, start = _place(draw, 2)
    d, batch = len(center), draw(choice((1, 2, 4)))
    spectrum, rotation = _spectrum(draw, random, d, spectra)
    columns = np.linalg.qr(random.normal(size=(d + 8, d + 1)))[0] * np.sqrt(d + 8)
    features = columns[:, :d] * np.sqrt(spectrum) @ rotation.T
    data = np.column_stack([features, features @ center + 0.5 * columns[:, d]])
    keys = {"loss": "(dot(a, x) - b)^2/2", "data": data, "let": {}, "noise": f"minibatch({batch})"}
    return Problem(
        family="least_squares",
        keys={**keys, "start": start, "minimizer": center},
        curvature=spectrum[0],
        **_strongly_convex(spectrum[0], spectrum[-1], spectrum[-1] + (features**2).sum(1).max() / batch),
    )


@st.composite
def logistic(draw: st.DrawFn, ridges: Sequence[float] = (0.25, 0.125)) -> Problem:
    """Logistic regression with a ridge term over generated rows, under minibatch noise."""
    random, planted, start = _place(draw, 2)
    d, batch, ridge = len(planted), draw(choice((1, 2, 4))), draw(choice(ridges))
    features = np.round(random.normal(size=(12, d)) * 2 / np.sqrt(d), 2)
    labels = np.where(features @ planted > 0, 1, -1) * np.where(np.arange(12) < 1, -1, 1)
    center = np.zeros(d)
    for _ in range(30):  # Newton's method
        wrong = 1 / (1 + np.exp(labels * (features @ center)))
        hessian = features.T * (wrong * (1 - wrong)) @ features / 12 + ridge * np.eye(d)
        center = center - np.linalg.solve(hessian, ridge * center - features.T @ (labels * wrong) / 12)
    keys = {"loss": "log(1 + exp(-b*dot(a, x))) + ridge*norm(x)^2/2", "let": {"ridge": ridge}}
    keys |= {"data": np.column_stack([features, labels]), "noise": f"minibatch({batch})"}
    most = ridge + np.linalg.norm(features, 2) ** 2 / 48
    return Problem(
        family="logistic",
        keys={**keys, "start": np.round(center + start - planted, 1), "minimizer": center},
        curvature=np.linalg.eigvalsh(hessian)[0],
        **_strongly_convex(ridge, most, most + (features**2).sum(1).max() / (4 * batch)),
    )


def _separable(
    draw: st.DrawFn, family: str, term: str, let: dict[str, float], sigmas: Sequence[float], **known: Any
) -> Problem:
    """The sum of a term in u = x - center over the coordinates."""
    _, center, start = _place(draw, 1)
    loss = "sum({})".format(term.replace("U", "(x - center)"))
    keys = {"loss": loss, "let": {**let, "center": center}, "noise": _noise(draw, sigmas)}
    keys |= {"start": start, "minimizer": center}
    return Problem(family=family, keys=keys, sampled_smoothness=known["smoothness"], **known)


_U = np.linspace(1e-3, 40, 40_000)


def _growth(value: Array, slope: Array, delta: float) -> tuple[float, float]:
    """If each term has slope^2 >= 2 delta value - m, the ratio is under delta only where g < d m/delta."""
    return delta, float(1.01 * max(DIMENSIONS) * np.max(2 * delta * value - slope**2) / delta)


@st.composite
def one_well(draw: st.DrawFn) -> Problem:
    """Non-convex, with one stationary point and the Polyak–Łojasiewicz inequality."""
    h = draw(choice((1, 0.75, 0.6)))
    pl = 0.999 * float(np.min((_U + h * np.sin(2 * _U)) ** 2 / (_U**2 / 2 + h * np.sin(_U) ** 2)))
    known = {"smoothness": 1 + 2 * h, "curvature": 1 + 2 * h, "pl": pl, "growth": (pl, 0)}
    return _separable(draw, "one_well", "U^2/2 + h*sin(U)^2", {"h": h}, (1, 0.5, 0.25), **known)


@st.composite
def many_wells(draw: st.DrawFn) -> Problem:
    """Non-convex, with three or more local minima in each coordinate."""
    h = draw(choice((1, 1.5)))
    growth = _growth(_U**2 / 10 + h * np.sin(_U) ** 2, _U / 5 + h * np.sin(2 * _U), 0.1)
    known = {"smoothness": 0.2 + 2 * h, "curvature": h, "growth": growth}
    return _separable(draw, "many_wells", "U^2/10 + h*sin(U)^2", {"h": h}, (1, 0.5, 2), **known)


@st.composite
def robust(draw: st.DrawFn) -> Problem:
    """Geman and McClure's bounded loss, whose gradient fades far from the minimiser."""
    h = draw(choice((1, 2)))
    known = {"smoothness": 2 * h, "curvature": 2 * h, "growth": (np.inf, h * max(DIMENSIONS))}
    return _separable(draw, "robust", "h*U^2/(1 + U^2)", {"h": h}, (0.5, 0.25), **known)


@st.composite
def flat_bottomed(draw: st.DrawFn) -> Problem:
    """Quartic at the minimiser, and quadratic from distance 1 on, so that the gradient is Lipschitz."""
    value, slope = (
        np.where(_U <= 1, _U**4 / 4, 1.5 * _U**2 - 2 * _U + 0.75),
        np.where(_U <= 1, _U**3, 3 * _U - 2),
    )
    known = {"smoothness": 3, "curvature": 0.25, "growth": _growth(value, slope, 1)}
    term = "where(abs(U) <= 1, U^4/4, 3*U^2/2 - 2*abs(U) + 3/4)"
    return _separable(draw, "flat_bottomed", term, {}, (1, 2), **known)


@st.composite
def nonsmooth(draw: st.DrawFn) -> Problem:
    """A norm of x - center on a box or a ball, under bounded noise."""
    _, center, _ = _place(draw, 1)
    d, scale = len(center), draw(choice((1, 0.5, 0)))
    loss, slope = draw(
        choice((("norm(x - center)", 1), ("max(abs(x - center))", 1), ("sum(abs(x - center))", d**0.5)))
    )
    if draw(choice((True, False))):
        domain, diameter, start = "box(-4, 4)", 8 * d**0.5, -4 * np.sign(center)
    else:
        radius = np.ceil(np.linalg.norm(center))
        domain, diameter, start = f"ball({radius:g})", 2 * radius, -center
    noise = f"{draw(choice(('uniform', 'rademacher')))}({scale})"
    keys = {"loss": loss, "let": {"center": center}, "noise": noise, "domain": domain}
    keys |= {"start": start, "minimizer": center}
    return Problem(
        family="nonsmooth", keys=keys, gradient_bound=slope + scale * d**0.5, diameter=diameter, slope=slope
    )


Family = Callable[[], st.SearchStrategy[Problem]]
PL: tuple[Family, ...] = (quadratic, least_squares, logistic, one_well)
SMOOTH: tuple[Family, ...] = (*PL, many_wells, robust, flat_bottomed)
