"""The verdicts' error rates, measured end to end on generated problems with fresh seeds.

    python benchmarks/calibration.py [--engine cpu] [--runs 5000] [--plot docs/power.svg] [KIND ...]

Each true rate and bound is exactly tight. The everyday claims are those of everyday.py; the other kinds are
on one-dimensional problems. Beside the rates stand the usual checks: statsmodels' line through the last six
octaves of a mean curve of 512 paths to n = 65,536, which refutes when its 99.9% lower limit is above the
claim.
"""

import argparse
import secrets
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import statsmodels.api as sm
from everyday import everyday
from scipy import stats

from ratecheck import Experiment, check, run

# kind: its share of the true claims, and the errors that its false claims have
KINDS = {
    "everyday": (0.1, (1,) * 5),
    "rate": (0.2, (0.03, 0.06, 0.08, 0.1, 0.15)),
    "geometric rate": (0.05, (0.1,)),
    "rate in T": (0.05, (0.1,)),
    "quantile rate": (0.05, (0.1,)),
    "bound": (0.1, (0.1,)),
    "quantile bound": (0.05, (0.1,)),
    "comparison": (0.05, (1,)),
    "almost sure": (0.05, (1,)),
    "almost sure rate": (0.03, (0.1,)),
    "lower bound": (0.07, (0.1,)),
    "limit": (0.03, (0.1,)),
    "limit law": (0.02, (0.15,)),
    "scaling law": (0.03, (0.1,)),
    "level in a parameter": (0.01, (0.15,)),
    "steps in a parameter": (0.01, (0.15,)),
    "recurrence": (0.05, (1,)),
    "hitting time": (0.05, (1,)),
}
LAWS = ("gaussian({})", "uniform(sqrt(3)*{})", "rademacher({})", "student_t(8, sqrt(3/4)*{})")


IN_THE_LIMIT = (
    "almost sure rate",
    "limit",
    "limit law",
    "scaling law",
    "level in a parameter",
    "steps in a parameter",
)


def in_the_limit(
    kind: str, error: float, keys: dict, sigma: float, random: np.random.Generator
) -> tuple[str, dict]:
    """On a loss that is no quadratic. Under steps c/n, n times the variance tends to c²σ²/(2cH - 1)."""
    bump, gain, side = random.uniform(0.1, 0.4), random.uniform(1.2, 2), random.choice([-1, 1])
    curvature = 1 + 2 * bump
    keys = keys | {"loss": f"(x - c)^2/2 + {bump}*sin(x - c)^2", "step": f"{gain / curvature}/(n + 1)"}
    variance = (gain / curvature * sigma) ** 2 / (2 * gain - 1)
    if kind == "limit":
        return f"E[n*dist_sq] -> {variance * (1 + side * error)}", keys
    if kind == "limit law":
        return f"sqrt(n)*(x1 - c) -> normal(0, {variance**0.5 * (1 + side * error)})", keys
    if kind == "almost sure rate":  # the true one has 0.1 to spare, since at 1/n log factors decide
        return f"dist_sq = o(n^-{1 + error if error else 0.9}) a.s.", keys
    if kind == "scaling law":
        return f"E[dist_sq] = Theta(n^-{1 + side * error})", keys | {"from_": 300, "to": 10_000}
    if kind == "level in a parameter":
        return f"limit(E[gap]) = Theta(h^{1 + side * error}) as h -> 0", keys | {"step": "h"}
    return f"steps_to(E[gap] < eps) = Theta(eps^-{1 + side * error}) as eps -> 0", keys


def problem(kind: str, error: float, random: np.random.Generator) -> tuple[str, dict, float | None]:
    """A claim that is off by `error`, its experiment, and the exponent that it claims, if any."""
    if kind == "everyday":
        return everyday(random, true=not error)
    sigma, center = random.uniform(0.5, 2), float(random.choice([-3, -1, 2]))
    keys = {"start": center + random.uniform(0.5, 1), "minimizer": center, "loss": "(x - c)^2/2"}
    keys |= {"noise": random.choice(LAWS).format(sigma), "let": {"c": center}}
    q = random.choice([0.5, 0.9, 0.99])
    if kind in IN_THE_LIMIT:
        return *in_the_limit(kind, error, keys, sigma, random), None
    if kind in ("rate", "rate in T", "quantile rate", "comparison", "almost sure"):  # squares follow the step
        p, alpha = random.uniform(0.3, 0.7), random.choice([0, 0.5])
        keys["loss"] += random.choice(["", " + h*sin(x - c)^2", " + h*log(1 + (x - c)^2)"]).replace(
            "h", f"{random.uniform(0.1, 0.4)}"
        )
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
        keys |= {"loss": "x^2/2", "minimizer": 0, "start": 1, "step": step, "let": {}}
        keys["noise"] = f"gaussian({sigma / 2}*abs(x))"
        return f"E[dist_sq] = O({((1 - step) ** 2 + (step * sigma / 2) ** 2) ** (1 + error)}^n)", keys, None
    if kind in (
        "bound",
        "lower bound",
    ):  # the iterate is a running mean, so this is the mean square itself, at every n
        bound = f"({(keys['start'] - center) ** 2} + {sigma**2}*(n - 1))/n^2"
        said = f"<= {bound}/{1 + error}" if kind == "bound" else f">= {bound}*{1 + error}"
        return f"E[dist_sq] {said}", {**keys, "step": "1/(n + 1)", "from_": 2, "to": 256}, None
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


