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
