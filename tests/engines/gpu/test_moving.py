"""The engine "auto" beside a GPU, and what is said where the GPU cannot be used."""

import sys

import numpy as np
import pytest

from ratecheck import Experiment, Paths, RunError, check, run
from ratecheck.engines import moving
from ratecheck.engines.gpu import device
from ratecheck.report.wording import facts

WELL = Experiment(loss="x^2 + 3*sin(x)^2", method="msgd(0.9)", step="0.02/sqrt(n)")


@pytest.fixture
def present(monkeypatch):
    monkeypatch.setattr(device, "is_present", lambda: True)


@pytest.fixture
def impatient(present, monkeypatch):
    monkeypatch.setattr(moving, "PATIENCE", 1e-9)
    monkeypatch.setattr(moving, "GAIN", 0)


def measured(**settings):
    return run("grad_sq", WELL, paths=8, steps=20, **settings)


def test_a_short_check_never_asks_the_gpu(present, monkeypatch):
    monkeypatch.setattr(device, "card", pytest.fail)
    assert check("E[grad_sq] = O(1/sqrt(n))", WELL).engine == "cpu"


def test_a_long_run_gives_the_gpu_engines_result(gpu, impatient):
    found, expected = measured(), measured(engine="gpu")
    assert (found.engine, found.engine_note) == ("gpu", None)
    assert found.curve == expected.curve
    assert "--engine gpu" in found.replay


def test_asking_for_threads_keeps_it_on_the_cpu(gpu, impatient):
    assert measured(threads=1).engine == "cpu"


def test_paths_move_too(gpu, impatient, monkeypatch):
    launches, launch = [], gpu._Launch
    monkeypatch.setattr(gpu, "_Launch", lambda stretches: launches.append(1) or launch(stretches))
    moved, stayed = (Paths(WELL, [[1], [2]], engine=engine) for engine in ("auto", "cpu"))
    for paths in (moved, stayed):
        paths.advance(9)
    assert launches == [1]
    np.testing.assert_allclose(moved.x, stayed.x, rtol=1e-5)


def test_runs_that_share_their_noise_come_from_one_engine(gpu, impatient, monkeypatch):
    """The first job fits the CPU's patience, and the second does not."""
    turns = iter([False])
    monkeypatch.setattr(moving.Patience, "runs_out", lambda *_: next(turns, True))
    same = Experiment(loss="x^2 + sin(x)", step=0.1, to=5, versus={"method": "msgd(0)"})
    result = check("x == versus", same, budget=4e6)
    assert (result.engine, result.verdict) == ("gpu", "supported")


def full(gpu, monkeypatch):
    def refuse(_):
        raise gpu.torch.OutOfMemoryError

    monkeypatch.setattr(gpu, "_Launch", refuse)


def no_device(gpu, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(gpu.torch.cuda, "is_available", lambda: False)


TROUBLES = {
    "memory is full": full,
    "driver may be too old": no_device,
    "'gpu' extra": lambda _, monkeypatch: monkeypatch.setitem(sys.modules, "triton", None),
}


@pytest.mark.parametrize("cause", TROUBLES)
def test_a_gpu_that_cannot_be_used(cause, gpu, impatient, monkeypatch):
    TROUBLES[cause](gpu, monkeypatch)
    with pytest.raises(RunError, match=f"the gpu engine cannot run: .*{cause}.*--engine cpu"):
        measured(engine="gpu")
    result = measured()
    assert (result.engine, result.curve) == ("cpu", measured(engine="cpu").curve)
    assert cause in dict(facts(result))["engine"]


def test_a_card_with_little_float64_is_not_taken(gpu, present, monkeypatch):
    monkeypatch.setattr(moving, "PATIENCE", 1e-9)
    monkeypatch.setattr(moving, "cores", lambda: 16)
    monkeypatch.setattr(device, "card", lambda: device.Card("laptop's card", 20 * 2))
    assert "no faster" in measured().engine_note


def test_many_dimensions_stay_on_the_cpu(impatient):
    wide = Experiment(loss="sum(x^4)", start=[1] * 500, step=0.01)
    assert "would take too long" in run("gap", wide, paths=2, steps=3).engine_note


def test_without_a_driver_auto_says_nothing(impatient, monkeypatch):
    monkeypatch.setattr(device, "is_present", lambda: False)
    assert measured().engine_note is None


@pytest.mark.gpu
@pytest.mark.parametrize(("rate", "verdict"), [("1/sqrt(n)", "supported"), ("n^-0.6", "refuted")])
def test_a_verdict_on_the_device_is_the_same_each_time(rate, verdict, impatient, seed):
    first, second = (check(f"E[grad_sq] = O({rate})", WELL, seed=seed) for _ in range(2))
    assert (first.engine, first.verdict) == ("gpu", verdict)
    assert first == second
