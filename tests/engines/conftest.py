import numpy as np
import pytest

from kernels import KINDS
from ratecheck import Experiment
from ratecheck.engines.choice import simulator
from ratecheck.engines.lowering import Tally, lower
from ratecheck.engines.starting import first_job
from ratecheck.expr.graph import N, apply, where
from ratecheck.expr.ops import Op
from ratecheck.model.build import read_system
from ratecheck.model.metrics import metric_of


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
        job = first_job(program, seed + 2**63, np.arange(paths), checkpoints[-1], np.array(checkpoints))
        return simulator(engine, program.kernel, **options).advance([job])[0]

    return run
