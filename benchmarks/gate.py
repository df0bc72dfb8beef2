"""The regression gate's false alarms and power, end to end on fresh seeds.

    python benchmarks/gate.py [--runs 1000]

The slower rate keeps the level, so only the exponent can show it.
The slower geometric rate has nine tenths of the logarithm of the factor.
"""

import argparse
import itertools
import math
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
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
    "constant up 15%": ("sqrt(1.15)", 0),
    "exponent up 0.05": ("(n/{middle})^0.025", 0.05),
}
FALLS = "E[gap] = O(0.99^n)"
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


def geometric(problem: int) -> str:
    factor, step, keys = GEOMETRIC[problem]
    gate = Gate([measured(FALLS, {**keys, "step": step})])
    step = brentq(lambda h, goal: math.log(factor(h)) - goal, 0, step, 0.9 * math.log(factor(step)))
    return gate.one("claim", measured(FALLS, {**keys, "step": step}, gate.reached("claim"))).change


def unchanged() -> Iterator[str]:
    """The eight problems in turn. Each run that passes is the baseline of that problem's next."""
    checks = [(f"E[grad_sq] = O(n^{exponent})", keys) for exponent, keys in PROBLEMS]
    checks += [(FALLS, {**keys, "step": step}) for _, step, keys in GEOMETRIC]
    gates = [Gate([measured(*check)]) for check in checks]
    for i, check in itertools.cycle(enumerate(checks)):
        new = measured(*check, gates[i].reached("claim"))
        change = gates[i].one("claim", new).change
        if new.as_expected and gates[i].baseline["claim"].as_expected:
            yield change
        else:  # such a check fails with no baseline too
            yield f"{change}, as a check was not supported"
        gates[i] = Gate([new]) if new.as_expected else gates[i]


def tally(name: str, changes: Iterable[str]) -> None:
    counts: Counter[str] = Counter()
    for change in changes:
        counts[str(change)] += 1
        print(f"\r{name}: {dict(counts)}", end="", flush=True)
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=1000, help="with no change; a tenth as many of each change"
    )
    runs = parser.parse_args().runs
    tally("no change", itertools.islice(unchanged(), runs))
    tally("geometric rate 10% slower", (geometric(i % 4) for i in range(runs // 10)))
    for change in CHANGES:
        tally(change, (power(i % 4, change) for i in range(runs // 10)))
