"""An experiment, read and checked: its state, one step as a graph, and its metrics."""

import ast
import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.formula import reading
from ratecheck.expr.graph import PATH, STEP, N, Node
from ratecheck.expr.ops import SWITCHES, Array, Op
from ratecheck.expr.sequences import Sequence, evaluate_at, sequence_of
from ratecheck.model.inputs.experiment import Experiment, mentions
from ratecheck.model.inputs.horizon import across_horizons, takes_horizon, without_stairs
from ratecheck.model.inputs.keys import missing, text_of
from ratecheck.model.inputs.span import Span
from ratecheck.model.method.averaging import SHORT_PART, newest_part, weight_of
from ratecheck.model.method.draws import IN_STEPS, Dealer, any_draws, drawn_in, without_draws
from ratecheck.model.method.noise import Noise
from ratecheck.model.method.ranges import ANY, CHANCE, NOT_NEGATIVE, POSITIVE
from ratecheck.model.method.rules import Rule
from ratecheck.model.oracle import Answer, Call, Oracle
from ratecheck.model.problem.domain import Domain
from ratecheck.model.problem.loss import Loss
from ratecheck.model.problem.objective import Objective

AVERAGE = "the average"  # with a space, so that no formula can name it


@dataclass(frozen=True)
class Running:
    """The mean or the least of a term over steps 1..n. A variable of this name keeps it up to n - 1."""

    name: str
    is_mean: bool
    term: Node

    @property
    def value(self) -> Node:
        kept = graph.var(self.name)
        return kept + (self.term - kept) * (1 / N) if self.is_mean else graph.apply(Op.MIN, self.term, kept)


@dataclass(frozen=True)
class Pace:
    """How a far run differs from the real one."""

    factor: float  # of the step
    stride: int  # its step j has the formulas' n at stride * j
    lead_in: int  # but for so many first steps, which all have the n of the last of them
    smoothed: bool = False  # the step's stairs are replaced by their trend
    short_average: bool = False  # an average of iterates forgets faster than the real one

    def with_factor(self, factor: float) -> "Pace":
        return dataclasses.replace(self, factor=float(factor))


