"""Looking at a run, and extending it until there is a verdict or the budget is spent."""

import enum
from collections.abc import Callable
from dataclasses import dataclass

from ratecheck.ensemble.runs import Run, Work
from ratecheck.ensemble.settings import LOOKS
from ratecheck.ensemble.trial import Trial
from ratecheck.results.result import Verdict


class More(enum.Enum):
    PATHS = enum.auto()
    STEPS = enum.auto()


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    reason: str
    more: More | None = None  # what would settle it
    closeness: float | None = None


def undecided(reason: str, more: More | None = None) -> Finding:
    return Finding(Verdict.INCONCLUSIVE, reason, more)


def look(
    trial: Trial,
    run: Run,
    size: tuple[int, int],
    find: Callable[[], Finding],
    share: float = 1,
    fixed_length: bool = False,
) -> Work[Finding]:
    """Start at this many paths and steps, and spend up to this share of the budget."""
    for _ in range(LOOKS):
        yield from run.grow(*size)
        finding = find()
        if not finding.more or trial.linear:
            return finding
        larger = next_size(trial, run, More.PATHS if fixed_length else finding.more, share)
        if not larger and not fixed_length:  # memory can end the paths long before the budget does
            larger = next_size(trial, run, More.STEPS, share)
        if not larger:
            break
        size = larger
    return undecided(f"{finding.reason}; raise --budget")


def next_size(trial: Trial, run: Run, more: More, share: float) -> tuple[int, int] | None:
    """Four times the steps or the paths, or as much as this share of the budget allows."""
    if trial.linear:
        return None
    left = share * trial.budget - trial.spent + run.cost(run.paths, run.steps)
    if more is More.STEPS:
        for steps in (4 * run.steps, 2 * run.steps):
            if steps <= run.checkpoints[-1] and run.cost(run.paths, steps) <= left:
                return run.paths, steps
    paths = int(min(4 * run.paths, left // run.cost(1, run.steps), run.most_paths(run.steps))) // 64 * 64
    return (paths, run.steps) if run.sampled and paths >= 1.4 * run.paths else None
