"""The command, or the claim file, that repeats a check."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import tomli_w

from ratecheck.checking.unused import pruned
from ratecheck.claims.parse import parse
from ratecheck.ensemble.settings import Settings
from ratecheck.model.inputs.experiment import PYTHON, Experiment

LONGEST = 4000  # characters of a command
DEFAULTS = {"iterate": "last"}


def _word(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {_quoted(item)}" for key, item in value.items()) + "}"
    if isinstance(value, bool):
        return json.dumps(value)
    return (
        json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        if isinstance(value, list)
        else str(value)
    )


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else _word(value)


def flags(keys: Mapping[str, Any]) -> list[str]:
    words = []
    for key, value in keys.items():
        flag = f"--{key.replace('_', '-')}"
        if isinstance(value, Mapping) and key != "rule":
            words += [word for name, item in value.items() for word in (flag, f"{name}={_word(item)}")]
        elif value is not None:
            words += [flag, _word(value)]
    return words


def without_defaults(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value != DEFAULTS.get(key)}


def command(
    words: Sequence[str], settings: Settings, engine: str | None, defaults: Settings | None = None
) -> str | None:
    """With the seed, the engine, and the settings that are not the defaults. None if flags cannot say it."""
    defaults = defaults or Settings()
    changed = {
        name: getattr(settings, name)
        for name in ("alpha", "margin", "budget")
        if getattr(settings, name) != getattr(defaults, name)
    }
    words = ["ratecheck", *words, *flags({**changed, "engine": engine, "seed": settings.seed})]
    line = shlex.join([*words, *["--precise"] * settings.precise])
    return None if PYTHON in line or len(line) > LONGEST else line


def claim_file(claim: str, keys: Mapping[str, Any], settings: Settings | None = None) -> str | None:
    """With each list on one line. None if the experiment has a part in Python."""
    if PYTHON in str(keys):
        return None
    strictness = {name: getattr(settings or Settings(), name) for name in ("margin", "budget")}
    strictness = {name: value for name, value in strictness.items() if value != getattr(Settings(), name)}
    used = pruned(parse(claim), Experiment.from_keys(keys)).keys()
    text = tomli_w.dumps({"claim": claim, **strictness, **without_defaults(used)}, indent=0)
    return text.replace("[\n", "[").replace(",\n]", "]").replace(",\n", ", ")
