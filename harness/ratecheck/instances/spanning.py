"""A family as a user's search has it: with curvatures and condition numbers over several decades."""

import dataclasses
import functools
from collections.abc import Mapping

from hypothesis import strategies as st

from ratecheck.errors import InputError
from ratecheck.instances import families
from ratecheck.instances.families import Problem, choice

LARGEST = (1, 8, 0.1)  # curvatures; with much larger ones, the first steps of usual schedules overflow
CONDITIONS = (2, 10, 100, 1000)
SCALES, RIDGES = (1, 0.1, 0.01), (0.25, 0.01, 0.001)


def spanning(name: str, fixed: Mapping[str, float]) -> st.SearchStrategy[Problem]:
    """`fixed` may hold `mu` and `L`, which every problem then has."""
    if name in ("quadratic", "least_squares"):
        return getattr(families, name)(_spectra(fixed))
    problems = families.logistic(RIDGES) if name == "logistic" else getattr(families, name)()
    if len(fixed) > 1:
        raise InputError(f"the family {name} is only scaled, so [let] can fix mu or L, and not both")
    if fixed:
        return problems.map(functools.partial(_scaled_to, *next(iter(fixed.items()))))
    return st.builds(_scaled, problems, choice(SCALES))


def _spectra(fixed: Mapping[str, float]) -> st.SearchStrategy[tuple[float, float]]:
    """The least curvature, and the condition number."""
    least, most = fixed.get("mu"), fixed.get("L")
    if least and most:
        if least > most:
            raise InputError("[let] mu is the least curvature and L the largest, so mu cannot exceed L")
        return st.just((least, most / least))
    if least:
        return st.tuples(st.just(least), choice(CONDITIONS))
    pairs = st.tuples(choice([most] if most else LARGEST), choice(CONDITIONS))
    return pairs.map(lambda pair: (pair[0] / pair[1], pair[1]))


def _scaled_to(constant: str, value: float, problem: Problem) -> Problem:
    if constant not in problem.constants:
        raise InputError(f"the family {problem.family} has no constant {constant} for [let] to fix")
    return _scaled(problem, value / problem.constants[constant])


def _scaled(problem: Problem, scale: float) -> Problem:
    if scale == 1:
        return problem
    constants = {name: scale * getattr(problem, name) for name in ("smoothness", "curvature", "pl", "slope")}
    keys = {**problem.keys, "loss": f"{scale:.12g}*({problem.keys['loss']})"}
    return dataclasses.replace(problem, keys=keys, **constants)
