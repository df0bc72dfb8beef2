""" "auto" beside a GPU, and what is said where the GPU cannot be used."""

import dataclasses
import sys

import numpy as np
import pytest

from gpu_emulator import Status
from ratecheck import Experiment, Paths, RunError, check, run
from ratecheck.engines import moving
from ratecheck.engines.gpu import device
from ratecheck.report.wording import facts

WELL = Experiment(loss="x^2 + 3*sin(x)^2", method="msgd(0.9)", step="0.02/sqrt(n)")
REAL_DRIVER = device._driver


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(moving, "PATIENCE", 1e-9)
    monkeypatch.setattr(moving, "GAIN", 1e-3)


def measured(**settings):
    return run("grad_sq", WELL, paths=8, steps=20, **settings)


def test_a_short_check_never_starts_the_gpu(driver):
    assert check("E[grad_sq] = O(1/sqrt(n))", WELL).engine == "cpu"
    assert device.opened is None


def test_a_long_run_gives_the_gpu_engines_result(gpu, impatient):
    found, expected = measured(), measured(engine="gpu")
    assert (found.engine, found.engine_note) == ("gpu", None)
    assert found.curve == expected.curve
    assert "--engine gpu" in found.replay


def test_asking_for_threads_keeps_it_on_the_cpu(driver, impatient):
    assert measured(threads=1).engine == "cpu"


def test_paths_move_too(driver, impatient):
    moved, stayed = (Paths(WELL, [[1], [2]], engine=engine) for engine in ("auto", "cpu"))
    for paths in (moved, stayed):
        paths.advance(9)
    assert len(driver.launches) == 1
    np.testing.assert_allclose(moved.x, stayed.x, rtol=1e-5)


def test_runs_that_share_their_noise_come_from_one_engine(driver, monkeypatch):
    """The first of the two runs fits the CPU's patience, and the second does not."""
    monkeypatch.setattr(moving, "GAIN", 1e-3)
    turns = iter([False])
    monkeypatch.setattr(moving.Patience, "runs_out", lambda *_: next(turns, True))
    same = Experiment(loss="x^2 + sin(x)", step=0.1, to=5, versus={"method": "msgd(0)"})
    result = check("x == versus", same, budget=4e6)
    assert (result.engine, result.verdict) == ("gpu", "supported")


def no_extra(driver, monkeypatch):
    monkeypatch.setattr(device, "_driver", REAL_DRIVER)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)


TROUBLES = {
    "driver is too old": lambda driver, _: setattr(driver, "version", 11_080),
    "memory is full": lambda driver, _: setattr(driver, "free", 1000),
    "found no CUDA device": lambda driver, _: setattr(
        driver, "cuInit", lambda _: (Status.CUDA_ERROR_NO_DEVICE,)
    ),
    "compute capability": lambda driver, _: driver.attributes.update(COMPUTE_CAPABILITY_MAJOR=6),
    "'gpu' extra": no_extra,
}


@pytest.mark.parametrize("cause", TROUBLES)
def test_a_gpu_that_cannot_be_used(cause, driver, impatient, monkeypatch):
    TROUBLES[cause](driver, monkeypatch)
    with pytest.raises(RunError, match=f"the gpu engine cannot run: .*{cause}.*--engine cpu"):
        measured(engine="gpu")
    result = measured()
    assert dataclasses.replace(result, engine_note=None) == measured(engine="cpu")
    assert cause in dict(facts(result))["engine"]


def test_a_card_with_little_float64_is_not_taken(driver, monkeypatch):
    monkeypatch.setattr(moving, "PATIENCE", 1e-9)
    monkeypatch.setattr(moving, "cores", lambda: 64)
    driver.attributes.update(MULTIPROCESSOR_COUNT=20, SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO=64)
    assert "no faster" in measured().engine_note


def test_too_many_dimensions(driver, impatient):
    wide = Experiment(loss="sum(x^4)", start=[1] * 5000, step=0.01)
    assert "up to 4,096 coordinates" in run("gap", wide, paths=2, steps=3).engine_note


def test_without_a_driver_the_gpu_engine_is_an_error_and_auto_says_nothing(impatient, monkeypatch):
    monkeypatch.setattr(device, "is_present", lambda: False)
    monkeypatch.setattr(device, "opened", None)
    with pytest.raises(RunError, match="no CUDA device"):
        measured(engine="gpu")
    assert measured().engine_note is None


@pytest.mark.gpu
def test_a_full_card(impatient, monkeypatch):
    holding = device.Device.holding
    monkeypatch.setattr(device.Device, "holding", lambda gpu, given, more: holding(gpu, given, 1 << 40))
    assert "memory is full" in measured().engine_note
    monkeypatch.setattr(device.Device, "holding", holding)
    assert measured().engine == "gpu"


@pytest.mark.gpu
@pytest.mark.parametrize(("rate", "verdict"), [("1/sqrt(n)", "supported"), ("n^-0.6", "refuted")])
def test_a_verdict_on_the_device_is_the_same_each_time(rate, verdict, impatient, seed):
    first, second = (check(f"E[grad_sq] = O({rate})", WELL, seed=seed) for _ in range(2))
    assert (first.engine, first.verdict) == ("gpu", verdict)
    assert first == second
