"""The conditions for a verdict about the limit, and the one loop that applies them.

Each is stated on the step's formulas and on the paths, so a built-in method and the same lines as a [rule]
are treated alike. A hitting time is held only to the schedules, forgetting and fates.

tests/claims/limits.toml has a trap for each condition, which gets a wrong verdict once that condition is
switched off. tests/claims/answer_key.toml has problems of known truth, each with a true and a false claim.
Both are model-labelled.
"""

from dataclasses import dataclass

import numpy as np

from ratecheck.diagnostics.averages import first_terms_count
from ratecheck.diagnostics.balance import no_term_overtakes, nothing_speeds_up
from ratecheck.diagnostics.centre import centre
from ratecheck.diagnostics.conditions import Condition, Evidence, Part, Reading
from ratecheck.diagnostics.fates import no_rare_fate
from ratecheck.diagnostics.forgetting import forgetting, slowest_direction_shows
from ratecheck.diagnostics.local_form import loss_has_its_local_form
from ratecheck.diagnostics.sampling import mean_is_sampled, noise_has_its_share
from ratecheck.diagnostics.schedules import schedules
from ratecheck.ensemble.looks import Finding, undecided
from ratecheck.ensemble.runs import Run
from ratecheck.ensemble.settling import Settling
from ratecheck.ensemble.trial import Trial
from ratecheck.results.result import Checked

CONDITIONS = [
    schedules,
    forgetting,
    mean_is_sampled,
    no_term_overtakes,
    loss_has_its_local_form,
    nothing_speeds_up,
    slowest_direction_shows,
    noise_has_its_share,
    centre,
    first_terms_count,
    no_rare_fate,
]


@dataclass(frozen=True)
class Checklist:
    readings: dict[Condition, Reading]

    @classmethod
    def of(cls, evidence: Evidence) -> "Checklist":
        return cls({condition: condition.read(evidence) for condition in CONDITIONS})

    @classmethod
    def at_rest(cls, known: dict[str, Reading]) -> "Checklist":
        """For a run that has fallen to its rounding floor and stays there, so that nothing hides in it."""
        return cls({condition: known[condition.name] for condition in CONDITIONS if condition.name in known})

    def doubt(self, about_falling_slowly: bool = False) -> Finding | None:
        """The first condition that does not hold. Some leave no doubt that the curve falls no faster."""
        for condition, reading in self.readings.items():
            if not reading.holds and not (about_falling_slowly and condition.only_slows):
                return undecided(reading.says, reading.more)
        return None

    @property
    def parts(self) -> list[Part]:
        return [part for reading in self.readings.values() for part in reading.parts]

    def report(self) -> list[Checked]:
        def plain(value: float | None) -> float | None:
            return float(value) if value is not None and np.isfinite(value) else None

        return [
            Checked(
                condition.name, bool(reading.holds), reading.says, plain(reading.value), plain(reading.limit)
            )
            for condition, reading in self.readings.items()
        ]


def real_run_checklist(trial: Trial, run: Run, settling: Settling, fate: Reading) -> Checklist:
    known = {no_rare_fate.name: fate}
    return (
        Checklist.at_rest(known)
        if settling.collapsed
        else Checklist.of(Evidence(trial, run, settling, known=known))
    )
