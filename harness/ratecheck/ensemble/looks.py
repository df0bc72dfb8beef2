"""Looking at a run, and extending it until there is a verdict or the budget is spent."""

import dataclasses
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
    more: More | None = None  # what would settle it or, beside a verdict, make it sharper
    closeness: float | None = None
    times: float = 4  # the paths that it would take, over those that ran


def undecided(reason: str, more: More | None = None) -> Finding:
    return Finding(Verdict.INCONCLUSIVE, reason, more)


def until_decided(attempt: Callable[[], Work[Finding]], enlarge: Callable[[Finding], bool]) -> Work[Finding]:
    """The one loop of looks. After each that leaves the claim open, `enlarge` plans the next, if it can."""
    for _ in range(LOOKS):
        finding = yield from attempt()
        if not finding.more:
            return finding
        if not enlarge(finding):
            break
    if finding.verdict is not Verdict.INCONCLUSIVE:
        return dataclasses.replace(finding, more=None)
    return undecided(f"{finding.reason}; raise --budget")


def look(
    trial: Trial,
    run: Run,
    size: tuple[int, int],
    find: Callable[[], Finding],
    share: float = 1,
    fixed_length: bool = False,
) -> Work[Finding]:
    """Look at one run, which grows from this many paths and steps, within this share of the budget."""

    def attempt() -> Work[Finding]:
        yield from run.grow(*size)
        finding = find()
        return dataclasses.replace(finding, more=None) if trial.linear and finding.more else finding

    def enlarge(finding: Finding) -> bool:
        nonlocal size
        larger = next_size(
            trial,
            run,
            finding.more if finding.more and not fixed_length else More.PATHS,
            share,
            finding.times,
        )
        if not larger and not fixed_length:  # memory can end the paths long before the budget does
            larger = next_size(trial, run, More.STEPS, share)
        size = larger or size
        return bool(larger)

    return (yield from until_decided(attempt, enlarge))


def next_size(trial: Trial, run: Run, more: More, share: float, times: float = 4) -> tuple[int, int] | None:
    """Four times the steps or so many times the paths, or as much as this share of the budget allows."""
    if trial.linear:
        return None
    left = share * trial.budget - trial.spent + run.cost(run.paths, run.steps)
    if more is More.STEPS:
        for steps in (4 * run.steps, 2 * run.steps):
            if steps <= run.checkpoints[-1] and run.cost(run.paths, steps) <= left:
                return run.paths, steps
    paths = int(min(times * run.paths, left // run.cost(1, run.steps), run.most_paths(run.steps))) // 64 * 64
    return (paths, run.steps) if run.sampled and paths >= 1.4 * run.paths else None
