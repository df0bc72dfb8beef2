"""Expectations that are infinite. Every sample mean is finite, so the noise law has to say so.

A mean is reported as infinite when one step turns a draw into a power of it that has no mean, and a short
run's tail agrees.
"""

import numpy as np

from ratecheck.ensemble.runs import Work, grid
from ratecheck.ensemble.trial import Trial
from ratecheck.expr import graph
from ratecheck.expr.graph import N
from ratecheck.expr.sequences import evaluate_at
from ratecheck.model.inputs.span import Span
from ratecheck.results.result import Result, Verdict
from ratecheck.stats.tails import tail_index

PATHS, STEPS = 1 << 16, 64


def _moment_needed(trial: Trial) -> float:
    """The power of one huge draw that the metric is after the next step."""
    system, draw = trial.system, graph.var("a huge draw")
    scale = abs(system.noise.largest)
    update = system.step_with(draw * scale)
    after = graph.substitute(
        trial.metric, {system.state[name]: new for name, new in update.items()} | {N: N + 1}
    )
    inputs = {system.state[name]: value for name, value in system.first.items()}
    sizes = np.array([1e20, 1e40, -1e20, -1e40])
    values = abs(evaluate_at([after], inputs | {draw: sizes}, np.full(4, STEPS))[0]).reshape(2, 2).max(0)
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.log10(values[1] / values[0]) / 20, nan=0))


def infinite_mean(trial: Trial, verdict: Verdict) -> Work[Result | None]:
    """A result with this verdict, if the mean is infinite."""
    tail = trial.system.noise.tail
    if tail is None or trial.quantile or (power := _moment_needed(trial)) < tail * (1 - 1e-9):
        return None
    run = trial.run({}, grid(STEPS, 1), Span())
    yield from run.grow(PATHS if trial.budget > 4 * PATHS * STEPS else trial.first_paths, STEPS)
    index = 0 if run.overflowed else tail_index(abs(run["metric"][-1]))
    reason = (
        f"E[{trial.name}] is infinite: it needs the noise's moment of order {power:.3g}, "
        f"and only those under {tail:.3g} exist"
    )
    if index > 1.3:
        return run.result(
            Verdict.INCONCLUSIVE, f"{reason}; but the draws that make it so are too rare for this run", 2
        )
    reason += f" (the run's tail index is {index:.2f})"
    return run.result(verdict, reason, 2)
