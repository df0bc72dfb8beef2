"""From arguments, flags and claim files to requests."""

import dataclasses
import os
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ratecheck.checking.claim_files import ClaimFile, id_of, name_of
from ratecheck.checking.request import Request
from ratecheck.checking.unused import pruned, unused
from ratecheck.claims.claim import Claim
from ratecheck.claims.parse import parse
from ratecheck.ensemble.settings import Settings
from ratecheck.errors import InputError
from ratecheck.expr.spelling import split_outside
from ratecheck.instances.space import Range
from ratecheck.model.inputs.experiment import Experiment

TABLES = ("let", "vary", "versus", "initial")
LISTS = ("start", "minimizer", "solution", "at")
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
POINTS = 20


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


def _key_value(key: str, text: str) -> Any:
    """What a flag's text means for this key."""
    if key == "header":
        return TRUTH.get(text.strip().lower(), text)
    if key == "field":
        quoted, bare = re.match(r"\s*\[\s*[\"']", text), text.strip().removeprefix("[").removesuffix("]")
        parts = _toml(text) if quoted else split_outside(bare, ",")
        return parts if len(parts) > 1 else parts[0]
    if key in ("data", "features"):
        return _toml(text) if text.startswith("[[" if key == "data" else "[") else text
    return _value(text) if key in (*LISTS, *TABLES, "rule") else text


def _table(key: str, items: list[str]) -> dict[str, Any]:
    table = {}
    for item in items:
        name, equals, text = (part.strip() for part in item.partition("="))
        if not equals:
            raise InputError(f'--{key} takes NAME=VALUE, not "{item}"')
        numeric = key != "versus" or name in ("step", "dimension")
        table[name] = _value(text, listed=key == "vary") if numeric else _key_value(name, text)
    return table


def overrides(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that flags set."""
    names = (item.name for item in dataclasses.fields(Experiment))
    keys = {name.rstrip("_"): options[name] for name in names if name in options}
    return {
        key: _table(key, given) if key in TABLES else _key_value(key, given) for key, given in keys.items()
    }


def _is_file(argument: str) -> bool:
    return argument.lower().endswith(".toml") or os.path.isfile(argument)


def rule(text: str) -> Any:
    """For an audit: a built-in rule, a table, or a file's experiment."""
    return ClaimFile.read(Path(text)).experiment if _is_file(text) else _value(text, False)


def tasks(verb: str, options: Mapping[str, Any], settings: Settings) -> list[Task]:
    """An argument is a file if it is one or is named like one, and otherwise a claim."""
    flags, arguments = overrides(options), options.get("claims") or [None]
    if verb == "run" and "to" in flags:
        raise InputError("--to has no effect on run, which measures up to --steps")
    files = [
        ClaimFile.read(Path(text)) if text and _is_file(text) else ClaimFile(text, Experiment(), {})
        for text in arguments
    ]
    if "claim" in options and any(file.claim is not None and not file.path for file in files):
        raise InputError("--claim replaces a file's claim; give it with files only, or by itself")
    found = [Task(name, file.path) for name, file in zip(_ids(files), files, strict=True)]
    spare, claims = [], []
    for task, file in zip(found, files, strict=True):
        with task.naming():
            claims.append(parse(options.get("claim", file.claim)))
            spare.append(unused(claims[-1], file.experiment.updated(flags)))
    for task, file, claim, own_spare in zip(found, files, claims, spare, strict=True):
        # A name in --let needs only one of the claims to use it.
        dropped = {name for name in own_spare if not all(name in other for other in spare)}
        let = {name: value for name, value in flags.get("let", {}).items() if f"let.{name}" not in dropped}
        own = file.over(settings, but=options).shared_by(len(files))
        with task.naming():
            task.request = _request(
                verb, claim, file, flags | ({"let": let} if "let" in flags else {}), options, own
            )
    return found


def _ids(files: list[ClaimFile]) -> list[str]:
    """A file's path in its project, or as given where two share that. Several claims go by their texts."""
    names = [id_of(file.path, Path.cwd()) if file.path else "claim" for file in files]
    counts = Counter(names)
    return [
        name
        if counts[name] == 1
        else (file.path.parent / name_of(file.path)).as_posix()
        if file.path
        else file.claim
        for name, file in zip(names, files, strict=True)
    ]


def _request(
    verb: str,
    claim: Claim,
    file: ClaimFile,
    flags: dict[str, Any],
    options: Mapping[str, Any],
    settings: Settings,
) -> Request:
    experiment, written = file.experiment.updated(flags), parse(file.claim) if "claim" in options else claim
    # What a file needs as it is written is no slip, even if a flag has now replaced what used it.
    slips = (
        unused(written, file.experiment).keys() | flags.keys() | {f"let.{n}" for n in flags.get("let", {})}
    )
    experiment = pruned(claim, experiment, keep=slips)
    size = (options["paths"], options["steps"]) if verb == "run" else None
    request = Request(
        claim, experiment, settings, size, options.get("points", POINTS) if verb == "sweep" else None
    )
    if "points" in options and not any(isinstance(axis, Range) for axis in request.space.axes.values()):
        raise InputError("--points has an effect only on a range in [vary], such as p=0.5..1")
    if file.path:
        request.replay_from(file, {**flags, "claim": options.get("claim")})
    return request
