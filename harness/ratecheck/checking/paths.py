"""Paths that the caller steps and looks at, for studies that no claim describes."""

import contextlib
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ratecheck.engines import starting
from ratecheck.engines.choice import simulator
from ratecheck.engines.gpu.device import GpuError
from ratecheck.engines.jobs import Job
from ratecheck.engines.lowering import lower
from ratecheck.engines.moving import Patience, may_move, refuse_slow_card
from ratecheck.ensemble.settings import Settings
from ratecheck.errors import InputError
from ratecheck.expr.ops import Array
from ratecheck.files import FileKind, save
from ratecheck.model.build import read_system
from ratecheck.model.inputs.experiment import Experiment, numbers
from ratecheck.model.metrics import metric_of

SAVED = FileKind("a file of saved paths", rb"PK.{0,64}state\.npy")


class Paths:
    """One path from each row of `starts`. Path i gets the same noise in every experiment of the same seed.

    >>> paths = Paths(Experiment(loss="x^2/2", step=0.5, noise="none"), [[1], [4]])
    >>> paths.advance(2)
    >>> paths.n, paths.x.tolist()
    (3, [[0.25], [1.0]])
    """

    def __init__(
        self,
        experiment: Experiment,
        starts: Any,
        *,
        seed: int = 0,
        engine: str = "auto",
        threads: int | None = None,
    ) -> None:
        self._settings = Settings(seed, engine, threads)
        system, starts = read_system(experiment), numbers("starts", starts, 2)
        if starts.ndim != 2 or starts.shape[1] != system.x.size or system.horizon:
            raise InputError(
                f"paths need rows of {system.x.size} numbers as starts, and an experiment without T"
            )
        self._program = program = lower(system, {"unused": metric_of(system, "x1")})
        self._engine = simulator(self._settings.engine, program.kernel, self._settings.threads)
        self._state = starting.starts(program, seed, np.arange(len(starts)), starts)
        self._may_move, self.n = may_move(engine, threads) and not program.kernel.opaque, 1

    @property
    def x(self) -> Array:
        """(path, coordinate), at n."""
        return self._state[self._program.slots["x"]].T

    def advance(self, steps: int, progress: Callable[[int], None] = lambda _: None) -> None:
        """`progress` is told of path-steps as they are done."""
        ids, stop = np.arange(self._state.shape[1]), self.n + steps
        job = Job(self._program, self._settings.seed, ids, self._state, self.n, stop, np.array([], int))
        kernel = self._program.kernel
        if self._may_move and Patience().runs_out(job):
            with contextlib.suppress(GpuError):
                refuse_slow_card(kernel)
                self._state, self.n = simulator("gpu", kernel).advance([job], progress)[0].state, stop
                return
        self._state, self.n = self._engine.advance([job], progress)[0].state, stop

    def save(self, path: Path, notes: Array) -> None:
        """With an array of the caller's own. The file is replaced in one move."""
        np.savez(content := io.BytesIO(), state=self._state, n=self.n, notes=notes)
        save(content.getvalue(), path, SAVED)

    def resume(self, path: Path) -> Array:
        """Go on from a saved file, and return its notes."""
        try:
            with np.load(path, allow_pickle=False) as saved:
                self._state, self.n = saved["state"].reshape(self._state.shape), int(saved["n"])
                return saved["notes"]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{path} is damaged, or is of another run; delete it to start again") from None
