"""From arguments and claim files to claims and experiments."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.model.errors import InputError
from harness.model.experiment import Experiment

FLAGS = ("loss", "step", "method", "noise", "start", "minimizer", "iterate", "domain", "from_", "to")
MOST_BYTES = 1 << 24


@dataclass(frozen=True)
class Request:
    id: str
    claim: Any
    experiment: Experiment
    path: Path | None


def overrides(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that flags set."""
    keys = {name.rstrip("_"): options[name] for name in FLAGS if options.get(name) is not None}
    keys |= {name: _numbers(name, keys[name]) for name in ("start", "minimizer") if name in keys}
    for item in options.get("let") or ():
        name, equals, value = (part.strip() for part in item.partition("="))
        if not equals:
            raise InputError(f'--let takes NAME=VALUE, not "{item}"')
        keys.setdefault("let", {})[name] = _numbers(name, value) if value.startswith("[") else value
    return keys


def _numbers(name: str, text: str) -> Any:
    text = text.strip().replace("−", "-")
    try:
        if text.startswith("[["):
            return tomllib.loads(f"value = {text}")["value"]
        values = [float(word) for word in text.strip("[]()").replace(",", " ").split()]
    except ValueError:
        raise InputError(f'{name} takes numbers, as in 3,-1, and not "{text}"') from None
    return values[0] if len(values) == 1 and not text.startswith("[") else values


def read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise InputError(f"{path} is over the limit of {MOST_BYTES >> 20} MB for a claim file")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}; formulas go in quotes") from None


def request(argument: str, flags: Mapping[str, Any]) -> Request:
    """An argument is a file if it is one or is named like one, and otherwise a claim."""
    if not (argument.lower().endswith(".toml") or os.path.isfile(argument)):
        return Request("claim", argument, Experiment.from_keys(flags), None)
    path = Path(argument)
    keys = read_file(path)
    if isinstance(keys.get("let"), Mapping):
        flags = {**flags, "let": {**keys["let"], **flags.get("let", {})}}
    if "method" in flags:
        keys.pop("rule", None)
    claim = keys.pop("claim", None)
    try:
        experiment = Experiment.from_keys({**keys, **flags})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Request(path.name.removesuffix(".toml").removesuffix(".claim"), claim, experiment, path)
