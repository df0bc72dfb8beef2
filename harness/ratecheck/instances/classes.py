"""Classes of functions, each as a few shapes. Every value of a shape's ranges gives a member of its class.

Each has its minimiser at 0, and starts R away. Among them are the members that are worst in the literature.

The smooth shapes are quadratics, Huber's losses, quadratics with a flatter band, piecewise quadratics, sums
of ridges in two dimensions and, without strong convexity, flat powers. The Lipschitz ones are maxima of
lines, narrow valleys and, for bounds, maxima of linear functions in T dimensions.
"""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

from ratecheck.errors import InputError
from ratecheck.expr.spelling import names_in
from ratecheck.instances.space import read_axis
from ratecheck.model.inputs.experiment import Experiment, mentions
from ratecheck.model.inputs.keys import read_number
from ratecheck.model.inputs.named_losses import CLASSES, loss_name

SIZES, CONDITIONS = "0.01..100", "1.01..1000"  # of a constant that is not fixed, and of L/mu


@dataclass(frozen=True)
class Shape:
    """Its loss is in u = x/R. For a smooth class it is 1-smooth, and otherwise 1-Lipschitz."""

    name: str
    loss: str
    vary: dict[str, Any] = field(default_factory=dict)
    start: str = "R"
    dimension: int | str = 1
    let: dict[str, str] = field(default_factory=dict)


def _ramp(u: str, start: str) -> str:
    """Its curvature is 1 from the start on, and 0 before."""
    return f"max({u} - {start}, 0)^2/2"


def _pieces(u: str, side: str) -> str:
    near, middle, far, bend, gap = (f"{name}_{side}" for name in ("near", "middle", "far", "bend", "width"))
    return (
        f"{near}*max({u}, 0)^2/2 + ({middle} - {near})*{_ramp(u, bend)}"
        f" + ({far} - {middle})*{_ramp(u, f'{bend}*(1 + {gap})')}"
    )


def _ridge(i: int) -> str:
    along = f"(cos(angle_{i})*x1 + sin(angle_{i})*x2)/R"
    return f"weight_{i}*({_ramp(along, f'bend_{i}')} - {_ramp(along, f'bend_{i} - width_{i}')})"


def _largest_curvature(count: int) -> str:
    """Of all the ridges together: the larger eigenvalue of the sum of their weights times u u'."""
    sums = [
        " + ".join(f"weight_{i}{part.format(i)}" for i in range(1, count + 1))
        for part in ("", "*cos(2*angle_{})", "*sin(2*angle_{})")
    ]
    return "({} + sqrt(({})^2 + ({})^2))/2".format(*sums)


SIDES, RIDGES = ("right", "left"), 3
SMOOTH = [
    Shape("a quadratic", "curvature*(x/R)^2/2", {"curvature": "0..1"}),
    Shape("Huber's loss", "where(abs(x/R) < bend, (x/R)^2/2, bend*abs(x/R) - bend^2/2)", {"bend": "1e-7..2"}),
    Shape(
        "a quadratic in two dimensions",
        "(curvature*x1^2 + x2^2)/(2*R^2)",
        {"curvature": "1e-4..1", "angle": "0..1.57"},
        "R*where(index == 1, cos(angle), sin(angle))",
        2,
    ),
    # The heavy ball cycles on these (Lessard, Recht and Packard, 2016).
    Shape(
        "a quadratic with a flatter band",
        f"(x/R)^2/2 - (1 - curvature)*({_ramp('x/R', 'bend')} - {_ramp('x/R', 'bend*(1 + width)')})",
        {"curvature": "0..1", "bend": "0.01..2", "width": "0.1..30"},
    ),
    Shape(
        "a piecewise quadratic",
        f"{_pieces('x/R', 'right')} + {_pieces('-x/R', 'left')}",
        {f"{name}_{side}": "0..1" for side in SIDES for name in ("near", "middle", "far")}
        | {f"bend_{side}": "0.001..2" for side in SIDES}
        | {f"width_{side}": "0.1..30" for side in SIDES},
    ),
    Shape(
        "a sum of ridges",
        f"({' + '.join(map(_ridge, range(1, RIDGES + 1)))})/steepest",
        {
            f"{name}_{i}": values
            for i in range(1, RIDGES + 1)
            for name, values in (
                ("angle", "-3.2..3.2"),
                ("weight", "0.1..1"),
                ("bend", "0..1"),
                ("width", "0.001..4"),
            )
        },
        "R*where(index == 1, 1, 0)",
        2,
        {"steepest": _largest_curvature(RIDGES)},
    ),
]
# Each of those is a quadratic near its minimum, where methods are fast. These are as flat as a power.
FLAT = [
    Shape(
        f"a power {p}",
        f"min(abs(x/R), 1)^{p}/{p * (p - 1)} + max(abs(x/R) - 1, 0)/{p - 1}",
    )
    for p in (4, 32)
]
LIPSCHITZ = [
    Shape(
        "a maximum of four lines",
        "max(right*x/R, x/R - (1 - right)*bend_right, -left*x/R, -x/R - (1 - left)*bend_left)",
        dict.fromkeys(SIDES, "0..1") | {f"bend_{side}": "0.001..2" for side in SIDES},
    ),
    Shape(
        "a narrow valley",
        "slope*abs(x1/R) + sqrt(1 - slope^2)*max(x2/R, -x2/R)",
        {"slope": "0.001..1"},
        "R*where(index == 1, 1, 0)",
        2,
    ),
    # Each step finds one more coordinate (Drori and Teboulle, 2016).
    Shape("the largest of T coordinates", "max(max(x/R), 0)", {}, "R/sqrt(T)", "T"),
    # Each subgradient also pushes the earlier coordinates uphill (Zamani and Glineur, 2023).
    Shape(
        "a maximum of T linear functions",
        "max(max((slope*sum(where(index == T, x, 0)) + prefix(turn*size*x) - (1 + turn)*size*x)/R"
        " - 1e-14*index), 0)",
        {"slope": "0.02..0.999", "last_turn": "0..0.9999", "turns": "0..0.9", "shift": "0..2"},
        "R*where(index == T, 1, 0)",
        "T",
        {
            "turn": "where(index == T - 1, last_turn, turns/(max(T - index, 1) + shift))",
            "size": "where(index < T, sqrt((1 - slope^2)*exp(prefix(log(1 - turn^2)))/(1 - turn^2)), 0)",
        },
    ),
]
# A claim about the limit cannot wait for a member that is as good as flat.
NARROWER = {"0..1": "0.02..1", "1e-7..2": "0.001..2", "1e-4..1": "0.01..1", "0.001..1": "0.02..1"}
# Where a bound has no last n, the shapes that can be that flat get one.
LAST, LAST_GROWING = 1 << 12, 64


