"""Random everyday claims whose truth follows from the theory of stochastic approximation.

A problem has up to 6 dimensions, a start 1 to 30 from its minimiser, noise from 0.01 to 3, and a step
constant over two decades. With steps that end as n^-p, p < 1, squared distances end as n^-p at a regular
minimum and as n^-2p at a sharp one, and as 1/n for the average (Polyak and Juditsky, 1992). With steps c/n
they end as n^-min(1, 2cλ), where λ is the least curvature (Chung, 1954).
"""

from dataclasses import dataclass, field

import numpy as np

LAWS = ("gaussian({})", "gaussian({})", "uniform(sqrt(3)*{})", "student_t(8, sqrt(3/4)*{})")
# Each with how much it enlarges a steady gradient.
LINEAR = {"sgd": 1, "msgd(0.9)": 10, "nesterov(0.5)": 2, "shb(0.9)": 1, "sgd_h(0.5)": 2, "torch_sgd(0.8)": 5}
LINEAR |= {"iterate_averaging(0.2)": 1}
ADAPTIVE = ("adam", "amsgrad", "adamw(weight_decay=0)", "adam_eps_hat", "rmsprop", "adagrad", "adagrad")
OWN = ("sign(g)", "g/max(1, norm(g))", "g/(norm(g) + 1e-12)")
# Terms in u = x - center, with curvature 1 at 0 and at most 1.5 elsewhere, and one minimum.
SHAPES = ("U^2/2", "U^2/2", "sqrt(1 + U^2) - 1", "U^2/4 + sin(U)^2/4", "U^2/4 + log(1 + U^2)/4")


@dataclass
class Problem:
    keys: dict
    least: float | None  # curvature at the minimiser; None at a sharp one
    most: float
    degrees: dict = field(default_factory=lambda: {"gap": 2, "dist_sq": 2, "grad_sq": 2, "grad_norm": 1})


def _problem(random: np.random.Generator) -> Problem:
    d, kind = (
        int(random.choice([1, 1, 2, 3, 6])),
        random.choice(["smooth"] * 5 + ["data"] * 2 + ["kink", "wall"]),
    )
    center, direction = np.round(random.uniform(-3, 3, d), 1), random.normal(size=d)
    offset = 30 ** random.random() * direction / np.linalg.norm(direction)
    sigma = float(f"{0.01 * 300 ** random.random():.2g}")
    noise = random.choice(LAWS).format(sigma)
    keys = {
        "start": np.round(center + offset, 2).tolist(),
        "noise": noise,
        "let": {"center": center.tolist()},
    }
    if kind == "data":
        return _over_data(random, d, keys["start"], center)
    keys["minimizer"] = center.tolist()
    if kind == "kink":
        keys["loss"] = random.choice(["sum(abs(U))", "sum(abs(U) + U^2/2)"]).replace("U", "(x - center)")
        return Problem(keys, None, 1, {"gap": 1, "dist_sq": 2})
    if kind == "wall":  # every coordinate is pressed on its lower bound, and the noise lifts it off
        keys |= {"loss": f"sum((x - center + {sigma / 2})^2)/2", "domain": "box(center, center + 40)"}
        return Problem(
            keys | {"start": np.round(center + abs(offset), 2).tolist()}, None, 1, {"gap": 1, "dist_sq": 2}
        )
    curvatures = np.round(10 ** random.uniform(-1, 0.5, d), 2)
    keys["let"]["h"] = curvatures.tolist()
    keys["loss"] = f"sum(h*({random.choice(SHAPES)}))".replace("U", "(x - center)")
    if random.random() < 0.25:
        keys["domain"] = random.choice(["box(-40, 40)", "ball(50)"])
    return Problem(keys, curvatures.min(), 1.5 * curvatures.max())


