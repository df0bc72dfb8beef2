"""A system with linear dynamics as matrices, read off its graph by probing."""

from collections.abc import Callable

import numpy as np

from ratecheck.engines.exact.cases import NotLinear, cases
from ratecheck.expr import calculus, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import PATH, STEP, Node
from ratecheck.expr.ops import Array, Op
from ratecheck.expr.sequences import Sequence, evaluate_at, sequence_of
from ratecheck.model.method.draws import drawn_in
from ratecheck.model.oracle import Call
from ratecheck.model.problem.minimizer import HUGE, hessian
from ratecheck.model.system import AVERAGE, System

# State variables at most. Noise that depends on the state needs matrices of the square of that size.
MOST_STATE = {False: 64, True: 12}
MOST_PROBES = {False: 1 << 17, True: 1 << 10}  # of a step, over all cases; by whether it changes with n


def _oscillates(schedule: Sequence, horizon: int) -> bool:
    if schedule.smooth or schedule.stepwise:
        return schedule.stepwise
    used = {node for node in graph.order([schedule.root]) if node.varies}
    inner = (
        sequence_of(node.args[0])([1, horizon]) for node in used if node.op in (Op.SIN, Op.COS, Op.FLOOR)
    )
    return any(node.op in (Op.EQ, Op.GCD) for node in used) or any(np.ptp(ends) > 4 for ends in inner)


def _with_noise_apart(system: System) -> tuple[dict[str, Node], dict[Node, Node]]:
    """The update with a variable for each noise that is added, and the variance of each.

    Where g is the only sampled gradient, the rows' noise is such a one too.
    """
    noises: dict[Node, Node] = {}

    def answer(call: Call) -> Node:
        exact = system.loss.gradient(call.point, None if system.plain_oracle else call.rows)
        if not (system.noise.raw or (system.plain_oracle and call.rows)):
            return exact
        noises[noise := graph.var(f"the noise of sample {call.sample}", system.x.size)] = (
            system.noise.variance
        )
        return exact + noise

    update = system.read_step(answer)[1]
    for leaf in drawn_in(update.values()):
        apart = [*system.state.values(), *noises, leaf]
        if leaf.data.source == "normal" and all(calculus.degree(new, apart) <= 1 for new in update.values()):
            noises[noise := graph.var(f"the noise at {leaf.data}", leaf.size)] = graph.ONE
            update = {name: graph.substitute(new, {leaf: noise}) for name, new in update.items()}
    return update, noises


def _without_passes(system: System, update: dict[str, Node], matrix: Array, center: Array) -> dict[str, Node]:
    slope, same = graph.param("slope", system.loss.gradients(center)[0]), {}
    for point in (system.query, *(v for v in system.state.values() if v.size == system.x.size)):
        offset = point - graph.param("center", center)
        same[system.loss.gradient(point)] = graph.matvec(graph.param("H", matrix), offset) + slope
    return {name: graph.substitute(new, same) for name, new in update.items()}


