"""The `ratecheck` command: its entry point, and how it ends."""

import contextlib
import enum
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TextIO

from ratecheck.errors import InputError, RunError


class Status(enum.IntEnum):
    SUPPORTED = 0
    REFUTED = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    FAILURE = 4
    INTERRUPTED = 130


def status_of(work: Callable[[], int]) -> int:
    """What the work returns or, after one message, the status for how it failed."""
    try:
        return work()
    except InputError as error:
        return _told(Status.BAD_INPUT, str(error))
    except KeyboardInterrupt:
        return _told(Status.INTERRUPTED, "interrupted")
    except RunError as error:
        return _told(Status.FAILURE, str(error))
    except MemoryError:
        return _told(Status.FAILURE, "out of memory; try fewer paths, a smaller --budget or smaller data")
    except (Exception, SystemExit) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        return _told(Status.FAILURE, f"internal error ({cause}); set RATECHECK_TRACEBACK=1 to see where")


def _told(status: Status, message: str) -> Status:
    with contextlib.suppress(OSError, RunError):
        if os.environ.get("RATECHECK_TRACEBACK", "0") not in ("", "0"):
            traceback.print_exc()
        print(f"ratecheck: {message}", file=sys.stderr)
    return status


class _Stream:
    """A standard stream that fails with a RunError. Click and Rich would exit with 1 on a broken pipe."""

    def __init__(self, stream: TextIO, name: str) -> None:
        self._stream, self._name = stream, name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._reporting():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._reporting():
            self._stream.flush()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(f"cannot write to {self._name}: {error.strerror}") from None


def main() -> None:
    status = status_of(_run)
    if status in (Status.INTERRUPTED, Status.FAILURE):
        _leave(status)
    sys.exit(status)


def _run() -> int:
    if sys.stdout is None:
        raise RunError("standard output is closed")
    # Formulas and names have Greek letters, which a pipe's default encoding may lack.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    sys.stdout = _Stream(sys.stdout, "standard output")
    sys.stderr = sys.stderr and _Stream(sys.stderr, "standard error")
    from ratecheck.cli.app import app

    status = 0
    try:
        app(prog_name="ratecheck")
    except SystemExit as end:
        status = int(end.code or 0)
    if status != Status.FAILURE:
        sys.stdout.flush()
    return status


def _leave(status: int) -> NoReturn:
    """At once: an orderly exit would wait for any thread that is compiling. Results have been saved."""
    try:
        sys.stdout.flush()
    finally:
        os._exit(status)
