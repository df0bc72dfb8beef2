"""Epochs without replacement, with no list of rows to keep.

Each path holds a key, drawn afresh for each epoch, and finds the row at a position with a keyed shuffle:
swap-or-not (Hoang, Morris and Rogaway, 2012) or, for many rows, a Feistel network, which takes a sixth of
the rounds but mixes few rows badly. Every number here is exact in float64, so all engines agree.
"""

import math
from collections.abc import Callable

import numpy as np

from ratecheck.expr import graph
from ratecheck.expr.graph import N, Node, apply, param, where
from ratecheck.expr.ops import Array, Op

WORDS, BITS = 3, 26  # of a key; a product of two such numbers is exact
KEY, NEXT = "the epoch's key", "the next row"
MANY = 1024  # rows
Keyed = Callable[[int, Callable[[Node], Node]], Node]  # a formula in one word of the key


def _fraction(value: Node) -> Node:
    return value - apply(Op.FLOOR, value)


def _wrapped(value: Node, rows: Node) -> Node:
    """A number from -rows to rows - 1, modulo rows."""
    return where(value < 0, value + rows, value)


def cyclic(rows: int, size: int) -> tuple[Node, Node]:
    """The rows of a step, in the order written, and the first one of the step after it."""
    count, first = param("rows", rows), graph.var(NEXT)
    return _wrapped((first - count) + param("places", np.arange(size)), count), _wrapped(
        first - count + size, count
    )


def key_from(raw: Node) -> Node:
    return apply(Op.FLOOR, abs(raw) * 2.0**BITS) * 2.0**-BITS


def _factors(rounds: int) -> Array:
    """Odd numbers, which make each round's key from the epoch's."""
    return np.random.default_rng(0).integers(2 ** (BITS - 1), size=(rounds, WORDS)) * 2.0 + 1


def _swap_or_not(row: Node, rows: int, keyed: Keyed) -> Node:
    count = param("rows", rows)

    def shuffled(row: Node, a: float, b: float, c: float) -> Node:
        partner = _wrapped(keyed(0, lambda k: apply(Op.FLOOR, _fraction(a * k) * count)) - row, count)
        mixed = apply(Op.MAX, row, partner) * keyed(1, lambda k: _fraction(b * k)) + keyed(2, lambda k: c * k)
        return where(_fraction(mixed) < 0.5, partner, row)

    # A round leaves the distance between two positions as it was with chance 1/2.
    for factors in _factors(4 * -(-(rows.bit_length() + 8) // 4)):
        row = shuffled(row, *factors)
    return row


def _feistel(row: Node, rows: int, keyed: Keyed) -> Node:
    """The rows fill a rectangle, and each side is shifted in turn by a hash of the other.

    The few that are left over are moved only by the rotations before and after.
    """
    width = min(range(math.isqrt(rows), math.isqrt(rows) // 2, -1), key=lambda width: rows % width)
    count, sides = param("rows", rows), [param("height", rows // width), param("width", width)]
    line = apply(Op.FLOOR, (row + 0.5) * param("1/width", 1 / width))
    place = [line, row - line * sides[1]]

    def shifted(own: Node, other: Node, side: Node, a: float, b: float) -> Node:
        mixed = _fraction(other * keyed(0, lambda k: _fraction(a * k)) + keyed(1, lambda k: _fraction(b * k)))
        return _wrapped(own - apply(Op.FLOOR, _fraction(mixed * mixed * 2.0 ** (BITS - 2)) * side), side)

    for turn, (a, b, _) in enumerate(_factors(4)):
        i = turn % 2
        place[i] = shifted(place[i], place[1 - i], sides[i], a, b)
    row = where(line < sides[0], place[0] * sides[1] + place[1], row)
    return _wrapped(row - keyed(0, lambda k: apply(Op.FLOOR, k * count)), count)


def reshuffled(rows: int, size: int, drawn: Node) -> tuple[Node, Node]:
    """The rows of step n, and the key after it. A new epoch takes the key that is drawn.

    An epoch's last batch is filled up from the next epoch.
    """
    count, places = param("rows", rows), param("places", np.arange(size))
    taken = (N - 1) * size
    first = taken - count * apply(Op.FLOOR, taken / count)
    position = _wrapped((first - count) + places, count)
    begun = position <= places if rows % size else first <= 0
    new, old = ([graph.index(words, i) for i in range(WORDS)] for words in (drawn, graph.var(KEY, WORDS)))

    def keyed(word: int, part: Callable[[Node], Node]) -> Node:
        """A part of a round. Where a batch can span two epochs, it is worked out once for each key."""
        if new == old:
            return part(old[word])
        if begun.size > 2:
            return where(begun, part(new[word]), part(old[word]))
        return part(where(begun, new[word], old[word]))

    row = _wrapped(position - keyed(2, lambda k: apply(Op.FLOOR, k * count)), count)
    row = (_swap_or_not if rows < MANY else _feistel)(row, rows, keyed)
    return row, graph.stack(
        [graph.index(where(begun, *pair), size - 1) for pair in zip(new, old, strict=True)]
    )
