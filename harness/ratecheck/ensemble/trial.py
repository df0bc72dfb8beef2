"""One claim's metric on one experiment, with the engine and the budget that it may use."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ratecheck.engines.choice import simulator
from ratecheck.engines.engine import Engine
from ratecheck.engines.exact import moments
from ratecheck.engines.exact.cases import NotLinear
from ratecheck.engines.exact.linear import Linear
from ratecheck.engines.lowering import Program, Tally, lower
from ratecheck.ensemble.horizons import HorizonRecursion, Horizons, weight
from ratecheck.ensemble.runs import TRACES, Recursion, Run, Simulation, T, Work, alternating, grid
from ratecheck.ensemble.settings import Settings
from ratecheck.errors import InputError
from ratecheck.expr import calculus, graph
from ratecheck.expr.graph import N, Node
from ratecheck.expr.ops import Array, Op
from ratecheck.expr.sequences import Sequence
from ratecheck.model.build import for_horizon, paced
from ratecheck.model.inputs.experiment import mentions
from ratecheck.model.inputs.span import Span, every
from ratecheck.model.method.landmarks import Landmarks, landmarks
from ratecheck.model.metrics import watching
from ratecheck.model.system import Pace, System
from ratecheck.results.result import count

SHORTEST = 1 << 12  # three eightfold windows that start at n = 8
FAR_PATHS = 128  # of a first look whose paths forget many times over: in a far run, or over long epochs
USUAL_COST = 4096  # operations in a step; dearer steps get a smaller budget
Watch = Mapping[str, Node | Tally]


@dataclass
class Ledger:
    """The path-steps spent. The trials of one check share it."""

    spent: float = 0


class Trial:
    def __init__(
        self,
        system: System,
        metric: str,
        settings: Settings,
        expectation: bool,
        quantile: float | None = None,
        terms_only: bool = False,
    ) -> None:
        """`expectation` says that only the metric's mean is needed, which the exact engine may give."""
        self.settings, self.name, self.quantile, self._terms_only = settings, metric, quantile, terms_only
        self.label = f"E[{metric}]" if quantile is None else f"Q[{metric}, {quantile:g}]"
        self.system, self.metric = watching(system, metric, terms_only)
        self.expectation = expectation
        self.noisy = bool(system.drawn or system.drawn_at_start)
        self.linear = self._linear(expectation and (quantile is None or not self.noisy))
        self.ledger = Ledger()
        self._engine: Engine | None = None
        self._cost = 1
        self._pool: Array | None = None
        self._program_at = functools.cache(self._lowered)
        self._expectation_at = functools.cache(self._expected)

    def _linear(self, expectation: bool) -> Linear | None:
        asked = self.settings.engine == "exact"
        if not asked and (self.settings.engine != "auto" or self.settings.simulate):
            return None
        try:
            if not expectation:
                raise NotLinear("it gives expectations, and this claim is about paths")
            return Linear(self.system, self.metric)
        except NotLinear as reason:
            if asked:
                raise InputError(f"the exact engine does not apply: {reason}") from None
        return None

    @property
    def inner(self) -> Node | None:
        """The m of a metric best(m) or mean(m)."""
        return next((one.term for one in self.system.running if one.value is self.metric), None)

    def at(self, n: float) -> str:
        """A step or a horizon, for a sentence."""
        return f"{self.system.variable} = {count(n)}"

    @property
    def columns(self) -> list[Sequence]:
        """The formulas in n of the step and of the metric."""
        return [*self.system.columns, *([] if self.system.running else self.system.columns_of([self.metric]))]

    def about(self, metric: str, quantile: float | None = None) -> "Trial":
        """The same experiment with another metric, on the same budget."""
        trial = Trial(self.system, metric, self.settings, self.expectation, quantile or self.quantile)
        trial.ledger = self.ledger
        return trial

    @property
    def is_never_negative(self) -> bool:
        gap = self.system.objective.gap(self.system.iterate) if mentions(self.name, "gap") else None
        return calculus.lower_bound(graph.substitute(self.metric, {gap: abs(gap)} if gap else {})) >= 0

    def simulated(self) -> "Trial":
        """The same without the exact engine, on the same budget."""
        trial = copy.copy(self)
        trial.linear = None
        return trial

    def paced(self, pace: Pace, pool: Array | None) -> "Trial":
        """A far run's, whose paths start from these points, on the same budget."""
        trial = self.simulated()
        trial.system, trial.metric = watching(paced(self.system, pace), self.name)
        trial._pool = pool
        return trial

    def simulation(self) -> Simulation:
        """A run for jobs of one's own, with the kernel of a long run."""
        run = self.simulated().long_run(SHORTEST)
        assert isinstance(run, Simulation)
        return run

    def program(self, watch: Watch, traced: bool = False) -> Program:
        program = lower(
            self.system, {"metric": self.metric, **watch}, _traces(self.system) if traced else None
        )
        if self._engine is None:
            name, threads, executor = self.settings.engine, self.settings.threads, self.settings.executor
            self._engine = simulator(name, program.kernel, threads, executor, once=self.system.growing)
            self._cost = program.kernel.cost
        return program

    def _lowered(self, horizon: int) -> Program:
        system, metric = self._at(horizon)
        return lower(system, {"metric": metric}, None if system.growing else _traces(system))

    def _expected(self, horizon: int) -> moments.Expectation:
        return moments.expect_at_horizon(Linear(*self._at(horizon)))

    def _at(self, horizon: int) -> tuple[System, Node]:
        return watching(for_horizon(self.system, horizon), self.name, self._terms_only)

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            self.program({})
        assert self._engine
        return self._engine

    @property
    def step_cost(self) -> int:
        """About how many operations one path-step takes."""
        if self._engine is None:
            self.program({})
        return self._cost

    @property
    def budget(self) -> float:
        engine = self.engine
        usual = (
            2**32
            if self.system.growing
            else min(engine.budget, max(2**26, engine.budget * USUAL_COST / self._cost))
        )
        return self.settings.budget or self.settings.effort * usual

    @property
    def spent(self) -> float:
        return self.ledger.spent

    def charged(self, work: Work[T]) -> Work[T]:
        """The same work, with each of its jobs counted against the budget."""
        outcome = None
        while True:
            try:
                engine, job = work.send(outcome)  # type: ignore[arg-type]
            except StopIteration as end:
                return end.value
            self.ledger.spent += len(job.ids) * (job.stop - job.start) * weight(self.system.growing, job.stop)
            outcome = yield engine, job

    @property
    def has_long_epochs(self) -> bool:
        return self.system.epochs[1] > 64

    @property
    def first_paths(self) -> int:
        if self.linear or not self.noisy:
            return 1
        usual = (
            FAR_PATHS
            if self.system.pace or self.has_long_epochs
            else np.clip(self.budget // (2 * SHORTEST), 512, self.engine.paths)
        )
        beyond = 0 if self.quantile is None else 40 / min(self.quantile, 1 - self.quantile)
        return int(max(usual, 64 * -(-beyond // 64)))

    @property
    def horizon(self) -> int:
        """The most steps that the first look's paths can take. A path without noise costs as much."""
        if self.linear:
            return moments.horizon(self.linear)
        if self.system.growing:
            return 1 << int(np.log2(self.budget / self.first_paths / weight(True, 2)) / 2)
        paths = max(self.first_paths, self.engine.paths * (not self.noisy)) * (
            4 if self.system.horizon else 1
        )
        steps = max(SHORTEST, 1 << int(np.log2(self.budget / paths)))
        return max(steps, 512 * self.system.pace.lead_in) if self.system.pace else steps

    @property
    def _dear(self) -> bool:
        """Averaging over every step is nearly free, but for a pass over the data or a call."""
        system, used = self.system, graph.operations([self.metric], graph.PATH)
        slight = system.loss.rows <= (64 if system.noise.in_epochs else 8)  # beside the cost of a step
        return not system.running and (Op.OPAQUE in used or (Op.MEAN_ROWS in used and not slight))

    @property
    def landmarks(self) -> Landmarks:
        plain = not (self.system.horizon or self.system.pace) and self.system.span.at is None
        return landmarks(
            self.system.schedule if plain else None, min(self.system.span.last or self.horizon, self.horizon)
        )

    @property
    def span(self) -> Span:
        """The n to sample a rate at. Under reshuffling that is mid-epoch, where the error peaks."""
        system, (cycle, epoch) = self.system, self.system.epochs
        if system.span.at is None and epoch > 1 and not system.horizon:
            return every(cycle, 1 + round(epoch / 2))
        return Span(at=system.span.at)

    def run(
        self, watch: Watch, checkpoints: Array | None = None, span: Span | None = None, traced: bool = False
    ) -> Run:
        """A run that has not started. With an `at`, its checkpoints move to the nearest n that it names.

        A traced run keeps what the conditions for a verdict about the limit need.
        """
        run: Run
        program = None if self.linear else self.program({} if self.system.horizon else watch, traced)
        checkpoints = grid(self.horizon, 4) if checkpoints is None else checkpoints
        span = span or Span(at=self.system.span.at)
        named = span.near(checkpoints)
        if span.at is not None:
            checkpoints = np.union1d(grid(checkpoints[-1], 1), named[named <= checkpoints[-1]])
        if self.system.horizon:
            checkpoints = checkpoints[checkpoints >= min(self.system.span.first, checkpoints[-1])]
        if self.linear and self.system.horizon:
            run = HorizonRecursion(self.linear, self._expectation_at, checkpoints)
        elif self.linear:
            run = Recursion(self.linear, checkpoints)
        elif self.system.horizon:
            run = Horizons(self.engine, self._program_at, self.settings.seed, checkpoints)
        else:
            assert program
            run = Simulation(self.engine, program, self.settings.seed, checkpoints)
            run.pool = self._pool
        run.span, run.quantile = span, self.quantile if self.noisy else None
        return run

    @property
    def _affordable_checkpoints(self) -> int:
        """In an octave. Each is a pass over the data, and together they cost less than the steps."""
        system = self.system
        steps = 512 * (system.pace.lead_in if system.pace else system.epochs[1])
        passes = steps * system.noise.batch / max(system.loss.rows, 1)
        return 1 << int(np.log2(np.clip(passes / 32, 1, 64)))

    def long_run(self, horizon: int | None = None, dense: bool = False) -> Run:
        """One for judging how the curve ends."""
        summed = not (self._dear or self.quantile or self.system.span.at is not None)
        watch = running_sum(self) if summed else {}
        sparse = bool(summed or self.system.loss.rows > 1000) and not (self.linear or dense)
        sparse |= bool(self.linear and self.settings.effort < 1 and not dense)  # one of many
        per_octave = 2 if self.system.horizon else 4 if sparse else 16
        if self._dear and not (self.quantile or self.linear or self.system.horizon):
            per_octave = max(per_octave, self._affordable_checkpoints)
        n = grid(horizon or self.horizon, per_octave)
        if self.noisy and not (summed or self.linear or self.system.horizon):
            n = alternating(n, per_octave)
        return self.run(watch, n, None if summed else self.span, traced=True)


def _traces(system: System) -> dict[str, Node]:
    """x, and a part of the sampled gradient that has mean 0 and is near its noise."""
    noise, solution = graph.ZERO, system.target
    if system.calls:  # the last one is what moves x
        noise, rows = (call := system.calls[-1]).noise, call.rows
        if rows is not None and not system.loss.opaque:
            found = system.objective.solution if solution is None and system.x.size <= 64 else None
            point = next(p for p in (solution, found and found[0], system.start) if p is not None)
            slope = graph.param("slope", system.loss.gradients(point)[0])
            noise = noise + (system.loss.gradient(graph.param("anchor", point), rows) - slope)
    terms = [system.x, noise if system.x.size <= 32 else graph.ZERO]
    if system.horizon:
        terms = [graph.where(system.let["T"] <= 2 * N, term, 0) for term in terms]
    return dict(zip(TRACES, terms, strict=True))


def running_sum(trial: Trial) -> Watch:
    return {"sum": Tally(0, lambda total: total + trial.metric)}
