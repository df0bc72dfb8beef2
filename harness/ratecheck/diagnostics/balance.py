"""Dominant balance: a regime ends when a lesser term of the step or the metric overtakes a greater one."""

from dataclasses import dataclass

import numpy as np

from ratecheck.diagnostics.conditions import Evidence, Reading, condition, not_at_issue
from ratecheck.ensemble.runs import Simulation
from ratecheck.ensemble.trial import Trial
from ratecheck.expr import graph
from ratecheck.expr.graph import PATH, ROW, Node
from ratecheck.expr.ops import Array, Op
from ratecheck.expr.sequences import evaluate_at
from ratecheck.model.stepping import State, inputs_of, raw_draws, stepped
from ratecheck.model.system import System
from ratecheck.results.result import count

CONTESTS = {Op.ADD: "sum", Op.SUB: "difference", Op.SUM: "sum", Op.MAX: "maximum", Op.MIN: "minimum"}
CONTESTS |= {Op.LT: "comparison", Op.LE: "comparison"}
LEAST_GAIN = 0.08  # as a power of n
LESSER, NEGLIGIBLE = (
    0.5,
    1e-13,
)  # of the greatest term: over the first it has arrived, under the second it is rounding
SAMPLES, SURE = 512, 4  # paths; standard errors
STATED = 1e-6  # relative: how far off a minimiser that was typed in may be
IN_REACH = 1e4  # times the steps of a run
STEP_OF_N = np.log(8)


@dataclass(frozen=True)
class _Size:
    """The log of a term's typical size in each coordinate, with its standard error."""

    log: Array
    error: Array

    @classmethod
    def of(cls, values: Array) -> "_Size":
        roots = np.sqrt(abs(np.asarray(values, float)))  # these have a variance also under heavy tails
        mean = roots.mean(0)
        return cls(2 * np.log(mean), np.nan_to_num(2 * roots.std(0) / mean / np.sqrt(len(roots))))


Contest = tuple[str, list[_Size]]  # where it stands, and its terms


@condition("no term overtakes")
def no_term_overtakes(evidence: Evidence) -> Reading:
    """In no sum, maximum or comparison is a lesser term gaining on the greatest.

    This sees fine structure of the loss, walls, slow coordinates, an eps, and noise about to take over.
    """
    run = evidence.run
    if not isinstance(run, Simulation):
        return not_at_issue("the dynamics are linear, and their mean and variance are followed apart")
    if run.program.system.growing:
        return not_at_issue("each horizon is a problem of its own")
    if not evidence.states:
        return Reading(False, "the run is too short to compare the terms of its step")
    rounds = [_rivals(evidence, run, n, state) for n, state in evidence.states.items()]
    gain, ratio, kind = 0.0, 1.0, ""
    for (name, first), (_, second), (_, third) in zip(*rounds, strict=False):
        found = _fastest_gain(first, second, third, run.sampled)
        if found[0] > gain:
            (gain, ratio), kind = found, name
    if gain <= LEAST_GAIN:
        return Reading(True, "no lesser term is gaining", gain, LEAST_GAIN)
    further = np.exp(min(600, -np.log(ratio) / gain))
    says = f"in {kind}, a term that is {ratio:.2g} of the greatest gains on it as n^{gain:.2f}"
    says += f", and would lead after {count(further)} times the steps"
    if further > IN_REACH:
        return Reading(False, f"{says}, which is beyond any run", gain, LEAST_GAIN, more=None)
    return Reading(False, says, gain, LEAST_GAIN)


def _fastest_gain(
    first: list[_Size], second: list[_Size], third: list[_Size], sampled: bool
) -> tuple[float, float]:
    """Among rivals at three n: the surest gain of a lesser on the greatest, and its last ratio to that."""
    logs = np.array([np.broadcast_arrays(*(size.log for size in sizes)) for sizes in (first, second, third)])
    errors = np.array([np.broadcast_arrays(*(size.error for size in sizes)) for sizes in (first, third)])
    greatest = np.nan_to_num(logs[2], nan=-np.inf).argmax(0)[None, None]
    ratios = logs - np.take_along_axis(logs, greatest, axis=1)
    error = np.sqrt((errors**2 + np.take_along_axis(errors, greatest, axis=1) ** 2).sum(0))
    earlier, gains = np.diff(ratios, axis=0) / STEP_OF_N
    counts = np.isfinite(ratios).all(0) & (ratios[2] < np.log(LESSER)) & (ratios[2] > np.log(NEGLIGIBLE))
    # One path may oscillate, so there the gain must show twice.
    counts &= (
        earlier + gains > SURE * error / STEP_OF_N
        if sampled
        else earlier > np.maximum(gains / 4, LEAST_GAIN / 2)
    )
    gains = np.where(counts, gains, 0)
    return float(gains.max()), float(np.exp(ratios[2].flat[gains.argmax()]))


def _samples(system: System, state: State, n: int, sampled: bool) -> State:
    """Of successive steps too, since a path may be near the minimiser only at every other one."""
    random, states = np.random.default_rng(0), [{name: value[:SAMPLES] for name, value in state.items()}]
    for step in range(0 if system.horizon else 1 if sampled else 15):
        states.append(stepped(system, states[-1], n + step, raw_draws(system, len(states[0]["x"]), random)))
    return (
        {name: np.concatenate([one[name] for one in states]) for name in state}
        if not sampled
        else _mixed(states)
    )


