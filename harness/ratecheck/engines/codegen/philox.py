"""The raw random numbers, as a graph that each engine prints.

Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) maps the counter (path, block) and the seed to four
words; the counter's last word is the stream's number. A step's numbers come from blocks that its n fixes,
so no split of the work can change them.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ratecheck.engines.codegen.elementary import bits_of, fma, polynomial, series
from ratecheck.expr import graph
from ratecheck.expr.graph import Node, apply, const
from ratecheck.expr.ops import Op

INPUTS = PATH_ID, BLOCK_LOW, BLOCK_HIGH, KEY_LOW, KEY_HIGH = [
    graph.leaf(Op.INPUT, i, dtype="word", varies=varies)
    for i, varies in enumerate((graph.PATH, graph.STEP, 0, 0, 0))
]


def philox(counter: Sequence[Node], key: Sequence[Node]) -> tuple[Node, Node, Node, Node]:
    a, b, c, d = counter
    for i in range(10):
        first, second = key[0] + i * 0x9E3779B9 % 2**32, key[1] + i * 0xBB67AE85 % 2**32
        p, q = _cast(a, "i64") * 0xD2511F53, _cast(c, "i64") * 0xCD9E8D57
        a, c = _mix(q, b, first), _mix(p, d, second)
        b, d = _cast(q, "word"), _cast(p, "word")
    return a, b, c, d


def _mix(product: Node, word: Node, key: Node) -> Node:
    return apply(Op.XOR, _cast(apply(Op.SHR, product, 32), "word"), apply(Op.XOR, word, key))


def _cast(value: Node, dtype: str) -> Node:
    return apply(Op.CAST, value, data=dtype)


def _unit(word: Node) -> Node:
    return fma(_cast(apply(Op.SHR, word, 1), "f32"), 2.0**-31, 2.0**-32)


def _normal_pair(first: Node, second: Node) -> tuple[Node, Node]:
    """Box and Muller's pair, in float32. The largest possible value is 6.66."""
    u = apply(Op.BITCAST, _unit(first), data="i32")
    exponent = apply(Op.MASK, u - 0x3F3504F3, -(2**23))  # in its place; what it leaves is near 1
    m = apply(Op.BITCAST, u - exponent, data="f32")
    s = (m - 1) / (m + 1)
    log = s * polynomial(s * s, series(lambda k: -4 / (2 * k + 1), 4, 0, 0.02944))
    radius = apply(Op.SQRT, fma(_cast(exponent, "f32"), -math.log(2) * 2.0**-22, log))
    half = _cast(second, "f32") * (math.pi * 2.0**-32)  # half of the angle
    q, top, root = half * half, (math.pi / 2) ** 2, math.sqrt(2)  # both are times sqrt(2)
    sine = half * polynomial(q, series(lambda k: root * (-1) ** k / math.factorial(2 * k + 1), 5, 0, top))
    cosine = polynomial(q, series(lambda k: root * (-1) ** k / math.factorial(2 * k), 5, 0, top))
    scaled = radius * sine
    return fma(-scaled, sine, radius), scaled * cosine


@functools.cache
def block(source: str, stream: int = 0) -> tuple[Node, ...]:
    """The numbers of one block, in terms of the `INPUTS`."""
    counter = (PATH_ID, BLOCK_LOW, BLOCK_HIGH, const(stream, "word"))
    words = philox(counter, (KEY_LOW, KEY_HIGH))
    if source == "normal":
        a, b, c, d = (_cast(word, "i32") for word in words)
        return (*_normal_pair(a, b), *_normal_pair(c, d))
    if source == "coarse":
        return tuple(_signed(word, 0) + 2.0**-32 for word in words)
    # The second word's top 21 bits and then a 1 go under the first word's 32.
    return tuple(
        _signed(high, 2.0**-11)
        + _with_bits(apply(Op.MASK, _cast(low, "i64"), 2**32 - 2**11), 2.0**-11 + 2.0**-53)
        for high, low in (words[:2], words[2:])
    )


def _with_bits(bits: Node, number: float) -> Node:
    """Setting a float's bits is cheaper than converting an integer."""
    return apply(Op.BITCAST, apply(Op.XOR, bits, const(bits_of(number), "i64")), data="f64")


def _signed(word: Node, less: float) -> Node:
    """The word as a signed fraction, from -1 to under 1, less a number. It is exact."""
    return _with_bits(_cast(word, "i64"), 2.0**21 + 1) - (2.0**21 + 1 + less)


@dataclass(frozen=True)
class Stream:
    """Where a step's numbers lie: step n reads `count` of them from place (n - 1)·stride."""

    source: str
    count: int
    number: int = 0

    @property
    def per_block(self) -> int:
        return len(block(self.source))

    @property
    def dtype(self) -> str:
        return block(self.source)[0].dtype

    @property
    def stride(self) -> int:
        """Long steps take whole blocks, so that a GPU thread never holds several steps' numbers for them."""
        return self.count if self.count < 8 else self.count + -self.count % self.per_block

    @property
    def period(self) -> int:
        """The fewest steps that take whole blocks."""
        return self.per_block // math.gcd(self.stride, self.per_block)

    def blocks(self, start: int, stop: int) -> tuple[int, int, int]:
        """For steps start..stop - 1: the first block, how many, and the numbers to skip in the first."""
        first, skip = divmod((start - 1) * self.stride, self.per_block)
        return first, -(-(skip + (stop - start) * self.stride) // self.per_block), skip
