"""More paths than a verdict needs, for a comparison with a baseline."""

from ratecheck.ensemble.runs import Work
from ratecheck.ensemble.trial import Trial
from ratecheck.results.result import Level

SLOPE_ERROR, LOG_MEAN_ERROR = 0.003, 0.009  # two runs this precise show shifts of 0.05 and 15%


def shortfall(level: Level) -> float:
    """How many times the paths would make it precise enough."""
    return max(level.log_mean_error / LOG_MEAN_ERROR, (level.slope_error or 0) / SLOPE_ERROR) ** 2


def sharpened(trial: Trial, levels: list[Level]) -> Work[list[Level]]:
    """The levels at the baseline's n, or else at the run's own, from as many paths as a comparison needs.

    The run's own level there stays beside the precise one. By it, a baseline that took no more paths is
    known to be the same run.
    """
    until = min(trial.settings.compare_at or levels[-1].n, trial.horizon)
    known = next((level for level in levels if level.n == until), None)
    if trial.linear or (known and shortfall(known) <= 1):
        return levels
    run, paths = trial.long_run(until), trial.first_paths
    while run.cost(paths, until) <= trial.budget and paths > run.paths:
        yield from run.grow(paths, until)
        if not (found := run.levels(until)):
            break
        levels = sorted({level.n: level for level in [*levels, *found]}.values(), key=lambda level: level.n)
        if (short := shortfall(found[-1])) > 1:
            affordable = 64 * int(trial.budget / run.cost(64, until))
            paths = min(64 * int(1.15 * short * paths / 64 + 1), 4 * run.most_paths(until), affordable)
    return sorted([known, *levels], key=lambda level: level.n) if known and known not in levels else levels
