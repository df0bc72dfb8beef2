"""The elementary functions in plain arithmetic, since one library call would end vector code.

Each is within a few ulp over its whole range; tests/engines/codegen/test_elementary.py has the figures.
"""

import functools
import math
import struct
from collections.abc import Callable, Collection, Sequence

import numpy as np

from ratecheck.expr import graph
from ratecheck.expr.graph import Node, Operand, apply, const, where
from ratecheck.expr.ops import FUNCTIONS, Op

LN2_HIGH, LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # the first has 32 bits
PI = (3.141592653589793, 1.2246467991473532e-16, -2.9947698097183397e-33)
ROUND = 1.5 * 2.0**52  # adding it rounds to a whole number, which the low bits then hold
REDUCIBLE = 2.0**40  # beyond this, three terms of pi cannot reduce an angle


def bits_of(value: float) -> int:
    return struct.unpack("<q", struct.pack("<d", value))[0]


def fma(a: Operand, b: Operand, c: Operand) -> Node:
    return apply(Op.FMA, a, b, c)


def series(term: Callable[[int], float], count: int, low: float, high: float) -> tuple[float, ...]:
    """A power series cut to `count` terms, with its tail folded into them as Chebyshev's method does."""
    coefficients = np.array([term(k) for k in range(count + 12)])
    tail = np.polynomial.Polynomial(np.where(np.arange(count + 12) < count, 0, coefficients))
    folded = np.polynomial.Chebyshev.cast(tail, domain=(low, high)).truncate(count)
    return tuple(coefficients[:count] + folded.convert(kind=np.polynomial.Polynomial).coef)


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    if len(coefficients) > 6:  # in two chains, which run side by side
        return fma(polynomial(x * x, coefficients[1::2]), x, polynomial(x * x, coefficients[::2]))
    result = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


@functools.cache
def _terms(name: str) -> tuple[float, ...]:
    return {
        "exp": lambda: series(lambda k: 1 / math.factorial(k + 2), 10, -0.3466, 0.3466),
        "log": lambda: series(lambda k: 2 / (2 * k + 3), 7, 0, 0.02944),
        "pow": lambda: series(lambda k: 2 / (2 * k + 3), 8, 0, 0.02944),
        "sin": lambda: series(lambda k: -((-1) ** k) / math.factorial(2 * k + 3), 8, 0, 2.469),
    }[name]()


def _bits(x: Node) -> Node:
    return apply(Op.BITCAST, x, data="i64")


def _float(bits: Node) -> Node:
    return apply(Op.BITCAST, bits, data="f64")


def _exp_parts(x: Node, bias: int, low: Node | None = None) -> tuple[Node, Node]:
    """With exp(x + low) = 2^k (1 + q): an integer whose low bits are k + bias, and q."""
    rounded = fma(x, 1 / math.log(2), ROUND + bias)
    k = rounded - (ROUND + bias)
    r = fma(k, -LN2_LOW, fma(k, -LN2_HIGH, x))
    r = r if low is None else r + low
    return _bits(rounded), fma(r * r, polynomial(r, _terms("exp")), r)


def _exp(x: Node, low: Node | None = None) -> Node:
    clamped = apply(Op.MAX, x, -746)
    k, q = _exp_parts(
        clamped if x.op == Op.NEG and x.args[0].op == Op.ABS else apply(Op.MIN, clamped, 710), 2046, low
    )
    half = apply(Op.SHL, apply(Op.SHR, k, 1), 52)  # two factors, since 2^k itself may not be a normal float
    return fma(q, _float(half), _float(half)) * _float(apply(Op.SHL, k, 52) - half)


def _is_drawn(x: Node) -> bool:
    """The size of a raw uniform number is between 2^-53 and 1, and so needs no special cases."""
    return x.op == Op.ABS and x.args[0].op == Op.DRAWS


def _log_parts(x: Node) -> tuple[Node, Node, Node]:
    """e, f and s with x = 2^e (1 + f), where 1 + f is within a factor of sqrt(2) of 1 and s = f/(2 + f)."""
    tiny = const(False, "bool") if _is_drawn(x) else x < 2.0**-1000
    shifted = _bits(where(tiny, 2.0**100 * x, x)) + const(bits_of(1) - bits_of(0.5**0.5), "i64")
    e = _float(apply(Op.SHR, shifted, 52) + const(bits_of(2.0**52), "i64")) - where(
        tiny, 2.0**52 + 1123, 2.0**52 + 1023
    )
    f = _float(apply(Op.MASK, shifted, 2**52 - 1) + const(bits_of(0.5**0.5), "i64")) - 1
    return e, f, f / (2 + f)


def _log(x: Node) -> Node:
    e, f, s = _log_parts(x)
    if _is_drawn(x):  # with so small an exponent, one float for log(2) is enough
        return fma(s, fma(s * s, polynomial(s * s, _terms("log")), 2), e * math.log(2))
    rest = fma(s * s, polynomial(s * s, _terms("log")), -f)
    value = fma(e, LN2_HIGH, f + fma(s, rest, e * LN2_LOW))
    return where(x > 0, where(x < math.inf, value, x), where(apply(Op.EQ, x, 0), -math.inf, math.nan))


