"""A theorem as data: its assumptions, and the forms in which it is checked."""

import dataclasses
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from hypothesis.strategies import SearchStrategy

from ratecheck.checking import replay
from ratecheck.checking.check import Check, run_checks
from ratecheck.claims.parse import parse
from ratecheck.ensemble.driver import Progress
from ratecheck.ensemble.settings import Settings
from ratecheck.errors import InputError
from ratecheck.instances.assumptions import Assumption, failed
from ratecheck.instances.drawing import examples
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.results.instances import Instances
from ratecheck.results.result import Result, Verdict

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
        return examples(list(self.strategies), seed, self.instances)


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
    method: Assumption | None = None  # the update that it is about; with one, `check` says what it covers
    assumes: Sequence[Assumption]
    printed: Form
    corrected: Form | None = None
    basis: str = "only checked"  # what else the corrected form rests on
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
        entropy = [settings.seed, zlib.crc32(f"{self.id} {name}".encode())]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        cases, drawn, checks = form.draw(seed), isinstance(form, ForAll), []
        own = settings.shared_by(SUITE * len(cases))
        own = dataclasses.replace(own, simulate=True, precise=settings.precise and not drawn)
        assumes = [*filter(None, [self.method if drawn else None]), *self.assumes, *form.assumes]
        for i, case in enumerate(cases):
            checks.append(Check(parse(case.claim), case.experiment, dataclasses.replace(own, seed=seed + i)))
            trials = checks[-1].trials
            if trials and (unmet := failed([*assumes, *case.assumes], trials[0].system)):
                raise InputError(f"an instance of {self.id} ({name}) does not meet: {'; '.join(unmet)}")
        results = run_checks(checks, progress)
        worst = max(results, key=lambda result: _badness(result, form.expected))
        agreed = sum(result.verdict is form.expected for result in results)
        count = f"{agreed} of {len(results)} instances are {form.expected}; in the worst, "
        # Another seed, or another version of Hypothesis, draws other instances, which must not be compared.
        names = [
            f"instance {i}" + (f" ({case.experiment.checksum})" if drawn else "")
            for i, case in enumerate(cases, 1)
        ]
        return dataclasses.replace(
            worst,
            id=self.id,
            form=name,
            expected=form.expected,
            statement=[self.source, self.statement, form.says],
            assumptions=[assumption.name for assumption in assumes],
            instances=len(results),
            undecided=sum(result.verdict is Verdict.INCONCLUSIVE for result in results),
            **Instances(dict(zip(names, results, strict=True))).fields(),
            claim_file=replay.claim_file(worst.claim, worst.experiment, settings)
            if worst.verdict is Verdict.REFUTED
            else None,
            reason=count * (len(results) > 1) + worst.reason,
            seed=settings.seed,
        )


def _badness(result: Result, expected: Verdict) -> tuple[bool, bool, float]:
    """A wrong verdict is worse than none; among the rest, the one nearest to the claim's limit."""
    wrong = result.verdict is not expected
    return wrong and result.verdict is not Verdict.INCONCLUSIVE, wrong, result.nearness
