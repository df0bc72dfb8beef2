"""An ordinary trial on x²/2 with unit Gaussian noise, with the real optimiser taking the steps."""

import dataclasses
from typing import Any

import numpy as np

from ratecheck.auditing.scenarios import LONG_RUN
from ratecheck.auditing.subject import Factory, Subject, torch
from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.cpu import launch as cpu
from ratecheck.engines.jobs import Job, Outcome
from ratecheck.ensemble.runs import TRACES, Run, Simulation, Work
from ratecheck.ensemble.settings import Settings
from ratecheck.ensemble.trial import Trial
from ratecheck.expr.ops import Array
from ratecheck.model.system import System

LR, LOSS = LONG_RUN.lr, "x^2/2"
CHUNK, HORIZON = 128, 1 << 15  # steps
WIDTH = 2048  # paths for a claim; they cost little, and any that are added later need every step again


def metric(system: System) -> str:
    """A parameter holds the point where the gradient is taken."""
    return "gap" if system.query is system.x else "query^2/2"


def couples(factory: Factory) -> bool:
    """Whether one element's path changes with the others in its tensor, as under clipping by a norm."""

    def first_element(others: list[float]) -> list[float]:
        x = torch.nn.Parameter(torch.tensor([1.0, *others], dtype=torch.float64))
        subject, path = Subject(factory, [x], LR), []
        for n in range(1, 41):
            x.grad = np.sin(n) * torch.tensor([1.0, *others], dtype=torch.float64) + x.detach()
            subject.step()
            path.append(x[0].item())
        return path

    alone = first_element([])
    return not all(
        np.allclose(alone, first_element(others), 1e-7, 1e-9) for others in ([1e6, -3.0], [1e-3] * 99)
    )


class _Batch:
    """Paths as the elements of one parameter, under the noise that the engines would give them."""

    def __init__(self, factory: Factory, ids: Array, seed: int) -> None:
        self.ids, self.seed, self.n, self.total = ids, seed, 1, np.zeros(len(ids))
        self.traces = np.zeros((2, len(ids)))  # the sums of x and of the noise
        self.param = torch.nn.Parameter(torch.ones(len(ids), dtype=torch.float64))
        self.subject = Subject(factory, [self.param], LR)

    @property
    def x(self) -> Array:
        return self.param.detach().numpy()

    def advance(self, stop: int) -> None:
        stream = Stream("normal", 1)
        for start in range(self.n, stop, CHUNK):
            first, blocks, skip = stream.blocks(start, min(start + CHUNK, stop))
            for noise in cpu.numbers(stream, self.seed, self.ids, first, blocks)[skip:][
                : min(CHUNK, stop - start)
            ]:
                x = self.x
                self.total += x * x
                self.traces[0] += x
                self.traces[1] += noise
                self.param.grad = torch.from_numpy(x + noise)
                self.subject.step()
        self.n = stop

    def record(self, due: Array, stop: int) -> Array:
        """The gap at each checkpoint and its sum since the last: (checkpoint, 2, path)."""
        rows = []
        for n in due.tolist():
            self.advance(n)
            rows.append((self.x**2 / 2, self.total / 2))
            self.total = np.zeros(len(self.ids))
        self.advance(stop)
        return np.reshape(rows, (len(rows), 2, len(self.ids)))


class Driven(Simulation):
    """It keeps the rule's program, on which a check's pilot runs."""

    def __init__(self, like: Simulation, trial: "DrivenTrial") -> None:
        super().__init__(like.engine, like.program, like.seed, like.checkpoints)
        self.engine_name, self._trial = "the optimiser", trial
        self._batches: dict[int, _Batch] = {}  # by the first id of each

    def _run(self, job: Job) -> Work[Outcome]:
        yield from ()
        trial, slots = self._trial, self.program.slots
        if int(job.ids[0]) not in self._batches:
            parts = np.split(job.ids, 1 if trial.together else len(job.ids))
            self._batches |= {int(part[0]): _Batch(trial.factory, part, self.seed) for part in parts}
        batches = [batch for first, batch in self._batches.items() if job.ids[0] <= first <= job.ids[-1]]
        trial.ledger.spent += len(job.ids) * (job.stop - job.start)
        records = np.concatenate([batch.record(job.checkpoints, job.stop) for batch in batches], axis=2)
        state = self.program.flat({"x": np.concatenate([batch.x for batch in batches])[:, None]})
        for i, name in enumerate(TRACES):
            state[slots[name]] = np.concatenate([batch.traces[i] for batch in batches])
        return Outcome(state, records[:, : len(self.program.outputs)])


class DrivenTrial(Trial):
    def __init__(self, system: System, settings: Settings, factory: Factory, together: bool) -> None:
        super().__init__(
            system, metric(system), dataclasses.replace(settings, engine="cpu"), expectation=True
        )
        self.factory, self.together = factory, together

    @property
    def horizon(self) -> int:
        return HORIZON

    @property
    def first_paths(self) -> int:
        return WIDTH

    def run(self, *args: Any, **kwargs: Any) -> Run:
        like = super().run(*args, **kwargs)
        assert isinstance(like, Simulation)
        return Driven(like, self)
