"""Driving an optimiser through a scenario, and keeping everything that went in and came out."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ratecheck.auditing.scenarios import FACTORS, SCENARIOS, Scenario
from ratecheck.auditing.subject import Factory, Subject, described, isolated, load_factory, torch
from ratecheck.errors import unknown
from ratecheck.expr.ops import Array


@dataclass(frozen=True, kw_only=True)
class Trace:
    """Arrays are (step, coordinate), with the tensors laid end to end. Row i of `x` is before step i + 1."""

    x: Array
    g: Array
    present: Array
    lr: Array  # as the user set it
    rate: Array  # as it stood in the group, which a scheduler changes
    tensor: Array  # of each coordinate
    epsilon: Array  # of its dtype
    state_epsilon: Array  # of the coarsest dtype in its state, but no coarser than its own
    options: dict[str, Array]  # factors on the rule's coefficients
    settings: dict[str, float]  # the numbers in its first group, which hint at its coefficients
    raised: str | None  # in the step after the last
    cycled: Sequence[str]  # the options that its scheduler changes
    stalled: str | None  # a counter that did not keep up

    def place(self, coordinate: int) -> tuple[int, int]:
        """The tensor, and the element in it."""
        tensor = int(self.tensor[coordinate])
        return tensor, coordinate - int(np.argmax(self.tensor == tensor))


class _Loop:
    def __init__(self, factory: Factory, scenario: Scenario, seed: int) -> None:
        self.factory, self.scenario, self.random = factory, scenario, np.random.default_rng(seed)
        self.params = [self._tensor(i, shape) for i, shape in enumerate(scenario.shapes)]
        self.sizes = [math.prod(shape) for shape in scenario.shapes]
        self.factors = np.resize(scenario.groups or 1.0, len(self.params))
        self.options: dict[str, float] = {}

    def _tensor(self, i: int, shape: tuple[int, ...]) -> Any:
        """From 0, a tiny move can be seen; from elsewhere, weight decay."""
        values = self.random.normal(size=math.prod(shape)) * np.resize([1, 0, 1e-3, 2], math.prod(shape))
        dtype = getattr(torch, self.scenario.dtypes[i % len(self.scenario.dtypes)])
        tensor = torch.tensor(values.reshape(shape)).to(dtype)
        return torch.nn.Parameter(
            tensor.T.contiguous().T if self.scenario.transposed and len(shape) == 2 else tensor
        )

    def build(self) -> Subject:
        scenario, count = self.scenario, len(self.scenario.groups)
        groups = [
            {"params": self.params[i::count], "lr": scenario.lr * f} for i, f in enumerate(scenario.groups)
        ]
        if scenario.own_options:
            usual = _settings(Subject(self.factory, [torch.nn.Parameter(torch.zeros(2))], scenario.lr))
            self.options = {key: FACTORS[key] for key in scenario.own_options if key in usual}
            own: dict[str, Any] = {key: factor * usual[key] for key, factor in self.options.items()}
            if "beta1" in own or "beta2" in own:
                own["betas"] = tuple(own.get(key, usual[key]) for key in ("beta1", "beta2"))
            groups[-1] |= own
        return Subject(self.factory, groups or list(self.params), scenario.lr)

    def values(self, tensors: list[Any]) -> Array:
        return np.concatenate([tensor.detach().double().numpy().ravel() for tensor in tensors])

    def set_gradients(self, n: int, x: Array) -> tuple[Array, list[bool]]:
        parts = np.split(np.tanh(x) + self.random.normal(size=len(x)), np.cumsum(self.sizes)[:-1])
        scales, given = [self.scenario.scale(n, i) for i in range(len(parts))], []
        for param, part, scale in zip(self.params, parts, scales, strict=True):
            fresh = param.grad is None or not self.scenario.reuse
            grad = torch.empty_like(param, requires_grad=False) if fresh else param.grad
            given.append(grad.copy_(torch.from_numpy(part * (scale or 0)).reshape(param.shape)))
            param.grad = None if scale is None else grad
        return self.values(given), [scale is not None for scale in scales]

    def rates(self, subject: Subject) -> list[float]:
        groups = subject.optimizer.param_groups
        rates = {id(param): group.get("lr") for group in groups for param in group["params"]}
        return [float(rates.get(id(param)) or 0) for param in self.params]

    def resumed(self, subject: Subject) -> Subject:
        self.params = [torch.nn.Parameter(param.detach().clone()) for param in self.params]
        (new := self.build()).take_over(subject)
        return new


def _counters(subject: Subject, param: Any) -> dict[str, float]:
    entries = {**subject.optimizer.param_groups[0], **subject.state(param)}
    scalars = {
        k: v for k, v in entries.items() if isinstance(v, int | float) or getattr(v, "shape", 0) in ((), (1,))
    }
    return {key: float(value) for key, value in scalars.items()}


def record(factory: Factory, scenario: Scenario, seed: int, catch: bool = True) -> Trace:
    loop, raised, subject, settings = _Loop(factory, scenario, seed), None, None, {}
    xs, rows, lr, counting = [loop.values(loop.params)], [], scenario.lr * loop.factors, set[str]()
    try:
        subject = loop.build()
        settings = _settings(subject)
        for n in range(1, scenario.steps + 1):
            if n - 1 in scenario.resumed_at:
                subject = loop.resumed(subject)
            if n == scenario.halved_at and subject.scheduler is None and loop.rates(subject) == lr.tolist():
                lr = lr / 2
                for group in subject.optimizer.param_groups:
                    group["lr"] = group["lr"] / 2
            row = (*loop.set_gradients(n, xs[-1]), lr, loop.rates(subject))
            torch.default_generator.manual_seed(n)  # an optimiser may round at random
            subject.step()
            rows.append(row)
            xs.append(loop.values(loop.params))
            if n in (7, 11):
                equal = {key for key, value in _counters(subject, loop.params[0]).items() if value == n}
                counting = equal if n == 7 else counting & equal
    except Exception as error:
        if not catch:
            raise
        raised = described(error)
    tensor = np.repeat(np.arange(len(loop.sizes)), loop.sizes)
    epsilons = np.array([_epsilons(subject, param) for param in loop.params])[tensor]
    g = np.reshape([row[0] for row in rows], (len(rows), len(tensor)))
    present, lrs, rates = (
        np.reshape([row[i] for row in rows], (-1, len(loop.sizes)))[:, tensor] for i in (1, 2, 3)
    )
    last_group = tensor % max(len(scenario.groups), 1) == len(scenario.groups) - 1
    options = {key: np.where(last_group, factor, 1.0) for key, factor in loop.options.items()}
    cycled = [key for key, now in _settings(subject).items() if key in FACTORS and now != settings.get(key)]
    final = _counters(subject, loop.params[0]) if subject and not raised and present.all() else {}
    return Trace(
        x=np.array(xs),
        g=g,
        present=present.astype(bool),
        lr=lrs,
        rate=rates,
        tensor=tensor,
        epsilon=epsilons[:, 0],
        state_epsilon=epsilons[:, 1],
        options=options,
        settings=settings,
        raised=raised,
        cycled=cycled,
        stalled=_stalled({key: final[key] for key in sorted(counting & final.keys())}, len(rows)),
    )


def _stalled(counters: dict[str, float], steps: int) -> str | None:
    """bfloat16 cannot count past 256, nor float16 past 2,048."""
    for key, value in counters.items():
        if value in (256, 2048) and steps > value:
            return f"its counter '{key}' stopped at {value:.0f}, as one kept in 16 bits does"
    return None


def _settings(subject: Subject | None) -> dict[str, float]:
    group = dict(subject.optimizer.param_groups[0]) if subject else {}
    if isinstance(group.get("betas"), tuple | list):
        group |= zip(("beta1", "beta2"), group["betas"], strict=False)
    return {key: float(value) for key, value in group.items() if isinstance(value, int | float)}


def _epsilons(subject: Subject | None, param: Any) -> tuple[float, float]:
    own, state = torch.finfo(param.dtype).eps, subject.state(param).values() if subject else ()
    kept = [v for v in state if torch.is_tensor(v) and v.is_floating_point() and v.shape == param.shape != ()]
    return own, min(own, max((torch.finfo(v.dtype).eps for v in kept), default=own))


def drive(factory: Factory | str, situation: str, steps: int, seed: int = 0, **changes: Any) -> list[Array]:
    """Each parameter, flattened, after so many steps of a situation. An audit prints the call."""
    known = {scenario.name: scenario for scenario in SCENARIOS}
    if situation not in known:
        raise unknown("situation", situation, known)
    scenario = dataclasses.replace(known[situation], steps=steps, **changes)
    with isolated():
        trace = record(
            load_factory(factory) if isinstance(factory, str) else factory, scenario, seed, catch=False
        )
    return [trace.x[-1, trace.tensor == i] for i in range(len(scenario.shapes))]
