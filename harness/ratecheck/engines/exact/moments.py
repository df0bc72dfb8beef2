"""The `exact` engine: the recursion of the first two moments, with no sampling.

Early steps are taken one by one. Later, coefficients that change slowly are held fixed over blocks of at
most n/64 steps, and a block's map comes from repeated squaring. The difference from blocks four times
as long estimates the error of that.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ratecheck.engines.exact.linear import Linear
from ratecheck.expr.ops import Array

STEPWISE, BLOCKS = 1 << 12, 64
HORIZON = 1 << 36  # a step of 1/n still shows in 1 - step to five digits
VALUES_AT_ONCE = 1 << 21

# The maps M -> A M A' + Q, stacked. Without Q, A acts on a vector.
Maps = tuple[Array, Array | None]


@dataclass(frozen=True)
class Expectation:
    mean: Array  # at each checkpoint
    error: Array  # from the blocks
    rounding: Array  # a mean under this is zero for all that floats can tell
    contraction: Array  # over each whole octave
    bias: Array  # the metric of the mean state: the rest of the mean is due to the variance
    steady: Array  # that rest for paths that start at the minimiser, where no far start can swell it


def horizon(linear: Linear) -> int:
    """How far it can go in a second or so."""
    each = bool(linear.system.horizon)  # each T is then a run of its own
    if linear.smooth:
        return int(min(HORIZON >> 10 * each, linear.reach))
    return 1 << int(np.clip(np.log2(2e8 / _width(linear) ** 2.5) - 2 * each, 12, 20 - 2 * each))


def is_dear(linear: Linear) -> bool:
    """Whether it takes seconds."""
    return _width(linear) > 40


def _width(linear: Linear) -> int:
    return len(linear.pairs[0]) if linear.multiplicative else linear.size


def expect(linear: Linear, checkpoints: Array) -> Expectation:
    """The expected metric at the checkpoints, which start at 1 and include the powers of two."""
    with np.errstate(all="ignore"):
        early = checkpoints <= ((STEPWISE >> 4 * bool(linear.system.horizon)) if linear.smooth else np.inf)
        starts = np.array([linear.first, np.diag(np.eye(linear.size)[-1])][: 1 + linear.multiplicative])
        head = _walk(linear, checkpoints[early], starts, 0)
        late = checkpoints[early.sum() - 1 :]
        fine, coarse = (_walk(linear, late, head.last, blocks) for blocks in (BLOCKS, BLOCKS // 4))
        mean, size, bias, steady = np.concatenate([head.values, fine.values[1:]]).T
        # The difference can pass through 0 by chance, so each checkpoint takes the largest near it.
        apart = np.pad(np.nan_to_num(abs(coarse.values[:, 0] / fine.values[:, 0] - 1)), 16)
        apart = np.lib.stride_tricks.sliding_window_view(apart, 33).max(1)[1:]
        error = 2 * abs(mean) * np.concatenate([np.zeros(early.sum()), apart])
        error += 1e-15 * checkpoints * abs(mean)
        return Expectation(
            mean, error, 1e-12 * size + 1e-280, np.array(head.contraction + fine.contraction), bias, steady
        )


def expect_at_horizon(linear: Linear) -> Expectation:
    """The same at n = T alone."""
    horizon = linear.system.horizon
    assert horizon
    powers = 2 ** np.arange(horizon.bit_length())
    found = expect(linear, np.unique(np.r_[powers, horizon - powers[:-1], horizon]))
    return Expectation(
        found.mean[-1:],
        found.error[-1:],
        found.rounding[-1:],
        found.contraction,
        found.bias[-1:],
        found.steady[-1:],
    )


@dataclass(frozen=True)
class _Walk:
    values: Array  # (checkpoint, 4): the metric, the sum of its terms' sizes, its bias and its steady part
    last: Array
    contraction: list[float]


def _walk(linear: Linear, checkpoints: Array, moments: Array, blocks: int) -> _Walk:
    """The moments are (start, variable, variable)."""
    i, j = linear.pairs
    seen, contraction, product = [moments[:, i, j]], [], np.eye(linear.size)
    for n, pieces in itertools.groupby(_maps(linear, checkpoints, blocks), lambda piece: piece[0]):
        for _, (a, q), lifted in pieces:
            product = a @ product
            if lifted is None:
                moments = a @ moments @ a.T + q
            else:
                after, moments = moments[:, i, j] @ lifted.T, np.empty_like(moments)
                moments[:, i, j] = moments[:, j, i] = after
        seen.append(moments[:, i, j])
        if not n & (n - 1):
            contraction.append(linear.contraction(product))
            product = np.eye(linear.size)
    terms = np.where(linear.metric == 0, 0, np.array(seen) * linear.metric)
    means = np.array(seen)[..., j == linear.size - 1]  # the last variable is the constant 1
    bias = np.where(linear.metric == 0, 0, means[..., i] * means[..., j] * linear.metric).sum(2)
    values = terms[:, 0].sum(1), abs(terms[:, 0]).sum(1), bias[:, 0], terms[:, -1].sum(1) - bias[:, -1]
    return _Walk(np.stack(values, axis=1), moments, contraction)


def _maps(linear: Linear, checkpoints: Array, blocks: int) -> Iterator[tuple[int, Maps, Array | None]]:
    """The maps on the way to each checkpoint: its n, the pair (A, Q), and the map of all second moments."""
    end = linear.system.horizon or np.inf  # a schedule can change as fast towards it as after the start
    lengths = [_lengths(int(a), int(b), blocks, min(a, end - b)) for a, b in itertools.pairwise(checkpoints)]
    length = np.concatenate([np.zeros(0, np.int64), *lengths])
    target = np.repeat(checkpoints[1:], [len(part) for part in lengths])
    middle = checkpoints[0] + np.cumsum(length) - (length + 1) / 2
    cases = len(linear.weights) if linear.varies else 1
    batch = max(1, VALUES_AT_ONCE // max(_width(linear) ** 2, 16 * linear.size**2 * cases))
    for first in range(0, len(length), batch):
        part = slice(first, first + batch)
        plain, lifted = (maps and _power(maps, length[part]) for maps in _steps(linear, middle[part]))
        assert plain
        edges = [0, *(np.flatnonzero(np.diff(target[part])) + 1), len(target[part])]
        for span in itertools.starmap(slice, itertools.pairwise(edges)):
            whole = _product(_take(lifted, span))[0] if lifted else None
            yield int(target[part][span.start]), _product(_take(plain, span)), whole


def _lengths(start: int, stop: int, blocks: int, scale: float) -> Array:
    """Powers of two that add up to stop - start. They shrink at the end, where the moments are read."""
    longest = 1 << max(int(scale // blocks), 1).bit_length() - 1 if blocks else 1
    count, rest = divmod(stop - start, longest)
    tail = [1 << bit for bit in reversed(range(rest.bit_length())) if rest >> bit & 1]
    if longest >= 8 and count:
        count, tail = count - 1, [*tail, longest // 2, longest // 4, longest // 8, longest // 8]
    return np.concatenate([np.full(count, longest), np.array(tail, np.int64)])


def _steps(linear: Linear, n: Array) -> tuple[Maps, Maps | None]:
    """The mean step, and the map of the second moments, which are means over the cases."""
    if len(n) > 1 and not linear.varies:
        once = _steps(linear, n[:1])
        return _take(once[0], np.zeros(len(n), int)), once[1] and _take(once[1], np.zeros(len(n), int))
    a, b = linear.step(n)
    if not linear.multiplicative:
        return (a[:, 0], (b[:, 0] * linear.variance(n)[:, None]) @ b[:, 0].swapaxes(1, 2)), None
    i, j = linear.pairs

    def products(maps: Array) -> Array:
        """The mean of entry (i, k) times entry (j, l): (n, pair, k, l)."""
        flat = maps.reshape(*maps.shape[:2], -1)
        means = (flat.swapaxes(1, 2) * linear.weights) @ flat
        return means.reshape(len(n), *maps.shape[2:], *maps.shape[2:]).swapaxes(2, 3)[:, i, j]

    own, covariance = products(a), linear.covariance(n)
    lifted = own[..., i, j] + own[..., j, i] * (i < j)
    if b.size:
        lifted += products(b).reshape(len(n), len(i), -1) @ covariance.reshape(len(covariance), -1, len(i))
    return (np.tensordot(linear.weights, a, (0, 1)), None), (lifted, None)


def _take(maps: Maps, which: slice | Array | int) -> Maps:
    return maps[0][which], None if maps[1] is None else maps[1][which]


def _then(first: Maps, second: Maps) -> Maps:
    a = second[0]
    return a @ first[0], None if first[1] is None else a @ first[1] @ a.swapaxes(-1, -2) + second[1]


def _power(maps: Maps, lengths: Array) -> Maps:
    a, q = np.array(maps[0]), maps[1]
    for bit in range(int(lengths.max()).bit_length() - 1):
        longer = lengths > 1 << bit
        part = _take((a, q), longer)
        a[longer], squared = _then(part, part)
        if q is not None:
            q[longer] = squared
    return a, q


def _product(maps: Maps) -> Maps:
    """All the maps, one after the other."""
    odd_ones = []
    while (count := len(maps[0])) > 1:
        odd_ones += [_take(maps, -1)] * (count % 2)
        maps = _then(_take(maps, slice(0, count - 1, 2)), _take(maps, slice(1, count, 2)))
    result = _take(maps, 0)
    for later in reversed(odd_ones):
        result = _then(result, later)
    return result
