"""A far run: the same method on the same problem, set down in its last regime.

A small step constant or a far start can put that regime beyond n = 10^30. But where paths forget, it does not
depend on the start, and a constant factor in the step only moves it in n. So a far run

- starts where the paths end up;
- leaps in n, so that each of its steps stands for `stride` real ones and every formula is in its final form;
- multiplies the step by the least factor at which paths still forget early in the run;
- lets an average of iterates forget faster (`diagnostics/averages.py`).

`diagnostics/forgetting.py` then checks that this was valid.
"""

from dataclasses import dataclass

import numpy as np

from ratecheck.engines.jobs import Job
from ratecheck.ensemble.response import (
    FIRST_ID,
    MOST_POSITIONS,
    RESOLUTION,
    nudge_sizes,
    respond,
    step_lengths,
    wandering,
)
from ratecheck.ensemble.runs import Simulation, Work
from ratecheck.ensemble.trial import Trial
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.ops import Array
from ratecheck.model.build import paced
from ratecheck.model.final_form import schedules_final_from
from ratecheck.model.method.averaging import remembers_long
from ratecheck.model.stepping import longest_memory, memories
from ratecheck.model.system import Pace

SPAN = 512  # a far run is this many times as long as its lead-in
PATHS, ROUNDS = 128, 30  # of the search for the factor
CHEAP_STEP = 1024  # operations; a far run of dearer steps must leave that much more of the budget
FORGETTING = 8  # paths should forget so many times over in the lead-in
FINEST = 2e-7  # relative: with shorter steps than this at its end, rounding would spoil the run


@dataclass(frozen=True)
class Far:
    trial: Trial
    pace: Pace
    pool: Array  # the points (path, coordinate) that it starts from
    travel: float  # the steps that took the paths to their destination, in lead-in steps at the final pace

    @property
    def steps(self) -> int:
        return SPAN * self.pace.lead_in


def may_go_far(trial: Trial) -> bool:
    system, form = trial.system, trial.system.step_form
    if system.horizon or system.running or system.span.at is not None or trial.landmarks.restarting:
        return False
    if trial.settings.engine == "exact" or len(system.positions) * system.x.size > MOST_POSITIONS:
        return False
    return not (form and form.geometric) and bool(system.drawn or system.steps_vanish)


def has_steady_steps(trial: Trial) -> bool:
    """Whether nothing in the step fades or piles up. The size of the step then decides what it does."""
    fixed = all(Asymptote.of(column) == Asymptote(0) for column in trial.system.method_columns)
    return fixed and all(steps < np.inf for steps in memories(trial.system).values())


def go_far(trial: Trial, points: Array, n: int, may_slow: bool, least: float = 0) -> Work[Far | None]:
    """From the real run's points (path, coordinate) at n. None if no affordable pace lets them forget.

    The lead-in has `least` steps or more.
    """
    manner = trial.system.has_stairs, remembers_long(trial.system.weights)
    system = paced(trial.system, Pace(1, 1, 1, *manner))
    least = max(least, 128, 2 * longest_memory(system), 8 * system.epochs[0])
    lead_in, final = (
        1 << int(np.ceil(np.log2(least))),
        schedules_final_from(system, trial.settings.margin / 8),
    )
    reach = min([np.inf, *(column.reach for column in system.columns)])
    each = (PATHS if trial.noisy else 32) * SPAN * max(1, trial.step_cost / CHEAP_STEP)
    while each * lead_in <= trial.budget - trial.spent:
        stride = 1 << max(0, int(np.ceil(np.log2(final / lead_in))))
        if stride > 1 and not all(column.smooth for column in system.columns):
            lead_in *= 2
            continue
        if SPAN * stride * lead_in > 4 * reach:
            return None
        factor = 1.0
        if system.schedule and may_slow:  # no larger a step than the real run has survived
            factor = (
                float(np.nan_to_num(np.divide(*system.schedule([n, stride * lead_in])), nan=1, posinf=1)) or 1
            )
        if far := (
            yield from _tuned(trial, points, Pace(factor, stride, lead_in, *manner), 0 if may_slow else 1)
        ):
            return far
        if lead_in >= 16 * least:
            break
        lead_in *= 8
    return None


def _tuned(trial: Trial, points: Array, pace: Pace, least: float) -> Work[Far | None]:
    """Run the lead-in again and again from where it ended, and adjust the factor each time."""
    x = points[np.arange(PATHS) % len(points)].T
    reach, ceiling, travel, arrived = (
        30 * (1 + abs(x).max() + abs(trial.system.start).max()),
        np.inf,
        0.0,
        False,
    )
    fading = (
        min(1, -trial.system.step_form.power) if trial.system.steps_vanish and trial.system.step_form else 0.5
    )
    for turn in range(ROUNDS):
        run = trial.paced(pace, x.T).simulation()
        ids = FIRST_ID + (1 << 20) * (turn + 1) + np.arange(PATHS)
        job = Job(
            run.program, run.seed, ids, run.starts(np.arange(PATHS)), 1, pace.lead_in, np.array([], int)
        )
        state = (yield run.engine, job).state
        after = state[run.program.slots["x"]]
        if not np.quantile(abs(after).max(0), 0.9) < reach or not np.isfinite(state).all():  # unstable
            if pace.factor <= least or ceiling < np.inf:
                return None
            ceiling = pace.factor / 2
            pace = pace.with_factor(max(least, ceiling / 2))
            continue
        wander, steps = wandering(x, after), step_lengths(run, state, pace.lead_in)
        sizes = nudge_sizes(run, state, pace.lead_in, wander)
        response = yield from respond(run, state, pace.lead_in, sizes, [pace.lead_in // FORGETTING])
        scale = 1 + abs(np.median(after, axis=1))
        drift = abs(np.median(after - x, axis=1))
        resting = bool(np.all(drift <= 0.5 * wander + 4 * steps + RESOLUTION * scale))
        travel += 0 if arrived else pace.factor
        gain, x = -np.log(max(response.left - response.error, 1e-3)), after
        arrived |= resting and gain >= 0.7
        finest = pace.factor <= least or bool(np.all(steps < FINEST * SPAN**fading * scale))
        if gain >= 0.7 and (gain <= 1.6 or finest):
            if resting:
                return Far(trial.paced(pace, x.T), pace, x.T, travel / pace.factor)
        elif gain < 0.7:
            if pace.factor >= ceiling:
                return None
            pace = pace.with_factor(min(ceiling, pace.factor * min(4, 1.1 / max(gain, 1e-3))))
        elif resting:
            pace = pace.with_factor(max(least, pace.factor * (1.1 / gain if gain < 2.5 else 1 / 4)))
    return None


def far_run(far: Far) -> Simulation:
    run = far.trial.long_run()
    assert isinstance(run, Simulation)
    return run
