"""An experiment as the user states it. The same keys serve in files, flags and Python."""

import dataclasses
import functools
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ratecheck.errors import InputError, unknown
from ratecheck.expr.spelling import names_in
from ratecheck.model.method.rules import Rule

OF_THE_CLAIM = ("from", "to", "at", "vary", "versus")  # keys that both experiments of a comparison share
OF_THE_DATA = ("target_column", "features", "header", "decimal")  # keys that say how to read the data
PYTHON = "<Python "  # how `keys` begins the name of a value that no file can hold
NO_FORMULAS = ("data", *OF_THE_DATA)
SETTINGS_ELSEWHERE = {
    **dict.fromkeys(
        ("budget", "margin"), "as a setting it goes above a claim file's first table, or in a flag"
    ),
    **{name: f"as a setting it is the flag --{name}" for name in ("seed", "alpha", "engine", "threads")},
    "paths": "a check chooses its own paths, and ratecheck run takes --paths",
}
# What other tools call the keys.
SYNONYMS = {
    **dict.fromkeys(("optimizer", "optimiser", "algorithm", "solver", "momentum"), "method"),
    **dict.fromkeys(("lr", "learning_rate", "step_size", "stepsize", "schedule", "steps"), "step"),
    **dict.fromkeys(("x0", "x_0", "init"), "start"),
    **dict.fromkeys(("objective", "function", "f"), "loss"),
    **dict.fromkeys(("batch", "batch_size", "sigma"), "noise"),
    **dict.fromkeys(("target", "label"), "target_column"),
    **dict.fromkeys(("regulariser", "regularization", "penalty", "prox"), "regularizer"),
    **dict.fromkeys(("operator", "vector_field", "F"), "field"),
    **dict.fromkeys(("dim", "d"), "dimension"),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    """What to run. docs/keys.md describes each key; `from_` is the key `from`.

    >>> Experiment(loss="x^2/2", step="0.3/n").keys()
    {'loss': 'x^2/2', 'step': '0.3/n', 'iterate': 'last'}
    """

    loss: Any = None
    field: Any = None
    regularizer: str | None = None
    dimension: int | str | None = None
    start: Any = None
    minimizer: Any = None
    solution: Any = None
    noise: str | float | None = None
    method: str | None = None
    step: str | float | Callable[..., float] | None = None
    iterate: str = "last"
    domain: str | None = None
    from_: float | str | None = None
    to: float | str | None = None
    at: Any = None
    data: Any = None
    target_column: str | int | None = None
    features: Any = None
    header: bool | None = None
    decimal: str | None = None
    let: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    vary: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    initial: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    rule: Rule | Mapping[str, Any] | None = None
    versus: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for key in ("let", "vary", "initial", "versus"):
            table_of(key, getattr(self, key))

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> "Experiment":
        return cls().updated(keys)

    def updated(self, keys: Mapping[str, Any]) -> "Experiment":
        """With these keys over its own. Tables merge; a method replaces a rule, and a field a loss."""
        names = {item.name.rstrip("_"): item.name for item in fields(self)}
        for key, value in keys.items():
            if key not in names:
                raise _unknown_key(key, [*names, "claim", "budget", "margin"])
            foreign = {*(OF_THE_CLAIM if key == "versus" else names), "claim"}
            for slipped in sorted(foreign & set(value)) if isinstance(value, Mapping) else ():
                raise InputError(f"'{slipped}' is under [{key}]; move it above the first table")
        changes = {names[key]: value for key, value in keys.items()}
        if "method" in keys or "rule" in keys:
            changes = {"method": None, "rule": None, "initial": {}, **changes}
        if "loss" in keys or "field" in keys:
            changes = {"loss": None, "field": None, **changes}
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
        return name in self._names

    @functools.cached_property
    def _names(self) -> frozenset[str]:
        values = [getattr(self, item.name) for item in fields(self) if item.name not in NO_FORMULAS]
        return frozenset().union(*map(names_in, _texts(values)))

    def given(self) -> dict[str, Any]:
        """The keys that differ from their defaults."""
        values = {item.name.rstrip("_"): getattr(self, item.name) for item in fields(self)}
        unset = {
            key for key, value in values.items() if key != "rule" and isinstance(value, Mapping) and not value
        }
        unset |= {"iterate"} if self.iterate == "last" else set()
        return {key: value for key, value in values.items() if value is not None and key not in unset}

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
            given["data"] = self.data if plain else f"{PYTHON}{type(self.data).__name__}>"
        values = {key: _plain(value) for key, value in given.items()}
        return {key: value for key, value in values.items() if value not in (None, {})}


def mentions(text: object, name: str) -> bool:
    return isinstance(text, str) and name in names_in(text)


def _unknown_key(key: str, known: list[str]) -> InputError:
    if key in SETTINGS_ELSEWHERE:
        return InputError(f"'{key}' is no key of an experiment; {SETTINGS_ELSEWHERE[key]}")
    if key in SYNONYMS:
        return InputError(f"unknown key '{key}': did you mean '{SYNONYMS[key]}'?")
    return unknown("key", key, known)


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
        return f"{PYTHON}{getattr(value, '__name__', type(value).__name__)}>"
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def table_of(key: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{key} must be a table of names and values")
    return value


def numbers(key: str, value: Any, most_axes: int = 1) -> np.ndarray:
    """The value as an array of finite numbers."""
    wanted = "a number or a list of numbers" + (", or rows of equal length" if most_axes > 1 else "")
    try:
        array = value if isinstance(value, np.ndarray) else np.array(_plain(value))
    except ValueError:
        raise InputError(f"{key} must be {wanted}") from None
    if array.dtype.kind not in "iuf" or array.ndim > most_axes or not array.size:
        raise InputError(f"{key} must be {wanted}")
    if not np.isfinite(array).all():
        raise InputError(f"{key} has a number that is not finite")
    return array.astype(float)
