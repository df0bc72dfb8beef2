"""The `ratecheck` command."""

import sys

INTERRUPTED = 130


def main() -> None:
    try:
        from harness.cli.app import app

        # Formulas and names have Greek letters, which a pipe's default encoding may lack.
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
        app(prog_name="ratecheck")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
