"""Section 4.1: two small networks on the Boston house prices.

The paper gives no scale for its steps. Taken literally they diverge, so that run stands beside one with the
steps scaled. Features and target are standardised, 13 is taken as the input's width, and n counts batches.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from mlxtend.data import boston_housing_data

from ratecheck import Result, Verdict
from ratecheck_theorems.experiments.ordering import result
from ratecheck_theorems.experiments.training import Study

WIDTHS = ((13, 8, 1), (13, 32, 16, 1))
SCALED, HELD_OUT, BATCH = 0.01, 0.3, 16


def network(widths: tuple[int, ...]) -> Any:
    layers = [
        part for pair in itertools.pairwise(widths) for part in (torch.nn.Linear(*pair), torch.nn.ReLU())
    ]
    return torch.nn.Sequential(*layers[:-1])


def boston(seed: int, seeds: int, epochs: int, scale: float | None) -> Iterator[Result]:
    rows = np.random.default_rng(seed).permutation(np.column_stack(boston_housing_data()))
    held = round(HELD_OUT * len(rows))
    scaled = torch.from_numpy((rows - rows[held:].mean(0)) / rows[held:].std(0))
    train, test = ((part[:, :-1], part[:, -1:]) for part in (scaled[held:], scaled[:held]))
    runs: list[tuple[float, dict[str, Any]]] = [
        (1.0, {"form": "printed", "expected": Verdict.REFUTED}),
        (SCALED, {"form": "corrected", "expected": Verdict.SUPPORTED}),
    ]
    for widths in WIDTHS:
        study = Study(functools.partial(network, widths), train, test, BATCH, {"loss": torch.nn.MSELoss()})
        shape = "-".join(map(str, widths))
        for factor, fields in [(scale, {})] if scale else runs:
            history = study.run(f"{shape}, scale {factor:g}", seed, seeds, epochs, factor)
            about = {"network": shape, "data": f"Boston, {len(rows) - held} rows and {held} held out"}
            yield result(study, history, 1.0, factor, about, id=f"boston-{shape}", seed=seed, **fields)
