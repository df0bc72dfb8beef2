"""Drawing a plot with Matplotlib. Lines differ in their dashes too, so none needs colour vision."""

import io
import itertools
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator

from ratecheck.errors import unknown
from ratecheck.files import FileKind, require_writable, save
from ratecheck.report.plots import Plot, as_csv, plots
from ratecheck.results.result import Result, Verdict

FORMATS = {
    "pdf": FileKind("a plot", rb"%PDF-"),
    "svg": FileKind("a plot", rb"<\?xml.{0,2000}Matplotlib"),
    "png": FileKind("a plot", rb"\x89PNG.{0,200}Matplotlib"),
    "csv": FileKind("a plot's numbers", rb"(curve,[^\n]*,value,low,high|[^\n]*,measured,claimed,verdict)\n"),
}
INK, SHADE = "#222222", "#888888"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")  # Okabe and Ito's
DASHES = ("solid", (0, (5, 1.5)), (0, (4, 1, 1, 1)), (0, (1, 1)))
STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "text.parse_math", "legend.frameon"), False),
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}
_SALTS = itertools.count()  # plots of one page must not share ids: a hidden one's clip path does not clip
RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def render(plot: Plot, kind: str, transparent: bool = False) -> bytes:
    with (
        matplotlib.rc_context(STYLE | {"svg.hashsalt": str(next(_SALTS))}),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        figure = Figure(figsize=(4.2, 3.0))
        axes = figure.add_axes((0.14, 0.15, 0.82, 0.75))
        (_map if plot.cells else _lines)(axes, plot)
        axes.set_title(plot.title[:52] + ("…" if len(plot.title) > 52 else ""), loc="left")
        axes.set_xlabel(plot.xlabel)
        axes.xaxis.set_label_coords(0.5, -0.12)
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=200, transparent=transparent)
    return buffer.getvalue()


def inline(plot: Plot) -> str:
    """As an element of a page, in the page's own colours."""
    text = render(plot, "svg", transparent=True).decode()
    text = re.sub(r"<(metadata|style).*?</\1>", "", text[text.index("<svg") :], flags=re.S)
    parts = re.split(r"(<[^>]*>)", text)
    for i in range(1, len(parts), 2):  # only the tags: what lies between them is the user's text
        tag = re.sub(
            r' (id="\w+_\d+"|id="matplotlib[^"]*"|xmlns(:\w+)?="[^"]*")|font-family:[^;"]*;?', "", parts[i]
        )
        parts[i] = re.sub(r"(\.\d\d)\d+", r"\1", " ".join(tag.split())).replace(INK, "currentColor")
    for i, colour in enumerate(COLOURS):
        parts[1::2] = [tag.replace(colour, f"var(--line{i})") for tag in parts[1::2]]
    return "".join(part for part in parts if not part.isspace())


def require_format(folder: Path, kind: str) -> None:
    """Refuse a format or a folder that plots cannot be saved in."""
    if kind not in FORMATS:
        raise unknown("format", kind, FORMATS)
    require_writable(folder / f".plot.{kind}", FORMATS[kind])


def save_all(results: Iterable[tuple[str, Result, Result | None]], folder: Path, kind: str) -> list[Path]:
    """Each picture of each result, given with its name and its baseline, as a file of its own."""
    paths: dict[str, Path] = {}
    for name, result, old in results:
        for plot in plots(result, old):
            stem = re.sub(r"[^\w.]+", "-", f"{name[-120:]} {plot.name}").strip("-.")
            stem += f"-{len(paths)}" if stem.lower() in paths else ""
            paths[stem.lower()] = path = folder / f"{stem}.{kind}"
            save(as_csv(plot) if kind == "csv" else render(plot, kind), path, FORMATS[kind])
    return list(paths.values())


def _log_axis(axis: Any, low: float, high: float) -> None:
    """For values that are plotted as their logarithms, which is much quicker than Matplotlib's own scale."""
    ticks = [
        t for t in MaxNLocator(5, integer=True).tick_values(low, high) if low <= t <= high and t % 1 == 0
    ]
    if len(ticks) < 2:
        ticks = [np.log10(t) for t in MaxNLocator(4).tick_values(10**low, 10**high) if t > 0]
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_major_formatter(
        FuncFormatter(
            lambda t, _: f"10{f'{t:.0f}'.translate(RAISED)}" if t % 1 == 0 and abs(t) > 1 else f"{10**t:.3g}"
        )
    )


