"""Recurrence: m <= a i.o., that almost every path comes under a level infinitely often.

It is supported when every path visits in each of the last three octaves and the visits grow in number. A
metric that tends to 0 comes under any positive level.
"""

from dataclasses import dataclass

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.pathwise.almost_sure import AlmostSure, by_octave
from ratecheck.diagnostics.checklist import Checklist, real_run_checklist
from ratecheck.diagnostics.fates import search_fates
from ratecheck.diagnostics.overflow import overflow
from ratecheck.engines.lowering import Tally
from ratecheck.ensemble.looks import Finding, More, look, undecided
from ratecheck.ensemble.runs import Run, Work
from ratecheck.ensemble.settling import Settling, settle
from ratecheck.ensemble.trial import SHORTEST, Trial
from ratecheck.expr.graph import apply, param, where
from ratecheck.expr.ops import Op
from ratecheck.model.inputs.keys import read_number
from ratecheck.results.result import Result, Verdict, count
from ratecheck.stats.limits import Estimate, z_for


@dataclass(frozen=True)
class Recurrence(AboutRuns):
    level: str
    kind, pathwise = "recurrence", True

    def judge(self, trial: Trial) -> Work[Result]:
        level, metric = read_number("level", self.level, trial.system.let), trial.metric
        visits = Tally(0, lambda total: total + where(metric <= param("level", level), 1, 0))
        run = trial.run(
            {"visits": visits, "min": Tally(np.inf, lambda least: apply(Op.MIN, metric, least))}, traced=True
        )
        settling = yield from settle(trial, run)
        paths, steps = settling.first_look(trial)
        fate, checklist = (yield from search_fates(trial)), Checklist({})

        def find() -> Finding:
            nonlocal checklist
            if run.overflowed:
                return overflow(trial, run, Verdict.REFUTED)
            checklist = real_run_checklist(trial, run, settling, fate)
            found = checklist.doubt(about_falling_slowly=True) or _find(trial, run, settling, level)
            if fate.parts and found.verdict is Verdict.SUPPORTED:
                return undecided(f"{fate.says}, and they may never come under the level")
            return found

        finding = yield from look(trial, run, (paths, max(steps, SHORTEST)), find, share=1 / 2)
        if finding.verdict is Verdict.INCONCLUSIVE and level > 0 and not run.overflowed:
            converges = yield from AlmostSure(self.metric).by_the_mean(trial)
            if converges and converges.verdict is Verdict.SUPPORTED:
                return converges
        details = {"closeness": finding.closeness, "conditions": checklist.report()}
        return run.result(
            finding.verdict, finding.reason, run.steps // 512, np.full(len(run.n), level), **details
        )


def _find(trial: Trial, run: Run, settling: Settling, level: float) -> Finding:
    if settling.obstacle:
        return undecided(settling.obstacle)
    visits, nearest = by_octave(run, "visits", np.add), by_octave(run, "min", np.minimum).min(1)
    totals, settings, name = visits.sum(1), trial.settings, trial.name
    # A window is eight times as long as the one before it, so visits that go on must grow in number.
    growth = totals[2] - 2 * totals[1]
    if visits[2].min() > 0 and Estimate.of(growth.mean(), growth).low(settings.z_support) > 0:
        share = totals[2].mean() / (run.steps - run.steps // 8)
        reason = f"every path has {name} <= {level:.3g} in each late octave, at {share:.1%} of the steps"
        return Finding(
            Verdict.SUPPORTED,
            reason,
            closeness=float(max(nearest[2].max(), 0) / level) if level > 0 else None,
        )
    absent = totals[1:].sum(0) == 0
    if absent.sum() < (10 if run.sampled else 1):
        return undecided("the visits are too rare to tell whether they go on", More.STEPS)
    if trial.system.noise.unbounded and not trial.system.steps_vanish:
        return undecided("some paths make no visit, but unbounded noise may bring rare ones", More.STEPS)
    # With eight times the steps, a path's nearest approach must have come hardly any nearer.
    _, before, after = nearest[:, absent] - level
    nearer = np.log(before / after)
    if Estimate.of(nearer.mean(), nearer).high(z_for(settings.refuting_level())) >= settings.margin:
        return undecided("some paths make no visit, but they still come nearer", More.STEPS)
    who = f"{count(absent.sum())} of {count(run.paths)} paths keep" if run.sampled else "the run keeps"
    return Finding(
        Verdict.REFUTED,
        f"from n = {count(run.steps // 64)} on, {who} {name} at {after.min() + level:.3g} or more",
    )