@dataclass(frozen=True, eq=False)
class System:
    """`build.read_system` makes one, and `metrics.watching` adds what a metric needs."""

    stated: Experiment  # as it was given
    experiment: Experiment  # with its defaults, and a named loss written out
    objective: Objective
    let: Mapping[str, Any]
    horizon: int | None  # T, where the experiment names it
    growing: bool  # the dimension depends on T
    span: Span
    rule: Rule
    coefficients: Mapping[str, Node]  # of a built-in rule
    state: Mapping[str, Node]  # the variables
    starts: Mapping[str, Node]  # their values at n = 1, as formulas in x and draws; 0 where there is none
    query: Node = graph.ZERO  # where the gradient is taken
    noise: Noise = field(default_factory=Noise)
    batch: Node | None = None  # the rows of one step
    calls: tuple[Call, ...] = ()  # the sampled gradients that a step takes
    step: Node = graph.ZERO
    update: Mapping[str, Node] = field(default_factory=dict)  # the variables after step n
    bookkeeping: Mapping[str, Node] = field(default_factory=dict)  # the updates that are not the method's
    running: tuple[Running, ...] = ()
    metric_text: str | None = None
    one_sided: bool = False
    jittered: bool = False
    pace: Pace | None = None

    @property
    def loss(self) -> Loss:
        return self.objective.loss

    @property
    def domain(self) -> Domain:
        return self.objective.domain

    @property
    def start(self) -> Array:
        return self.objective.start

    @property
    def x(self) -> Node:
        return self.loss.x

    @property
    def iterate(self) -> Node:
        """The point that metrics speak of."""
        return self.state.get(AVERAGE, self.x)

    @property
    def variable(self) -> str:
        """What its curves are plotted against."""
        return "T" if self.horizon else "n"

    @functools.cached_property
    def known_minimizer(self) -> Array | None:
        """The minimiser, if it was stated or a formula needs it."""
        names = ("gap", "dist_sq") if self.objective.stated_solution is None else ("gap",)
        needed = self.experiment.mentions("gap") or any(mentions(self.metric_text, name) for name in names)
        if not self.loss.has_values:
            return None
        return self.objective.minimizer if needed else self.objective.stated_minimizer

    @functools.cached_property
    def target(self) -> Array | None:
        """The point that the metric refers to, if one is known."""
        stated = self.objective.stated_solution
        if stated is not None and mentions(self.metric_text, "dist_sq"):
            return stated
        return self.known_minimizer if self.loss.has_values else (self.objective.solution or [None])[0]

    @functools.cached_property
    def drawn(self) -> list[Node]:
        """The raw random numbers of a step."""
        return drawn_in(self.update.values())

    @functools.cached_property
    def row_draws(self) -> list[Node]:
        return drawn_in(call.rows for call in self.calls if call.rows)

    @functools.cached_property
    def drawn_at_start(self) -> list[Node]:
        return drawn_in([self.objective.drawn_start or self.x, *self.starts.values()])

    @property
    def plain_oracle(self) -> bool:
        """Whether a step takes no sampled gradient but g, and draws nothing else."""
        only_g = all(call.point is self.query and not call.sample for call in self.calls)
        return only_g and set(self.drawn) <= {*self.noise.raw, *self.row_draws}

    @property
    def clock(self) -> Node:
        """What its formulas read as n."""
        if self.pace is None:
            return N
        return graph.param("stride", self.pace.stride) * graph.apply(
            Op.MAX, N, graph.param("lead-in", self.pace.lead_in)
        )

    @property
    def own(self) -> list[str]:
        """The variables of the method: all but the average and the bookkeeping."""
        return [name for name in self.state if name != AVERAGE and name not in self.bookkeeping]

    @functools.cached_property
    def method_columns(self) -> list[Sequence]:
        """The sizes of the formulas in n that the method's step uses, wherever they stand."""
        return self.columns_of([self.update[name] for name in self.own])

    @functools.cached_property
    def columns(self) -> list[Sequence]:
        """The same with those of the average."""
        return self.columns_of([new for name, new in self.update.items() if name not in self.bookkeeping])

    def columns_of(self, roots: list[Node]) -> list[Sequence]:
        rows = {} if self.batch is None else {self.batch: graph.var("the rows", self.batch.size)}
        roots = [graph.substitute(root, rows) for root in roots]
        switches = [node for node in graph.order(roots) if node.varies & PATH for node in node.args]
        nodes = [graph.where(node, 1, 2) for node in switches if node.dtype == "bool" and node.varies == STEP]
        nodes += [node for node in graph.shared_by_paths(roots) if node.varies]
        timed = [node for node in nodes if not self.horizon or self.let["T"] not in graph.order([node])]
        return [sequence_of(node if node is self.step else abs(node)) for node in dict.fromkeys(timed)]

    @property
    def rule_names(self) -> dict[str, Any]:
        # A built-in rule sees only its own names, so that none of the user's can clash with them.
        return {**(self.let if self.experiment.rule else {}), **self.coefficients, "n": self.clock}

    def step_with(self, noise: Node) -> dict[str, Node]:
        """The next state, if each sampled gradient is the exact one plus this, and other draws are plain."""
        update = self.read_step(lambda call: self.loss.gradient(call.point) + noise)[1]
        return {name: without_draws(new) for name, new in update.items()}

    def read_step(self, answer: Answer | None = None) -> tuple[Node, dict[str, Node], tuple[Call, ...]]:
        """The step size, the next state and the sampled gradients, for which `answer` can stand in."""
        dealer = Dealer(IN_STEPS, after=[self.query, self.noise.added])
        oracle = Oracle(self.objective, self.noise, self.query, self.batch, dealer, answer)
        earlier = graph.var("g_sq_sum")
        adaptive: dict[str, Any] = {
            "gap": lambda: self.objective.gap(self.x),
            "sampled_loss": lambda: self.loss.value(self.query, self.batch),
            "g_sq": lambda: graph.norm_sq(oracle.g()),
            "g_sq_sum": lambda: earlier + graph.norm_sq(oracle.g()),
        }
        step = self._read_step({**self.let, **adaptive, "n": self.clock})
        if self.pace:
            step = graph.param("factor", self.pace.factor) * (
                without_stairs(step) if self.pace.smoothed else step
            )
        own = {name: self.state[name] for name in ("x", *self.rule.state)}

        def needed_step() -> Node:
            if self.experiment.step is None:
                raise InputError(missing("step", self.stated))
            return step

        def prox(point: Node) -> Node:
            return self.domain.prox(point, needed_step() if self.domain.penalizes else step)

        names = {**self.rule_names, **adaptive, "step": needed_step, "g": oracle.g}
        functions = {**oracle.functions, "prox": (1, prox), "project": (1, self.domain.project)}
        done = self.rule.calls("prox") or (self.rule.calls("project") and not self.domain.penalizes)
        update = self.rule.step(own, names, functions, (lambda x: x) if done else prox)
        update = {name: graph.spread(new, max(new.size, own[name].size)) for name, new in update.items()}
        if earlier in graph.order(update.values()):
            update["g_sq_sum"] = adaptive["g_sq_sum"]()
        if self.iterate is not self.x:
            short = self.pace and self.pace.short_average
            part = SHORT_PART if short else newest_part(self._weight(step, needed_step))
            update[AVERAGE] = self.iterate + (update["x"] - self.iterate) * part
        return step, {**update, **self.bookkeeping}, tuple(oracle.calls)

    def _weight(self, step: Node, named: Any) -> Node:
        with reading("iterate", self.experiment.iterate):
            scope = {**self.let, "n": N, **({} if step.varies & PATH else {"step": named})}
            return weight_of(self.experiment.iterate, scope, self.horizon or self.span.last or 256)

    @functools.cached_property
    def weights(self) -> Sequence | None:
        """Of the average, if there is one."""
        return None if self.iterate is self.x else sequence_of(self._weight(self.step, self.step))

    def _read_step(self, scope: formula.Scope) -> Node:
        step = 1 if self.experiment.step is None else self.experiment.step
        if callable(step):
            return graph.shaped(Op.CALL, [N, self.let["T"]] if takes_horizon(step) else [self.clock], 1, step)
        with reading("step", step):
            node = formula.read(text_of(step), scope)
            if node.size > 1:
                raise InputError("a step is one number, not a vector")
        if mentions(step, "g_sq"):  # Polyak's step is 0/0 where the gradient is 0, and stays put
            g_sq = formula.read("g_sq", scope)
            node = graph.where(graph.apply(Op.OR, g_sq > 0, abs(node) < np.inf), node, 0 * g_sq)
        return graph.as_argument("step", node)

    def first_at(self, x: Array | None, given: Mapping[Node, Array] | None = None) -> dict[str, Array]:
        """Each variable at n = 1, as an array (path, size), for paths that start at these points.

        With none they start where the experiment says. Draws that are not `given` are alike on all paths.
        """
        starts = [graph.spread(self.starts.get(name, graph.ZERO), v.size) for name, v in self.state.items()]
        given = any_draws(self.drawn_at_start, 1, np.random.default_rng(0)) | dict(given or {})
        if x is None:
            drawn = self.objective.drawn_start
            x = evaluate([drawn], given)[0] if drawn else self.start
        return dict(zip(self.state, evaluate(starts, {self.x: x, **given}), strict=True))

    @functools.cached_property
    def first(self) -> dict[str, Array]:
        return {name: value[0] for name, value in self.first_at(self.start).items()}

    @functools.cached_property
    def points(self) -> list[str]:
        """The variables that are points of the space: they start where x does, and move with it."""
        moves = (np.diff(v, axis=0) for v in self.first_at(self.start + np.arange(2)[:, None]).values())
        return [
            name
            for name, move in zip(self.state, moves, strict=True)
            if name == "x"
            or (
                move.size == self.x.size
                and np.allclose(move, 1, atol=0.1)
                and "grad_at" not in str(self.rule.state.get(name))
            )
        ]

    @property
    def positions(self) -> list[str]:
        """The points that feed back into the step."""
        return [name for name in self.points if name != AVERAGE]

    def check_schedules(self, n: Array) -> None:
        """Refuse a step or coefficient that is undefined or out of range at one of these n."""
        checks = [("step", self.schedule, NOT_NEGATIVE)]
        for key, node in self.noise.parameters.items():
            allowed = CHANCE if key == "chance" else POSITIVE
            checks.append((f"the noise's {key}", sequence_of(node), allowed))
        for key, node in self.coefficients.items():
            if node.size == 1:
                checks.append((f"the method's {key}", sequence_of(node), self.rule.ranges.get(key, ANY)))
        for name, sequence, allowed in checks:
            values = np.ones(0) if sequence is None else sequence(n)
            if (wrong := ~(np.isfinite(values) & allowed.holds(values))).any():
                i = wrong.argmax()
                found = f"{values[i]:.3g}" if np.isfinite(values[i]) else "undefined"
                raise InputError(
                    f"{name} is {found} at n = {n[i]:.0f}; it must be {allowed.wording} for every n from 1"
                )

    @functools.cached_property
    def schedule(self) -> Sequence | None:
        """The step, unless it is adaptive."""
        return None if self.step.varies & PATH else sequence_of(self.step)

    @property
    def step_form(self) -> Asymptote | None:
        used = self.step in graph.order(self.update.values())  # a [rule] may set its own steps
        return Asymptote.of(self.step_trends[0]) if self.schedule and used else None

    @functools.cached_property
    def step_trends(self) -> list[Sequence]:
        """The schedule. One that names T is taken across horizons: half way through a run, early and late."""
        if not self.schedule or self.let.get("T") not in graph.order([self.step]):
            return [self.schedule] if self.schedule else []
        return [
            across_horizons(without_stairs(self.step), self.let["T"], share) for share in (0.5, 0.25, 0.9)
        ]

    @functools.cached_property
    def has_stairs(self) -> bool:
        """Whether the step falls in stairs that stay within a constant factor of their trend."""
        if (
            not self.schedule
            or self.schedule.stepwise
            or self.horizon
            or Op.FLOOR not in graph.operations([self.step], STEP)
        ):
            return False
        trend, n = sequence_of(without_stairs(self.step)), np.floor(2 ** np.arange(4, 48, 0.37))
        return trend.smooth and bool(np.all(abs(self.schedule.log(n) - trend.log(n)) < 3))

    @property
    def steps_vanish(self) -> bool:
        return bool(self.step_form and self.step_form.vanishes)

    @property
    def epochs(self) -> tuple[int, float]:
        """After how many steps batches and epochs line up again, and an epoch's steps."""
        rows, size = (self.loss.rows, self.noise.batch) if self.noise.in_epochs else (1, 1)
        return rows // math.gcd(rows, size), rows / size

    @property
    def momentum(self) -> Sequence | None:
        node = self.coefficients.get(self.rule.momentum or "")
        return across_horizons(node, self.let.get("T"), 0.5) if node and node.size == 1 else None

    def sequence(self, text: str | ast.expr) -> Sequence:
        """A rate or a bound: a formula in n, which may use the step."""
        node = formula.build(formula.parse(text) if isinstance(text, str) else text, self.names_in_n)
        if node.size > 1:
            raise InputError("this is a vector, and one number is needed")
        return across_horizons(node, self.let.get("T"))

    @property
    def kinked(self) -> bool:
        return bool(graph.operations(self.update.values(), PATH) & SWITCHES)

    def made_one_sided(self) -> "System":
        """With `abs` at the slope 1 at 0. In exact arithmetic that changes no path that misses the kink."""

        def replace(node: Node, args: list[Node]) -> Node:
            return graph.where(args[0] < 0, -1, 1) if node.op == Op.SIGN else graph.rebuild(node, args)

        update = dict(zip(self.update, graph.rewrite(list(self.update.values()), replace), strict=True))
        return dataclasses.replace(self, update=update, one_sided=True)

    def made_jittery(self) -> "System":
        """With an error in the last bits of x at each step, so that it cannot rest on a point that repels."""
        x = self.update["x"]
        jitter = graph.apply(Op.SIN, 1e6 * N) * (1e-15 * (abs(x) + 1e-100))
        return dataclasses.replace(self, update={**self.update, "x": x + jitter}, jittered=True)

    def depends_only_on_iterate(self, node: Node) -> bool:
        return all(leaf is self.iterate for leaf in graph.order([node]) if leaf.op == Op.VAR)

    def noise_variance(self, points: Array, n: float) -> Array:
        """E|sampled gradient - gradient|^2 at each point, at step n."""
        each = evaluate_at([graph.spread(self.noise.variance, self.x.size)], {self.query: points}, n)[0]
        added = np.where(each < 0, np.inf, each).sum(-1)
        if self.noise.batch:
            return added + self.objective.row_gradients(points).var(axis=1).sum(-1) / self.noise.batch
        return added

    @property
    def names_in_n(self) -> dict[str, Any]:
        return {
            "T": self.clock,
            **self.let,
            "n": self.clock,
            **({"step": self.step} if self.schedule and self.experiment.step is not None else {}),
        }
