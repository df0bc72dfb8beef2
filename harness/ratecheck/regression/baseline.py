"""Writing a baseline: a file of results that changes only where a comparison has seen a change."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ratecheck.files import save
from ratecheck.regression.compare import Change, Gate
from ratecheck.results import document
from ratecheck.results.result import Curve, Result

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
    "cells",
    "situations",
)


def update(path: Path, gate: Gate, results: Sequence[Result], where: dict[str, str]) -> None:
    """Checks that were not run keep their entries, and so do those that have not changed."""
    kept = {}
    for found in gate.all(results):
        stays = found.change is Change.MISSING or (found.change is Change.UNCHANGED and not found.differences)
        kept[found.key] = found.old if stays else found.new
    entries = [_entry(result) for _, result in sorted(kept.items()) if result]
    if not path.exists() or entries != [_entry(result) for _, result in sorted(gate.baseline.items())]:
        save(document.assemble(entries, where), path, document.RESULTS)


def _entry(result: Result) -> str:
    """A line for each field, and for each instance's levels."""
    fields = document.as_dict(dataclasses.replace(result, curve=_thinned(result.curve)))
    experiment, levels = fields.pop("experiment", {}), fields.pop("levels", {})
    lines = [f'"{name}": {_rounded(value)}' for name, value in fields.items() if name not in OF_THE_RUN]
    if not (result.form and result.instances > 1):
        lines.append(f'"experiment": {json.dumps(experiment)}')
    rows = [f"\n   {json.dumps(name)}: {_rounded(_late(rows), 4)}" for name, rows in levels.items()]
    return " {" + ",\n  ".join([*lines, f'"levels": {{{",".join(rows)}}}']) + "}"


def _late(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [row for row in rows if row["n"] >= min(4096, rows[-1]["n"])]


def _thinned(curve: Curve) -> Curve:
    """Two points in each octave, which is enough for the picture."""
    keep = np.flatnonzero(np.diff(np.ceil(2 * np.log2(curve.n) - 1e-9), append=np.inf) > 0)
    n, mean, low, high = (
        np.array(part)[keep].tolist() for part in (curve.n, curve.mean, curve.low, curve.high)
    )
    return Curve(n, mean, low, high)


def _rounded(value: Any, decimals: int | None = None) -> str:
    def shorter(text: str) -> float:
        return round(float(text), decimals) + 0.0 if decimals else float(f"{float(text):.4g}")

    return json.dumps(json.loads(json.dumps(value), parse_float=shorter))
