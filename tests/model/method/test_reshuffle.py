import itertools

import numpy as np
import pytest
from scipy.stats import chisquare

from ratecheck import Experiment, Paths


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