def _mixed(states: list[dict[str, Array]]) -> State:
    """Each path at one of the steps, so that the samples stay independent."""
    return {
        name: np.concatenate([one[name][i :: len(states)] for i, one in enumerate(states)])
        for name in states[0]
    }


def _rivals(evidence: Evidence, run: Simulation, n: int, state: State) -> list[Contest]:
    """Every contest at n. A term counts by how far it is from its value at the solution, if any."""
    program = run.program_at(n)
    system, state = program.system, _samples(program.system, state, n, run.sampled)
    gradient = system.loss.gradient(system.x) if _affordable(evidence.trial) else graph.ZERO
    roots = [*(system.update[name] for name in system.own), program.metric, gradient]
    nodes = [node for node in graph.order(roots) if node.op in CONTESTS and _is_contest(node)]
    terms = list(dict.fromkeys([gradient, *(arg for node in nodes for arg in node.args)]))
    draws, at = raw_draws(system, len(state["x"]), np.random.default_rng(0)), n // 2 if system.horizon else n
    values = dict(zip(terms, evaluate_at(terms, inputs_of(system, state, draws), at), strict=True))
    rest = _at_rest(evidence, system, terms, at)
    found = [(f"a {CONTESTS[node.op]}", _terms(node, values, rest)) for node in nodes]
    if gradient in rest:  # at a wall, the force that holds the paths there
        found.append(("the gradient", _against_rest(values[gradient], rest[gradient])))
    if system.noise.batch and gradient.varies and system.loss.rows * system.x.size < 1 << 16:
        noise = _Size.of(np.sqrt(system.noise_variance(state["x"][:64], n))[:, None])
        found.append(
            ("the sampled gradient", [_Size.of(np.linalg.norm(values[gradient], axis=1)[:, None]), noise])
        )
    return found


def _is_contest(node: Node) -> bool:
    return not node.varies & ROW and bool(node.varies & PATH or (node.varies and node.dtype == "bool"))


def _affordable(trial: Trial) -> bool:
    return not trial.system.loss.opaque and trial.system.loss.rows * trial.system.x.size < 1 << 18


def _at_rest(evidence: Evidence, system: System, terms: list[Node], n: int) -> dict[Node, Array]:
    """For the terms that depend only on points: their values at the solution, and right beside it."""
    if (solution := evidence.solution) is None:
        return {}
    points = {system.state[name] for name in system.points}
    known = [
        term
        for term in terms
        if all(leaf in points for leaf in graph.order([term]) if not leaf.args and leaf.varies & ~ROW)
    ]
    offsets = STATED * (1 + abs(solution)) * np.random.default_rng(0).choice([-1, 1], (8, len(solution)))
    inputs = dict.fromkeys(points, solution + np.vstack([0 * solution, offsets, -offsets]))
    return dict(zip(known, evaluate_at(known, inputs, n), strict=True))


def _against_rest(values: Array, rest: Array) -> list[_Size]:
    """A term's fluctuation against its value at the solution, where that is beyond doubt."""
    own = np.where(abs(rest[0]) > abs(rest - rest[0]).max(0), rest[0], 0)
    return [_Size.of(values - rest[0]), _Size.of(own[None])]


def _terms(node: Node, values: dict[Node, Array], rest: dict[Node, Array]) -> list[_Size]:
    if node.op not in (Op.ADD, Op.SUB, Op.SUM):  # a switch: what counts is how near it is to flipping
        a, b = node.args
        if a in rest and b in rest:
            return _against_rest(values[a] - values[b], rest[a] - rest[b])
        return [_Size.of(values[arg]) for arg in node.args]
    # A constant beside a variable of the method, as an eps is, keeps its size.
    relative = all(arg in rest for arg in node.args)
    sizes = [
        _Size.of(values[arg] - (rest[arg][0] if arg in rest and (relative or arg.varies) else 0))
        for arg in node.args
    ]
    if node.op != Op.SUM:
        return sizes
    return [
        _Size(log, error) for log, error in zip(sizes[0].log[:, None], sizes[0].error[:, None], strict=True)
    ]


@condition("nothing speeds up")
def nothing_speeds_up(evidence: Evidence, most: float = 2) -> Reading:
    """No variable changes by a growing share of itself, as a sum does while its first terms dominate it."""
    system = evidence.trial.system
    if not isinstance(evidence.run, Simulation) or system.growing:
        return not_at_issue(
            "no state is carried from one n to a later one" if system.growing else "the dynamics are linear"
        )
    if not evidence.states:
        return Reading(False, "the run is too short to follow its variables")
    worst, culprit = 0.0, ""
    for name in system.own:
        values = np.array([state[name] for state in evidence.states.values()])
        changes = np.diff(values, axis=0)
        earlier, later = np.median(abs(changes) / abs(values[1:]), axis=1)
        onwards = np.mean(changes[0] * changes[1] > 0, axis=0) > 0.9
        factor = np.where(
            onwards & (later > 1e-12) & (earlier < 0.4), np.nan_to_num(later / earlier, posinf=0), 0
        ).max()
        if factor > worst:
            worst, culprit = float(factor), name
    if worst <= most:
        return Reading(True, "no variable changes by a growing share of itself", worst, most)
    says = f"for its size, the variable {culprit} changes {worst:.2g} times as fast as it did before"
    return Reading(False, says, worst, most)
