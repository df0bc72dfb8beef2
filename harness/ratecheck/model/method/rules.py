"""Update rules. The built-in ones and a user's own are the same kind of object."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.graph import Node
from ratecheck.expr.spelling import names_in
from ratecheck.model.method.ranges import DECAY, NOT_NEGATIVE, POSITIVE, SHARE, SWITCH, Allowed


@dataclass(frozen=True)
class Rule:
    """Assignments, made in order at each step. `g` is the sampled gradient at `query`.

    State starts at 0, or at its formula in `state`. A rule that never calls `prox` has it applied to x after
    each step, unless it calls `project` and there is no regulariser.
    """

    update: Sequence[str]
    state: Mapping[str, str] = field(default_factory=dict)
    query: str = "x"
    parameters: Mapping[str, str | None] = field(default_factory=dict)  # with their defaults
    momentum: str | None = None  # the parameter that says how slowly the state forgets
    ranges: Mapping[str, Allowed] = field(default_factory=dict)  # of those parameters that have one

    def assignments(self) -> list[tuple[str, str]]:
        found = [re.fullmatch(r"\s*([A-Za-z_]\w*)\s*([-+*/]?)=(?!=)(.*)", line, re.S) for line in self.update]
        for line, match in zip(self.update, found, strict=True):
            if not match:
                raise InputError(f'"{line}" is not an assignment such as "x = x - step*g"')
        return [(m[1], f"{m[1]} {m[2]} ({m[3]})" if m[2] else m[3]) for m in found if m]

    def calls(self, function: str) -> bool:
        return any(re.search(rf"\b{function}\s*\(", line) for line in self.update)

    def step(
        self,
        state: Mapping[str, Node],
        scope: formula.Scope,
        functions: Mapping[str, formula.Function],
        last: Callable[[Node], Node],
    ) -> dict[str, Node]:
        """The state after one step, with `last` applied to x."""
        names = {**scope, **state}
        assigned = dict(state)
        assignments = self.assignments()
        for i, (name, text) in enumerate(assignments):
            if name not in (*state, *scope) and not any(
                name in names_in(later) for _, later in assignments[i + 1 :]
            ):
                raise InputError(f"the rule sets '{name}', which is not its state, and no later line uses it")
            if name in scope:
                raise InputError(f"a rule cannot assign to '{name}'; choose another name")
            with formula.reading(f"the update of {name}", text.strip()):
                names[name] = assigned[name] = formula.read(text, names, functions)
        assigned["x"] = last(graph.spread(assigned["x"], max(assigned["x"].size, state["x"].size)))
        return {name: assigned[name] for name in state}


_DECAYED = "d = where(weight_decay == 0, g, g + weight_decay*x)"
_ADAM = ("m = beta1*m + (1 - beta1)*d", "v = beta2*v + (1 - beta2)*d^2")
_ADAM_MOVE = "step/(1 - beta1^n) * m/(sqrt({}*(1/(1 - beta2^n))) + eps)"
_ADAM_PARAMETERS = {"beta1": "0.9", "beta2": "0.999", "eps": "1e-8", "weight_decay": "0"}
# torch.optim refuses values outside these, or gives them no meaning.
_TORCH = {
    **dict.fromkeys(
        ("eps", "weight_decay", "momentum", "lr_decay", "initial_accumulator_value"), NOT_NEGATIVE
    ),
    **{"beta1": DECAY, "beta2": DECAY, "alpha": SHARE, "dampening": SHARE},
    **{"nesterov": SWITCH, "centered": SWITCH},
}
_UNIT = "where(norm(g) > 0, 1/norm(g), 0)*g"
_HEAVY_BALL = ["v = alpha*v + step*g", "x = x - v"]
_AVERAGED = Rule(["v = beta*v + (1 - beta)*g", "x = x - step*v"], {"v": "0"}, "x", {"beta": None}, "beta")

RULES = {
    "sgd": Rule(["x = x - step*g"]),
    "msgd": Rule(_HEAVY_BALL, {"v": "0"}, "x", {"alpha": None}, "alpha"),
    "nesterov": Rule(_HEAVY_BALL, {"v": "0"}, "x - alpha*v", {"alpha": None}, "alpha"),
    "shb": _AVERAGED,
    "sgd_m": _AVERAGED,
    "sgd_h": Rule(
        ["y = prox(x - step*g + beta*(x - before))", "before = x", "x = y"],
        {"before": "x"},
        parameters={"beta": None},
        momentum="beta",
    ),
    "iterate_averaging": Rule(
        ["z = prox(z - step*g)", "x = (1 - c)*x + c*z"], {"z": "x"}, parameters={"c": None}
    ),
    "ftrl_sgdm": Rule(
        [
            "m = m + alpha/cumsum(alpha)*(g - m)",
            "x = x + next(alpha/cumsum(alpha))*(first - cumsum(alpha)*step*m - x)",
        ],
        {"m": "0", "first": "x"},
        parameters={"alpha": "1"},
    ),
    "torch_sgd": Rule(
        [
            _DECAYED,
            "v = momentum*v + where(n > 1 and momentum > 0, 1 - dampening, 1)*d",
            "x = x - step*where(nesterov > 0, d + momentum*v, v)",
        ],
        {"v": "0"},
        parameters={"momentum": "0", "dampening": "0", "nesterov": "0", "weight_decay": "0"},
        momentum="momentum",
        ranges=_TORCH,
    ),
    "adagrad": Rule(
        [
            _DECAYED,
            "s = s + d^2",
            "x = x - step/(1 + (n - 1)*lr_decay) * d/(sqrt(s + initial_accumulator_value) + eps)",
        ],
        {"s": "0"},
        parameters={"eps": "1e-10", "initial_accumulator_value": "0", "lr_decay": "0", "weight_decay": "0"},
        ranges=_TORCH,
    ),
    "rmsprop": Rule(
        [
            _DECAYED,
            "s = alpha*s + (1 - alpha)*d^2",
            "m = alpha*m + (1 - alpha)*d",
            "v = momentum*v + d/(sqrt(where(centered > 0, s - m^2, s)) + eps)",
            "x = x - step*v",
        ],
        {"s": "0", "m": "0", "v": "0"},
        parameters={"alpha": "0.99", "eps": "1e-8", "weight_decay": "0", "momentum": "0", "centered": "0"},
        momentum="momentum",
        ranges=_TORCH,
    ),
    "adam": Rule(
        [_DECAYED, *_ADAM, f"x = x - {_ADAM_MOVE.format('v')}"],
        {"m": "0", "v": "0"},
        parameters=_ADAM_PARAMETERS,
        momentum="beta1",
        ranges=_TORCH,
    ),
    "adam_eps_hat": Rule(
        [_DECAYED, *_ADAM, "x = x - step*sqrt(1 - beta2^n)/(1 - beta1^n) * m/(sqrt(v) + eps)"],
        {"m": "0", "v": "0"},
        parameters=_ADAM_PARAMETERS,
        momentum="beta1",
        ranges=_TORCH,
    ),
    "amsgrad": Rule(
        [_DECAYED, *_ADAM, "u = max(u, v)", f"x = x - {_ADAM_MOVE.format('u')}"],
        {"m": "0", "v": "0", "u": "0"},
        parameters=_ADAM_PARAMETERS,
        momentum="beta1",
        ranges=_TORCH,
    ),
    "adamw": Rule(
        ["d = g", *_ADAM, f"x = (1 - step*weight_decay)*x - {_ADAM_MOVE.format('v')}"],
        {"m": "0", "v": "0"},
        parameters={**_ADAM_PARAMETERS, "weight_decay": "0.01"},
        momentum="beta1",
        ranges=_TORCH,
    ),
    "sign_sgd": Rule(["x = x - step*sign(g)"]),
    "normalized_sgd": Rule([f"x = x - step*{_UNIT}"]),
    "clipped_sgd": Rule(
        ["x = x - step*(c/max(norm(g), c))*g"], parameters={"c": None}, ranges={"c": POSITIVE}
    ),
    "extragradient": Rule(["y = prox(x - step*g)", "x = prox(x - step*fresh_g(y))"]),
    "sam": Rule(
        [f"x = x - step*g_at(x + rho*{_UNIT})"], parameters={"rho": None}, ranges={"rho": NOT_NEGATIVE}
    ),
    "storm": Rule(
        ["d = g + where(n > 1, 1 - a, 0)*(d - g_at(before))", "before = x", "x = x - step*d"],
        {"d": "0", "before": "x"},
        parameters={"a": None},
        ranges={"a": SHARE},
    ),
    "lsvrg": Rule(
        [
            "d = g - g_at(w) + full",
            "renew = coin(p)",
            "full = where(renew > 0, grad_at(x), full)",
            "w = where(renew > 0, x, w)",
            "x = x - step*d",
        ],
        {"w": "x", "full": "grad_at(x)"},
        parameters={"p": None},
        ranges={"p": SHARE},
    ),
}


def read_method(text: str, scope: formula.Scope) -> tuple[Rule, dict[str, Node]]:
    """A built-in rule, and its coefficients. An option that is off stays a literal, and so costs nothing."""
    name, given = formula.call(text, {name: rule.parameters for name, rule in RULES.items()}, "method")
    values = {key: formula.build(tree, scope) for key, tree in given.items()}
    for key, allowed in RULES[name].ranges.items():
        if key in given:
            _check_switch(name, key, given[key], values[key], allowed is SWITCH)
    off = {
        key for key, default in RULES[name].parameters.items() if default == "0" and values[key] is graph.ZERO
    }
    return RULES[name], {key: v if key in off else graph.as_argument(key, v) for key, v in values.items()}


def _check_switch(method: str, key: str, tree: ast.expr, value: Node, is_switch: bool) -> None:
    """A number for a switch, or the reverse, shows that the arguments were given in another order."""
    typed_as_switch = ast.unparse(tree).lower() in ("true", "false")
    if value.literal not in (None, 0, 1) if is_switch else typed_as_switch:
        raise InputError(
            f"{key} is {'true or false' if is_switch else 'a number'}, not {ast.unparse(tree)}; the order is "
            f"{method}({', '.join(RULES[method].parameters)}), or name each, as in weight_decay=0.01"
        )
