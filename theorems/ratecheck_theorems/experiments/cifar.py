"""Section 4.2: ResNet-20 on CIFAR-10 and CIFAR-100.

Where the paper is silent this takes 16, 32 and 64 filters, normalises each batch by its own statistics, and
uses no augmentation or weight decay. The network computes in float32.

The tests run the loader on small archives in the real format, the download against a local server, and the
training and resuming on scikit-learn's digits. A result from data of another size than CIFAR's is named a
stand-in.
"""

import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ratecheck import Result
from ratecheck_theorems.experiments.archives import SETS, load
from ratecheck_theorems.experiments.ordering import result
from ratecheck_theorems.experiments.training import Rows, Study

BATCH = 64


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Any:
    """One of stride 2 has "valid" padding, as in the paper."""
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=int(stride == 1), bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs, track_running_stats=False))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = _convolution(inputs, outputs, stride=outputs // inputs)
        self.second = _convolution(outputs, outputs)
        self.shortcut = _convolution(inputs, outputs, 1, 2) if inputs != outputs else None

    def forward(self, x: Any) -> Any:
        shortcut = x if self.shortcut is None else self.shortcut(x[..., 1:-1, 1:-1])
        return torch.relu(self.second(torch.relu(self.first(x))) + shortcut)


class ResNet20(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        widths = [16] * 4 + [32] * 3 + [64] * 3
        self.body = nn.Sequential(_convolution(3, 16), nn.ReLU(), *map(_Block, widths, widths[1:]))
        self.head = nn.Linear(64, classes)

    def forward(self, images: Any) -> Any:
        """From bytes (image, 3, height, width) to logits."""
        return self.head(self.body(images / 255).mean((-2, -1)))


def _accuracy(logits: Any, labels: Any) -> Any:
    return (logits.argmax(-1) == labels).float().mean()


def study(train: Rows, test: Rows, classes: int) -> Study:
    measures = {"loss": nn.CrossEntropyLoss(), "accuracy": _accuracy}
    return Study(
        functools.partial(ResNet20, classes), train, test, min(BATCH, len(train[0])), measures, torch.float32
    )


def cifar(
    name: str,
    seed: int,
    seeds: int,
    epochs: int,
    scale: float,
    data: Path | None,
    checkpoints: Path,
    cache: Path,
) -> Iterator[Result]:
    train, test = (tuple(map(torch.from_numpy, part)) for part in load(SETS[name], data, cache))
    classes, sizes = SETS[name].classes, (len(train[0]), len(test[0]))
    title = name if sizes == (50_000, 10_000) else f"stand-in for {name}"
    chosen = study((train[0], train[1]), (test[0], test[1]), classes)
    torch.backends.cudnn.benchmark = True
    history = chosen.run(title, seed, seeds, epochs, scale, checkpoints)
    about = {"network": "ResNet-20", "data": f"{title}, {sizes[0]:,} images and {sizes[1]:,} held out"}
    yield result(chosen, history, math.log(classes), scale, about, id=title, seed=seed)
