"""The Triton kernels: interpreted and compiled for sm_90 anywhere, and run on a device if there is one."""

import dataclasses

import numpy as np
import pytest

from ratecheck.engines import choice
from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.cpu import launch as cpu
from ratecheck.engines.gpu.triton_source import fill_source, kernel_source
from ratecheck.engines.starting import first_job

ROUNDING = {"rtol": 1e-4, "atol": 1e-5}  # normals are made in float32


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
    done = engine.advance([first_job(program, seed + 2**63, np.arange(37), 12, np.array([1, 2, 7, 12]))])[0]
    assert np.array_equal(done.records, simulate(program, "gpu").records)


def test_instances_of_a_family_go_in_one_launch(gpu, programs, monkeypatch):
    instances = [programs("msgd", method=f"msgd({alpha})") for alpha in (0, 0.5, 0.9)]
    jobs = [
        first_job(p, i, np.arange(20 * i + 5), 6 + i, np.array([3, 6 + i])) for i, p in enumerate(instances)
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
    args = Stream(source, 4, 2), 2**64 - 3, 2**31 + np.arange(70), 2**32 - 2, 5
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
    assert compile_for_sm_90(
        fill_source(Stream("normal", 1)), {"buffer": "*fp32", "ids": "*i64", "job": "*i64"}
    )["cubin"]
