"""Results as a versioned JSON document, with one result on each line."""

import dataclasses
import importlib.metadata
import json
import os
import platform
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ratecheck.errors import InputError
from ratecheck.files import FileKind, read_text, save
from ratecheck.results.result import Result

SCHEMA = 1
MOST_MEGABYTES = 512
RESULTS = FileKind(
    "a file of ratecheck's results", rb'(\xef\xbb\xbf)?\s*\{\s*"schema": ?1,\s*"(environment|results)"'
)
ALWAYS = ("id", "verdict", "reason", "exponent", "curve", "seed", "engine", "paths", "steps")


@dataclass(frozen=True)
class Document:
    results: list[Result]
    environment: dict[str, str] = field(default_factory=dict)
    finished: bool = True  # false while a run goes on, and if it was cut short
    selection: bool = False  # only some checks were asked for


def environment() -> dict[str, str]:
    """The versions and the hardware. A library that was never loaded had no part in the results."""
    found = {"python": platform.python_version()}
    for name in ("ratecheck", *filter(sys.modules.__contains__, ("numpy", "llvmlite", "torch", "triton"))):
        version = getattr(sys.modules.get(name), "__version__", None)
        found[name] = str(
            version or next((d.version for d in importlib.metadata.distributions(name=name)), "")
        )
    found["system"] = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    if native := sys.modules.get("ratecheck.engines.cpu.native"):
        found["processor"] = native.processor()[0]
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        found["gpu"] = torch.cuda.get_device_name()
    return found


def as_dict(result: Result) -> dict[str, Any]:
    """With only the types that JSON has, and without the optional fields that are unset."""
    unset = Result(verdict=None, reason="", engine="")
    kept = {
        item.name: getattr(result, item.name)
        for item in dataclasses.fields(result)
        if item.name in ALWAYS or getattr(result, item.name) != getattr(unset, item.name)
    }
    return msgspec.json.decode(msgspec.json.encode(kept, enc_hook=lambda value: value.item()))


def from_dict(fields: Any) -> Result:
    return msgspec.convert(fields, Result)


def assemble(
    entries: Iterable[str], where: dict[str, str], finished: bool = True, selection: bool = False
) -> str:
    marks = '"finished": false, ' * (not finished) + '"selection": true, ' * selection
    head = f'{{"schema": {SCHEMA}, "environment": {json.dumps(where)}, {marks}"results": [\n'
    return head + ",\n".join(entries) + "\n]}\n"


class Recorder:
    """Results as they finish. They are saved on the way, so that an interrupted run keeps them."""

    def __init__(self, path: Path | None, selection: bool = False) -> None:
        self.path, self.where = path, dict[str, str]()
        self.finished, self.selection = False, selection
        self.results: list[Result] = []
        self._lines: list[str] = []
        self._saved, self._due = 0, 0.0

    def add(self, result: Result) -> None:
        self.results.append(result)
        self._lines.append(json.dumps(as_dict(result), allow_nan=False))
        if time.monotonic() >= self._due or len(self.results) <= 16:
            self.flush()

    def finish(self, whole: bool = True) -> Document:
        """Save the results for the last time."""
        self.finished = whole
        if self.path:
            save(self.text(), self.path, RESULTS)
            self._saved = len(self._lines)
        return Document(self.results, environment() | self.where, whole, self.selection)

    def text(self) -> str:
        return assemble(self._lines, environment() | self.where, self.finished, self.selection)

    def flush(self) -> None:
        if self.path and self._saved < len(self._lines):
            began, self._saved = time.monotonic(), len(self._lines)
            save(self.text(), self.path, RESULTS)
            self._due = time.monotonic() + 20 * (time.monotonic() - began)  # saving stays a small part


def load(path: Path) -> Document:
    text = read_text(path, MOST_MEGABYTES)
    try:
        content = msgspec.json.decode(text)
        schema = content.get("schema") if isinstance(content, dict) else None
        if type(schema) is int and schema > SCHEMA:
            raise InputError(
                f"{path} has the newer format {schema}, and this reads {SCHEMA}; upgrade ratecheck"
            )
        if schema != SCHEMA:
            raise InputError(f'{path} is not a file of results: it has no "schema": {SCHEMA}')
        document = msgspec.convert(content, Document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}); restore it, or run the checks again") from None
    for result in document.results:
        for curve in (result.curve, *result.others.values(), *result.falls.values()):
            parts = (curve.mean, curve.low, curve.high, curve.predicted or curve.n)
            before_the_start = result.counts_steps and min(curve.n, default=1) < 1
            if any(len(part) != len(curve.n) for part in parts) or before_the_start:
                raise InputError(f"{path} is damaged (a curve of {result.key} is not whole); restore it")
    return document
