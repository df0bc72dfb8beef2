import dataclasses
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from ratecheck import Experiment, InputError
from ratecheck.engines import cache
from ratecheck.engines.choice import simulator
from ratecheck.engines.cpu import launch as cpu
from ratecheck.engines.cpu import native
from ratecheck.engines.cpu.llvm_source import kernel_source
from ratecheck.engines.jobs import Job, Outcome
from ratecheck.engines.lowering import Kernel, lower
from ratecheck.engines.starting import first_job
from ratecheck.expr import graph
from ratecheck.model.build import read_system
from ratecheck.model.metrics import metric_of


def test_threads_and_stretches_do_not_change_a_bit(program, simulate, seed):
    checkpoints = np.array([1, 2, 7, 130, 301])
    whole = simulate(program, paths=203, checkpoints=checkpoints, threads=1)
    job = first_job(program, seed + 2**63, np.arange(203), 301, checkpoints)
    for threads, paths, steps in [(2, 64, 1), (3, 17, 7), (2, 1, 130)]:
        engine = simulator("cpu", program.kernel, threads)
        engine = dataclasses.replace(engine, piece=lambda _, p=paths: p, span=lambda *_, s=steps: s)
        done = engine.advance([job])[0]
        assert done.records.tobytes() == whole.records.tobytes()
        assert done.state.tobytes() == whole.state.tobytes()


def test_a_run_continues_and_a_path_replays_alone(program, simulate, seed):
    whole, engine = simulate(program, checkpoints=(6, 50)), simulator("cpu", program.kernel)
    ids = np.array([30, 4])
    first = engine.advance([first_job(program, seed + 2**63, ids, 23, np.array([6]))])[0]
    rest = engine.advance([Job(program, seed + 2**63, ids, first.state, 23, 50, np.array([50]))])[0]
    assert np.array_equal(np.concatenate([first.records, rest.records]), whole.records[..., ids])


def test_tallies_cover_the_steps_since_the_last_checkpoint(programs, simulate):
    program = programs("sgd")
    every = simulate(program, checkpoints=range(1, 41)).records[:, 0]
    _, total, top, tau = simulate(program, checkpoints=(10, 40)).records[1]
    np.testing.assert_allclose(total, every[9:39].sum(0), rtol=1e-13)
    np.testing.assert_allclose(top, every[9:39].max(0), rtol=1e-13)
    under = every[9:39] < 0.5
    assert np.array_equal(tau, np.where(under.any(0), 10 + under.argmax(0), 1e9))


def test_instances_of_a_family_share_a_kernel(programs):
    def instance(c, alpha, step):
        return programs("", loss="c*(x - 1)^2", let={"c": c}, method=f"msgd({alpha})", step=step, start=c)

    assert instance(1, 0, "1/n").kernel == instance(3, 0.9, "0.1*cos(1/n)/log(n + 1)").kernel


@pytest.mark.parametrize("register", [2, 4, 8])
def test_every_register_width_gives_the_same_paths(programs, simulate, monkeypatch, register):
    for program in map(programs, ("sgd", "least squares", "matrix")):
        usual = simulate(program)
        with monkeypatch.context() as patch:
            patch.setattr(native, "register", lambda: register)
            patch.setattr(cpu, "_compiled", cpu._compiled.__wrapped__)
            np.testing.assert_allclose(simulate(program).records, usual.records, rtol=1e-5)


def test_the_step_calls_no_library_function(program):
    """Only the rare branch for huge angles does, so the loop is vector code throughout."""
    calls = {
        line.split("@")[1].split("(")[0]
        for line in kernel_source(program.kernel, 4).text.splitlines()
        if "call " in line and "@" in line
    }
    inline = (
        "product",
        "llvm.fma",
        "llvm.fabs",
        "llvm.sqrt",
        "llvm.floor",
        "llvm.smin",
        "llvm.smax",
        "llvm.vector",
    )
    assert all(name.startswith((*inline, "rarely.sin", "rarely.cos")) for name in calls)


def test_a_step_that_turns_negative_late_is_refused(programs, simulate):
    with pytest.raises(InputError, match="step is -1e-06 at n = 100001"):
        simulate(programs("sgd", step="0.1 - n/1e6"), paths=1, checkpoints=(200_000,))


def holds_in_a_forked_child(condition):
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(int(not condition())))
    child.start()
    child.join(30)
    child.kill()
    return child.exitcode == 0


