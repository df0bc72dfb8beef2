"""The command, or the claim file, that repeats a check."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import tomli_w

from harness.claims.settings import Settings

TABLES = ("data", "initial", "rule")  # keys that only a file can hold


def flags(keys: Mapping[str, Any]) -> list[str]:
    words = []
    for key, value in keys.items():
        if key == "let":
            words += [word for name, item in value.items() for word in ("--let", f"{name}={item}")]
        else:
            words += [
                f"--{key}",
                ",".join(f"{v!r}".removesuffix(".0") for v in value)
                if isinstance(value, list)
                else str(value),
            ]
    return words


def command(words: Sequence[str], settings: Settings, engine: str) -> str:
    """With the seed, the engine, and the settings that differ from the defaults."""
    defaults = Settings()
    changed = {
        name: getattr(settings, name)
        for name in ("alpha", "margin", "budget")
        if getattr(settings, name) != getattr(defaults, name)
    }
    return shlex.join(["ratecheck", *words, *flags({**changed, "engine": engine, "seed": settings.seed})])


def words_for(verb: str, claim: str, keys: Mapping[str, Any]) -> list[str] | None:
    """The arguments that state this experiment, if flags can."""
    if any(key in keys for key in TABLES) or any(str(value).startswith("<Python") for value in keys.values()):
        return None
    defaults = {"iterate": "last", "method": "sgd", "noise": "gaussian(1)"}
    return [verb, claim, *flags({key: value for key, value in keys.items() if value != defaults.get(key)})]


def claim_file(claim: str, keys: Mapping[str, Any]) -> str:
    return tomli_w.dumps({"claim": claim, **keys})
