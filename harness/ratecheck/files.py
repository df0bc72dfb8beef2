"""Reading and writing users' files, with one clear message for each way that it can fail."""

import errno
import io
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ratecheck.errors import InputError, RunError

DEVICE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EPIPE)  # no fault of the input


@dataclass(frozen=True)
class FileKind:
    """What an output is. It may replace only an empty file, or one of its own kind."""

    name: str
    signature: bytes  # a pattern that matches at the start of every such file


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


def require_writable(path: Path, kind: FileKind) -> None:
    """Refuse a path that cannot be written, or whose content would be lost. Call it before a long run."""
    try:
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if path.is_dir() or not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
            raise InputError(f"cannot write the file {path}")
        if not path.is_file():
            return
        with path.open("rb") as file:
            head = file.read(1 << 16)
    except OSError as error:
        raise InputError(f"cannot write the file {path}: {error.strerror}") from None
    if head and not re.match(kind.signature, head, re.S):
        raise InputError(f"{path} exists and is not {kind.name}; choose another name, or delete it first")


def save(content: str | bytes, path: Path, kind: FileKind) -> None:
    """Replace the file in one move, so that it is never left half written. It keeps its permissions."""
    content = content.encode() if isinstance(content, str) else content
    require_writable(path, kind)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # a device or a pipe is written to, not replaced
            path.write_bytes(content)
            return
        with tempfile.TemporaryDirectory(dir=path.resolve().parent) as scratch:
            draft = Path(scratch, "draft")
            draft.write_bytes(content)
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path.resolve())
    except OSError as error:
        failure = RunError if error.errno in DEVICE_ERRORS else InputError
        raise failure(f"cannot write {path}: {error.strerror}") from None
