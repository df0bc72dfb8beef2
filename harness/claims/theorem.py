"""A theorem as data: its assumptions, and the forms in which it is checked."""

import dataclasses
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import hypothesis
import numpy as np
from hypothesis.strategies import SearchStrategy

from harness.claims import replay
from harness.claims.decide import Check, Progress, decide
from harness.claims.result import Result, Verdict
from harness.claims.settings import Settings
from harness.model.assumptions import Assumption, failed
from harness.model.errors import InputError
from harness.model.experiment import Experiment

FORMS = ("printed", "corrected", "tight", "false_variant")
SUITE = 100  # each form gets this part of alpha, so a suite of that many forms shares one error budget


@dataclass(frozen=True)
class Case:
    """One claim about one experiment, with the assumptions that involve its own constants."""

    claim: str
    experiment: Experiment
    assumes: Sequence[Assumption] = ()


@dataclass(frozen=True)
class ForAll:
    """A property, to be supported on instances drawn in turn from each strategy."""

    says: str
    strategies: Sequence[SearchStrategy[Case]]
    assumes: Sequence[Assumption] = ()
    instances: int = 20
    expected: ClassVar[Verdict] = Verdict.SUPPORTED

    def draw(self, seed: int) -> list[Case]:
        seeds = np.random.SeedSequence(seed).generate_state(self.instances).tolist()
        return [_example(self.strategies[i % len(self.strategies)], s) for i, s in enumerate(seeds)]


@dataclass(frozen=True)
class Tight:
    """An instance that comes near the claim's limit, which shows that passing is not vacuous."""

    says: str
    cases: Sequence[Case]
    assumes: Sequence[Assumption] = ()
    expected: ClassVar[Verdict] = Verdict.SUPPORTED

    def draw(self, seed: int) -> list[Case]:
        return list(self.cases)


class Counterexample(Tight):
    """Instances that meet the assumptions, on each of which the claim is to be refuted."""

    expected: ClassVar[Verdict] = Verdict.REFUTED


Form = ForAll | Tight


@dataclass(frozen=True, kw_only=True)
class Theorem:
    id: str
    source: str
    statement: str
    assumes: Sequence[Assumption]
    printed: Form
    corrected: Form | None = None
    tight: Tight
    false_variant: Counterexample

    @property
    def forms(self) -> dict[str, Form]:
        return {name: form for name in FORMS if (form := getattr(self, name))}

    def check(
        self, name: str, settings: Settings | None = None, progress: Progress = lambda _: None
    ) -> Result:
        """Check a form. The result is that of its worst instance."""
        settings, form = settings or Settings(), self.forms[name]
        seed = int(
            np.random.SeedSequence([settings.seed, zlib.crc32(f"{self.id} {name}".encode())]).generate_state(
                1
            )[0]
        )
        cases, checks = form.draw(seed), []
        for i, case in enumerate(cases):
            own = dataclasses.replace(
                settings, seed=seed + i, alpha=max(settings.alpha / SUITE / len(cases), 1e-12), simulate=True
            )
            checks.append(Check.of(case.claim, case.experiment, own))
            if unmet := failed([*self.assumes, *form.assumes, *case.assumes], checks[-1].trial.system):
                raise InputError(f"an instance of {self.id} ({name}) does not meet: {'; '.join(unmet)}")
        results = [result for _, result in sorted(decide(checks, progress), key=lambda done: done[0])]
        worst = max(results, key=lambda result: _badness(result, form.expected))
        agreed = sum(result.verdict is form.expected for result in results)
        count = f"{agreed} of {len(results)} instances are {form.expected}; in the worst, " * (
            len(results) > 1
        )
        return dataclasses.replace(
            worst,
            id=self.id,
            form=name,
            expected=form.expected,
            instances=len(results),
            reason=count + worst.reason,
            seed=settings.seed,
            replay=replay.command(["theorems", self.id, "--form", name], settings, worst.engine),
        )


def _badness(result: Result, expected: Verdict) -> tuple[bool, bool, float]:
    """A wrong verdict is worse than none; among the rest, the one nearest to the claim's limit."""
    nearness = result.closeness or 0
    if result.exponent and result.predicted_exponent is not None:
        nearness = result.exponent.estimate - result.predicted_exponent + 10
    wrong = result.verdict is not expected
    return wrong and result.verdict is not Verdict.INCONCLUSIVE, wrong, nearness


def _example(strategy: SearchStrategy[Case], seed: int) -> Case:
    """One draw. Within a run Hypothesis varies its earlier examples, so separate runs differ more."""
    drawn = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=2,  # the first is always the simplest
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(case: Case) -> None:
        drawn.append(case)

    collect()
    return drawn[-1]
