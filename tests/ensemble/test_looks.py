"""How a run that stays undecided spends its budget."""

import pytest

from ratecheck import Experiment
from ratecheck.checking.check import Check
from ratecheck.claims.parse import parse
from ratecheck.ensemble.driver import drive
from ratecheck.ensemble.looks import More, look, undecided
from ratecheck.ensemble.settings import Settings


@pytest.mark.parametrize(
    ("most_paths", "fixed_length", "reached"),
    [(10**6, False, (16384, 4096)), (512, False, (512, 2**17)), (512, True, (512, 4096))],
)
def test_where_memory_ends_the_paths_the_budget_goes_to_steps(most_paths, fixed_length, reached):
    settings = Settings(engine="cpu", budget=2**26)
    (trial,) = Check(parse("E[gap] = O(1/n)"), Experiment(loss="x^2/2", step="1/n"), settings).trials
    run = trial.long_run()
    run.most_paths = lambda _: most_paths
    work = look(trial, run, (512, 4096), lambda: undecided("", More.PATHS), fixed_length=fixed_length)
    drive([trial.charged(work)])
    assert (run.paths, run.steps) == reached
