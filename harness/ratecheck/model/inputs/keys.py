"""Reading an experiment's keys, one at a time."""

import ast
import numbers as abstract
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ratecheck.errors import InputError, unknown
from ratecheck.expr import formula, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.formula import reading
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Array
from ratecheck.expr.spelling import names_in
from ratecheck.model.inputs.experiment import Experiment, mentions, numbers, table_of
from ratecheck.model.method.draws import IN_START, Dealer, any_draws
from ratecheck.model.method.rules import Rule

MAX_DIMENSION = {False: 100_000, True: 10_000_000}  # by whether the loss is a Python function
METRICS = ("grad_sq", "grad_norm", "gap", "dist_sq", "loss")
RESERVED = {"x", "n", "T", "g", "step", "grad", "pi", "index", "project", *METRICS}
RESERVED |= {"sampled_loss", "g_sq", "g_sq_sum"}
POINTS = ("start", "minimizer", "solution")
ROW_NAMES = re.compile(r"a\d*|b")  # a data row's features and target


def missing(key: str, experiment: Experiment) -> str:
    where = "above the first table" if key in experiment.versus else "as a key"
    return f"'{key}' is missing: give it {where} or as --{key}"


def _is_number(value: Any) -> bool:
    return isinstance(value, abstract.Real) and not isinstance(value, bool)


def text_of(value: Any) -> str:
    if not (isinstance(value, str) or _is_number(value)):
        raise InputError("this must be a formula in quotes")
    return str(value)


def read_number(key: str, text: Any, let: formula.Scope) -> float:
    with reading(key, text):
        node = formula.read(text_of(text), let)
        if node.size > 1 or not np.isfinite(value := formula.fixed(node)):
            raise InputError("this must be one number")
    return value


def coordinates_named(text: str) -> int:
    """The highest i of an `xi` in the text, or 0."""
    found = re.findall(r"\bx(\d{1,9})\b", text)
    if "0" in found:
        raise InputError("coordinates count from x1, not x0")
    return max(map(int, found), default=0)


def require_free(table: str, name: str) -> None:
    if name in RESERVED or name in formula.FUNCTIONS or coordinates_named(name):
        fix = "to fix the horizon, write at = ..." if name == "T" else "choose another name"
        raise InputError(f"[{table}] '{name}' would hide the built-in {name}; {fix}")
    with reading(f"[{table}]", name):
        if not isinstance(formula.parse(name), ast.Name) or not name.isidentifier():
            raise InputError("this name cannot be used in a formula")


def read_let(experiment: Experiment, horizon: Node | None, data: Array | None) -> dict[str, Any]:
    """The names that every formula may use: those of [let], `index` and `T`."""
    names: dict[str, Any] = {"T": horizon} if horizon else {}

    def index() -> Node:
        known = {name: value for name, value in names.items() if name != "index"}
        return graph.param("index", np.arange(read_dimension(experiment, known, data)) + 1)

    names["index"] = index
    for name, value in experiment.let.items():
        require_free("let", name)
        if not isinstance(value, str):
            numbers(f"[let] {name}", value, 2)
        if data is not None and ROW_NAMES.fullmatch(name):
            raise InputError(f"[let] '{name}' would hide a part of the data row; choose another name")
    for name, value in _in_order(experiment.let):
        if isinstance(value, str):
            with reading(f"[let] {name} =", value):
                node = formula.read(value, names)
                value = formula.fixed(node)
            if horizon in graph.order([node]):
                names[name] = node
                continue
            if node.size == 1 and not formula.is_scalar(formula.parse(experiment.let[name]), names):
                value = [value]  # a vector of one coordinate
        names[name] = graph.param(name, numbers(f"[let] {name}", value, 2))
    return names


