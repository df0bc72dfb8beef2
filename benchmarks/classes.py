"""Searches of a class of functions beside PEPit's worst cases, on PEPit's own examples with tight bounds.

    python benchmarks/classes.py

For each, it checks the bound at PEPit's value, and at 0.95 times it. L, G and R are 1, and mu is 0.1.
"""

import contextlib
import importlib
import io
import math
import time

from ratecheck import Experiment, check

MU = 0.1
THETA = "(1 + sqrt(1 + {}*theta^2))/2"
SILVER = "1 + (1 + sqrt(2))^(log2(gcd(n, 1024)) - 1)"
RHO = 1 - math.sqrt(MU)


def rule(state: dict[str, str], *update: str, query: str = "x") -> dict:
    return {"rule": {"state": state, "query": query, "update": list(update)}}


SMOOTH, STRONG = {"loss": "smooth_convex"}, {"loss": "smooth_strongly_convex"}
# PEPit's module and function, its arguments, and the metric and the keys that say the same.
EXAMPLES = {
    "gradient descent, step 1/L": (
        "gradient_descent",
        {"L": 1, "gamma": 1, "n": 10},
        "gap",
        SMOOTH | {"step": 1},
    ),
    "gradient descent, step 1.9/L": (
        "gradient_descent",
        {"L": 1, "gamma": 1.9, "n": 10},
        "gap",
        SMOOTH | {"step": 1.9},
    ),
    "gradient descent, strongly convex": (
        "..tutorials.gradient_descent_contraction",
        {"L": 1, "mu": MU, "gamma": 1, "n": 10},
        "dist_sq",
        STRONG | {"step": 1},
    ),
    "silver steps": (
        "gradient_descent_silver_stepsize_convex",
        {"L": 1, "n": 7},
        "gap",
        SMOOTH | {"step": SILVER},
    ),
    "accelerated gradient": (
        "accelerated_gradient_convex_simplified",
        {"mu": 0, "L": 1, "n": 10},
        "gap",
        SMOOTH | rule({"y": "x"}, "new = y - g", "y = new + (n - 1)/(n + 2)*(new - x)", "x = new", query="y"),
    ),
    "fast gradient": (
        "accelerated_gradient_convex",
        {"mu": 0, "L": 1, "n": 8},
        "gap",
        SMOOTH
        | rule(
            {"y": "x", "theta": "1"},
            "new = y - g",
            f"then = {THETA.format(4)}",
            "y = new + (theta - 1)/then*(new - x)",
            "x = new",
            "theta = then",
            query="y",
        ),
    ),
    "optimised gradient": (
        "optimized_gradient",
        {"L": 1, "n": 8},
        "gap",
        SMOOTH
        | rule(
            {"y": "x", "theta": "1"},
            "new = x - g",
            f"then = where(n < 8, {THETA.format(4)}, {THETA.format(8)})",
            "x = new + (theta - 1)/then*(new - y) + theta/then*(new - x)",
            "y = new",
            "theta = then",
        ),
    ),
    "triple momentum": (
        "triple_momentum",
        {"mu": MU, "L": 1, "n": 5},
        "gap",
        STRONG
        | rule(
            {"z": "x", "before": "x"},
            f"new = z + {RHO**2 / (2 - RHO)}*(z - before) - {1 + RHO}*g",
            "before = z",
            "z = new",
            f"x = z + {RHO**2 / (1 - RHO**2)}*(z - before)",
            query=f"z + {RHO**2 / ((1 + RHO) * (2 - RHO))}*(z - before)",
        ),
    ),
    "information-theoretic exact method": (
        "information_theoretic_exact_method:information_theoretic",
        {"mu": MU, "L": 1, "n": 5},
        "norm(z)^2",
        STRONG
        | rule(
            {"z": "x", "A": "0"},
            "B = ((1 + mu)*A + 2*(1 + sqrt((1 + A)*(1 + mu*A))))/(1 - mu)^2",
            "beta = A/((1 - mu)*B)",
            "delta = ((1 - mu)^2*B - (1 + mu)*A)/(2*(1 + mu + mu*A))",
            "y = (1 - beta)*z + beta*x",
            "d = g_at(y)",
            "x = y - d",
            "z = (1 - mu*delta)*z + mu*delta*y - delta*d",
            "A = B",
        ),
    ),
    "subgradient method, best iterate": (
        "subgradient_method",
        {"M": 1, "n": 8, "gamma": 1 / 3},
        "best(gap)",
        {"loss": "lipschitz_convex", "step": "1/3"},
    ),
}


def worst_case(module: str, arguments: dict) -> float:
    module, _, name = module.partition(":")
    package = "PEPit.examples.unconstrained_convex_minimization"
    examples = importlib.import_module(module if module[0] == "." else f".{module}", package)
    with contextlib.redirect_stdout(io.StringIO()):
        return getattr(examples, f"wc_{name or module.rpartition('.')[2]}")(
            **arguments, solver="CLARABEL", verbose=-1
        )[0]


def row(name: str, metric: str, keys: dict, steps: int, worst: float) -> None:
    let = {"R": 1} | ({"G": 1} if "lipschitz" in keys["loss"] else {"L": 1})
    let |= {"mu": MU} if "strongly" in keys["loss"] else {}
    experiment, began = Experiment(**keys, let=let, noise="none", at=steps + 1), time.perf_counter()
    tight = check(f"E[{metric}] <= {worst * (1 + 1e-5)}", experiment)  # the solver has five digits
    seconds, less = time.perf_counter() - began, check(f"E[{metric}] <= {0.95 * worst}", experiment)
    cells = (
        name,
        f"{steps:,}",
        f"{worst:.4g}",
        f"{tight.closeness:.1%}",
        tight.verdict,
        less.verdict,
        f"{seconds:.1f} s",
    )
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    print("| Method | Steps | Worst case | Reached | At that bound | At 0.95 times it | Time |")
    print("| --- | ---: | ---: | ---: | --- | --- | ---: |")
    for name, (module, arguments, metric, keys) in EXAMPLES.items():
        row(name, metric, keys, arguments["n"], worst_case(module, arguments))
    row("gradient descent, step 1/L", "gap", SMOOTH | {"step": 1}, 1000, 1 / 4002)