def _log1p(u: Node) -> Node:
    w = fma(u, 1, 1)  # log(1 + u) would be read as this very function
    return apply(Op.LOG, w) + where(apply(Op.AND, w > 0, w < 2), (u - (w - 1)) / w, 0)


def _tanh(x: Node) -> Node:
    k, q = _exp_parts(apply(Op.MIN, apply(Op.MAX, x + x, -80), 80), 1023)
    power = _float(apply(Op.SHL, k, 52))
    less_one = fma(q, power, power - 1)
    return less_one / (less_one + 2)


def _pow(x: Node, y: Node) -> Node:
    power = y.literal
    if power is not None and power % 0.5 == 0 and abs(power) <= 16:
        if power < 0:
            return 1 / _pow(x, -y)
        whole, square = int(power), x
        result = apply(Op.SQRT, x) if power % 1 else graph.ONE
        while whole:
            result, square, whole = result * square if whole % 2 else result, square * square, whole // 2
        return result
    # The error of log(x) is multiplied by y, so carry the logarithm in two floats.
    size = abs(x)
    e, f, s = _log_parts(size)
    s_low = fma(-s, f, fma(-2, s, f)) * fma(s, -0.5, 0.5)
    high = fma(e, LN2_HIGH, 2 * s)
    low = fma(e, LN2_HIGH, -high) + 2 * s + fma(e, LN2_LOW, 2 * s_low * fma(s, s, 1))
    low = fma(s * s * s, polynomial(s * s, _terms("pow")), low)
    log = high + low
    product = fma(y, log, 0)  # rounded here, where a plain product could be fused into its next use
    error = fma(y, low - (log - high), fma(y, log, -product))
    value = _exp(product, where(abs(product) < 800, error, 0))
    edge = where(apply(Op.EQ, y, 0), 1, where(y > 0, size, 1 / size))
    value = where(apply(Op.AND, size > 0, size < math.inf), value, edge)
    odd, whole_power = apply(Op.FLOOR, 0.5 * y) < 0.5 * y, apply(Op.EQ, apply(Op.FLOOR, y), y)
    return where(x < 0, where(whole_power, where(odd, -value, value), math.nan), value)


def _reduced_sine(r: Node) -> Node:
    """Of an angle from -pi/2 to pi/2."""
    return fma(r * r * r, polynomial(r * r, _terms("sin")), r)


def _wave(name: Op, x: Node) -> Node:
    """sin(x) = ±sin(x - k pi) and cos(x) = ±sin(x - (k - 1/2) pi)."""
    rounded = fma(x, 1 / math.pi, ROUND) if name is Op.SIN else fma(x, 1 / math.pi, 0.5) + ROUND
    turns, r = rounded - ROUND if name is Op.SIN else rounded - ROUND - 0.5, x
    for part in PI:
        r = fma(turns, -part, r)
    value = _float(apply(Op.XOR, _bits(_reduced_sine(r)), apply(Op.SHL, _bits(rounded), 63)))
    return apply(Op.RARELY, abs(x) > REDUCIBLE, x, value, data=name)


def _gamma(x: Node) -> Node:
    """Stirling's series at 12 or more, the recurrence down to 1/2, and reflection under that."""
    y = where(x < 0.5, 1 - x, x)
    z, product = y, graph.ONE
    for _ in range(12):
        z, product = where(z < 12, z + 1, z), where(z < 12, product * z, product)
    z = apply(Op.MIN, z, 200)
    terms = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
    root = z ** fma(z, 0.5, -0.25)
    factor = math.sqrt(2 * math.pi) * apply(Op.EXP, polynomial(1 / (z * z), terms) / z) / product
    value = factor * apply(Op.EXP, -z) * root * root
    turns = apply(Op.FLOOR, x + 0.5)
    sine = apply(Op.SIN, math.pi * (x - turns))
    sine = where(apply(Op.FLOOR, 0.5 * turns) < 0.5 * turns, -sine, sine)
    return where(x < 0.5, math.pi / (sine * value), value)


FORMS: dict[Op, Callable[..., Node]] = {
    **{op: function.form for op, function in FUNCTIONS.items() if function.form},
    Op.EXP: _exp,
    Op.LOG: _log,
    Op.LOG1P: _log1p,
    Op.TANH: _tanh,
    Op.POW: _pow,
    Op.SIN: functools.partial(_wave, Op.SIN),
    Op.COS: functools.partial(_wave, Op.COS),
    Op.GAMMA: _gamma,
}


def expand(roots: Sequence[Node], native: Collection[Op] = ()) -> list[Node]:
    """Replace each function that the target lacks by its form, which may use others."""
    forms = {name: form for name, form in FORMS.items() if name not in native}

    def replace(node: Node, args: list[Node]) -> Node:
        return forms[node.op](*args) if node.op in forms else graph.rebuild(node, args)

    while any(node.op in forms for node in graph.order(roots)):
        roots = graph.rewrite(roots, replace)
    return list(roots)