def _lines(axes: Any, plot: Plot) -> None:
    scale = (lambda y: np.log10(np.maximum(y, 1e-308))) if plot.log else np.asarray
    across = np.asarray if plot.linear_x else np.log10
    shown = {
        id(line): np.where(line.y > 0 if plot.log else True, scale(line.y), np.nan) for line in plot.lines
    }
    measured = [line for line in plot.lines if not line.guide]
    values = np.concatenate([shown[id(line)] for line in measured])
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    low, high = np.quantile(values, [0.05, 0.95] if plot.name == "slope" else [0, 1])
    reach = max(high - low, 0.5)  # a guide may widen the range, but not squash the curves
    for i, line in enumerate(measured):
        style = {
            "color": COLOURS[i % 4],
            "linestyle": DASHES[i % 4],
            "marker": "o" if len(line.x) < 4 else "",
        }
        axes.plot(across(line.x), shown[id(line)], label=line.label, linewidth=1.5, **style)
        if line.band and not np.allclose(*line.band, rtol=1e-2, atol=0):
            band = (np.clip(scale(edge), low - reach, high + reach) for edge in line.band)
            axes.fill_between(across(line.x), *band, color=COLOURS[i % 4], alpha=0.25, linewidth=0)
    for line in (line for line in plot.lines if line.guide):
        y, label = shown[id(line)], line.label if line.label != "1" else None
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
    margin = 0.08 * max(high - low, 0.4)
    axes.set_ylim(low - margin, high + margin)
    if plot.judged and plot.judged[0] > 1:
        axes.axvspan(
            *np.log10(np.maximum(plot.judged, 1).astype(float)), color=SHADE, alpha=0.12, linewidth=0
        )
    if not plot.linear_x:
        _log_axis(axes.xaxis, *axes.get_xlim())
    if plot.log:
        _log_axis(axes.yaxis, *np.clip(axes.get_ylim(), -307, 307))
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5))
    if len(axes.get_legend_handles_labels()[1]) > 1:
        axes.legend(handlelength=2.4)


def _map(axes: Any, plot: Plot) -> None:
    names, cells = list(plot.cells[0].values), plot.cells
    x, measured, claimed = np.array([(c.values[names[0]], c.measured, c.claimed) for c in cells], float).T
    if len(names) == 1:
        order, at = np.argsort(x), (x, measured)
        axes.plot(x[order], measured[order], color=COLOURS[0], label="measured")
        axes.plot(x[order], claimed[order], color=INK, linestyle=":", label="claimed")
    else:
        (xs, i), (ys, j) = (
            np.unique(v, return_inverse=True) for v in (x, [c.values[names[1]] for c in cells])
        )
        image, at, both = np.full((len(ys), len(xs)), np.nan), (i, j), np.r_[measured, claimed]
        image[j, i], both = measured if plot.name == "measured" else claimed, both[np.isfinite(both)]
        limits = {"vmin": both.min(), "vmax": both.max()} if len(both) else {}
        mesh = axes.pcolormesh(
            np.arange(len(xs)),
            np.arange(len(ys)),
            image,
            cmap=matplotlib.colormaps["cividis"].resampled(32),
            **limits,
        )
        axes.set_position((0.17, 0.15, 0.64, 0.75))
        axes.figure.colorbar(mesh, cax=axes.figure.add_axes((0.83, 0.15, 0.03, 0.75))).solids.set_rasterized(
            False
        )
        for axis, ticks in ((axes.xaxis, xs), (axes.yaxis, ys)):
            places = np.unique(np.linspace(0, len(ticks) - 1, 4).round().astype(int))
            axis.set_ticks(places, [f"{tick:.3g}" for tick in ticks[places]])
        axes.set_ylabel(names[1])
    for verdict, marker in ((Verdict.REFUTED, "X"), (Verdict.INCONCLUSIVE, ".")):
        if (which := np.array([cell.verdict is verdict for cell in cells])).any():
            style = {"markerfacecolor": "white", "markeredgecolor": "black", "markeredgewidth": 0.5}
            axes.plot(at[0][which], at[1][which], marker, markersize=6, label=str(verdict), **style)
    place: Any = {"loc": "lower right", "bbox_to_anchor": (1.3, 0.98), "ncols": 2} if len(names) > 1 else {}
    axes.legend(handletextpad=0.2, columnspacing=0.4, handlelength=1.2, fontsize=8, **place)
