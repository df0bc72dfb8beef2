"""How fast an ensemble forgets a nudge, in its slowest direction.

Each path gets a twin that is nudged at random and given the same noise. Regressing the twins' later offsets
on their nudges gives the mean response as a matrix. That works for any rule, also at a kink or under signs,
where single twins never merge and only the law forgets.
"""

from dataclasses import dataclass

import numpy as np

from ratecheck.engines.jobs import Job
from ratecheck.ensemble.runs import Simulation, Work
from ratecheck.expr.ops import Array
from ratecheck.model.stepping import raw_draws, stepped

FIRST_ID = 3 << 30  # its noise is neither the run's nor the pilot's
MOST_POSITIONS = 128  # coordinates of the state that are nudged
RESOLUTION = 1e-9  # relative: the least nudge that rounding leaves alone


@dataclass(frozen=True)
class Response:
    """After these steps from n, so much is left of a nudge in the slowest direction."""

    n: int
    steps: int
    left: float
    error: float  # of that
    direction: Array  # in x

    @property
    def power(self) -> float:
        """As a power of n: a nudge shrinks as n to minus this."""
        return float(-np.log(max(self.left, 1e-3)) / np.log1p(self.steps / self.n))

    @property
    def relative_error(self) -> float:
        """Of the power."""
        left = float(np.clip(self.left, 1e-3, 0.999))
        return self.error / (left * -np.log(left))


def step_lengths(run: Simulation, state: Array, n: float) -> Array:
    """How far one step typically moves each coordinate of x."""
    system, before = run.program.system, run.program.variables(state[:, :256])
    draws = raw_draws(system, len(before["x"]), np.random.default_rng(run.seed))
    moves = abs(stepped(system, before, n, draws)["x"] - before["x"])
    usual = np.quantile(moves, 0.75, axis=0)
    return np.where(usual > 0, usual, moves.max(0))  # at a wall most steps move nothing


def nudge_sizes(run: Simulation, state: Array, n: int, wander: Array) -> Array:
    """For each coordinate of x: as far as paths wander, and far enough to average a kink out."""
    x = state[run.program.slots["x"]]
    sizes = np.maximum(wander, 3 * step_lengths(run, state, n))
    return np.maximum(sizes, 0.01 * sizes.max()) + RESOLUTION * (1 + abs(np.median(x, axis=1)))


def wandering(before: Array, after: Array) -> Array:
    """The spread of the paths' moves between two states (coordinate, path), robustly."""
    moves = after - before
    return 1.5 * np.median(abs(moves - np.median(moves, axis=1, keepdims=True)), axis=1)


def respond(
    run: Simulation, state: Array, n: int, sizes: Array, lengths: list[int], pairs: int = 256
) -> Work[Response]:
    """After the first of these numbers of steps that halves a nudge, or else after the last."""
    program, system = run.program, run.program.system
    rows = np.r_[tuple(program.slots[name] for name in system.positions)]
    pairs, sizes = max(pairs, 8 * len(rows)), np.tile(sizes, len(system.positions))[:, None]
    base = state[:, np.arange(pairs) % state.shape[1]]
    nudges, twins = np.random.default_rng(run.seed).normal(size=(len(rows), pairs)), base.copy()
    twins[rows] += sizes * nudges
    both, ids, now = np.hstack([base, twins]), FIRST_ID + np.tile(np.arange(pairs), 2), n
    flat = _flat_directions(run, state)
    for steps in lengths:
        both = (yield run.engine, Job(program, run.seed, ids, both, now, n + steps, np.array([], int))).state
        offsets, now = (both[rows, pairs:] - both[rows, :pairs]) / sizes, n + steps
        if not np.isfinite(offsets).all():
            return Response(n, steps, np.inf, 0, np.zeros(system.x.size))
        matrix = np.linalg.lstsq(nudges.T, offsets.T)[0].T
        values, vectors = np.linalg.eig(matrix)
        slowest = np.argsort(-abs(values))[flat]
        if abs(values[slowest]) < 0.5:
            break
    error = float((offsets - matrix @ nudges).std(1).max() * np.sqrt(len(rows) / pairs))
    direction = (sizes[:, 0] * vectors[:, slowest].real)[: system.x.size]
    return Response(
        n, steps, float(abs(values[slowest])), error, direction / (np.linalg.norm(direction) or 1)
    )


def _flat_directions(run: Simulation, state: Array) -> int:
    """Along a valley of minima a nudge stays for ever, and the run itself shows what that does."""
    system = run.program.system
    found = system.objective.regular_minimum(state[run.program.slots["x"], 0]) if system.x.size > 1 else None
    return found.flat if found else 0
