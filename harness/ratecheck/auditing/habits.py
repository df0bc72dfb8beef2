"""What an optimiser takes and how it computes, found by trying it. Scenarios are fitted to that."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ratecheck.auditing.scenarios import LONG, Scenario, Shape
from ratecheck.auditing.subject import Factory, torch
from ratecheck.auditing.trace import Run, Trace, has_single_scalars, record
from ratecheck.errors import InputError
from ratecheck.expr.ops import Array

VECTOR, MATRIX = (8,), (8, 8)
NUMBERS = 1 << 19  # in one run's record, which shortens the runs on large tensors
SMALL = 1024  # elements; where a scenario needs more tensors, a larger shape is not repeated whole
WATCHED = 6  # steps, since a history takes some to fill
FEWEST = 8  # steps
SPARSE = 3  # calls that one on a sparse tensor counts as
EVALUATIONS = 320  # of the closure, in the long run of an optimiser that iterates within a step
INNER = 3  # in a step of its other runs: the fewest with which a history is both filled and used
VANISHING = "zero gradients, in float16"  # where a step's last and smallest iterations can leave the range
CALLS = 146_000  # of torch, in the long run of an optimiser with no rule; it keeps an audit to seconds


def shrunk(shape: Shape) -> Shape:
    return tuple(min(size, MATRIX[0]) for size in shape)


class Lengths(NamedTuple):
    """The most steps of the long run, and of any other; and the most gradients in a step of those others."""

    longest: int
    others: int
    evaluations: int | None = None

    @classmethod
    def up_to(cls, steps: float, evaluations: int | None = None) -> "Lengths":
        longest = int(np.clip(2 ** int(math.log2(steps)), 2 * FEWEST, LONG))
        return cls(longest, max(FEWEST, longest // 8), evaluations)


class _Watch(torch.overrides.TorchFunctionMode):
    """The calls of torch, and the coarsest dtype of an array that one of them returned."""

    def __init__(self) -> None:
        super().__init__()
        self.calls, self.epsilon = 0, 0.0

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.calls += SPARSE if any(getattr(arg, "is_sparse", False) is True for arg in args) else 1
        found = function(*args, **(kwargs or {}))
        for one in found if isinstance(found, tuple | list) else [found]:
            # Masks and signs lose nothing in a narrow dtype.
            array = torch.is_tensor(one) and one.is_floating_point() and not one.is_sparse and one.numel() > 1
            if array and torch.finfo(one.dtype).eps > self.epsilon and one.double().frac().any():
                self.epsilon = torch.finfo(one.dtype).eps
        return found


class Habits:
    def __init__(self, factory: Factory, address: str, shapes: Sequence[Shape]) -> None:
        self.factory, self.shapes = factory, tuple(shapes)
        self._watched: dict[Shape, _Watch] = {}
        tried, self._failure = [], ""
        either = (False, True)
        ways = list(itertools.product(("float64", "float32"), either, either, either))
        for way in [*ways, ways[0]]:
            self.dtype, self.closure, self.sparse, self.matrices = way
            tried.append(run := Run(factory, self._plain(Scenario("", steps=3)), 0))
            if len((trace := run.record()).g):
                break
        else:
            self._failure = f"{address}(params, lr) gives no optimiser that steps: {trace.raised}"
        run = next((one for one in reversed(tried) if one.subject), run)
        if not (subject := run.subject):
            raise InputError(self._failure)
        self.settings, self.takes_epoch = subject.settings, subject.takes_epoch
        self.scheduled, self.has_modes = subject.scheduler is not None, hasattr(subject.optimizer, "eval")
        self.single_scalars = has_single_scalars(subject, run.loop.params[0])
        self.bounded = self._bounded(trace)
        (self._long,) = self._shapes((MATRIX,), long=True)
        grouped = self._plain(Scenario("", (VECTOR, VECTOR), groups=(1, 0.3), steps=1))
        self.groups = not record(factory, grouped, 0).raised

    def _bounded(self, trial: Trace) -> Lengths | None:
        """For one that iterates within a step, and ends the step sooner if the closure's gradient is 0."""
        if (each := trial.closure_calls / max(len(trial.g), 1)) <= INNER + 1:
            return None
        cut = record(self.factory, self._plain(Scenario("", steps=len(trial.g), evaluations=INNER)), 0)
        sooner = not cut.raised and np.isfinite(cut.x).all() and cut.closure_calls < trial.closure_calls
        return Lengths.up_to(EVALUATIONS / each, INNER) if sooner else None

    def require_steps(self) -> None:
        if self._failure:
            raise InputError(self._failure)

    @property
    def limits(self) -> list[str]:
        """For the verdict."""
        limits = {
            "matrices": self.matrices and not self.shapes,
            "sparse gradients": self.sparse,
            "float32 in place of float64": self.dtype == "float32",
        }
        return [name for name, holds in limits.items() if holds]

    def _shapes(self, usual: tuple[Shape, ...], long: bool) -> tuple[Shape, ...]:
        if self.shapes:
            least = min(self.shapes, key=math.prod)
            more = least if math.prod(least) <= SMALL else shrunk(least)
            return (least,) if long else self.shapes + (more,) * (len(usual) - len(self.shapes))
        if self.matrices:
            return tuple(s if len(s) == 2 else (8 + math.prod(s) % 9, 8 + len(s)) for s in usual)
        return usual

    def _plain(self, scenario: Scenario) -> Scenario:
        shapes = self._shapes(scenario.shapes, scenario.steps >= LONG)
        sparse = scenario.sparse or ("all" if self.sparse else "")
        return dataclasses.replace(
            scenario,
            shapes=tuple(shape or (1,) for shape in shapes) if sparse else shapes,
            dtypes=tuple(self.dtype if dtype == "float64" else dtype for dtype in scenario.dtypes),
            sparse=sparse,
            closure_needed=self.closure,
        )

    def fit(self, scenario: Scenario, lengths: Lengths) -> Scenario:
        """Groups are left out where it refuses them and the scenario is about something else."""
        scenario = self._plain(scenario)
        long = scenario.steps == LONG
        steps = lengths.longest if long else min(scenario.steps, lengths.others)
        if self.shapes:
            steps = min(steps, max(FEWEST, NUMBERS // sum(map(math.prod, scenario.shapes))))
        groups = scenario.groups if self.groups or "group" in scenario.name else ()
        evaluations = None if long or scenario.name == VANISHING else lengths.evaluations
        return dataclasses.replace(scenario, steps=steps, groups=groups, evaluations=evaluations)

    def _watch(self, shape: Shape) -> _Watch:
        if shape not in self._watched:
            steps, most = WATCHED if shape == self._long else 2, INNER if self.bounded else None
            scenario = dataclasses.replace(
                self._plain(Scenario("", steps=steps, evaluations=most)), shapes=(shape,)
            )
            run = Run(self.factory, scenario, 0)
            with _Watch() as self._watched[shape]:
                run.record()
        return self._watched[shape]

    def working_epsilon(self, scenario: Scenario, trace: Trace) -> Array:
        """Of the coarsest dtype in which it computes each coordinate's step, whatever the tensor's own."""
        found = np.array([self._watch(shape).epsilon for shape in scenario.shapes])
        return np.maximum(found[trace.tensor], trace.epsilon)

    @property
    def affordable(self) -> Lengths:
        """Calls are counted, since a time would differ from run to run."""
        return self.bounded or Lengths.up_to(CALLS * WATCHED / self._watch(self._long).calls)
