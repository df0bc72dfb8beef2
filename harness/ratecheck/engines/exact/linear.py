"""A system with linear dynamics as matrices, read off its graph by probing."""

from collections.abc import Callable

import numpy as np

from ratecheck.expr import calculus, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import PATH, STEP, Node
from ratecheck.expr.ops import Array, Op
from ratecheck.expr.sequences import Sequence, evaluate_at, sequence_of
from ratecheck.model.problem.minimizer import HUGE, hessian
from ratecheck.model.system import AVERAGE, System

# State variables at most. Noise that depends on the state needs matrices of the square of that size.
MOST_STATE = {False: 64, True: 12}


class NotLinear(Exception):
    """The message says why the moments have no recursion of their own."""


def _oscillates(schedule: Sequence, horizon: int) -> bool:
    if schedule.smooth or schedule.stepwise:
        return schedule.stepwise
    used = {node for node in graph.order([schedule.root]) if node.varies}
    inner = (
        sequence_of(node.args[0])([1, horizon]) for node in used if node.op in (Op.SIN, Op.COS, Op.FLOOR)
    )
    return any(node.op in (Op.EQ, Op.GCD) for node in used) or any(np.ptp(ends) > 4 for ends in inner)


class Linear:
    """z' = A_n z + B_n ξ, where z is the state less its value at the minimiser, followed by a 1.

    A quadratic in z is a vector of coefficients over the `pairs` (a, b) with a ≤ b.
    """

    reach: float  # the largest n at which floats give its matrices

    def __init__(self, system: System, metric: Node) -> None:
        self.system, self._variables = system, list(system.state.values())
        self._noise = graph.var("the noise", system.x.size)
        self._update = system.step_with(self._noise)[1]
        self.size = sum(variable.size for variable in self._variables) + 1
        self.multiplicative = bool(system.noise.batch or system.noise.variance.varies & PATH)
        self._check(metric)
        self.pairs = np.triu_indices(self.size)
        curvature = hessian(system.loss)
        assert curvature is not None
        center = system.known_minimizer
        if center is None:
            center = system.start - np.linalg.lstsq(curvature, system.loss.gradients(system.start)[0])[0]
        if system.loss.rows:  # the same gradient, with no pass over the rows for each probe
            offset = system.query - graph.param("center", center)
            slope = graph.param("slope", system.loss.gradients(center)[0])
            same = {
                system.loss.gradient(system.query): graph.matvec(graph.param("H", curvature), offset) + slope
            }
            self._update = {name: graph.substitute(new, same) for name, new in self._update.items()}
        resting = {name: np.zeros(variable.size) for name, variable in system.state.items()}
        self._center = self._flat(resting | dict.fromkeys(system.points, center))
        self.first = np.append(self._flat(system.first) - self._center, 1.0)
        self.metric = self._quadratic(lambda states: evaluate([metric], self._inputs(states))[0])[0]
        self.reach = min(self.reach, self._last_resolved(center))
        # A nudge in a direction where the loss is flat stays for ever, and matters to nothing.
        values, vectors = np.linalg.eigh(curvature)
        curved = vectors[:, abs(values) > 1e-13 * abs(values).max()]
        moving = [name for name, v in system.state.items() if v.size == system.x.size and name != AVERAGE]
        nudges = [self._flat(resting | {name: direction}) for name in moving for direction in curved.T]
        self._nudges = np.reshape(nudges, (-1, self.size - 1))

    def _check(self, metric: Node) -> None:
        system, variables = self.system, self._variables
        if system.noise.reshuffled or system.growing:
            raise NotLinear("it needs independent noise, and a fixed dimension")
        roots = [system.loss.gradient(system.x), *self._update.values()]
        if any(calculus.degree(root, [*variables, self._noise]) > 1 for root in roots):
            raise NotLinear("it needs a quadratic loss, a linear rule and no projection")
        if calculus.degree(metric, variables) > 2 or metric.varies & STEP:
            raise NotLinear("it needs a metric that is a quadratic in the state")
        if calculus.degree(system.noise.variance, variables) > 2:
            raise NotLinear("it needs a noise variance that is a quadratic in x")
        if system.noise.batch and calculus.degree(system.update["x"], [*variables]) > 1:
            raise NotLinear("it needs a quadratic loss on every row")
        if system.noise.batch and system.query.varies & STEP:
            raise NotLinear("with minibatches it needs a query point that does not depend on n")
        if self.size - 1 > (most := MOST_STATE[self.multiplicative]):
            raise NotLinear(f"with this noise it takes {most} state variables at most")
        schedules = [sequence_of(node) for node in graph.shared_by_paths([*roots, system.noise.variance])]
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
        moved = self._on_grid([self._update["x"]], n, self._center[None], np.zeros((1, len(center))))[:, 0]
        resolved = (abs(moved - center) - 1e-13 * abs(center)).max(1) > 0
        return float(n[resolved][-1]) if len(n) and resolved[0] and not resolved[-1] else np.inf

    def _flat(self, state: dict[str, Array]) -> Array:
        return np.concatenate([state[name] for name in self.system.state])

    def _inputs(self, states: Array) -> dict[Node, Array]:
        edges = np.cumsum([variable.size for variable in self._variables])[:-1]
        return dict(zip(self._variables, np.split(states, edges, axis=1), strict=True))

    def _on_grid(self, roots: list[Node], n: Array, states: Array, noise: Array) -> Array:
        """The roots side by side, as an array (n, probe, value)."""
        inputs = self._inputs(np.tile(states, (len(n), 1)))
        inputs[self._noise] = np.tile(noise, (len(n), 1))
        return np.concatenate(evaluate_at(roots, inputs, np.repeat(n, len(states))), axis=1).reshape(
            len(n), len(states), -1
        )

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
        """A_n and B_n, each with n as its first axis."""
        count, d = self.size - 1, self._noise.size
        states = np.vstack([HUGE * np.eye(count), self._center, np.zeros((d, count))])
        noise = np.vstack([np.zeros((self.size, d)), HUGE * np.eye(d)])
        values = self._on_grid([self._update[name] for name in self.system.state], n, states, noise)
        drift = values[:, count] - self._center
        values[:, count] = HUGE * drift * (abs(drift) > 4e-16 * abs(self._center))
        both = np.zeros((len(n), self.size, self.size + d))
        both[:, :count], both[:, count, count] = values.swapaxes(1, 2) / HUGE, 1
        return both[..., : self.size], both[..., self.size :]

    def variance(self, n: Array) -> Array:
        """Of each coordinate of noise that does not depend on the state: (n, coordinate)."""
        return evaluate_at([graph.spread(self.system.noise.variance, self._noise.size)], {}, n)[0]

    def covariance(self, n: Array) -> Array:
        """Of the noise, as quadratics in z: (n or 1, coordinate, coordinate, pair)."""
        system, d = self.system, self._noise.size
        n = n if system.noise.variance.varies & STEP else n[:1]

        def of_law(states: Array) -> Array:
            roots = [graph.spread(system.noise.variance, d)]
            return self._on_grid(roots, n, states, np.zeros((len(states), d))).swapaxes(0, 1)[
                ..., None
            ] * np.eye(d)

        def of_rows(states: Array) -> Array:
            result = np.empty((len(states), 1, d, d))
            for i, point in enumerate(evaluate([system.query], self._inputs(states))[0]):
                result[i, 0] = (
                    np.cov(system.objective.row_gradients(point[None])[0].T, bias=True) / system.noise.batch
                )
            return result

        return self._quadratic(of_rows if system.noise.batch else of_law)

    def contraction(self, product: Array) -> float:
        """What a product of A's leaves of its slowest mode."""
        if not len(self._nudges) or not np.isfinite(product).all():
            return 1.0
        return float(abs(np.linalg.eigvals(self._nudges @ product[:-1, :-1] @ self._nudges.T)).max())
