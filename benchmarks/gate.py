"""The regression gate's false alarms and power, end to end on fresh seeds.

    python benchmarks/gate.py [--runs 1000]

Each comparison has a baseline of its own. The slower rate keeps the level, so only the exponent can show it.
The slower geometric rate has nine tenths of the logarithm of the factor.
"""

import argparse
import math
import secrets
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from scipy.optimize import brentq

from ratecheck import Experiment, Result
from ratecheck.checking.request import Request
from ratecheck.ensemble.settings import Settings
from ratecheck.regression.compare import Gate

# Each with the exponent of its mean square.
PROBLEMS = (
    (-0.5, {"loss": "x^2/2", "step": "1/sqrt(n)"}),
    (-1, {"loss": "x^2/2", "step": "2/(n + 3)"}),
    (-0.5, {"loss": "x^2/2 + sin(x)^2/4", "step": "0.6/sqrt(n)", "method": "msgd(0.2)"}),
    (0, {"loss": "(x1 - 1)^2 + log(1 + exp(x2)) + x2^2", "step": "0.2"}),
)
# The noise's scale, and what that adds to the exponent. The claim follows, so the verdict gives nothing away.
CHANGES = {
    "none": ("1", 0),
    "constant up 15%": ("sqrt(1.15)", 0),
    "exponent up 0.05": ("(n/{middle})^0.025", 0.05),
}
# Each with the mean square's factor as a function of the step, and a step. The noise is in proportion to x.
GEOMETRIC = (
    (lambda h: (1 - h) ** 2 + h**2 / 4, 0.2, {"loss": "x^2/2", "noise": "gaussian(0.5*abs(x))"}),
    (lambda h: (1 - h) ** 2 + h**2, 0.25, {"loss": "x^2/2", "noise": "gaussian(abs(x))"}),
    (lambda h: (1 - 1.5 * h) ** 2 + h**2, 0.1, {"loss": "x^2/2 + sin(x)^2/4", "noise": "gaussian(abs(x))"}),
    (lambda h: (1 - h) ** 2 + h**2, 0.1, {"loss": "x1^2/2 + x2^2", "noise": "gaussian(abs(x))"}),
)


def measured(claim: str, keys: dict[str, Any], until: int | None = None) -> Result:
    """As pytest does it."""
    settings = Settings(secrets.randbits(63), "cpu", threads=1, precise=True, compare_at=until)
    return Request(claim, Experiment(**keys), settings).run()


def power(problem: int, change: str) -> str:
    exponent, keys = PROBLEMS[problem]
    gate = Gate([measured(f"E[grad_sq] = O(n^{exponent})", {**keys, "noise": "gaussian(1)"})])
    last, (scale, more) = gate.reached("claim"), CHANGES[change]
    noise = f"gaussian({scale.format(middle=last / 2**4.5)})"
    new = measured(f"E[grad_sq] = O(n^{exponent + more})", {**keys, "noise": noise}, last)
    return gate.one("claim", new).change


def geometric(problem: int, change: str) -> str:
    (factor, step, keys), claim = GEOMETRIC[problem], "E[gap] = O(0.99^n)"
    gate = Gate([measured(claim, {**keys, "step": step})])
    if change != "none":
        step = brentq(lambda h, goal: math.log(factor(h)) - goal, 0, step, 0.9 * math.log(factor(step)))
    return gate.one("claim", measured(claim, {**keys, "step": step}, gate.reached("claim"))).change


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="with no change, half of each kind")
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    rows = [(geometric, "10% slower"), (geometric, "none"), *((power, change) for change in CHANGES)]
    with ProcessPoolExecutor(options.processes) as pool:
        for kind, change in rows:
            runs = options.runs // (2 if change == "none" else 10)
            found = pool.map(kind, [i % 4 for i in range(runs)], [change] * runs, chunksize=10)
            print(f"{kind.__name__}, {change}: {dict(Counter(map(str, found)))}", flush=True)
