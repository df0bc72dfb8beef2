"""The regression gate's false alarms and power, end to end on fresh seeds.

    python benchmarks/gate.py [--runs 1000]

Each comparison has a baseline of its own. The slower rate keeps the level, so only the exponent can show it.
"""

import argparse
import secrets
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from ratecheck import Experiment, Result, check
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


def compare(task: tuple[int, str]) -> str:
    power, keys = PROBLEMS[task[0]]

    def result(scale: str, more: float, middle: float = 1, until: int | None = None) -> Result:
        experiment = Experiment(**keys, noise=f"gaussian({scale.format(middle=middle)})")
        settings = {"engine": "cpu", "threads": 1, "precise": True, "compare_at": until}
        return check(f"E[grad_sq] = O(n^{power + more})", experiment, seed=secrets.randbits(63), **settings)

    gate = Gate([result("1", 0)])
    last = gate.reached("claim")
    return gate.one("claim", result(*CHANGES[task[1]], last / 2**4.5, last)).change


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    with ProcessPoolExecutor() as pool:
        for change in CHANGES:
            tasks = [(i % len(PROBLEMS), change) for i in range(runs if change == "none" else runs // 10)]
            print(f"{change}: {dict(Counter(map(str, pool.map(compare, tasks, chunksize=10))))}", flush=True)
