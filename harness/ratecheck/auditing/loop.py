"""A training loop's side of a scenario: the tensors, their gradients, and the calls."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ratecheck.auditing.checkpoint import reloaded
from ratecheck.auditing.scenarios import FACTORS, Scenario, Shape
from ratecheck.auditing.subject import Factory, Subject, described, torch
from ratecheck.expr.ops import Array

LEAST = 0.25  # of an ordinary float16 gradient, so that a small share of its square is still a number


@functools.lru_cache(maxsize=4)
def _normals(seed: int, count: int) -> Array:
    """All runs take their numbers from the start of one stream."""
    numbers = np.random.default_rng(seed).standard_normal(count)
    numbers.flags.writeable = False
    return numbers


def flat(tensor: Any) -> Array:
    """With a complex number as two real ones. It may share the tensor's memory."""
    values = (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True).ravel()
    return values.view(values.real.dtype) if values.dtype.kind == "c" else values


def _joined(parts: list[Array]) -> Array:
    return np.concatenate(parts, dtype=float) if len(parts) > 1 else parts[0].astype(float)


def _shaped(values: Array, shape: Shape, dtype: Any) -> Any:
    values = values.copy()
    tensor = torch.from_numpy((values.view(complex) if dtype.is_complex else values).reshape(shape))
    return tensor if dtype is torch.float64 else tensor.to(dtype)


def _laid_out(tensor: Any, layout: str) -> Any:
    if layout == "transposed" and tensor.ndim == 2:
        return tensor.T.contiguous().T
    if layout == "channels last" and tensor.ndim == 4:
        return tensor.contiguous(memory_format=torch.channels_last)
    return torch.stack([tensor, tensor + 1], -1)[..., 0] if layout == "view" else tensor


@functools.lru_cache(maxsize=32)
def _listed(rows: Sequence[int], ndim: int, dtype: Any) -> tuple[Any, Any]:
    """As an embedding gives them: in any order, and some twice, with a share each. Halves add up exactly."""
    indices = np.array([*rows[::-1], *rows[::-2]], dtype=np.int64)
    shares = 1 / np.bincount(indices)[indices].reshape(-1, *[1] * (ndim - 1))
    return torch.tensor(indices[None]), torch.tensor(shares).to(dtype)


def _sparse(dense: Any, only_nonzero: bool) -> Any:
    shape = dense.shape
    rows = (
        tuple(np.flatnonzero(flat(dense).reshape(shape[0], -1).any(1))) if only_nonzero else range(shape[0])
    )
    indices, shares = _listed(rows, len(shape), dense.dtype)
    values = dense.index_select(0, indices[0]).mul_(shares)
    return torch.sparse_coo_tensor(indices.clone(), values, shape)  # of copies, which torch may resize


