"""Reading and writing users' files, with one clear message for each way that it can fail."""

import io
import os
import tempfile
from pathlib import Path

from harness.model.errors import InputError


def read_bytes(path: Path, megabytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read((megabytes << 20) + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(content) > megabytes << 20:
        raise InputError(f"{path} is over the limit of {megabytes} MB")
    return content


def read_text(path: Path, megabytes: int) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, megabytes)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def require_writable(path: Path) -> None:
    """Fail before a long run, not after it."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write the file {path}")


def save(content: str | bytes, path: Path) -> None:
    """Replace the file in one move, so that it is never left half written."""
    content = content.encode() if isinstance(content, str) else content
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # a device or a pipe is written to, not replaced
            path.write_bytes(content)
            return
        with tempfile.TemporaryDirectory(dir=path.resolve().parent) as scratch:
            draft = Path(scratch, "draft")
            draft.write_bytes(content)
            draft.replace(path.resolve())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