def fits_refute(claim: str, experiment: Experiment, claimed: float, seed: int) -> tuple[bool, bool]:
    """With ordinary errors, and with Newey and West's, which allow for correlated points."""
    curve = run(claim, experiment, paths=512, steps=2**16, seed=seed, threads=1).curve
    n, mean = np.array(curve.n), np.maximum(curve.mean, 1e-300)
    model = sm.OLS(np.log(mean[n >= n[-1] / 64]), sm.add_constant(np.log(n[n >= n[-1] / 64])))
    fits = model.fit(), model.fit(cov_type="HAC", cov_kwds={"maxlags": 8})
    return tuple(fit.conf_int(alpha=2e-3)[1, 0] > claimed for fit in fits)


def one(task: tuple[str, float, int, str, int]) -> tuple[str, tuple[bool, bool] | None, float]:
    kind, error, seed, engine, budget = task
    claim, keys, claimed = problem(kind, error, np.random.default_rng(seed))
    began, experiment = time.perf_counter(), Experiment(**keys)
    budget = None if kind == "everyday" else budget
    result = check(claim, experiment, seed=seed, engine=engine, threads=1, budget=budget)
    seconds = time.perf_counter() - began
    if result.verdict == ("supported" if error else "refuted"):
        print(f"{result.verdict}: {kind}, off by {error}, seed {seed}: {result.reason}", flush=True)
    return result.verdict, None if claimed is None else fits_refute(claim, experiment, claimed, seed), seconds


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
        ("refuted by a log-log fit", "^:", lambda _, fits: fits[0]),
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
    parser.add_argument(
        "--budget", type=int, default=2**28, help="path-steps for each check; everyday ones get the default"
    )
    parser.add_argument("kinds", nargs="*", default=KINDS, help="run only these kinds of claim")
    args = parser.parse_args()
    rows = [(kind, 0) for kind, (part, _) in KINDS.items() for _ in range(round(part * args.runs))]
    rows += [(kind, error) for kind, (_, errors) in KINDS.items() for error in errors] * (args.runs // 50)
    rows, found = [row for row in rows if row[0] in args.kinds], defaultdict(list)
    with ProcessPoolExecutor() as pool:
        tasks = [(*row, args.seed + i, args.engine, args.budget) for i, row in enumerate(rows)]
        for row, outcome in zip(rows, pool.map(one, tasks, chunksize=2), strict=True):
            found[row].append(outcome)
    print(f"Engine {args.engine}, seed {args.seed}; intervals are 95%.\n")
    print("| Claim | Runs | Refuted | Supported | Decided | Refuted by OLS | by HAC | Median time |")
    print("| --- |" + " ---: |" * 7)
    found["all true claims", 0] = [
        outcome for (_, error), runs in found.items() if not error for outcome in runs
    ]
    for (kind, error), runs in sorted(found.items(), key=lambda item: item[0][1] > 0):
        verdicts, fits, seconds = zip(*runs, strict=True)
        refuted, supported = verdicts.count("refuted"), verdicts.count("supported")
        name = kind + {0: "", 1: ", false"}.get(error, f", off by {error}")
        fits = [pair for pair in fits if pair is not None]
        by_fits = [f"{part:.1%}" for part in np.mean(fits, axis=0)] if fits else ["", ""]
        cells = [name, len(runs), share(refuted, len(runs)), share(supported, len(runs))]
        print(
            "|",
            " | ".join(map(str, [*cells, f"{(refuted + supported) / len(runs):.1%}", *by_fits])),
            f"| {np.median(seconds):.2f} s |",
        )
    if args.plot:
        plot(found, args.plot)


if __name__ == "__main__":
    main()
