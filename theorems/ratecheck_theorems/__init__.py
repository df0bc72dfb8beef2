"""The catalogue: one module for each published statement, grouped by source."""

import importlib
import pkgutil
import re

from ratecheck import Theorem


def catalogue() -> tuple[Theorem, ...]:
    """The `theorem` of every module here, so that adding one takes only its own file."""
    names = [
        info.name
        for info in pkgutil.walk_packages(__path__, f"{__name__}.")
        if not re.search(r"\.(test_|experiments)", info.name)
    ]
    found = (getattr(importlib.import_module(name), "theorem", None) for name in names)
    return tuple(sorted(filter(None, found), key=lambda theorem: theorem.id))
