"""Matching checks with a baseline's entries."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ratecheck.results.result import Result


def keyed(results: Sequence[Result]) -> dict[str, Result]:
    """By id and form. Results that share those are told apart by their order."""
    seen: Counter[str] = Counter()
    found = {}
    for result in results:
        seen[result.key] += 1
        found[result.key + (f" #{seen[result.key]}" if seen[result.key] > 1 else "")] = result
    return found


def place(key: str) -> str:
    """The path that a key starts with."""
    return key.partition("::")[0].partition(" #")[0]


def moves(old: Iterable[str], new: Iterable[str]) -> dict[str, str]:
    """Old paths, each with the only new one that is the same path from another root: `a` and `claims/a`."""
    before, after = set(map(place, old)), set(map(place, new))
    gone, come = before - after, after - before
    pairs = [(a, b) for a in gone for b in _tails(a) if b in come]
    pairs += [(a, b) for b in come for a in _tails(b) if a in gone]
    sources, targets = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)
    return {a: b for a, b in pairs if sources[a] == targets[b] == 1}


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[i:]) for i in range(1, len(parts))]
