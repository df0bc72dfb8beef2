"""The GPU's kernels against the cpu engine's: in the emulator anywhere, and on a device if there is one."""

import dataclasses
import re
import shutil
import subprocess
import sysconfig

import numpy as np
import pytest

from kernels import KINDS, LONG
from ratecheck.engines import choice
from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.cpu import launch as cpu
from ratecheck.engines.gpu import device, launch, layout
from ratecheck.engines.gpu.source import fill_source, kernel_source
from ratecheck.engines.starting import first_job

ROUNDING = {"rtol": 1e-4, "atol": 1e-5}  # normals are made in float32
random = np.random.default_rng(0)
RING = {"loss": "(norm(x) - 1)^2/2 + sum(x*tanh(x))", "method": "adam"}
LARGE = {
    "100 dimensions": {**RING, "start": random.normal(size=100)},
    "1,024 dimensions": {**RING, "start": random.normal(size=1024)},
    "dense": {"loss": "norm(M @ x)^2", "start": [1] * 70, "let": {"M": random.normal(size=(45, 70)) / 20}},
    "long prefix": {"loss": "max(prefix(x*x)) + x1*x300", "start": random.normal(size=300)},
    "large batch": {"loss": "least_squares", "data": random.normal(size=(50, 4)), "noise": "minibatch(70)"},
}
EVERY = KINDS | {f"long: {name}": keys for name, keys in LONG.items()} | LARGE


@pytest.fixture(params=EVERY)
def program(request, programs):
    return programs("", **EVERY[request.param])


def test_every_path_matches_the_cpu_engine_and_no_team_size_changes_a_bit(
    gpu, program, simulate, monkeypatch
):
    size = len(program.first)
    paths, checkpoints = (2, (1, 3)) if gpu == "emulator" and size > 100 else (5, (1, 2, 7, 12))
    expected, first = (simulate(program, name, paths, checkpoints) for name in ("cpu", "gpu"))
    np.testing.assert_allclose(first.records, expected.records, **ROUNDING)
    np.testing.assert_allclose(first.state, expected.state, **ROUNDING)
    for lanes in {*layout.teams(program.kernel), 2 if size < 100 else 128}:
        monkeypatch.setattr(launch, "best_team", lambda *_, lanes=lanes: (lanes, 1e-7))
        found = simulate(program, "gpu", paths, checkpoints)
        assert np.array_equal(found.records, first.records)
        assert np.array_equal(found.state, first.state)


@pytest.mark.parametrize("name", ["sgd", "shb", "nesterov", "msgd", "adam"])
def test_stretches_and_chunks_do_not_change_a_bit(gpu, name, programs, simulate, seed):
    program, paths = programs(name), 37 if gpu == "emulator" else 20_037
    checkpoints = (1, 2, 7, 70 if name == "adam" else 301)
    whole = simulate(program, "gpu", paths, checkpoints)
    engine = dataclasses.replace(
        choice.simulator("gpu", program.kernel), piece=lambda _: paths - 7, span=lambda *_: 23
    )
    job = first_job(program, seed + 2**63, np.arange(paths), checkpoints[-1], np.array(checkpoints))
    assert np.array_equal(engine.advance([job])[0].records, whole.records)
    expected = simulate(program, "cpu", paths, checkpoints).records
    assert np.mean(np.isclose(whole.records, expected, **ROUNDING)) > 0.99


def test_a_family_goes_in_one_launch_beside_other_kernels(gpu, programs, monkeypatch):
    instances = [programs("msgd", method=f"msgd({alpha})") for alpha in (0, 0.5, 0.9)]
    jobs = [
        first_job(p, i, np.arange(20 * i + 5), 6 + i, np.array([3, 6 + i]))
        for i, p in enumerate([instances[0], programs("shb"), *instances[1:]])
    ]
    launches, start = [], device.Device.launch
    monkeypatch.setattr(device.Device, "launch", lambda *args: launches.append(start(*args)))
    found, expected = (choice.simulator(name, instances[0].kernel).advance(jobs) for name in ("gpu", "cpu"))
    assert len(launches) == 2
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.records, theirs.records, **ROUNDING)


@pytest.mark.parametrize("name", ["sgd", "msgd", "nesterov"])
def test_a_run_crosses_into_the_counters_high_word(gpu, name, programs):
    program = programs(name, noise=KINDS[name].get("noise", "gaussian(1)"), iterate="last", step=0.01)
    (stream,), ids = program.kernel.streams, 2**31 + np.arange(3)
    start = 2**32 * stream.per_block // stream.stride - 5
    job = dataclasses.replace(first_job(program, 2**64 - 3, ids, start + 12, np.array([], int)), start=start)
    found, expected = (choice.simulator(name, program.kernel).advance([job])[0] for name in ("gpu", "cpu"))
    np.testing.assert_allclose(found.state, expected.state, **ROUNDING)


@pytest.mark.parametrize("source", ["normal", "coarse", "fine"])
def test_the_torch_engines_random_numbers_match(gpu, source):
    args = Stream(source, 4, 2), 2**64 - 3, 2**31 + np.arange(70), 2**32 - 2, 5
    expected, card = cpu.numbers(*args), device.device()
    found = np.empty_like(expected, order="C")
    with card.holding(np.zeros(1), 1 << 20) as address:
        pass
    launch.fill(address + 4096, *args)
    card.fetch(address + 4096, found)
    np.testing.assert_allclose(found, expected, atol=2e-5 * (source == "normal"), rtol=0)


@pytest.fixture
def assemble(tmp_path):
    """NVIDIA's assembler comes with the toolkit, or in a wheel."""
    wheel = f"{sysconfig.get_path('purelib')}/nvidia/cuda_nvcc/bin"
    if not (ptxas := shutil.which("ptxas", path=wheel) or shutil.which("ptxas")):
        pytest.skip("no ptxas")

    def run(code):
        (tmp_path / "kernel.ptx").write_bytes(text := launch.ptx(code.text))
        command = [ptxas, "-v", "-arch=sm_90", "kernel.ptx"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return text.decode()

    return run


def test_each_kind_assembles_and_leaves_no_fusing_to_the_assembler(program, assemble):
    for lanes in layout.teams(program.kernel):
        assert not re.search(r"\b(add|sub|mul)\.f(32|64)", assemble(kernel_source(program.kernel, lanes)))


@pytest.mark.parametrize("source", ["normal", "coarse", "fine"])
def test_the_generator_assembles(source, assemble):
    assert ".entry fill" in assemble(fill_source(Stream(source, 1)))
