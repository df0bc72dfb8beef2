"""A noisy momentum bound in PEPit and in ratecheck: time and peak memory, each in a process of its own.

    python benchmarks/worst_case.py

mSGD with momentum 0.5 and steps 0.25/sqrt(n), under noise of variance 1, from distance 1. PEPit proves the
worst E[dist_sq] after n steps over all 1-smooth, 0.1-strongly convex losses. ratecheck tests one such loss.
"""

import os
import subprocess
import sys
import threading
import time

ALPHA, STEP = 0.5, 0.25
PATIENCE = 1800  # seconds


def worst_case(steps: int) -> str:
    from PEPit import PEP, Point
    from PEPit.functions import SmoothStronglyConvexFunction

    problem = PEP()
    loss = problem.declare_function(SmoothStronglyConvexFunction, L=1, mu=0.1)
    minimizer, x = loss.stationary_point(), problem.set_initial_point()
    problem.set_initial_condition((x - minimizer) ** 2 <= 1)
    known, v = [x - minimizer], 0 * x
    for n in range(1, steps + 1):
        gradient, noise = loss.gradient(x), Point()
        # Inner products are expectations, so noise of mean 0 is orthogonal to all that came before it.
        for earlier in (known := [*known, gradient]):
            problem.add_constraint(noise * earlier == 0)
        problem.add_constraint(noise**2 <= 1)
        known.append(noise)
        v = ALPHA * v + STEP / n**0.5 * (gradient + noise)
        x = x - v
    problem.set_performance_metric((x - minimizer) ** 2)
    return f"worst case {problem.solve(verbose=0):.3g}"


def one_instance(steps: int) -> str:
    from ratecheck import Experiment, check

    loss = "0.275*x^2 + 0.225*sin(x)^2"  # its curvature runs from 0.1 to 1
    experiment = Experiment(loss=loss, method=f"msgd({ALPHA})", step=f"{STEP}/sqrt(n)", to=steps)
    result = check("E[dist_sq] <= 1.5/sqrt(n)", experiment, engine="cpu")
    return f"{result.verdict}: {result.claim}"


def measure(tool: str, steps: int) -> str:
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, __file__, tool, str(steps)], stdout=subprocess.PIPE, text=True
    )
    timer = threading.Timer(PATIENCE, process.kill)
    timer.start()
    answer, usage = process.stdout.read().strip(), os.wait4(process.pid, 0)[2]
    timer.cancel()
    seconds, megabytes = time.perf_counter() - began, usage.ru_maxrss / 1024
    return f"| {tool} | {steps:,} | {seconds:.1f} s | {megabytes:,.0f} MB | {answer or 'not finished'} |"


if __name__ == "__main__" and sys.argv[1:]:
    print((worst_case if sys.argv[1] == "PEPit" else one_instance)(int(sys.argv[2])))
elif __name__ == "__main__":
    print("| Tool | n | Time | Memory | Answer |\n| --- | ---: | ---: | ---: | --- |")
    for row in (("ratecheck", 10**6), ("PEPit", 10), ("PEPit", 20), ("PEPit", 40)):
        print(measure(*row), flush=True)
