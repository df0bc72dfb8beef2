"""Comparisons: E[m] < versus. Both run on the same noise, and each pair of paths is one sample."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.direct_rate import may_steepen
from ratecheck.claims.running import has_mean, is_plain, reconciled, terms_of
from ratecheck.claims.versus_far import common_pace, endings, lower_by_rate
from ratecheck.diagnostics.checklist import Checklist
from ratecheck.diagnostics.collapse import Collapse
from ratecheck.diagnostics.conditions import Evidence, Reading
from ratecheck.diagnostics.ending import Ending
from ratecheck.diagnostics.fates import no_rare_fate, search_fates
from ratecheck.diagnostics.infinite_mean import infinite_mean
from ratecheck.diagnostics.overflow import overflow
from ratecheck.diagnostics.sampling import FEW_PATHS, few_carry
from ratecheck.ensemble.far import SPAN
from ratecheck.ensemble.looks import Finding, More, look, undecided
from ratecheck.ensemble.runs import Run, Work, grid
from ratecheck.ensemble.settling import Settling, settle
from ratecheck.ensemble.trial import Trial
from ratecheck.ensemble.windows import SPARSE, Windows, exponent, filled, last_edges
from ratecheck.errors import InputError
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.ops import Array
from ratecheck.model.inputs.experiment import Experiment, mentions
from ratecheck.model.inputs.span import Span
from ratecheck.results.result import Checked, Result, Verdict, count
from ratecheck.stats.limits import Estimate, first_true, mean_and_error, z_for
from ratecheck.stats.trend import Trend

AHEAD = np.log(64)  # how far beyond the run a lead must last at its present slope


@dataclass(frozen=True)
class Versus(AboutRuns):
    lower: bool  # the claim is that this experiment's is the lower
    kind, compares = "versus", True

    def has_range(self, experiment: Experiment) -> bool:
        return experiment.to is not None or not (experiment.at is None or mentions(experiment.at, "k"))

    def judge(self, trial: Trial, rival: Trial) -> Work[Result]:
        if not (trial.linear and rival.linear):
            trial.linear = rival.linear = None
        judge = _Judge(trial, rival, self.lower)
        finding = yield from (judge.at_given_n() if trial.system.span.last else judge.in_the_long_run())
        own, other = [side.near for side in judge.endings] or judge.pair.runs
        result = own.result(
            finding.verdict,
            finding.reason,
            judge.since,
            others={"versus": other.curve()},
            closeness=finding.closeness,
            exponent=judge.endings[0].exponent if judge.endings else exponent(own, trial.settings),
            conditions=judge.conditions(),
            far=judge.endings[0].summary if judge.endings else None,
        )
        if trial.system.span.last or not has_mean(trial):
            return result
        found = yield from self.judge(terms_of(trial), terms_of(rival))
        slow = found.exponent is not None and found.exponent.low > -0.9  # else the start counts for ever
        return reconciled(result, found, slow and is_plain(trial))


class Pair(Run):
    """Two runs that grow together."""

    def __init__(self, *runs: Run) -> None:
        super().__init__(runs[0].checkpoints)
        self.runs, self.engine_name = runs, runs[0].engine_name
        self.sampled = any(run.sampled for run in runs)

    def __getitem__(self, name: str) -> Array:
        return self.runs[0][name]

    def floor(self) -> Array | float:
        return sum(run.floor() for run in self.runs)

    def cost(self, paths: int, steps: int) -> float:
        return sum(run.cost(paths, steps) for run in self.runs)

    def most_paths(self, steps: int) -> int:
        return min((run.most_paths(steps) for run in self.runs if run.sampled), default=2) // 2

    def grow(self, paths: int, steps: int) -> Work[None]:
        for run in self.runs:
            yield from run.grow(paths, steps)
        self.paths, self.steps = max(run.paths for run in self.runs), steps


class _Judge:
    pair: Pair
    settlings: list[Settling]
    known: list[dict[str, Reading]]

    def __init__(self, trial: Trial, rival: Trial, lower: bool) -> None:
        self.trials, self.settings, self.label = (trial, rival), trial.settings, trial.label
        self.trial, self.variable = trial, trial.system.variable
        self.winner = 0 if lower else 1  # the place of the one that is claimed to be lower
        self.horizon = max(min(trial.horizon, rival.horizon) // (1 if trial.linear else 2), 4096)
        self.paths, self.since = max(trial.first_paths, rival.first_paths), 1
        self.endings: list[Ending] = []  # of the two sides, where far runs decide
        self.checklists: list[Checklist] = []

    def conditions(self) -> list[Checked]:
        sides = [side.report() for side in self.checklists] or [[], []]
        return [*sides[0], *(dataclasses.replace(one, name=f"versus: {one.name}") for one in sides[1])]

    def _decided(self, lower: int, reason: str, closeness: float | None = None) -> Finding:
        return Finding(
            Verdict.SUPPORTED if lower == self.winner else Verdict.REFUTED, reason, None, closeness
        )

    def _z(self, lower: int, tests: int = 1) -> float:
        return self.settings.z_support if lower == self.winner else z_for(self.settings.refuting_level(tests))

    def _look(self, steps: int, find: Callable[[], Finding], fixed: bool) -> Work[Finding]:
        """First, whether one side has no finite mean."""
        found = []
        for trial in self.trials:
            found.append((yield from infinite_mean(trial, Verdict.REFUTED)))
        if not any(found):
            size = self.paths, steps
            return (
                yield from look(self.trials[0], self.pair, size, lambda: self._blown_up() or find(), 1, fixed)
            )
        yield from self.pair.grow(self.paths, min(steps, max(4096, int(self.pair.checkpoints[0]))))
        side, infinite = next((i, result) for i, result in enumerate(found) if result)
        reason = f"{'under versus, ' * side}{infinite.reason}"
        if all(found) or infinite.verdict is Verdict.INCONCLUSIVE or self.pair.runs[1 - side].overflowed:
            return undecided(f"{reason}; compare a quantile, as in Q[{self.trials[0].name}, 0.9] < versus")
        return self._decided(1 - side, reason)

    def _blown_up(self) -> Finding | None:
        sides = [i for i, run in enumerate(self.pair.runs) if run.overflowed]
        if not sides:
            return None
        found = overflow(self.trials[sides[0]], self.pair.runs[sides[0]], Verdict.REFUTED)
        reason = f"{'under versus, ' * sides[0]}{found.reason}"
        other = self.pair.runs[1 - sides[0]].mean_and_error()[0]
        if len(sides) > 1 or found.verdict is Verdict.INCONCLUSIVE or other[-1] > 1e6 * other[0]:
            return undecided(reason)
        return self._decided(1 - sides[0], reason)

    def at_given_n(self) -> Work[Finding]:
        span = self.trials[0].system.span
        assert span.last
        if span.last > self.horizon:
            raise InputError(
                f"this run can reach n = {count(self.horizon)}; lower at or to, or raise --budget"
            )
        self.since = span.first if span.at is not None else min(max(span.first, 2), span.last)
        n = np.union1d(grid(span.last, 2 if self.trials[0].system.horizon else 8, 32), [self.since])
        n = np.union1d(n, span.near(n))
        self.pair = Pair(*(trial.run({}, n[n <= span.last], Span()) for trial in self.trials))
        return (yield from self._look(span.last, self._find_at_given_n, True))

    def _find_at_given_n(self) -> Finding:
        pair, n = self.pair, self.pair.n
        judged = np.flatnonzero(within := self.trials[0].system.span.includes(n) & (n >= self.since))
        means, errors = zip(*(run.mean_and_error() for run in pair.runs), strict=True)
        excess, error = mean_and_error(pair.runs[self.winner].values - pair.runs[1 - self.winner].values)
        error = error if pair.sampled else errors[0] + errors[1]
        rounding = 1e-12 * abs(means[0]) + pair.floor()
        ratio = means[self.winner] / means[1 - self.winner]
        worst = judged[np.argmax(np.nan_to_num(ratio[judged] if means[1].min() > 0 else excess[judged]))]
        closeness = float(ratio[worst]) if 0 < ratio[worst] < np.inf else None

        def told(i: int) -> str:
            return f"at {self.trial.at(n[i])}, {self.label} is {means[0][i]:.4g} against {means[1][i]:.4g}"

        if any(few_carry(run, run["metric"][judged]) for run in pair.runs):
            return FEW_PATHS
        if (
            i := first_true((excess - self._z(1 - self.winner, len(judged)) * error > rounding) & within)
        ) is not None:
            return Finding(Verdict.REFUTED, told(i), closeness=closeness)
        if np.all((excess + self.settings.z_support * error < -rounding)[judged]):
            reason = told(worst) + (f", the nearest of {len(judged)} checkpoints" if len(judged) > 1 else "")
            return Finding(Verdict.SUPPORTED, reason, closeness=closeness)
        if (i := first_true((abs(excess) + error <= rounding) & within)) is not None:
            return undecided(f"{told(i)}: the same, up to rounding")
        return undecided(f"{told(worst)}, too near for this many paths", More.PATHS)

    def in_the_long_run(self) -> Work[Finding]:
        """From far runs where they can be had. Without sampling error, the real runs are tried first."""
        sampled = all(
            trial.noisy and not trial.linear and not trial.system.noise.tail for trial in self.trials
        )
        if sampled and (found := (yield from self._far())):
            return found
        finding = yield from self._direct()
        if (
            not sampled
            and finding.verdict is Verdict.INCONCLUSIVE
            and not any(run.overflowed for run in self.pair.runs)
        ):
            return (yield from self._far()) or finding
        return finding

    def _far(self) -> Work[Finding | None]:
        if not (sides := (yield from endings(self.trials))):
            return None
        lower = lower_by_rate(sides, self.settings.margin, z_for(self.settings.refuting_level(2)))
        if lower is not None:
            self.endings, self.checklists, self.since = sides, [side.checklist for side in sides], 1
            return self._decided(lower, f"{sides[0].told(self.label)}; under versus {sides[1].told('it')}")
        if not (pace := common_pace(sides)):
            return None
        trials = [trial.paced(pace, side.far.pool) for trial, side in zip(self.trials, sides, strict=True)]
        pair = Pair(*(trial.long_run(trials[0].horizon) for trial in trials))

        def find() -> Finding:
            if any(run.overflowed for run in pair.runs):
                return undecided("a far run overflowed")
            runs = zip(trials, pair.runs, sides, strict=True)
            return self._compared([Evidence(trial, run, known=side.known) for trial, run, side in runs])

        finding = yield from look(trials[0], pair, (trials[0].first_paths, SPAN * pace.lead_in), find, 3 / 4)
        self.endings, self.since = sides, 1
        return finding

    def _direct(self) -> Work[Finding]:
        self.pair = Pair(*(trial.long_run(self.horizon) for trial in self.trials))
        self.settlings, self.known = [], []
        for trial, run in zip(self.trials, self.pair.runs, strict=True):
            self.settlings.append((yield from settle(trial, run)))
            self.known.append({no_rare_fate.name: (yield from search_fates(trial))})
        falls = [settling.steps for settling in self.settlings if settling.collapsed]
        if falls:
            even = (
                np.linspace(1, min(falls), 32 if self.trials[0].system.horizon else 256).round().astype(int)
            )
            self.pair = Pair(*(t.run({}, np.union1d(even, grid(min(falls), 1)), Span()) for t in self.trials))
            return (yield from self._look(min(falls), self._find_in_fall, True))
        steps = max(s.first_look(trial)[1] for s, trial in zip(self.settlings, self.trials, strict=True))
        return (yield from self._look(min(steps, self.horizon), self._find_in_the_end, False))

    def _obstacle(self) -> Finding | None:
        blocked = ((i, settling.obstacle) for i, settling in enumerate(self.settlings) if settling.obstacle)
        return next((undecided(f"{'under versus, ' * i}{obstacle}") for i, obstacle in blocked), None)

    def _find_in_fall(self) -> Finding:
        """One side falls to its rounding floor. It wins if the other stays far above that."""
        runs, floor = self.pair.runs, max(settling.floor for settling in self.settlings)
        falls = [Collapse(run, floor) for run in runs]
        first = int(falls[1].end < falls[0].end)
        for side in (first, 1 - first):
            if self.settlings[side].collapsed and not self.settlings[1 - side].collapsed:
                first = side
        fall, other = falls[first], self.settlings[1 - first]
        if not fall.end or fall.wild or self.settlings[first].obstacle or not self.settlings[first].collapsed:
            return self._obstacle() or undecided("the fall to the rounding floor is too short or too wild")
        end, (mean, error) = min(fall.end, len(runs[0].n) - 1), runs[1 - first].mean_and_error()
        near = slice(max(0, end - 2), end + 3)
        if other.obstacle and other.floor == 0:
            return self._obstacle() or undecided(other.obstacle)
        if (mean - self._z(first) * error)[near].min() < 100 * floor:
            return undecided("both reach the rounding floor at about the same n; compare them with at")
        who = ("it", "versus")[first]
        reason = (
            f"{who} reaches its rounding floor by {self.trial.at(runs[0].n[end])}, where {self.label} is "
        )
        return self._decided(first, f"{reason}{mean[end]:.3g} for the other")

    def _find_in_the_end(self) -> Finding:
        runs = self.pair.runs
        self.since = max(1, self.pair.steps // 512)
        if obstacle := self._obstacle():
            return obstacle
        if not all(filled(run, last_edges(run)) for run in runs):
            return SPARSE
        if any(run.values[-1].mean() < 0 for run in runs):
            raise InputError(
                f"the long run needs a metric that is not negative, and {self.trials[0].name} is"
            )
        sides = zip(self.trials, runs, self.settlings, self.known, strict=True)
        return self._compared(
            [Evidence(trial, run, settling, known=known) for trial, run, settling, known in sides]
        )

    def _compared(self, sides: list[Evidence]) -> Finding:
        margin, sampled = self.settings.margin, any(side.run.sampled for side in sides)
        self.checklists = [Checklist.of(side) for side in sides]
        for i, checklist in enumerate(self.checklists):
            if doubt := checklist.doubt(about_falling_slowly=True):
                return undecided(("under versus, " if i else "") + doubt.reason, doubt.more)
        a, b = (Windows.last(side.run) for side in sides)
        logs = np.log(a.ratios.mean(1) / b.ratios.mean(1)) + a.shifts - b.shifts
        influence = a.ratios / a.ratios.mean(1, keepdims=True) - b.ratios / b.ratios.mean(1, keepdims=True)
        trend = Trend.of(logs, influence, a.log_n, margin).widened(a.roughness + b.roughness, a.log_n, margin)
        lead = Estimate.of(logs[2], influence[2])
        lead = dataclasses.replace(
            lead, error=lead.error + a.roughness[2] + b.roughness[2] + 1e-3 * (not sampled)
        )
        where = f"near {self.trial.at(a.until)}" if sides[0].settling else "in the last regime"
        told = f"{self.label} is {np.exp(lead.value):.3g} times that of versus {where}"
        told += f", and the ratio goes as {self.variable}^{trend.slope.value:.2f}"
        for lower, (ratio, level) in enumerate(((trend, lead), (-trend, -lead))):
            z = self._z(lower)
            stays_under = level.high(z) + AHEAD * max(ratio.slope.high(z), ratio.limit.value, 0) < 0
            if (-ratio).rises(margin, z) or (
                stays_under and ratio.stays_bounded(margin, z) and not ratio.creeps(margin, z)
            ):
                closeness = float(np.exp(np.clip((1 - 2 * self.winner) * trend.slope.value, -9, 9)))
                return self._doubt(lower, sides) or self._decided(lower, told, closeness)
        if abs(logs).max() + lead.error < 1e-9 + 1e-3 * (not sampled):
            return undecided("the two experiments give the same curve")
        more = More.STEPS if trend.bends(margin) or not sampled else More.PATHS
        return undecided(f"{told}, which leaves the order open", more)

    def _doubt(self, lower: int, sides: list[Evidence]) -> Finding | None:
        """The lower curve may yet flatten, or the upper one steepen."""
        own, upper = (exponent(sides[i].run, self.settings) for i in (lower, 1 - lower))
        slope = max(seen.estimate if seen else 0 for seen in (own, upper))
        for part in self.checklists[lower].parts:
            if part.trend.slope.low(2) > slope + self.settings.margin / 2:
                return undecided(f"the lower curve flattens in the end, because of {part.cause}")
        return self.checklists[lower].doubt() or may_steepen(
            sides[1 - lower], Asymptote(upper.estimate if upper else 0)
        )
