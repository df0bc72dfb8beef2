"""ratecheck's pytest plugin.

It loads in every pytest run, so it imports nothing of ratecheck until a check or one of its options is used.
"""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ratecheck import Theorem
    from ratecheck.testing import Fixture, Suite

SUFFIX = ".claim.toml"
LISTING = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "cacheshow")
_SUITE: pytest.StashKey[Suite] = pytest.StashKey()


def _suite(config: pytest.Config) -> Suite:
    if _SUITE not in config.stash:
        from ratecheck.testing import Suite

        config.stash[_SUITE] = Suite(config)
    return config.stash[_SUITE]


def _is_gated(config: pytest.Config) -> bool:
    return bool(config.option.rate_baseline)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("ratecheck").addoption
    add("--rate-seed", type=int, default=0, metavar="N", help="the seed of convergence checks")
    add("--rate-engine", default="auto", metavar="NAME", help="auto, cpu, gpu or torch")
    add("--rate-budget", type=float, metavar="N", help="path-steps for each check")
    add("--rate-report", metavar="DIR", help="write DIR/results.json and DIR/index.html")
    add(
        "--rate-baseline", metavar="FILE", help="fail unless every check in this file is shown to be no worse"
    )
    add("--rate-update", action="store_true", help="write the checks that pass into the --rate-baseline file")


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


def pytest_deselected(items: Sequence[pytest.Item]) -> None:
    """Only checks count: a test that no longer uses the fixture is not left out by `-m theorem`, but gone."""
    if items and _is_gated(config := items[0].config):
        from ratecheck.testing.selection import key_of

        _suite(config).deselected |= {key_of(item) for item in items if item.get_closest_marker("theorem")}


def pytest_collection_finish(session: pytest.Session) -> None:
    if _is_gated(config := session.config):
        _suite(config).collected(session.items)
        if hasattr(config, "workeroutput"):
            config.workeroutput["ratecheck_deselected"] = sorted(_suite(config).deselected)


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
    if report.failed and _is_gated(item.config):
        from ratecheck.testing.selection import key_of

        report.ratecheck_failed = key_of(item)
    return report


class _Recording:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.lines = config, list[str]()
        self.unread = False  # a file could not be collected

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Under pytest-xdist, only the workers collect."""
        if keys := getattr(node, "workeroutput", {}).get("ratecheck_deselected"):
            _suite(self.config).deselected.update(keys)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.unread |= report.failed

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if key := getattr(report, "ratecheck_failed", None):
            _suite(self.config).failed.add(key)
        if found := getattr(report, "ratecheck", None):
            from ratecheck.results.document import from_dict

            recorder = _suite(self.config).recorder
            recorder.where |= found[1]
            for fields in found[0]:
                recorder.add(from_dict(fields))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        codes, only_lists = pytest.ExitCode, any(getattr(self.config.option, name, False) for name in LISTING)
        if _SUITE not in self.config.stash or only_lists or session.exitstatus == codes.USAGE_ERROR:
            return
        if not (_suite(self.config).recorder.results or _is_gated(self.config)):
            return
        from ratecheck.errors import InputError, RunError

        ended = session.exitstatus in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED)
        cut_short = not ended or self.unread or bool(session.shouldfail or session.shouldstop)
        try:
            self.lines, stops = _suite(self.config).finish(cut_short)
            if stops and session.exitstatus == codes.OK:
                session.exitstatus = codes.TESTS_FAILED
        except (InputError, OSError) as error:
            self.lines, session.exitstatus = [f"ratecheck: {error}"], codes.USAGE_ERROR
        except RunError as error:
            self.lines, session.exitstatus = [f"ratecheck: {error}"], codes.INTERNAL_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.lines:
            terminalreporter.write_sep("=", "findings")
            terminalreporter.write_line("\n".join(self.lines))
