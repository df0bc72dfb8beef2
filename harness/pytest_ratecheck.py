"""ratecheck's pytest plugin.

It loads in every pytest run, so it imports nothing of ratecheck until a check or one of its options is used.
"""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ratecheck import Theorem
    from ratecheck.testing import Fixture, Suite

SUFFIX = ".claim.toml"
_SUITE: pytest.StashKey[Suite] = pytest.StashKey()


def _suite(config: pytest.Config) -> Suite:
    if _SUITE not in config.stash:
        from ratecheck.testing import Suite

        config.stash[_SUITE] = Suite(config)
    return config.stash[_SUITE]


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("ratecheck").addoption
    add("--rate-seed", type=int, default=0, metavar="N", help="the seed of convergence checks")
    add("--rate-engine", default="auto", metavar="NAME", help="auto, cpu, gpu or torch")
    add("--rate-budget", type=float, metavar="N", help="path-steps for each check")
    add("--rate-report", metavar="DIR", help="write DIR/results.json and DIR/index.html")
    add("--rate-baseline", metavar="FILE", help="fail checks that converge worse than in this file")
    add("--rate-update", action="store_true", help="write the results into the --rate-baseline file")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "theorem: a convergence claim, checked by simulation")
    if config.option.rate_report or config.option.rate_baseline or config.option.rate_update:
        _suite(config)  # a missing or damaged baseline is refused before anything runs
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Recording(config))


@pytest.fixture
def ratecheck(request: pytest.FixtureRequest) -> Fixture:
    """Called like `ratecheck.check`, it asserts a claim and records it. So does `ratecheck.audit`."""
    from ratecheck.testing import Fixture

    return Fixture(_suite(request.config), request.node)


def pytest_itemcollected(item: pytest.Item) -> None:
    if "ratecheck" in getattr(item, "fixturenames", ()):
        item.add_marker("theorem")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return ClaimFile.from_parent(parent, path=file_path) if file_path.name.endswith(SUFFIX) else None


def pytest_pycollect_makeitem(collector: pytest.Module | pytest.Class, name: str, obj: object) -> Any:
    """A `Theorem`, or a tuple of them, under a test's name in a test module."""
    module = sys.modules.get("ratecheck.checking.theorem")
    if module is None or not collector.funcnamefilter(name):
        return None
    found = obj if type(obj) is tuple else (obj,)
    if not found or not all(isinstance(item, module.Theorem) for item in found):
        return None
    return [TheoremForms.from_parent(collector, name=theorem.id, theorem=theorem) for theorem in found]


class ClaimFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield CheckItem.from_parent(self, name=self.path.name.removesuffix(SUFFIX))


class TheoremForms(pytest.Collector):
    def __init__(self, *, theorem: Theorem, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.theorem = theorem

    def collect(self) -> Iterator[pytest.Item]:
        for form in self.theorem.forms:
            yield CheckItem.from_parent(self, name=form, theorem=self.theorem)


class CheckItem(pytest.Item):
    """A claim file, or a form of a theorem. It passes only with the verdict that it should get."""

    def __init__(self, *, theorem: Theorem | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.theorem = theorem
        self.add_marker("theorem")

    def runtest(self) -> None:
        if theorem := self.theorem:
            _suite(self.config).judge(
                self, self.reportinfo()[2], lambda settings: theorem.check(self.name, settings)
            )
        else:
            _suite(self.config).judge_file(self)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return super().repr_failure(excinfo, style or "short")

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, f"{self.theorem.id} ({self.name})" if self.theorem else self.name


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    """Results travel on reports, which is how they come back from pytest-xdist's workers."""
    report = yield
    if results := item.__dict__.pop("ratecheck", None):
        from ratecheck.results.document import environment

        report.ratecheck = results, environment()
    return report


class _Recording:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.lines = config, list[str]()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if found := getattr(report, "ratecheck", None):
            from ratecheck.results.document import from_dict

            recorder = _suite(self.config).recorder
            recorder.where |= found[1]
            for fields in found[0]:
                recorder.add(from_dict(fields))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if _SUITE in self.config.stash and _suite(self.config).recorder.results:
            from ratecheck.errors import InputError, RunError

            try:
                self.lines = _suite(self.config).finish()
            except (InputError, OSError) as error:
                self.lines, session.exitstatus = [f"ratecheck: {error}"], pytest.ExitCode.USAGE_ERROR
            except RunError as error:
                self.lines, session.exitstatus = [f"ratecheck: {error}"], pytest.ExitCode.INTERNAL_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.lines:
            terminalreporter.write_sep("=", "findings")
            terminalreporter.write_line("\n".join(self.lines))
