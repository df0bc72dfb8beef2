"""Metrics: formulas of the state at step n. `grad`, `gap` and `dist_sq` refer to the iterate."""

import dataclasses
import functools

from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.graph import PATH, Node
from ratecheck.expr.ops import Op
from ratecheck.model.method.draws import drawn_in
from ratecheck.model.problem.loss import coordinates
from ratecheck.model.system import Running, System


def watching(
    system: System, text: str, terms_only: bool = False, vector: bool = False
) -> tuple[System, Node]:
    """The metric, and the system with a variable for each best(...) and mean(...) in it.

    With `terms_only`, best(m) and mean(m) are read as m.
    """
    running = list(system.running)

    def so_far(kind: str, term: Node) -> Node:
        if term.size > 1:
            raise InputError(f"{kind}(...) is over the steps so far, and takes one number, not a vector")
        if terms_only:
            return term
        for earlier in running:
            if (earlier.is_mean, earlier.term) == (kind == "mean", term):
                return earlier.value
        running.append(Running(f"the {kind} of {len(running)}", kind == "mean", term))
        return running[-1].value

    functions = {kind: (1, functools.partial(so_far, kind)) for kind in ("best", "mean")}
    with formula.reading("metric", text):
        node = formula.read(text, _scope(system), {**functions, **system.objective.functions})
        if node.size > 1 and not vector:
            raise InputError("this is a vector; take its norm(...)")
        if drawn_in([node]):
            raise InputError("a metric is of the state, and this one has a draw in it")
        if not node.varies & PATH:
            raise InputError("this does not depend on the run")
    updates = {one.name: one.value for one in running}
    return dataclasses.replace(
        system,
        metric_text=text,
        running=tuple(running),
        state={**system.state, **{one.name: graph.var(one.name) for one in running}},
        starts={**system.starts, **{one.name: graph.const(0 if one.is_mean else 1e300) for one in running}},
        update={**system.update, **updates},
        bookkeeping={**system.bookkeeping, **updates},
    ), node


def metric_of(system: System, text: str, vector: bool = False) -> Node:
    """A metric that needs no variable beyond those of the system."""
    return watching(system, text, vector=vector)[1]


def _scope(system: System) -> formula.Scope:
    iterate, objective = system.iterate, system.objective

    def grad() -> Node:
        return system.loss.gradient(objective.as_point("a gradient", iterate))

    return {
        "query": system.query,
        **system.names_in_n,
        **system.state,
        **coordinates(iterate),
        "grad": grad,
        "grad_sq": lambda: graph.norm_sq(grad()),
        "grad_norm": lambda: graph.apply(Op.SQRT, graph.norm_sq(grad())),
        "gap": lambda: objective.gap(iterate),
        "dist_sq": lambda: objective.dist_sq(iterate),
        "loss": lambda: objective.value(iterate),
    }
