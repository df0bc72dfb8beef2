"""Compiled kernels on disk. The cache only saves time: a missing, damaged or full one changes no result."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs


def folder() -> Path:
    return Path(os.environ.get("RATECHECK_CACHE") or platformdirs.user_cache_dir("ratecheck"))


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returns, saved under a hash of the key with a checksum in front."""
    path = folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:40]}.bin"
    with contextlib.suppress(OSError):
        saved = path.read_bytes()
        if saved[:32] == hashlib.sha256(saved[32:]).digest():
            return saved[32:]
    content = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(path)
    return content
