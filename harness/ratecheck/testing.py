"""What the pytest plugin does once a check has been collected."""

import dataclasses
import os
import shlex
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import pytest

from ratecheck.checking import replay
from ratecheck.checking.claim_files import ClaimFile
from ratecheck.checking.request import Request
from ratecheck.ensemble.settings import Settings
from ratecheck.errors import InputError
from ratecheck.files import require_writable, save
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.regression import baseline
from ratecheck.regression.compare import Change, Gate
from ratecheck.report import summary, terminal
from ratecheck.results import document
from ratecheck.results.result import Result, Verdict

ROOT_MARKS = ("pyproject.toml", "pytest.ini", "tox.ini", "setup.cfg", "setup.py", ".git")


class Suite:
    """One pytest run's checks. Under pytest-xdist each worker judges, and the controller records."""

    def __init__(self, config: pytest.Config) -> None:
        self.options, folder = config.option, config.invocation_params.dir
        self.report = self.options.rate_report and folder / self.options.rate_report
        self.baseline = self.options.rate_baseline and folder / self.options.rate_baseline
        self.recorder = document.Recorder(self.report and self.report / "results.json")
        self.gate: Gate | None = None
        try:
            precise = bool(self.report or self.baseline)
            self.settings = Settings(
                seed=self.options.rate_seed,
                engine=self.options.rate_engine,
                budget=self.options.rate_budget,
                precise=precise,
            )
            self._prepare()
        except InputError as error:
            raise pytest.UsageError(f"ratecheck: {error}") from None

    def _prepare(self) -> None:
        if self.options.rate_update and not self.baseline:
            raise InputError("--rate-update needs --rate-baseline FILE")
        if self.report:
            from ratecheck.report.page import PAGE

            require_writable(self.report / "results.json", document.RESULTS)
            require_writable(self.report / "index.html", PAGE)
        if (
            self.baseline
            and self.report
            and self.baseline.resolve() == (self.report / "results.json").resolve()
        ):
            raise InputError("the report would overwrite the baseline; copy that out of the report's folder")
        if self.baseline and self.baseline.exists():
            self.gate = Gate(document.load(self.baseline).results)
        elif self.options.rate_update:
            require_writable(self.baseline, document.RESULTS)
            self.gate = Gate([])
        elif self.baseline:
            raise InputError(f"there is no baseline {self.baseline}; make it with --rate-update")

    def judge(self, item: pytest.Item, key: str, run: Callable[[Settings], Result]) -> Result:
        """Run a check, and fail the test unless it is as expected and no worse than the baseline."""
        __tracebackhide__ = True
        try:
            result = run(
                dataclasses.replace(self.settings, compare_at=self.gate.reached(key) if self.gate else None)
            )
        except InputError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        result = dataclasses.replace(
            result, id=result.id if result.form else key, replay=result.replay or self._replay(item)
        )
        item.ratecheck = [*getattr(item, "ratecheck", []), document.as_dict(result)]  # type: ignore[attr-defined]
        item.user_properties += _figures(result)
        problems = [] if result.as_expected else [f"expected {result.expected or Verdict.SUPPORTED}"]
        found = self.gate.one(key, result) if self.gate and not self.options.rate_update else None
        if found and found.change is Change.REGRESSION:
            problems += [f"regression: {found.reason}", *(f"  {line}" for line in found.differences)]
        if problems:
            pytest.fail("\n".join([*problems, terminal.describe(result).plain]), pytrace=False)
        return result

    def _replay(self, item: pytest.Item) -> str:
        test = f"{os.path.relpath(item.path)}::{_name(item)}"
        given = {f"rate-{name}": getattr(self.settings, name) for name in ("engine", "budget", "seed")}
        return shlex.join(["pytest", test, *replay.flags(given)])

    def judge_file(self, item: pytest.Item) -> None:
        def run(settings: Settings) -> Result:
            file = ClaimFile.read(Path(os.path.relpath(item.path)))
            flagged = [] if self.options.rate_budget is None else ["budget"]
            request = _asserting(file.claim, file.experiment, file.over(settings, but=flagged))
            request.replay_from(file, {})
            return request.run()

        self.judge(item, _place(item).removesuffix(".claim.toml"), run)

    def finish(self) -> list[str]:
        """Write the files. Return the lines for the end of the run."""
        recorder, gate, lines = self.recorder, self.gate, []
        whole = document.Document(recorder.results, document.environment() | recorder.where)
        if forms := [result for result in whole.results if result.form]:
            lines.append(terminal.findings(forms))
        lines += [f"{r.verdict!s:<13}{r.id}: {r.reason}" for r in whole.results if not r.form]
        if gate:
            lines += ["", terminal.changes(gate.all(whole.results))]
        if self.report:
            from ratecheck.report.page import PAGE, page

            save(recorder.text(), self.report / "results.json", document.RESULTS)
            save(page(whole, gate), self.report / "index.html", PAGE)
            lines.append(f"report: {self.report / 'index.html'}")
        if gate and self.options.rate_update:
            baseline.update(self.baseline, gate, whole.results, whole.environment)
            lines.append(f"baseline: {self.baseline}")
        if whole.results and (path := os.environ.get("GITHUB_STEP_SUMMARY")):
            with open(path, "a", encoding="utf-8") as file:
                file.write(summary.markdown(whole, gate))
        return lines


class Fixture:
    """The `ratecheck` fixture. Each call asserts, and is recorded under the test's id."""

    def __init__(self, suite: Suite, item: pytest.Item) -> None:
        self._suite, self._item, self._calls = suite, item, 0

    def _judge(self, run: Callable[[Settings], Result], **settings: Any) -> Result:
        """A setting that is None comes from pytest's options."""
        __tracebackhide__ = True
        self._calls += 1
        key = f"{_place(self._item)}::{_name(self._item)}" + (f" #{self._calls}" if self._calls > 1 else "")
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
            lambda own: _asserting(claim, experiment, own).run(), seed=seed, **where, **strictness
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


def _name(item: pytest.Item) -> str:
    return item.nodeid.partition("::")[2]


def _place(item: pytest.Item) -> str:
    """The test's file within its project.

    pytest's own root would not do: it moves when the value of an option is a path outside the project.
    """
    start = item.config.invocation_params.dir
    marked = (folder for folder in item.path.parents if any((folder / name).exists() for name in ROOT_MARKS))
    return Path(os.path.relpath(item.path, next(marked, start))).as_posix()


def _asserting(claim: Any, experiment: Experiment, settings: Settings) -> Request:
    request = Request(claim, experiment, settings)
    if not request.gives_verdict:
        raise InputError("a test needs a claim; 'ratecheck check' without one suggests it")
    return request


def _figures(result: Result) -> list[tuple[str, object]]:
    """For JUnit XML."""
    found = {
        name: getattr(result, name) for name in ("verdict", "closeness", "paths", "steps", "seed", "engine")
    }
    if seen := result.exponent:
        found |= {"exponent": seen.estimate, "exponent_low": seen.low, "exponent_high": seen.high}
    return [(name, str(value)) for name, value in found.items() if value is not None]
