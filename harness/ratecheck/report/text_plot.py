"""Small plots in characters."""

import numpy as np

from ratecheck.report.plots import claimed_curve
from ratecheck.results.result import Cell, Result, Verdict

WIDTH, HEIGHT = 60, 12
MARKS: dict[Verdict | None, str] = {Verdict.REFUTED: "x", Verdict.INCONCLUSIVE: "?"}


def text_plot(result: Result) -> list[str]:
    """The measured curve as `*`, over the claim's or the others; no lines if there is too little to draw."""
    curve = result.curve
    drawn = {"*": (result.label or "mean", curve.n, curve.mean)}
    others = {} if result.kind in ("almost_sure", "law") else result.others
    if result.kind == "experiment":  # its curve is the first of those
        drawn = {}
    for mark, (label, other) in zip([m for m in "*o+" if m not in drawn], others.items(), strict=False):
        drawn[mark] = (label.rpartition(": ")[2], other.n, other.mean)
    drawn["."] = ("claimed", curve.n, claimed_curve(result).tolist())
    points = {mark: np.array([n, y], float).reshape(2, -1) for mark, (_, n, y) in drawn.items()}
    points = {mark: xy[:, (xy > 0).all(0)] for mark, xy in points.items()}
    points = {mark: np.log10(xy) for mark, xy in points.items() if xy.size}
    if "*" not in points or points["*"].shape[1] < 3:
        return []
    x, logs = np.concatenate([xy for mark, xy in points.items() if mark != "."], axis=1)
    claimed = points.get(".", points["*"])[1]
    reach = max(np.ptp(logs) / 4, 0.5)  # the claim may widen the range, but not squash the curve
    low = max(min(logs.min(), claimed.min()), logs.min() - reach)
    high = max(min(max(logs.max(), claimed.max()), logs.max() + reach), low + 0.01)
    columns, cells = np.linspace(x.min(), x.max(), WIDTH), np.full((HEIGHT, WIDTH), " ")
    for mark, (at, values) in reversed(points.items()):
        rows = np.rint((high - np.interp(columns, at, values, np.nan, np.nan)) / (high - low) * (HEIGHT - 1))
        inside = (rows >= 0) & (rows < HEIGHT)
        cells[rows[inside].astype(int), np.flatnonzero(inside)] = mark
    edges = {0: f"{10 ** min(high, 308):.3g}", HEIGHT - 1: f"{10**low:.3g}"}
    legend = "   ".join(f"{mark} {drawn[mark][0]}" for mark in points)
    last = f" {result.variable} = {10 ** x.max():.3g}"
    return [
        *(f"{edges.get(i, ''):>9} |{''.join(row)}".rstrip() for i, row in enumerate(cells)),
        f"{'':>9} +{'-' * WIDTH}",
        f"{'':>10} {10 ** x.min():<3.3g}{legend:^{WIDTH - 3 - len(last)}}{last}",
    ]


def text_map(cells: list[Cell]) -> list[str]:
    """A sweep's exponents. Over two ranges they are in hundredths, without the minus."""
    first, *rest = cells[0].values
    legend = "x: refuted, ?: inconclusive"
    if not rest:
        lines = [f"{first:>10}  measured  claimed   ({legend})"]
        for cell in cells:
            figures = (" " * 8 if v is None else f"{v:8.2f}" for v in (cell.measured, cell.claimed))
            lines.append(
                f"{cell.values[first]:>10g}  {' '.join(figures)}   {MARKS.get(cell.verdict, '')}".rstrip()
            )
        return lines
    xs, ys = (sorted({cell.values[name] for cell in cells}) for name in (first, rest[0]))
    grid, lines = {tuple(cell.values.values()): cell for cell in cells}, []
    for name in ("measured", "claimed"):
        rows = [[grid[x, y] for x in xs] for y in reversed(ys)]
        texts = ["".join(_hundredths(cell, name) for cell in row).rstrip() for row in rows]
        labels = [f"{y:g}" for y in reversed(ys)]
        if len(set(texts)) == 1:
            labels, texts = ["any"], texts[:1]
        lines += [
            f"{rest[0]:>9}  {name} exponent, times -100" + (f" ({legend})" if name == "measured" else "")
        ]
        lines += [f"{label:>9} |{text}" for label, text in zip(labels, texts, strict=True)]
    return [*lines, f"{first:>9}  {xs[0]:<{max(5 * len(xs) - 7, 1)}g}{xs[-1]:>6g}"]


def _hundredths(cell: Cell, name: str) -> str:
    value, mark = getattr(cell, name), MARKS.get(cell.verdict, " ") if name == "measured" else " "
    return f"{'-' if value is None else round(-100 * value):>4}{mark}"
