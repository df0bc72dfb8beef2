"""ratecheck's pytest plugin.

It loads in every pytest run, so it imports nothing of ratecheck until a test module has.
"""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from harness import Theorem


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ratecheck")
    group.addoption("--rate-seed", type=int, default=0, metavar="N", help="the seed of convergence checks")
    group.addoption("--rate-engine", default="auto", metavar="NAME", help="auto, cpu, gpu or torch")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "theorem: a convergence claim, checked by simulation")


def pytest_pycollect_makeitem(collector: pytest.Module | pytest.Class, name: str, obj: object) -> Any:
    """A `Theorem`, or a tuple of them, under a test's name in a test module."""
    module = sys.modules.get("harness.claims.theorem")
    if module is None or not collector.funcnamefilter(name):
        return None
    found = obj if type(obj) is tuple else (obj,)
    if not found or not all(isinstance(item, module.Theorem) for item in found):
        return None
    return [TheoremForms.from_parent(collector, name=theorem.id, theorem=theorem) for theorem in found]


class TheoremForms(pytest.Collector):
    def __init__(self, *, theorem: Theorem, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.theorem = theorem
        self.add_marker("theorem")

    def collect(self) -> Iterator[pytest.Item]:
        for form in self.theorem.forms:
            yield FormItem.from_parent(self, name=form, theorem=self.theorem)


class FormItem(pytest.Item):
    """Passes when the form gets the verdict that it should. Inconclusive fails."""

    def __init__(self, *, theorem: Theorem, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.theorem = theorem
        self.finding: dict[str, Any] | None = None

    def runtest(self) -> None:
        from harness.claims.settings import Settings
        from harness.model.errors import InputError
        from harness.report import document, terminal

        try:
            settings = Settings(seed=self.config.option.rate_seed, engine=self.config.option.rate_engine)
            result = self.theorem.check(self.name, settings)
        except InputError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        self.finding = document.as_dict(result)
        if result.verdict is not result.expected:
            pytest.fail(f"expected {result.expected}\n{terminal.describe(result).plain}", pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return super().repr_failure(excinfo, style or "short")

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, f"{self.theorem.id} ({self.name})"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    """Findings travel on reports, which is how they come back from pytest-xdist's workers."""
    report = yield
    if isinstance(item, FormItem) and report.when == "call":
        report.ratecheck = item.finding
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = [
        report for outcome in ("passed", "failed") for report in terminalreporter.stats.get(outcome, [])
    ]
    rows = [finding for report in reports if (finding := getattr(report, "ratecheck", None))]
    if rows:
        from rich.console import Console

        from harness.report.terminal import findings

        console = Console(width=120, color_system=None)
        with console.capture() as captured:
            console.print(findings(rows))
        terminalreporter.write_sep("=", "findings")
        for line in captured.get().splitlines():
            terminalreporter.write_line(line.rstrip())
