"""Bias: a method can settle beside the solution, and noise can hide the offset for longer than any run."""

import functools

import numpy as np

from ratecheck.diagnostics.conditions import Evidence, Part, Reading, condition, not_at_issue
from ratecheck.ensemble.looks import More
from ratecheck.ensemble.runs import Recursion, Simulation
from ratecheck.ensemble.windows import Windows, filled, last_edges
from ratecheck.expr import calculus, graph
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import evaluate_at
from ratecheck.model.method.draws import drawn_in
from ratecheck.model.rounding import rounding_floor
from ratecheck.model.system import AVERAGE
from ratecheck.stats.limits import z_for
from ratecheck.stats.trend import Trend

LEVELS_OFF = 0.2  # of the centre: a limit this large is no effect of finite steps
SLACK = 1.12  # the centre may fall this much more slowly than the paths' distance, over an eightfold range
SEEN_TO_FALL = 1.5  # standard errors
SUSPECT, MEASURED = (
    2e-4,
    5,
)  # the chance of suspecting a centre that is fine; the errors that make it a measurement
CLOCK = np.log(8) * np.arange(3)
OFF_CENTRE = "the paths' centre, which stays off the solution"


@condition("centre", only_slows=True)
def centre(evidence: Evidence) -> Reading:
    """The mean of all paths and steps is at the solution, or nears it as fast as the paths do."""
    run, system = evidence.run, evidence.trial.system
    if isinstance(run, Recursion):
        return _of_exact(evidence, run)
    if not run.sampled:
        return not_at_issue("there is no noise to hide an offset")
    if system.growing:
        return not_at_issue("each horizon is a problem of its own")
    assert isinstance(run, Simulation)
    if not evidence.states:
        return Reading(False, "the run is too short to place the paths' centre")
    points = [state["x" if system.iterate is system.x else AVERAGE] for state in evidence.states.values()]
    if (solution := evidence.solution) is None:
        before, after = (np.median(abs(one - np.median(one, axis=0)).sum(1)) for one in points[1:])
        if after > before / 1.3 or not system.depends_only_on_iterate(evidence.trial.metric):
            return not_at_issue("the paths do not close in on a point")
        return Reading(
            False, "the paths close in on a point that cannot be checked; give minimizer", more=None
        )
    near = evidence.basin
    if near.sum() < 8 * (1 + min(len(solution), 32)) and near.mean() < 0.3:
        return not_at_issue("the paths go to many minima")
    found = _of_offsets(evidence, solution, *_offsets(evidence, run, solution))
    return found if found.parts or not found.holds else _pulled(evidence, solution) or found


def _of_offsets(evidence: Evidence, solution: Array, offsets: Array, errors: Array) -> Reading:
    """An offset that can be told from 0 must be seen to fall as fast as the paths' distance does."""
    allowed, degree = SLACK * min(evidence.shrinking, 1), evidence.degree(offsets[2])
    sizes, most = offsets * np.sign(offsets[2]), z_for(SUSPECT / len(solution))
    rounding = 1e-12 * (1 + abs(solution))
    off = (sizes[2] - rounding) / errors[2]
    lag = np.where(
        off > most, (sizes[2] - allowed * sizes[1]) / np.hypot(errors[2], allowed * errors[1]), -np.inf
    )
    i = int(np.argmax(lag if off.max() > most else off))
    says = f"the paths' centre is {sizes[2, i]:.2g} ± {errors[2, i]:.1g} from the solution"
    reading = functools.partial(Reading, value=float(np.clip(off[i], 0, 1e9)), limit=most)
    if off[i] <= most or allowed >= 1 or not degree:
        return reading(True, says)
    if _levels_off_above_0(offsets, errors, rounding) and lag[i] <= most:
        return reading(False, f"{says}, and nears it ever more slowly")
    # Of many coordinates, one is always just large enough to see, and too small to be seen to fall.
    seen = lag[off > most]
    falls = seen.sum() / np.sqrt(len(seen)) < -SEEN_TO_FALL and lag[i] < SEEN_TO_FALL
    if falls and _is_smooth_and_far(evidence, solution):
        # There an offset ends as the step does. One like the distance itself comes from a kink
        # of the rule that the paths still straddle, and can hide a lasting one.
        form = evidence.trial.system.step_form
        smooth = max(evidence.shrinking**1.3, 8 ** (0.75 * form.power) if form and form.power else 0)
        if sizes[2, i] - smooth * sizes[1, i] > 3 * np.hypot(errors[2, i], smooth * errors[1, i]):
            return reading(False, f"{says}, and nears it too slowly for a smooth minimum")
    if falls:
        return reading(True, f"{says}, and nears it as fast as the paths do")
    part = _as_part(sizes[:, i], errors[:, i], degree, evidence.growth(solution + offsets[2]), evidence)
    if (
        evidence.trial.system.horizon
        and not (part and part.cause == OFF_CENTRE)
        and sizes[2, i] < 0.8 * sizes[1, i]
    ):
        return reading(True, f"{says} in the second half of a run, and nears it")
    if part and lag[i] > most:
        return reading(True, f"{says}, and nears it more slowly than the paths do", parts=(part,))
    more = More.STEPS if lag[i] > most and abs(sizes[0, i]) > MEASURED * errors[0, i] else More.PATHS
    return reading(False, f"{says}, and is not seen to near it as fast as the paths do", more=more)


