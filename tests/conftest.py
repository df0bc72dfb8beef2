import dataclasses
import itertools
import os
from collections import defaultdict

import hypothesis
import pytest

from ratecheck import Experiment, check, sweep
from ratecheck.engines.gpu import device

pytest_plugins = ["pytester"]
os.environ.setdefault("OMP_NUM_THREADS", "1")  # with a worker on each core, torch's threads only wait
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--test-seed", type=int, default=0, help="rerun the statistical tests on a fresh seed")
    parser.addoption("--all-cases", action="store_true", help="run every case of the tests marked one_in")


def pytest_collection_modifyitems(config, items):
    """The long lists of cases are taken in turns, by the seed. A case that is named always runs."""
    if config.option.all_cases or config.option.keyword or any("::" in arg for arg in config.args):
        return
    turns = defaultdict(itertools.count)
    left_out = {
        item
        for item in items
        if (mark := item.get_closest_marker("one_in"))
        and (_shuffled(next(turns[item.function]), mark.args[0]) + config.option.test_seed) % mark.args[0]
    }
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def _shuffled(place, turns):
    """Shifted after each round, so that true and false claims, and engines, all come up."""
    return 1 + place + place // turns


@pytest.fixture(scope="session")
def seed(request):
    return request.config.option.test_seed


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            device.place()
        except device.GpuError as error:
            pytest.skip(error.cause)


@pytest.fixture(params=["interpreter", pytest.param("device", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", str(int(request.param == "interpreter")))
    from ratecheck.engines.gpu import launch

    return launch


@pytest.fixture(scope="session", autouse=True)
def own_cache(request, tmp_path_factory):
    """The tests leave the user's kernel cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "RATECHECK_CACHE", os.environ.get("RATECHECK_CACHE", str(tmp_path_factory.mktemp("cache")))
        )
        yield


HOSTILE = '<img src=x onerror="console.error(1)">$x^2$ | *a* </script>'


@pytest.fixture(scope="session")
def results():
    """One of each kind."""
    square = Experiment(loss="x^2/2", step="1/sqrt(n)")
    found = {
        "rate": check("E[gap] = O(1/sqrt(n))", square),
        "bound": check("Q[gap, 0.9] <= 3/sqrt(n)", square.updated({"to": 200})),
        "paths": check("grad_norm -> 0 a.s.", square),
        "hitting": check("P(tau(gap < 0.1) >= n) = O(1/n)", square),
        "versus": check("E[gap] < versus", square.updated({"versus": {"step": 0.5}})),
        "same": check("x == versus", square.updated({"versus": {"method": "msgd(0)"}, "to": 50})),
        "relation": check("cumsum(1/n) <= 1 + log(n)", Experiment()),
        "overflow": check("E[gap] = O(1)", square.updated({"step": 1e200})),
        "map": sweep(
            "E[gap] = O(n^-p)", square.updated({"step": "c/n^p", "vary": {"c": [0.2, 2], "p": [0.5, 1]}})
        ),
        HOSTILE: check("E[gap] = O(1/n)", square.updated({"step": "c/n", "vary": {"c": "0.2..1"}})),
    }
    return [dataclasses.replace(result, id=name) for name, result in found.items()]
