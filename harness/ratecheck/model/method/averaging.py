"""Which point a metric speaks of: the last iterate, or an average of those so far."""

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.graph import N, Node
from ratecheck.expr.ops import Op
from ratecheck.expr.sequences import Sequence, sequence_of

KINDS: dict[str, dict[str, str | None]] = {
    "last": {},
    "average": {"weight": "1"},
    "weighted": {"weight": None},
    "suffix": {"share": "0.5", "weight": "1"},
}
SHORT = 3  # a far run's average forgets its first terms as n to minus this
SHORT_PART = SHORT / (N + SHORT)


def kind_of(text: str) -> str:
    return formula.call(text, KINDS, "iterate")[0]


def weight_of(text: str, scope: formula.Scope, last: int) -> Node:
    """The weight of x_n, in a run that ends at `last`."""
    name, given = formula.call(text, KINDS, "iterate")
    weight = formula.build(given["weight"], scope)
    if weight.size > 1 or not np.all(sequence_of(weight)(np.arange(1.0, min(last, 256) + 1)) >= 0):
        raise InputError("a weight is one number, of 0 or more for every n")
    if name == "suffix":
        share = formula.build(given["share"], scope)
        if share.size > 1 or not 0 < formula.fixed(share) <= 1:
            raise InputError("the share of the run to average is over 0, and 1 at most")
        weight = formula.read("where(n >= T - floor(s*T), w, 0)", {**scope, "s": share, "w": weight})
    return weight


def newest_part(weight: Node) -> Node:
    """The part that x_(n+1) has in the average of x_1..x_(n+1)."""
    if not weight.varies:
        return 1 / (N + 1)
    total = formula.ahead(graph.shaped(Op.CUMSUM, [weight], 1))
    return graph.where(total > 0, formula.ahead(weight) / total, 1)


def total_of(weights: Sequence) -> Asymptote:
    """How their sum grows."""
    form = Asymptote.of(weights)
    if form.summable():
        return Asymptote(0)
    return Asymptote(form.power + 1, form.logs + (form.power == -1))


def remembers_long(weights: Sequence | None) -> bool:
    """Whether a far run should shorten it. Weights that oscillate may pick out iterates, and are kept."""
    return bool(weights and (weights.smooth or weights.stepwise) and total_of(weights).power < SHORT)
