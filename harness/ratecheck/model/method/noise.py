"""The noise laws, each a formula over the raw random numbers that the engines supply."""

import ast
import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import calculus, formula, graph
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.graph import PATH, N, Node, apply
from ratecheck.expr.ops import Op
from ratecheck.expr.sequences import sequence_of
from ratecheck.expr.spelling import split_outside
from ratecheck.model.method.draws import Dealer, noise_draws


@dataclass(frozen=True)
class Law:
    """A symmetric law: one coordinate of the noise is `scale * draw`.

    The raw numbers u (and w, where `words` is 2) come from `source`: "normal", or uniform on (-1, 1)
    with 32 bits ("coarse") or 53 ("fine"). Rare draws decide a heavy-tailed result, so those are fine.
    """

    parameters: dict[str, str | None]  # with their defaults; the last one is the scale
    source: str
    draw: str
    variance: str  # of the draw; negative where it is infinite
    largest: str  # how the largest of n draws grows
    words: int = 1
    tail: str | None = None  # the parameter that is the index of a power tail


LAWS = {
    "gaussian": Law({"scale": "1"}, "normal", "u", "1", "sqrt(2*log(n + 1))"),
    "uniform": Law({"half_width": "1"}, "coarse", "u", "1/3", "1"),
    "rademacher": Law({"scale": "1"}, "coarse", "where(u < 0, -1, 1)", "1", "1"),
    # Bailey's polar form of Student's t (Mathematics of Computation 62, 1994), without rejection.
    "student_t": Law(
        {"df": None, "scale": "1"},
        "fine",
        "sqrt(df*(exp(-2/df*log(abs(u))) - 1)) * cos(pi*w)",
        "where(df > 2, df/(df - 2), -1)",
        "n^(1/df)",
        words=2,
        tail="df",
    ),
    "pareto": Law(
        {"tail": None, "scale": "1"},
        "fine",
        "where(u < 0, -1, 1) * exp(-1/tail*log(abs(u)))",
        "where(tail > 2, tail/(tail - 2), -1)",
        "n^(1/tail)",
        tail="tail",
    ),
    "spikes": Law(
        {"chance": None, "scale": "1"},
        "fine",
        "where(abs(u) < chance, where(u < 0, -1, 1), 0)",
        "min(chance, 1)",
        "where(n*log(n + 1)*chance >= 1, 1, 0)",
    ),
}
ORDERS = ("minibatch", "reshuffle", "shuffle_once", "cyclic")  # in which data rows are taken
SIGNATURES: dict[str, dict[str, str | None]] = {
    "none": {},
    **{name: {"size": "1"} for name in ORDERS},
    **{name: law.parameters for name, law in LAWS.items()},
}
MAX_BATCH = 4096


@dataclass(frozen=True)
class Noise:
    """The noise of one experiment. It picks `batch` data rows, or is added to the gradient, or both."""

    batch: int = 0
    order: str | None = None  # of the rows
    added: Node = graph.ZERO
    raw: tuple[Node, ...] = ()  # the random numbers that it is made of
    variance: Node = graph.ZERO  # of each coordinate of `added`; negative where it is infinite
    largest: Node = graph.ZERO  # the size of the largest of n values of `added`
    parameters: dict[str, Node] = field(default_factory=dict)
    growth: float = 0  # the largest of n draws is about n to this power
    unbounded: bool = False
    tail: float | None = None  # moments of this order or more are infinite

    @property
    def in_epochs(self) -> bool:
        """Whether the rows come without replacement."""
        return self.order not in (None, "minibatch")

    @property
    def heavy(self) -> bool:
        """Whether it lacks a fifth moment, so that single draws can shape a whole run."""
        return self.growth > 0.2

    @property
    def light(self) -> bool:
        """Whether it has all moments, under a law whose shape does not change with n."""
        return not (self.growth or any(value.varies for value in self.parameters.values()))


def rows_drawn(raw: Node, rows: int) -> Node:
    """With replacement."""
    return apply(Op.FLOOR, abs(raw) * graph.param("rows", rows))


def read_noise(text: str, scope: formula.Scope, dimension: int, dealer: Dealer) -> Noise:
    if re.fullmatch(r"\s*(\d+\.?|\.\d)\d*([eE][-+]?\d+)?\s*", text):
        if float(text):
            raise InputError(f"a number alone names no law; write one such as gaussian({text.strip()})")
        return Noise()
    terms = [formula.call(term, SIGNATURES, "noise law") for term in split_outside(text, "+")]
    (name, given), *added = sorted(terms, key=lambda term: term[0] not in ORDERS)
    if added and (len(added) > 1 or name not in ORDERS or added[0][0] in ORDERS):
        raise InputError("a sum is of rows and one law, such as minibatch(8) + gaussian(0.1)")
    if name not in ORDERS:
        return _law(name, given, scope, dimension, noise_draws)
    size = formula.build(given["size"], scope)
    if size.size > 1 or (count := formula.fixed(size)) % 1 or not 1 <= count <= MAX_BATCH:
        raise InputError(f"the size of a minibatch is a whole number from 1 to {MAX_BATCH}")
    law = (
        _law(*added[0], scope, dimension, lambda source, size, _: dealer.deal(source, size))
        if added
        else Noise()
    )
    return dataclasses.replace(law, batch=int(count), order=name)


def _law(
    name: str,
    given: Mapping[str, ast.expr],
    scope: formula.Scope,
    dimension: int,
    draws: Callable[[str, int, int], Node],
) -> Noise:
    values = {key: formula.build(tree, scope) for key, tree in given.items()}
    if name == "none":
        return Noise()
    law = LAWS[name]
    *shape, scale_name = law.parameters
    if any(values[key].varies & PATH or values[key].size > 1 for key in shape):
        raise InputError(f"{shape[0]} is one number, which may depend on n but not on x")
    if values[scale_name].size not in (1, dimension):
        raise InputError(f"the scale has {values[scale_name].size} coordinates, and x has {dimension}")
    if not values[scale_name].varies and not np.any(formula.fixed(values[scale_name])):
        return Noise()
    values = {key: graph.as_argument(key, value) for key, value in values.items()}
    scale = values[scale_name]
    raw = {word: draws(law.source, dimension, i * dimension) for i, word in enumerate("uw"[: law.words])}
    names = {**values, **raw, "n": N}
    largest = formula.read(law.largest, names)
    return Noise(
        raw=tuple(raw.values()),
        added=scale * formula.read(law.draw, names),
        variance=calculus.squared(scale) * formula.read(law.variance, names),
        largest=abs(scale) * largest,
        parameters={key: values[key] for key in shape},
        growth=max(
            Asymptote.of(
                sequence_of(
                    largest if scale.varies & PATH else apply(Op.SQRT, graph.norm_sq(scale)) * largest
                )
            ).power,
            0,
        ),
        unbounded=law.largest != "1",
        tail=float(sequence_of(values[law.tail])(2.0**20)) if law.tail else None,
    )