def members(claim: str, experiment: Experiment, bounded: bool) -> dict[str, Experiment]:
    """Each shape's experiment, with its ranges in [vary]; none if the loss is no class.

    Shapes in T dimensions serve only where the claim is `bounded`: about each n, and not about the limit.
    """
    if (name := loss_name(experiment)) not in CLASSES:
        return {}
    for key in ("start", "minimizer", "solution", "regularizer", "data", "dimension", "domain"):
        if getattr(experiment, key) is not None:
            raise InputError(f"a claim about the class {name} is for every {key} or none; remove '{key}'")
    shapes = {"lipschitz_convex": LIPSCHITZ, "smooth_convex": SMOOTH + FLAT}.get(name, SMOOTH)
    scaled = {
        "lipschitz_convex": "G*R*({})",
        "smooth_convex": "L*R^2*({})",
        "smooth_strongly_convex": "mu*norm(x)^2/2 + (L - mu)*R^2*({})",
    }[name]
    let, vary = _constants(claim, experiment, CLASSES[name])
    found = {}
    for shape in (shape for shape in shapes if bounded or shape.dimension != "T"):
        for clash in sorted((shape.vary.keys() | shape.let.keys()) & (let.keys() | vary.keys())):
            raise InputError(f"the class {name} has a '{clash}' of its own; choose another name")
        last, own = experiment.to, shape.vary
        if (
            bounded
            and (own or shape.dimension == "T")
            and last is None
            and isinstance(experiment.at, str | None)
        ):
            first = read_number("from", experiment.from_ or 1, {})
            last = max(LAST_GROWING if shape.dimension == "T" else LAST, 4 * first)
        if not bounded and name != "smooth_strongly_convex":
            own = {key: NARROWER.get(values, values) for key, values in own.items()}
        found[shape.name] = dataclasses.replace(
            experiment,
            loss=scaled.format(shape.loss),
            start=shape.start,
            minimizer=0,
            dimension=shape.dimension,
            let=let | shape.let,
            vary=vary | own,
            to=last,
        )
    return found


def _constants(
    claim: str, experiment: Experiment, names: tuple[str, ...]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """[let] and [vary], with each of the class's constants in one of them."""
    let, vary = dict(experiment.let), dict(experiment.vary)
    for name in ("L", "mu", "G"):
        if name not in (*names, *let, *vary) and (mentions(claim, name) or experiment.mentions(name)):
            raise InputError(
                f"the class {loss_name(experiment)} has no constant {name}; it has {', '.join(names)}"
            )
    ends = {name: _ends(name, let, vary) for name in names if name in let or name in vary}
    if ends.keys() >= {"L", "mu"} and ends["mu"][1] > ends["L"][0]:
        raise InputError("mu is the least curvature and L the largest, so mu cannot exceed L")
    derived = {}
    if "mu" in names and not ends.keys() >= {"L", "mu"}:
        derived, vary["L_over_mu"] = (
            {"L": "mu*L_over_mu"} if "mu" in ends else {"mu": "L/L_over_mu"},
            CONDITIONS,
        )
    return derived | let, vary | {name: SIZES for name in names if name not in (*ends, *derived)}


def _ends(name: str, let: dict[str, Any], vary: dict[str, Any]) -> tuple[float, float]:
    """The least and the most that a constant is. One in terms of other names is taken on trust."""
    if isinstance(let.get(name), str) and names_in(let[name]) - {"pi", "e"}:
        return math.inf, 0
    if name in let:
        values = [read_number(f"[let] {name} =", let[name], {})]
    else:
        axis = read_axis(name, vary[name])
        values = axis if isinstance(axis, list) else [axis.low, axis.high]
    if min(values) <= 0:
        raise InputError(f"{name} must be positive")
    return min(values), max(values)
