"""Theorems as data, and the plugin that runs them in a user's project."""

import dataclasses
import subprocess
import sys

import pytest

from ratecheck import Case, Experiment, ForAll, Tight
from ratecheck.ensemble.settings import Settings
from ratecheck_theorems import catalogue

OWN = """
from hypothesis import strategies as st
from ratecheck import *

def case(problem, rate):
    return Case(f"E[gap] = O({rate})", problem.experiment(step="0.2/sqrt(n)", noise="uniform(1)"))

def on_square(rate, **keys):
    return [Case(f"E[gap] = O({rate})", Experiment(**{"loss": "x^2/2", "step": "1/sqrt(n)", **keys}))]

test_mine = Theorem(
    id="mine", source="a test", statement="The gap follows the step.",
    assumes=[assumptions.lipschitz_gradient],
    printed=ForAll("", [st.builds(case, families.one_well(), st.just("step"))], instances=2),
    corrected=Tight("", on_square("n^-0.5", step="100/sqrt(n)")),
    tight=Tight("", on_square("n^-0.5", loss="x^4")),
    false_variant=Counterexample("", on_square("n^-0.4")),
)
"""


@pytest.mark.parametrize("options", [[], ["-n", "2"]])
def test_the_plugin_fails_whatever_is_not_as_expected(pytester, options):
    pytester.makepyfile(test_own=OWN + "\ndef test_other(): assert False")
    result = pytester.runpytest_subprocess(
        "-m", "theorem", "--rate-seed", "3", "--rate-engine", "cpu", *options
    )
    result.assert_outcomes(passed=1, failed=3)
    for line in (
        "mine (corrected): inconclusive*",
        "*does not meet: the gradient is Lipschitz",
        "expected refuted",
        "*replay*pytest test_own.py::mine::corrected*--rate-seed 3",
        "mine*supported*inconclusive (unexpected)*overflowed*",
    ):
        result.stdout.fnmatch_lines([line])


@pytest.mark.parametrize(("excess", "verdict"), [(1, "supported"), (1.2, "refuted")])
def test_among_many_exact_bounds_only_a_false_one_fails(excess, verdict, seed):
    """The instances share one error budget, so the worst of them does not fail by chance."""
    running_mean = Experiment(loss="x^2/2", start=0, step="1/(n + 1)", from_=2, to=8)
    cases = [Case(f"E[dist_sq] <= (n - 1)/n^2/{factor}", running_mean) for factor in [1] * 99 + [excess]]
    theorem = dataclasses.replace(catalogue()[0], assumes=[], tight=Tight("", cases))
    result = theorem.check("tight", Settings(seed=seed, engine="cpu"))
    assert (result.verdict, result.instances) == (verdict, 100)


def test_an_unrelated_run_imports_nothing_heavy(pytester):
    pytester.makepyfile(
        "import sys\ndef test(): assert not {'numpy', 'ratecheck', 'rich'} & set(sys.modules)"
    )
    pytester.runpytest_subprocess("-p", "no:hypothesispytest").assert_outcomes(passed=1)


def test_a_seed_draws_the_same_instances_in_any_process():
    code = "from ratecheck_theorems import catalogue\n"
    code += "print([c.experiment.keys() for c in catalogue()[0].printed.draw(5)])"
    here = [case.experiment.keys() for case in catalogue()[0].printed.draw(5)]
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(here)


@pytest.mark.parametrize("theorem", catalogue(), ids=lambda theorem: theorem.id)
def test_each_statement_is_checked_on_twenty_different_instances(theorem, seed):
    general = theorem.corrected or theorem.printed
    assert isinstance(general, ForAll)
    assert isinstance(theorem.printed, ForAll) == (theorem.corrected is None)
    cases = general.draw(seed)
    assert len({(case.claim, str(case.experiment.keys())) for case in cases}) >= 20
    if cases[0].experiment.loss:
        assert len({len(case.experiment.start) for case in cases}) >= 3
