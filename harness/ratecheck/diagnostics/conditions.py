"""What a condition is. A verdict about the limit needs every one to have been evaluated, and to hold."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ratecheck.ensemble.looks import More
from ratecheck.ensemble.runs import Run, Simulation
from ratecheck.ensemble.settling import Settling
from ratecheck.ensemble.trial import Trial
from ratecheck.ensemble.windows import Windows
from ratecheck.expr import calculus, graph
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import Sequence, evaluate_at
from ratecheck.model.problem.minimizer import descend
from ratecheck.model.system import AVERAGE, System
from ratecheck.stats.limits import Estimate
from ratecheck.stats.trend import Trend


@dataclass(frozen=True)
class Part:
    """A part of the metric that goes as n^slope, times a power of log(n). The slowest part is the rate."""

    cause: str  # what it is, for a sentence; empty for the measured curve itself
    trend: Trend
    logs: tuple[float, float] = (0, 0)  # the least and the most that the power of log(n) can be
    of_output: str | None = None  # the output of the run that it is, if any

    @classmethod
    def of(cls, cause: str, slope: float, error: float = 0, logs: tuple[float, float] = (0, 0)) -> "Part":
        estimate = Estimate(slope, error)
        return cls(cause, Trend(estimate, estimate, Estimate(0, 0), estimate), logs)


@dataclass(frozen=True)
class Reading:
    holds: bool
    says: str  # what was seen
    value: float | None = None
    limit: float | None = None  # what the value is held against
    more: More | None = More.STEPS  # what could make it hold
    parts: tuple[Part, ...] = ()  # what it has shown of the limit, beyond the measured curve


def not_at_issue(why: str) -> Reading:
    return Reading(True, why)


@dataclass(frozen=True, eq=False)
class Evidence:
    """A run as one look sees it."""

    trial: Trial  # whose run it is; that of a far run is paced
    run: Run
    settling: Settling | None = None  # the pilot's findings; a far run has none
    rate: Sequence | None = None
    known: dict[str, Reading] = field(default_factory=dict)  # what needed runs of its own, by condition

    @functools.cached_property
    def states(self) -> dict[int, dict[str, Array]]:
        """The variables at a 64th, an eighth and the end of the run. Empty where no paths were simulated."""
        run = self.run
        n = [run.steps // 64, run.steps // 8, run.steps]
        if not isinstance(run, Simulation) or not all(at in run.snapshots for at in n):
            return {}
        return {at: run.program_at(at).variables(run.snapshots[at]) for at in n}

    @functools.cached_property
    def solution(self) -> Array | None:
        """The minimiser that a typical path is heading for."""
        system = self.trial.system
        if not self.states or system.growing:
            return system.target
        if (stated := system.objective.stated_solution) is not None and system.target is stated:
            return stated
        x = self.states[self.run.steps]["x"]
        typical = x[np.argmin(np.linalg.norm(x - np.median(x, axis=0), axis=1))]
        known = system.target
        if known is None and not system.loss.opaque and (solved := system.objective.solution):
            known = solved[0]
        if known is not None and (has_one_minimum(system) or _is_exact(system, known, typical)):
            return known if _is_exact(system, known, known) else _nearest_minimum(system, known, known)
        return _nearest_minimum(system, typical, known)

    @functools.cached_property
    def across(self) -> Array | None:
        """In a valley of minima: the projection that drops the directions along it."""
        found = None if self.solution is None else self.trial.system.objective.regular_minimum(self.solution)
        if not found or not found.flat:
            return None
        curved = np.linalg.eigh(found.hessian)[1][:, found.flat :]
        return curved @ curved.T

    def off(self, points: Array) -> Array:
        """From the solution, or from its valley, to these points."""
        return points - self.solution if self.across is None else (points - self.solution) @ self.across

    @functools.cached_property
    def basin(self) -> Array:
        """Which paths close in on the solution. Where the loss has several minima, others go elsewhere."""
        system = self.trial.system
        distances = np.linalg.norm([state["x"] - self.solution for state in self.states.values()], axis=2)
        if has_one_minimum(system):
            return np.ones(distances.shape[1], bool)
        usual = np.quantile(distances, 0.1, axis=1, keepdims=True) * 5 ** (1 / system.x.size)
        return np.all((distances <= 20 * usual) | (usual == 0), axis=0)

    def metric_at(self, points: Array, n: float | None = None) -> Array | None:
        """The metric at rest at these points, where it depends on nothing but the iterate and n."""
        system, metric = self.trial.system, self.trial.inner or self.trial.metric
        if not system.depends_only_on_iterate(metric):
            return None
        return abs(evaluate_at([metric], {system.iterate: points}, n or self.run.steps)[0][:, 0])

    def degree(self, direction: Array) -> float | None:
        """The power of the distance from the solution that the metric is: 0 if it is not 0 there."""
        if self.solution is None:
            return None
        step = 1e-5 * (1 + abs(self.solution).max()) * direction / (np.linalg.norm(direction) or 1)
        domain = self.trial.system.domain
        step = step if domain.holds(self.solution + 1e3 * step) else -step
        for length in (1, 100):  # a flat metric is lost to rounding close by
            values = self.metric_at(self.solution + length * np.outer([1, 2], step))
            if values is None:
                return None
            if (
                values[0] > 0
                and abs((degree := np.log2(values[1] / values[0])) * 2 - round(degree * 2)) < 0.1
            ):
                return round(degree * 2) / 2
        return float(degree) if values is not None and values[0] else np.inf

    @functools.cached_property
    def powers(self) -> tuple[float | None, float]:
        """The metric's `degree` and `growth` beside the solution, in a direction that is not special."""
        if self.solution is None:
            return None, 0
        direction = np.random.default_rng(0).normal(size=len(self.solution))
        return self.degree(direction), self.growth(self.solution + 1e-3 * direction)

    @functools.cached_property
    def shrinking(self) -> float:
        """The factor by which the iterate's distance from the solution falls over an eightfold range of n."""
        assert self.solution is not None
        if not self.basin.any():
            return 1
        name = "x" if self.trial.system.iterate is self.trial.system.x else AVERAGE
        _, before, after = (
            np.linalg.norm(self.off(state[name][self.basin]), axis=1) for state in self.states.values()
        )
        by_paths = float(np.nan_to_num(np.quantile(after, 0.75) / np.quantile(before, 0.75), nan=1, posinf=1))
        if not self.trial.inner and (degree := self.powers[0]) and degree < np.inf:
            # The metric's own slope, over all steps, says the same more precisely.
            slope = Windows.last(self.run).trend(1).slope.value - self.powers[1]
            if 0.6 < by_paths / (by_metric := np.power(8, slope / degree)) < 1.6 or by_paths in (0, 1):
                return float(by_metric)
        return by_paths

    def growth(self, point: Array) -> float:
        """The power of n that the metric has at a fixed point, as n^0.6*gap has."""
        early, late = (self.metric_at(point[None], n) for n in (self.run.steps // 8, self.run.steps))
        return (
            0
            if early is None or late is None or not early[0]
            else float(np.log(late[0] / early[0]) / np.log(8))
        )


def _is_exact(system: System, minimizer: Array, near: Array) -> bool:
    """Whether the gradient is 0 there, and the point is right beside it."""
    close = np.linalg.norm(near - minimizer) < 1e-3 * (1 + np.linalg.norm(minimizer))
    return bool(close and not system.loss.gradients(minimizer).any())


def _nearest_minimum(system: System, point: Array, otherwise: Array | None) -> Array | None:
    if found := system.objective.regular_minimum(point):
        return found.point if system.domain.holds(found.point) else otherwise
    descends = system.loss.has_values and system.objective.rests_at_minima and not system.domain.bounded
    if otherwise is None and descends and system.loss.rows * system.x.size < 1 << 22:
        end = descend(system.loss, point)  # in many dimensions, or where no formula gives the loss
        before, after = np.linalg.norm(system.loss.gradients(np.array([point, end])), axis=1)
        stays = np.linalg.norm(end - point) < 0.5 * (1 + np.linalg.norm(point))
        return end if after < 1e-5 * before and stays else None
    return otherwise


def has_one_minimum(system: System) -> bool:
    """Whether its formula shows that the loss has one minimum, or one valley of them."""
    if not system.loss.has_values:
        return system.loss.stated and calculus.degree(system.loss.gradient(system.x), [system.x]) <= 1
    value = system.loss.value(system.x)
    if calculus.degree(value, [system.x]) <= 2:
        return True
    return len(graph.order([value])) < 500 and calculus.convex(value, system.x)


@dataclass(frozen=True)
class Condition:
    name: str
    read: Callable[[Evidence], Reading]
    # What it finds can only make the curve fall more slowly, so a claim can still be refuted as too fast.
    only_slows: bool = False


def condition(name: str, only_slows: bool = False) -> Callable[[Callable[[Evidence], Reading]], Condition]:
    return lambda read: Condition(name, read, only_slows)
