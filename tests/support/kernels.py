"""Experiments whose kernels have, among them, every operation that an engine prints."""

import numpy as np

FEW_ROWS = np.random.default_rng(0).normal(size=(7, 4))
BOWL = {"loss": "(x1 - 1)^2/2 + (x2 + 2)^2 + x3^2 + x1*x3/2", "minimizer": [8 / 7, -2, -2 / 7]}
# Every rule, noise law, projection, function, data loss and iterate, in 1, 2, 3 and 5 dimensions.
KINDS = {
    "sgd": {"loss": "x^2 + 3*sin(x)^2"},
    "msgd": {**BOWL, "method": "msgd(0.9)", "noise": "uniform(2)", "iterate": "average"},
    "shb": {"loss": "cos(x1)*x2 + x2^4", "method": "shb(1 - n^-0.5)", "noise": "rademacher(1)"},
    "nesterov": {"loss": "x*tanh(x)", "method": "nesterov(0.5)", "noise": "pareto(3, 1)"},
    "averaging": {
        "loss": "max(abs(x - 0.3))",
        "start": [0.1, -0.4, 0.5],
        "method": "iterate_averaging(1/(n + 1))",
        "domain": "ball(1)",
    },
    "torch_sgd": {
        **BOWL,
        "method": "torch_sgd(0.9, 0.1, True, 0.01)",
        "noise": "student_t(4, 1)",
        "domain": "box(-3, 1.2)",
    },
    "adam": {
        "loss": "sum(abs(x)^1.3 + exp(-x))",
        "start": [1, 2, 3, 4, 5],
        "method": "adam",
        "noise": "gaussian(1 + abs(x))",
    },
    "adamw": {
        "loss": "log(1 + x^2) + where(x > 0, sqrt(1 + x), 1)",
        "method": "adamw",
        "noise": "spikes(1/n, sqrt(n))",
    },
    "least squares": {"loss": "(dot(a, x) - b)^2/2", "data": FEW_ROWS, "noise": "minibatch(3)"},
    "logistic": {"loss": "log(1 + exp(-b*dot(a, x)))", "data": FEW_ROWS, "noise": "gaussian(0.1)"},
    "reshuffled": {
        "loss": "least_squares",
        "data": FEW_ROWS,
        "noise": "reshuffle(1)",
        "method": "rmsprop(momentum=0.5)",
    },
    "prefix": {
        "loss": "max(prefix(x*index)) - min(x)",
        "start": [0.5, -1, 2],
        "method": "adagrad",
        "iterate": "weighted(n)",
    },
    "matrix": {
        "loss": "norm(M @ x - 1)^2",
        "start": [1, 2, 3, 4, 5, 6, 7],
        "let": {"M": np.vstack([FEW_ROWS.T, FEW_ROWS.T[1:3] ** 2]) / 4},
        "noise": "none",
    },
    "rare full pass": {"loss": "log(1 + exp(-b*dot(a, x)))", "data": FEW_ROWS, "method": "lsvrg(0.05)"},
    "fresh samples": {
        "field": "(dot(a, x) - b)*a + sin(x)",
        "data": FEW_ROWS,
        "noise": "minibatch(2) + student_t(5, 0.1*(1 + abs(x)))",
        "method": "extragradient",
        "domain": "simplex",
        "start": "uniform(index)",
    },
    "draws": {
        "loss": "least_squares",
        "data": FEW_ROWS,
        "noise": "shuffle_once(2)",
        "regularizer": "l1(0.1)",
        "rule": {
            "state": {"s": "normal()", "m": "0*x"},
            "update": [
                "m = where(mod(n, 5) == 1, grad_at(x), m)",
                "s = where(coin(0.9) > 0, s/2, loss_at(x)/9 + uniform())",
                "x = prox(x - step*(g + m + s*rademacher(x) + normal(x)))",
            ],
        },
    },
    "cyclic": {"loss": "least_squares", "data": FEW_ROWS, "noise": "cyclic(5)", "regularizer": "l2(0.1)"},
    "own rule": {
        **BOWL,
        "step": "0.3/sqrt(1 + g_sq_sum)",
        "rule": {
            "state": {"z": "x"},
            "query": "0.1*z + 0.9*x",
            "update": ["z = z - step*g/gamma(1 + min(norm(g), 3))", "x = x + (z - x)/(n + 1)"],
        },
    },
}
random = np.random.default_rng(0)
ROWS, WIDE, TALL = (
    random.normal(size=(11, 8)),
    random.normal(size=(2, 7)) / 3,
    random.normal(size=(13, 7)) / 3,
)
START = np.linspace(-1, 1.3, 7).tolist()
# Vectors and minibatches that are too long to write out.
LONG = {
    "minibatch": {"loss": "log(1 + exp(-b*dot(a, x)))", "data": ROWS, "noise": "minibatch(9)"},
    "short rows": {"loss": "(dot(a, x) - b)^4/9", "data": ROWS[:, :3], "noise": "minibatch(6)"},
    "even rows": {"loss": "(dot(a, x) - b)^2/norm(a)^2", "data": ROWS[:, :7], "noise": "minibatch(2)"},
    "reshuffle": {"loss": "least_squares", "data": ROWS, "noise": "reshuffle(5)", "method": "adam"},
    "both means": {
        "loss": "(dot(a, x) - b)^2/2",
        "data": ROWS,
        "noise": "minibatch(5)",
        "step": "0.1*min(1, sampled_loss/g_sq)",
    },
    "matrix on rows": {"loss": "norm(U @ (a*x))^2/9 + dot(U @ a, U @ x)", "data": ROWS, "let": {"U": TALL}},
    "named": {"loss": "x1*x7 + sin(x3)^2 + norm(x)^2*x2^2", "start": START, "domain": "ball(2.1)"},
    "wide and tall": {"loss": "norm(W @ x)^2 + max(U @ x)", "start": START, "let": {"W": WIDE, "U": TALL}},
    "prefix": {"loss": "max(prefix(x*index)) - min(x)", "start": START, "iterate": "average"},
    "heavy tails": {"loss": "sum(tanh(x)^2)", "start": START, "noise": "student_t(4, 1 + abs(x)/n)"},
    "swaps": {
        "loss": "norm(x)^2",
        "start": START,
        "rule": {
            "state": {"old": "x", "s": "1", "t": "2"},
            "update": ["y = old", "old = x", "r = s", "s = t", "t = r + sum(y)/99", "x = y - step*r*g"],
        },
    },
}
