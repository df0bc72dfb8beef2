"""Instances as paths: without noise, one launch runs thousands of them, each with its own varied numbers.

It gives no verdict. It finds the instances that are nearest to failing, which a search then checks.
"""

import dataclasses

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.engines.choice import simulator
from ratecheck.engines.jobs import Job
from ratecheck.engines.lowering import Tally, lower
from ratecheck.ensemble.driver import Progress
from ratecheck.ensemble.runs import grid
from ratecheck.ensemble.settings import Settings
from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import Node, apply
from ratecheck.expr.ops import Array, Op
from ratecheck.expr.sequences import evaluate_at
from ratecheck.expr.spelling import names_in
from ratecheck.instances import drawing
from ratecheck.instances.space import Range, Space
from ratecheck.model.build import for_horizon, read_system
from ratecheck.model.metrics import watching
from ratecheck.model.system import System

INSTANCES, GENERATION = 100_000, 1024
WORK = 4e10  # operations, beyond which it tries fewer
STEPS, LONGER, FINALISTS = 1 << 10, 1 << 15, 256  # a claim about the limit ranks its finalists on longer runs
HORIZONS = 6  # at most, where each is a run of its own
SLACK = 12  # the log of how far under its limit a failing path may have fallen at first
FLOOR = 1e-13  # of a path's first value: what is under it may be rounding
OFF_SCALE = 700  # the log of a ratio that floats can barely hold
Values = dict[str, float]


class Unscreenable(Exception):
    """The instances differ in more than numbers that a path can hold, or have noise."""


class _Runs:
    """All instances to one horizon, or to none. The varied names are variables that never change."""

    def __init__(self, claim: AboutRuns, space: Space, horizon: int | None, settings: Settings) -> None:
        assert claim.limited_by
        self._sign, self._names = (
            claim.limited_by[1],
            {name: graph.var(f"the varied {name}") for name in space.axes},
        )
        first, second = (self._opened(claim, space, share, horizon) for share in (0.37, 0.61))
        (self.system, metric, self._start, self._limit), other = first, second
        if (
            first[1:] != other[1:]
            or self.system.update != other[0].update
            or self.system.starts != other[0].starts
        ):
            raise Unscreenable
        peak = Tally(0, lambda top: apply(Op.MAX, abs(metric), top))
        self._pointwise = claim.has_range(space.experiment)
        self._program = lower(self.system, {"metric": metric if self._pointwise or horizon else peak})
        if self.system.drawn or self.system.drawn_at_start or self._program.kernel.opaque:
            raise Unscreenable
        self._engine = simulator(
            settings.engine.replace("exact", "cpu"), self._program.kernel, settings.threads, settings.executor
        )
        self.cost = self._program.kernel.cost

    def _opened(
        self, claim: AboutRuns, space: Space, share: float, horizon: int | None
    ) -> tuple[System, Node, Node, Node]:
        """One instance's system, metric, start and limit, with variables in place of its varied numbers."""
        values = {name: float(_along(axis, np.array(share))) for name, axis in space.axes.items()}
        system = read_system(experiment := space.instance(values))
        system, metric = watching(for_horizon(system, horizon) if horizon else system, claim.watched)
        same = {system.let[name]: variable for name, variable in self._names.items()}
        for name in (name for name in system.let if isinstance(experiment.let.get(name), str)):
            if names_in(experiment.let[name]) & system.let.keys() and system.let[name].op == Op.PARAM:
                same[system.let[name]] = graph.substitute(
                    formula.read(experiment.let[name], system.let), same
                )
        start = graph.param("start", system.start)
        if isinstance(experiment.start, str):
            start = graph.spread(formula.read(experiment.start, system.let), system.x.size)
        assert claim.limited_by
        limit = formula.read(claim.limited_by[0], system.names_in_n)
        roots = [metric, start, limit, *system.update.values(), *system.starts.values()]
        metric, start, limit, *rest = opened = [graph.substitute(root, same) for root in roots]
        if graph.operations(opened, graph.PATH) & {Op.CUMSUM, Op.GCD, Op.CALL}:
            raise Unscreenable
        kept = {variable.data: variable for variable in self._names.values()}
        system = dataclasses.replace(
            system,
            state={**system.state, **kept},
            update=dict(zip(system.update, rest, strict=False)) | kept,
            starts=dict(zip(system.starts, rest[len(system.update) :], strict=True)),
        )
        return system, metric, start, limit

    def logs(self, values: Array, n: Array, progress: Progress) -> tuple[Array, Array]:
        """From values (name, instance) to the log of metric over limit at each n, and whether it counts."""
        inputs = dict(zip(self._names.values(), values, strict=True))
        system, count = self.system, values.shape[1]
        x = np.broadcast_to(evaluate([self._start], inputs)[0], (count, system.x.size))
        first = system.first_at(x, inputs) | {
            variable.data: value[:, None] for variable, value in inputs.items()
        }
        checkpoints = np.union1d([1, 2], n)
        job = Job(
            self._program,
            0,
            np.arange(count),
            self._program.flat(first),
            1,
            int(checkpoints[-1]),
            checkpoints,
        )
        records = self._engine.advance([job], progress)[0].records[:, 0]
        seen, tiled = (
            records[np.searchsorted(checkpoints, n)],
            {k: np.tile(v, len(n)) for k, v in inputs.items()},
        )
        limit = evaluate_at([self._limit], tiled, np.repeat(n, count))[0].reshape(len(n), count)
        with np.errstate(all="ignore"):
            excess = np.where(np.isfinite(seen), np.log(np.maximum(seen, 1e-300) / limit), OFF_SCALE)
        counts = ~(abs(seen) <= FLOOR * abs(records[:2]).max(0)) | (self._sign < 0)
        return self._sign * np.nan_to_num(excess, nan=-OFF_SCALE).clip(-OFF_SCALE, OFF_SCALE), counts


