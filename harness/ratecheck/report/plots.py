"""Which pictures a result gets, as plain data.

A rate, a bound or a hitting time gets the curve with the claim, their ratio, and the local slope. A refuted
rate is drawn to touch the curve from the side that it fails on. A search or a theorem gets the pictures of
its worst instance.
"""

import dataclasses
from dataclasses import dataclass, field

import numpy as np

from ratecheck.expr.ops import Array
from ratecheck.report.wording import CELL_MARKS, is_lower_bound
from ratecheck.results.result import Cell, Curve, Result, Verdict

SLOPED = ("rate", "bound", "almost_sure", "hitting", "versus", "measure", "audit")  # kinds with a local slope


@dataclass(frozen=True)
class Line:
    label: str  # empty for a mere reference, such as the height 1
    x: Array
    y: Array
    band: tuple[Array, Array] | None = None
    guide: bool = False  # what is claimed, and not measured
    dots: bool = False  # it is known only at these points, and may swing between them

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

    @property
    def named(self) -> list[Line]:
        return [line for line in self.lines if line.label]

    @property
    def is_a_picture(self) -> bool:
        """One dot is not: its number says more."""
        shown = (
            np.isfinite(line.y) & ((line.y > 0) | (not self.log)) for line in self.lines if not line.guide
        )
        return len(self.cells) > 1 or any(points.sum() > 1 for points in shown)


def is_log_spaced(values: Array) -> bool:
    """Whether they lie more evenly on a log scale."""
    values = np.unique(values)
    if len(values) < 3 or values[0] <= 0:
        return bool(values[0] > 0 and values[-1] >= 100 * values[0])
    linear, log = (np.diff(on).max() / np.ptp(on) for on in (values, np.log(values)))
    return bool(log < linear)


def claimed_curve(result: Result) -> Array:
    """What the claim predicts at each n.

    A rate has no constant, and is scaled to meet the end of the curve. A refuted one is scaled to touch the
    curve from the side that it fails on, since a curve under an upper bound would look as if it held.
    A geometric one that holds touches it from above, since the curve may end hundreds of decades down.
    """
    claimed = np.array(result.curve.predicted or [None] * len(result.curve.n), float)
    outruns = result.kind == "almost_sure" and result.order == "Omega"  # o(r), shown by refuting Omega(r)
    holds = result.order == "O" and result.verdict is Verdict.SUPPORTED and result.predicted_exponent is None
    if result.order is None or not (result.verdict is Verdict.REFUTED or outruns or holds):
        return claimed
    with np.errstate(all="ignore"):
        ratios = np.array(result.curve.mean) / claimed
    if not (usable := np.isfinite(ratios) & (ratios > 0)).any():
        return claimed
    if holds:
        from_below = False
    elif result.counts_steps and result.order != "Theta":
        from_below = result.order == "O"
    elif result.counts_steps and result.exponent and result.predicted_exponent is not None:
        from_below = result.exponent.estimate > result.predicted_exponent
    else:  # it has gained on the claim, towards the end at which the two meet
        from_below = bool(np.median(ratios[usable]) < 1)
    return claimed * (ratios[usable].min() if from_below else ratios[usable].max())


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
        linear = not is_log_spaced(np.array([cell.values[xlabel] for cell in result.cells]))
        return [Plot("exponent", "Exponent", xlabel, log=False, linear_x=linear, cells=result.cells)]
    marks = " (× refuted, ? inconclusive)" * any(cell.verdict in CELL_MARKS for cell in result.cells)
    return [
        Plot(name, f"{name.capitalize()} exponent{marks * (name == 'measured')}", xlabel, cells=result.cells)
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
    claimed, says = claimed_curve(result), "claimed, scaled" if result.order else "claimed"
    guides = [Line(says, own.x, claimed, guide=True)] if np.isfinite(claimed).any() else []
    before = [_dots(old)] if old and old.curve.n else []
    lines = [own, *others * (result.kind not in ("almost_sure", "law")), *before, *guides]
    found = [Plot("curve", result.label or "mean", variable, lines, own.y.min() >= 0 < own.y.max(), judged)]
    if not result.counts_steps:
        linear = not is_log_spaced(np.concatenate([line.x for line in lines]))
        found = [dataclasses.replace(found[0], log=found[0].log and not linear), *_over_claimed(result)]
        return [dataclasses.replace(plot, judged=None, linear_x=linear) for plot in found]
    if result.kind == "law" and others:
        found.insert(0, Plot("quantiles", "Quantiles", variable, _law(result), False))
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
        found += _over_claimed(result)
    elif others:
        found.append(_ratio("ratio", f"Measured over {others[0].label}", result, _at(others[0], own.x)))
    if old and before:  # a baseline keeps few points, and nothing is known of it between them
        _, here, there = np.intersect1d(own.x, old.curve.n, return_indices=True)
        shared = dataclasses.replace(result, curve=curve.at(here))
        found.append(_ratio("change", "New over baseline", shared, np.array(old.curve.mean)[there]))
    if result.kind in SLOPED or result.order:
        slopes = [_local_slope(line) for line in lines if len(line.x) > 4 and not line.dots]
        found.append(Plot("slope", "Local slope", variable, slopes, False, judged))
    return found


def _over_claimed(result: Result) -> list[Plot]:
    bound = "the lower bound" if is_lower_bound(result) else "the bound"
    title = f"Measured over {bound if result.kind in ('bound', 'relation') else 'claimed'}"
    return [_ratio("ratio", title, result, claimed_curve(result))] if result.curve.predicted else []


def _law(result: Result) -> list[Line]:
    lines = [Line.of(label.removesuffix(" quantile"), curve) for label, curve in result.others.items()]
    return lines + [
        Line(f"claimed {line.label}", line.x, np.array(curve.predicted, float), guide=True)
        for line, curve in zip(lines, result.others.values(), strict=True)
        if curve.predicted
    ]


def _dots(old: Result) -> Line:
    curve = old.curve.at(old.curve.spaced(1)) if old.counts_steps and len(old.curve.n) > 32 else old.curve
    return dataclasses.replace(Line.of("baseline", curve), dots=True)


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
    one = Line("", line.x, np.ones(len(line.x)), guide=True)
    return Plot(name, title, result.variable, [line, one] if len(usable) else [], wide, result.n_range)


def _local_slope(line: Line) -> Line:
    """Over the octave around each n."""
    slope = np.log(_at(line, line.x * 2**0.5) / _at(line, line.x / 2**0.5)) / np.log(2)
    return Line(line.label, line.x, np.where(abs(slope) < 20, slope, np.nan), guide=line.guide)
