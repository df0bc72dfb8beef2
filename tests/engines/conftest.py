import numpy as np
import pytest

from ratecheck import Experiment
from ratecheck.engines.choice import simulator
from ratecheck.engines.jobs import Job
from ratecheck.engines.lowering import Tally, lower
from ratecheck.expr.graph import N, apply, where
from ratecheck.expr.ops import Op
from ratecheck.model.build import read_system
from ratecheck.model.metrics import metric_of

ROWS = np.random.default_rng(0).normal(size=(7, 4))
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
    "least squares": {"loss": "(dot(a, x) - b)^2/2", "data": ROWS, "noise": "minibatch(3)"},
    "logistic": {"loss": "log(1 + exp(-b*dot(a, x)))", "data": ROWS, "noise": "gaussian(0.1)"},
    "reshuffled": {
        "loss": "least_squares",
        "data": ROWS,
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
        "let": {"M": np.vstack([ROWS.T, ROWS.T[1:3] ** 2]) / 4},
        "noise": "none",
    },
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


def watch_everything(keys):
    system = read_system(Experiment(**{"step": "0.1/sqrt(n)", **keys}))
    metric = metric_of(system, "grad_sq")
    return lower(
        system,
        {
            "metric": metric,
            "sum": Tally(0, lambda total: total + metric),
            "max": Tally(0, lambda top: apply(Op.MAX, metric, top)),
            "tau": Tally(1e9, lambda first: apply(Op.MIN, where(metric < 0.5, N, 1e9), first)),
        },
    )


@pytest.fixture(params=KINDS)
def program(request):
    return watch_everything(KINDS[request.param])


@pytest.fixture
def programs():
    return lambda name, **keys: watch_everything({**KINDS.get(name, {}), **keys})


@pytest.fixture
def simulate(seed):
    def run(program, engine="cpu", paths=37, checkpoints=(1, 2, 7, 12), **options):
        job = Job.fresh(program, seed + 2**63, np.arange(paths), checkpoints[-1], np.array(checkpoints))
        return simulator(engine, program.kernel, **options).advance([job])[0]

    return run
