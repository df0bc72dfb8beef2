"""A plot as a file, or as an element of a page."""

import io
import itertools
import re
import textwrap
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ratecheck.errors import unknown
from ratecheck.files import FileKind, require_writable, save
from ratecheck.report.drawing import COLOURS, INK, draw, size
from ratecheck.report.numbers import as_csv
from ratecheck.report.plots import Plot, plots
from ratecheck.results.result import Result

FORMATS = {
    "pdf": FileKind("a plot", rb"%PDF-"),
    "svg": FileKind("a plot", rb"<\?xml.{0,2000}Matplotlib"),
    "png": FileKind("a plot", rb"\x89PNG.{0,200}Matplotlib"),
    "csv": FileKind("a plot's numbers", rb"(curve,[^\n]*,value,low,high|[^\n]*,measured,claimed,verdict)\n"),
}
STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "text.parse_math", "legend.frameon"), False),
    "font.size": 9,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}
_SALTS = itertools.count()  # plots of one page must not share ids: a hidden one's clip path does not clip
DIGIT, LINE = 0.085, 0.17  # inches: the width of a tick's character, and the height of a line of a title


def render(plot: Plot, kind: str, transparent: bool = False) -> bytes:
    with (
        matplotlib.rc_context(STYLE | {"svg.hashsalt": str(next(_SALTS))}),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        _figure(plot).savefig(buffer := io.BytesIO(), format=kind, dpi=200, transparent=transparent)
    return buffer.getvalue()


def _figure(plot: Plot) -> Figure:
    """With margins that fit its labels. Matplotlib's layout engines would take twice as long."""
    width, height = size(plot)
    title = textwrap.wrap(plot.title, int(width * 9.5)) or [""]
    top, height = 0.2 + LINE * len(title), height + LINE * (len(title) - 1)
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((0, 0, 1, 1))
    draw(axes, plot)
    across, up = (
        max(map(len, axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))), default=1)
        for axis in (axes.xaxis, axes.yaxis)
    )
    left, right = 0.2 + DIGIT * up + 0.2 * bool(axes.get_ylabel()), max(0.15, DIGIT * across / 2)
    axes.set_position((left / width, 0.48 / height, 1 - (left + right) / width, 1 - (0.48 + top) / height))
    figure.text(0.03, 1 - 0.08 / height, "\n".join(title), verticalalignment="top", fontsize=10)
    axes.set_xlabel(plot.xlabel)
    axes.xaxis.set_label_coords(0.5, 0.2 / height, figure.transFigure)
    return figure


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
        for plot in (plot for plot in plots(result, old) if plot.is_a_picture or kind == "csv"):
            stem = re.sub(r"[^\w.]+", "-", f"{name[-120:]} {plot.name}").strip("-.")
            stem += f"-{len(paths)}" if stem.lower() in paths else ""
            paths[stem.lower()] = path = folder / f"{stem}.{kind}"
            save(as_csv(plot) if kind == "csv" else render(plot, kind), path, FORMATS[kind])
    return list(paths.values())
