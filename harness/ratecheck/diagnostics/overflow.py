"""What it means when paths overflow. They are counted, and never dropped from a mean."""

import numpy as np

from ratecheck.ensemble.looks import Finding, undecided
from ratecheck.ensemble.runs import Run
from ratecheck.ensemble.trial import Trial
from ratecheck.expr import graph
from ratecheck.expr.autodiff import may_be_undefined
from ratecheck.model.system import System
from ratecheck.results.result import Verdict, count


def overflow(trial: Trial, run: Run, if_divergent: Verdict) -> Finding:
    values, system = run["metric"], trial.system
    n = run.n[np.argmax(~np.isfinite(values).all(1))]
    who = f"{count(run.overflowed)} of {count(run.paths)} paths" if run.sampled else "the run"
    seen_to_grow = trial.linear or np.any(abs(values[:, ~np.isfinite(values[-1])]) > 1e60)
    if not seen_to_grow and any(map(may_be_undefined, graph.order([*system.update.values(), trial.metric]))):
        return undecided(
            f"{who} overflowed or left the region where the formulas are defined by {trial.at(n)}; "
            "a domain or smaller steps may help"
        )
    if run.quantile and run.overflowed < min(1, 2 * (1 - run.quantile)) * run.paths:
        return undecided(f"{who} overflowed by {trial.at(n)}, and more may follow; take smaller steps")
    if not _steady(system, n):
        return undecided(
            f"{who} overflowed by {trial.at(n)}, but later steps may be small enough for exact arithmetic "
            "to recover; start with smaller steps"
        )
    return Finding(if_divergent, f"{who} overflowed by {trial.at(n)}, under steps that do not shrink")


def _steady(system: System, n: int) -> bool:
    """Whether the step stays as large, and the rule the same, as when the paths blew up."""
    schedule = system.schedule
    if not schedule or system.steps_vanish or system.step_trends[0] is not schedule:
        return False
    if graph.N in graph.order([system.update["x"]], known={system.step}):
        return False
    later = np.floor(2.0 ** np.linspace(12, min(np.log2(schedule.reach), 50), 200))
    return bool(schedule(later).min() >= 0.99 * schedule(np.linspace(1, n, 200).round()).max())
