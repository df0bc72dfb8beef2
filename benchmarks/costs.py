"""What speed.py leaves out: threads, compiling, memory, interrupts, and where the torch engine takes over.

python benchmarks/costs.py [--device cuda]
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np
from cases import CASES
from speed import ours, race

NEW_LOSS = " + ".join(f"(x{i} - x{i % 8 + 1}/2)^2 + log(1 + x{i}^2) + sin(x{i})^2" for i in range(1, 9))
FIRST_STEPS = """
import sys, time
from speed import ours
ours({"loss": "x^2", "step": 0.1}, "grad_sq", 64, sys.argv[1])(4)  # imports are not the kernel's cost
began = time.perf_counter()
ours({"loss": sys.argv[2], "step": "0.1/n", "method": "msgd(0.9)"}, "grad_sq", 64, sys.argv[1])(4)
print(time.perf_counter() - began)
"""
RUN = [
    sys.executable,
    "-m",
    "ratecheck",
    "run",
    "grad_sq",
    "--loss",
    "x^2 + 3*sin(x)^2",
    "--step",
    "0.1/sqrt(n)",
]


def threads() -> None:
    case = next(case for case in CASES if case.name == "one well")
    for paths in (512, 100_000):
        runs = [ours(case.keys(), case.metric, paths, "cpu", count) for count in (1, 2)]
        runs[0](1)
        one, two = race(runs, paths, 1)
        print(f"two threads over one, {paths:,} paths: {two / one:.2f}")


def compiling(engine: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        options = {
            "env": {**os.environ, "RATECHECK_CACHE": cache, "TRITON_CACHE_DIR": cache},
            "cwd": os.path.dirname(os.path.abspath(__file__)),
        }
        new, again = (
            float(subprocess.check_output([sys.executable, "-c", FIRST_STEPS, engine, NEW_LOSS], **options))
            for _ in range(2)
        )
    print(f"a new loss of 8 dimensions: {new:.2f} s; again, in a new process: {again:.2f} s")


def memory(engine: str) -> None:
    for steps in (10**5, 10**5, 10**6):  # the first run may have to compile
        process = subprocess.Popen(
            [*RUN, "--engine", engine, "--steps", str(steps)], stdout=subprocess.DEVNULL
        )
        print(f"peak memory at {steps:,} steps: {os.wait4(process.pid, 0)[2].ru_maxrss / 1024:.0f} MB")


def interrupt(engine: str) -> None:
    process = subprocess.Popen(
        [*RUN, "--engine", engine, "--steps", str(10**11), "--paths", "100000"], stderr=subprocess.PIPE
    )
    time.sleep(3 if engine == "cpu" else 8)
    process.send_signal(signal.SIGINT)
    began = time.perf_counter()
    process.stderr.readline()
    stopped = time.perf_counter() - began
    process.wait()
    print(f"Ctrl-C stops {engine} in {stopped:.2f} s; it has exited in {time.perf_counter() - began:.2f} s")


def crossover(engine: str) -> None:
    print(f"| Loss | d | Compiling | {engine} | torch |\n| --- | ---: | ---: | ---: | ---: |")
    for name, loss, sizes in (
        ("separable", "sum(x^2 + 3*sin(x)^2)", (32, 512, 8192)),
        ("dense", "dot(x, H @ x)/2", (64, 512, 2048)),
    ):
        for d in sizes if engine == "cpu" else (48, 64):
            keys = {
                "loss": loss,
                "start": [1] * d,
                "let": {"H": np.eye(d) + 1 / d},
                "step": "0.02/sqrt(n)",
                "method": "msgd(0.9)",
            }
            compiled, began = ours(keys, "grad_sq", 512, engine), time.perf_counter()
            compiled(1)
            seconds = time.perf_counter() - began
            rates = [f"{r:.3g}" for r in race([compiled, ours(keys, "grad_sq", 512, "torch")], 512, unit=4)]
            print(f"| {name} | {d} | {seconds:.1f} s | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    chosen = "cpu" if parser.parse_args().device == "cpu" else "gpu"
    memory(chosen)  # first, since a child's peak starts from its parent's
    if chosen == "cpu":
        threads()
    compiling(chosen)
    interrupt(chosen)
    interrupt("torch")
    with tempfile.TemporaryDirectory() as empty:
        os.environ.update(RATECHECK_CACHE=empty, TRITON_CACHE_DIR=empty)
        crossover(chosen)
