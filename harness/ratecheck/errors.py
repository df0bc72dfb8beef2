"""The errors that users are meant to see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and the fix."""


class RunError(RuntimeError):
    """The input was good, but the run could not finish, as when a cluster is lost. There is no verdict."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest as a hint."""
    names = sorted(known)
    near = difflib.get_close_matches(name, names, n=1)
    hint = f"did you mean '{near[0]}'?" if near else f"choose from {', '.join(names[:30])}"
    return InputError(f"unknown {kind} '{name}': {hint}")


def missing_extra(feature: str, extra: str) -> InputError:
    return InputError(
        f"{feature} needs the '{extra}' extra: run pip install '.[{extra}]' in ratecheck's folder"
    )
