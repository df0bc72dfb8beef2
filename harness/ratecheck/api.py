"""The functions that Python programs call."""

import numbers
from concurrent.futures import Executor

from ratecheck.checking.request import Request
from ratecheck.ensemble.settings import ALPHA, MARGIN, Settings
from ratecheck.errors import InputError
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.results.result import Result


def check(
    claim: str | None,
    experiment: Experiment,
    *,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    executor: Executor | None = None,
    alpha: float = ALPHA,
    margin: float = MARGIN,
    budget: float | None = None,
    precise: bool = False,
) -> Result:
    """Judge a claim about an experiment: supported, refuted or inconclusive.

    With [vary] or a family it searches for a counterexample. With no claim, or only a metric, it measures the
    rate and suggests one. docs/api.md describes the settings. Bad input raises `InputError`.

    >>> check("E[gap] = O(1/n)", Experiment(loss="x^2/2", step="0.3/n")).verdict
    <Verdict.REFUTED: 'refuted'>
    """
    settings = Settings(seed, engine, threads, executor, alpha, margin, budget, precise)
    return Request(claim, experiment, settings).run()


def run(
    metric: str,
    experiment: Experiment,
    *,
    paths: int = 4096,
    steps: int = 4096,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    executor: Executor | None = None,
    alpha: float = ALPHA,
    margin: float = MARGIN,
    budget: float | None = None,
    precise: bool = False,
) -> Result:
    """Measure the mean of a metric, or of a claim's metric, up to n = steps. There is no verdict.

    `alpha` and `margin` set the width of the exponent's interval, and `budget` limits what `precise` adds.
    """
    if not all(isinstance(n, numbers.Real) and float(n).is_integer() for n in (paths, steps)):
        raise InputError("paths and steps must be whole numbers")
    if budget is not None and not precise:
        raise InputError("budget has no effect on run, whose size is paths times steps; remove it")
    settings = Settings(seed, engine, threads, executor, alpha, margin, budget, precise)
    return Request(metric, experiment, settings, size=(int(paths), int(steps))).run()


def sweep(
    claim: str | None,
    experiment: Experiment,
    *,
    points: int = 20,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    executor: Executor | None = None,
    alpha: float = ALPHA,
    margin: float = MARGIN,
    budget: float | None = None,
    precise: bool = False,
) -> Result:
    """Check the claim on a grid over the one or two names in `vary`. The result's `cells` are the map."""
    settings = Settings(seed, engine, threads, executor, alpha, margin, budget, precise)
    return Request(claim, experiment, settings, points=points).run()
