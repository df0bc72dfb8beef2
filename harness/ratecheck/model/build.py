"""From an experiment's keys to a system."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.formula import reading
from ratecheck.expr.graph import N, Node
from ratecheck.model.data.columns import read_data
from ratecheck.model.inputs.experiment import Experiment, mentions, numbers
from ratecheck.model.inputs.horizon import names_horizon
from ratecheck.model.inputs.keys import RESERVED, missing, read_let, read_rule, text_of
from ratecheck.model.inputs.named_losses import loss_name, written_out
from ratecheck.model.inputs.span import Span
from ratecheck.model.method import reshuffle
from ratecheck.model.method.averaging import kind_of
from ratecheck.model.method.draws import IN_STATE, IN_STEPS, Dealer, drawn_in, noise_draws
from ratecheck.model.method.noise import Noise, read_noise, rows_drawn
from ratecheck.model.method.rules import Rule, read_method
from ratecheck.model.problem.loss import coordinates
from ratecheck.model.problem.objective import Objective
from ratecheck.model.system import AVERAGE, Pace, System


def read_system(stated: Experiment, horizon: int | None = None) -> System:
    """An experiment that names T is read at this horizon, or else at one that stands for all."""
    if stated.loss is not None and stated.field is not None:
        raise InputError("give either loss or field, not both")
    if stated.loss is None and stated.field is None and stated.rule is None:
        raise InputError(missing("loss", stated))
    if stated.step is None and stated.rule is None:
        raise InputError(missing("step", stated))
    system = _before_the_step(stated, horizon)
    while True:  # a variable is a vector if its update is one, which can make others vectors in turn
        system = _with_step(system)
        sizes = {name: new.size for name, new in system.update.items() if new.size > system.state[name].size}
        if not sizes:
            break
        longer = {name: graph.var(name, size) for name, size in sizes.items()}
        system = dataclasses.replace(system, state={**system.state, **longer})
    unheard = not system.calls and system.batch is None
    if unheard and stated.noise is not None and _read_noise(system, Dealer(IN_STEPS)) != Noise():
        raise InputError("'noise' has no effect, since the rule takes no sampled gradient; remove it")
    if unheard:
        system = dataclasses.replace(system, experiment=dataclasses.replace(system.experiment, noise="none"))
    if not all(np.isfinite(value).all() for value in system.first.values()):
        raise InputError("the rule's state is undefined at the start")
    n = np.unique(np.r_[1:257, np.floor(2 ** np.arange(8, 16.1, 0.25))])
    system.check_schedules(n[n < (system.horizon or system.span.last or np.inf)])
    return system


def for_horizon(system: System, horizon: int) -> System:
    """The run that ends at this T."""
    try:
        return read_system(system.stated, horizon)
    except InputError as error:
        raise InputError(f"with T = {horizon}: {error}; 'from' sets the first T") from None


def paced(system: System, pace: Pace) -> System:
    """The system of a far run."""
    system = dataclasses.replace(system, pace=pace)
    coefficients = _read_rule(system.experiment, system.let, system.clock)[1]
    found = _with_step(dataclasses.replace(system, coefficients=coefficients))
    return found.made_one_sided() if system.one_sided else found


def _before_the_step(stated: Experiment, horizon: int | None) -> System:
    experiment = written_out(stated)
    growing = mentions(experiment.dimension, "T")
    if horizon is None and names_horizon(experiment):
        horizon = 16 if growing else 1 << 20
    data = None
    if experiment.data is not None and not callable(experiment.loss):
        data = read_data(experiment, two_classes=loss_name(stated) == "logistic")
    let = read_let(experiment, graph.param("T", horizon) if horizon else None, data.rows if data else None)
    objective = Objective.read(experiment, let, data)
    experiment, x = _with_defaults(experiment, objective, growing), objective.loss.x
    span = Span.read(experiment, {name: value for name, value in let.items() if name != "T"})
    rule, coefficients = _read_rule(experiment, let)
    starts = _read_starts(experiment, rule, objective, {**let, **coordinates(x)})
    with reading("iterate", experiment.iterate):
        if kind_of(text_of(experiment.iterate)) != "last":
            starts[AVERAGE] = x
    starts = {"x": x, **starts}
    state = {name: graph.var(name, start.size) for name, start in starts.items()}
    return System(
        stated, experiment, objective, let, horizon, growing, span, rule, coefficients, state, starts
    )


def _with_defaults(experiment: Experiment, objective: Objective, growing: bool) -> Experiment:
    method, noise, start = experiment.method, experiment.noise, experiment.start
    if method is None and experiment.rule is None:
        method = "sgd"
    if noise is None:
        noise = "minibatch(1)" if objective.loss.rows else "gaussian(1)"
    if not growing and not objective.drawn_start:
        start = objective.start
    return dataclasses.replace(experiment, start=1 if start is None else start, method=method, noise=noise)


def _read_rule(
    experiment: Experiment, let: formula.Scope, clock: Node = N
) -> tuple[Rule, Mapping[str, Node]]:
    if experiment.rule is None:
        with reading("method", experiment.method):
            return read_method(text_of(experiment.method), {**let, "n": clock})
    if experiment.method is not None:
        raise InputError("give either method or [rule], not both")
    return read_rule(experiment.rule), {}


def _read_starts(
    experiment: Experiment, rule: Rule, objective: Objective, scope: formula.Scope
) -> dict[str, Node]:
    functions = {**objective.functions, **Dealer(IN_STATE).functions}
    with reading("rule", "state"):
        starts = {name: formula.read(text_of(text), scope, functions) for name, text in rule.state.items()}
    for name in starts.keys() & RESERVED:
        raise InputError(f"'{name}' cannot name a rule's state; choose another name")
    for name, value in experiment.initial.items():
        if name not in starts:
            raise InputError(f"[initial] sets '{name}', and the rule's state is {list(starts)}")
        starts[name] = graph.param(name, numbers(f"[initial] {name}", value))
    return starts


def _with_step(system: System) -> System:
    x, dealer = system.x, Dealer(IN_STEPS)
    with reading("query", system.rule.query):
        scope, functions = (
            {**system.rule_names, **system.state},
            {**system.objective.functions, **dealer.functions},
        )
        query = graph.spread(formula.read(system.rule.query, scope, functions), x.size)
    system = dataclasses.replace(system, query=query)
    sampling = _with_rows(dataclasses.replace(system, noise=_read_noise(system, dealer)))
    step, update, calls = sampling.read_step()
    if calls or sampling.batch in graph.order(update.values()):
        system = sampling
    else:  # the noise has no way in
        step, update, calls = system.read_step()
    if update["x"].size > x.size:
        raise InputError(f"the update gives x {update['x'].size} coordinates, and it has {x.size}")
    state, noise = dict(system.state), system.noise
    if "g_sq_sum" in update:
        state["g_sq_sum"] = graph.var("g_sq_sum")
    if any(leaf.data.source == "normal" for leaf in drawn_in(update.values())):
        noise = dataclasses.replace(noise, unbounded=True)
    return dataclasses.replace(system, state=state, step=step, update=update, calls=calls, noise=noise)


def _with_rows(system: System) -> System:
    """With the rows of a step, and the variable that keeps their order."""
    order, size, rows, starts = system.noise.order, system.noise.batch, system.loss.rows, dict(system.starts)
    if not system.noise.in_epochs:
        return dataclasses.replace(
            system, batch=rows_drawn(noise_draws("fine", size), rows) if size else None
        )
    name, kept = reshuffle.KEY, graph.var(reshuffle.KEY, reshuffle.WORDS)
    if order == "cyclic":
        name, (batch, following) = reshuffle.NEXT, reshuffle.cyclic(rows, size)
    elif order == "reshuffle":
        drawn = reshuffle.key_from(noise_draws("coarse", kept.size))
        batch, following = reshuffle.reshuffled(rows, size, drawn)
    else:
        dealer = Dealer(IN_STATE, after=(start for other, start in starts.items() if other != name))
        starts[name] = reshuffle.key_from(dealer.deal("coarse", kept.size))
        batch, following = reshuffle.reshuffled(rows, size, kept)[0], kept
    state = {**system.state, name: graph.var(name, following.size)}
    return dataclasses.replace(system, state=state, starts=starts, batch=batch, bookkeeping={name: following})


def _read_noise(system: System, dealer: Dealer) -> Noise:
    text, rows, query = system.experiment.noise, system.loss.rows, system.query
    with reading("noise", text):
        scope = {**system.let, **coordinates(query), "n": system.clock}
        noise = read_noise(text_of(text), scope, query.size, dealer)
        if noise.batch and not rows:
            raise InputError("a minibatch needs a loss over data")
        if noise.in_epochs and noise.batch > rows:
            raise InputError(f"the data have only {rows} rows")
    return noise
