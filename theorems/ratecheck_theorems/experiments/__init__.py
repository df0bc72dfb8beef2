"""The experiments of Jin et al.: mSGD with momentum 0.9 under steps n^-0.5, n^-0.7 and 1/n."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path

from ratecheck import InputError, Result

NAMES = ("boston", "cifar10", "cifar100")


def run_experiment(
    name: str,
    *,
    cache: Path,
    seed: int = 0,
    seeds: int | None = None,
    epochs: int = 50,
    scale: float | None = None,
    data: Path | None = None,
    checkpoints: Path | None = None,
) -> Iterator[Result]:
    if (name := name.lower().replace("-", "")) not in NAMES:
        raise InputError(f"unknown experiment '{name}': choose from {', '.join(NAMES)}")
    if not (
        1 <= epochs <= 100_000
        and (seeds is None or 1 <= seeds <= 1000)
        and (scale is None or 0 < scale < 1e6)
    ):
        raise InputError("epochs must be from 1 to 100,000, seeds from 1 to 1,000, and scale from 0 to 1e6")
    if not all(map(importlib.util.find_spec, ("torch", "mlxtend") if name == "boston" else ("torch",))):
        raise InputError(
            "this needs the 'experiments' extra: run pip install '.[experiments]' in ratecheck's folder"
        )
    if name == "boston":
        if data or checkpoints:
            raise InputError("--data and --checkpoints have an effect only on the CIFAR experiments")
        from ratecheck_theorems.experiments.boston import boston

        return boston(seed, seeds or 20, epochs, scale)
    from ratecheck_theorems.experiments.cifar import cifar

    return cifar(
        name, seed, seeds or 10, epochs, scale or 1, data, checkpoints or cache / "checkpoints", cache
    )