class Loop:
    def __init__(self, factory: Factory, scenario: Scenario, seed: int) -> None:
        self.factory, self.scenario, shapes = factory, scenario, scenario.shapes
        self.dtypes = [getattr(torch, name) for name, _ in zip(itertools.cycle(scenario.dtypes), shapes)]
        self.sizes = [
            math.prod(s) * (1 + dtype.is_complex) for s, dtype in zip(shapes, self.dtypes, strict=True)
        ]
        self.parts = [slice(a, b) for a, b in itertools.pairwise([0, *itertools.accumulate(self.sizes)])]
        rows, width = scenario.steps + 2, sum(self.sizes)
        numbers = _normals(seed, 1 << max(16, (rows * width).bit_length()))
        self._noise = numbers[: rows * width].reshape(
            rows, width
        )  # the start, a steady gradient, each step's
        self.params = [self._tensor(i) for i in range(len(shapes))]
        self.factors = np.resize(scenario.groups or 1.0, len(self.params))
        self.options: dict[str, float] = {}
        self.closure_calls, self.unsaved = 0, ""

    def _tensor(self, i: int) -> Any:
        """From 0, a tiny move can be seen; from elsewhere, weight decay."""
        scenario, size = self.scenario, self.sizes[i]
        values = (
            self._noise[0, self.parts[i]] * np.tile([1, 0, 1e-3, 2], size // 4 + 1)[:size] * scenario.start
        )
        return torch.nn.Parameter(
            _laid_out(_shaped(values, scenario.shapes[i], self.dtypes[i]), scenario.layout)
        )

    def _rate(self, factor: float = 1) -> Any:
        rate = float(self.scenario.lr * factor)
        return torch.tensor(rate, dtype=torch.float64) if self.scenario.tensor_lr else rate

    def build(self) -> Subject:
        scenario, count = self.scenario, len(self.scenario.groups)
        params = self.params[:-1] if scenario.added_at else list(self.params)
        groups = [{"params": params[i::count], "lr": self._rate(f)} for i, f in enumerate(scenario.groups)]
        if scenario.own_options:
            usual = Subject(
                self.factory, [torch.nn.Parameter(params[0].detach().clone())], scenario.lr
            ).settings
            self.options = {key: FACTORS[key] for key in scenario.own_options if usual.get(key) is not None}
            own: dict[str, Any] = {key: factor * usual[key] for key, factor in self.options.items()}
            if "beta1" in own or "beta2" in own:
                betas = Subject(self.factory, [torch.nn.Parameter(params[0].detach().clone())], scenario.lr)
                if given := betas.optimizer.param_groups[0].get("betas"):
                    own["betas"] = tuple(own.get(f"beta{i}", beta) for i, beta in enumerate(given, 1))
            groups[-1] |= own
        subject = Subject(self.factory, groups or params, self._rate(), scenario.epochs)
        for group in subject.optimizer.param_groups:
            group.update(scenario.options)
        return subject

    def resumed(self, subject: Subject, by_file: bool) -> tuple[Subject, list[tuple[str, Any, Any]]]:
        """A new optimiser with the old one's state, and each tensor whose dtype the loading changed."""
        saved = [subject.tensors(param) for param in self.params]
        self.params = [torch.nn.Parameter(param.detach().clone()) for param in self.params]
        (new := self.build()).load(self._copied(subject.saved(), by_file), subject.steps)
        return new, [
            (key, old[key], loaded.dtype)
            for old, param in zip(saved, self.params, strict=True)
            for key, loaded in new.tensors(param).items()
            if key in old and old[key].dtype != loaded.dtype
        ]

    def _copied(self, state: list[Any], by_file: bool) -> list[Any]:
        """A state that `torch.save` refuses is noted, and can still be resumed from."""
        try:
            if by_file:
                return reloaded(state)
        except Exception as error:
            self.unsaved = described(error)
        return [copy.deepcopy(part) for part in state]

    def values(self) -> Array:
        return _joined([flat(param) for param in self.params])

    def move_to(self, x: Array) -> None:
        for param, part in zip(self.params, self.parts, strict=True):
            param.detach().copy_(_shaped(x[part], param.shape, param.dtype))

    def rates(self, subject: Subject) -> list[float]:
        groups = subject.optimizer.param_groups
        rates = {id(param): group.get("lr") for group in groups for param in group["params"]}
        return [float(rates.get(id(param)) or 0) for param in self.params]

    def scales(self, n: int) -> list[float | None]:
        scales = [self.scenario.scale(n, i) for i in range(len(self.params))]
        return [*scales[:-1], None] if n < (self.scenario.added_at or 0) else scales

    def gradient(self, n: int, x: Array, scales: list[float | None]) -> Array:
        """The pull of x is a number, even where x is none."""
        g = self._noise[1].copy() if self.scenario.steady else np.fmin(np.tanh(x), 1.0) + self._noise[n + 1]
        for shape, dtype, part, scale in zip(
            self.scenario.shapes, self.dtypes, self.parts, scales, strict=True
        ):
            if dtype is torch.float16:
                g[part] += np.copysign(LEAST, g[part])
            if self.scenario.sparse == "some" and g[part].size:  # at times, all of them
                g[part].reshape(shape[0], -1)[(np.arange(shape[0]) * n + n) % 5 < 2] = 0
            if scale != 1:
                g[part] *= scale or 0
        return g

    def hand_over(self, g: Array, scales: list[float | None]) -> Array:
        """Set each `grad`. Return the gradient as its dtype rounds it."""
        scenario, given = self.scenario, []
        for param, shape, part, scale in zip(self.params, scenario.shapes, self.parts, scales, strict=True):
            grad = _shaped(values := g[part], shape, dtype := param.dtype)
            given.append(values if dtype is torch.float64 else flat(grad).astype(float))
            grad = -grad if scenario.negated else grad
            if scale is None:
                param.grad = None
            elif scenario.sparse and values.size:
                param.grad = _sparse(grad, scenario.sparse == "some")
            elif scenario.reuse and param.grad is not None:
                param.grad.copy_(grad)
            elif scenario.layout == "gradients transposed":
                param.grad = _laid_out(grad, "transposed")
            else:
                param.grad = torch.empty_like(param).detach().copy_(grad) if scenario.layout else grad
        return _joined(given)

    def closure(self, g: Array, scales: list[float | None]) -> Callable[[], Any]:
        """Of a quadratic whose gradient is g at the point where the step starts."""
        start, curvature = self.values(), np.repeat([scale or 0.0 for scale in scales], self.sizes)
        sign, most = -1 if self.scenario.negated else 1, self.scenario.evaluations or math.inf
        last = self.closure_calls + most

        def evaluate() -> Any:
            self.closure_calls += 1
            away = self.values() - start
            value = sign * (1 + g @ away + curvature @ away**2 / 2)
            loss = torch.tensor(value, dtype=torch.float64, requires_grad=True).clone()
            if not loss.requires_grad:
                loss.backward()  # like any real closure, it fails where gradients are switched off
            self.hand_over(g + curvature * away if self.closure_calls <= last else np.zeros_like(g), scales)
            return loss

        return evaluate
