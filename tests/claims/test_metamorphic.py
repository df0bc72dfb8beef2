"""A change that cannot alter the truth never turns a verdict into its opposite.

Every claim of the answer key is tried under each change that applies. The key's own test covers engines.
"""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from ratecheck import Experiment, check, run
from ratecheck.model.build import read_system
from ratecheck.model.method.rules import RULES

CASES = tomllib.loads(Path(__file__).with_name("answer_key.toml").read_text("utf-8"))["case"]
POINT = re.compile(r"\bx\d*\b")


def is_plain(keys):
    """Whether x appears only in a loss formula, in a space of a fixed dimension."""
    others = {key: value for key, value in keys.items() if key not in ("loss", "rule")}
    return POINT.search(keys["loss"]) and not POINT.search(str(others)) and "dimension" not in keys


def points(keys):
    system = read_system(Experiment.from_keys({k: v for k, v in keys.items() if k != "claim"}))
    solution = system.objective.solution
    return system.start, solution[0] if solution and solution[1] else None


def in_an_idle_box(keys):
    if "domain" in keys or not is_plain(keys):
        return None
    alone = Experiment.from_keys(
        {key: value for key, value in keys.items() if key not in ("claim", "from", "to")}
    )
    diverges = run("norm(x)", alone, paths=64, steps=4096).overflowed  # no box is idle then
    return None if diverges else keys | {"domain": "box(-1e150, 1e150)"}


def shifted(keys):
    if "domain" in keys or "decay" in str(keys) or "adamw" in str(keys) or not is_plain(keys):
        return None
    start, minimizer = points(keys)
    moved = {"loss": POINT.sub(r"(\g<0> - 8)", keys["loss"]), "start": start + 8}
    return keys | moved | ({} if minimizer is None else {"minimizer": minimizer + 8})


def rescaled(keys):
    """The metric in other units."""
    claim, changes = re.subn(r"^E\[(.*)\](?= =| [<>] versus)", r"E[1000*(\1)]", keys["claim"])
    return keys | {"claim": claim} if changes else None


def with_an_idle_coordinate(keys):
    """The loss does not depend on it, and neither does the metric."""
    if {"data", "domain", "initial"} & set(keys) or "dist_sq" in keys["claim"] or not is_plain(keys):
        return None
    start, minimizer = points(keys)
    if re.search(r"norm|g_sq", str({**keys, "claim": "", "loss": ""})) or (
        len(start) > 1 and re.search(r"\bx\b", keys["loss"])
    ):
        return None
    longer = {
        "loss": re.sub(r"\bx\b", "x1", keys["loss"]) + f" + 0*x{len(start) + 1}",
        "start": np.append(start, 0),
    }
    return keys | longer | ({} if minimizer is None else {"minimizer": np.append(minimizer, 0)})


def as_a_rule(keys):
    """The built-in method's own lines, with its coefficients written in."""
    if "rule" in keys or "versus" in keys:
        return None
    name, _, arguments = keys.get("method", "sgd").removesuffix(")").partition("(")
    rule, values = RULES[name], {}
    for parameter, argument in zip(
        rule.parameters, re.findall(r"(?:[^,(]|\([^)]*\))+", arguments), strict=False
    ):
        key, equals, value = argument.partition("=")
        values[key.strip() if equals else parameter] = value if equals else argument

    def written(line):
        return re.sub(
            r"\w+",
            lambda word: f"({known})" if (known := {**rule.parameters, **values}.get(word[0])) else word[0],
            line,
        )

    table = {
        "state": dict(rule.state),
        "query": written(rule.query),
        "update": list(map(written, rule.update)),
    }
    return {key: value for key, value in keys.items() if key != "method"} | {"rule": table}


CHANGES = (in_an_idle_box, shifted, rescaled, with_an_idle_coordinate, as_a_rule)


def variants():
    for case in CASES:
        keys = {
            key: value for key, value in case.items() if key not in ("id", "why", "trap", "true", "false")
        }
        for side, opposite in (("true", "refuted"), ("false", "supported")):
            yield pytest.param(keys | {"claim": case[side]}, opposite, id=f"{case['id']}-{side}")


@pytest.mark.one_in(8)
@pytest.mark.parametrize(("keys", "opposite"), list(variants()))
def test_no_change_flips_a_verdict(keys, opposite, seed):
    changed = {change.__name__: dict(new) for change in CHANGES if (new := change(keys))}
    assert changed
    for name, new in changed.items():
        result = check(new.pop("claim"), Experiment.from_keys(new), seed=seed, alpha=1e-5, budget=2**27)
        assert result.verdict != opposite, f"{name}: {result.reason}"
