"""The noise laws, each a formula over the raw random numbers that the engines supply."""

import re
from dataclasses import dataclass, field

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import calculus, formula, graph
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.graph import PATH, N, Node, apply
from ratecheck.expr.ops import Op
from ratecheck.expr.sequences import sequence_of
from ratecheck.model.method import reshuffle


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
SIGNATURES: dict[str, dict[str, str | None]] = {
    "none": {},
    "minibatch": {"size": "1"},
    "reshuffle": {"size": "1"},
    **{name: law.parameters for name, law in LAWS.items()},
}
MAX_BATCH = 4096


@dataclass(frozen=True)
class Noise:
    """The noise of one experiment. It is added to the gradient, or it picks `batch` data rows."""

    source: str | None = None
    count: int = 0  # raw numbers for each step
    batch: int = 0
    reshuffled: bool = False  # the rows come in epochs without replacement
    added: Node = graph.ZERO
    variance: Node = graph.ZERO  # of each coordinate of `added`; negative where it is infinite
    largest: Node = graph.ZERO  # the size of the largest of n values of `added`
    parameters: dict[str, Node] = field(default_factory=dict)
    growth: float = 0  # the largest of n draws is about n to this power
    unbounded: bool = False
    tail: float | None = None  # moments of this order or more are infinite

    @property
    def heavy(self) -> bool:
        """Whether it lacks a fifth moment, so that single draws can shape a whole run."""
        return self.growth > 0.2

    @property
    def light(self) -> bool:
        """Whether it has all moments, under a law whose shape does not change with n."""
        return not (self.growth or any(value.varies for value in self.parameters.values()))


def draws(count: int) -> Node:
    return graph.leaf(Op.DRAWS, 0, count)


def read_noise(text: str, scope: formula.Scope, dimension: int) -> Noise:
    if re.fullmatch(r"\s*(\d+\.?|\.\d)\d*([eE][-+]?\d+)?\s*", text):
        if float(text):
            raise InputError(f"a number alone names no law; write one such as gaussian({text.strip()})")
        return Noise()
    name, given = formula.call(text, SIGNATURES, "noise law")
    values = {key: formula.build(tree, scope) for key, tree in given.items()}
    if name in ("minibatch", "reshuffle"):
        size = formula.fixed(values["size"])
        if values["size"].size > 1 or size % 1 or not 1 <= size <= MAX_BATCH:
            raise InputError(f"the size of a minibatch is a whole number from 1 to {MAX_BATCH}")
        if name == "reshuffle":
            return Noise("coarse", reshuffle.WORDS, int(size), reshuffled=True)
        return Noise("fine", int(size), int(size))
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
    raw = {word: graph.leaf(Op.DRAWS, i * dimension, dimension) for i, word in enumerate("uw")}
    names = {**values, **raw, "n": N}
    largest = formula.read(law.largest, names)
    return Noise(
        law.source,
        law.words * dimension,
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
