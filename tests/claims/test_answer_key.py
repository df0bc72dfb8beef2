"""Claims of known truth.

No `--test-seed` should give a wrong verdict. On some, an ordinary claim near the margin stays inconclusive.
"""

import tomllib
from pathlib import Path

import pytest

from ratecheck import Experiment, check

CASES = tomllib.loads(Path(__file__).with_name("answer_key.toml").read_text(encoding="utf-8"))["case"]


@pytest.mark.one_in(6)
@pytest.mark.parametrize("engine", ["auto", "cpu"])
@pytest.mark.parametrize(("which", "right"), [("true", "supported"), ("false", "refuted")])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_verdict(case, which, right, engine, seed):
    keys = {key: value for key, value in case.items() if key not in ("id", "why", "trap", "true", "false")}
    result = check(case[which], Experiment.from_keys(keys), engine=engine, seed=seed, alpha=1e-5)
    assert result.verdict in (right, "inconclusive" if case.get("trap") else right), result.reason
