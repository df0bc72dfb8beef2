"""Paths forget where they were: faster than any power of n, or at a steady power, which limits the rate.

The first needs nudged twins to close in by e^5 in each window.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ratecheck.diagnostics.conditions import Evidence, Part, Reading, condition
from ratecheck.ensemble.far import Far
from ratecheck.ensemble.response import Response, nudge_sizes, respond, step_lengths, wandering
from ratecheck.ensemble.runs import Simulation, Work
from ratecheck.ensemble.trial import Trial
from ratecheck.ensemble.windows import exponent
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.ops import Array
from ratecheck.model.stepping import memories

NAME = "forgetting"
STEADY = 0.035  # a power of forgetting that changes by less than this power of n counts as steady
PRECISE, MOST_PAIRS = 0.03, 1 << 14  # the relative error to aim at
SLOWEST = "its slowest direction"


@condition(NAME)
def forgetting(evidence: Evidence) -> Reading:
    """Twin paths, nudged and given the same noise, close in."""
    if (settling := evidence.settling) is None:
        return evidence.known[NAME]
    if settling.obstacle:
        return Reading(False, settling.obstacle, settling.slowest, more=None)
    if settling.slowest is None:
        return Reading(True, "nudged paths close in faster than any power of n, or the steps have ended")
    return Reading(
        True, f"squared distances between paths shrink as n^-{settling.slowest:.2g}", settling.slowest
    )


@condition("the slowest direction shows", only_slows=True)
def slowest_direction_shows(evidence: Evidence, slack: float = 0.15) -> Reading:
    """A curve cannot end steeper than coupled paths contract (Chung, 1954)."""
    trial, run, settling = evidence.trial, evidence.run, evidence.settling
    if settling is None:
        return Reading(True, "the slowest direction was measured, and counts towards the rate")
    seen, step = exponent(run, trial.settings), trial.system.step_form
    if (
        step
        and (step.power, step.logs) < (-1, 0)
        and (seen is None or seen.estimate < -trial.settings.margin)
    ):
        return Reading(False, "the steps fall faster than 1/n, so the curve flattens in the end")
    if evidence.solution is None and _moves_on(evidence):
        return Reading(True, "the iterate tends to no point, so no direction holds it back")
    if settling.slowest is None or seen is None or trial.inner:
        return Reading(True, "no direction relaxes as slowly as a power of n")
    allowed = slowest_slope(evidence)
    error = (
        0 if run.sampled else slack * abs(allowed)
    )  # the power then comes from one twin, which may oscillate
    if seen.high < allowed - error - trial.settings.margin:
        says = f"the curve falls faster than {SLOWEST}, n^{allowed:.2g}, which will take over"
        return Reading(False, says, seen.estimate, allowed)
    return Reading(True, f"the curve is no steeper than {SLOWEST}, n^{allowed:.2g}", seen.estimate, allowed)


def _moves_on(evidence: Evidence) -> bool:
    x = [state["x"] for state in evidence.states.values()]
    earlier, later = np.linalg.norm(np.diff(x, axis=0), axis=2).mean(1) if x else (1, 0)
    return bool(later > 0.95 * earlier)


def slowest_slope(evidence: Evidence, most: float = np.inf) -> float:
    """The metric's slope along the slowest direction, whose squares fall as n^-most at the fastest."""
    assert evidence.settling
    assert evidence.settling.slowest is not None
    degree, growth = evidence.powers
    return growth - min(evidence.settling.slowest, most) * (degree or 2) / 2


@dataclass(frozen=True)
class Forgetting:
    """How a far run forgets, and what follows for the real one."""

    reading: Reading
    growth: float  # the power of n at which its forgetting speeds up
    response: Response  # at the end of the run
    step_power: float  # at which its steps shrink
    between_regimes: bool = False  # a longer lead-in, with smaller steps, would help


