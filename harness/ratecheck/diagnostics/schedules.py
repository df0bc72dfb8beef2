"""Formulas in n, and the method's own memory, each need their time.

With N the last step, every formula must have its final slope by N/64, and N/512 must be 4 times the memory,
or an epoch.
"""

from ratecheck.diagnostics.conditions import Evidence, Reading, condition
from ratecheck.ensemble.settling import remedy, waits
from ratecheck.results.result import count


@condition("schedules")
def schedules(evidence: Evidence) -> Reading:
    """Every formula in n is in its final form, wherever it stands, and the method has forgotten its start."""
    if evidence.settling is None:
        return Reading(True, "the far run leaps to where every formula in n is in its final form")
    name, steps = max(waits(evidence.trial, evidence.rate).items(), key=lambda item: item[1])
    if steps <= evidence.run.steps or evidence.trial.system.growing:
        return Reading(True, "every formula in n is in its final form", steps, evidence.run.steps)
    says = f"{name} takes its final form only in a run of {count(steps)} steps"
    return Reading(False, f"{says}; {remedy(evidence.trial, steps)}", steps, evidence.run.steps, more=None)
