"""The `ratecheck` command."""

import sys


def main() -> None:
    from harness.cli.app import app

    # Formulas and names have Greek letters, which a pipe's default encoding may lack.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    app(prog_name="ratecheck")
