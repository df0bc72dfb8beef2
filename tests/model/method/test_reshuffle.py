import itertools

import numpy as np
import pytest
from scipy.stats import chisquare

from ratecheck import Experiment, Paths
from ratecheck.expr import graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.model.method import reshuffle


def visits(rows, size, steps, paths, seed, noise="reshuffle"):
    """How often each step takes each row: (step, path, row). Row i's gradient is the i-th unit vector."""
    data = np.column_stack([np.eye(rows), np.zeros(rows)])
    experiment = Experiment(loss="-dot(a, x)", data=data, noise=f"{noise}({size})", step=size)
    run, seen = Paths(experiment, np.zeros((paths, rows)), seed=seed, engine="cpu"), [np.zeros((paths, rows))]
    for _ in range(steps):
        run.advance(1)
        seen.append(run.x.round())
    return np.diff(seen, axis=0)


@pytest.mark.parametrize(("rows", "size"), [(1, 1), (6, 2), (7, 3), (5, 5)])
def test_each_epoch_takes_each_row_once(rows, size, seed):
    taken = visits(rows, size, 2 * rows, 100, seed).cumsum(0)
    assert np.ptp(taken, axis=2).max() <= 1
    assert np.all(taken[-1] == 2 * size)


@pytest.mark.parametrize(("noise", "uniform"), [("reshuffle", True), ("minibatch", False)])
def test_all_orders_of_two_epochs_are_equally_likely(noise, uniform, seed):
    order = visits(4, 1, 8, 60_000, seed, noise).argmax(2).T
    counts = np.bincount(order @ 4 ** np.arange(8), minlength=4**8)
    orders = [a + b for a, b in itertools.product(itertools.permutations(range(4)), repeat=2)]
    found = counts[np.array(orders) @ 4 ** np.arange(8)]
    assert (found.sum() == 60_000 and chisquare(found).pvalue > 1e-6) == uniform


def rows_of_an_epoch(rows, paths, seed):
    """(path, position). Only the rows' formula is evaluated, since so many rows make a large run."""
    keys = np.floor(np.random.default_rng(seed).random((paths, reshuffle.WORDS)) * 2**26) / 2**26
    key = graph.var(reshuffle.KEY, reshuffle.WORDS)
    return evaluate([reshuffle.reshuffled(rows, rows, key)[0]], {key: keys, graph.N: 1})[0]


@pytest.mark.parametrize("rows", [1024, 1031, 10_000, 10_007])
def test_an_epoch_of_many_rows_takes_each_once(rows, seed):
    assert np.all(np.sort(rows_of_an_epoch(rows, 20, seed)) == np.arange(rows))


@pytest.mark.parametrize("rows", [1024, 1031])
@pytest.mark.parametrize("period", [2, 32, 600])
@pytest.mark.parametrize("shuffled", [True, False])
def test_patterned_data_vary_within_an_epoch_as_under_a_uniform_order(rows, period, shuffled, seed):
    """The twin only rotates the rows. The limit is 5.5 standard errors."""
    order = rows_of_an_epoch(rows, 4000, seed).astype(int)
    order = order if shuffled else (order[:, :1] + np.arange(rows)) % rows
    values, taken = 1.0 * (np.arange(rows) % period < period // 2), np.array([8, 32, 100, rows // 2])
    variances = values[order].cumsum(1)[:, taken - 1].var(0)
    uniform = values.var() * taken * (rows - taken) / (rows - 1)
    assert np.all(abs(variances / uniform - 1) < 5.5 * np.sqrt(2 / 4000)) == shuffled
