"""Results for a person at a terminal. Users' text is never read as markup."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from harness.claims.result import Result, Verdict, count
from harness.report.text_plot import text_plot

COLOURS = {Verdict.SUPPORTED: "green", Verdict.REFUTED: "red", Verdict.INCONCLUSIVE: "yellow", None: "none"}


def describe(result: Result) -> Text:
    """The verdict with its reason, the evidence, the experiment as read, and how to repeat it."""
    name = f"{result.id}{f' ({result.form})' * bool(result.form)}: " * (result.id != "claim")
    head = Text.assemble(
        name, (result.verdict or "measured", f"bold {COLOURS[result.verdict]}"), f"  {result.claim}"
    )
    work = (
        "exact moments"
        if result.engine == "exact"
        else f"{count(result.paths)} path{'s' * (result.paths > 1)} on {result.engine}"
    )
    facts = {
        "exponent": (seen := result.exponent) and f"{seen.estimate:.3f} ({seen.low:.3f} to {seen.high:.3f})",
        "range": f"n = {count(result.n_range[0])} to {count(result.n_range[1])}, {work}",
        **{key: _short(value) for key, value in result.experiment.items()},
        "replay": result.replay,
    }
    plot = text_plot(result.curve, "share not yet hit" if result.claim.startswith("P") else "mean")
    lines = [
        f"{result.reason}.",
        "",
        *plot,
        *[""] * bool(plot),
        *(f"  {key:<10}{value}" for key, value in facts.items() if value),
    ]
    return Text("\n").join([head, *map(Text, lines)])


def _short(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} = {_short(item)}" for key, item in value.items())
    if isinstance(value, list) and value and isinstance(value[0], list):
        return f"{len(value)} rows of {len(value[0])}"
    if isinstance(value, list):
        return f"[{', '.join(map(_short, value[:8]))}{f', ... ({len(value)})' * (len(value) > 8)}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def findings(results: Sequence[Mapping[str, Any]]) -> Table:
    """A row for each statement, from its forms' results as in the JSON document."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in ("statement", "as printed", "corrected", "predicted / measured", "instances", "how tight"):
        table.add_column(
            title, justify="right" if title == "instances" else "left", no_wrap=title == "statement"
        )
    for statement in dict.fromkeys(result["id"] for result in results):
        forms = {result["form"]: result for result in results if result["id"] == statement}
        general = forms.get("corrected") or forms.get("printed")
        table.add_row(
            Text(statement),
            _verdict(forms.get("printed"), {"supported": "supported", "refuted": "fails"}),
            _verdict(forms.get("corrected"), {}),
            Text(_against(general)),
            str(general["instances"]) if general else "",
            Text(_against(forms.get("tight"))),
        )
    return table


def _verdict(result: Mapping[str, Any] | None, words: Mapping[str, str]) -> Text:
    if result is None:
        return Text("-")
    surprise = result["verdict"] != result["expected"]
    word = words.get(result["verdict"], result["verdict"])
    return Text(f"{word}{' (unexpected)' * surprise}", style="bold red" if surprise else "")


def _against(result: Mapping[str, Any] | None) -> str:
    """The claim's limit and what was measured, in the terms that suit its kind."""
    if result is None:
        return "-"
    seen, predicted, closeness = result["exponent"], result["predicted_exponent"], result["closeness"]
    if "O(" in result["claim"] or "Theta(" in result["claim"] or "Omega(" in result["claim"]:
        claimed = "geometric" if predicted is None else f"n^{predicted:.2f}"
        return f"{claimed} / " + (f"n^{seen['estimate']:.2f}" if seen else "faster")
    if closeness is None:
        return "-"
    kind = "excursions fall" if "->" in result["claim"] else "level" if "i.o" in result["claim"] else "bound"
    return f"{kind} / " + (f"to {closeness:.0%}" if "->" in result["claim"] else f"{closeness:.0%} of it")
