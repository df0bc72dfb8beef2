"""Driving an optimiser through a scenario, and keeping everything that went in and came out."""

import dataclasses
import functools
import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ratecheck.auditing.loop import Loop
from ratecheck.auditing.scenarios import FACTORS, KNOWN, SAVED, Scenario
from ratecheck.auditing.subject import (
    Factory,
    Subject,
    described,
    isolated,
    load_factory,
    on_purpose,
    torch,
)
from ratecheck.errors import unknown
from ratecheck.expr.ops import Array

FINEST = 1e-14  # a float64 implementation may order its sums in any way
SINGLE = 2.0**-23  # coefficients are kept in float32 at worst
SCHEDULER = 1e-9  # recursive schedulers lose this much of the rate
SAFETY = 4  # a tolerance is this many times the spread that rounding was seen to cause


@dataclass(frozen=True)
class Raised:
    error: Exception
    on_purpose: bool
    by_scheduler: bool

    def __str__(self) -> str:
        return described(self.error)


@dataclass(frozen=True)
class Recast:
    """A tensor of the state that came back from a checkpoint in another dtype."""

    step: int
    key: str
    old: str
    new: str
    widened_scalar: bool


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
    smallest: Array  # the gap between its dtype's numbers near 0
    state_epsilon: Array  # of the coarsest dtype in its state, but no coarser than its own
    options: dict[str, Array]  # factors on the rule's coefficients
    settings: dict[str, Any]  # the numbers in its first group, which hint at its coefficients
    raised: Raised | None  # in the step after the last
    cycled: Sequence[str]  # the options that its scheduler changes
    stalled: str | None  # a counter that did not keep up
    single_rate: bool  # its groups hold the rate as a float32 tensor
    recast: Sequence[Recast]
    unsaved: str  # the error from torch.save or torch.load
    closure_calls: int
    returns_loss: bool  # the one that its closure gave

    def place(self, coordinate: int) -> tuple[int, int]:
        """The tensor, and the element in it."""
        tensor = int(self.tensor[coordinate])
        return tensor, coordinate - int(np.argmax(self.tensor == tensor))

    def leading(self, count: int) -> Array:
        """The coordinates of each tensor's first elements."""
        return np.flatnonzero(np.arange(len(self.tensor)) - np.searchsorted(self.tensor, self.tensor) < count)

    def of(self, columns: Array) -> "Trace":
        """Only these coordinates."""
        held = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        arrays: dict[str, Any] = {k: v[..., columns] for k, v in held.items() if isinstance(v, np.ndarray)}
        return dataclasses.replace(self, **arrays, options={k: v[columns] for k, v in self.options.items()})

    def most(self, values: Array) -> Array:
        """The largest in each tensor that is not empty: (step, tensor)."""
        return np.maximum.reduceat(values, self._starts, axis=1)

    def total(self, values: Array) -> Array:
        return np.add.reduceat(values, self._starts, axis=1)

    @functools.cached_property
    def _starts(self) -> Array:
        return np.flatnonzero(np.diff(self.tensor, prepend=-1))

    def spread_over(self, values: Array) -> Array:
        """From (step, tensor) back to (step, coordinate)."""
        return np.repeat(values, np.diff(self._starts, append=len(self.tensor)), axis=1)


