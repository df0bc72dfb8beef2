"""The `torch` engine's back end: the kernel's graph on whole tensors, with paths as a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from harness.engines import cpu
from harness.engines.jobs import Outcome, Stretch
from harness.engines.philox import Stream
from harness.model import graph
from harness.model.arrays import Arrays
from harness.model.errors import missing_extra
from harness.model.graph import Node
from harness.model.operations import ELEMENTWISE

try:
    import torch
except ImportError:
    raise missing_extra("the torch engine", "torch") from None

NUMBERS_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 26}


def _gamma(x: Any) -> Any:
    return torch.where((x < 0) & (torch.floor(x) % 2 == 1), -1, 1) * torch.exp(torch.lgamma(x))


_SPELLED_OTHERWISE: dict[str, Callable[..., Any]] = {
    "min": torch.minimum,
    "max": torch.maximum,
    "and": torch.logical_and,
    "or": torch.logical_or,
    "softplus": lambda u: torch.nn.functional.softplus(u, threshold=40),
    "gamma": _gamma,
}


class Tensors(Arrays):
    library = torch
    elementwise: Mapping[str, Callable[..., Any]] = {
        name: _SPELLED_OTHERWISE.get(name) or getattr(torch, name) for name in ELEMENTWISE
    }

    def __init__(self, device: str) -> None:
        self.device = device

    def array(self, values: Any) -> Any:
        return torch.from_numpy(np.array(values)).to(self.device)

    def indices(self, values: Any) -> Any:
        return values.long()

    def opaque(self, node: Node, args: list[Any]) -> Any:
        return node.data(*args)

    def compute(self, node: Node, args: list[Any]) -> Any:
        if node.op == "pow" and node.args[1].literal is not None:
            return args[0] ** node.args[1].literal  # torch has fast paths for a plain exponent
        return super().compute(node, args)


class _Routine:
    """Some roots of a kernel, ready to evaluate many times. Each value is freed after its last use."""

    def __init__(self, roots: Sequence[Node], tensors: Tensors, numbers: Any) -> None:
        self._roots, self._tensors = roots, tensors
        nodes = graph.order(roots)
        self._fixed = {
            node: numbers[..., node.data : node.data + node.size] if node.op == "number" else tensors.compute(node, [])
            for node in nodes
            if node.op in ("number", "const", "every_row")
        }
        last_use = {arg: node for node in nodes for arg in node.args if arg not in roots}
        self._plan = [
            (node, [arg for arg in set(node.args) if last_use.get(arg) is node])
            for node in nodes
            if node not in self._fixed and node.op != "state"
        ]

    def __call__(self, state: Mapping[Node, Any], row: Any, draws: Any = None) -> list[Any]:
        values = {**self._fixed, **state}
        for node, spent in self._plan:
            if node.args:
                values[node] = self._tensors.compute(node, [values[arg] for arg in node.args])
            else:
                values[node] = (row if node.op == "column" else draws)[..., node.data : node.data + node.size]
            for arg in spent:
                del values[arg]
        return [values[root] for root in self._roots]


def run(device: str, stretches: Sequence[Stretch]) -> list[Outcome]:
    with torch.no_grad():
        return [_run(stretch, Tensors(device)) for stretch in stretches]


def _run(stretch: Stretch, tensors: Tensors) -> Outcome:
    kernel, stops, paths = stretch.kernel, stretch.stops.tolist(), len(stretch.ids)
    numbers, table = tensors.array(stretch.numbers[None, None]), tensors.array(stretch.table[:, None, None])
    update, outputs = (_Routine(roots, tensors, numbers) for roots in (kernel.update, kernel.outputs))
    slots = tensors.array(stretch.state).T[:, None]
    state = {node: slots[..., node.data : node.data + node.size].contiguous() for node in kernel.state}
    draws, records = _draws(stretch, tensors.device), []

    def gathered(values: Sequence[Any]) -> Any:
        return torch.cat([value.expand(paths, 1, -1) for value in values], -1)[:, 0].T

    for k in range(1, len(stops)):
        for n in range(stops[k - 1], stops[k]):
            state = dict(zip(kernel.state, update(state, table[n - stops[0]], next(draws, None)), strict=True))
        if k < len(stops) - 1:
            records.append(gathered(outputs(state, table[stops[k] - stops[0]])))
            for slot, empty in kernel.restarts:
                state[graph.leaf("state", slot)] = torch.full_like(slots[..., :1], empty)
    stacked = torch.stack(records).cpu().numpy() if records else np.empty((0, len(kernel.outputs), paths))
    return Outcome(gathered(list(state.values())).cpu().numpy(), stacked)


def _draws(stretch: Stretch, device: str) -> Iterator[Any]:
    """Each step's random numbers, from the generator that the compiled engines use."""
    if not stretch.kernel.source:
        return
    stream, stop = Stream(stretch.kernel.source, stretch.kernel.draws), int(stretch.stops[-1])
    chunk = max(1, NUMBERS_AT_ONCE[device] // (stream.stride * max(len(stretch.ids), 128)))
    for start in range(int(stretch.stops[0]), stop, chunk):
        steps = min(chunk, stop - start)
        first, blocks, skip = stream.blocks(start, start + steps)
        if device == "cuda":
            from harness.engines import gpu

            numbers = gpu.numbers(stream, stretch.seed, stretch.ids, first, blocks)
        else:
            numbers = torch.from_numpy(cpu.numbers(stream, stretch.seed, stretch.ids, first, blocks))
        numbers = numbers[skip : skip + steps * stream.stride].unflatten(0, (steps, stream.stride))
        by_step = numbers[:, : stream.count].swapaxes(1, 2)[:, :, None]
        yield from by_step.to(torch.float64, memory_format=torch.contiguous_format)
