"""How best(m) and mean(m) end, which the same claim about m itself settles or vetoes.

A large start dominates a mean for long and fades as 1/n, hiding a slower part that m shows at once.

So mean(m) has the rate of m, down to 1/n. best(m) is never above m, so a rate that holds for m holds for it.
"""

import dataclasses

from ratecheck.ensemble.trial import Trial
from ratecheck.model.build import read_system
from ratecheck.results.result import Result, Verdict


def has_mean(trial: Trial) -> bool:
    return any(one.is_mean for one in trial.system.running)


def is_plain(trial: Trial) -> bool:
    """Whether the claim is about the expectation of just best(m) or mean(m)."""
    return trial.inner is not None and len(trial.system.running) == 1 and trial.quantile is None


def terms_of(trial: Trial) -> Trial:
    """With best(m) and mean(m) read as m, on the same budget."""
    system = read_system(trial.system.stated, trial.system.horizon)
    settings = trial.settings
    if settings.engine == "exact":  # the terms need not be a quadratic
        settings = dataclasses.replace(settings, engine="auto")
    terms = Trial(system, trial.name, settings, trial.expectation, trial.quantile, terms_only=True)
    terms.ledger, terms.label = trial.ledger, f"a term of {trial.label}"
    return terms


def reconciled(own: Result, of_terms: Result, decisive: bool) -> Result:
    """What the curve alone says, where the verdict on its terms agrees. Else that, if it is decisive."""
    if of_terms.verdict is own.verdict:
        return own
    if decisive:
        return dataclasses.replace(
            own, verdict=of_terms.verdict, reason=f"it ends as its terms do: {of_terms.reason}"
        )
    if own.verdict is Verdict.INCONCLUSIVE:
        return own
    return dataclasses.replace(
        own, verdict=Verdict.INCONCLUSIVE, reason=f"{own.reason}; but {of_terms.reason}"
    )
