"""Which point a metric speaks of: the last iterate, or an average of those so far."""

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.graph import N, Node
from ratecheck.expr.ops import Op
from ratecheck.expr.sequences import sequence_of

KINDS: dict[str, dict[str, str | None]] = {
    "last": {},
    "average": {"weight": "1"},
    "weighted": {"weight": None},
    "suffix": {"share": "0.5", "weight": "1"},
}


def kind_of(text: str) -> str:
    return formula.call(text, KINDS, "iterate")[0]


def newest_part(text: str, scope: formula.Scope, last: int) -> Node:
    """The part that x_(n+1) has in the average of x_1..x_(n+1), in a run that ends at `last`."""
    name, given = formula.call(text, KINDS, "iterate")
    weight = formula.build(given["weight"], scope)
    if weight.size > 1 or not np.all(sequence_of(weight)(np.arange(1.0, min(last, 256) + 1)) >= 0):
        raise InputError("a weight is one number, of 0 or more for every n")
    if name == "suffix":
        share = formula.build(given["share"], scope)
        if share.size > 1 or not 0 < formula.fixed(share) <= 1:
            raise InputError("the share of the run to average is over 0, and 1 at most")
        weight = formula.read("where(n >= T - floor(s*T), w, 0)", {**scope, "s": share, "w": weight})
    if not weight.varies:
        return 1 / (N + 1)
    total = formula.ahead(graph.shaped(Op.CUMSUM, [weight], 1))
    return graph.where(total > 0, formula.ahead(weight) / total, 1)
