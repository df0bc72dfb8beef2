"""Keys and names that would have no effect on a check. They are refused, since each may be a slip."""

import dataclasses
import difflib
from collections.abc import Iterable, Iterator, Mapping

from ratecheck.claims.bound import Bound
from ratecheck.claims.equivalence import Equivalence
from ratecheck.claims.parse import read_claim, read_measured
from ratecheck.claims.relation import Relation
from ratecheck.claims.versus import Versus
from ratecheck.errors import InputError
from ratecheck.expr.spelling import names_in
from ratecheck.model.inputs.experiment import OF_THE_DATA, SETTINGS_ELSEWHERE, Experiment, mentions
from ratecheck.model.inputs.horizon import names_horizon
from ratecheck.model.inputs.keys import ROW_NAMES
from ratecheck.model.inputs.named_losses import HARD, loss_name, written_out

OF_A_RELATION = ("from", "to", "at", "step", "let", "vary")


def unused(claim: str | None, experiment: Experiment, measuring: bool = False) -> dict[str, str]:
    """Each with the reason. A name of [let] is given as "let.name". Measuring gives no verdict."""
    found = dict(_unused_keys(claim, experiment, measuring))
    rest = without(experiment, found)
    rival_lets = rest.versus.get("let", {})
    for name in (*rest.let, *rival_lets):
        if not (mentions(claim, name) or rest.mentions(name)):
            found[f"let.{name}"] = _unused_name(name, rest)
    return found


def refuse_unused(claim: str | None, experiment: Experiment, measuring: bool) -> None:
    if reasons := list(unused(claim, experiment, measuring).values()):
        raise InputError(reasons[0])


def without(experiment: Experiment, names: Iterable[str]) -> Experiment:
    """With these keys, and these names of [let], unset."""
    names, defaults = set(names), Experiment()
    keys = {item.name for item in dataclasses.fields(experiment) if item.name.rstrip("_") in names}
    let = {name: value for name, value in experiment.let.items() if f"let.{name}" not in names}
    return dataclasses.replace(experiment, **{key: getattr(defaults, key) for key in keys}, let=let)


def pruned(claim: str | None, experiment: Experiment, keep: Iterable[str] = ()) -> Experiment:
    """Without what is unused, or used only by what is unused, but for what is to be kept."""
    keep = set(keep)
    while names := unused(claim, experiment).keys() - keep:
        experiment, keep = without(experiment, names), keep | names
    return experiment


def _unused_name(name: str, experiment: Experiment) -> str:
    if name in SETTINGS_ELSEWHERE:
        return f"'{name}' is under [let], where no formula uses it; {SETTINGS_ELSEWHERE[name]}"
    others = {other.lower(): other for other in (*experiment.let, *experiment.vary) if other != name}
    near = difflib.get_close_matches(name.lower(), others, n=1)
    hint = f"did you mean '{others[near[0]]}'?" if near else "use it or remove it"
    return f"[let] '{name}' is used by no formula; {hint}"


def _unused_keys(text: str | None, experiment: Experiment, measuring: bool) -> Iterator[tuple[str, str]]:
    claim = None if text is None or read_measured(text) else read_claim(text)
    given = experiment.given()
    if isinstance(claim, Relation):
        for key in given:
            if key not in OF_A_RELATION or (key == "step" and not mentions(text, "step")):
                yield key, f"'{key}' has no effect on a relation between formulas in n; remove it"
        return
    if experiment.versus and not (measuring or isinstance(claim, Versus | Equivalence)):
        yield "versus", '[versus] goes with a claim such as "E[gap] < versus", and each needs the other'
    if not isinstance(claim, Bound | Equivalence) and not (isinstance(claim, Versus) and _ends(experiment)):
        about = "a claim about the limit" if claim else "a measurement"
        for key in ("from", "to"):
            if key in given and not (key == "from" and _runs_to_horizons(experiment)):
                yield key, f"'{key}' has no effect on {about}; remove it, or state a bound: E[gap] <= 2/n"
    yield from _unused_of_data(given, experiment)


def _ends(experiment: Experiment) -> bool:
    """Whether `to` or `at` names a last n."""
    endless = experiment.at is None or mentions(experiment.at, "k")
    return experiment.to is not None or not endless


def _runs_to_horizons(experiment: Experiment) -> bool:
    sides = [experiment, experiment.rival()] if experiment.versus else [experiment]
    return any(names_horizon(side) or loss_name(side) in HARD for side in sides)


def _unused_of_data(given: Mapping[str, object], experiment: Experiment) -> Iterator[tuple[str, str]]:
    if callable(experiment.loss):
        reason = "a Python function as the loss gets the data as they are"
    elif experiment.data is None:
        reason = "there are no data"
    else:
        loss = written_out(experiment).loss
        if isinstance(loss, str) and not any(map(ROW_NAMES.fullmatch, names_in(loss))):
            yield "data", "'data' has no effect: the loss names neither a row's features a nor its target b"
        return
    for key in OF_THE_DATA:
        if key in given and "data" not in experiment.versus:
            yield key, f"'{key}' has no effect, since {reason}; remove it"
