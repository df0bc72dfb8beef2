"""Drawing a plot on Matplotlib's axes. Lines differ in their dashes too, so none needs colour vision."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator

from ratecheck.report.plots import Plot
from ratecheck.report.wording import CELL_MARKS, exponent, number
from ratecheck.results.result import Verdict

INK, SHADE = "#222222", "#888888"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")  # Okabe and Ito's
DASHES = ("solid", (0, (5, 1.5)), (0, (4, 1, 1, 1)), (0, (1, 1)))
RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
NUMBERED = 30  # a map with up to so many cells each way has a number in each, and a label for each


def size(plot: Plot) -> tuple[float, float]:
    """In inches. A map grows with its cells, so that their numbers can be read."""
    if not plot.cells or len(names := plot.cells[0].values) == 1:
        return 4.2, 3.0
    xs, ys = ({cell.values[name] for cell in plot.cells} for name in names)
    cell_width = max(0.5, 0.085 * max(len(number(x)) + 1 for x in xs))
    return max(4.2, 1.2 + cell_width * min(len(xs), NUMBERED)), max(3.0, 1 + 0.22 * min(len(ys), NUMBERED))


def draw(axes: Any, plot: Plot) -> None:
    (_lines if not plot.cells else _exponents if len(plot.cells[0].values) == 1 else _map)(axes, plot)


def _log_axis(axis: Any, low: float, high: float) -> None:
    """For values that are plotted as their logarithms, which is much quicker than Matplotlib's own scale."""
    ticks = [
        t for t in MaxNLocator(5, integer=True).tick_values(low, high) if low <= t <= high and t % 1 == 0
    ]
    if len(ticks) < 2:
        rounded = np.log10(np.outer(10.0 ** np.arange(np.floor(low), high), (1, 2, 5)).ravel())
        even = np.log10([t for t in MaxNLocator(4).tick_values(10**low, 10**high) if t > 0])
        ticks = [t for t in (rounded if high - low > 1 else even) if low <= t <= high]
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_major_formatter(
        FuncFormatter(
            lambda t, _: f"10{f'{t:.0f}'.translate(RAISED)}" if t % 1 == 0 and abs(t) > 1 else f"{10**t:.6g}"
        )
    )


