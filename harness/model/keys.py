"""Reading an experiment's keys, one at a time."""

import ast
import numbers as abstract
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.model import formula, graph
from harness.model.errors import InputError, unknown
from harness.model.experiment import Experiment, numbers
from harness.model.formula import reading
from harness.model.graph import Node
from harness.model.loss import FormulaLoss, Loss, coordinates_named
from harness.model.operations import Array
from harness.model.rules import Rule

MAX_DIMENSION = 100_000
METRICS = ("grad_sq", "grad_norm", "gap", "dist_sq", "loss")
RESERVED = {"x", "n", "g", "step", "grad", "pi", "project", "sampled_loss", "g_sq", "g_sq_sum", *METRICS}


def _is_number(value: Any) -> bool:
    return isinstance(value, abstract.Real) and not isinstance(value, bool)


def text_of(value: Any) -> str:
    if not (isinstance(value, str) or _is_number(value)):
        raise InputError("this must be a formula in quotes")
    return str(value)


def table_of(key: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{key} must be a table of names and values")
    return value


def read_let(let: Any) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for name, value in table_of("let", let).items():
        if name in RESERVED or name in formula.FUNCTIONS or coordinates_named(name):
            raise InputError(f"[let] '{name}' would hide the built-in {name}; choose another name")
        with reading(f"[let] {name} =", value):
            if not isinstance(formula.parse(name), ast.Name):
                raise InputError("this name cannot be used in a formula")
            if isinstance(value, str):
                value = formula.fixed(formula.read(value, nodes))
        nodes[name] = graph.param(name, numbers(f"[let] {name}", value, 2))
    return nodes


def read_points(experiment: Experiment) -> tuple[Array, Array | None]:
    """The start and the stated minimiser. A single number stands for all coordinates."""
    start = getattr(experiment.loss, "start", None) if experiment.start is None else experiment.start
    given = {
        key: numbers(key, value)
        for key, value in (("start", start), ("minimizer", experiment.minimizer))
        if value is not None
    }
    with reading("loss", experiment.loss):
        named = coordinates_named(experiment.loss) if isinstance(experiment.loss, str) else 0
    if callable(experiment.loss) and not given:
        raise InputError("a Python function as the loss needs start, which sets the dimension")
    lengths = [len(point) for point in given.values() if point.ndim]
    if isinstance(experiment.loss, str) and experiment.data is not None:
        lengths.append(np.shape(numbers("data", experiment.data, 2))[-1] - 1)
    whole = isinstance(experiment.loss, str) and re.search(r"\bx\b", experiment.loss)
    dimension = max(named, lengths[0] if lengths and (whole or not named) else 1)
    if dimension > MAX_DIMENSION:
        raise InputError(f"the dimension may be {MAX_DIMENSION:,} at most")
    for key, point in given.items():
        if point.ndim and len(point) != dimension:
            raise InputError(f"{key} has {len(point)} coordinates, and the loss has {dimension}")
    points = {key: np.broadcast_to(point, dimension).copy() for key, point in given.items()}
    return points.get("start", np.ones(dimension)), points.get("minimizer")


def read_loss(experiment: Experiment, x: Node, let: formula.Scope) -> Loss:
    if callable(experiment.loss):
        from harness.model.torch_loss import TorchLoss

        return TorchLoss(experiment.loss, x, experiment.data)
    data = None if experiment.data is None else numbers("data", experiment.data, 2)
    if data is not None and (data.ndim != 2 or data.shape[1] < 2):
        raise InputError("data must be rows of two or more numbers: the features a, then the target b")
    with reading("loss", experiment.loss):
        return FormulaLoss(text_of(experiment.loss), x, let, data)


def read_rule(rule: Any) -> Rule:
    if isinstance(rule, Rule):
        return rule
    for key in table_of("rule", rule).keys() - {"state", "query", "update"}:
        raise unknown("key of [rule]", key, ["state", "query", "update"])
    update = rule.get("update")
    update = [update] if isinstance(update, str) else update
    if not isinstance(update, list | tuple) or not all(isinstance(line, str) for line in update):
        raise InputError('[rule] needs update, a list of assignments such as ["x = x - step*g"]')
    return Rule(update, table_of("[rule] state", rule.get("state", {})), str(rule.get("query", "x")))
