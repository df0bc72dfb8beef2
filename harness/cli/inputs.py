"""From arguments, flags and claim files to requests."""

import dataclasses
import os
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.claims import replay
from harness.claims.claim_files import ClaimFile, name_of
from harness.claims.request import Request
from harness.claims.settings import Settings
from harness.model.errors import InputError
from harness.model.experiment import Experiment

TABLES = ("let", "vary", "versus", "initial")
LISTS = ("start", "minimizer", "at")


@dataclass
class Task:
    id: str
    path: Path | None
    request: Request | None = None

    def take(self) -> Request:
        """Once only, so that a finished check's memory is freed."""
        request, self.request = self.request, None
        assert request
        return request

    @contextmanager
    def naming(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}: {error}" if self.path else str(error)) from None


def _toml(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        raise InputError(f'"{text[:70]}" is not a list or a table as TOML writes them') from None


def _value(text: str, listed: bool = True) -> Any:
    """A number, a list of numbers, a TOML list or table; or else a formula."""
    text = text.strip().replace("−", "-")
    try:
        values = [float(word) for word in text.strip("[]()").replace(",", " ").split()]
    except ValueError:
        values = []
    if text.startswith(("[[", "{")) or (text.startswith("[") and not values):
        return _toml(text)
    if text.startswith("[") or (len(values) > 1 and listed and ("," in text or " -" not in text)):
        return values
    return values[0] if len(values) == 1 else text


def overrides(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that flags set."""
    names = (item.name for item in dataclasses.fields(Experiment))
    keys = {name.rstrip("_"): options[name] for name in names if name in options}
    for key, given in keys.items():
        if key in TABLES:
            pairs = [item.partition("=") for item in given]
            for item, equals, _ in pairs:
                if not equals:
                    raise InputError(f'--{key} takes NAME=VALUE, not "{item}"')
            listed = {name: key == "vary" or name.strip() in LISTS for name, _, _ in pairs}
            keys[key] = {name.strip(): _value(text, listed[name]) for name, _, text in pairs}
        elif key in LISTS or key == "rule" or (key == "data" and given.startswith("[[")):
            keys[key] = _value(given)
    return keys


def _is_file(argument: str) -> bool:
    return argument.lower().endswith(".toml") or os.path.isfile(argument)


def rule(text: str) -> Any:
    """For an audit: a built-in rule, a table, or a file's experiment."""
    return ClaimFile.read(Path(text)).experiment if _is_file(text) else _value(text, False)


def tasks(options: Mapping[str, Any], settings: Settings) -> list[Task]:
    """An argument is a file if it is one or is named like one, and otherwise a claim."""
    flags, arguments = overrides(options), options.get("claims") or [None]
    size = (options["paths"], options["steps"]) if "paths" in options else None
    paths = [Path(argument) if argument and _is_file(argument) else None for argument in arguments]
    names, found = Counter(name_of(path) if path else "claim" for path in paths), []
    for argument, path in zip(arguments, paths, strict=True):
        file = ClaimFile.read(path) if path else ClaimFile(argument, Experiment(), {})
        name = name_of(path) if path else "claim"
        task = Task(name if names[name] == 1 else (path.parent / name).as_posix() if path else argument, path)
        with task.naming():
            own = file.over(settings, but=options).shared_by(len(arguments))
            claim = options.get("claim", file.claim)
            task.request = Request(claim, file.experiment.updated(flags), own, size, options.get("points"))
        if path:
            changed = {**flags, **({"claim": claim} if "claim" in options else {})}
            task.request.words = [task.request.words[0], str(path), *replay.flags(changed)]
        found.append(task)
    return found