def _over_data(random: np.random.Generator, d: int, start: list, center: np.ndarray) -> Problem:
    features = np.round(random.normal(size=(4 * d + 8, d)), 2)
    targets = np.round(
        features @ center + 0.01 * 300 ** random.random() * random.normal(size=len(features)), 3
    )
    keys = {"start": start, "noise": f"minibatch({random.choice([1, 4])})", "loss": "least_squares"}
    most = float((features**2).sum(1).max())
    if random.random() < 0.5:
        keys["data"] = np.column_stack([features, targets]).tolist()
        return Problem(keys, np.linalg.eigvalsh(features.T @ features / len(features))[0], most)
    keys["data"] = np.column_stack([features, np.where(targets > 0, 1, -1)]).tolist()
    return Problem(keys | {"loss": "log(1 + exp(-b*dot(a, x))) + 0.05*norm(x)^2"}, np.nan, most / 4 + 0.1)


def _method(random: np.random.Generator, problem: Problem) -> tuple[dict, float | None]:
    """With its gain, if it is linear. Skewed rows would bias the others, so those get added noise."""
    kind = "linear" if "data" in problem.keys else random.choice(["linear", "linear", "adaptive", "own"])
    if kind == "linear":
        name = str(random.choice(list(LINEAR)))
        return {"method": name}, LINEAR[name]
    if kind == "adaptive":
        return {"method": str(random.choice(ADAPTIVE))}, None
    return {"rule": {"update": [f"x = x - step*{random.choice(OWN)}"]}}, None


def _experiment(random: np.random.Generator) -> tuple[dict, Problem, float]:
    """With the power of n at which distances end."""
    while True:
        problem = _problem(random)
        method, gain = _method(random, problem)
        p, c = float(random.choice([0, 0.3, 0.5, 0.5, 0.6, 0.75, 0.9, 1, 1])), 0.02 * 100 ** random.random()
        average = bool(problem.least) and 0.5 <= p < 0.9 and random.random() < 0.35
        if method.get("method") == "adagrad":
            p, step = 0.5, f"{c:.2g}"
        elif p == 0:
            step = f"{min(c / 4, 0.2 / problem.most / (gain or 1)):.2g}"
        else:
            c = float(f"{c:.2g}")
            shift = int((c * problem.most * gain) ** (1 / p)) if gain else 0  # no step is unstable
            step = f"{c}/(n + {shift})^{p}"
        power = p if problem.least is None else 0.5 if average else p / 2
        if p == 1 and problem.least is not None:
            if not gain or np.isnan(problem.least) or abs(2 * c * gain * problem.least - 1) < 0.15:
                continue
            power = min(0.5, c * gain * problem.least)
        return (
            problem.keys | method | {"step": step, "iterate": "average" if average else "last"},
            problem,
            power,
        )


def everyday(random: np.random.Generator, true: bool) -> tuple[str, dict, float | None]:
    """A claim that is true or false, its experiment, and the exponent that an upper bound claims.

    A true rate is exactly tight, and a false one is off by 0.1 to 0.3.
    """
    while True:
        keys, problem, power = _experiment(random)
        metric = str(random.choice(list(problem.degrees)))
        slope, error = -power * problem.degrees[metric], 0 if true else random.choice([0.1, 0.2, 0.3])
        kind = random.choice(["O"] * 4 + ["Theta", "Theta", "Omega", "quantile", "almost sure", "versus"])
        if kind == "almost sure" and slope < -0.25:
            return f"{'' if true else f'n^{error - slope:.3f}*'}{metric} -> 0 a.s.", keys, None
        if kind == "versus" and power == 0.5 / (2 if problem.least else 1) and keys["iterate"] == "last":
            rival = {"step": f"{keys['step']}*{random.choice(['2/3', 'n^-0.2'])}"}
            return f"E[{metric}] {'>' if true else '<'} versus", keys | {"versus": rival}, None
        if kind in ("O", "Theta", "Omega") or (kind == "quantile" and "domain" not in keys):
            claimed = slope + (error if kind == "Omega" else -error)
            statistic, order = (f"Q[{metric}, 0.9]", "O") if kind == "quantile" else (f"E[{metric}]", kind)
            return f"{statistic} = {order}(n^({claimed:.4f}))", keys, claimed if kind == "O" else None