def _in_order(let: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Each after the names that it uses. Those that need the dimension come as late as they can."""
    uses = {name: names_in(value) if isinstance(value, str) else frozenset() for name, value in let.items()}
    left, done = sorted(let, key=lambda name: "index" in uses[name]), []
    while left:
        ready = next((name for name in left if not uses[name] & {*left}), left[0])
        left.remove(ready)
        done.append((ready, let[ready]))
    return done


def read_dimension(experiment: Experiment, let: formula.Scope, data: Array | None) -> int:
    """As stated; else what the loss's coordinates, the points, the data or the loss's vectors have."""
    key, text = "loss", experiment.loss if isinstance(experiment.loss, str) else ""
    if experiment.field is not None:
        with reading(key := "field", experiment.field):
            text = " + ".join(parts := field_texts(experiment.field))
    with reading(key, text):
        named = coordinates_named(text)
    points = {key: getattr(experiment, key) for key in POINTS} | {"start": _start(experiment)}
    given = [numbers(key, value) for key, value in points.items() if not isinstance(value, str | None)]
    if experiment.dimension is not None:
        dimension = read_number("dimension", experiment.dimension, let)
        if dimension % 1 or dimension < max(named, 1):
            raise InputError(f"dimension must be a whole number of {max(named, 1)} or more")
    elif callable(experiment.loss) and not given:
        raise InputError("a Python function as the loss needs start, which sets the dimension")
    else:
        lengths = [len(point) for point in given if point.ndim] + (
            [] if data is None else [data.shape[1] - 1]
        )
        lengths += [len(parts)] if key == "field" and len(parts) > 1 else []
        used = (value for name, value in experiment.let.items() if mentions(text, name))
        lengths += [np.shape(value)[-1] for value in used if not isinstance(value, str) and np.ndim(value)]
        dimension = max(
            named, lengths[0] if lengths and (mentions(text, "x") or not named or key == "field") else 1
        )
    if dimension > (most := MAX_DIMENSION[callable(experiment.loss)]):
        raise InputError(f"the dimension may be {most:,} at most")
    return int(dimension)


def _start(experiment: Experiment) -> Any:
    return getattr(experiment.loss, "start", None) if experiment.start is None else experiment.start


def field_texts(field: Any) -> list[str]:
    parts = list(field) if isinstance(field, list | tuple) else [field]
    if not parts:
        raise InputError("this needs a formula for each coordinate")
    return list(map(text_of, parts))


def read_point(key: str, value: Any, let: formula.Scope, dimension: int) -> Array | None:
    """A single number stands for all coordinates."""
    if isinstance(value, str):
        with reading(key, value):
            value = formula.fixed(formula.read(value, let))
    if value is None:
        return None
    if (point := numbers(key, value)).ndim and len(point) != dimension:
        raise InputError(f"{key} has {len(point)} coordinates, and x has {dimension}")
    return np.broadcast_to(point, dimension).copy()


def read_start(experiment: Experiment, let: formula.Scope, dimension: int) -> tuple[Array, Node | None]:
    """The start. If it is drawn, a typical one and its formula."""
    value, drawn = _start(experiment), None
    if isinstance(value, str):
        with reading("start", value):
            node = formula.read(value, let, Dealer(IN_START).functions)
        value = evaluate([node], any_draws([node], 1, np.random.default_rng(0)))[0][0]
        value = value[0] if node.size == 1 else value
        drawn = graph.spread(node, max(node.size, dimension)) if node.varies else None
    point = read_point("start", value, let, dimension)
    return np.ones(dimension) if point is None else point, drawn


def read_rule(rule: Any) -> Rule:
    if isinstance(rule, Rule):
        return rule
    for key in table_of("rule", rule).keys() - {"state", "query", "update"}:
        raise unknown("key of [rule]", key, ["state", "query", "update"])
    update = rule.get("update")
    update = [update] if isinstance(update, str) else update
    if not isinstance(update, list | tuple) or not all(isinstance(line, str) for line in update):
        raise InputError('[rule] needs update, a list of assignments such as ["x = x - step*g"]')
    return Rule(update, table_of("[rule] state", rule.get("state", {})), text_of(rule.get("query", "x")))
