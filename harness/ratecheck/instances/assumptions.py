"""Assumptions, as checks that an experiment passes or fails by name.

Those about the loss probe it at distances from 0.001 to 10,000. A probe can show that an assumption fails;
passing is evidence, and no proof.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import formula
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import PATH, N
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import sequence_of
from ratecheck.model.build import read_system
from ratecheck.model.inputs.experiment import Experiment, mentions
from ratecheck.model.method.averaging import kind_of
from ratecheck.model.method.rules import RULES
from ratecheck.model.problem.minimizer import around
from ratecheck.model.system import System

RADII = 10.0 ** np.linspace(-3, 4, 57)
NEAR, FAR = RADII <= 100, RADII > 1000
ROUNDING = 1 + 1e-6


@dataclass(frozen=True)
class Assumption:
    name: str
    holds: Callable[[System], object]


def failed(assumptions: Iterable[Assumption], experiment: Experiment | System) -> list[str]:
    """The names of the assumptions that the experiment does not meet."""
    system = experiment if isinstance(experiment, System) else read_system(experiment)
    with np.errstate(all="ignore"):
        return [assumption.name for assumption in assumptions if not _holds(assumption.holds, system)]


@functools.lru_cache(maxsize=64)
def _holds(test: Callable[[System], object], system: System) -> bool:
    return bool(test(system))


def first_failed(assumptions: Iterable[Assumption], system: System) -> str | None:
    """The name of the first that it does not meet, or that needs a minimiser which is not known."""
    for assumption in assumptions:
        try:
            if failed([assumption], system):
                return assumption.name
        except InputError:
            return assumption.name
    return None


class _Probes:
    """Points around the minimiser, or else the start, with arrays over (radius, direction)."""

    def __init__(self, system: System) -> None:
        self.center = solution[0] if (solution := system.objective.solution) else system.start
        points = around(self.center, RADII, 16)
        self.flat = system.domain.nearest(points.reshape(-1, len(self.center)))
        self.points = self.flat.reshape(points.shape)
        self.values = system.loss.values(self.flat).reshape(points.shape[:2])
        self.gaps = self.values - system.loss.values(self.center)
        self.gradients = system.loss.gradients(self.flat).reshape(points.shape)
        self.grad_sq = (self.gradients**2).sum(-1)


def _levels_off(values: Array) -> bool:
    return bool(np.all(np.isfinite(values)) and values[FAR].max() <= 4 * values[NEAR].max() + 1e-12)


def _lipschitz_constant(system: System) -> float:
    """The steepest change of the gradient between probes; infinite if it jumps, or steepens far away."""
    probes = _Probes(system)
    # Some segments end at the opposite probe's side, and so pass through the centre.
    ends = np.concatenate([probes.points[:, [1, 0]], np.roll(probes.points[:, 2:], 2, axis=1)], axis=1)
    a, b = probes.flat, (probes.center + 0.7 * (ends - probes.center)).reshape(probes.flat.shape)
    slopes, at_a, at_b = [], system.loss.gradients(a), system.loss.gradients(b)
    for _ in range(20):  # halve each segment towards its larger change, where a jump would be
        at_middle = system.loss.gradients((a + b) / 2)
        slopes.append(np.linalg.norm(at_a - at_b, axis=1) / np.linalg.norm(a - b, axis=1))
        left = (np.linalg.norm(at_a - at_middle, axis=1) > np.linalg.norm(at_middle - at_b, axis=1))[:, None]
        a, b = np.where(left, a, (a + b) / 2), np.where(left, (a + b) / 2, b)
        at_a, at_b = np.where(left, at_a, at_middle), np.where(left, at_middle, at_b)
    by_radius = np.max(slopes, axis=0).reshape(len(RADII), -1)
    smooth = np.max(slopes[-1]) <= 8 * np.max(slopes[-8]) + 1e-12
    return float(np.max(slopes[:10])) if smooth and _levels_off(by_radius) else np.inf


def _second_moment(system: System) -> bool:
    probes = _Probes(system)
    early, late = (
        system.noise_variance(probes.flat, n).reshape(probes.grad_sq.shape) for n in (2**10, 2**30)
    )
    return _levels_off(early / (1 + probes.grad_sq)) and bool(np.all(late <= 2 * early))


def _has_bounded_stationary_set(system: System) -> bool:
    """Far out the gradient is not 0, unless it has faded away until it underflows."""
    grad_sq = _Probes(system).grad_sq
    return bool(np.all(grad_sq[FAR] > 0) or np.any((grad_sq > 0) & (grad_sq < 1e-100)))


def _decreasing(system: System) -> bool:
    form = system.step_form
    n = np.unique(np.r_[1:1025, np.floor(2 ** np.arange(10, 20, 0.1))])
    return bool(form and system.schedule and form.vanishes and np.all(np.diff(system.schedule(n)) <= 0))


def _constant_momentum(system: System) -> bool:
    momentum = system.momentum
    return momentum is None or bool(not momentum.root.varies and 0 <= momentum(1) < 1)


def _enough_moments(system: System) -> bool:
    """Moments are bounded up to order 1/growth, and a finite variance is assumed elsewhere."""
    form, order = system.step_form, max(2, 0.999 / max(system.noise.growth, 1e-3))
    return bool(form and form.summable(1 + order / 2))


def _gradient_growth(system: System) -> bool:
    probes = _Probes(system)
    return _levels_off(probes.values) or _levels_off(
        np.where(probes.gaps > 1, probes.gaps / probes.grad_sq, 0)
    )


def _ratio_bounded(system: System) -> bool:
    least, probes = system.loss.values(system.objective.minimizer), _Probes(system)
    ratios = (probes.values - least) / probes.grad_sq
    return _levels_off(ratios) and ratios[RADII < 0.01].max() <= 4 * ratios[(RADII > 0.1) & NEAR].max()


def _small_step(system: System) -> bool:
    momentum = system.momentum(1) if system.momentum else 0
    return bool(system.schedule and system.schedule(1) * _lipschitz_constant(system) <= 1 - momentum)


def _points_inward(system: System) -> bool:
    minimizer, probes = system.objective.minimizer, _Probes(system)
    return bool(np.all(((probes.points - minimizer) * probes.gradients).sum(-1) > 0))


def _convex(system: System) -> bool:
    probes = _Probes(system)
    values, gradients = probes.values.ravel(), probes.gradients.reshape(probes.flat.shape)
    for axis in 0.01 * np.eye(system.x.size)[:16]:  # a slight dent shows only along its own direction
        rise = (system.loss.gradients(probes.flat + axis) - gradients) @ axis
        if np.any(rise < -1e-12 * (1 + abs(gradients).max(1))):
            return False
    tangents = values[:, None] + gradients @ probes.flat.T - (gradients * probes.flat).sum(1)[:, None]
    return bool(np.all(tangents <= values + 1e-9 * (1 + abs(values) + abs(values)[:, None] + abs(tangents))))


unbiased_noise = Assumption(
    "the noise has mean zero", lambda s: (s.noise.tail is None or s.noise.tail > 1) and not s.noise.in_epochs
)
nonnegative_loss = Assumption("the loss is not negative", lambda s: np.all(_Probes(s).values >= -1e-12))
bounded_stationary_set = Assumption("the stationary set is bounded", _has_bounded_stationary_set)
second_moment = Assumption("E|sampled gradient|² ≤ M′|gradient|² + a′", _second_moment)
lipschitz_gradient = Assumption("the gradient is Lipschitz", lambda s: _lipschitz_constant(s) < np.inf)
constant_momentum = Assumption("the momentum is a constant in [0, 1)", _constant_momentum)
constant_step = Assumption("the step is constant", lambda s: not s.step.varies)
decreasing_step = Assumption("the step decreases to 0", _decreasing)
divergent_steps = Assumption("Σε = ∞", lambda s: (form := s.step_form) and not form.summable())
summable_powers = Assumption(
    "Σε^(2+η) < ∞ for some η < ½", lambda s: (form := s.step_form) and form.power < -0.4
)
enough_moments = Assumption("noise moments of an order q with Σε^(1+q/2) < ∞", _enough_moments)
gradient_growth = Assumption("|gradient|²/gap is small only where the loss is bounded", _gradient_growth)
one_stationary_point = Assumption("the gradient points away from the one minimiser", _points_inward)
steep_far_away = Assumption(
    "the gradient stays away from 0 far out",
    lambda s: _levels_off(1 / np.minimum(_Probes(s).grad_sq, 1) * (RADII[:, None] > 1)),
)
polyak_lojasiewicz = Assumption("|gradient|² ≥ κ·gap for some κ > 0", _ratio_bounded)
small_step = Assumption("the step is small: (1 - momentum)/L at most", _small_step)
bounded_noise = Assumption("the noise is bounded", lambda s: not (s.noise.unbounded or s.noise.growth))
bounded_subgradients = Assumption("the loss is Lipschitz", lambda s: _levels_off(_Probes(s).grad_sq))
bounded_domain = Assumption("the domain is closed, convex and bounded", lambda s: s.domain.bounded)
convex_loss = Assumption("the loss is convex", _convex)


def method(*names: str, iterate: str | None = "last", projected: bool = False) -> Assumption:
    """The update is one of these built-in rules, and the claim is about this kind of iterate."""

    def holds(system: System) -> bool:
        kind = kind_of(system.experiment.iterate)
        same = any(system.rule is RULES[name] for name in names) and iterate in (None, kind)
        return same and system.domain.bounded == projected

    average = "" if iterate in ("last", None) else f", with iterate {iterate}"
    return Assumption(f"the method is {'projected ' * projected}{' or '.join(names)}{average}", holds)


def steps_like(*shapes: str, of: str = "step") -> Assumption:
    """The step is a constant times one of these formulas in n; or a coefficient of the method equals one."""

    def matches(system: System, shape: str) -> bool:
        node = system.step if of == "step" else system.coefficients[of]
        if node.varies & PATH or (mentions(shape, "T") and not system.horizon):
            return False
        n = np.unique(np.geomspace(1, (system.horizon or 1 << 16) - 1 or 1, 50).round())
        ratio = sequence_of(node)(n) / sequence_of(formula.read(shape, {**system.let, "n": N}))(n)
        return bool(np.ptp(ratio) < 1e-6 * ratio[0] and (of == "step" or abs(ratio[0] - 1) < 1e-6))

    name = "the step is a constant times" if of == "step" else f"{of} ="
    return Assumption(f"{name} {' or '.join(shapes)}", lambda s: any(matches(s, shape) for shape in shapes))


def smooth(constant: float) -> Assumption:
    return Assumption(
        f"the gradient is {constant:.4g}-Lipschitz", lambda s: _lipschitz_constant(s) <= constant * 1.001
    )


def ratio_at_least(delta: float, above: float = 0) -> Assumption:
    """|gradient|² ≥ delta·gap wherever the loss is `above` or more. With 0, it is the PL inequality."""

    def holds(system: System) -> bool:
        probes = _Probes(system)
        return bool(
            np.all((probes.grad_sq * ROUNDING + 1e-12 >= delta * probes.gaps) | (probes.values < above))
        )

    return Assumption(
        f"|gradient|² ≥ {delta:.4g}·gap" + (f" where the loss is over {above:.4g}" if above > 0 else ""),
        holds,
    )


def bounded_gradients(bound: float) -> Assumption:
    def holds(system: System) -> bool:
        probes = _Probes(system)
        if system.noise.batch:
            return bool(
                np.linalg.norm(system.objective.row_gradients(probes.flat), axis=-1).max() <= bound * ROUNDING
            )
        largest = evaluate([system.noise.largest], {system.x: probes.flat, N: 1})[0]
        worst = np.linalg.norm(abs(probes.gradients).reshape(probes.flat.shape) + largest, axis=1)
        return (
            not system.noise.unbounded
            and not system.noise.largest.varies & ~PATH
            and worst.max() <= bound * ROUNDING
        )

    return Assumption(f"every sampled subgradient has norm {bound:.4g} at most", holds)


def _extent(system: System) -> tuple[float, float]:
    """The domain's radius about the origin, and its diameter."""
    corners = system.domain.nearest(1e30 * np.outer([-1, 1], np.ones(system.x.size)))
    return float(np.linalg.norm(abs(corners).max(0))), float(np.linalg.norm(corners[1] - corners[0]))


def radius(bound: float) -> Assumption:
    return Assumption(f"|x| ≤ {bound:.4g} on the domain", lambda s: _extent(s)[0] <= bound * ROUNDING)


def diameter(bound: float) -> Assumption:
    return Assumption(
        f"the domain's diameter is {bound:.4g} at most", lambda s: _extent(s)[1] <= bound * ROUNDING
    )


def numbered(label: str, *assumptions: Assumption) -> tuple[Assumption, ...]:
    """The assumptions under the number that a source gives them."""
    return tuple(Assumption(f"{label}: {assumption.name}", assumption.holds) for assumption in assumptions)