class Shake:
    """One more rounding error in each gradient, and in each tensor of the state after each step.

    Copies come in pairs with opposite errors, so that one of them crosses any switch that rounding could.
    In the first pair the errors keep their signs, which is how they pile up in a slow average.
    Each copy also gets other random numbers, since two sound implementations may draw them in another order.
    """

    def __init__(self, copy: int, epsilon: Array) -> None:
        self.copy, self.epsilon = copy, epsilon
        self._pattern = np.random.default_rng(copy // 2).choice([-1.0, 1.0], 8191) * (-1) ** copy

    def _signs(self, n: int, slot: int, size: int) -> Array:
        first = 613 * slot + 101 * n * (self.copy > 1)
        return self._pattern.take(np.arange(first, first + size), mode="wrap")

    def gradient(self, n: int, g: Array) -> Array:
        return g * (1 + self.epsilon * self._signs(n, 0, len(g)))

    def state(self, n: int, subject: Subject, params: list[Any]) -> None:
        tensors = itertools.chain.from_iterable(subject.tensors(param).values() for param in params)
        for slot, tensor in enumerate(tensors, 1):
            tensor = torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()
            if not tensor.is_floating_point() or tensor.is_sparse or _counts(tensor):
                continue
            kind, values = torch.finfo(tensor.dtype), tensor.double().numpy()
            error = np.maximum(abs(values) * max(kind.eps, FINEST), kind.tiny * kind.eps * (values != 0))
            signs = self._signs(n, slot, values.size).reshape(values.shape)
            tensor.copy_(torch.as_tensor(values + signs * np.nan_to_num(error, posinf=0)))


def _counts(tensor: Any) -> bool:
    return tensor.numel() == 1 and float(tensor).is_integer()


def has_single_scalars(subject: Subject, param: Any) -> bool:
    """Whether it holds a rate or a coefficient in float32. A count is exact there."""
    held = [*subject.tensors(param).values(), *subject.optimizer.param_groups[0].values()]
    held += [item for value in held if isinstance(value, tuple) for item in value]
    return any(
        torch.is_tensor(value) and value.dtype is torch.float32 and value.numel() == 1 and not _counts(value)
        for value in held
    )


class Run:
    """With a `lead`, each step starts from that run's parameters and gets its gradient, while it lasts."""

    def __init__(
        self,
        factory: Factory,
        scenario: Scenario,
        seed: int,
        lead: Trace | None = None,
        shake: Shake | None = None,
    ) -> None:
        self.loop, self.scenario, self.lead, self.shake = Loop(factory, scenario, seed), scenario, lead, shake
        self.subject: Subject | None = None
        self._seed = 10**6 * (1 + shake.copy) if shake else 0
        self._xs, self._lr = [self.loop.values()], scenario.lr * self.loop.factors
        self._rows: list[tuple[Array, list[bool], Array, list[float]]] = []
        self._settings: dict[str, Any] = {}
        self._counting: set[str] = set()
        self._recast: list[Recast] = []
        self._scheduling, self._returns_loss = False, False

    def _before(self, n: int, subject: Subject) -> Subject:
        """What a user does between two steps."""
        scenario, loop = self.scenario, self.loop
        if n - 1 in scenario.resumed_at:
            subject, changed = loop.resumed(subject, by_file=n - 1 in SAVED)
            for key, old, new in changed:
                widened = old.numel() == 1 and (old.dtype, new) == (torch.float32, torch.float64)
                before, after = (str(dtype).removeprefix("torch.") for dtype in (old.dtype, new))
                self._recast.append(Recast(n - 1, key, before, after, widened))
        if (
            n == scenario.halved_at
            and subject.scheduler is None
            and np.allclose(loop.rates(subject), self._lr, SINGLE, 0)
        ):
            self._lr = self._lr / 2
            for group in subject.optimizer.param_groups:
                group["lr"] = group["lr"] / 2
        if n == scenario.added_at:
            subject.optimizer.add_param_group({"params": loop.params[-1:], "lr": scenario.lr})
        if n == scenario.evaluated_at:
            subject.evaluate()
        return subject

    def _step(self, n: int, subject: Subject) -> None:
        scenario, loop, lead = self.scenario, self.loop, self.lead
        scales = loop.scales(n)
        g = lead.g[n - 1] if lead and n <= len(lead.g) else loop.gradient(n, self._xs[-1], scales)
        g = self.shake.gradient(n, g) if self.shake else g
        g = self._rows[-1][0] if scenario.repeated and n % 2 == 0 else loop.hand_over(g, scales)
        row = (g, [scale is not None for scale in scales], self._lr, loop.rates(subject))
        torch.default_generator.manual_seed(self._seed + n)
        if scenario.closure or scenario.closure_needed:
            for param in () if scenario.closure_needed else loop.params:
                param.grad = None
            self._returns_loss = subject.optimizer.step(loop.closure(g, scales)) is not None
        else:
            subject.optimizer.step()
        x = loop.values()
        self._scheduling = True
        subject.schedule()
        self._scheduling = False
        self._rows.append(row)
        self._xs.append(x)
        if self.shake:
            self.shake.state(n, subject, loop.params)
        if lead and n < len(lead.x) and (x != lead.x[n]).any():
            loop.move_to(lead.x[n])
        if n in (7, 11):
            equal = {key for key, value in _counters(subject, loop.params[0]).items() if value == n}
            self._counting = equal if n == 7 else self._counting & equal

    def record(self) -> Trace:
        random.seed(self._seed)  # an optimiser may round at random, or add noise
        np.random.seed(self._seed)
        torch.default_generator.manual_seed(self._seed)
        try:
            self.subject = self.loop.build()
            self._settings = self.subject.settings
            for n in range(1, self.scenario.steps + 1):
                self.subject = self._before(n, self.subject)
                self._step(n, self.subject)
        except Exception as error:
            return self._trace(Raised(error, on_purpose(error), self._scheduling))
        return self._trace(None)

    def _trace(self, raised: Raised | None) -> Trace:
        loop, rows, subject, groups = self.loop, self._rows, self.subject, len(self.scenario.groups)
        tensor = np.repeat(np.arange(len(loop.sizes)), loop.sizes)
        epsilon, smallest, state_epsilon = np.transpose([_precision(subject, p) for p in loop.params]).repeat(
            loop.sizes, 1
        )
        present, lr, rate = (_by_coordinate([row[i] for row in rows], loop.sizes) for i in (1, 2, 3))
        last_group = tensor % max(groups, 1) == groups - 1
        now, held = (subject.settings, subject.optimizer.param_groups) if subject else ({}, [])
        final = _counters(subject, loop.params[0]) if subject and not raised and present.all() else {}
        return Trace(
            x=np.array(self._xs),
            g=np.reshape([row[0] for row in rows], (len(rows), len(tensor))),
            present=present.astype(bool, copy=False),
            lr=lr,
            rate=rate,
            tensor=tensor,
            epsilon=epsilon,
            smallest=smallest,
            state_epsilon=state_epsilon,
            options={key: np.where(last_group, factor, 1.0) for key, factor in loop.options.items()},
            settings={key: float(value) for key, value in self._settings.items() if value is not None},
            raised=raised,
            cycled=[key for key in now if key in FACTORS and now[key] != self._settings.get(key)],
            stalled=_stalled({key: final[key] for key in sorted(self._counting & final.keys())}, len(rows)),
            single_rate=any(getattr(group.get("lr"), "dtype", None) is torch.float32 for group in held),
            recast=self._recast,
            unsaved=loop.unsaved,
            closure_calls=loop.closure_calls,
            returns_loss=self._returns_loss,
        )


def record(
    factory: Factory, scenario: Scenario, seed: int, lead: Trace | None = None, shake: Shake | None = None
) -> Trace:
    return Run(factory, scenario, seed, lead, shake).record()


def _by_coordinate(rows: Sequence[Any], sizes: list[int]) -> Array:
    """From each step's values for the tensors. Where those are alike, it takes no memory."""
    values = np.reshape(rows, (-1, len(sizes)))
    alike = (values == values[:, :1]).all()
    return np.broadcast_to(values[:, :1], (len(values), sum(sizes))) if alike else values.repeat(sizes, 1)


def _counters(subject: Subject, param: Any) -> dict[str, float]:
    entries = {**subject.optimizer.param_groups[0], **subject.state(param)}
    return {
        key: float(value)
        for key, value in entries.items()
        if isinstance(value, int | float)
        or (torch.is_tensor(value) and value.numel() == 1 and not value.is_complex() and not value.is_sparse)
    }


def _stalled(counters: dict[str, float], steps: int) -> str | None:
    """bfloat16 cannot count past 256, nor float16 past 2,048."""
    for key, value in counters.items():
        if value in (256, 2048) and steps > value:
            return f"its counter '{key}' stopped at {value:.0f}, as one kept in 16 bits does"
    return None


def _precision(subject: Subject | None, param: Any) -> tuple[float, float, float]:
    own, state = torch.finfo(param.dtype), subject.tensors(param).values() if subject else ()
    kept = [v for v in state if v.is_floating_point() and v.shape == param.shape != ()]
    coarsest = max((torch.finfo(v.dtype).eps for v in kept), default=own.eps)
    # Hardware may flush what is below the normal numbers to 0, except in float16.
    smallest = own.tiny * (own.eps if param.dtype is torch.float16 else 1)
    return own.eps, smallest, min(own.eps, coarsest)


def drive(
    factory: Factory | str,
    situation: str,
    steps: int,
    seed: int = 0,
    *,
    like: Factory | str | None = None,
    but: Mapping[str, Any] | None = None,
    **changes: Any,
) -> list[Array]:
    """Each parameter, flattened, after so many steps of a situation. An audit prints the call.

    With `like` or `but`, they are those of a second run, of that factory or with those further changes, which
    takes each step from the first run's parameters and with its gradient.
    """
    if situation not in KNOWN:
        raise unknown("situation", situation, KNOWN)
    for name in {*changes, *(but or ())} - set(
        fields := [field.name for field in dataclasses.fields(Scenario)]
    ):
        raise unknown("change", name, fields)
    scenario = dataclasses.replace(KNOWN[situation], steps=steps, **changes)
    with isolated(), np.errstate(all="ignore"):
        trace = record(first := load_factory(factory), scenario, seed)
        if like is not None or but is not None:
            second = first if like is None else load_factory(like)
            trace = record(second, dataclasses.replace(scenario, **(but or {})), seed, trace)
    if trace.raised:
        raise trace.raised.error
    return [trace.x[-1, trace.tensor == i] for i in range(len(scenario.shapes))]
