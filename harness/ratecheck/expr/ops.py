"""What each elementwise operation of a formula means, as a NumPy function."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _special(name: str) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*values)

    return function


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "pow": np.power,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "softplus": lambda u: np.logaddexp(0.0, u),
    "sigmoid": _special("expit"),
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "gamma": _special("gamma"),
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "min": np.minimum,
    "max": np.maximum,
    "gcd": lambda a, b: np.gcd(*(np.rint(v).astype(np.int64) for v in (a, b))).astype(float),
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "where": np.where,
}

CONDITIONS = frozenset({"lt", "le", "eq", "and", "or"})
SWITCHES = frozenset({"sign", "floor", "min", "max", "top", "where"})  # these can make a kink or a jump
PARTIAL = frozenset({"div", "pow", "sqrt", "log", "log1p", "gamma"})  # undefined somewhere
