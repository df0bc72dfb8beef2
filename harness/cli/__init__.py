"""The `ratecheck` command."""

import os
import sys
from typing import NoReturn

INTERRUPTED = 130


def main() -> None:
    try:
        from harness.cli.app import app

        # Formulas and names have Greek letters, which a pipe's default encoding may lack.
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
        app(prog_name="ratecheck")
    except KeyboardInterrupt:
        _leave()
    except SystemExit as end:
        if end.code == INTERRUPTED:
            _leave()
        raise


def _leave() -> NoReturn:
    """At once: an orderly exit would wait for any thread that is compiling. Results have been saved."""
    try:
        sys.stdout.flush()
    finally:
        os._exit(INTERRUPTED)
