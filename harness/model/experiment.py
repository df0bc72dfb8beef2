"""An experiment as the user states it. The same keys serve in files, flags and Python."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from harness.model.errors import InputError, unknown
from harness.model.rules import Rule


@dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    """What to run. docs/claims.md describes each key; `from_` is the key `from`.

    >>> Experiment(loss="x^2/2", step="0.3/n").keys()
    {'loss': 'x^2/2', 'step': '0.3/n', 'iterate': 'last'}
    """

    loss: Any = None
    start: Any = None
    minimizer: Any = None
    noise: str | None = None
    method: str | None = None
    step: str | float | Callable[[int], float] | None = None
    iterate: str = "last"
    domain: str | None = None
    from_: float | None = None
    to: float | None = None
    data: Any = None
    let: Mapping[str, Any] = field(default_factory=dict)
    initial: Mapping[str, Any] = field(default_factory=dict)
    rule: Rule | Mapping[str, Any] | None = None

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> "Experiment":
        names = {item.name.rstrip("_"): item.name for item in fields(cls)}
        for key, value in keys.items():
            if key not in names:
                raise unknown("key", key, [*names, "claim"])
            for slipped in set(value) & {*names, "claim"} if isinstance(value, Mapping) else ():
                raise InputError(f"'{slipped}' is under [{key}]; move it above the first table")
        return cls(**{names[key]: value for key, value in keys.items()})

    def keys(self) -> dict[str, Any]:
        """The keys that are set, as plain data. A Python function is given by its name."""
        given = {item.name.rstrip("_"): getattr(self, item.name) for item in fields(self)}
        if callable(self.loss) and self.data is not None:
            given["data"] = f"<Python {type(self.data).__name__}>"
        values = {key: _plain(value) for key, value in given.items()}
        return {key: value for key, value in values.items() if value not in (None, {})}


def _plain(value: Any) -> Any:
    if isinstance(value, Rule):
        return {"state": dict(value.state), "query": value.query, "update": list(value.update)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if callable(value):
        return f"<Python {getattr(value, '__name__', type(value).__name__)}>"
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def numbers(key: str, value: Any, most_axes: int = 1) -> np.ndarray:
    """The value as an array of finite numbers."""
    wanted = "a number or a list of numbers" + ", or rows of equal length" * (most_axes > 1)
    try:
        array = np.array(_plain(value))
    except ValueError:
        raise InputError(f"{key} must be {wanted}") from None
    if array.dtype.kind not in "iuf" or array.ndim > most_axes or not array.size:
        raise InputError(f"{key} must be {wanted}")
    if not np.isfinite(array).all():
        raise InputError(f"{key} has a number that is not finite")
    return array.astype(float)
