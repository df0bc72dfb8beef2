"""An average of iterates keeps its first terms, whose share falls only as one over the sum of the weights.

In a far run those terms are arbitrary, and would bend the curve. So its average forgets faster
(`model/method/averaging.py`), which leaves the order of the rest as it is. The real share comes back here,
as a part of the curve. Where the iterates near the solution at just that pace, a log factor comes on top.
"""

import numpy as np

from ratecheck.diagnostics import forgetting
from ratecheck.diagnostics.centre import centre
from ratecheck.diagnostics.conditions import Evidence, Part, Reading, condition, not_at_issue
from ratecheck.ensemble.windows import Windows
from ratecheck.expr import graph
from ratecheck.model.method.averaging import total_of
from ratecheck.model.system import AVERAGE

FIRST_TERMS = "the average's memory of its first terms"
TIED = 0.03  # slopes this close, beyond their errors, may be the same


@condition("the average's first terms", only_slows=True)
def first_terms_count(evidence: Evidence) -> Reading:
    system = evidence.trial.system
    if system.iterate is system.x or system.iterate not in graph.order([evidence.trial.metric]):
        return not_at_issue("the metric is not about an average of iterates")
    if not (system.pace and system.pace.short_average and system.weights):
        return not_at_issue("the run shows their share")
    total, (degree, growth) = total_of(system.weights), evidence.powers
    says = f"their share falls as n^-{total.power:.2g}"
    if degree is None:
        lags = Windows.last(evidence.run).trend(1).slope.value > TIED - total.power
        doubt = "" if lags else ", and what that does to this metric cannot be told"
        return Reading(not doubt, says + doubt, total.power, more=None)
    if not 0 < degree < np.inf:
        return Reading(True, f"{says}, which the metric does not see", total.power)
    slope = growth - degree * total.power
    logs = _resonance(evidence, slope, degree, total.power) or (-degree * total.logs,) * 2
    return Reading(True, says, total.power, parts=(Part.of(FIRST_TERMS, slope, logs=logs),))


def _resonance(evidence: Evidence, slope: float, degree: float, power: float) -> tuple[float, float] | None:
    """The powers of log(n) that a tie can give. Offsets add up to log(n), and fluctuations to its root."""
    system, own = evidence.trial.system, Windows.last(evidence.run).trend(1).slope
    for part in evidence.known[forgetting.NAME].parts:
        other = part.trend.slope
        if part.cause == forgetting.SLOWEST and (apart := abs(other.value - slope)) < TIED + 3 * other.error:
            exact = apart < 0.005 * degree and other.error < 0.01 * degree and own.value < slope - 0.2
            return degree * exact, 2 * degree
    if abs(own.value - slope) > TIED + 3 * own.error:
        return None
    if system.step_form and system.step_form.logs:
        return -np.inf, np.inf
    fading = -(forgetting.effective_power(evidence.trial) or 0)
    exact = bool(np.isclose(power, [0.5, fading, fading / 2, fading + 0.5]).any())
    if not exact or abs(np.log(evidence.shrinking) / np.log(8) + power) > 0.15:
        return 0, degree  # the tie may be between different directions
    offsets = evidence.off(evidence.states[evidence.run.steps][AVERAGE][evidence.basin])
    if abs(offsets.mean(0)).max() > 0.5 * offsets.std(0).max():
        return degree, degree
    offset = centre.read(evidence)
    unseen = offset.value is not None and offset.limit is not None and offset.value <= offset.limit
    return degree / 2, degree / 2 if unseen else degree
