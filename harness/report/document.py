"""Results as a JSON document."""

import dataclasses
import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness.claims.result import Result
from harness.model.errors import InputError

SCHEMA = 1


def as_dict(result: Result) -> dict[str, Any]:
    """With only the types that JSON has."""
    fields = json.loads(json.dumps(dataclasses.asdict(result)))
    if result.form is None:
        del fields["form"], fields["expected"]
    return fields


def dumps(results: Iterable[Result]) -> str:
    return (
        json.dumps({"schema": SCHEMA, "results": [as_dict(result) for result in results]}, allow_nan=False)
        + "\n"
    )


def require_writable(path: Path) -> None:
    """Fail before a long run, not after it."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write the file {path}")


def save(text: str, path: Path) -> None:
    """Replace the file in one move, so that it is never left half written."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # a device or a pipe is written to, not replaced
            path.write_text(text, encoding="utf-8")
            return
        with tempfile.TemporaryDirectory(dir=path.resolve().parent) as scratch:
            draft = Path(scratch, "draft")
            draft.write_text(text, encoding="utf-8")
            draft.replace(path.resolve())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