class Linear:
    """z' = A_n z + B_n ξ, where z is the state less its value at the minimiser, followed by a 1.

    ξ is the noise that is simply added. Other draws make A and B random: they have one value in each case.

    A quadratic in z is a vector of coefficients over the `pairs` (a, b) with a ≤ b.
    """

    reach: float  # the largest n at which floats give its matrices

    def __init__(self, system: System, metric: Node) -> None:
        self.system, self._variables = system, list(system.state.values())
        if system.noise.in_epochs or system.growing:
            raise NotLinear("it needs independent noise, and a fixed dimension")
        self.size = sum(variable.size for variable in self._variables) + 1
        self.pairs = np.triu_indices(self.size)
        self._update, self._noises = _with_noise_apart(system)
        drawn = drawn_in(self._update.values())
        self._of_state = system.plain_oracle and bool(
            system.calls and (system.noise.batch or system.noise.variance.varies & PATH)
        )
        self.multiplicative = self._of_state or bool(drawn)
        self._check(metric)
        self.varies = any(new.varies & STEP for new in (*self._update.values(), *self._noises.values()))
        most = MOST_PROBES[self.varies] // (self.size + sum(noise.size for noise in self._noises))
        self._cases, self.weights = cases(list(self._update.values()), drawn, most)
        slopes = hessian(system.loss)
        assert slopes is not None
        center = system.target
        if center is None:
            center = system.start - np.linalg.lstsq(slopes.T, system.loss.gradients(system.start)[0])[0]
        if system.loss.rows:  # the same gradient, with no pass over the rows for each probe
            self._update = _without_passes(system, self._update, slopes.T, center)
        resting = {name: np.zeros(variable.size) for name, variable in system.state.items()}
        self._center = self._flat(resting | dict.fromkeys(system.points, center))
        if not system.plain_oracle:
            self._settle_memories()
        self.first = self._first_moments()
        self.metric = self._quadratic(lambda states: evaluate([metric], self._inputs(states))[0])[0]
        self.reach = min(self.reach, self._last_resolved(center))
        # A nudge in a direction where the loss is flat stays for ever, and matters to nothing.
        _, values, vectors = np.linalg.svd(slopes)
        curved = vectors.T[:, values > 1e-13 * values[0]]
        moving = [name for name, v in system.state.items() if v.size == system.x.size and name != AVERAGE]
        nudges = [self._flat(resting | {name: direction}) for name in moving for direction in curved.T]
        self._nudges = np.reshape(nudges, (-1, self.size - 1))

    def _check(self, metric: Node) -> None:
        system, variables = self.system, self._variables
        roots, noises = [system.loss.gradient(system.x), *self._update.values()], list(self._noises.values())
        if any(calculus.degree(root, [*variables, *self._noises]) > 1 for root in roots):
            raise NotLinear("it needs a quadratic loss, a linear rule and no projection")
        if calculus.degree(metric, variables) > 2 or metric.varies & STEP:
            raise NotLinear("it needs a metric that is a quadratic in the state")
        if any(calculus.degree(variance, variables) > 2 * self._of_state for variance in noises):
            raise NotLinear(
                "it needs a noise variance that is a quadratic in x, and with several gradients fixed"
            )
        if system.noise.batch and calculus.degree(system.update["x"], [*variables]) > 1:
            raise NotLinear("it needs a quadratic loss on every row")
        if self._of_state and system.noise.batch and system.query.varies & STEP:
            raise NotLinear("with minibatches it needs a query point that does not depend on n")
        if self.size - 1 > (most := MOST_STATE[self.multiplicative]):
            raise NotLinear(f"with this noise it takes {most} state variables at most")
        schedules = [sequence_of(node) for node in graph.shared_by_paths([*roots, *noises])]
        self.smooth = all(schedule.smooth for schedule in schedules if schedule.root.varies)
        if system.horizon:  # cos(pi*n/T) does not oscillate within a run
            self.smooth = not any(_oscillates(schedule, system.horizon) for schedule in schedules)
        self.reach = min([np.inf, *(schedule.reach for schedule in schedules if schedule.root.varies)])
        if system.noise.tail and system.noise.tail <= 2:
            raise NotLinear("it needs noise of finite variance")

    def _last_resolved(self, center: Array) -> float:
        """A pull off the minimiser, as by weight decay, can be followed until rounding hides it."""
        if self.system.horizon or not self.smooth or abs(self.system.loss.gradients(center)).max() > 1e-13:
            return np.inf
        n = 2.0 ** np.arange(14, min(37, np.log2(self.reach)))
        moved = self._on_grid([self._update["x"]], n, self._center[None], np.zeros((1, self._width)))
        moved = np.tensordot(self.weights, moved[:, :, 0], (0, 1))
        resolved = (abs(moved - center) - 1e-13 * abs(center)).max(1) > 0
        return float(n[resolved][-1]) if len(n) and resolved[0] and not resolved[-1] else np.inf

    @property
    def _width(self) -> int:
        return sum(noise.size for noise in self._noises)

    def _settle_memories(self) -> None:
        """A variable such as a kept gradient does not rest at 0, and moments about 0 would lose digits."""
        others = np.flatnonzero(
            self._flat(
                {
                    name: np.full(v.size, name not in self.system.points)
                    for name, v in self.system.state.items()
                }
            )
        )
        mean = np.tensordot(
            self.weights, self.step(np.array([min(self.system.horizon or 1024, 1024.0)]))[0][0], 1
        )
        kept = np.eye(len(others)) - mean[np.ix_(others, others)]
        self._center[others] += np.linalg.lstsq(kept, mean[others, -1], rcond=1e-9)[0] if len(others) else 0

    def _first_moments(self) -> Array:
        """E[z z'] at n = 1. Where the start adds up its draws, they are taken one at a time."""
        system = self.system
        x = system.objective.drawn_start or graph.param("start", system.start)
        roots = [
            graph.spread(graph.substitute(system.starts.get(name, graph.ZERO), {system.x: x}), variable.size)
            for name, variable in system.state.items()
        ]
        leaves = drawn_in(roots)
        uniform = {
            abs(leaf): (leaf + 1) / 2 for leaf in leaves if leaf.data.source != "normal"
        }  # the same law
        plain = [graph.substitute(root, uniform) for root in roots]
        if leaves and all(calculus.degree(root, leaves) <= 1 for root in plain):
            spreads = [np.full(leaf.size, 1 if leaf.data.source == "normal" else 3**-0.5) for leaf in leaves]
            axes = np.sqrt(count := sum(leaf.size for leaf in leaves)) * np.diag(np.concatenate(spreads))
            parts = np.split(np.vstack([axes, -axes]), np.cumsum([leaf.size for leaf in leaves])[:-1], axis=1)
            roots, values, weights = (
                plain,
                dict(zip(leaves, parts, strict=True)),
                np.full(2 * count, 0.5 / count),
            )
        else:
            values, weights = cases(roots, leaves, MOST_PROBES[False])
        z = np.hstack([*evaluate(roots, values), np.ones((len(weights), 1))]) - np.append(self._center, 0)
        return z.T @ (weights[:, None] * z)

    def _flat(self, state: dict[str, Array]) -> Array:
        return np.concatenate([state[name] for name in self.system.state])

    def _inputs(self, states: Array) -> dict[Node, Array]:
        edges = np.cumsum([variable.size for variable in self._variables])[:-1]
        return dict(zip(self._variables, np.split(states, edges, axis=1), strict=True))

    def _on_grid(self, roots: list[Node], n: Array, states: Array, noise: Array) -> Array:
        """The roots side by side, as an array (n, case, probe, value)."""
        shape, edges = (len(n), len(self.weights), len(states)), np.cumsum([v.size for v in self._noises])

        def everywhere(values: Array) -> Array:
            return np.broadcast_to(values, (*shape, values.shape[-1])).reshape(np.prod(shape), -1)

        inputs = self._inputs(everywhere(states))
        inputs |= {
            v: everywhere(part) for v, part in zip(self._noises, np.split(noise, edges, axis=1), strict=False)
        }
        inputs |= {leaf: everywhere(values[:, None]) for leaf, values in self._cases.items()}
        found = evaluate_at(roots, inputs, np.repeat(n, shape[1] * shape[2]))
        return np.concatenate(found, axis=1).reshape(*shape, -1)

    def _quadratic(self, function: Callable[[Array], Array]) -> Array:
        """The coefficients (..., pair) of a quadratic function from states (probe, state) to (probe, ...)."""
        unit = np.eye(self.size - 1)
        a, b = np.triu_indices(len(unit))
        probes = [HUGE * (unit[a] + unit[b] * (a < b)[:, None]), self._center + unit, self._center - unit]
        values = function(np.vstack([*probes, self._center]))
        far, ahead, behind, middle = np.split(values, np.cumsum([len(probe) for probe in probes]))
        far = far / HUGE**2
        squares = far[a == b]
        terms = np.zeros((self.size, self.size, *values.shape[1:]))
        terms[a, b] = far - squares[a] - squares[b]
        terms[a[a == b], a[a == b]] = squares
        terms[:-1, -1], terms[-1, -1] = (ahead - behind) / 2, middle[0]
        # At the minimiser these should vanish, and rounding would leave a floor under the curve.
        scale, reach = abs(squares).max(0), 1 + abs(self._center).max()
        terms[:-1, -1] *= abs(terms[:-1, -1]) > 1e-14 * scale * reach**2
        terms[-1, -1] *= abs(terms[-1, -1]) > 1e-26 * scale * reach**2
        return np.moveaxis(terms[self.pairs], 0, -1)

    def step(self, n: Array) -> tuple[Array, Array]:
        """A_n and B_n, each with n and the case as its first axes."""
        count, d = self.size - 1, self._width
        states = np.vstack([HUGE * np.eye(count), self._center, np.zeros((d, count))])
        noise = np.vstack([np.zeros((self.size, d)), HUGE * np.eye(d)])
        values = self._on_grid([self._update[name] for name in self.system.state], n, states, noise)
        drift = values[:, :, count] - self._center
        rounding = 4e-16 * abs(self._center) if self.system.plain_oracle else 1e-14 * abs(self._center).max()
        values[:, :, count] = HUGE * drift * (abs(drift) > rounding)
        both = np.zeros((*values.shape[:2], self.size, self.size + d))
        both[..., :count, :], both[..., count, count] = values.swapaxes(2, 3) / HUGE, 1
        return both[..., : self.size], both[..., self.size :]

    def variance(self, n: Array) -> Array:
        """Of each coordinate of noise that does not depend on the state: (n, coordinate)."""
        roots = [graph.spread(variance, noise.size) for noise, variance in self._noises.items()]
        return np.hstack([np.zeros((len(n), 0)), *(evaluate_at(roots, {}, n) if roots else ())])

    def covariance(self, n: Array) -> Array:
        """Of the noise, as quadratics in z: (n or 1, coordinate, coordinate, pair)."""
        system, d = self.system, self._width
        n = n if any(variance.varies & STEP for variance in self._noises.values()) else n[:1]
        if not self._of_state:
            fixed = np.zeros((len(n), d, d, len(self.pairs[0])))
            fixed[..., -1] = self.variance(n)[..., None] * np.eye(d)
            return fixed

        def of_law(states: Array) -> Array:
            roots = [graph.spread(system.noise.variance, d)]
            return self._on_grid(roots, n, states, np.zeros((len(states), d)))[:, 0].swapaxes(0, 1)[
                ..., None
            ] * np.eye(d)

        def of_rows(states: Array) -> Array:
            result = np.empty((len(states), 1, d, d))
            for i, point in enumerate(evaluate([system.query], self._inputs(states))[0]):
                result[i, 0] = (
                    np.cov(system.objective.row_gradients(point[None])[0].T, bias=True) / system.noise.batch
                )
            return result

        return self._quadratic(lambda states: of_law(states) + (of_rows(states) if system.noise.batch else 0))

    def contraction(self, product: Array) -> float:
        """What a product of A's leaves of its slowest mode."""
        if not len(self._nudges) or not np.isfinite(product).all():
            return 1.0
        return float(abs(np.linalg.eigvals(self._nudges @ product[:-1, :-1] @ self._nudges.T)).max())
