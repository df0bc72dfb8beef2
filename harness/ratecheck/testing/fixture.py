"""The `ratecheck` fixture."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import pytest

from ratecheck.ensemble.settings import Settings
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.results.result import Result
from ratecheck.testing.selection import key_of
from ratecheck.testing.suite import Suite, asserting


class Fixture:
    """The `ratecheck` fixture. Each call asserts, and is recorded under the test's id."""

    def __init__(self, suite: Suite, item: pytest.Item) -> None:
        self._suite, self._item, self._calls = suite, item, 0

    def _judge(self, run: Callable[[Settings], Result], **settings: Any) -> Result:
        """A setting that is None comes from pytest's options."""
        __tracebackhide__ = True
        self._calls += 1
        key = key_of(self._item) + (f" #{self._calls}" if self._calls > 1 else "")
        given = {name: value for name, value in settings.items() if value is not None}
        return self._suite.judge(self._item, key, lambda own: run(dataclasses.replace(own, **given)))

    def __call__(
        self,
        claim: str,
        experiment: Experiment,
        *,
        seed: int | None = None,
        engine: str | None = None,
        threads: int | None = None,
        executor: Executor | None = None,
        alpha: float | None = None,
        margin: float | None = None,
        budget: float | None = None,
        precise: bool | None = None,
    ) -> Result:
        """As `ratecheck.check`."""
        __tracebackhide__ = True
        where = {"engine": engine, "threads": threads, "executor": executor}
        strictness = {"alpha": alpha, "margin": margin, "budget": budget, "precise": precise}
        return self._judge(
            lambda own: asserting(claim, experiment, own).run(), seed=seed, **where, **strictness
        )

    def audit(
        self,
        factory: Callable[..., Any],
        rule: Any = None,
        step: Any = None,
        *,
        like: Callable[..., Any] | str | None = None,
        steps: int | None = None,
        shapes: Any = (),
        skip: Any = (),
        float32_scalars: bool = False,
        seed: int | None = None,
        alpha: float | None = None,
        precise: bool | None = None,
    ) -> Result:
        """As `ratecheck.audit`."""
        from ratecheck.auditing.verdict import audited

        __tracebackhide__ = True
        options: dict[str, Any] = {"like": like, "steps": steps, "shapes": shapes, "skip": skip}
        return self._judge(
            lambda own: audited(factory, own, rule, step, float32_scalars=float32_scalars, **options),
            seed=seed,
            alpha=alpha,
            precise=precise,
        )
