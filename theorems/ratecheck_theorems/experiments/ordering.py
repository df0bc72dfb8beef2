"""The paper's claim that n^-0.5 trains fastest, then n^-0.7, then 1/n, as a paired sign test over seeds."""

import itertools
from typing import Any

import numpy as np
from scipy.stats import binom

from ratecheck import Curve, Result, Verdict
from ratecheck_theorems.experiments.training import METHOD, SCHEDULES, Study

ALPHA = 1e-3  # so ten seeds are the fewest that can decide
LEARNT = 0.95  # a run whose loss is over this part of a constant guess's has learnt nothing


def _unlikely(successes: int, seeds: int, tests: int = 1) -> bool:
    return bool(binom.sf(successes - 1, seeds, 0.5) <= ALPHA / tests)


def judge(final: np.ndarray, guess: float) -> tuple[Verdict, str]:
    """From the final training losses (schedule, seed), and the loss of the best constant guess."""
    final, seeds = np.nan_to_num(final, nan=np.inf, posinf=np.inf), final.shape[1]
    failed = (final > LEARNT * guess).sum(1)
    medians = ", ".join(f"{median:.3g}" for median in np.sort(final)[:, seeds // 2])
    told = f"median training losses are {medians} for {', '.join(SCHEDULES)}"
    if any(_unlikely(count, seeds, 5) for count in failed):
        counts = ", ".join(map(str, failed))
        return (
            Verdict.REFUTED,
            f"{counts} of {seeds} seeds diverge or learn nothing under {', '.join(SCHEDULES)}",
        )
    wins, losses = (
        [int(np.sum(a < b)) for a, b in itertools.pairwise(rows)] for rows in (final, final[::-1])
    )
    told = f"each schedule beats the next in {' and '.join(map(str, wins))} of {seeds} seeds; {told}"
    if any(_unlikely(count, seeds, 5) for count in losses):
        return Verdict.REFUTED, told
    if all(_unlikely(count, seeds) for count in wins):
        return Verdict.SUPPORTED, told
    return Verdict.INCONCLUSIVE, f"{told}; more --seeds may settle it"


def _median(values: np.ndarray) -> Curve:
    """Over seeds, with the order statistics that hold it 95 times in 100. Diverged runs count."""
    ordered, seeds = np.sort(np.nan_to_num(values, nan=1e300, posinf=1e300)), values.shape[1]
    rank = max(int(binom.ppf(0.025, seeds, 0.5)) - 1, 0)
    median = ordered[:, seeds // 2]
    high = np.where(median < 1e300, ordered[:, -1 - rank], np.inf)
    return Curve.of(np.arange(1, len(values) + 1), median, ordered[:, rank], high)


def result(
    study: Study, history: np.ndarray, guess: float, scale: float, about: dict[str, Any], **fields: Any
) -> Result:
    verdict, reason = judge(history[:, -1, 0], guess)
    curves = {
        f"{figure}: {schedule}": _median(history[i, :, j])
        for j, figure in enumerate(study.figures)
        for i, schedule in enumerate(SCHEDULES)
    }
    epochs, seeds = history.shape[1], history.shape[-1]
    for schedule, losses in (
        zip(SCHEDULES, history[:, :, 0], strict=True) if verdict is Verdict.REFUTED else ()
    ):
        share = np.mean(~(losses <= LEARNT * guess), axis=1)
        curves[f"share of seeds that have learnt nothing: {schedule}"] = Curve.of(
            np.arange(1, epochs + 1), share, share, share
        )
    return Result(
        kind="experiment",
        label=f"the training loss is least under {', then '.join(SCHEDULES)}",
        verdict=verdict,
        reason=reason,
        variable="epoch",
        n_range=(1, epochs),
        curve=next(iter(curves.values())),
        others=curves,
        engine="torch",
        paths=seeds,
        steps=round(epochs * len(study.train[0]) / study.batch),
        experiment={**about, "method": METHOD, "scale": scale, "noise": f"reshuffle({study.batch})"},
        **fields,
    )
