"""Results for a person at a terminal. Users' text is never read as markup."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ratecheck.regression.change import Change
from ratecheck.regression.compare import Comparison
from ratecheck.report import wording
from ratecheck.report.text_plot import text_map, text_plot
from ratecheck.results.result import Result, Verdict

COLOURS = {Verdict.SUPPORTED: "green", Verdict.REFUTED: "red", Verdict.INCONCLUSIVE: "yellow", None: "none"}


def describe(result: Result) -> Text:
    """The verdict with its reason, the evidence, the experiment as read, and how to repeat it."""
    name = f"{result.key}: " if result.id != "claim" else ""
    verdict = (result.verdict or "measured", f"bold {COLOURS[result.verdict]}")
    plot = text_map(result.cells) if result.cells else text_plot(result)
    facts = [*wording.facts(result), *[("replay", result.replay)] * bool(result.replay)]
    lines = [f"{result.reason}.", "", *_situations(result), *plot, *[""] * bool(plot)]
    lines += [f"  {key:<9} {value}" for key, value in facts]
    lines += _conditions(result)
    if result.counterexample and result.claim_file:
        lines += ["", "The counterexample, as a claim file:", "", result.claim_file.rstrip()]
    head = Text.assemble(name, verdict, f"  {wording.subject(result)}")
    return Text("\n").join([head, *map(Text, lines)])


def _conditions(result: Result) -> list[str]:
    lines = [f"  {'holds' if one.holds else 'FAILS':<6}{one.name}: {one.says}" for one in result.conditions]
    return ["", "Conditions for a verdict about the limit:", *lines] if lines else []


def _situations(result: Result) -> Iterator[str]:
    """The first few departures, what was not judged and the rate in full, and the others by name."""
    told = [situation for situation in result.situations if situation.verdict is Verdict.REFUTED][:3]
    told += [situation for situation in result.situations if situation.verdict is Verdict.INCONCLUSIVE]
    told += result.situations[-1:] * bool(result.curve.n)
    for verdict in (Verdict.REFUTED, Verdict.INCONCLUSIVE, Verdict.SUPPORTED):
        alike = [situation for situation in result.situations if situation.verdict is verdict]
        lines = [f"{situation.name}: {situation.reason}" for situation in alike if situation in told]
        lines += textwrap.wrap("; ".join(situation.name for situation in alike if situation not in told), 95)
        yield from (f"  {wording.AUDITED[verdict] * (i == 0):<11}{line}" for i, line in enumerate(lines))
    if code := next((situation.code for situation in result.situations if situation.code), None):
        yield from ("", "The first departure, in Python:", "", *(f"    {line}" for line in code.splitlines()))
    yield from [""] * bool(result.situations)


FINDINGS_KEY = """\
"claimed / measured" is of the corrected form, where there is one. The tight case is a check of its own,
at times of a sharper claim. Sampling error can put a mean just over 100% of its bound: a bound is
supported while the mean is surely under 105% of it."""


def findings(results: Sequence[Result]) -> str:
    """A row for each statement, from the results of its forms."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in (
        "statement",
        "as printed",
        "corrected",
        "claimed / measured",
        "instances",
        "its tight case",
    ):
        table.add_column(title, justify="right" if title == "instances" else "left", no_wrap=True)
    for statement in sorted({result.id for result in results}):
        forms = {result.form: result for result in results if result.id == statement}
        general = forms.get("corrected") or forms.get("printed")
        verdicts = (
            wording.verdict(forms[form]) if form in forms else "-" for form in ("printed", "corrected")
        )
        row = [
            statement,
            *(verdict.removesuffix(" as printed") for verdict in verdicts),
            wording.against(general),
        ]
        table.add_row(
            *map(Text, [*row, str(general.instances if general else ""), wording.against(forms.get("tight"))])
        )
    console = Console(width=400, color_system=None)
    with console.capture() as captured:
        console.print(table)
    return "\n".join([*(line.rstrip() for line in captured.get().splitlines()), "", FINDINGS_KEY])


def changes(comparisons: Sequence[Comparison], objections: Sequence[str] = (), remedy: str = "") -> str:
    lines, ran = [], [found for found in comparisons if found.change is not Change.NOT_RUN]
    for found in ran:
        if found.change is not Change.UNCHANGED or found.differences or len(ran) <= 10:
            lines.append(f"{found.change:<12}{found.key}: {found.reason}")
            lines += [f"{'':<14}{difference}" for difference in found.differences]
    lines += [wording.tally(Counter(found.change for found in comparisons)), *objections]
    if remedy:
        lines.append(f"The gate fails. To accept the change: {remedy}")
    return "\n".join(lines)
