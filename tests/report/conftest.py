import dataclasses

import pytest

from harness import Experiment, check, sweep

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
