"""The operations of the graph, and everything that is known about each elementwise function."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Term = Any  # a node of the graph, which is built on this module


class Op(enum.StrEnum):
    # Leaves of a formula.
    CONST = enum.auto()
    PARAM = enum.auto()
    VAR = enum.auto()
    N = enum.auto()
    DRAWS = enum.auto()
    EVERY_ROW = enum.auto()
    # Elementwise: each has an entry in FUNCTIONS.
    ADD = enum.auto()
    SUB = enum.auto()
    MUL = enum.auto()
    DIV = enum.auto()
    NEG = enum.auto()
    POW = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    GCD = enum.auto()
    LT = enum.auto()
    LE = enum.auto()
    EQ = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    WHERE = enum.auto()
    ABS = enum.auto()
    SIGN = enum.auto()
    FLOOR = enum.auto()
    SQRT = enum.auto()
    EXP = enum.auto()
    LOG = enum.auto()
    LOG1P = enum.auto()
    SOFTPLUS = enum.auto()
    SIGMOID = enum.auto()
    SIN = enum.auto()
    COS = enum.auto()
    TANH = enum.auto()
    GAMMA = enum.auto()
    # Over coordinates, data rows or steps, and calls of Python functions.
    SUM = enum.auto()
    TOP = enum.auto()
    PREFIX = enum.auto()
    INDEX = enum.auto()
    STACK = enum.auto()
    SPREAD = enum.auto()
    MATVEC = enum.auto()
    SAMPLED_ROW = enum.auto()
    LOOKUP = enum.auto()
    MEAN_ROWS = enum.auto()
    CUMSUM = enum.auto()
    CALL = enum.auto()
    OPAQUE = enum.auto()
    # Only in kernels: places in memory, work on bits, and fused operations.
    STATE = enum.auto()
    NUMBER = enum.auto()
    COLUMN = enum.auto()
    INPUT = enum.auto()
    OUT = enum.auto()
    HELD = enum.auto()
    CARRIED = enum.auto()
    CELL = enum.auto()
    COPY = enum.auto()
    FMA = enum.auto()
    SHL = enum.auto()
    SHR = enum.auto()
    MASK = enum.auto()
    XOR = enum.auto()
    CAST = enum.auto()
    BITCAST = enum.auto()
    RARELY = enum.auto()
    GUARDED = enum.auto()
    ADD_PRODUCT = enum.auto()
    SUB_PRODUCT = enum.auto()


@dataclass(frozen=True)
class Function:
    """An elementwise function. torch and mpmath are asked for it by its name, unless it says otherwise."""

    numpy: Callable[..., Any]
    # Of one argument: from the adjoint, the argument and the value, what the argument's adjoint gains.
    pullback: Callable[[Term, Term, Term], Term] | None = None
    # In terms of other functions, for compiled kernels. Without one, a back end or `elementary` has it.
    form: Callable[..., Term] | None = None
    torch: Callable[..., Any] | None = None  # it gets the module first
    typed: bool = False  # formulas may call it by its name, with one argument
    increasing: bool = False
    convex: bool = False  # and increasing, so that it keeps its argument's convexity
    partial: bool = False  # undefined for some finite arguments
    switch: bool = False  # it can make a kink or a jump
    condition: bool = False  # its value is true or false
    rounds: bool = False  # its result is rounded
    cost: int = 1  # about how many additions it takes


def _special(name: str) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*values)

    return function


def _gcd(a: Array, b: Array) -> Array:
    return np.gcd(np.rint(a).astype(np.int64), np.rint(b).astype(np.int64)).astype(float)


def _sigmoid(u: Term) -> Term:
    small = (-abs(u)).apply(Op.EXP)
    return (u < 0).apply(Op.WHERE, small, 1) / (1 + small)


def _torch_gamma(torch: Any, u: Any) -> Any:
    return torch.where((u < 0) & (torch.floor(u) % 2 == 1), -1, 1) * torch.exp(torch.lgamma(u))


SERIES = 20  # the cost of a function that is computed from a series
FUNCTIONS = {
    Op.ADD: Function(np.add, rounds=True),
    Op.SUB: Function(np.subtract, rounds=True),
    Op.MUL: Function(np.multiply, rounds=True),
    Op.DIV: Function(np.divide, partial=True, rounds=True),
    Op.POW: Function(np.power, partial=True, rounds=True),
    Op.NEG: Function(np.negative, lambda adjoint, u, value: -adjoint),
    Op.MIN: Function(np.minimum, torch=lambda torch, a, b: torch.minimum(a, b), switch=True),
    Op.MAX: Function(np.maximum, torch=lambda torch, a, b: torch.maximum(a, b), switch=True),
    Op.GCD: Function(_gcd),
    Op.LT: Function(np.less, condition=True),
    Op.LE: Function(np.less_equal, condition=True),
    Op.EQ: Function(np.equal, condition=True),
    Op.AND: Function(np.logical_and, torch=lambda torch, a, b: torch.logical_and(a, b), condition=True),
    Op.OR: Function(np.logical_or, torch=lambda torch, a, b: torch.logical_or(a, b), condition=True),
    Op.WHERE: Function(np.where, switch=True),
    Op.ABS: Function(np.abs, lambda adjoint, u, value: adjoint.times(u.apply(Op.SIGN)), typed=True),
    Op.SIGN: Function(
        np.sign,
        form=lambda u: (u > 0).apply(Op.WHERE, 1, (u < 0).apply(Op.WHERE, -1, u)),
        typed=True,
        switch=True,
    ),
    Op.FLOOR: Function(np.floor, switch=True),
    Op.SQRT: Function(
        np.sqrt,
        lambda adjoint, u, value: (0.5 * adjoint) / value,
        typed=True,
        increasing=True,
        partial=True,
        rounds=True,
    ),
    Op.EXP: Function(
        np.exp,
        lambda adjoint, u, value: adjoint.times(value),
        typed=True,
        increasing=True,
        convex=True,
        rounds=True,
        cost=SERIES,
    ),
    Op.LOG: Function(
        np.log,
        lambda adjoint, u, value: adjoint / u,
        typed=True,
        increasing=True,
        partial=True,
        rounds=True,
        cost=SERIES,
    ),
    Op.LOG1P: Function(
        np.log1p, lambda adjoint, u, value: adjoint / (1 + u), increasing=True, partial=True, cost=SERIES
    ),
    Op.SOFTPLUS: Function(
        lambda u: np.logaddexp(0.0, u),
        lambda adjoint, u, value: adjoint.times(u.apply(Op.SIGMOID)),
        form=lambda u: u.apply(Op.MAX, 0) + (-abs(u)).apply(Op.EXP).apply(Op.LOG1P),
        torch=lambda torch, u: torch.nn.functional.softplus(u, threshold=40),
        increasing=True,
        convex=True,
        cost=SERIES,
    ),
    Op.SIGMOID: Function(_special("expit"), form=_sigmoid, cost=SERIES),
    Op.SIN: Function(
        np.sin, lambda adjoint, u, value: adjoint.times(u.apply(Op.COS)), typed=True, cost=SERIES
    ),
    Op.COS: Function(
        np.cos, lambda adjoint, u, value: (-adjoint).times(u.apply(Op.SIN)), typed=True, cost=SERIES
    ),
    Op.TANH: Function(
        np.tanh,
        lambda adjoint, u, value: adjoint.times(1 - value**2),
        typed=True,
        increasing=True,
        rounds=True,
        cost=SERIES,
    ),
    Op.GAMMA: Function(_special("gamma"), torch=_torch_gamma, typed=True, partial=True, cost=SERIES),
}


def having(quality: Callable[[Function], object]) -> frozenset[Op]:
    return frozenset(op for op, function in FUNCTIONS.items() if quality(function))


ELEMENTWISE = {op: function.numpy for op, function in FUNCTIONS.items()}
CONDITIONS = having(lambda function: function.condition)
SWITCHES = having(lambda function: function.switch) | {Op.TOP}
PARTIAL = having(lambda function: function.partial)
