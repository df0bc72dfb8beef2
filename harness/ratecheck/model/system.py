"""An experiment, read and checked: its state, one step as a graph, and its metrics."""

import ast
import dataclasses
import functools
import math
from typing import Any

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.formula import reading
from ratecheck.expr.graph import PATH, N, Node
from ratecheck.expr.ops import SWITCHES, Array, Op
from ratecheck.expr.sequences import Sequence, evaluate_at, sequence_of
from ratecheck.model.inputs.experiment import Experiment, mentions, numbers
from ratecheck.model.inputs.horizon import across_horizons, takes_horizon, without_stairs
from ratecheck.model.inputs.keys import RESERVED, read_rule, text_of
from ratecheck.model.inputs.span import Span
from ratecheck.model.method import reshuffle
from ratecheck.model.method.averaging import KINDS, newest_part
from ratecheck.model.method.noise import draws, read_noise
from ratecheck.model.method.ranges import ANY, CHANCE, NOT_NEGATIVE, POSITIVE
from ratecheck.model.method.rules import read_method
from ratecheck.model.problem.loss import coordinates
from ratecheck.model.problem.problem import Landscape

AVERAGE = "the average"  # with a space, so that no formula can name it


class System(Landscape):
    """`state` names the variables, `first` holds their values at n = 1 and `update` those after step n."""

    one_sided = False

    def __init__(self, experiment: Experiment, horizon: int | None = None, terms_only: bool = False) -> None:
        """An experiment that names T is read at this horizon, or else at one that stands for all.

        With `terms_only`, best(m) and mean(m) are read as m.
        """
        for key in ("loss", "step"):
            if getattr(experiment, key) is None:
                where = "above the first table" if key in experiment.versus else "as a key"
                raise InputError(f"'{key}' is missing: give it {where} or as --{key}")
        super().__init__(experiment, horizon)
        experiment, self._terms_only = self.experiment, terms_only
        method = "sgd" if experiment.method is None and experiment.rule is None else experiment.method
        noise = experiment.noise
        if noise is None:
            noise = "minibatch(1)" if self.loss.rows else "gaussian(1)"
        start = (experiment.start if experiment.start is not None else 1) if self.growing else self.start
        self.experiment = dataclasses.replace(experiment, start=start, method=method, noise=noise)
        self.span = Span.read(experiment, {name: v for name, v in self.let.items() if name != "T"})
        self._read_rule()
        self._running: dict[str, Node] = {}  # the updates of variables that are not the rule's
        self.inner: list[tuple[str, Node]] = []  # each best(...) and mean(...), with the metric inside it
        # A variable is a vector if its update is one, which can make others vectors in turn.
        while sizes := self._build_step():
            self.state |= {name: graph.var(name, size) for name, size in sizes.items()}
        self.first = self._first_values()
        n = np.unique(np.r_[1:257, np.floor(2 ** np.arange(8, 16.1, 0.25))])
        self.check_schedules(n[n < (self.horizon or self.span.last or np.inf)])

    def for_horizon(self, horizon: int) -> "System":
        """The run that ends at this T."""
        try:
            return System(self.stated, horizon, self._terms_only)
        except InputError as error:
            raise InputError(f"with T = {horizon}: {error}; 'from' sets the first T") from None

    def _read_rule(self) -> None:
        experiment = self.experiment
        if experiment.rule is not None and experiment.method is not None:
            raise InputError("give either method or [rule], not both")
        self.coefficients: dict[str, Node] = {}
        if experiment.rule is not None:
            self.rule = read_rule(experiment.rule)
        else:
            with reading("method", experiment.method):
                self.rule, self.coefficients = read_method(text_of(experiment.method), {**self.let, "n": N})
        with reading("rule", "state"):
            scope = {**self.let, **coordinates(self.x)}
            self._starts = {
                name: formula.read(text_of(text), scope) for name, text in self.rule.state.items()
            }
        for name in self._starts.keys() & RESERVED:
            raise InputError(f"'{name}' cannot name a rule's state; choose another name")
        for name, value in experiment.initial.items():
            if name not in self._starts:
                raise InputError(f"[initial] sets '{name}', and the rule's state is {list(self._starts)}")
            self._starts[name] = graph.param(name, numbers(f"[initial] {name}", value))
        self.state = {"x": self.x} | {name: graph.var(name, v.size) for name, v in self._starts.items()}
        self.iterate = self.x
        with reading("iterate", experiment.iterate):
            if formula.call(text_of(experiment.iterate), KINDS, "iterate")[0] != "last":
                self.iterate = self.state[AVERAGE] = graph.var(AVERAGE, self.x.size)
                self._starts[AVERAGE] = self.x

    def _build_step(self) -> dict[str, int]:
        """Build one step. Return the variables that turned out longer than they were taken to be."""
        with reading("query", self.rule.query):
            query = formula.read(self.rule.query, {**self._rule_names(), **self.state})
            self.query = graph.spread(query, self.x.size)
        with reading("noise", self.experiment.noise):
            names = {**self.let, **coordinates(self.query), "n": N}
            self.noise = read_noise(text_of(self.experiment.noise), names, self.x.size)
            if self.noise.batch and not self.loss.rows:
                raise InputError("a minibatch needs a loss over data")
            if self.noise.reshuffled and self.noise.batch > self.loss.rows:
                raise InputError(f"the data have only {self.loss.rows} rows")
        batch = None
        if self.noise.reshuffled:
            self.state[reshuffle.KEY] = graph.var(reshuffle.KEY, reshuffle.WORDS)
            batch, self._running[reshuffle.KEY] = reshuffle.reshuffled(self.loss.rows, self.noise.batch)
        elif self.noise.batch:
            batch = graph.apply(Op.FLOOR, abs(draws(self.noise.batch)) * graph.param("rows", self.loss.rows))
        self.step, self.update = self.step_with(self.noise.added, batch)
        if "g_sq_sum" in self.update:
            self.state["g_sq_sum"] = graph.var("g_sq_sum")
        if self.update["x"].size > self.x.size:
            raise InputError(
                f"the update gives x {self.update['x'].size} coordinates, and it has {self.x.size}"
            )
        return {name: new.size for name, new in self.update.items() if new.size > self.state[name].size}

    def _rule_names(self) -> dict[str, Any]:
        # A built-in rule sees only its own names, so that none of the user's can clash with them.
        return {**(self.let if self.experiment.rule else {}), **self.coefficients, "n": N}

    def step_with(self, noise: Node, batch: Node | None = None) -> tuple[Node, dict[str, Node]]:
        """The step size and the next state, when this noise is added to the gradient over these rows."""
        g = self.loss.gradient(self.query, batch) + noise
        earlier, g_sq = graph.var("g_sq_sum"), graph.norm_sq(g)
        adaptive: dict[str, Any] = {
            "gap": lambda: self._gap(self.x),
            "sampled_loss": lambda: self.loss.value(self.query, batch),
            "g_sq": g_sq,
            "g_sq_sum": earlier + g_sq,
        }
        step = self._read_step({**self.let, **adaptive, "n": N})
        own = {name: self.state[name] for name in ("x", *self.rule.state)}
        names = {**self._rule_names(), **adaptive, "step": step, "g": g}
        update = self.rule.step(own, names, self.domain.project)
        update = {name: graph.spread(new, max(new.size, own[name].size)) for name, new in update.items()}
        if earlier in graph.order(update.values()):
            update["g_sq_sum"] = earlier + g_sq
        if self.iterate is not self.x:
            with reading("iterate", self.experiment.iterate):
                scope = {**self.let, "n": N, **({} if step.varies & PATH else {"step": step})}
                part = newest_part(self.experiment.iterate, scope, self.horizon or self.span.last or 256)
            update[AVERAGE] = self.iterate + (update["x"] - self.iterate) * part
        return step, update | self._running

    def _read_step(self, scope: formula.Scope) -> Node:
        step = self.experiment.step
        if callable(step):
            return graph.shaped(Op.CALL, [N, self.let["T"]] if takes_horizon(step) else [N], 1, step)
        with reading("step", step):
            node = formula.read(text_of(step), scope)
            if node.size > 1:
                raise InputError("a step is one number, not a vector")
        g_sq: Any = scope["g_sq"]
        if mentions(step, "g_sq"):  # Polyak's step is 0/0 where the gradient is 0, and stays put
            node = graph.where(graph.apply(Op.OR, g_sq > 0, abs(node) < np.inf), node, 0 * g_sq)
        return graph.as_argument("step", node)

    @property
    def starts(self) -> list[Node]:
        """Each variable at n = 1, as a formula in x."""
        starts = {"x": self.x, **self._starts}
        return [graph.spread(starts.get(name, graph.ZERO), v.size) for name, v in self.state.items()]

    def _first_values(self) -> dict[str, Array]:
        values = evaluate(self.starts, {self.x: self.start})
        if not all(np.isfinite(value).all() for value in values):
            raise InputError("the rule's state is undefined at the start")
        return {name: value[0] for name, value in zip(self.state, values, strict=True)}

    @functools.cached_property
    def points(self) -> list[str]:
        """The variables that are points of the space: they start where x does, and move with it."""
        moves = (
            np.diff(v, axis=0) for v in evaluate(self.starts, {self.x: self.start + np.arange(2)[:, None]})
        )
        return [
            name
            for name, move in zip(self.state, moves, strict=True)
            if (move.size == self.x.size and np.allclose(move, 1, atol=0.1)) or name == "x"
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
            for i in np.flatnonzero(~(np.isfinite(values) & allowed.holds(values)))[:1]:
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
        return Asymptote.of(self.step_trends[0]) if self.schedule else None

    @functools.cached_property
    def step_trends(self) -> list[Sequence]:
        """The schedule. One that names T is taken across horizons: half way through a run, early and late."""
        if not self.schedule or self.let.get("T") not in graph.order([self.step]):
            return [self.schedule] if self.schedule else []
        return [
            across_horizons(without_stairs(self.step), self.let["T"], share) for share in (0.5, 0.25, 0.9)
        ]

    @property
    def steps_vanish(self) -> bool:
        return bool(self.step_form and self.step_form.vanishes)

    @property
    def epochs(self) -> tuple[int, float]:
        """Under reshuffling: after how many steps batches and epochs line up again, and an epoch's steps."""
        rows, size = (self.loss.rows, self.noise.batch) if self.noise.reshuffled else (1, 1)
        return rows // math.gcd(rows, size), rows / size

    @property
    def momentum(self) -> Sequence | None:
        node = self.coefficients.get(self.rule.momentum or "")
        return across_horizons(node, self.let.get("T"), 0.5) if node and node.size == 1 else None

    @property
    def memory(self) -> float:
        """The most that a user's rule keeps of an old value in one step, short of keeping all."""
        if not self.experiment.rule:
            return 0
        inputs = {variable: np.ones((2, variable.size)) for variable in self.state.values()}
        update, kept = self.step_with(graph.ZERO)[1], [0.0]
        for name in self.rule.state.keys() - set(self.points):
            nudged = {self.state[name]: inputs[self.state[name]] + [[0], [1e-3]]}
            before, after = evaluate_at(
                [update[name]], inputs | nudged, min(2.0**20, self.horizon or np.inf)
            )[0]
            kept.append(float(np.max(after - before)) / 1e-3)
        return max(share for share in kept if share < 1 - 1e-5)

    def _dist_sq(self) -> Node:
        if self._solved and not self._solved[1]:
            raise InputError("the loss has several minimisers; give minimizer to say which one is meant")
        return graph.norm_sq(self.iterate - graph.param("minimizer", self.minimizer))

    def metric(self, text: str, vector: bool = False) -> Node:
        """A formula of the state at step n. `grad`, `gap` and `dist_sq` refer to the iterate."""
        grad_sq = graph.norm_sq(grad := self.loss.gradient(self.iterate))
        names = {"grad": grad, "grad_sq": grad_sq, "grad_norm": graph.apply(Op.SQRT, grad_sq)}
        lazy = {"gap": lambda: self._gap(self.iterate), "dist_sq": self._dist_sq}
        lazy["loss"] = lambda: self.loss.value(self.iterate)
        scope = {
            "query": self.query,
            **self._in_n(),
            **self.state,
            **coordinates(self.iterate),
            **names,
            **lazy,
        }
        with reading("metric", text):
            functions = {name: functools.partial(self._so_far, name) for name in ("best", "mean")}
            node = formula.read(text, scope, {**functions, "grad_at": self._gradient_at})
            if node.size > 1 and not vector:
                raise InputError("this is a vector; take its norm(...)")
            if not node.varies & PATH:
                raise InputError("this does not depend on the run")
        return node

    def _so_far(self, kind: str, metric: Node) -> Node:
        """The least or the mean of the metric over steps 1..n. A new variable keeps it up to n - 1."""
        if metric.size > 1:
            raise InputError(f"{kind}(...) is over the steps so far, and takes one number, not a vector")
        if self._terms_only:
            return metric
        if (kind, metric) not in self.inner:
            self.inner.append((kind, metric))
        name = f"the {kind} of {self.inner.index((kind, metric))}"
        kept = self.state[name] = graph.var(name)
        now = graph.apply(Op.MIN, metric, kept) if kind == "best" else kept + (metric - kept) * (1 / N)
        self.update[name] = self._running[name] = now
        self.first[name] = np.array([1e300 if kind == "best" else 0.0])
        return now

    def sequence(self, text: str | ast.expr) -> Sequence:
        """A rate or a bound: a formula in n, which may use the step."""
        node = formula.build(formula.parse(text) if isinstance(text, str) else text, self._in_n())
        if node.size > 1:
            raise InputError("this is a vector, and one number is needed")
        return across_horizons(node, self.let.get("T"))

    @property
    def kinked(self) -> bool:
        return bool(graph.operations(self.update.values(), PATH) & SWITCHES)

    def make_one_sided(self) -> None:
        """Give `abs` the slope 1 at 0. In exact arithmetic that changes no path that misses the kink."""

        def replace(node: Node, args: list[Node]) -> Node:
            return graph.where(args[0] < 0, -1, 1) if node.op == Op.SIGN else graph.rebuild(node, args)

        self.update = dict(zip(self.update, graph.rewrite(list(self.update.values()), replace), strict=True))
        self.one_sided = True

    def depends_only_on_iterate(self, node: Node) -> bool:
        return all(leaf is self.iterate for leaf in graph.order([node]) if leaf.op == Op.VAR)

    def noise_variance(self, points: Array, n: float) -> Array:
        """E|sampled gradient - gradient|^2 at each point, at step n."""
        if self.noise.batch:
            return self.row_gradients(points).var(axis=1).sum(-1) / self.noise.batch
        each = evaluate_at([graph.spread(self.noise.variance, self.x.size)], {self.query: points}, n)[0]
        return np.where(each < 0, np.inf, each).sum(-1)

    def _in_n(self) -> dict[str, Any]:
        return {"T": N, **self.let, "n": N, **({"step": self.step} if self.schedule else {})}
