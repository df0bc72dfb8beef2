"""The verdicts' error rates, measured end to end on generated problems with fresh seeds.

    python benchmarks/calibration.py [--engine cpu] [--runs 5000] [--plot docs/power.svg] [KIND ...]

Each true rate and bound is exactly tight. Beside the rates stands the usual check: a least-squares line
through the last six octaves of the same mean curve, which refutes when its 99.9% lower limit is above the
claim.
"""

import argparse
import secrets
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy import stats

from ratecheck import Experiment, Result, check

# kind: its share of the true claims, and the errors that its false claims have
KINDS = {
    "rate": (0.35, (0.03, 0.06, 0.08, 0.1, 0.15)),
    "geometric rate": (0.1, (0.1,)),
    "rate in T": (0.05, (0.1,)),
    "quantile rate": (0.05, (0.1,)),
    "bound": (0.15, (0.1,)),
    "quantile bound": (0.05, (0.1,)),
    "comparison": (0.05, (1,)),
    "almost sure": (0.1, (1,)),
    "recurrence": (0.05, (1,)),
    "hitting time": (0.05, (1,)),
}
LAWS = ("gaussian({})", "uniform(sqrt(3)*{})", "rademacher({})", "student_t(8, sqrt(3/4)*{})")


def problem(kind: str, error: float, random: np.random.Generator) -> tuple[str, dict, float | None]:
    """A claim that is off by `error`, its experiment, and the exponent that it claims, if any."""
    sigma, center = random.uniform(0.5, 2), float(random.choice([-3, -1, 2]))
    keys = {"start": center + random.uniform(0.5, 1), "minimizer": center, "loss": "(x - c)^2/2"}
    keys |= {"noise": random.choice(LAWS).format(sigma), "let": {"c": center, "h": random.uniform(0.1, 0.4)}}
    q = random.choice([0.5, 0.9, 0.99])
    if kind in ("rate", "rate in T", "quantile rate", "comparison", "almost sure"):  # squares follow the step
        p, alpha = random.uniform(0.3, 0.7), random.choice([0, 0.5])
        keys["loss"] += random.choice(["", " + h*sin(x - c)^2", " + h*log(1 + (x - c)^2)"])
        gain = (1 - alpha) * random.uniform(1, 2) * 0.15 * 32**p
        keys |= {"method": f"msgd({alpha})", "step": f"min({1 - alpha}, {gain}/n^{p})"}
        if kind == "rate":
            return f"E[grad_sq] = O(n^-{p + error})", keys, -p - error
        if kind == "rate in T":
            return f"E[grad_sq] = O(T^-{p + error})", {**keys, "step": keys["step"].replace("/n", "/T")}, None
        if kind == "quantile rate":
            return f"Q[grad_sq, {q}] = O(n^-{p + error})", keys, None
        if kind == "comparison":  # with steps that are a tenth longer
            longer = {"step": f"1.1*{keys['step']}"}
            return f"E[grad_sq] {'>' if error else '<'} versus", {**keys, "versus": longer}, None
        return "grad_norm -> 0 a.s.", {**keys, "step": gain / 32**p} if error else keys, None
    if kind == "geometric rate":  # each step multiplies the mean square by the same factor
        step = random.uniform(0.01, 0.05)
        keys |= {"loss": "x^2/2", "minimizer": 0, "start": 1, "step": step}
        keys["noise"] = f"gaussian({sigma / 2}*abs(x))"
        return f"E[dist_sq] = O({((1 - step) ** 2 + (step * sigma / 2) ** 2) ** (1 + error)}^n)", keys, None
    if kind == "bound":  # the iterate is a running mean, so this is the mean square itself, at every n
        bound = f"({(keys['start'] - center) ** 2} + {sigma**2}*(n - 1))/n^2/{1 + error}"
        return f"E[dist_sq] <= {bound}", {**keys, "step": "1/(n + 1)", "from_": 2, "to": 256}, None
    if kind == "quantile bound":  # and from the minimiser, with normal noise, that mean is normal
        bound = f"{sigma**2 * stats.chi2.ppf(q, 1) / (1 + error)}*(n - 1)/n^2"
        keys |= {"start": center, "noise": f"gaussian({sigma})", "step": "1/(n + 1)", "from_": 2, "to": 256}
        return f"Q[dist_sq, {q}] <= {bound}", keys, None
    if kind == "recurrence":  # with noise of size sigma, the distance stays over sigma*(2*step - 1)
        step = random.uniform(0.6, 0.9)
        level = (sigma * (2 * step - 1)) ** 2 * (0.9 if error else 1.1)
        return f"dist_sq <= {level} i.o.", {**keys, "noise": f"rademacher({sigma})", "step": step}, None
    # The iterate is a random walk over n, which first changes sign after n steps with chance n^-1/2.
    keys |= {"step": "1/(n + 1)", "noise": f"gaussian({sigma})"}
    return f"P(tau(x - c < 0) >= n) = O(n^-{0.5 + 0.1 * error})", keys, None


