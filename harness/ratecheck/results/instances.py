"""What the result of a search, a sweep or a theorem keeps of each instance, for comparisons."""

from typing import Any

from ratecheck.results.falls import fall_of
from ratecheck.results.result import Curve, Level, Result


class Instances:
    def __init__(self, results: dict[str, Result] | None = None) -> None:
        self.levels: dict[str, list[Level]] = {}
        self.falls: dict[str, Curve] = {}
        self.overflows: list[str] = []
        for name, result in (results or {}).items():
            self.add(name, result)

    def add(self, name: str, result: Result) -> None:
        """Of a run with many octaves it keeps the last four levels, and those at powers of eight."""
        levels = result.levels.get("", [])
        self.levels[name] = [
            level
            for level in levels
            if len(levels) <= 12 or level in levels[-4:] or int(level.n).bit_length() % 3 == 1
        ]
        if fall := fall_of(result):
            self.falls[name] = fall
        if result.overflowed:
            self.overflows.append(name)

    @classmethod
    def joined(cls, searches: dict[str, Result]) -> "Instances":
        """Those of several searches, each under its search's name."""
        kept = cls()
        for name, result in searches.items():
            kept.levels |= {f"{name}: {key}": levels for key, levels in result.levels.items()}
            kept.falls |= {f"{name}: {key}": fall for key, fall in result.falls.items()}
            kept.overflows += [f"{name}: {key}" for key in result.overflows]
        return kept

    def fields(self) -> dict[str, Any]:
        """Those of a `Result`."""
        return {"levels": self.levels, "falls": self.falls, "overflows": self.overflows}
