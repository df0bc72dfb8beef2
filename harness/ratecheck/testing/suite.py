"""One pytest run's checks, its report and its gate."""

import dataclasses
import os
import shlex
from collections.abc import Callable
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
from ratecheck.regression.compare import Gate
from ratecheck.regression.ids import keyed
from ratecheck.report import summary, terminal
from ratecheck.results import document
from ratecheck.results.result import Result, Verdict
from ratecheck.testing.selection import Selection, key_of, name_of


class Suite:
    """One pytest run's checks. Under pytest-xdist each worker judges, and the controller records."""

    def __init__(self, config: pytest.Config) -> None:
        self.options, folder = config.option, config.invocation_params.dir
        self.report = self.options.rate_report and folder / self.options.rate_report
        self.baseline = self.options.rate_baseline and folder / self.options.rate_baseline
        self.selection = Selection(config)
        self.recorder = document.Recorder(
            self.report and self.report / "results.json", self.selection.is_narrow
        )
        self.deselected, self.failed = set[str](), set[str]()  # the keys of such tests
        self.gate: Gate | None = None
        try:
            precise = bool(self.report or self.baseline)
            self.settings = Settings(
                seed=self.options.rate_seed,
                engine=self.options.rate_engine,
                budget=self.options.rate_budget,
                precise=precise,
            )
            self._prepare(shlex.join(["pytest", *map(str, config.invocation_params.args), "--rate-update"]))
        except InputError as error:
            raise pytest.UsageError(f"ratecheck: {error}") from None

    def _prepare(self, accept: str) -> None:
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
            self.gate = Gate(document.load(self.baseline).results, self.options.rate_baseline, accept)
        elif self.options.rate_update:
            require_writable(self.baseline, document.RESULTS)
            self.gate = Gate([])
        elif self.baseline:
            raise InputError(f"there is no baseline {self.baseline}; make it with --rate-update")

    def collected(self, items: list[pytest.Item]) -> None:
        if self.gate:
            checks = [key_of(item) for item in items if item.get_closest_marker("theorem")]
            self._follow(self.gate, [*checks, *self.deselected])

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
        problems = [] if result.as_expected else [f"expected {result.expected or Verdict.SUPPORTED}"]
        gate = None if self.options.rate_update else self.gate
        if gate and (found := gate.one(key, result)).change.fails:
            problems += [f"{found.change}: {found.reason}", *(f"  {line}" for line in found.differences)]
            line = f"{self._replay(item)} --rate-baseline={shlex.quote(gate.path)}"
            result = dataclasses.replace(result, replay=line)
        item.ratecheck = [*getattr(item, "ratecheck", []), document.as_dict(result)]  # type: ignore[attr-defined]
        item.user_properties += _figures(result)
        if problems:
            pytest.fail("\n".join([*problems, terminal.describe(result).plain]), pytrace=False)
        return result

    def _replay(self, item: pytest.Item) -> str:
        test = f"{os.path.relpath(item.path)}::{name_of(item)}"
        given = {f"rate-{name}": getattr(self.settings, name) for name in ("engine", "budget", "seed")}
        return shlex.join(["pytest", f"./{test}" if test.startswith("-") else test, *replay.flags(given)])

    def judge_file(self, item: pytest.Item) -> None:
        def run(settings: Settings) -> Result:
            file = ClaimFile.read(Path(os.path.relpath(item.path)))
            flagged = [] if self.options.rate_budget is None else ["budget"]
            request = asserting(file.claim, file.experiment, file.over(settings, but=flagged))
            request.replay_from(file, {})
            return request.run()

        self.judge(item, key_of(item), run)

    def _follow(self, gate: Gate, keys: list[str]) -> None:
        """An entry whose own file is still there is never taken for another file's."""
        files = {self.selection.file_of(key, entry) for key, entry in gate.baseline.items()}
        gate.follow([*keys, *(self.selection.place_now(file) for file in files if file)])

    def finish(self, cut_short: bool) -> tuple[list[str], bool]:
        """Write the files. Return the lines for the end of the run, and whether the gate fails it."""
        gate, lines, stops = self.gate, [], False
        whole = self.recorder.finish(not cut_short)
        if forms := [result for result in whole.results if result.form]:
            lines.append(terminal.findings(forms))
        lines += [f"{r.verdict!s:<13}{r.id}: {r.reason}" for r in whole.results if not r.form]
        if gate:
            self._leave_out(gate, whole)
            found, objections = gate.all(whole.results), gate.objections(whole)
            if self.options.rate_update:
                lines += ["", terminal.changes(found)]
            else:
                lines += ["", terminal.changes(found, objections, gate.remedy(found, whole))]
                stops = bool(objections) or any(one.change.fails for one in found)
        if self.report:
            from ratecheck.report.page import PAGE, page

            save(page(whole, gate), self.report / "index.html", PAGE)
            lines.append(f"report: {self.report / 'index.html'}")
        if gate and self.options.rate_update:
            if not whole.results:
                return [*lines, "no check ran, so the baseline is as it was"], not whole.selection
            failed = {key for key in keyed(whole.results) if {key, key.rpartition(" #")[0]} & self.failed}
            lines += baseline.update(self.baseline, gate, whole.results, whole.environment, failed)
            lines.append(f"baseline: {self.baseline}")
        if (whole.results or gate) and (path := os.environ.get("GITHUB_STEP_SUMMARY")):
            with open(path, "a", encoding="utf-8") as file:
                file.write(summary.markdown(whole, gate))
        return lines, stops

    def _leave_out(self, gate: Gate, whole: document.Document) -> None:
        """A test that failed may not have reached its checks, and a run that was cut short, its tests."""
        ran, passed_over = keyed(whole.results), self.deselected | self.failed
        self._follow(gate, [*ran, *passed_over])
        has_new = bool(ran.keys() - gate.baseline.keys())
        gate.left_out = {
            key
            for key, entry in gate.baseline.items()
            if not whole.finished or self.selection.leaves_out(key, entry, passed_over, has_new)
        }


def asserting(claim: Any, experiment: Experiment, settings: Settings) -> Request:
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
