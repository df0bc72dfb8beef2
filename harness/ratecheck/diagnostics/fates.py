"""Rare other fates: an explosion, or a worse minimum, that too few paths meet for a run to show.

Both happen early, while the steps are large. So some paths take the first steps with a few of their draws
enlarged, and importance weights give the chance of what becomes of them.

With no loss, or with a regulariser, a worse fate is a path that stays far behind the typical one.
"""

import numpy as np

from ratecheck.diagnostics.conditions import Evidence, Part, Reading, condition, has_one_minimum, not_at_issue
from ratecheck.engines.jobs import Job
from ratecheck.ensemble.far import has_steady_steps
from ratecheck.ensemble.runs import Work
from ratecheck.ensemble.trial import Trial
from ratecheck.expr import graph
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import evaluate_at
from ratecheck.model.method.draws import any_draws
from ratecheck.model.problem.minimizer import around
from ratecheck.model.stepping import State, constant_draws, raw_draws, stepped
from ratecheck.model.system import System

NAME = "no rare other fate"
LEAST_CHANCE = 1e-9  # a rarer fate is not counted
PATHS, STEPS, FOLLOWED, UNTIL = 4096, 24, 192, 1 << 12
WIDER = {
    True: 3.0,
    False: 8.0,
}  # a normal draw is multiplied by the first; a uniform one is raised to the second
FAR_BEHIND = 1e3  # times a typical path's metric
FIRST_ID = 1 << 30


@condition(NAME, only_slows=True)
def no_rare_fate(evidence: Evidence) -> Reading:
    """No path explodes, or ends at a minimum where the metric is not 0, with a chance over 1e-9 unseen."""
    return evidence.known[NAME]


def search_fates(trial: Trial) -> Work[Reading]:
    system = trial.system
    if not trial.noisy or trial.linear or system.growing:
        return not_at_issue("every path has the same fate")
    if system.loss.opaque or system.x.size > 64:
        return Reading(
            True, "the loss is too large to search for rare fates; only those of the paths that ran count"
        )
    explosive, single = _is_explosive(system), has_one_fate(trial)
    if single and not explosive:
        return not_at_issue(
            "the metric vanishes at every minimum or there is only one, and no step can run away"
        )
    if not single and system.noise.unbounded and has_steady_steps(trial) and not _confines(system):
        says = "the steps do not shrink and the loss flattens far out, so paths wander off in the end"
        return Reading(False, says, more=None)
    if system.horizon:
        return not_at_issue("each horizon has first steps of its own; only the paths that ran count")
    state, weights = _tilted(system, trial.settings.seed)
    lost = ~np.isfinite(state["x"]).all(1) | (abs(state["x"]).max(1) > 1e30)
    if explosive and (chance := weights[lost].sum()) > LEAST_CHANCE:
        return _found(trial, f"paths that explode, with a chance of about {chance:.0e}", np.inf, chance)
    chance = 0 if single else (yield from _chance_of_worse_minimum(trial, state, np.where(lost, 0, weights)))
    if chance > LEAST_CHANCE:
        return _found(
            trial,
            f"paths that end at a worse minimum, with a chance of about {chance:.0e}",
            _growth(trial),
            chance,
        )
    return Reading(True, "no other fate was found", 0, LEAST_CHANCE)


def _found(trial: Trial, cause: str, slope: float, chance: float) -> Reading:
    if trial.quantile is None:
        return Reading(True, f"there are {cause}", chance, LEAST_CHANCE, parts=(Part.of(cause, slope),))
    spare = (1 - trial.quantile) / 10
    return Reading(True, f"there are {cause}", chance, spare)


def _growth(trial: Trial) -> float:
    """The power of n that the metric has at a fixed point, as n*gap has."""
    system, n = trial.system, np.array([UNTIL, 8 * UNTIL])
    early, late = abs(
        evaluate_at([trial.inner or trial.metric], {system.iterate: system.start + 0.37}, n)[0][:, 0]
    )
    return float(np.nan_to_num(np.log(late / early) / np.log(8)))


def has_one_fate(trial: Trial) -> bool:
    """Whether the formulas show that it does not matter which minimum a path ends at."""
    system, metric = trial.system, trial.inner or trial.metric
    gradient = system.loss.gradient(system.iterate)
    at_rest = graph.substitute(metric, {gradient: graph.spread(graph.ZERO, gradient.size)})
    return system.iterate not in graph.order([at_rest]) or has_one_minimum(system)


