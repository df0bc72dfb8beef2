"""Keys and names that would have no effect on a check. They are refused, since each may be a slip."""

import dataclasses
import difflib
from collections.abc import Iterable, Iterator

from ratecheck.claims.claim import Claim
from ratecheck.errors import InputError
from ratecheck.expr.spelling import names_in
from ratecheck.instances.space import FIXABLE, Space
from ratecheck.model.inputs.experiment import OF_THE_DATA, SETTINGS_ELSEWHERE, Experiment, mentions
from ratecheck.model.inputs.keys import ROW_NAMES
from ratecheck.model.inputs.named_losses import written_out


def unused(claim: Claim, experiment: Experiment) -> dict[str, str]:
    """Each with the reason. A name of [let] is given as "let.name"."""
    found = (
        dict(_unused_of_data(experiment))
        | dict(_unused_solution(claim, experiment))
        | dict(claim.unused_keys(experiment))
    )
    rest = without(experiment, found)
    rival_lets = rest.versus.get("let", {})
    fixed = (
        Space(claim.text, dataclasses.replace(rest, vary={})).fixed if rest.let.keys() & set(FIXABLE) else {}
    )
    for name in (*rest.let, *rival_lets):
        if not (name in fixed or mentions(claim.text, name) or rest.mentions(name)):
            found[f"let.{name}"] = _unused_name(name, rest)
    return found


def refuse_unused(claim: Claim, experiment: Experiment) -> None:
    if reasons := list(unused(claim, experiment).values()):
        raise InputError(reasons[0])


def without(experiment: Experiment, names: Iterable[str]) -> Experiment:
    """With these keys, and these names of [let], unset."""
    names, defaults = set(names), Experiment()
    keys = {item.name for item in dataclasses.fields(experiment) if item.name.rstrip("_") in names}
    let = {name: value for name, value in experiment.let.items() if f"let.{name}" not in names}
    return dataclasses.replace(experiment, **{key: getattr(defaults, key) for key in keys}, let=let)


def pruned(claim: Claim, experiment: Experiment, keep: Iterable[str] = ()) -> Experiment:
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


def _unused_solution(claim: Claim, experiment: Experiment) -> Iterator[tuple[str, str]]:
    said = claim.text or getattr(claim, "metric", "") or "dist_sq"
    if experiment.solution is not None and experiment.loss is not None and not mentions(said, "dist_sq"):
        yield "solution", "'solution' has an effect only on dist_sq; gap refers to minimizer"


def _unused_of_data(experiment: Experiment) -> Iterator[tuple[str, str]]:
    if callable(experiment.loss):
        reason = "a Python function as the loss gets the data as they are"
    elif experiment.data is None:
        reason = "there are no data"
    else:
        loss = str(experiment.field or written_out(experiment).loss)
        if not any(map(ROW_NAMES.fullmatch, names_in(loss))):
            yield "data", "'data' has no effect: the loss names neither a row's features a nor its target b"
        return
    for key in OF_THE_DATA:
        if key in experiment.given() and "data" not in experiment.versus:
            yield key, f"'{key}' has no effect, since {reason}; remove it"
