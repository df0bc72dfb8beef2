"""Against real clusters and pools of processes on this machine."""

import dataclasses
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import ratecheck
from ratecheck import Experiment, InputError, check, run
from ratecheck.checking.request import Request
from ratecheck.engines import cluster
from ratecheck.ensemble.settings import Settings
from ratecheck.errors import RunError

WAVY = Experiment(loss="sum(x^2 + 3*sin(x)^2)", start=[1, 2, 3], method="msgd(0.9)", step="0.02/sqrt(n)")


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


def test_a_verdict_equals_the_local_one(client):
    claim, experiment = (
        "E[grad_sq] = O(1/sqrt(n))",
        dataclasses.replace(WAVY, method="sgd", step="0.2/sqrt(n)"),
    )
    assert check(claim, experiment, engine="cpu", executor=client.get_executor(pure=False)) == check(
        claim, experiment, engine="cpu"
    )


@pytest.mark.parametrize("engine", ["cpu", "torch"])
def test_the_command_equals_the_local_one(client, engine):
    if engine == "torch":
        pytest.importorskip("torch")
    command = [
        sys.executable,
        "-m",
        "ratecheck",
        "run",
        "grad_sq",
        "--loss",
        "x^4 + x^2",
        "--step",
        "0.1/n",
        "--json",
    ]
    command += ["--paths", "3001", "--steps", "99", "--engine", engine]
    local, remote = (
        json.loads(subprocess.check_output(command + extra, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}))
        for extra in ([], ["--scheduler", client.scheduler.address])
    )
    assert remote == local


def test_a_killed_worker_changes_nothing(client):
    pids, done = list(client.run(os.getpid).values()), []

    def kill_one(path_steps):
        done.append(path_steps)
        if len(done) == 2:
            os.kill(pids[0], signal.SIGKILL)

    def measure(progress, **settings):
        return Request("grad_sq", WAVY, Settings(engine="cpu", **settings), (8192, 30_000)).run(progress)

    assert measure(kill_one, executor=client.get_executor(pure=False)) == measure(lambda _: None)
    assert len(done) > 8  # most of the work came after the kill
    client.wait_for_workers(2, timeout=60)
    assert pids[0] not in client.run(os.getpid).values()


SCHEDULER = """
import asyncio, distributed
async def serve():
    async with distributed.Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as server:
        print(server.address, flush=True)
        await server.finished()
asyncio.run(serve())
"""
WORKER = """
import asyncio, distributed, sys
async def serve():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "nthreads": 1}
    async with distributed.Worker(sys.argv[1], **options) as server:
        print(server.address, flush=True)
        await server.finished()
asyncio.run(serve())
"""
# Prints a line when the work is under way, and then the error.
ENDLESS = f"""
import sys
import {cluster.__name__} as cluster
from {ratecheck.__name__} import Experiment
from {Request.__module__} import Request, Settings
cluster.PATIENCE = 3
try:
    with cluster.connected(sys.argv[1]) as executor:
        settings = Settings(engine="cpu", executor=executor)
        request = Request("gap", Experiment(loss="x^2", step=0.1), settings, (1024, 2**29))
        request.run(lambda _: print(flush=True))
except cluster.RunError as error:
    print(error)
"""
HIDDEN = f"import sys; sys.modules[{ratecheck.__name__!r}] = None"


@pytest.fixture
def start(tmp_path):
    """Runs Python code in a process, and waits for the first line that it prints."""
    pytest.importorskip("distributed")
    processes = []

    def started(code, *words, stderr=subprocess.DEVNULL):
        command = [sys.executable, "-c", code, *words]
        processes.append(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=stderr, text=True)
        )
        return processes[-1], processes[-1].stdout.readline().strip()

    yield started
    for process in processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    ("victim", "blow", "message"),
    [
        ("scheduler", "SIGKILL", cluster.LOST),
        ("scheduler", "SIGSTOP", cluster.LOST),
        ("worker", "SIGKILL", "the Dask cluster has had no workers for 3 s; start some with 'dask worker"),
    ],
    ids=["dead scheduler", "silent scheduler", "last worker"],
)
def test_a_lost_cluster_ends_in_one_message(start, victim, blow, message):
    scheduler, address = start(SCHEDULER)
    worker, _ = start(WORKER, address)
    command, _ = start(ENDLESS, address, stderr=subprocess.PIPE)
    (worker if victim == "worker" else scheduler).send_signal(getattr(signal, blow))
    printed, noise = command.communicate(timeout=60)
    assert printed.strip().startswith(message)
    assert (noise, command.returncode) == ("", 0)


def test_workers_without_the_package_or_with_an_edit_are_refused_also_when_late(start, tmp_path):
    import distributed

    def measure(progress=lambda _: None, steps=9):
        settings = Settings(engine="cpu", executor=client.get_executor(pure=False))
        return Request("grad_sq", WAVY, settings, (1024, steps)).run(progress)

    source = Path(ratecheck.__file__).parent
    edited = shutil.copytree(source, tmp_path / "edited" / source.name)
    with (edited / Path(cluster.__file__).relative_to(source)).open("a") as file:
        file.write("PATIENCE += 1\n")
    _, address = start(HIDDEN + SCHEDULER)
    with distributed.Client(address, set_as_default=False) as client:
        bare, _ = start(HIDDEN + WORKER, address)
        with pytest.raises(RunError, match=rf"cannot load its work .*{ratecheck.__name__}.*install the same"):
            measure()
        bare.kill()
        start(WORKER, address)
        late, deadline = [], time.monotonic() + 60

        def join(_):
            assert time.monotonic() < deadline
            late[:] = late or start(f"import sys; sys.path.insert(0, 'edited'){WORKER}", address)

        with pytest.raises(RunError, match=r"has ratecheck source \w+, and this process has \w+"):
            measure(join, 2**29)
        assert late


def pool(setup=""):
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"), exec, (setup,))


@pytest.mark.parametrize("library", ["numpy", "scipy", "llvmlite", "torch"])
def test_a_worker_with_another_library_is_refused(library):
    pytest.importorskip(library)
    engine = "torch" if library == "torch" else "cpu"
    with (
        pool(f"import {library}; {library}.__version__ = '0.1'") as executor,
        pytest.raises(RunError, match=f"has {library} 0.1, and this process has"),
    ):
        run("grad_sq", WAVY, steps=9, engine=engine, executor=executor)


def test_a_pool_gives_the_local_result_until_it_breaks():
    with pool() as executor:
        keys = {"steps": 9, "engine": "cpu"}
        assert run("grad_sq", WAVY, executor=executor, **keys) == run("grad_sq", WAVY, **keys)
        victims = [executor.submit(os.getpid).result()]
        for _ in range(2):  # while it waits, and then when it submits
            request = Request("grad_sq", WAVY, Settings(engine="cpu", executor=executor), (1024, 2**29))
            with pytest.raises(RunError, match="a worker died and broke the executor"):
                request.run(lambda _: victims and os.kill(victims.pop(), signal.SIGKILL))


def test_an_error_of_the_work_itself_keeps_its_kind():
    calls = [lambda: 7, lambda: run("nonsense", WAVY)]
    pytest.importorskip("cloudpickle")
    with pool() as executor, cluster.spread(executor, "cpu", calls) as results:
        assert next(results) == 7
        with pytest.raises(InputError, match="nonsense"):
            next(results)
