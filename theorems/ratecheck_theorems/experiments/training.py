"""Training one network under the three schedules, with each seed as a path."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress

from ratecheck import Experiment, ModuleLoss, Paths

SCHEDULES = ("n^-0.5", "n^-0.7", "1/n")  # from the best to the worst, as the paper claims
METHOD = "msgd(0.9)"
Rows = tuple[Any, Any]  # inputs and targets
Measure = Callable[[Any, Any], Any]  # of outputs and targets: a mean over the rows


@dataclass(frozen=True)
class Study:
    network: Callable[[], Any]
    train: Rows
    test: Rows
    batch: int
    measures: Mapping[str, Measure]  # the first is the loss
    dtype: Any = torch.float64

    @property
    def figures(self) -> list[str]:
        return [f"{part} {name}" for part in ("training", "test") for name in self.measures]

    def starts(self, seed: int, seeds: int) -> np.ndarray:
        """Glorot's uniform weights and zero biases, as Keras has them."""
        found = []
        for own in np.random.SeedSequence(seed).generate_state(seeds).tolist():
            network, generator = self.network(), torch.Generator().manual_seed(own)
            for name, param in network.named_parameters():
                if param.ndim > 1:
                    torch.nn.init.xavier_uniform_(param, generator=generator)
                elif name.endswith("bias"):
                    torch.nn.init.zeros_(param)
            found.append(torch.nn.utils.parameters_to_vector(network.parameters()).detach().numpy())
        return np.array(found, float)

    def run(
        self, title: str, seed: int, seeds: int, epochs: int, scale: float, folder: Path | None = None
    ) -> np.ndarray:
        """The figures after each epoch: (schedule, epoch, figure, seed). With a folder it resumes."""
        starts, histories = self.starts(seed, seeds), []
        loss = ModuleLoss(self.network(), next(iter(self.measures.values())), self.dtype)
        per_epoch, console = len(self.train[0]) / self.batch, Console(stderr=True)
        identity = hashlib.sha256(repr((seed, seeds, scale, self.batch)).encode() + starts[0].tobytes())
        for part in (*self.train, *self.test):
            identity.update(part.contiguous().numpy())
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
            for i, schedule in enumerate(SCHEDULES):
                keys = {
                    "noise": f"reshuffle({self.batch})",
                    "method": METHOD,
                    "step": f"{scale!r}*{schedule}",
                }
                experiment = Experiment.from_keys({"loss": loss, "data": self.train, **keys})
                paths, history = Paths(experiment, starts, seed=seed, engine="torch"), []
                file = folder and folder / f"{identity.hexdigest()[:16]}-{i}.npz"
                if file and file.exists():
                    history = list(paths.resume(file))
                task = bars.add_task(
                    f"{title}, {schedule}", total=seeds * epochs * per_epoch, completed=seeds * paths.n
                )
                for epoch in range(len(history) + 1, epochs + 1):
                    paths.advance(
                        round(epoch * per_epoch) + 1 - paths.n, functools.partial(bars.advance, task)
                    )
                    history.append(self._measured(loss, paths.x))
                    if file:
                        paths.save(file, np.array(history))
                    if not console.is_terminal and (file or epoch == epochs):
                        console.print(f"{title}, {schedule}: epoch {epoch} of {epochs}", markup=False)
                histories.append(history[:epochs])
        return np.array(histories)

    def _measured(self, loss: ModuleLoss, x: np.ndarray) -> np.ndarray:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        points, found = torch.from_numpy(x.copy()).to(device), []
        together = max(1, 100_000 // x.shape[1])  # small networks go side by side
        for inputs, targets in (self.train, self.test):
            totals = torch.zeros(len(self.measures), len(x), dtype=torch.float64, device=device)
            for a, b in zip(inputs.to(device).split(500), targets.to(device).split(500), strict=True):
                with torch.no_grad():
                    outputs = torch.func.vmap(loss.outputs, (0, None), chunk_size=together)(points, a)
                for total, measure in zip(totals, self.measures.values(), strict=True):
                    total += len(a) * torch.func.vmap(measure, (0, None))(outputs, b)
            found.append(totals.cpu().numpy() / len(inputs))
        return np.concatenate(found)