def _along(axis: Range | list[float], shares: Array) -> Array:
    return (
        axis.along(shares)
        if isinstance(axis, Range)
        else np.array(axis)[(shares * len(axis)).astype(int).clip(0, len(axis) - 1)]
    )


class Screen:
    """A score over 0 looks like a failure: it is the log of a bound's largest ratio, or else a slope."""

    def __init__(self, claim: AboutRuns, space: Space, settings: Settings, progress: Progress) -> None:
        self._space, self._settings, self._progress, self.tried = space, settings, progress, 0
        self._pointwise = claim.has_range(space.experiment)
        try:
            system = read_system(space.instance(space.grid(2)[0]))
            span, last = system.span, system.span.last or max(STEPS, 4 * system.span.first)
            n = np.union1d(grid(last, 8, 64) if self._pointwise else grid(last, 2), [span.first])
            self._n = n = (n := span.near(n))[span.includes(n) & (n <= last)]
            horizons = (
                n[np.unique(np.linspace(0, len(n) - 1, HORIZONS).astype(int))].tolist()
                if system.horizon
                else [None]
            )
            if system.horizon and not self._pointwise:
                raise Unscreenable
            self._runs = {horizon: _Runs(claim, space, horizon, settings) for horizon in horizons}
        except InputError:  # an ordinary check will say what is wrong, and with which values
            raise Unscreenable from None

    def _scores(self, values: Array, n: Array) -> Array:
        parts = [
            runs.logs(values, n if T is None else np.array([T]), self._progress)
            for T, runs in self._runs.items()
        ]
        excess, counts = (np.vstack(part) for part in zip(*parts, strict=True))
        if self._pointwise:
            return np.where(counts, excess, -OFF_SCALE).max(0)
        last = np.where(counts, n[:, None], 1).max(0)
        late = n[:, None] > last / 4  # of the way down to the floor
        highest, before = (
            np.where(counts & part & (n[:, None] > 1), excess, -OFF_SCALE).max(0) for part in (late, ~late)
        )
        # One that has fallen far under where it began is not failing, and the sooner it did the less so.
        fallen = highest - excess[:2].max(0) + SLACK
        score = np.where(fallen < 0, fallen + 8 * np.log(last / n[-1]), np.minimum(highest - before, fallen))
        score = np.where(highest >= OFF_SCALE, OFF_SCALE, score)  # it overflowed, or its limit underflowed
        return score / np.log(4) - self._settings.margin

    def worst(self, share: float = 1) -> tuple[Values, float]:
        """The highest score that differential evolution finds, with this share of the usual instances."""
        from scipy.optimize import differential_evolution

        axes, seen = self._space.axes, []
        work = sum(runs.cost * (horizon or self._n[-1]) for horizon, runs in self._runs.items())
        generations = int(np.clip(share * min(INSTANCES, WORK / work) / GENERATION, 2, 1000))

        def loss(shares: Array) -> Array:
            # A little beyond each end stands for the end itself, where a worst case often lies.
            values = np.array(
                [_along(axis, row.clip(0, 1)) for axis, row in zip(axes.values(), shares, strict=True)]
            )
            seen.append((values, self._scores(values, self._n)))
            return -seen[-1][1]

        random = np.random.default_rng(self._settings.seed)
        differential_evolution(
            loss,
            [(-0.1, 1.1)] * len(axes),
            strategy="best1bin" if self._pointwise else "rand1bin",  # a cycle gives little sign of itself
            maxiter=generations,
            init=random.uniform(-0.1, 1.1, (GENERATION, len(axes))),
            tol=0,
            atol=-1,
            seed=random,
            polish=False,
            vectorized=True,
            updating="deferred",
        )
        values, scores = (np.concatenate(part, axis=-1) for part in zip(*seen, strict=True))
        self.tried = len(scores)
        if not self._pointwise:  # a slow start looks like a failure too, for a while
            failing = random.permutation(np.flatnonzero(scores > 0))[: FINALISTS * 3 // 4]
            values, self._n = (
                values[:, np.union1d(np.argsort(-scores)[: FINALISTS // 4], failing)],
                grid(LONGER, 2),
            )
            scores = self._scores(values, self._n)
        return dict(zip(axes, values[:, scores.argmax()].tolist(), strict=True)), float(scores.max())

    def shrunk(self, values: Values, score: float) -> Values:
        """With the roundest numbers that keep nine tenths of a failing score."""
        ranges = {name: axis for name, axis in self._space.axes.items() if isinstance(axis, Range)}
        found = values

        def visit(tried: Values) -> None:
            nonlocal found
            if (
                self._scores(np.array([[tried[name]] for name in self._space.axes]), self._n)[0]
                >= 0.9 * score
            ):
                found = tried
                raise drawing.Found

        drawing.explore(drawing.rounder(values, ranges), visit, self._settings.seed, 40)
        return found
