"""The regression gate's false alarms and power, end to end on fresh seeds.

    python benchmarks/gate.py [--runs 1000]

Each comparison has a baseline of its own. The slower rate keeps the level, so only the exponent can show it.
"""

import argparse
import secrets
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from harness import Experiment, check
from harness.report.compare import Gate

PROBLEMS = (
    {"loss": "x^2/2", "step": "1/sqrt(n)"},
    {"loss": "x^2/2", "step": "2/(n + 3)"},
    {"loss": "x^2/2 + sin(x)^2/4", "step": "0.5/n^0.6", "method": "msgd(0.5)"},
    {"loss": "(x1 - 1)^2 + log(1 + exp(x2)) + x2^2", "step": "0.2"},
)
CHANGES = {"none": "1", "constant up 15%": "sqrt(1.15)", "exponent up 0.05": "(n/middle)^0.025"}


def compare(task: tuple[int, str]) -> str:
    def result(scale: str, middle: float = 1, **settings: object) -> object:
        experiment = Experiment(**PROBLEMS[task[0]], noise=f"gaussian({scale})", let={"middle": middle})
        seed = secrets.randbits(63)
        return check(
            "E[grad_sq] = O(n^0.2)", experiment, seed=seed, engine="cpu", threads=1, precise=True, **settings
        )

    gate = Gate([result("1")])
    last = gate.reached("claim")
    return gate.one("claim", result(CHANGES[task[1]], last / 2**4.5, compare_at=last)).change


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    with ProcessPoolExecutor() as pool:
        for change in CHANGES:
            tasks = [(i % len(PROBLEMS), change) for i in range(runs if change == "none" else runs // 10)]
            print(f"{change}: {dict(Counter(map(str, pool.map(compare, tasks, chunksize=10))))}", flush=True)
