"""Progress, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape

PLAIN_INTERVAL = 10  # seconds between lines, where standard error is not a terminal


@contextmanager
def progress(label: str) -> Iterator[Callable[[int], None]]:
    """A callback for path-steps done. There is no bar, since nobody knows how many a verdict takes."""
    console, done, shown = Console(stderr=True), 0, time.monotonic()
    began = shown

    def report(path_steps: int) -> None:
        nonlocal done, shown
        done, now = done + path_steps, time.monotonic()
        if now - shown > (0.1 if console.is_terminal else PLAIN_INTERVAL):
            amount = f"{done / 1e6:,.0f} million" if done >= 1e7 else f"{done:,}"
            shown, line = now, f"{escape(label)}: {amount} path-steps in {now - began:.0f} s"
            (status.update if console.is_terminal else console.print)(line)

    with console.status(escape(label)) as status:
        yield report
