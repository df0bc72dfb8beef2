"""What it means when paths overflow. They are counted, and never dropped from a mean."""

import numpy as np

from harness.claims.result import Result, Verdict, count
from harness.claims.runs import Run
from harness.claims.trial import Trial
from harness.model import graph
from harness.model.graph import PATH
from harness.model.operations import PARTIAL


def overflow_result(trial: Trial, run: Run, refutes: bool) -> Result:
    """`refutes` says whether divergence would contradict the claim."""
    values, system = run["metric"], trial.system
    broken = np.argmax(~np.isfinite(values).all(1))
    who = f"{count(run.overflowed)} of {count(run.paths)} paths" if run.sampled else "the run"
    when = f"by n = {count(run.n[broken])}"
    failed = values[:, ~np.isfinite(values[-1])]
    partial = [
        node
        for node in graph.order([*system.update.values(), trial.metric])
        if node.op in PARTIAL and node.args[node.op == "div"].varies & PATH and not _whole_power(node)
    ]
    if partial and not trial.linear and not np.any(abs(failed) > 1e60):
        reason = f"{who} overflowed or left the region where the formulas are defined {when}; a domain or smaller steps may help"
        return run.result(Verdict.INCONCLUSIVE, reason, 1)
    if system.schedule is None or system.steps_vanish or not _steady(trial, run.n[broken]):
        reason = f"{who} overflowed {when}, but the steps may shrink enough for exact arithmetic to recover; start with smaller steps"
        return run.result(Verdict.INCONCLUSIVE, reason, 1)
    verdict = Verdict.REFUTED if refutes else Verdict.INCONCLUSIVE
    return run.result(verdict, f"{who} overflowed {when}, under steps that do not shrink", 1)


def _whole_power(node: graph.Node) -> bool:
    power = node.args[-1].literal
    return node.op == "pow" and power is not None and power > 0 and power % 1 == 0


def _steady(trial: Trial, n: int) -> bool:
    """Whether the step stays as large, and the rule the same, as when the paths blew up."""
    schedule = trial.system.schedule
    assert schedule
    later = np.floor(2.0 ** np.linspace(12, min(np.log2(schedule.reach), 50), 200))
    others = any(node.varies for node in trial.system.coefficients.values())
    return not others and bool(schedule(later).min() >= 0.99 * schedule(np.linspace(1, n, 200).round()).max())
