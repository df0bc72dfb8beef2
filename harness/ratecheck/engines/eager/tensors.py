"""The `torch` engine's back end: what torch spells otherwise than NumPy."""

import functools
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ratecheck.engines.codegen.fusing import fused
from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.cpu import launch as cpu
from ratecheck.engines.eager.arrays import Library, advance
from ratecheck.engines.jobs import Outcome, Stretch
from ratecheck.errors import missing_extra
from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import FUNCTIONS, Array, Op

try:
    import torch
except ImportError:
    raise missing_extra("the torch engine", "torch") from None

FUSED = {Op.ADD: Op.ADD_PRODUCT, Op.SUB: Op.SUB_PRODUCT}


def _spelled(op: Op) -> Callable[..., Any]:
    own = FUNCTIONS[op].torch
    return functools.partial(own, torch) if own else getattr(torch, op)


class Tensors(Library):
    library = torch
    elementwise: Mapping[Op, Callable[..., Any]] = {
        **{op: _spelled(op) for op in FUNCTIONS},
        Op.ADD_PRODUCT: torch.addcmul,
        Op.SUB_PRODUCT: functools.partial(torch.addcmul, value=-1),
    }

    def __init__(self, device: str) -> None:
        self.device, self.numbers_at_once = device, 1 << (18 if device == "cpu" else 26)

    def array(self, values: Any) -> Any:
        return torch.tensor(np.asarray(values), device=self.device)

    def gather(self, columns: Any, rows: Any) -> Any:
        return torch.gather(columns, 1, rows.long().reshape(1, -1).expand(len(columns), -1)).unflatten(
            1, rows.shape
        )

    def operation(self, node: Node) -> Callable[..., Any]:
        if node.op == Op.POW and (power := node.args[1].literal) is not None:
            return (lambda base, _: base * base) if power == 2 else lambda base, _: base**power
        return node.data if node.op == Op.OPAQUE else super().operation(node)

    def prepared(self, roots: Sequence[Node]) -> Sequence[Node]:
        return fused(roots, lambda op, rest, a, b: graph.apply(FUSED[op], rest, a, b))

    def to_numpy(self, values: Any) -> Array:
        return values.cpu().numpy()

    def random(self, stream: Stream, stretch: Stretch, first: int, blocks: int) -> Any:
        """Made on the GPU where the gpu engine can run, and else copied there."""
        wanted = stream, stretch.seed, stretch.ids, first, blocks
        if self.device == "cuda" and importlib.util.find_spec("triton"):
            from ratecheck.engines.gpu import launch as gpu

            return gpu.numbers(*wanted).double()
        return torch.from_numpy(cpu.numbers(*wanted)).to(self.device).double()


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def run(device: str, stretches: Sequence[Stretch]) -> list[Outcome]:
    with torch.inference_mode(not any(stretch.kernel.opaque for stretch in stretches)):
        return [advance(stretch, Tensors(device)) for stretch in stretches]
