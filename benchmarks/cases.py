"""The benchmark's cases, each written twice: in the claim language, and by hand for the peers.

A peer holds x as an array (dimension, paths), in float64. Every case keeps a running sum of a metric.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

random = np.random.default_rng(0)


@dataclass(frozen=True)
class Scheme:
    """A method that takes several gradients in a step, or draws for itself."""

    keys: dict[str, Any]
    draws: int  # in a step: normals under Gaussian noise, and otherwise uniform on (-1, 1)
    step: Callable[..., Any]  # from (library, arrays, x, m, v, step, drawn) to the next x, m and v
    first: Callable[..., Any]  # from (arrays, x) to the first m and v


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    d: int
    loss: str
    gradient: Any  # of (library, x, arrays), and over data of the rows' features and targets too
    noise: str = "gaussian(1)"
    method: str = "msgd(0.9)"
    domain: str | None = None
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    scheme: "Scheme | None" = None

    @property
    def draws(self) -> int:
        return self.scheme.draws if self.scheme else self.batch or self.d

    @property
    def batch(self) -> int:
        return int(self.noise[10:-1]) if self.noise.startswith("minibatch") else 0

    @property
    def metric(self) -> str:
        """Over data the full gradient would take most of the time, so the metric is the squared norm of x."""
        return "norm(x)^2" if self.batch or self.scheme else "grad_sq"

    def keys(self) -> dict[str, Any]:
        let = {name: array for name, array in self.arrays.items() if name != "data"}
        keys = {
            "loss": self.loss,
            "noise": self.noise,
            "method": self.method,
            "domain": self.domain,
            "let": let,
        }
        keys |= {"start": [0.1] * self.d, "step": "0.02/sqrt(n)", "data": self.arrays.get("data")}
        return keys | (self.scheme.keys if self.scheme else {})


def quadratic(d: int, name: str = "quadratic", **keys: Any) -> Case:
    root = random.normal(size=(d, d))
    matrix = root @ root.T / d + np.eye(d)

    def gradient(xp: Any, x: Any, arrays: dict[str, Any]) -> Any:
        if d <= 3:  # written out, which XLA fuses
            return sum(arrays["H"][:, j : j + 1] * (x[j] - 1) for j in range(d))
        return arrays["H"] @ (x - 1)

    return Case(name, d, "dot(x - 1, H @ (x - 1))/2", gradient, arrays={"H": matrix}, **keys)


def least_squares(xp: Any, x: Any, arrays: Any, a: Any, b: Any) -> Any:
    return (a * ((a * x[:, None]).sum(0) - b)).mean(1)


def logistic(xp: Any, x: Any, arrays: Any, a: Any, b: Any) -> Any:
    return (a * (-b / (1 + xp.exp(b * (a * x[:, None]).sum(0))))).mean(1) + 0.1 * x


def poisson(xp: Any, x: Any, arrays: Any, a: Any, b: Any) -> Any:
    return (a * (xp.exp((a * x[:, None]).sum(0)) - b - 1)).mean(1)


def rosenbrock(xp: Any, x: Any, arrays: Any) -> Any:
    first, second = x[1] - x[0] ** 2, x[2] - x[1] ** 2
    return xp.stack(
        [-4 * x[0] * first + 2 * (x[0] - 1), 2 * first - 4 * x[1] * second + 2 * (x[1] - 1), 2 * second]
    )


def softmax(xp: Any, x: Any, arrays: Any) -> Any:
    weights = xp.exp(x)
    return weights / weights.sum(0) + x


def full_gradient(xp: Any, arrays: Any, x: Any) -> Any:
    a, b = arrays["columns"][:-1], arrays["columns"][-1][:, None]
    return a @ (-b / (1 + xp.exp(b * (a.T @ x)))) / len(b) + 0.1 * x


def svrg(xp: Any, arrays: Any, x: Any, w: Any, full: Any, step: Any, drawn: Any) -> Any:
    picked = arrays["columns"][:, xp.asarray(abs(drawn[:1]) * 255.9999, dtype=xp.int32)]
    g, old = (logistic(xp, point, arrays, picked[:-1], picked[-1]) for point in (x, w))
    renew = abs(drawn[1]) < 1 / 256
    return (
        x - step * (g - old + full),
        xp.where(renew, x, w),
        xp.where(renew, full_gradient(xp, arrays, x), full),
    )


def extragradient(xp: Any, arrays: Any, x: Any, m: Any, v: Any, step: Any, drawn: Any) -> Any:
    def game(point: Any) -> Any:
        return xp.stack([xp.tanh(point[0]) + point[1], point[1] / 2 - point[0]])

    return x - step * (game(x - step * (game(x) + drawn[:2])) + drawn[2:]), m, v


def temporal_difference(xp: Any, arrays: Any, x: Any, s: Any, v: Any, step: Any, drawn: Any) -> Any:
    then = xp.where(abs(drawn) < 0.1, 1 - s, s)
    return x + step * (1 + s) * ((1 - s) + 0.5 * (1 + then) * x - (1 + s) * x), then, v


def rows(d: int) -> dict[str, np.ndarray]:
    return {"data": np.column_stack([random.normal(size=(256, d)), random.choice([-1.0, 1.0], 256)])}


LOGISTIC = "log(1 + exp(-b*dot(a, x))) + 0.05*norm(x)^2"
FLAT = "sum(where(abs(x) <= 1, x^4/4, 3*x^2/2 - 2*abs(x) + 3/4))"
CASES = [
    *(quadratic(d) for d in (1, 3, 8, 16, 32)),
    quadratic(8, "quadratic, Adam", method="adam"),
    Case("one well", 1, "x^2 + 3*sin(x)^2", lambda xp, x, _: 2 * x + 3 * xp.sin(2 * x)),
    Case(
        "many wells, uniform",
        8,
        "sum(x^2/10 + sin(x)^2)",
        lambda xp, x, _: x / 5 + xp.sin(2 * x),
        "uniform(2)",
    ),
    Case(
        "robust, Student t",
        3,
        "sum(x^2/(1 + x^2))",
        lambda xp, x, _: 2 * x / (1 + x**2) ** 2,
        "student_t(6, 1)",
    ),
    Case(
        "flat, Pareto",
        1,
        FLAT,
        lambda xp, x, _: xp.where(abs(x) <= 1, x**3, 3 * x - 2 * xp.sign(x)),
        "pareto(6, 1)",
    ),
    Case(
        "l1 on a ball, Rademacher",
        16,
        "sum(abs(x - 0.2))",
        lambda xp, x, _: xp.sign(x - 0.2),
        "rademacher(1)",
        "sgd",
        "ball(0.75)",
    ),
    Case(
        "l2 on a box, spikes",
        3,
        "norm(x - 1)^2/2",
        lambda xp, x, _: x - 1,
        "spikes(0.1, 3)",
        "sgd",
        "box(-0.5, 0.5)",
    ),
    Case(
        "least squares, batch 1",
        16,
        "(dot(a, x) - b)^2/2",
        least_squares,
        "minibatch(1)",
        "sgd",
        arrays=rows(16),
    ),
    Case(
        "logistic, batch 4",
        8,
        LOGISTIC,
        logistic,
        "minibatch(4)",
        arrays=rows(8),
    ),
    Case("Rosenbrock", 3, "(x2 - x1^2)^2 + (x1 - 1)^2 + (x3 - x2^2)^2 + (x2 - 1)^2", rosenbrock),
    Case("log-sum-exp", 8, "log(sum(exp(x))) + norm(x)^2/2", softmax),
    Case("power 1.3", 3, "sum(abs(x)^1.3)", lambda xp, x, _: 1.3 * xp.sign(x) * abs(x) ** 0.3),
    Case("tanh", 32, "sum(x*tanh(x))", lambda xp, x, _: (t := xp.tanh(x)) + x * (1 - t * t)),
]
# The kernels were not tuned on these.
UNTUNED = [
    Case(
        "Huber",
        16,
        "sum(where(abs(x) < 0.05, x^2/2, 0.05*abs(x) - 0.00125))",
        lambda xp, x, _: x.clip(-0.05, 0.05),
    ),
    Case("Cauchy", 3, "log(1 + norm(x - 1)^2)", lambda xp, x, _: 2 * (x - 1) / (1 + ((x - 1) ** 2).sum(0))),
    Case("ring", 32, "(norm(x) - 1)^2/2", lambda xp, x, _: x - x / xp.sqrt((x * x).sum(0))),
    Case(
        "Poisson, batch 16",
        8,
        "exp(dot(a, x)) - (b + 1)*dot(a, x)",
        poisson,
        "minibatch(16)",
        "sgd",
        arrays=rows(8),
    ),
]
GAME = {"loss": None, "field": ["tanh(x1) + x2", "x2/2 - x1"]}
CHAIN = {
    "state": {"s": "0"},
    "update": [
        "then = where(coin(0.1) > 0, 1 - s, s)",
        "x = x + step*(1 + s)*((1 - s) + 0.5*(1 + then)*x - (1 + s)*x)",
        "s = then",
    ],
}
SCHEMES = [
    Case(
        "loopless SVRG",
        8,
        LOGISTIC,
        logistic,
        "minibatch(1)",
        "lsvrg(1/256)",
        arrays=rows(8),
        scheme=Scheme({}, 2, svrg, lambda arrays, x: (x, full_gradient(np, arrays, x))),
    ),
    Case(
        "extragradient",
        2,
        "",
        None,
        method="extragradient",
        scheme=Scheme(GAME, 4, extragradient, lambda _, x: (0.0, 0.0)),
    ),
    Case(
        "TD(0)",
        1,
        "",
        None,
        "none",
        scheme=Scheme(
            {"loss": None, "method": None, "rule": CHAIN}, 1, temporal_difference, lambda _, x: (0 * x, 0.0)
        ),
    ),
]
