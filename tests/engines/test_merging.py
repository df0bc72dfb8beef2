import dataclasses

import numpy as np
import pytest

from kernels import KINDS
from ratecheck import Experiment, check, sweep
from ratecheck.engines.choice import simulator
from ratecheck.engines.merging import advance_merged
from ratecheck.engines.starting import first_job


@pytest.mark.parametrize("name", [name for name, keys in KINDS.items() if not {"data", "let"} & keys.keys()])
def test_merging_jobs_changes_no_bit(name, programs):
    program = programs(name, noise="none", step=0.05)
    instances = [dataclasses.replace(program, numbers=program.numbers * (1 - i / 50)) for i in range(5)]
    jobs = [first_job(one, 0, np.arange(1 + i), 40, np.array([3, 40])) for i, one in enumerate(instances)]
    engine, launched = simulator("cpu", program.kernel), []
    merged = advance_merged(jobs, lambda jobs: launched.append(len(jobs)) or engine.advance(jobs))
    assert launched == [1]
    for found, expected in zip(merged, engine.advance(jobs), strict=True):
        np.testing.assert_array_equal(found.state, expected.state)
        np.testing.assert_array_equal(found.records, expected.records)


def test_a_sweep_without_noise_gives_each_cell_its_own_verdict():
    """Near the minimum a step s leaves (1 - 1.5s)^2 of the gap."""
    well = Experiment(loss="x^2/2 + sin(x)^2/4", noise="none", step="s", vary={"s": "0.02..0.1"})
    cells = sweep("E[gap] = O(0.85^n)", well, points=5).cells
    assert [cell.verdict for cell in cells] == ["refuted"] * 2 + ["supported"] * 3
    assert check("E[gap] = O(0.85^n)", well.updated({"let": cells[1].values})).verdict == "refuted"
