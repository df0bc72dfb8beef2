"""Hypothesis, set up so that a seed gives the same instances in any process."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import hypothesis
import numpy as np
from hypothesis import strategies as st

from ratecheck.instances.families import choice
from ratecheck.instances.space import Range, Space
from ratecheck.instances.spanning import spanning

T = TypeVar("T")
PLACES = 1 << 10


class Found(Exception):
    """Raised by a visit to say that its instance fails, so that Hypothesis shrinks it."""


def explore(
    strategy: st.SearchStrategy[T], visit: Callable[[T], float | None], seed: int, examples: int
) -> None:
    """Visit instances, the simplest first, and steer towards those that the visit scores highest."""
    phase = hypothesis.Phase

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=examples,
        database=None,
        deadline=None,
        phases=[phase.generate, phase.target, phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def property_(instance: T) -> None:
        if (score := visit(instance)) is not None:
            hypothesis.target(score)

    with contextlib.suppress(Found):
        property_()


def rounder(values: dict[str, float], ranges: Mapping[str, Range]) -> st.SearchStrategy[dict[str, float]]:
    """Nearly always the values themselves, which shrink towards 1, their ranges' ends and few digits."""

    def ways(name: str) -> st.SearchStrategy[float]:
        axis, value = ranges[name], values[name]
        plain = [1.0, axis.low, axis.high, *(float(f"{value:.{digits}g}") for digits in range(1, 8)), value]
        inside = [one for one in dict.fromkeys(plain) if axis.low <= one <= axis.high]
        return st.integers(0, 1 << 12).map(lambda i: inside[i] if i < len(inside) else value)

    return st.fixed_dictionaries(
        {name: ways(name) if name in ranges else st.just(v) for name, v in values.items()}
    )


def examples(strategies: list[st.SearchStrategy[T]], seed: int, count: int) -> list[T]:
    """From each strategy in turn, and each from its own run: within one, Hypothesis varies earlier ones."""
    found = []
    for i, own in enumerate(np.random.SeedSequence(seed).generate_state(count).tolist()):
        drawn: list[T] = []
        explore(strategies[i % len(strategies)], drawn.append, own, 2)  # the first is always the simplest
        found.append(drawn[-1])
    return found


def instances(space: Space) -> st.SearchStrategy[dict[str, Any]]:
    """They shrink towards few dimensions, few digits, and the start of each range or list."""
    parts: dict[str, Any] = {"loss": spanning(space.family, space.fixed)} if space.family else {}
    for name, axis in space.axes.items():
        if isinstance(axis, Range):
            place = choice(np.linspace(0, 1, PLACES).tolist())
            parts[name] = st.builds(axis.at, digits=choice((1, 2, 2, 3)), share=place)
        else:
            parts[name] = choice(axis)
    return st.tuples(*parts.values()).map(lambda values: dict(zip(parts, values, strict=True)))
