"""An experiment as the user states it. The same keys serve in files, flags and Python."""

import dataclasses
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from harness.model.errors import InputError, unknown
from harness.model.rules import Rule

OF_THE_CLAIM = ("from", "to", "at", "vary", "versus")  # keys that both experiments of a comparison share


@dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    """What to run. docs/claims.md describes each key; `from_` is the key `from`.

    >>> Experiment(loss="x^2/2", step="0.3/n").keys()
    {'loss': 'x^2/2', 'step': '0.3/n', 'iterate': 'last'}
    """

    loss: Any = None
    dimension: int | str | None = None
    start: Any = None
    minimizer: Any = None
    noise: str | None = None
    method: str | None = None
    step: str | float | Callable[..., float] | None = None
    iterate: str = "last"
    domain: str | None = None
    from_: float | str | None = None
    to: float | str | None = None
    at: Any = None
    data: Any = None
    target_column: str | int | None = None
    let: Mapping[str, Any] = field(default_factory=dict)
    vary: Mapping[str, Any] = field(default_factory=dict)
    initial: Mapping[str, Any] = field(default_factory=dict)
    rule: Rule | Mapping[str, Any] | None = None
    versus: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key in ("let", "vary", "initial", "versus"):
            table_of(key, getattr(self, key))

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> "Experiment":
        return cls().updated(keys)

    def updated(self, keys: Mapping[str, Any]) -> "Experiment":
        """With these keys over its own. Tables of names merge, and a method replaces a rule."""
        names = {item.name.rstrip("_"): item.name for item in fields(self)}
        for key, value in keys.items():
            if key not in names:
                raise unknown("key", key, [*names, "claim"])
            foreign = {*(OF_THE_CLAIM if key == "versus" else names), "claim"}
            for slipped in sorted(foreign & set(value)) if isinstance(value, Mapping) else ():
                raise InputError(f"'{slipped}' is under [{key}]; move it above the first table")
        changes = {names[key]: value for key, value in keys.items()}
        if "method" in keys or "rule" in keys:
            changes = {"method": None, "rule": None, "initial": {}, **changes}
        let, vary = (table_of(key, keys.get(key, {})) for key in ("let", "vary"))
        changes["let"] = {name: v for name, v in self.let.items() if name not in vary} | dict(let)
        changes["vary"] = {name: v for name, v in self.vary.items() if name not in let} | dict(vary)
        changes["versus"] = {**self.versus, **table_of("versus", keys.get("versus", {}))}
        return dataclasses.replace(self, **changes)

    def alone(self) -> "Experiment":
        return dataclasses.replace(self, versus={})

    def rival(self) -> "Experiment":
        """The second experiment, which [versus] makes."""
        return self.alone().updated(self.versus)

    def mentions(self, name: str) -> bool:
        """Whether one of its formulas uses this name."""
        values = (
            getattr(self, item.name) for item in fields(self) if item.name not in ("data", "target_column")
        )
        return any(mentions(text, name) for value in values for text in _texts(value))

    @property
    def checksum(self) -> str:
        """Of its keys, with numbers cut to the digits that machines agree on."""
        text = re.sub(
            r"-?\d+\.\d+(e-?\d+)?", lambda found: f"{round(float(found[0]), 6) + 0.0:.5g}", str(self.keys())
        )
        return f"{zlib.crc32(text.encode()):08x}"

    def keys(self) -> dict[str, Any]:
        """The keys that are set, as plain data. A Python function is given by its name."""
        given = {item.name.rstrip("_"): getattr(self, item.name) for item in fields(self)}
        if self.data is not None and not isinstance(self.data, str | os.PathLike):
            plain = (
                isinstance(self.data, list | np.ndarray) and len(self.data) <= 256 and not callable(self.loss)
            )
            given["data"] = self.data if plain else f"<Python {type(self.data).__name__}>"
        values = {key: _plain(value) for key, value in given.items()}
        return {key: value for key, value in values.items() if value not in (None, {})}


def mentions(text: object, name: str) -> bool:
    return isinstance(text, str) and bool(
        re.search(rf"(?<![A-Za-z0-9_]){re.escape(name)}(?![A-Za-z0-9_])", text)
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Rule):
        yield from _texts(_plain(value))
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _plain(value: Any) -> Any:
    if isinstance(value, Rule):
        return {"state": dict(value.state), "query": value.query, "update": list(value.update)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        return f"<Python {getattr(value, '__name__', type(value).__name__)}>"
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def table_of(key: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{key} must be a table of names and values")
    return value


def numbers(key: str, value: Any, most_axes: int = 1) -> np.ndarray:
    """The value as an array of finite numbers."""
    wanted = "a number or a list of numbers" + ", or rows of equal length" * (most_axes > 1)
    try:
        array = value if isinstance(value, np.ndarray) else np.array(_plain(value))
    except ValueError:
        raise InputError(f"{key} must be {wanted}") from None
    if array.dtype.kind not in "iuf" or array.ndim > most_axes or not array.size:
        raise InputError(f"{key} must be {wanted}")
    if not np.isfinite(array).all():
        raise InputError(f"{key} has a number that is not finite")
    return array.astype(float)
