"""Against a real cluster of two processes on this machine."""

import dataclasses
import json
import os
import signal
import subprocess
import sys

import pytest

from harness import Experiment, check
from harness.claims.request import Request
from harness.claims.settings import Settings

WAVY = Experiment(loss="sum(x^2 + 3*sin(x)^2)", start=[1, 2, 3], method="msgd(0.9)", step="0.02/sqrt(n)")


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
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
        "harness",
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
