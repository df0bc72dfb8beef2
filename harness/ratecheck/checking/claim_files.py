"""Reading a claim file."""

import dataclasses
import os
import tomllib
from collections.abc import Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ratecheck.ensemble.settings import Settings
from ratecheck.errors import InputError
from ratecheck.files import read_text
from ratecheck.model.inputs.experiment import Experiment

MOST_MEGABYTES = 16
SETTINGS = ("budget", "margin")
ROOT_MARKS = ("pyproject.toml", "pytest.ini", "tox.ini", "setup.cfg", "setup.py", ".git")


@dataclass(frozen=True)
class ClaimFile:
    claim: Any
    experiment: Experiment
    settings: Mapping[str, Any]  # the keys that say how hard to look
    path: Path | None = None

    @classmethod
    def read(cls, path: Path) -> "ClaimFile":
        try:
            keys = tomllib.loads(read_text(path, MOST_MEGABYTES).replace("\N{NO-BREAK SPACE}", " "))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not valid TOML: {error}; formulas go in quotes") from None
        except InputError:
            raise
        except ValueError:
            raise InputError(f"{path} has a number with too many digits") from None
        for table in (keys, keys.get("versus")):  # a data file lies beside the claim file
            if isinstance(table, dict) and isinstance(table.get("data"), str):
                table["data"] = os.path.normpath(path.parent / table["data"].replace("\\", "/"))
        claim, settings = keys.pop("claim", None), {name: keys.pop(name) for name in SETTINGS if name in keys}
        try:
            return cls(claim, Experiment.from_keys(keys), settings, path)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def over(self, settings: Settings, but: Container[str] = ()) -> Settings:
        """The settings with the file's own, but for those that a flag has set."""
        return dataclasses.replace(settings, **{k: v for k, v in self.settings.items() if k not in but})


def name_of(path: Path) -> str:
    return path.name.removesuffix(".toml").removesuffix(".claim")


def project_root(folder: Path, start: Path) -> Path:
    """The nearest folder with a project's mark; or else `start`, if it lies above; or else the folder itself.

    pytest's own root would not do: it moves when the value of an option is a path outside the project.
    """
    above = (folder := Path(os.path.abspath(folder)), *folder.parents)
    marked = (one for one in above if any(os.path.exists(one / name) for name in ROOT_MARKS))
    return next(marked, start if start in above else folder)


def place_of(path: Path, start: Path) -> str:
    """A file's path within its project, for a run that started in this folder."""
    return Path(os.path.relpath(path, project_root(path.parent, start))).as_posix()


def id_of(path: Path, start: Path) -> str:
    """A claim file's id, which is the same for the command and for pytest."""
    return place_of(path, start).removesuffix(path.name) + name_of(path)