def _linear_axis(axis: Any) -> None:
    """Each label is a whole number by itself, with no offset or factor elsewhere."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(
        FixedLocator([t for t in MaxNLocator(5).tick_values(low, high) if low <= t <= high])
    )
    axis.set_major_formatter(FuncFormatter(lambda t, _: f"{t:.12g}" if abs(t) > 1e-9 * (high - low) else "0"))


def _across(axes: Any, plot: Plot) -> None:
    limits = axes.get_xlim()
    if plot.linear_x:
        _linear_axis(axes.xaxis)
    else:
        _log_axis(axes.xaxis, *limits)


def _lines(axes: Any, plot: Plot) -> None:
    scale = (lambda y: np.log10(np.maximum(y, 1e-308))) if plot.log else np.asarray
    across = np.asarray if plot.linear_x else np.log10
    shown = {
        id(line): np.where(line.y > 1e-308 if plot.log else True, scale(line.y), np.nan)
        for line in plot.lines
    }
    measured = [line for line in plot.lines if not line.guide]
    values = np.concatenate([shown[id(line)] for line in measured])
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    low, high = np.quantile(values, [0.05, 0.95] if plot.name == "slope" else [0, 1])
    reach = max(high - low, 0.5)  # a guide may widen the range, but not squash the curves
    for i, line in enumerate(measured):
        style = {
            "color": COLOURS[i % 4],
            "linestyle": "" if line.dots else DASHES[(i + i // 4) % 4],
            "marker": "o" if line.dots or np.isfinite(shown[id(line)]).sum() < 8 else "",
            "markersize": 3,
        }
        axes.plot(across(line.x), shown[id(line)], label=line.label, linewidth=1.5, **style)
        if line.band and not line.dots and not np.allclose(*line.band, rtol=1e-2, atol=0):
            band = (np.clip(scale(edge), low - reach, high + reach) for edge in line.band)
            axes.fill_between(across(line.x), *band, color=COLOURS[i % 4], alpha=0.25, linewidth=0)
    guides = [line for line in plot.lines if line.guide]
    for line in guides:  # they look alike, so several share one entry of the legend
        y, label = shown[id(line)], line.label if len(guides) == 1 else "claimed" * (line is guides[0])
        axes.plot(
            across(line.x),
            y,
            label=label,
            color=INK,
            linestyle=":",
            marker=("_" if np.isfinite(y).sum() < 3 else ""),
        )
        near = y[(y > low - 2 * reach) & (y < high + 2 * reach)]
        low, high = (
            min(low, np.median(near) if len(near) else low),
            max(high, np.median(near) if len(near) else high),
        )
    margin = 0.08 * max(high - low, 0.4 if plot.log or plot.name != "curve" else 0.1 * abs(high) or 1)
    crowded = len(axes.get_legend_handles_labels()[1]) > 4  # its legend needs room of its own
    axes.set_ylim(low - margin, high + margin * (4 if crowded else 1))
    if plot.judged and plot.judged[0] > 1:
        axes.axvspan(
            *np.log10(np.maximum(plot.judged, 1).astype(float)), color=SHADE, alpha=0.12, linewidth=0
        )
    _across(axes, plot)
    if plot.log:
        _log_axis(axes.yaxis, *np.clip(axes.get_ylim(), -307, 307))
    else:
        _linear_axis(axes.yaxis)
    if crowded:
        axes.legend(loc="upper center", ncols=3, fontsize=8, columnspacing=1, borderaxespad=0)
    elif len(axes.get_legend_handles_labels()[1]) > 1:
        axes.legend(handlelength=2.4)


def _exponents(axes: Any, plot: Plot) -> None:
    """A sweep over one range."""
    cells = sorted(plot.cells, key=lambda cell: cell.values[plot.xlabel])
    x, measured, claimed = np.array([(c.values[plot.xlabel], c.measured, c.claimed) for c in cells], float).T
    x = x if plot.linear_x else np.log10(x)
    axes.plot(x, measured, color=COLOURS[0], marker="o", markersize=3, label="measured")
    axes.plot(x, claimed, color=INK, linestyle=":", label="claimed")
    for verdict, marker in ((Verdict.REFUTED, "X"), (Verdict.INCONCLUSIVE, "s")):
        if (which := np.array([cell.verdict is verdict for cell in cells])).any():
            at = np.where(np.isfinite(measured), measured, claimed)[which]
            axes.plot(x[which], at, marker, color=COLOURS[1], markersize=6, label=str(verdict))
    axes.set_ylim(axes.get_ylim())
    _across(axes, plot)
    _linear_axis(axes.yaxis)
    axes.legend(fontsize=8)


def _map(axes: Any, plot: Plot) -> None:
    names, cells = list(plot.cells[0].values), plot.cells
    (xs, i), (ys, j) = (np.unique([c.values[name] for c in cells], return_inverse=True) for name in names)
    both = np.array([(cell.measured, cell.claimed) for cell in cells], float)
    known = both[np.isfinite(both)] if np.isfinite(both).any() else np.zeros(1)
    shares = (both[:, int(plot.name == "claimed")] - known.min()) / (np.ptp(known) or 1)
    image = np.full((len(ys), len(xs)), np.nan)
    image[j, i] = shares
    colours = matplotlib.colormaps["cividis"].resampled(32).with_extremes(bad="#dddddd")
    axes.pcolormesh(np.arange(len(xs)), np.arange(len(ys)), image, cmap=colours, vmin=0, vmax=1)
    stride = [-(-len(values) // NUMBERED) for values in (xs, ys)]
    for cell, x, y, share in zip(cells, i, j, shares, strict=True):
        text = exponent(getattr(cell, plot.name)) if x % stride[0] == y % stride[1] == 0 else ""
        if text := text + CELL_MARKS.get(cell.verdict, "") * (plot.name == "measured"):
            colour = "#ffffff" if share < 0.45 else "#010101"
            axes.text(x, y, text, color=colour, fontsize=8, ha="center", va="center")
    for axis, values, step in zip((axes.xaxis, axes.yaxis), (xs, ys), stride, strict=True):
        axis.set_ticks(np.arange(len(values))[::step], [number(value) for value in values[::step].tolist()])
    axes.set_ylabel(names[1])
