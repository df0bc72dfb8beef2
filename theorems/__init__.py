"""The catalogue: one module for each published statement, grouped by source."""

import importlib
import pkgutil

from harness import Theorem


def catalogue() -> tuple[Theorem, ...]:
    """The `theorem` of every module here, so that adding one takes only its own file."""
    names = [
        info.name for info in pkgutil.walk_packages(__path__, f"{__name__}.") if ".test_" not in info.name
    ]
    found = (getattr(importlib.import_module(name), "theorem", None) for name in names)
    return tuple(sorted(filter(None, found), key=lambda theorem: (theorem.source, theorem.id)))
