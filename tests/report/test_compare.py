import dataclasses

import pytest

from harness import Experiment, check
from harness.report import baseline, document
from harness.report.compare import Gate

BASE = Experiment(loss="x^2/2", step="1/sqrt(n)")


@pytest.fixture(scope="module")
def measure(seed):
    def result(own_seed, claim="E[gap] = O(n^-0.3)", precise=True, engine="cpu", **keys):
        return check(claim, BASE.updated(keys), seed=10 * seed + own_seed, engine=engine, precise=precise)

    return result


@pytest.fixture(scope="module")
def gate(measure):
    return Gate([measure(0)])


@pytest.mark.parametrize(
    ("keys", "change"),
    [
        ({}, "unchanged"),
        ({"engine": "exact"}, "unchanged"),  # which goes on for twenty more octaves
        ({"claim": "E[gap] = O(1)"}, "unchanged"),
        ({"noise": "gaussian(sqrt(1.15))"}, "regression"),
        ({"noise": "gaussian((n/256)^0.025)"}, "regression"),  # the same level, and a slope 0.05 flatter
        ({"noise": "gaussian(0.9)"}, "improvement"),
        ({"claim": "E[gap] = O(1/n)"}, "regression"),
    ],
)
def test_changes(gate, measure, keys, change):
    found = gate.one("claim", measure(1, **keys))
    assert found.change == change, found.reason
    assert bool(found.differences) == bool(keys.keys() - {"engine"})


def test_a_weak_comparison_says_so_and_more_paths_mend_it(measure):
    changes = [
        Gate([measure(0, step="2/(n + 3)", precise=precise)]).one(
            "claim", measure(1, step="2/(n + 3)", precise=precise)
        )
        for precise in (False, True)
    ]
    assert [found.change for found in changes] == ["too weak", "unchanged"]


def test_new_and_missing_checks_are_listed(gate, measure):
    found = gate.all([dataclasses.replace(measure(0), id="other")])
    assert [(one.key, one.change) for one in found] == [("claim", "missing"), ("other", "new")]


def test_an_update_changes_only_what_changed(tmp_path, measure):
    path = tmp_path / "baseline.json"

    def updated(**results):
        gate = Gate(document.load(path).results if path.exists() else [])
        baseline.update(path, gate, [dataclasses.replace(r, id=name) for name, r in results.items()], {})
        return path.read_text()

    first = updated(a=measure(0), b=measure(1))
    assert updated(b=measure(2)) == first
    changed = updated(b=measure(2, noise="gaussian(2)"))
    assert changed != first
    assert changed.partition('"id": "b"')[0] == first.partition('"id": "b"')[0]
