"""ratecheck beside JAX, eager torch and NumPy, in millions of path-steps a second.

    python benchmarks/speed.py [--device cuda] [--jax-only] [WORD ...]

Compiling is not timed. ratecheck's time includes its schedule table and every copy to and from the device.
All must agree on the mean after the same steps, or the command fails.
"""

import argparse
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import peers
from cases import CASES, SCHEMES, UNTUNED, Case

from ratecheck import Experiment
from ratecheck.engines.choice import cores, simulator
from ratecheck.engines.lowering import Tally, lower
from ratecheck.engines.starting import first_job
from ratecheck.model.build import read_system
from ratecheck.model.metrics import metric_of

PATHS = {"cpu": (500, 100_000), "cuda": (500, 4096, 100_000)}


def ours(keys: dict, metric: str | None, paths: int, engine: str, threads: int | None = None) -> peers.Peer:
    system = read_system(Experiment(**keys))
    watched = metric_of(system, metric or "x1")
    program = lower(system, {"sum": Tally(0, lambda total: total + watched) if metric else watched})
    chosen = simulator(engine, program.kernel, threads)

    def run(steps: int) -> np.ndarray:
        stop = steps + 1
        return chosen.advance([first_job(program, 1, np.arange(paths), stop, np.array([stop]))])[0].records[
            0, 0
        ]

    return run


def noise_alone(case: Case) -> dict:
    """A random walk that draws the same random numbers as the case."""
    law = "spikes(0.5)" if case.batch else "uniform(1)" if case.noise == "none" else case.noise
    return {"loss": "0", "start": [0] * case.draws, "noise": law, "step": 1}


def seconds_for(run: peers.Peer, steps: int) -> float:
    began = time.perf_counter()
    run(steps)
    return time.perf_counter() - began


def race(runs: list[peers.Peer], paths: int, seconds: float = 0.2, unit: int = 256) -> list[float]:
    """Each one's best speed in up to three runs of about this length. They take turns, as the load varies."""
    timed: list[tuple[int, list[float]]] = []
    for run in runs:
        took = seconds_for(run, steps := unit)
        while took < seconds / 2:
            steps = (int(steps * min(30, seconds / took)) // unit + 1) * unit
            took = seconds_for(run, steps)
        timed.append((steps, [took]))
    for _ in range(2):
        for run, (steps, times) in zip(runs, timed, strict=True):
            if sum(times) < 4 * seconds:
                times.append(seconds_for(run, steps))
    return [paths * steps / min(times) / 1e6 for steps, times in timed]


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    error = np.sqrt((first.var() + second.var()) / len(first))
    return abs(first.mean() - second.mean()) <= 5 * error + 1e-9 * abs(first.mean())


def measure(case: Case, paths: int, device: str, variants: list[peers.Peer], eager: bool) -> dict[str, float]:
    engine, unit = "cpu" if device == "cpu" else "gpu", peers.steps_per_call(paths, device)
    fastest = variants[np.argmax(race(variants, paths, 0.05 if device == "cpu" else 0.02, unit))]
    runs = {"ratecheck": ours(case.keys(), case.metric, paths, engine), "JAX": fastest}
    if eager:
        runs["torch engine"] = ours(case.keys(), case.metric, paths, "torch")
        runs["torch"] = peers.torch_peer(case, paths, device)
    if eager and device == "cpu":
        runs["NumPy"] = peers.numpy_peer(case, paths)
    expected = runs["ratecheck"](unit)
    for name, run in runs.items():
        if not agree(expected, sums := run(unit)):
            raise SystemExit(f"{case.name}: {name} has the mean {sums.mean()}, not {expected.mean()}")
    runs["limit"] = ours(noise_alone(case), None, paths, engine)
    runs["limit"](unit)  # like the others, it has now compiled
    return dict(zip(runs, race(list(runs.values()), paths, unit=unit), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--jax-only", action="store_true", help="leave out torch and NumPy")
    parser.add_argument("words", nargs="*", help="run only the cases whose names have one of these")
    args = parser.parse_args()
    os.environ.update(JAX_PLATFORMS=args.device, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    cases = [
        case
        for case in CASES + UNTUNED + SCHEMES
        if not args.words or any(word in case.name for word in args.words)
    ]
    work = [(case, paths, args.device) for case in cases for paths in PATHS[args.device]]
    with ThreadPoolExecutor(max(4, cores())) as pool:  # all of JAX's compiling ends before any timing starts
        variants = list(pool.map(lambda item: peers.jax_peers(*item), work))
    print(
        "| Case | d | Paths | ratecheck | JAX | Ratio | Of the noise limit | torch engine | torch | NumPy |"
    )
    print("| --- |" + " ---: |" * 9)
    ratios: dict[str, list[float]] = {}
    for (case, paths, device), compiled in zip(work, variants, strict=True):
        rate = measure(case, paths, device, compiled, not args.jax_only)
        for name in ("over JAX", f"over JAX, {paths:,} paths"):
            ratios.setdefault(name, []).append(rate["ratecheck"] / rate["JAX"])
        if not args.jax_only:
            ratios.setdefault("torch engine over torch", []).append(rate["torch engine"] / rate["torch"])
        shown = {name: f"{value:,.0f}" if value >= 10 else f"{value:.1f}" for name, value in rate.items()}
        cells = [case.name + " *" * (case in UNTUNED), case.d, f"{paths:,}", shown["ratecheck"], shown["JAX"]]
        cells += [f"{rate['ratecheck'] / rate['JAX']:.1f}", f"{rate['ratecheck'] / rate['limit']:.0%}"]
        cells += [shown.get(name, "") for name in ("torch engine", "torch", "NumPy")]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    for name, values in sorted(ratios.items()):
        print(f"{name}: geometric mean {statistics.geometric_mean(values):.2f}, least {min(values):.2f}")


if __name__ == "__main__":
    main()