@pytest.mark.parametrize(
    "lock",
    [
        lambda: cpu._lock,
        lambda: native._lock,
        lambda: graph._lock,
        lambda: native.llvm.ffi.lib._lock,
        lambda: getattr(Kernel.cost, "lock", threading.Lock()),
    ],
    ids=["cpu", "native", "graph", "llvmlite", "cached_property"],
)
def test_a_child_forked_while_a_thread_holds_a_lock_can_compile(programs, simulate, lock):
    expected, held = simulate(programs("sgd")).state, threading.Event()

    def hold():
        with lock():
            held.set()
            time.sleep(0.3)

    def runs():
        cpu._compiled.cache_clear()
        return np.array_equal(simulate(programs("sgd")).state, expected)

    threading.Thread(target=hold).start()
    held.wait()
    assert holds_in_a_forked_child(runs)
    assert runs()


def test_a_forked_child_has_compilers_for_the_gpu():
    pytest.importorskip("triton")
    from ratecheck.engines.gpu import launch as gpu

    list(gpu._compilers().map(time.sleep, [0.05] * os.cpu_count()))
    assert holds_in_a_forked_child(lambda: gpu._compilers().submit(abs, -2).result() == 2)


def test_an_interrupt_ends_the_wait_of_a_fork_for_the_compiler():
    code = f"""
import os, signal, threading, time
from {native.__name__} import llvm
signal.signal(signal.SIGINT, signal.default_int_handler)
held = threading.Event()
hold = lambda: (llvm.ffi.lib._lock.__enter__(), held.set(), time.sleep(60))
threading.Thread(target=hold, daemon=True).start()
held.wait()
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
os.fork() or os._exit(0)
time.sleep(60)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=50)
    assert done.returncode == -signal.SIGINT


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (native.llvm, "get_default_triple", lambda: "x86_64-unknown-linux-other"),
        (native.llvm, "llvm_version_info", (1, 0, 0)),
        (native.llvmlite, "__version__", "0.1"),
        (native, "processor", lambda: ("", "")),
        (native, "OPTIONS", {"opt": 0, "jit": True}),
    ],
    ids=["triple", "llvm", "llvmlite", "processor", "options"],
)
def test_another_target_or_compiler_has_its_own_entry(tmp_path, monkeypatch, owner, name, value):
    def entries():
        native.Compiled("define void @nothing() { ret void }", "nothing")
        return len(list(tmp_path.iterdir()))

    monkeypatch.setenv("RATECHECK_CACHE", str(tmp_path))
    assert (entries(), entries()) == (1, 1)
    monkeypatch.setattr(owner, name, value)
    assert entries() == 2


def test_a_damaged_or_unwritable_cache_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("RATECHECK_CACHE", str(tmp_path))
    assert cache.cached("key", lambda: b"first") == b"first"
    assert cache.cached("key", lambda: b"second") == b"first"
    (saved,) = tmp_path.iterdir()
    saved.write_bytes(saved.read_bytes()[:-1])
    assert cache.cached("key", lambda: b"third") == b"third"
    monkeypatch.setenv("RATECHECK_CACHE", str(saved / "under a file"))
    assert cache.cached("key", lambda: b"fourth") == b"fourth"


def test_processes_share_the_cache(tmp_path):
    code = "from ratecheck import *; e = Experiment(loss='x^2', step=0.1)\n"
    code += "print(run('gap', e, steps=9, engine='cpu').curve.mean)"
    options = {"env": {**os.environ, "RATECHECK_CACHE": str(tmp_path)}, "stdout": subprocess.PIPE}
    racing = [subprocess.Popen([sys.executable, "-c", code], **options) for _ in range(2)]
    printed = {process.communicate()[0] for process in racing}
    written = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert len(written) == 2  # the step and the generator
    assert printed == {subprocess.run([sys.executable, "-c", code], check=True, **options).stdout}
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == written


@pytest.mark.parametrize("keys", [{"noise": "minibatch(1)"}, {"noise": "gaussian(1)"}])
def test_no_stretch_is_long_where_a_step_or_a_checkpoint_passes_over_much_data(keys, seed):
    """Ctrl-C waits for a stretch. One of 10^9 operations takes about a tenth of a second."""
    system = read_system(Experiment(loss="(dot(a, x) - b)^4", data=np.ones((50_000, 9)), step=0.01, **keys))
    program, work = lower(system, {"metric": metric_of(system, "loss")}), []

    def count(stretches):
        (stretch,), kernel = stretches, program.kernel
        steps, records = stretch.stops[-1] - stretch.stops[0], len(stretch.stops) - 2
        work.append(len(stretch.ids) * (steps * kernel.cost + records * kernel.record_cost))
        return [Outcome(stretch.state, np.zeros((records, 1, len(stretch.ids))))]

    engine = dataclasses.replace(simulator("cpu", program.kernel), run=count)
    engine.advance([first_job(program, seed, np.arange(8192), 100, np.arange(1, 101))])
    assert max(work) < 3e9 < sum(work) / 50