def worse_minima(trial: Trial, points: Array) -> Array:
    """Which of these points lie at a regular minimum where the metric is not 0. The highest are tried."""
    system, metric = trial.system, trial.inner or trial.metric
    worse = np.zeros(len(points), bool)
    if not system.depends_only_on_iterate(metric) or not len(points):
        return worse

    def metric_at(at: Array) -> Array:
        return abs(evaluate_at([metric], {system.iterate: at}, UNTIL)[0][:, 0])

    values = metric_at(points)
    if not system.objective.rests_at_minima:  # then only a path that stays far behind shows another fate
        return values > FAR_BEHIND * np.quantile(values, 0.5) + 1e-9
    for i in np.argsort(-values)[np.unique(np.minimum([0, 3, 15], len(points) - 1))]:
        found = None if worse[i] else system.objective.regular_minimum(points[i])
        if found and system.domain.holds(found.point):
            there, aside = metric_at(found.point + np.outer([0, 1e-4], 1 + abs(found.point)))
            if there > 0.5 * aside and there > 1e-9:
                worse |= np.linalg.norm(points - found.point, axis=1) <= 2 * np.linalg.norm(
                    points[i] - found.point
                )
                worse &= values > there / 2
    return worse


def _is_explosive(system: System) -> bool:
    """Whether a point far enough out is thrown further, however small the step has become."""
    if system.domain.bounded:
        return False
    far = 1e40 * np.random.default_rng(0).normal(size=(8, system.x.size))
    n = min([2.0**40, system.horizon // 2 if system.horizon else np.inf, *(c.reach for c in system.columns)])
    after = stepped(system, system.first_at(far), n, constant_draws(system, 0))["x"]
    return bool(np.any(abs(after).max(1) > 1e50))


def _confines(system: System) -> bool:
    """Whether the gradient points inwards far out, with a force that does not fade."""
    if system.domain.bounded:
        return True
    offsets = around(0 * system.start, (1 + abs(system.start).max()) * np.array([1e3, 1e6]), 16).reshape(
        -1, system.x.size
    )
    inwards = (system.loss.gradients(system.start + offsets) * offsets).sum(1)
    return bool(np.all(~(inwards < 10)))


def _tilted(system: System, seed: int) -> tuple[State, Array]:
    """The state after the first steps, and each path's weight. A set's weights add up to its chance."""
    random, log_weights = np.random.default_rng([seed, 1]), np.full(PATHS, -np.log(PATHS))
    state: State = system.first_at(np.tile(system.start, (PATHS, 1)))
    if system.drawn_at_start:
        state = system.first_at(None, any_draws(system.drawn_at_start, PATHS, random))
        state = {name: np.broadcast_to(value, (PATHS, value.shape[1])) for name, value in state.items()}
    tilted = [leaf for leaf in system.drawn if leaf not in system.row_draws]
    for n in range(1, STEPS + 1):
        draws = raw_draws(system, PATHS, random)
        for leaf in tilted:
            share, u = 0.5 / (n * sum(one.size for one in tilted)), draws[leaf]
            wider = WIDER[normal := leaf.data.source == "normal"]
            enlarged = wider * u if normal else np.sign(u) * abs(u) ** wider
            draws[leaf] = u = np.where(random.random(u.shape) < share, enlarged, u)
            density = np.exp(u**2 * (1 - wider**-2) / 2) if normal else abs(u) ** (1 / wider - 1)
            log_weights -= np.log(1 - share + share * density / wider).sum(1)
        state = stepped(system, state, n, draws)
    return state, np.exp(log_weights)


def _chance_of_worse_minimum(trial: Trial, state: State, weights: Array) -> Work[float]:
    """Follow the paths that are farthest from the rest, and some of the rest, until they have stayed put."""
    x, run = state["x"], trial.simulation()
    distances = np.nan_to_num(np.linalg.norm(x - np.nanmedian(x, axis=0), axis=1)) * (
        weights > LEAST_CHANCE / PATHS
    )
    chosen = np.union1d(np.argsort(-distances)[: FOLLOWED - 32], np.flatnonzero(weights > 0)[:32])
    now, n = run.program.flat({name: value[chosen] for name, value in state.items()}), STEPS + 1
    for stop in (UNTIL, 8 * UNTIL):
        job = Job(run.program, run.seed, FIRST_ID + chosen, now, n, stop, np.array([], int))
        now, n = (yield run.engine, job).state, stop
        points = now[run.program.slots["x"]].T
        finite = np.flatnonzero(np.isfinite(points).all(1))
        worse = finite[worse_minima(trial, points[finite])]
        if not len(worse):
            return 0.0
        chosen, now = chosen[worse], now[:, worse]
    return float(weights[chosen].sum())
