"""Losses that no formula describes: a torch function, or a module with a data set."""

import contextlib
import copy
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ratecheck.errors import InputError, missing_extra
from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Array, Op
from ratecheck.model.problem.loss import Loss

try:
    import torch
except ImportError:
    raise missing_extra("a Python function as the loss", "torch") from None

ROWS_AT_ONCE = 1 << 20  # paths times data rows in one call of the function

_lock = threading.RLock()  # a user's function may swap the parameters of a module that threads share


def _renew_lock() -> None:
    """A forked child has the lock, but not the thread that held it."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class _Copies(threading.local):
    """One thread's copy of a module on each device, since `functional_call` swaps parameters in place."""

    def __init__(self) -> None:
        self.on: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Copies, ()


class ModuleLoss:
    """`criterion(module(inputs), targets)` as a function of the module's trainable parameters.

    The module is copied, in this dtype and in evaluation mode. Its parameters are the default start.
    Pass `data=(inputs, targets)` to the experiment; the criterion must give the mean over the rows.
    """

    def __init__(self, module: Any, criterion: Callable[[Any, Any], Any], dtype: Any = torch.float64) -> None:
        self.criterion, self.dtype = criterion, dtype
        self._module, self._copies = copy.deepcopy(module).to("cpu", dtype).eval(), _Copies()
        trained = {name: p for name, p in self._module.named_parameters() if p.requires_grad}
        self._shapes = {name: p.shape for name, p in trained.items()}
        self.start = torch.nn.utils.parameters_to_vector(trained.values()).detach().double().numpy()

    def _cast(self, tensor: Any) -> Any:
        return tensor.to(self.dtype) if tensor.is_floating_point() else tensor

    def outputs(self, x: Any, inputs: Any) -> Any:
        copies, device = self._copies.on, str(x.device)
        if device not in copies:
            copies[device] = copy.deepcopy(self._module).to(device)
        pieces = self._cast(x).split([shape.numel() for shape in self._shapes.values()])
        parameters = {
            name: p.view(shape) for (name, shape), p in zip(self._shapes.items(), pieces, strict=True)
        }
        return torch.func.functional_call(copies[device], parameters, (self._cast(inputs),))

    def __call__(self, x: Any, inputs: Any, targets: Any) -> Any:
        return self.criterion(self.outputs(x, inputs), self._cast(targets))


class TorchLoss(Loss):
    """`function(x)`, or over data `function(x, *columns)`, which gives the mean over the rows it gets."""

    opaque = True

    def __init__(self, function: Callable[..., Any], x: Node, data: Any) -> None:
        columns = () if data is None else data
        if isinstance(data, torch.utils.data.Dataset):
            columns = next(iter(torch.utils.data.DataLoader(data, batch_size=len(data))))
        columns = columns if isinstance(columns, tuple | list) else (columns,)
        tensors = tuple(torch.as_tensor(column).detach().cpu() for column in columns)
        if len({len(tensor) for tensor in tensors}) > 1:
            raise InputError("the parts of data must have the same number of rows")
        self.x, self.rows = x, len(tensors[0]) if tensors else 0
        tensors = tuple(t.double() if t.is_floating_point() else t for t in tensors)
        self._value, self._gradient = (Batched(function, {"cpu": tensors}, flag) for flag in (False, True))

    def value(self, point: Node, batch: Node | None = None) -> Node:
        return graph.shaped(Op.OPAQUE, [point, *filter(None, [batch])], 1, self._value)

    def gradient(self, point: Node, batch: Node | None = None) -> Node:
        return graph.shaped(Op.OPAQUE, [point, *filter(None, [batch])], point.size, self._gradient)


@dataclass(frozen=True, eq=False)
class Batched:
    """The function or its gradient, over a batch of paths."""

    function: Callable[..., Any]
    columns: dict[str, tuple[Any, ...]]  # on each device in use
    differentiate: bool

    def __call__(self, points: Any, rows: Any = None) -> Any:
        device = str(points.device)
        if device not in self.columns:
            self.columns[device] = tuple(column.to(device) for column in self.columns["cpu"])
        columns, points = self.columns[device], points[:, 0].T
        rows = None if rows is None else rows[:, 0].T.long()
        width = rows.shape[-1] if rows is not None else len(columns[0]) if columns else 1
        axes = (0, *[None if rows is None else 0] * len(columns))
        count, parts = max(1, ROWS_AT_ONCE // width), []
        turn = contextlib.nullcontext() if type(self.function) is ModuleLoss else _lock
        for first in range(0, len(points), count):
            x = points[first : first + count].contiguous().detach().requires_grad_(self.differentiate)
            picked = None if rows is None else rows[first : first + count]
            with torch.set_grad_enabled(self.differentiate):
                batch = [column if picked is None else column[picked] for column in columns]
                with turn:
                    values = torch.func.vmap(self.function, axes)(x, *batch).reshape(len(x), 1)
                # Paths are independent, so the gradient of their sum holds each one's gradient.
                parts.append(torch.autograd.grad(values.sum(), x)[0] if self.differentiate else values)
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).T[:, None].double()

    def on_numpy(self, *args: Array) -> Array:
        try:
            return self(*(torch.from_numpy(np.array(arg)) for arg in args)).numpy()
        except (RuntimeError, TypeError, IndexError) as error:
            raise InputError(
                "the loss must map a float64 vector (and the data, if any) to one number with torch "
                f"operations that torch.func.vmap can batch; it raised: {str(error).splitlines()[0]}"
            ) from error
