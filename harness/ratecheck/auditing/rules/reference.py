"""What a rule gives from a trace's own gradients, and how far rounding could take an optimiser from that.

The rule runs in float64 beside copies in which every result is off by one rounding error: in half of them
always the same way, which is how errors pile up in a slow average, and in the others at random.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ratecheck.auditing.comparison import Comparison
from ratecheck.auditing.rules.unrolled import Stepwise, Unrolled, depending, stacked
from ratecheck.auditing.trace import FINEST, SAFETY, SCHEDULER, SINGLE, Trace
from ratecheck.engines.eager.arrays import Routine
from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.graph import PATH, N, Node
from ratecheck.expr.ops import CONDITIONS, Array, Op, having
from ratecheck.expr.sequences import evaluate_at, sequence_of
from ratecheck.model.build import read_system
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.model.inputs.keys import text_of

COPIES, PATTERNS = 16, 31
EVERY, SOME = range(1 + COPIES), (0, 1, COPIES)  # of the copies; the first is exact
SAMPLE = 512  # elements of a tensor that always get every copy
AT_ONCE = 4096  # steps times coordinates, so that their copies stay in the cache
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


class _Rounding(Stepwise):
    """Each copy has the same errors, whichever others run beside it."""

    def __init__(self, rule: "Reference", epsilon: Callable[[Node], Array], copies: Sequence[int]) -> None:
        super().__init__(rule.separable)
        self.rule, self.epsilon, self.copies, self._random = rule, epsilon, copies, np.random.default_rng(0)

    def factors(self, node: Node) -> Callable[[], Array]:
        """What gives the factors on its value at the steps in hand."""
        signs = self._random.choice([-1.0, 1.0], (PATTERNS, 1 + COPIES))
        signs[:, 0], signs[:, 1 : COPIES // 2] = 0, signs[:1, 1 : COPIES // 2]
        signs = np.asfortranarray(np.concatenate([signs, signs])[None, :, self.copies])
        epsilon = np.reshape(self.epsilon(node), (-1, 1, 1))
        uniform = 1 + signs * epsilon[0] if (epsilon == epsilon[0]).all() else None

        def now() -> Array:
            steps = slice(first := self.first % PATTERNS, first + self.count)
            return 1 + _times(signs[:, steps], epsilon) if uniform is None else uniform[:, steps]

        return now

    def operation(self, node: Node) -> Callable[..., Any]:
        exact, noisy = super().operation(node), node in self.rule.noisy
        if node.op in JUMPS and not noisy:  # an implementation counts steps in whole numbers
            return lambda *args: exact(*(arg[..., :1] for arg in args))
        if node.op not in ROUNDED:
            return exact
        factors, rounded = self.factors(node), _in_float16 if self.rule.half and noisy else _times
        return lambda *args: rounded(exact(*args), factors())


def _times(values: Array, factors: Array) -> Array:
    return np.multiply(values, factors, order="F")


def _in_float16(values: Array, factors: Array) -> Array:
    """Its range is so narrow that small values lose digits, and the rule itself may underflow or overflow."""
    copies = _times(values, factors) + _times(np.sign(values), np.sign(factors - 1) * SUBNORMAL / 2)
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
        # Each element on its own, by the same formula.
        self.separable = all(
            node.op in (Op.VAR, Op.SPREAD, Op.CUMSUM)
            or (node.op not in graph.SHAPED and (node.args or node.size == 1))
            for node in nodes
        )
        self.counts, self.half = N in nodes, trace.smallest.min() > 1e-10
        self._first = [system.first[name] for name in system.state]
        self.usable = np.logical_and.accumulate(
            (np.isfinite(self.steps) & (self.steps >= -SCHEDULER * trace.lr)).all(1)
        )
        # What depends on the gradients, directly or through the state.
        self.noisy, known = {self.g, system.x}, 0
        while known < (known := len(self.noisy)):
            self.noisy = depending(nodes, self.noisy)
            self.noisy |= {
                v for v, root in zip(self.variables, self.roots, strict=True) if root in self.noisy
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

    def of(self, columns: Array) -> "Reference":
        """On some coordinates of a separable rule."""
        part = copy.copy(self)
        part.trace, part.steps = self.trace.of(columns), self.steps[:, columns]
        part._first = [value[columns] if len(value) > 1 else value for value in self._first]
        return part

    def follower(
        self, library: Stepwise, given: Sequence[Node], own_n: bool = True
    ) -> Callable[..., Iterator[Array]]:
        """A function of the values that replace the `given` nodes', and of a factor on the step.

        It yields the parameters after each step, some steps at a time: (step, coordinate, copy).
        """
        system, trace, forced = self.system, self.trace, self._forced
        named = [*self._sums, *self._cycled, *given]
        updates = dict(zip(self.variables[forced:], self.roots[forced:], strict=True))
        inputs = [*self.variables[:forced], N, self.g, system.step, *named]
        advance = Unrolled(updates, self.roots[:forced], inputs, library)
        query = Routine([system.query], [*self.variables, N, *named], library, None)
        every = np.arange(1.0, len(trace.g) + 1)[:, None]
        counts = every if not own_n or trace.present.all() else np.maximum(trace.present.cumsum(0), 1.0)
        tables = [trace.x[:-1], trace.present, counts, trace.g, self.steps]
        tables += [sequence_of(node)(counts) for node in self._sums]
        tables += [sequence_of(node)(every) for node in self._cycled]
        length = int(np.clip(AT_ONCE // len(trace.tensor), 1, PATTERNS))

        def follow(values: Sequence[Array], scale: Any = 1) -> Iterator[Array]:
            state = [value[:, None, None] for value in self._first[forced:]]
            for first in range(0, len(trace.g), length):
                x, present, n, g, steps, *rest = (a[first : first + length].T[..., None] for a in tables)
                known = [*[x] * forced, n, g, _times(steps, scale), *rest, *values]
                outputs, states = advance(state, known, present, first)
                state = states[-1]
                (found,) = outputs or query(*stacked(states), n + 1, *rest, *values)
                if forced and not present.all():
                    found = np.where(present, found, x)
                yield np.broadcast_to(found, (*x.shape[:2], found.shape[2])).swapaxes(0, 1)

        return follow

    def compare(self, own_n: bool = True) -> Comparison:
        """More copies only widen the tolerance, so an element of a large tensor may pass on a few.

        It is then given no tolerance of its own: whether a fault could show is told from a sample.
        """
        trace = self.trace
        sample = trace.leading(SAMPLE)
        if not self.separable or 2 * len(sample) > len(trace.tensor):
            return self._compare(own_n, EVERY)
        rough = self._compare(own_n, SOME)
        beyond = rough.excess > 1
        doubtful = np.flatnonzero(beyond.any(0))
        doubtful = doubtful[np.argsort(beyond[:, doubtful].argmax(0), kind="stable")]
        expected, tolerance = rough.expected.copy(), np.full_like(rough.tolerance, np.inf)
        expected[:, doubtful], earliest = rough.actual[:, doubtful], np.inf
        ordered = np.r_[sample, doubtful]
        for columns in np.split(ordered, range(len(sample) + AT_ONCE, len(ordered), AT_ONCE)):
            found = self.of(columns)._compare(own_n, EVERY)
            expected[:, columns], tolerance[:, columns] = found.expected, found.tolerance
            earliest = min(earliest, found.departure.step if found.departure else np.inf)
            if earliest <= beyond[:, columns[-1]].argmax() + 1:  # no element that is left departs sooner
                break
        return dataclasses.replace(rough, expected=expected, tolerance=tolerance)

    def _compare(self, own_n: bool, copies: Sequence[int]) -> Comparison:
        trace, system = self.trace, self.system
        own, kept = (
            np.maximum(e.max() if self.coupled else e, FINEST) for e in (trace.epsilon, trace.state_epsilon)
        )
        carried = depending(graph.order(self.roots[1:]), self.variables[1:])

        def epsilon(node: Node) -> Array:
            return kept if node in carried else own if node.varies & PATH else np.minimum(own, SINGLE)

        rounding = _Rounding(self, epsilon, copies)
        given = {
            option: _times(option.data.array * factor[:, None, None], rounding.factors(option)())
            for key, factor in trace.options.items()
            if (option := system.coefficients.get(key)) and option.op == Op.PARAM
        }
        parts = [(trace.g[:0], trace.g[:0])] + [
            (found[..., 0].copy(), abs(found - found[..., :1]).max(-1))
            for found in self.follower(rounding, list(given), own_n)(list(given.values()))
        ]
        exact, spread = map(np.concatenate, zip(*parts, strict=True))
        before = trace.x[:-1] if self._forced else np.concatenate([trace.x[:1], exact[:-1]])
        # A step that the rule leaves undefined counts as one that was not compared.
        move = np.nan_to_num(abs(exact - before), nan=1, posinf=1)
        # A scheduler that works on a float32 tensor loses a rounding error in each step.
        lost = SCHEDULER + SINGLE * np.arange(len(move))[:, None] * trace.single_rate
        slack = lost * move * np.maximum(1, 1e-3 * trace.lr / np.maximum(abs(self.steps), 1e-300))
        # With the rate inside a buffer, its error outlasts the step.
        slack = (
            np.maximum.accumulate(np.minimum(slack, lost * 1e3 * move.max(0, initial=0)))
            if self._forced
            else slack.cumsum(0)
        )
        tolerance = SAFETY * (spread + trace.smallest) + slack
        # Where a copy is not finite, an implementation need not be either.
        overflows = ~np.isfinite(tolerance) | (abs(exact) > 1e30)
        expected = np.where(overflows, trace.x[1:], exact)
        judged = self.usable[:, None] & np.isfinite(trace.x[:-1])
        return Comparison(trace, expected, move, np.where(overflows, np.inf, tolerance), judged)


def with_method(claimed: Claimed, method: str, scale: float = 1) -> Claimed:
    step = claimed.step if scale == 1 else f"{scale:g}*({claimed.step or 'lr'})"
    return dataclasses.replace(claimed, keys=Experiment(method=method, let=claimed.keys.let), step=step)
