"""Recurrence: m <= a i.o., that almost every path comes under a level infinitely often."""

from dataclasses import dataclass

import numpy as np

from harness.claims.almost_sure import by_octave
from harness.claims.overflow import overflow_result
from harness.claims.result import Result, Verdict, count
from harness.claims.runs import Run, Work
from harness.claims.settings import LOOKS
from harness.claims.settling import settle
from harness.claims.trial import Trial
from harness.engines.lowering import Tally
from harness.model.graph import apply, param, where
from harness.stats.limits import Estimate, z_for


@dataclass(frozen=True)
class Recurrence:
    metric: str
    level: str
    expectation = False

    def judge(self, trial: Trial) -> Work[Result]:
        level, metric = trial.system.number("level", self.level), trial.metric
        visits = Tally(0, lambda total: total + where(metric <= param("level", level), 1, 0))
        run = trial.run({"visits": visits, "min": Tally(np.inf, lambda least: apply("min", metric, least))})
        settling = yield from settle(trial, run)
        steps = max(4096, min(settling.steps, 1 << 17 if settling.obstacle else settling.steps))
        look: tuple[int, int] | None = (trial.first_paths, steps)
        for _ in range(LOOKS):
            assert look
            yield from run.grow(*look)
            if run.overflowed:
                return overflow_result(trial, run, refutes=True)
            verdict, reason = (
                (Verdict.INCONCLUSIVE, settling.obstacle) if settling.obstacle else _decide(trial, run, level)
            )
            look = None if settling.obstacle else trial.next_look(run, longer=True)
            if verdict is not Verdict.INCONCLUSIVE or not look:
                break
        nearest = by_octave(run, "min", np.minimum)[2].min(0).max()
        closeness = float(max(nearest, 0) / level) if level > 0 else None
        return run.result(verdict, reason, run.steps // 512, np.full(len(run.n), level), closeness=closeness)


def _decide(trial: Trial, run: Run, level: float) -> tuple[Verdict, str]:
    visits, since = by_octave(run, "visits", np.add), count(run.steps // 64)
    totals, settings = visits.sum(1), trial.settings
    # A window is eight times as long as the one before it, so visits that go on must grow in number.
    growth = totals[2] - 2 * totals[1]
    if visits[2].min() > 0 and Estimate.of(growth.mean(), growth).low(settings.z_support) > 0:
        share = totals[2].mean() / (run.steps - run.steps // 8)
        return (
            Verdict.SUPPORTED,
            f"every path has {trial.name} <= {level:.3g} in each of the last three octaves, at {share:.1%} of the steps",
        )
    absent = totals[1:].sum(0) == 0
    if absent.sum() < (10 if run.sampled else 1):
        return Verdict.INCONCLUSIVE, "the visits are too rare to tell whether they go on; raise --budget"
    system = trial.system
    if system.noise.unbounded and not system.steps_vanish:
        return (
            Verdict.INCONCLUSIVE,
            "some paths make no visit, but unbounded noise may bring rare ones; raise --budget",
        )
    # With eight times the steps, a path's nearest approach must have come hardly any nearer.
    _, before, after = by_octave(run, "min", np.minimum).min(1)[:, absent] - level
    nearer = np.log(before / after)
    if Estimate.of(nearer.mean(), nearer).high(z_for(settings.refuting_level())) < settings.margin:
        who = f"{count(absent.sum())} of {count(run.paths)} paths stay" if run.sampled else "the run stays"
        return (
            Verdict.REFUTED,
            f"from n = {since} on, {who} above {level:.3g}, with {trial.name} at least {after.min() + level:.3g}",
        )
    return Verdict.INCONCLUSIVE, "some paths make no visit, but they still come nearer; raise --budget"
