"""What a rule gives from a trace's own gradients, and how far rounding could take an optimiser from that.

The rule runs in float64 beside copies in which every result is off by one rounding error: in half of them
always the same way, which is how errors pile up in a slow average, and in the others at random.
"""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ratecheck.auditing.comparison import Comparison
from ratecheck.auditing.trace import FINEST, SAFETY, SCHEDULER, SINGLE, Trace
from ratecheck.engines.eager.arrays import Library, Routine
from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.graph import PATH, N, Node
from ratecheck.expr.ops import CONDITIONS, Array, Op, having
from ratecheck.expr.sequences import evaluate_at, sequence_of
from ratecheck.model.build import read_system
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.model.inputs.keys import text_of

COPIES, PATTERNS = 16, 31
SUBNORMAL = 2.0**-24  # the gap between float16's smallest numbers
JUMPS = CONDITIONS | {Op.FLOOR, Op.GCD, Op.SIGN}
ROUNDED = having(lambda function: function.rounds) | {Op.SUM, Op.PARAM}


@dataclass(frozen=True)
class Claimed:
    """A rule, as an experiment's keys, and a step in lr and n. With no step, the group's own rate."""

    keys: Experiment
    step: Any = None

    @property
    def name(self) -> str:
        return self.keys.method or "the [rule]"

    def experiment(self, lr: float, **keys: Any) -> Experiment:
        let = {"lr": lr, **{name: value for name, value in self.keys.let.items() if name != "lr"}}
        return Experiment(
            method=self.keys.method, rule=self.keys.rule, let=let, **{"step": self.step or "lr", **keys}
        )

    def steps(self, trace: Trace, n: Array | None = None) -> Array:
        """The step of each coordinate at each step."""
        if self.step is None:
            return trace.rate
        n, found = np.arange(1.0, len(trace.g) + 1) if n is None else n, np.empty(trace.g.shape)
        names = {name: graph.var(name) for name in ("g_sq", "g_sq_sum")}
        g_sq = (trace.g**2).sum(1)
        sums = dict(zip(names.values(), (g_sq, g_sq.cumsum()), strict=True))
        for lr in np.unique(trace.lr).tolist():
            with formula.reading("step", self.step):
                let = read_system(self.experiment(lr, loss="0", step=0)).let
                node = formula.read(text_of(self.step), {**let, **names, "n": N})
            found = np.where(trace.lr == lr, evaluate_at([node], sums, n)[0], found)
        return found


