"""The Triton kernels: interpreted and compiled for sm_90 anywhere, and run on a device if there is one."""

import dataclasses

import numpy as np
import pytest

from ratecheck import Experiment, InputError, check
from ratecheck.engines import choice
from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.cpu import launch as cpu
from ratecheck.engines.gpu.triton_source import fill_source, kernel_source
from ratecheck.engines.jobs import Job

ROUNDING = {"rtol": 1e-4, "atol": 1e-5}  # normals are made in float32


@pytest.fixture(params=["interpreter", pytest.param("device", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", str(int(request.param == "interpreter")))
    from ratecheck.engines.gpu import launch as gpu

    return gpu


def test_every_path_matches_the_cpu_engine(gpu, program, simulate):
    expected, found = simulate(program), simulate(program, "gpu")
    np.testing.assert_allclose(found.records, expected.records, **ROUNDING)
    np.testing.assert_allclose(found.state, expected.state, **ROUNDING)


@pytest.mark.parametrize("name", ["sgd", "shb", "nesterov", "msgd"])
def test_stretches_do_not_change_a_bit(gpu, name, programs, simulate, seed):
    program = programs(name)
    engine = dataclasses.replace(
        choice.simulator("gpu", program.kernel), piece=lambda _: 30, span=lambda *_: 3
    )
    done = engine.advance([Job.fresh(program, seed + 2**63, np.arange(37), 12, np.array([1, 2, 7, 12]))])[0]
    assert np.array_equal(done.records, simulate(program, "gpu").records)


def test_instances_of_a_family_go_in_one_launch(gpu, programs, monkeypatch):
    instances = [programs("msgd", method=f"msgd({alpha})") for alpha in (0, 0.5, 0.9)]
    jobs = [
        Job.fresh(p, i, np.arange(20 * i + 5), 6 + i, np.array([3, 6 + i])) for i, p in enumerate(instances)
    ]
    launches, launch = [], gpu._Launch
    monkeypatch.setattr(
        gpu, "_Launch", lambda stretches: launches.append(len(stretches)) or launch(stretches)
    )
    found, expected = (choice.simulator(name, instances[0].kernel).advance(jobs) for name in ("gpu", "cpu"))
    assert launches == [3]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.records, theirs.records, **ROUNDING)


@pytest.mark.parametrize("source", ["normal", "coarse", "fine"])
def test_random_numbers_match_far_into_the_stream(gpu, source):
    args = Stream(source, 4), 2**64 - 3, 2**31 + np.arange(70), 2**32 - 2, 5
    np.testing.assert_allclose(
        gpu.numbers(*args).cpu().numpy(), cpu.numbers(*args), atol=3e-6 * (source == "normal"), rtol=0
    )


@pytest.fixture
def compile_for_sm_90(monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    from triton.backends.compiler import GPUTarget

    from ratecheck.engines.gpu import launch as gpu

    def build(source, signature):
        kernel = triton.compiler.ASTSource(gpu.function(source), signature)
        return triton.compile(kernel, target=GPUTarget("cuda", 90, 32), options=gpu.OPTIONS).asm

    return build


def test_each_kind_compiles_for_sm_90(program, compile_for_sm_90):
    code = compile_for_sm_90(
        kernel_source(program.kernel, interpreted=False),
        {"integers": "*i64", "floats": "*fp64", "results": "*fp64"},
    )
    assert code["cubin"]
    assert "fma.rn.f64" in code["ptx"]


def test_the_generator_compiles_for_sm_90(compile_for_sm_90):
    assert compile_for_sm_90(fill_source("normal"), {"buffer": "*fp32", "ids": "*i64", "job": "*i64"})[
        "cubin"
    ]


def test_without_a_device_it_is_an_error_and_no_fall_back(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(choice, "has_gpu", lambda: False)
    with pytest.raises(InputError, match=r"no CUDA device|'gpu' extra"):
        check("E[gap] = O(1/n)", Experiment(loss="x^2", step="1/n"), engine="gpu")


@pytest.mark.gpu
@pytest.mark.parametrize(("rate", "verdict"), [("1/sqrt(n)", "supported"), ("n^-0.6", "refuted")])
def test_auto_takes_the_device(rate, verdict, seed):
    experiment = Experiment(loss="x^2 + 3*sin(x)^2", method="msgd(0.9)", step="0.02/sqrt(n)")
    result = check(f"E[grad_sq] = O({rate})", experiment, seed=seed)
    assert (result.engine, result.verdict) == ("gpu", verdict)
