"""Which pictures a result gets, as plain data."""

import csv
import io
from dataclasses import dataclass, field

import numpy as np

from ratecheck.expr.ops import Array
from ratecheck.results.result import Cell, Curve, Result


@dataclass(frozen=True)
class Line:
    label: str
    x: Array
    y: Array
    band: tuple[Array, Array] | None = None
    guide: bool = False  # what is claimed, and not measured

    @classmethod
    def of(cls, label: str, curve: Curve, over: Array | float = 1) -> "Line":
        mean, low, high = (np.array(part, float) / over for part in (curve.mean, curve.low, curve.high))
        return cls(label, np.array(curve.n, float), mean, (low, high))


@dataclass(frozen=True)
class Plot:
    name: str  # for a file
    title: str
    xlabel: str
    lines: list[Line] = field(default_factory=list)
    log: bool = True  # of the vertical axis
    judged: tuple[float, float] | None = None  # the range of n behind the verdict
    linear_x: bool = False
    cells: list[Cell] = field(default_factory=list)  # a map, of the figure that `name` names


def plots(result: Result, old: Result | None = None) -> list[Plot]:
    with np.errstate(all="ignore"):
        found = _maps(result) if result.cells else _curves(result, old)
    return [plot for plot in found if plot.cells or any(np.isfinite(line.y).any() for line in plot.lines)]


def _maps(result: Result) -> list[Plot]:
    names = [
        name for name in ("measured", "claimed") if any(getattr(c, name) is not None for c in result.cells)
    ]
    xlabel = next(iter(result.cells[0].values))
    if len(result.cells[0].values) == 1:
        return [Plot("exponent", "Exponent", xlabel, log=False, cells=result.cells)]
    return [
        Plot(name, f"{name.capitalize()} exponent", xlabel, cells=result.cells)
        for name in names or ["measured"]
    ]


def _curves(result: Result, old: Result | None) -> list[Plot]:
    curve, variable = result.curve, result.variable
    others = [Line.of(label, other) for label, other in result.others.items() if other.n]
    if result.kind == "experiment":
        return _training(result, others)
    if len(curve.n) <= bool(result.overflowed):
        return []
    own, judged = Line.of("measured", curve), result.n_range if result.verdict and not result.far else None
    claimed = np.array(curve.predicted or [None] * len(curve.n), float)
    guides = [Line("claimed", own.x, claimed, guide=True)] if np.isfinite(claimed).any() else []
    before = [Line.of("baseline", old.curve)] if old and old.curve.n else []
    lines = [own, *others * (result.kind != "almost_sure"), *before, *guides]
    found = [Plot("curve", result.label or "mean", variable, lines, own.y.min() >= 0 < own.y.max(), judged)]
    if result.far:
        found.append(
            Plot(
                "far", "Far run, in the last regime", "its own steps", [Line.of("measured", result.far.curve)]
            )
        )
    if result.kind == "almost_sure" and others:
        found.append(
            Plot("excursions", "Share of paths over a level, in each octave", variable, others, False, judged)
        )
    elif guides and result.kind != "same":
        title = "Measured over " + ("the bound" if result.kind in ("bound", "relation") else "claimed")
        found.append(_ratio("ratio", title, result, claimed))
    elif others:
        found.append(_ratio("ratio", f"Measured over {others[0].label}", result, _at(others[0], own.x)))
    if before:
        found.append(_ratio("change", "New over baseline", result, _at(before[0], own.x)))
    if result.kind not in ("same", "recurrence", "relation"):
        slopes = [_local_slope(line) for line in lines if len(line.x) > 4]
        found.append(Plot("slope", "Local slope", variable, slopes, False, judged))
    return found


def _training(result: Result, lines: list[Line]) -> list[Plot]:
    """Its curves are named "figure: line"."""
    figures: dict[str, list[Line]] = {}
    for line in lines:
        figure, _, label = line.label.rpartition(": ")
        figures.setdefault(figure, []).append(Line(label, line.x, line.y, line.band))
    return [
        Plot(
            figure.replace(" ", "-"),
            figure.capitalize(),
            result.variable,
            group,
            "loss" in figure,
            linear_x=True,
        )
        for figure, group in figures.items()
    ]


def _at(line: Line, x: Array) -> Array:
    return np.exp(np.interp(np.log(x), np.log(line.x), np.log(line.y), np.nan, np.nan))


def _ratio(name: str, title: str, result: Result, over: Array) -> Plot:
    line = Line.of("ratio", result.curve, over)
    usable = line.y[np.isfinite(line.y) & (line.y > 0)]
    wide = len(usable) > 0 and usable.max() > 20 * usable.min()
    one = Line("1", line.x, np.ones(len(line.x)), guide=True)
    return Plot(name, title, result.variable, [line, one] if len(usable) else [], wide, result.n_range)


def _local_slope(line: Line) -> Line:
    """Over the octave around each n."""
    slope = np.log(_at(line, line.x * 2**0.5) / _at(line, line.x / 2**0.5)) / np.log(2)
    return Line(line.label, line.x, np.where(abs(slope) < 20, slope, np.nan), guide=line.guide)


def as_csv(plot: Plot) -> str:
    """One row for each point. A label that a spreadsheet would run as a formula gets an apostrophe."""
    rows: list[list[object]] = [["curve", plot.xlabel, "value", "low", "high"]]
    if plot.cells:
        rows = [[*plot.cells[0].values, "measured", "claimed", "verdict"]]
        rows += [[*cell.values.values(), cell.measured, cell.claimed, cell.verdict] for cell in plot.cells]
    for line in plot.lines:
        points = zip(line.x.tolist(), *(part.tolist() for part in (line.y, *(line.band or ()))), strict=True)
        rows += [[line.label, int(x), *values, "", ""][:5] for x, *values in points if np.isfinite(values[0])]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and cell[:1] in tuple("=+-@") else cell for cell in row]
        for row in rows
    )
    return text.getvalue()
