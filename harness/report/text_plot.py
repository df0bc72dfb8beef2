"""A small log-log plot in characters."""

import numpy as np

from harness.claims.result import Curve

WIDTH, HEIGHT = 60, 12


def text_plot(curve: Curve, label: str) -> list[str]:
    """The measured curve as `*` over the claim's as `.`; no lines if there is too little to draw."""
    n, mean = np.array(curve.n, float), np.array(curve.mean, float)
    shown = mean > 0
    if shown.sum() < 3:
        return []
    x, logs = np.log10(n), np.log10(mean[shown])
    predicted = np.array(curve.predicted or [None] * len(n), float)
    claimed = np.log10(predicted[predicted > 0])
    reach = max(np.ptp(logs) / 4, 0.5)  # the claim may widen the range, but not squash the curve
    low = max(min(logs.min(), claimed.min(initial=np.inf)), logs.min() - reach)
    high = max(min(max(logs.max(), claimed.max(initial=-np.inf)), logs.max() + reach), low + 0.01)
    columns, cells = np.linspace(x[0], x[shown][-1], WIDTH), np.full((HEIGHT, WIDTH), " ")
    for mark, at, values in ((".", x[predicted > 0], claimed), ("*", x[shown], logs)):
        if len(at):
            rows = np.rint(
                (high - np.interp(columns, at, values, np.nan, np.nan)) / (high - low) * (HEIGHT - 1)
            )
            inside = (rows >= 0) & (rows < HEIGHT)
            cells[rows[inside].astype(int), np.flatnonzero(inside)] = mark
    edges = {0: f"{10**high:.3g}", HEIGHT - 1: f"{10**low:.3g}"}
    legend = f"* {label}" + "   . claimed" * bool(len(claimed))
    last = f"n = {n[shown][-1]:.3g}"
    return [
        *(f"{edges.get(i, ''):>9} |{''.join(row)}".rstrip() for i, row in enumerate(cells)),
        f"{'':>9} +{'-' * WIDTH}",
        f"{'':>10} {n[0]:<3.0f}{legend:^{WIDTH - 3 - len(last)}}{last}",
    ]
