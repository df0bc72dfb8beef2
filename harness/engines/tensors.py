"""The `torch` engine's back end: the kernel's graph on whole tensors, with paths as a batch."""

import functools
from collections import Counter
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

NUMBERS_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 26}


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
    } | {"add_product": torch.addcmul, "sub_product": functools.partial(torch.addcmul, value=-1)}

    def __init__(self, device: str) -> None:
        self.device = device

    def array(self, values: Any) -> Any:
        return torch.from_numpy(np.array(values)).to(self.device)

    def gather(self, columns: Any, rows: Any) -> Any:
        return torch.gather(columns, 1, rows.long().reshape(1, -1).expand(len(columns), -1)).unflatten(
            1, rows.shape
        )

    def operation(self, node: Node) -> Callable[..., Any]:
        if node.op == "pow" and (power := node.args[1].literal) is not None:
            return (lambda base, _: base * base) if power == 2 else lambda base, _: base**power
        return node.data if node.op == "opaque" else super().operation(node)


def _fused(roots: Sequence[Node]) -> list[Node]:
    """With a + b*c and a - b*c as single operations, where nothing else needs the product."""
    uses = Counter([*roots, *(arg for node in graph.order(roots) for arg in node.args)])

    def fuse(node: Node, args: list[Node]) -> Node:
        for place in {"add": (1, 0), "sub": (1,)}.get(node.op, ()):
            if args[place].op == "mul" and uses[node.args[place]] == 1:
                return graph.apply(f"{node.op}_product", args[1 - place], *args[place].args)
        return graph.rebuild(node, args)

    return graph.rewrite(roots, fuse)


class _Routine:
    """Some roots of a kernel as a list of calls on numbered values, each freed after its last use."""

    def __init__(self, roots: Sequence[Node], inputs: Sequence[Node], tensors: Tensors, numbers: Any) -> None:
        roots = _fused(roots)
        nodes = [*inputs, *graph.order(roots, known=set(inputs))]
        place = {node: i for i, node in enumerate(nodes)}
        last_use = {arg: node for node in nodes for arg in node.args if arg not in roots}
        self._roots, self._calls = [place[root] for root in roots], []
        self._fixed: list[Any] = []
        for node in nodes[len(inputs) :]:
            if node.args:
                spent = [place[arg] for arg in set(node.args) if last_use.get(arg) is node]
                self._calls.append(
                    (place[node], tensors.operation(node), [place[arg] for arg in node.args], spent)
                )
                self._fixed.append(None)
            else:
                self._fixed.append(
                    numbers[node.data : node.data + node.size]
                    if node.op == "number"
                    else tensors.operation(node)()
                )

    def __call__(self, *inputs: Any) -> list[Any]:
        values = [*inputs, *self._fixed]
        for place, operation, args, spent in self._calls:
            values[place] = operation(*[values[arg] for arg in args])
            for arg in spent:
                values[arg] = None
        return [values[root] for root in self._roots]


def run(device: str, stretches: Sequence[Stretch]) -> list[Outcome]:
    with torch.inference_mode(not any(stretch.kernel.opaque for stretch in stretches)):
        return [_run(stretch, Tensors(device)) for stretch in stretches]


def _run(stretch: Stretch, tensors: Tensors) -> Outcome:
    kernel, stops, paths = stretch.kernel, stretch.stops.tolist(), len(stretch.ids)
    numbers, slots = tensors.array(stretch.numbers[:, None, None]), tensors.array(stretch.state[:, None])
    columns = [graph.leaf("column", i, varies=graph.STEP) for i in range(kernel.columns)]
    drawn = [node for node in graph.order(kernel.update) if node.op == "draws"]
    update = _Routine(kernel.update, [*kernel.state, *columns, *drawn], tensors, numbers)
    outputs = _Routine(kernel.outputs, [*kernel.state, *columns], tensors, numbers)
    table = [column.unbind() for column in tensors.array(stretch.table.T[:, :, None, None, None])]
    state = [slots[node.data : node.data + node.size] for node in kernel.state]
    draws, records = _draws(stretch, drawn, tensors.device), []

    def gathered(values: Sequence[Any]) -> Any:
        return torch.cat([value.expand(-1, 1, paths) for value in values])[:, 0]

    for k in range(1, len(stops)):
        for row in range(stops[k - 1] - stops[0], stops[k] - stops[0]):
            state = update(*state, *[column[row] for column in table], *next(draws, ()))
        if k < len(stops) - 1:
            records.append(gathered(outputs(*state, *[column[stops[k] - stops[0]] for column in table])))
            for slot, empty in kernel.restarts:
                state[kernel.state.index(graph.leaf("state", slot))] = torch.full_like(slots[:1], empty)
    stacked = torch.stack(records).cpu().numpy() if records else np.empty((0, len(kernel.outputs), paths))
    return Outcome(gathered(state).cpu().numpy(), stacked)


def _draws(stretch: Stretch, leaves: Sequence[Node], device: str) -> Iterator[Any]:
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
        numbers = numbers[skip : skip + steps * stream.stride].unflatten(0, (steps, stream.stride, 1))
        yield from zip(
            *(numbers[:, leaf.data : leaf.data + leaf.size].double().unbind() for leaf in leaves), strict=True
        )