class _Rounding(Library):
    def __init__(self, epsilon: Callable[[Node], Array], noisy: set[Node], half: bool) -> None:
        self.epsilon, self.noisy, self.half, self._signs = epsilon, noisy, half, np.random.default_rng(0)

    def factors(self, epsilon: Array) -> Array:
        """(pattern, coordinate, 1, copy), with the first copy exact."""
        signs = self._signs.choice([-1.0, 1.0], (PATTERNS, 1, 1, 1 + COPIES))
        signs[..., 0], signs[..., 1 : COPIES // 2] = 0, signs[:1, ..., 1 : COPIES // 2]
        return 1 + signs * np.reshape(epsilon, (-1, 1, 1))

    def operation(self, node: Node) -> Callable[..., Any]:
        exact = super().operation(node)
        if node.op in JUMPS and node not in self.noisy:  # an implementation counts steps in whole numbers
            return lambda *args: exact(*(arg[..., :1] for arg in args))
        if node.op not in ROUNDED:
            return exact
        epsilon = np.ravel(self.epsilon(node))
        patterns = self.factors(epsilon[:1] if (epsilon == epsilon[0]).all() else epsilon)
        factors = itertools.cycle(patterns)
        if self.half and node in self.noisy:
            return lambda *args: _in_float16(exact(*args), next(factors))
        return lambda *args: exact(*args) * next(factors)


def _in_float16(values: Array, factors: Array) -> Array:
    """Its range is so narrow that small values lose digits, and the rule itself may underflow or overflow."""
    copies = values * factors + np.sign(values) * np.sign(factors - 1) * SUBNORMAL / 2
    copies[..., -1] = values[..., -1].astype(np.float16)
    return copies


class Reference:
    """The rule acts on all parameters as one vector. A tensor with no gradient keeps its state and its n."""

    def __init__(self, claimed: Claimed, trace: Trace) -> None:
        self.trace, self.g, self.steps = (
            trace,
            graph.var("the gradient", trace.x.shape[1]),
            claimed.steps(trace),
        )
        experiment = claimed.experiment(
            trace.lr.max(initial=1), loss="0", start=trace.x[0], noise="none", step=0.125
        )
        self.system = system = read_system(experiment)
        if not system.plain_oracle:
            raise InputError(
                f"an audit follows one gradient in a step, and {claimed.name} takes or draws more"
            )
        self.roots = list(system.step_with(self.g).values())
        self.variables = list(system.state.values())
        nodes = graph.order([*self.roots, system.query])
        self.coupled = any(
            node.op in (Op.SUM, Op.TOP, Op.PREFIX, Op.MATVEC) and node.varies & PATH for node in nodes
        )
        self.counts = N in nodes
        self.usable = np.logical_and.accumulate(
            (np.isfinite(self.steps) & (self.steps >= -SCHEDULER * trace.lr)).all(1)
        )
        # What depends on the gradients, directly or through the state.
        self._noisy, known = {self.g, system.x}, 0
        while known < (known := len(self._noisy)):
            for node in nodes:
                self._noisy.update([node] if self._noisy.intersection(node.args) else [])
            self._noisy |= {
                v for v, root in zip(self.variables, self.roots, strict=True) if root in self._noisy
            }
        # A scheduler sets these, and it counts every step.
        self._cycled = [
            node
            for key, node in system.coefficients.items()
            if key in trace.cycled and node is not N and N in graph.order([node]) and not trace.present.all()
        ]
        self._sums = [node for node in nodes if node.op == Op.CUMSUM]
        # Where the parameter is the rule's only point, each step starts from the optimiser's own value.
        self._forced = system.query is system.x and system.points == ["x"]

    def follow(
        self, library: Library, given: Mapping[Node, Any], own_n: bool = True, scale: Any = 1
    ) -> Array:
        """The parameters after each step: (step, coordinate, copy). `given` replaces nodes' values."""
        system, trace = self.system, self.trace
        inputs = [*self.variables, N, *self._sums, *self._cycled, *given]
        update = Routine(self.roots, [*inputs, self.g, system.step], library, None)
        query = Routine([system.query], inputs, library, None)
        counts = np.cumsum(trace.present | (not own_n), axis=0)[..., None, None]
        n, x, g, steps = (
            a[..., None, None] for a in (np.maximum(counts[..., 0, 0], 1.0), trace.x, trace.g, self.steps)
        )
        sums = [sequence_of(node)(n) for node in self._sums]
        every = np.arange(1.0, len(g) + 1)
        sums += [sequence_of(node)(every).reshape(-1, 1, 1, 1) for node in self._cycled]
        state, seen = [system.first[name][:, None, None] for name in system.state], []
        for i in range(len(g)):
            state[0] = x[i] if self._forced else state[0]
            rest = [*(values[i] for values in sums), *given.values()]
            new = update(*state, n[i], *rest, g[i], scale * steps[i])
            present = trace.present[i, :, None, None]
            state = (
                new if present.all() else [np.where(present, a, b) for a, b in zip(new, state, strict=True)]
            )
            seen.append(state[0] if self._forced else query(*state, n[i] + 1, *rest)[0])
        shape = np.broadcast_shapes((x.shape[1], 1, 1), *{value.shape for value in seen})
        return np.reshape([np.broadcast_to(value, shape) for value in seen], (len(seen), *shape))[:, :, 0]

    def compare(self, own_n: bool = True) -> Comparison:
        trace, system = self.trace, self.system
        own, kept = (
            np.maximum(e.max() if self.coupled else e, FINEST) for e in (trace.epsilon, trace.state_epsilon)
        )
        carried = set(self.variables[1:])
        for node in graph.order(self.roots[1:]):
            carried |= {node} if carried.intersection(node.args) else set()

        def epsilon(node: Node) -> Array:
            return kept if node in carried else own if node.varies & PATH else np.minimum(own, SINGLE)

        rounding = _Rounding(epsilon, self._noisy, half=trace.smallest.min() > 1e-10)
        given = {
            option: option.data.array * factor[:, None, None] * rounding.factors(epsilon(option))[0]
            for key, factor in trace.options.items()
            if (option := system.coefficients.get(key)) and option.op == Op.PARAM
        }
        copies = self.follow(rounding, given, own_n)
        exact, before = copies[..., 0], np.concatenate([trace.x[:1], copies[:-1, :, 0]])
        # A step that the rule leaves undefined counts as one that was not compared.
        move = np.nan_to_num(abs(exact - (trace.x[:-1] if self._forced else before)), nan=1, posinf=1)
        # A scheduler that works on a float32 tensor loses a rounding error in each step.
        lost = SCHEDULER + SINGLE * np.arange(len(move))[:, None] * trace.single_rate
        slack = lost * move * np.maximum(1, 1e-3 * trace.lr / np.maximum(abs(self.steps), 1e-300))
        # With the rate inside a buffer, its error outlasts the step.
        slack = (
            np.maximum.accumulate(np.minimum(slack, lost * 1e3 * move.max(0, initial=0)))
            if self._forced
            else slack.cumsum(0)
        )
        tolerance = SAFETY * (abs(copies - copies[..., :1]).max(-1) + trace.smallest) + slack
        # Where a copy is not finite, an implementation need not be either.
        overflows = ~np.isfinite(tolerance) | (abs(exact) > 1e30)
        expected = np.where(overflows, trace.x[1:], exact)
        judged = self.usable[:, None] & np.isfinite(trace.x[:-1])
        return Comparison(trace, expected, move, np.where(overflows, np.inf, tolerance), judged)


def with_method(claimed: Claimed, method: str, scale: float = 1) -> Claimed:
    step = claimed.step if scale == 1 else f"{scale:g}*({claimed.step or 'lr'})"
    return dataclasses.replace(claimed, keys=Experiment(method=method, let=claimed.keys.let), step=step)
