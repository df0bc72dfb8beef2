"""What the plots show, as tables for the page and as CSV."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ratecheck.expr.ops import Array
from ratecheck.report.plots import Line, Plot
from ratecheck.report.wording import CELL_MARKS, exponent, number

MOST_COLUMNS, ON_PAPER = 48, 10


@dataclass(frozen=True)
class Table:
    corner: str
    head: list[str]
    rows: list[tuple[str, list[str]]]
    thinned: bool = True  # on paper, to the columns that fit

    @property
    def printed(self) -> list[bool]:
        kept = _evenly(len(self.head), ON_PAPER if self.thinned else len(self.head))
        return [i in kept for i in range(len(self.head))]


def _evenly(length: int, most: int) -> Array:
    return np.unique(np.linspace(0, length - 1, min(length, most)).round().astype(int))


def tables(plots: list[Plot]) -> list[Table]:
    """One for each map, and one for all lines over the same variable."""
    groups: dict[str, list[tuple[str, Line]]] = {}
    for plot in plots:
        for line in plot.lines:
            if line.label:
                name = plot.title if len(plot.named) == 1 else f"{plot.title}: {line.label}"
                groups.setdefault(plot.xlabel, []).append((name, line))
    return [
        *(table for plot in plots if plot.cells for table in _of_map(plot)),
        *map(_of_lines, groups.items()),
    ]


def _of_lines(group: tuple[str, list[tuple[str, Line]]]) -> Table:
    """At every point of the first line or, where it has many, at the powers of two and at its end."""
    variable, lines = group
    x = lines[0][1].x
    if len(x) > MOST_COLUMNS:
        octaves = x[(np.frexp(x)[0] == 0.5) | (x == x[-1])]
        x = octaves if 4 < len(octaves) <= MOST_COLUMNS else x[_evenly(len(x), MOST_COLUMNS)]
    rows = []
    for name, line in lines:
        values = dict(zip(line.x.tolist(), line.y.tolist(), strict=True))
        rows.append((name, [f"{y:.4g}" if np.isfinite(y := values.get(at, np.nan)) else "" for at in x]))
    return Table(variable, [number(at) if at < 1e7 else f"{at:.3g}" for at in x.tolist()], rows)


def _of_map(plot: Plot) -> Iterator[Table]:
    names = list(plot.cells[0].values)
    xs, rows = sorted({cell.values[names[0]] for cell in plot.cells}), dict[str, dict[float, str]]()
    for cell in sorted(plot.cells, key=lambda cell: -cell.values[names[-1]]):
        for figure in ("measured", "claimed") if len(names) == 1 else (plot.name,):
            row = figure if len(names) == 1 else f"{names[1]} = {number(cell.values[names[1]])}"
            mark = CELL_MARKS.get(cell.verdict, "") * (figure == "measured")
            rows.setdefault(row, {})[cell.values[names[0]]] = exponent(getattr(cell, figure)) + mark
    for first in range(0, len(xs), 2 * ON_PAPER):
        part = xs[first : first + 2 * ON_PAPER]
        texts = [(name, [row.get(x, "") for x in part]) for name, row in rows.items()]
        yield Table(f"{plot.title}, by {names[0]}", list(map(number, part)), texts, thinned=False)


def as_csv(plot: Plot) -> str:
    """One row for each point. A label that a spreadsheet would run as a formula gets an apostrophe."""
    rows: list[list[object]] = [["curve", plot.xlabel, "value", "low", "high"]]
    if plot.cells:
        rows = [[*plot.cells[0].values, "measured", "claimed", "verdict"]]
        rows += [[*cell.values.values(), cell.measured, cell.claimed, cell.verdict] for cell in plot.cells]
    for line in plot.lines:
        points = zip(line.x.tolist(), *(part.tolist() for part in (line.y, *(line.band or ()))), strict=True)
        rows += [
            [line.label or "1", int(x) if x.is_integer() else x, *values, "", ""][:5]
            for x, *values in points
            if np.isfinite(values[0])
        ]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and cell[:1] in tuple("=+-@") else cell for cell in row]
        for row in rows
    )
    return text.getvalue()
