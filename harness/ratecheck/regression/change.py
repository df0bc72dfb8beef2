"""The ways in which a check can differ from its baseline."""

import enum
from dataclasses import dataclass


class Change(enum.StrEnum):
    REGRESSION = "regression"
    MISSING = "missing"
    WEAK = "too weak"
    IMPROVEMENT = "improvement"
    NEW = "new"
    UNCHANGED = "unchanged"
    NOT_RUN = "not run"

    @property
    def fails(self) -> bool:
        return self in (Change.REGRESSION, Change.MISSING, Change.WEAK)


@dataclass(frozen=True)
class Difference:
    change: Change
    reason: str
    size: str = ""  # in a few words, for a table
    weight: float = 0  # the size in tolerances, for putting the worst first
