"""Every key either changes a check, or is refused by its name."""

import dataclasses
import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratecheck import Experiment, InputError, check

SQUARE = {"loss": "(x1 - 1)^2/2", "step": "0.5/sqrt(n)", "start": 2.5}
BASES = {
    "E[gap] = O(1)": SQUARE,
    "E[gap] <= 9": SQUARE | {"to": 40},
    "E[gap] < versus": SQUARE | {"versus": {"step": "0.9/sqrt(n)"}},
    "x == versus": SQUARE | {"versus": {"step": "0.9/sqrt(n)"}, "to": 40},
    "gap -> 0 a.s.": SQUARE,
    "gap <= 0.1 i.o.": SQUARE,
    "P(tau(gap < 0.01) >= n) = O(1/n)": SQUARE,
    "cumsum(n) <= n^2": {},
    "gap": SQUARE,
}
# For each key, a value that no base has. `dimension` and `minimizer` state facts, so theirs are false.
VALUES = {
    "loss": "(x1 - 1)^2",
    "field": "2*x",
    "regularizer": "l1(0.1)",
    "solution": 5,
    "dimension": 0,
    "start": 3,
    "minimizer": 5,
    "noise": "gaussian(2)",
    "method": "msgd(0.5)",
    "step": "0.4/sqrt(n)",
    "iterate": "average",
    "domain": "box(1, 2)",
    "from": 7,
    "to": 33,
    "at": "3^k",
    "data": [[1, 2], [2, 1]],
    "target_column": 1,
    "features": [1],
    "header": True,
    "decimal": ",",
    "let": {"c": 1},
    "vary": {"c": [1, 2]},
    "initial": {"v": 1},
    "rule": {"update": ["x = x - step*g/2"]},
    "versus": {"noise": "gaussian(3)"},
}


def outcome(claim, keys):
    result = check(claim, Experiment.from_keys(keys), budget=4e6)
    return result.reason, result.curve, result.others, result.n_range


@functools.cache
def base_outcome(claim):
    return outcome(claim, BASES[claim])


def effect_or_refusal(claim, key, value):
    """The message, or else the key once it is seen to change the outcome."""
    try:
        changed, message = outcome(claim, BASES[claim] | {key: value}), key
    except InputError as error:
        changed, message = None, str(error)
    assert changed != base_outcome(claim)
    return message


def test_no_key_is_left_out():
    assert set(VALUES) == {item.name.rstrip("_") for item in dataclasses.fields(Experiment)}


@pytest.mark.parametrize("key", VALUES)
@pytest.mark.parametrize("claim", BASES)
def test_a_key_takes_effect_or_is_refused_by_name(claim, key):
    assert key in effect_or_refusal(claim, key, VALUES[key])


@settings(max_examples=200)
@given(st.sampled_from(list(VALUES)), st.sampled_from([0, 0.0, "", " ", False, [], "0"]))
def test_an_empty_value_is_never_taken_for_the_default(key, value):
    assert effect_or_refusal("E[gap] <= 9", key, value)


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"method": "msgd(alpha=0.5)", "let": {"alpha": 0.9}}, "alpha"),
        ({"step": "1e-1", "let": {"e": 2}}, "e"),
        ({"let": {"p": 1, "q": "2*p"}}, "q"),
        ({"rule": {}}, "update"),
    ],
)
def test_a_name_that_only_seems_to_be_used_is_refused(keys, name):
    with pytest.raises(InputError, match=rf"\b{name}\b"):
        check("E[gap] = O(1)", Experiment(**SQUARE | keys))
