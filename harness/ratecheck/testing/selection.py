"""Which of a baseline's entries a pytest run was asked to produce."""

import fnmatch
import os
import shlex
from collections.abc import Container
from pathlib import Path

import pytest

from ratecheck.checking.claim_files import id_of, place_of, project_root
from ratecheck.regression.ids import place
from ratecheck.results.result import Result

SUFFIX = ".claim.toml"


def name_of(item: pytest.Item) -> str:
    return item.nodeid.partition("::")[2]


def key_of(item: pytest.Item) -> str:
    """That of the item's check, or of its first."""
    start = item.config.invocation_params.dir
    if getattr(item, "theorem", None):
        return item.reportinfo()[2]
    if item.path.name.endswith(SUFFIX):
        return id_of(item.path, start)
    return f"{place_of(item.path, start)}::{name_of(item)}"


class Selection:
    def __init__(self, config: pytest.Config) -> None:
        self.start, option = config.invocation_params.dir, config.option
        named = config.args if config.args_source is config.ArgsSource.ARGS and not option.pyargs else []
        self.everything = not named
        self.paths = [self._absolute(arg) for arg in named if "::" not in arg]
        self.ignored = [self._absolute(path) for path in option.ignore or ()]
        self.ignored_patterns = [str(self._absolute(pattern)) for pattern in option.ignore_glob or ()]
        # Such a run picks tests by name or by history, and so says nothing of any other.
        picks = option.keyword or getattr(option, "lf", False) or getattr(option, "stepwise", False)
        self.is_narrow = bool(picks or (named and not self.paths))
        folders = [self.start, *(path if path.is_dir() else path.parent for path in self.paths)]
        self.roots = list(dict.fromkeys(project_root(folder, self.start) for folder in folders))

    def _absolute(self, path: str) -> Path:
        return Path(os.path.normpath(self.start / path))

    def file_of(self, key: str, entry: Result) -> Path | None:
        """The file that an entry came from, if that is still there. A theorem's is in its replay command."""
        if not entry.form:
            endings = [""] if "::" in key else [SUFFIX, ".toml"]
            candidates = [root / (place(key) + ending) for root in self.roots for ending in endings]
        else:
            try:
                candidates = [self._absolute(place(word)) for word in shlex.split(entry.replay or "")[1:2]]
            except ValueError:
                return None
        return next(filter(os.path.isfile, candidates), None)

    def place_now(self, file: Path) -> str:
        """What the ids of a file's checks start with."""
        return (id_of if file.suffix == ".toml" else place_of)(file, self.start)

    def leaves_out(self, key: str, entry: Result, passed_over: Container[str], has_new: bool) -> bool:
        """Whether it is by request that the entry has no result. `passed_over` has the keys of tests."""
        if self.is_narrow or key in passed_over or key.rpartition(" #")[0] in passed_over:
            return True
        if not (file := self.file_of(key, entry)):
            # Among files that are named one by one, a new check may be this one under another name.
            return not (self.everything or has_new or any(path.is_dir() for path in self.paths))
        if any(map(file.is_relative_to, self.ignored)):
            return True
        if any(
            fnmatch.fnmatch(str(at), glob) for glob in self.ignored_patterns for at in (file, *file.parents)
        ):
            return True
        return not (self.everything or any(map(file.is_relative_to, self.paths)))
