"""Instances for equivalences: two methods on one problem, compared path by path under the same noise."""

from typing import Any

from ratecheck import Case, families

SQUARE = families.Problem(family="quadratic", keys={"loss": "x^2/2", "let": {}}, sampled_smoothness=1)


def same_paths(problem: families.Problem, let: dict[str, float], first: Any, second: Any) -> Case:
    """Each method is a pair: its rule, and its step."""
    versus = {"method": second[0], "step": second[1]}
    return Case(
        "x == versus", problem.experiment(let, method=first[0], step=first[1], versus=versus, to=1000)
    )


def before(formula: str) -> str:
    """A formula in (n), one step earlier."""
    return formula.replace("(n)", "(n - 1)")