def _is_smooth_and_far(evidence: Evidence, solution: Array) -> bool:
    system = evidence.trial.system
    if (
        not system.pace
        or system.iterate is not system.x
        or not (found := system.objective.regular_minimum(solution))
    ):
        return False
    return all(system.domain.holds(found.point + sign * 1e-4 * (1 + abs(found.point))) for sign in (1, -1))


def _pulled(evidence: Evidence, solution: Array) -> Reading | None:
    """At the solution and with no gradient, a step still moves x. No amount of noise hides that."""
    system = evidence.trial.system
    if not system.schedule or evidence.shrinking >= 1 / SLACK:
        return None
    unforced = system.read_step(lambda call: 0 * call.point)[1]["x"]
    balanced = (
        solution is system.objective.stated_solution and abs(system.loss.gradients(solution)).max() > 1e-9
    )
    if balanced or drawn_in([unforced]) or not system.objective.rests_at_minima:
        return None  # a push at the solution may be what the gradient or the draws make up for
    rest = {
        variable: solution if name in system.points else np.zeros(variable.size)
        for name, variable in system.state.items()
    }
    n = np.array([1, 16]) * (
        system.pace.lead_in if system.pace else min(1024, (system.horizon or 1 << 20) // 64)
    )
    pulls = evaluate_at([unforced], rest, n)[0] - solution
    early, late = np.linalg.norm(pulls, axis=1) / np.maximum(system.schedule(n), 1e-300)
    if (
        abs(pulls[1]).max() <= 1e-14 * abs(solution).max()
        or late <= 0.9 * early
        or not evidence.degree(pulls[1])
    ):
        return None
    says = "with no gradient at all, a step moves x off the solution"
    draw = graph.var("the noise", system.x.size)
    if calculus.degree(system.step_with(draw)["x"], [draw]) > 1:  # noise may then shift the balance
        return Reading(False, says, float(late), more=None)
    return Reading(
        True, says, float(late), parts=(Part.of(OFF_CENTRE, evidence.growth(solution + pulls[1])),)
    )


def _offsets(evidence: Evidence, run: Simulation, solution: Array) -> tuple[Array, Array]:
    """The centre less the solution in each of three windows, and its errors: (window, coordinate).

    A path's mean is mostly the effect of its mean noise, which is known to average to 0. Taking that out, by
    regression over the paths, leaves the bias with a small part of the error.
    """
    offsets, errors, paths = [], [], evidence.basin
    slots, far = run.program.slots["x"], run.program.system.pace and len(solution) <= 8
    for (x, noise), end in zip(run.window_means(), (run.steps // 64, run.steps // 8, run.steps), strict=True):
        # Where paths forget quickly, a window's ends explain most of what its noise does not.
        ends = [evidence.off(run.snapshots[n][slots].T) for n in (end // 8, end)] if far else []
        design = np.column_stack([np.ones(len(x)), noise, *ends])[paths]
        y = evidence.off(x)[paths]
        fitted, _, rank, _ = np.linalg.lstsq(design / (abs(design).max(0) + 1e-300), y, rcond=1e-9)
        residuals = y - design / (abs(design).max(0) + 1e-300) @ fitted
        offsets.append(fitted[0])
        errors.append(np.sqrt((residuals**2).sum(0) / max(len(y) - 2 * rank, 1) / len(y)))
    return np.array(offsets), np.array(errors) + 1e-300


def _levels_off_above_0(offsets: Array, errors: Array, rounding: Array) -> bool:
    """By Aitken's extrapolation: a lasting offset can hide under one that fades with the steps."""
    first, second, third = offsets * np.sign(offsets[2])
    curvature = first - 2 * second + third
    limit = (first * third - second**2) / curvature
    error = np.sqrt(
        ((np.array([third - limit, 2 * (second - limit), first - limit]) * errors) ** 2).sum(0)
    ) / abs(curvature)
    falling = (first - second > MEASURED * errors[0]) & (curvature > 0) & (third > rounding)
    return bool(np.any(falling & (limit - 3 * error > LEVELS_OFF * third) & (third > MEASURED * errors[2])))


def _as_part(offsets: Array, errors: Array, degree: float, growth: float, evidence: Evidence) -> Part | None:
    """The metric at the centre, if the centre is measured well enough to follow it."""
    if offsets[1] < MEASURED * errors[1] or offsets[2] < MEASURED * errors[2]:
        return None
    if (
        abs(offsets[2] - offsets[1]) < 0.1 * offsets[2] + 2 * errors[1]
        and offsets[2] > 2 * MEASURED * errors[2]
    ):
        return Part.of(OFF_CENTRE, growth)
    if offsets[0] < MEASURED * errors[0]:
        return None
    margin = evidence.trial.settings.margin
    trend = Trend.of(degree * np.log(offsets) + growth * CLOCK, np.zeros((3, 1)), CLOCK, margin)
    trend = trend.widened(degree * errors / offsets, CLOCK, margin)
    return None if trend.bends(margin) else Part("the paths' centre, which nears the solution slowly", trend)


def _of_exact(evidence: Evidence, run: Recursion) -> Reading:
    """The metric is that of the mean state plus a part from the variance, and either can hide the other."""
    late, found, margin = run.n > run.steps // 512, run.expectation, evidence.trial.settings.margin
    if not filled(run, last_edges(run)):
        return Reading(False, "the run is too short to follow its mean and its variance apart")
    share = float(found.bias[-1] / found.mean[-1]) if found.mean[-1] > 0 else 1.0
    parts, says = [], f"bias makes up {share:.0%} of the metric, and variance the rest"
    if run.linear.system.drawn and np.all(run["variance"][late] <= 1e-11 * run["metric"][late]):
        return Reading(
            share >= 1 and _levels_off(run), f"{says}, and rounding hides the noise's part", share, more=None
        )
    floors = {"bias": found.rounding + _from_digits(evidence), "variance": 1e-11 * found.mean}
    causes = {"bias": "the mean of the paths", "variance": "the part that the noise makes"}
    if run.linear.multiplicative:  # the noise on the way from a far start can hide that at the minimiser
        floors["steady"], causes["steady"] = floors["bias"] + 1e-11 * found.bias, "the noise at the minimiser"
    for name, floor in floors.items():
        if evidence.trial.noisy and np.all(run[name][late, 0] > floor[late]):
            trend = Windows.last(run, name=name).trend(margin)
            if not trend.bends(2 * margin):
                parts.append(Part(causes[name], trend, of_output=name))
    return Reading(True, says, share, parts=tuple(parts))


def _levels_off(run: Recursion) -> bool:
    return bool(run.expectation.mean[-1] > 0.9 * run.expectation.mean[run.n <= run.steps // 8][-1])


def _from_digits(evidence: Evidence) -> float:
    """The floor that is left by rounding at the minimiser, and by one that was typed to only some digits."""
    system = evidence.trial.system
    stated, floor = system.objective.stated_minimizer, 0.0
    if system.target is not None:
        floor = rounding_floor(system, evidence.trial.metric, system.first_at(system.target), 1)
    found = None if stated is None else system.objective.regular_minimum(stated)
    values = evidence.metric_at(found.point[None]) if found else None
    return floor + (0 if values is None else float(min(4 * values[0], 1e-9)))
