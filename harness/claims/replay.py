"""The command, or the claim file, that repeats a check."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import tomli_w

from harness.claims.settings import Settings

LONGEST = 4000  # characters of a command
DEFAULTS = {"iterate": "last"}


def _word(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {_quoted(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, separators=(",", ":")) if isinstance(value, list) else str(value)


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else _word(value)


def flags(keys: Mapping[str, Any]) -> list[str]:
    words = []
    for key, value in keys.items():
        flag = f"--{key.replace('_', '-')}"
        if isinstance(value, Mapping) and key != "rule":
            words += [word for name, item in value.items() for word in (flag, f"{name}={_word(item)}")]
        elif value != DEFAULTS.get(key):
            words += [flag, _word(value)]
    return words


def command(words: Sequence[str], settings: Settings, engine: str | None) -> str | None:
    """With the seed, the engine, and the settings that are not the defaults. None if flags cannot say it."""
    defaults = Settings()
    changed = {
        name: getattr(settings, name)
        for name in ("alpha", "margin", "budget")
        if getattr(settings, name) != getattr(defaults, name)
    }
    words = ["ratecheck", *words, *flags({**changed, "engine": engine, "seed": settings.seed})]
    line = shlex.join([*words, *["--precise"] * settings.precise])
    return None if "<Python " in line or len(line) > LONGEST else line


def claim_file(claim: str, experiment: Mapping[str, Any]) -> str | None:
    """With each list on one line. None if the experiment has a part in Python."""
    keys = {"claim": claim, **experiment}
    if "<Python " in str(keys):
        return None
    text = tomli_w.dumps({key: value for key, value in keys.items() if value != DEFAULTS.get(key)}, indent=0)
    return text.replace("[\n", "[").replace(",\n]", "]").replace(",\n", ", ")
