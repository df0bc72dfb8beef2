"""One optimiser under audit: its runs, the lines that repeat them, and what its errors mean."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ratecheck.auditing.comparison import Departure
from ratecheck.auditing.habits import FEWEST, Habits
from ratecheck.auditing.scenarios import KNOWN, Scenario, Shape
from ratecheck.auditing.subject import Factory, load_factory
from ratecheck.auditing.trace import SINGLE, Shake, Trace, record
from ratecheck.results.result import Situation, Verdict


class Bench:
    def __init__(
        self, factory: Factory | str, seed: int, shapes: Sequence[Shape], single_scalars: bool
    ) -> None:
        name = getattr(factory, "__name__", "factory")
        self.address = (
            repr(factory) if isinstance(factory, str) else name if name.isidentifier() else "factory"
        )
        self.name = factory.rpartition(":")[2] if isinstance(factory, str) else name
        self.factory, self.seed = load_factory(factory), seed
        self.habits = Habits(self.factory, self.address, shapes)
        self.single_scalars = single_scalars or self.habits.single_scalars
        self._traces: dict[Scenario, Trace] = {}

    def run(self, scenario: Scenario, lead: Trace | None = None, shake: Shake | None = None) -> Trace:
        trace = record(self.factory, scenario, self.seed, lead, shake)
        return in_single_precision(trace) if self.single_scalars else trace

    def trace(self, scenario: Scenario) -> Trace:
        """Scenarios that differ only in name share a run."""
        if (key := dataclasses.replace(scenario, name="")) not in self._traces:
            self._traces[key] = self.run(scenario)
        return self._traces[key]

    @property
    def longest(self) -> int:
        """The steps of its longest run so far."""
        return max((len(trace.g) for trace in self._traces.values()), default=0)

    @property
    def unsaved(self) -> str:
        """The first error from saving or loading its state in the runs so far."""
        return next((trace.unsaved for trace in self._traces.values() if trace.unsaved), "")

    def departs(
        self,
        scenario: Scenario,
        reason: str,
        where: Departure | int,
        *others: Mapping[str, Any],
    ) -> Situation:
        """With a line that prints its value, and one for each of the other calls' further arguments."""
        steps, shown = where, ""
        if isinstance(where, Departure):
            steps, shown = where.step, "[{}][{}]".format(*self.trace(scenario).place(where.coordinate))
        usual = KNOWN[scenario.name]
        changes = {key: value for key, value in vars(scenario).items() if value != getattr(usual, key)}
        given = {"steps": steps, "seed": self.seed} | {key: changes[key] for key in changes if key != "steps"}
        lines = ["from ratecheck import drive"]
        for more in ({}, *others):
            words = [
                f"{key}={value.address if isinstance(value, Bench) else repr(value)}"
                for key, value in {**given, **more}.items()
            ]
            lines.append(f"print(drive({self.address}, {scenario.name!r}, {', '.join(words)}){shown})")
        return Situation(scenario.name, Verdict.REFUTED, reason, "\n".join(lines))

    def on_error(self, scenario: Scenario) -> Situation | None:
        """A refusal comes before the first step, and is of something that an optimiser need not take."""
        trace = self.trace(scenario)
        if not trace.raised or ended(trace):
            return None
        usual = not (
            scenario.groups or scenario.closure or scenario.options or scenario.dtypes != ("float64",)
        )
        deliberate = trace.raised.on_purpose and not usual
        if not len(trace.g) and (
            scenario.exotic or deliberate or (scenario.closure and not trace.closure_calls)
        ):
            return Situation(scenario.name, Verdict.INCONCLUSIVE, f"it refuses: {trace.raised}")
        return self.departs(scenario, f"step {len(trace.g) + 1} raised {trace.raised}", len(trace.g) + 1)


def ended(trace: Trace) -> bool:
    """Whether the scheduler said that its schedule is over."""
    return bool(
        trace.raised and trace.raised.by_scheduler and trace.raised.on_purpose and len(trace.g) >= FEWEST
    )


def in_single_precision(trace: Trace) -> Trace:
    return dataclasses.replace(
        trace,
        epsilon=np.maximum(trace.epsilon, SINGLE),
        state_epsilon=np.maximum(trace.state_epsilon, SINGLE),
    )


def other_rate(trace: Trace, other: Trace, found: Departure) -> str:
    """The cause, where two runs had different rates at a departure."""
    rate, usual = (one.rate[found.step - 1, found.coordinate] for one in (trace, other))
    return "" if np.isclose(rate, usual, 1e-9, 0) else f"; the rate is {rate:.6g}, and not {usual:.6g}"
