"""What each variance reduction buys: the path-steps that a verdict takes with it and without.

python benchmarks/power.py
"""

import statistics
from unittest import mock

from ratecheck import Experiment
from ratecheck.checking.check import Check, run_checks
from ratecheck.claims import rate
from ratecheck.ensemble.settings import Settings

CASES = {
    "x^2 + 3*sin(x)^2, steps 1/(n + 7)": ("1/n", {"loss": "x^2 + 3*sin(x)^2", "step": "1/(n + 7)"}),
    "x^2/2 + x^4, momentum, steps n^-0.75": (
        "n^-0.75",
        {"loss": "x^2/2 + x^4", "method": "msgd(0.5)", "step": "0.2/n^0.75", "noise": "uniform(1)"},
    ),
    "x^2 + 3*sin(x)^2, steps n^-0.5": ("n^-0.5", {"loss": "x^2 + 3*sin(x)^2", "step": "0.2/sqrt(n)"}),
}


def cost(order: str, keys: dict, engine: str) -> str:
    """The median over five seeds, in millions."""
    checks = [
        Check(parse(f"E[gap] = Theta({order})"), Experiment(**keys), Settings(seed=seed, engine=engine))
        for seed in range(5)
    ]
    undecided = sum(result.verdict != "supported" for result in run_checks(checks))
    return (
        f"{statistics.median(check.trials[0].spent for check in checks) / 1e6:,.0f}"
        + f" ({undecided} undecided)" * bool(undecided)
    )


if __name__ == "__main__":
    print(
        "| Problem | Checkpoints only | Every step | And the control variate |\n| --- | ---: | ---: | ---: |"
    )
    for name, (order, keys) in CASES.items():
        with mock.patch.object(rate, "running_sum", return_value={}):
            plain = cost(order, keys, "cpu")
        print(f"| {name} | {plain} | {cost(order, keys, 'cpu')} | {cost(order, keys, 'auto')} |", flush=True)