def of_far_run(real: Trial, points: Array, far: Far, evidence: Evidence) -> Work[Forgetting]:
    """A factor in the step changes nothing but the time scale if paths forget ever faster, as n grows.

    Where they forget at a steady power, that power is in proportion to the factor, and the real one is a part
    of the curve. `points` are the real run's.
    """
    run = evidence.run
    assert isinstance(run, Simulation)
    early, late = (yield from _measured(run, run.steps // 64)), (yield from _measured(run, run.steps))
    growth = float(np.log(max(late.power, 1e-9) / max(early.power, 1e-9)) / np.log(64))
    error = float(np.hypot(early.relative_error, late.relative_error) / np.log(64))
    before, after = (np.linalg.norm(step_lengths(run, run.snapshots[n], n)) for n in (early.n, late.n))
    step_power = float(np.log(after / before) / np.log(64)) if before > 0 < after else 0.0
    form = real.system.step_form
    # In the end the time to forget grows as 1/step or faster; or, at a sharp minimum, not at all.
    fading = -max(step_power, effective_power(real) or -np.inf)
    if (
        fading > 0.1
        and growth > 0.1
        and late.steps >= max(32, 2 * early.steps)
        and 1 - growth + 2 * error < 0.8 * fading
    ):
        says = "the time that paths take to forget grows, but not yet as the inverse of the step"
        return Forgetting(Reading(False, says, 1 - growth, fading, more=None), growth, late, step_power, True)
    if not late.power > 0 < early.power:
        reading = Reading(False, "in a far run, nudged paths do not close in", more=None)
    elif _speeds_up(real, growth, error):
        reading = _ever_faster(far, form, growth, step_power, run.sampled)
    else:
        reading = yield from _at_a_power(real, points, far, evidence, late, growth, error)
    return Forgetting(reading, growth, late, step_power)


def effective_power(real: Trial) -> float | None:
    """The power of n that the formulas give the steps. A sum of squares under them takes off a half."""
    form, sums = real.system.step_form, np.inf in memories(real.system).values()
    if form is None or form.logs:
        return None
    return form.power - (0.5 if sums and form.power > -1 else 0)


def _speeds_up(real: Trial, growth: float, error: float) -> bool:
    """Finite steps bend the measured growth a little, so the formulas must agree where it is small."""
    form, effective = real.system.step_form, effective_power(real)
    if effective is None or form is None:
        return growth > 3 * STEADY + 2 * error
    powers = {form.power, effective}
    nearest = min(powers, key=lambda power: abs(1 + power - growth))
    return growth > 0.3 or (
        nearest > -1 and abs(1 + nearest - growth) < 2 * STEADY + 2 * error and growth > error
    )


def _measured(run: Simulation, n: int) -> Work[Response]:
    x, state = run.program.slots["x"], run.snapshots[n]
    sizes = nudge_sizes(run, state, n, wandering(run.snapshots[n // 2][x], state[x]))
    lengths, pairs = (8 << np.arange(max(1, n.bit_length() - 3))).tolist(), 64
    while True:
        found = yield from respond(run, state, n, sizes, lengths, pairs)
        if (
            found.relative_error < PRECISE
            or found.power > 300
            or 4 * pairs > min(MOST_PAIRS, 2**27 / found.steps)
        ):
            return found
        pairs *= 4


def _ever_faster(
    far: Far, form: Asymptote | None, growth: float, step_power: float, sampled: bool
) -> Reading:
    if form and form.summable():
        return Reading(
            False, "the steps have a finite sum, so the real run may never arrive", growth, more=None
        )
    if far.pace.factor < 1 and growth > 0.95 and not (form and form.vanishes):
        return Reading(False, "the steps do not shrink, so their size matters", growth, more=None)
    if sampled and step_power < -1.1 and form != Asymptote(-1) and growth > 0.95:
        return Reading(
            False, "the moves have a finite sum, so the real run may never arrive", growth, more=None
        )
    return Reading(True, "paths forget where they were faster than any power of n", growth, STEADY)


def _at_a_power(
    real: Trial, points: Array, far: Far, evidence: Evidence, late: Response, growth: float, error: float
) -> Work[Reading]:
    form = real.system.step_form
    scaling = yield from _scaling(far, evidence, late)
    degree = evidence.degree(late.direction)
    if scaling is None or far.pace.smoothed or degree is None or evidence.solution is None:
        return Reading(
            False, "paths forget only at a power of n, which a far run cannot find here", growth, more=None
        )
    at_rest = evidence.growth(evidence.solution + 1e-3 * late.direction)
    slows = growth < -2 * STEADY - 2 * error and not (form and form.power == -1)
    if slows or (form and (form.power, form.logs) < (-1, 0)):
        stops = slows or bool(form and form.summable())
        part = Part.of(
            "steps that fall too fast to reach the minimum", at_rest, logs=(0 if stops else -np.inf, 0)
        )
        return Reading(True, "paths forget ever more slowly", growth, -STEADY, parts=(part,))
    if (form.logs or form.power % 0.5) if form else growth > STEADY + 2 * error:
        return Reading(
            False, "the steps are too near c/n to tell how paths forget", growth, STEADY, more=None
        )
    if any(steps == np.inf and _is_stuck(evidence, name) for name, steps in memories(real.system).items()):
        return Reading(False, "the rate depends on what the method has kept of its first steps", more=None)
    power = late.power * scaling
    error = power * (late.relative_error + 0.005)
    says = f"a nudge in {SLOWEST} shrinks as n^-{power:.3g}"
    offsets = (points - evidence.solution) @ late.direction
    if not degree or abs(offsets).max() < 1e-9 * (1 + abs(points).max()) or (degree == np.inf and power > 1):
        return Reading(True, f"{says}, which the metric does not see", power)
    if degree == np.inf:
        return Reading(False, f"{says}, and the metric sees only other directions", power, more=None)
    return Reading(True, says, power, parts=(Part.of(SLOWEST, at_rest - degree * power, degree * error),))


def _is_stuck(evidence: Evidence, name: str) -> bool:
    """A sum forgets its first terms by outgrowing them. A running maximum never does."""
    _, before, after = (np.median(abs(state[name])) for state in evidence.states.values())
    return bool(after < 2 * before)


def _scaling(far: Far, evidence: Evidence, late: Response) -> Work[float | None]:
    """The real run's power of forgetting over the far run's; None unless it is in proportion to the step."""
    run, pace = evidence.run, far.pace
    assert isinstance(run, Simulation)
    x, state = run.program.slots["x"], run.snapshots[late.n]
    sizes = nudge_sizes(run, state, late.n, wandering(run.snapshots[late.n // 2][x], state[x]))

    def power_with(factor: float, stride: int) -> Work[float]:
        changed = dataclasses.replace(pace, factor=pace.factor * factor, stride=pace.stride * stride)
        other = far.trial.paced(changed, None).simulation()
        return (
            yield from respond(other, state, late.n, sizes, [late.steps], 1024 if late.error > 0.003 else 64)
        ).power

    own, halved = (yield from power_with(1, 1)), (yield from power_with(0.5, 1))
    if abs(2 * halved / own - 1) > 0.15:
        return None
    if pace.stride == 1:
        return 1 / pace.factor
    leapt = yield from power_with(1, 2)
    return float(pace.stride ** (round(2 * np.log2(own / leapt)) / 2) / pace.factor)