def naive_refutes(result: Result, claimed: float) -> bool:
    n, mean = np.array(result.curve.n), np.array(result.curve.mean)
    line = stats.linregress(np.log(n[n >= n[-1] / 64]), np.log(mean[n >= n[-1] / 64]))
    return line.slope - stats.norm.isf(1e-3) * line.stderr > claimed


def one(task: tuple[str, float, int, str, int]) -> tuple[str, bool | None, float]:
    kind, error, seed, engine, budget = task
    claim, keys, claimed = problem(kind, error, np.random.default_rng(seed))
    began = time.perf_counter()
    result = check(claim, Experiment(**keys), seed=seed, engine=engine, threads=1, budget=budget)
    return result.verdict, claimed and naive_refutes(result, claimed), time.perf_counter() - began


def share(count: int, runs: int) -> str:
    interval = stats.binomtest(int(count), runs).proportion_ci()
    return f"{count / runs:.1%} ({interval.low:.1%} to {interval.high:.1%})"


def plot(found: dict, path: str) -> None:
    import matplotlib.pyplot as plt

    errors = [0, *KINDS["rate"][1]]
    figure, axes = plt.subplots(figsize=(6, 3.2), layout="constrained")
    for label, style, counted in (
        ("refuted", "o-", lambda verdict, _: verdict == "refuted"),
        ("supported", "s-", lambda verdict, _: verdict == "supported"),
        ("refuted by a log-log fit", "^:", lambda _, naive: naive),
    ):
        axes.plot(
            errors,
            [np.mean([counted(*row[:2]) for row in found["rate", e]]) for e in errors],
            style,
            label=label,
        )
    axes.axvspan(0, 0.05, color="0.93", label="not judged")
    axes.set(xlabel="error in the claimed exponent", ylabel="share of runs")
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--engine", default="auto")
    parser.add_argument(
        "--runs", type=int, default=5000, help="of true claims; each false kind gets a fiftieth"
    )
    parser.add_argument("--seed", type=int, default=secrets.randbits(40), help="default: a fresh one")
    parser.add_argument("--plot", help="save the power curve here")
    parser.add_argument("--budget", type=int, default=2**28, help="path-steps for each check")
    parser.add_argument("kinds", nargs="*", default=KINDS, help="run only these kinds of claim")
    args = parser.parse_args()
    rows = [(kind, 0) for kind, (part, _) in KINDS.items() for _ in range(round(part * args.runs))]
    rows += [(kind, error) for kind, (_, errors) in KINDS.items() for error in errors] * (args.runs // 50)
    rows, found = [row for row in rows if row[0] in args.kinds], defaultdict(list)
    with ProcessPoolExecutor() as pool:
        tasks = [(*row, args.seed + i, args.engine, args.budget) for i, row in enumerate(rows)]
        for row, outcome in zip(rows, pool.map(one, tasks, chunksize=8), strict=True):
            found[row].append(outcome)
    print(f"Engine {args.engine}, seed {args.seed}; intervals are 95%.\n")
    print("| Claim | Runs | Refuted | Supported | Decided | Refuted by a fit | Median time |")
    print("| --- |" + " ---: |" * 6)
    found["all true claims", 0] = [
        outcome for (_, error), runs in found.items() if not error for outcome in runs
    ]
    for (kind, error), runs in sorted(found.items(), key=lambda item: item[0][1] > 0):
        verdicts, naive, seconds = zip(*runs, strict=True)
        refuted, supported = verdicts.count("refuted"), verdicts.count("supported")
        name = kind + {0: "", 1: ", false"}.get(error, f", off by {error}")
        fit = share(sum(naive), len(runs)) if kind == "rate" else ""
        cells = [name, len(runs), share(refuted, len(runs)), share(supported, len(runs))]
        print(
            "|",
            " | ".join(map(str, [*cells, f"{(refuted + supported) / len(runs):.1%}", fit])),
            f"| {np.median(seconds):.2f} s |",
        )
    if args.plot:
        plot(found, args.plot)


if __name__ == "__main__":
    main()
