"""Epochs without replacement, with no list of rows to keep.

Each path holds a key, drawn afresh for each epoch, and finds the row at a position with the swap-or-not
shuffle (Hoang, Morris and Rogaway, 2012). Every number here is exact in float64, so all engines agree.
"""

import numpy as np

from harness.model import graph
from harness.model.graph import N, Node, apply, param, where

WORDS, BITS = 3, 26  # of a key; a product of two such numbers is exact
KEY = "the epoch's key"


def _fraction(value: Node) -> Node:
    return value - apply("floor", value)


def _wrapped(value: Node, rows: Node) -> Node:
    """A number from -rows to rows - 1, modulo rows."""
    return where(value < 0, value + rows, value)


def reshuffled(rows: int, size: int) -> tuple[Node, Node]:
    """The rows of step n, and the key after it. An epoch's last batch is filled up from the next epoch."""
    count, places = param("rows", rows), param("places", np.arange(size))
    taken = (N - 1) * size
    first = taken - count * apply("floor", taken / count)
    position = _wrapped((first - count) + places, count)
    drawn = apply("floor", abs(graph.leaf("draws", 0, WORDS)) * 2.0**BITS) * 2.0**-BITS
    begun = position <= places if rows % size else first <= 0
    key = [where(begun, graph.index(drawn, i), graph.index(graph.var(KEY, WORDS), i)) for i in range(WORDS)]
    # A round leaves the distance between two positions as it was with chance 1/2.
    rounds = 4 * -(-(rows.bit_length() + 8) // 4)
    factors = np.random.default_rng(0).integers(2 ** (BITS - 1), size=(rounds, WORDS)) * 2.0 + 1
    row = _wrapped(position - apply("floor", key[2] * count), count)
    for a, b, c in factors:
        partner = _wrapped(apply("floor", _fraction(a * key[0]) * count) - row, count)
        coin = _fraction(apply("max", row, partner) * _fraction(b * key[1]) + c * key[2])
        row = where(coin < 0.5, partner, row)
    return row, graph.stack([graph.index(word, size - 1) for word in key])
