"""Writing a baseline: a file of results that changes only where a comparison has seen a change."""

import dataclasses
import json
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ratecheck.files import save
from ratecheck.regression.change import Change
from ratecheck.regression.compare import Gate
from ratecheck.regression.instance import sharp_levels
from ratecheck.results import document
from ratecheck.results.falls import fall_of
from ratecheck.results.result import Curve, Level, Result

OF_THE_RUN = (
    "data",
    "order",
    "conditions",
    "far",
    "theory",
    "statement",
    "assumptions",
    "claim_file",
    "others",
    "situations",
)
UNROUNDED = ("cells",)  # they are matched by their values


def update(
    path: Path, gate: Gate, results: Sequence[Result], where: dict[str, str], failed: Container[str] = ()
) -> list[str]:
    """Record the results, and drop the entries that are missing. Return a line for each that is not recorded.

    A check that fails is never recorded, nor one whose key is among the `failed`. Their entries stay, as do
    those of checks that have not changed, or that were left out on purpose.
    """
    kept, lines = {}, []
    for found in gate.all(results):
        stays = found.change is Change.NOT_RUN or (found.change is Change.UNCHANGED and not found.differences)
        if found.new and (found.key in failed or not found.new.as_expected):
            lines.append(f"not recorded, since it fails: {found.key}")
            stays = True
        elif found.change is Change.MISSING:
            lines.append(f"dropped from the baseline: {found.key}")
        kept[found.key] = found.old if stays else found.new
    entries = [_entry(result, gate.z) for _, result in sorted(kept.items()) if result]
    if (
        gate.moved
        or not path.exists()
        or entries != [_entry(result, gate.z) for _, result in sorted(gate.baseline.items())]
    ):
        save(document.assemble(entries, where), path, document.RESULTS)
    return lines


def _entry(result: Result, z: float) -> str:
    """A line for each field, and for each instance's levels."""
    levels = {name: _late(rows, z) for name, rows in result.levels.items()}
    fields = document.as_dict(dataclasses.replace(result, curve=_thinned(result), levels=levels))
    experiment = fields.pop("experiment", {})
    rows = [
        f"\n   {json.dumps(name)}: {_rounded(rows, 4)}" for name, rows in fields.pop("levels", {}).items()
    ]
    lines = [
        f'"{name}": {json.dumps(value) if name in UNROUNDED else _rounded(value)}'
        for name, value in fields.items()
        if name not in OF_THE_RUN
    ]
    if not result.is_drawn:
        lines.append(f'"experiment": {json.dumps(experiment)}')
    return " {" + ",\n  ".join([*lines, f'"levels": {{{",".join(rows)}}}']) + "}"


def _late(levels: list[Level], z: float) -> list[Level]:
    """Those from n = 4,096, the last two, and the last three that are precise."""
    also = [*levels[-2:], *sharp_levels(levels, z)[-3:]]
    return [level for level in levels if level.n >= 4096 or level in also]


def _thinned(result: Result) -> Curve:
    """Two points in each octave, for the picture, and those that a steep fall is judged on."""
    curve, fall = result.curve, fall_of(result)
    if not result.counts_steps:
        return dataclasses.replace(curve, predicted=None)
    return curve.at(np.union1d(curve.spaced(2), np.flatnonzero(np.isin(curve.n, fall.n if fall else []))))


def _rounded(value: Any, decimals: int | None = None) -> str:
    def shorter(text: str) -> float:
        return round(float(text), decimals) + 0.0 if decimals else float(f"{float(text):.4g}")

    return json.dumps(json.loads(json.dumps(value), parse_float=shorter))
