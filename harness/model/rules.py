"""Update rules. The built-in ones and a user's own are the same kind of object."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from harness.model import formula, graph
from harness.model.errors import InputError
from harness.model.graph import Node


@dataclass(frozen=True)
class Rule:
    """Assignments, made in order at each step. `g` is the sampled gradient at `query`.

    State starts at 0, or at its formula in `state`. A rule that never calls `project` has x projected
    after each step.
    """

    update: Sequence[str]
    state: Mapping[str, str] = field(default_factory=dict)
    query: str = "x"
    parameters: Mapping[str, str | None] = field(default_factory=dict)  # with their defaults
    momentum: str | None = None  # the parameter that says how slowly the state forgets

    def assignments(self) -> list[tuple[str, str]]:
        found = [re.fullmatch(r"\s*([A-Za-z_]\w*)\s*([-+*/]?)=(?!=)(.*)", line, re.S) for line in self.update]
        for line, match in zip(self.update, found, strict=True):
            if not match:
                raise InputError(f'"{line}" is not an assignment such as "x = x - step*g"')
        return [(m[1], f"{m[1]} {m[2]} ({m[3]})" if m[2] else m[3]) for m in found if m]

    def step(
        self, state: Mapping[str, Node], scope: formula.Scope, project: Callable[[Node], Node]
    ) -> dict[str, Node]:
        """The state after one step."""
        names = {**scope, **state}
        assigned = dict(state)
        for name, text in self.assignments():
            if name in scope:
                raise InputError(f"a rule cannot assign to '{name}'; choose another name")
            with formula.reading(f"the update of {name}", text.strip()):
                names[name] = assigned[name] = formula.read(text, names, {"project": project})
        if not any(re.search(r"\bproject\b", line) for line in self.update):
            assigned["x"] = project(graph.spread(assigned["x"], max(assigned["x"].size, state["x"].size)))
        return {name: assigned[name] for name in state}


_ADAM = ("m = beta1*m + (1 - beta1)*g", "v = beta2*v + (1 - beta2)*g^2")
_ADAM_MOVE = "step/(1 - beta1^n) * m/(sqrt(v*(1/(1 - beta2^n))) + eps)"
_ADAM_PARAMETERS = {"beta1": "0.9", "beta2": "0.999", "eps": "1e-8"}

RULES = {
    "sgd": Rule(["x = x - step*g"]),
    "msgd": Rule(["v = alpha*v + step*g", "x = x - v"], {"v": "0"}, "x", {"alpha": None}, "alpha"),
    "shb": Rule(["v = beta*v + (1 - beta)*g", "x = x - step*v"], {"v": "0"}, "x", {"beta": None}, "beta"),
    "nesterov": Rule(
        ["v = alpha*v + step*g", "x = x - v"], {"v": "0"}, "x - alpha*v", {"alpha": None}, "alpha"
    ),
    "iterate_averaging": Rule(
        ["z = project(z - step*g)", "x = (1 - c)*x + c*z"], {"z": "x"}, parameters={"c": None}
    ),
    "torch_sgd": Rule(
        [
            "d = g + weight_decay*x",
            "v = momentum*v + where(n > 1 and momentum > 0, 1 - dampening, 1)*d",
            "x = x - step*where(nesterov > 0, d + momentum*v, v)",
        ],
        {"v": "0"},
        parameters={"momentum": "0", "dampening": "0", "nesterov": "0", "weight_decay": "0"},
        momentum="momentum",
    ),
    "adam": Rule([*_ADAM, f"x = x - {_ADAM_MOVE}"], {"m": "0", "v": "0"}, "x", _ADAM_PARAMETERS, "beta1"),
    "adamw": Rule(
        [*_ADAM, f"x = (1 - step*weight_decay)*x - {_ADAM_MOVE}"],
        {"m": "0", "v": "0"},
        parameters={**_ADAM_PARAMETERS, "weight_decay": "0.01"},
        momentum="beta1",
    ),
}
