"""Losses that have a name: the usual ones over data, and hard instances that grow with the horizon."""

import dataclasses
import re
from typing import Any

from ratecheck.errors import InputError, unknown
from ratecheck.model.inputs.experiment import Experiment

FAMILIES = (
    "quadratic",
    "least_squares",
    "logistic",
    "one_well",
    "many_wells",
    "robust",
    "flat_bottomed",
    "nonsmooth",
)
# Each with its constants.
CLASSES = {
    "smooth_convex": ("L", "R"),
    "smooth_strongly_convex": ("L", "mu", "R"),
    "lipschitz_convex": ("G", "R"),
}
OVER_DATA = {
    "least_squares": "(dot(a, x) - b)^2/2",
    "logistic": "log(1 + exp(-where(b > 0, 1, -1)*dot(a, x)))",
}
_A = "0.4/max(T - index, 1)"
# Each is convex and 1-Lipschitz, in T dimensions, on a domain of radius 1.
HARD: dict[str, dict[str, Any]] = {
    # Each step moves one coordinate, so the gap stays 1/sqrt(T). The diameter is 1.
    "box": {"loss": "max(x)", "domain": "box(-1/sqrt(T), 0)", "start": 0, "minimizer": "-1/sqrt(T)"},
    # The same about the origin: the gap stays 2/sqrt(T), and the diameter is 2.
    "cbox": {
        "loss": "max(x)",
        "domain": "box(-1/sqrt(T), 1/sqrt(T))",
        "start": "1/sqrt(T)",
        "minimizer": "-1/sqrt(T)",
    },
    # Every subgradient pushes all earlier coordinates uphill. The last term breaks ties towards the first.
    "ramp": {
        "loss": f"max(prefix({_A}*x) - ({_A} + where(index < T, 0.8*sqrt(index/T), 0))*x - 1e-16*index)",
        "domain": "ball(1)",
        "start": 0,
        "minimizer": 0,
    },
}


def loss_name(experiment: Experiment) -> str:
    """The loss as a name would be spelled, if it is text."""
    return re.sub(r"[- ]", "_", experiment.loss.strip().lower()) if isinstance(experiment.loss, str) else ""


def written_out(experiment: Experiment) -> Experiment:
    """With a named loss replaced by its keys, under those that the user has set."""
    name = loss_name(experiment)
    if name in OVER_DATA and experiment.data is not None:
        return dataclasses.replace(experiment, loss=OVER_DATA[name])
    if re.fullmatch(r"[a-z_]{3,}", name) and name not in (*HARD, *experiment.let):
        if name in (*FAMILIES, *CLASSES):
            raise InputError(f"{name} stands for many losses, and here one is needed")
        raise unknown("loss", name, [*FAMILIES, *CLASSES, *HARD])
    if name not in HARD:
        return experiment
    if experiment.dimension not in (None, "T") or experiment.data is not None:
        raise InputError(f"the loss {name} has T dimensions and no data")
    defaults = {**HARD[name], "dimension": "T", "noise": "none"}
    unset = {key: value for key, value in defaults.items() if getattr(experiment, key) is None}
    return dataclasses.replace(experiment, **unset, loss=defaults["loss"])
