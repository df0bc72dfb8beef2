"""What the commands do with finished results: pages, plots and comparisons with a baseline."""

import dataclasses
import json
import shlex
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from ratecheck.errors import InputError, unknown
from ratecheck.files import save
from ratecheck.regression import baseline
from ratecheck.regression.change import Change
from ratecheck.regression.compare import Gate
from ratecheck.regression.ids import keyed
from ratecheck.report import terminal
from ratecheck.results import document
from ratecheck.results.document import Document
from ratecheck.results.result import Result

Options = Mapping[str, Any]


def check_figures(options: Options) -> None:
    if "figures" in options:
        from ratecheck.report.figures import require_format

        require_format(options["figures"], options.get("format", "pdf").lower())
    elif "format" in options:
        raise InputError("--format has an effect only with --figures DIR")


def save_figures(results: list[tuple[str, Result, Result | None]], options: Options) -> None:
    """They are named without the folders of an id, unless two would then be alike."""
    if "figures" in options:
        from ratecheck.report.figures import save_all

        short = {name: name.rpartition("/")[2] if _is_path(name) else name for name, *_ in results}
        counts = Counter(short.values())
        named = [(short[name] if counts[short[name]] == 1 else name, new, old) for name, new, old in results]
        for path in save_all(named, options["figures"], options.get("format", "pdf").lower()):
            print(f"wrote {path}", file=sys.stderr)


def _is_path(name: str) -> bool:
    """And not a claim or a test."""
    return not set(name) & set(":[(=")


def gate_for_a_run(options: Options) -> Gate | None:
    """For a command's --baseline, which is read before anything runs."""
    if "baseline" not in options:
        if "entry" in options:
            raise InputError("--entry has an effect only with --baseline FILE.json")
        return None
    path: Path = options["baseline"]
    out = _word(options.get("out", Path("results.json")))
    accept = f"add --out {out}, and run " * ("out" not in options)
    accept += f"ratecheck compare {_word(path)} {out} --partial --update"
    gate = Gate(document.load(path).results, str(path), accept)
    if "out" in options and options["out"].resolve() == path.resolve():
        raise InputError("--out would overwrite the baseline; give it another file")
    if "entry" in options:
        gate.follow([options["entry"]])
        if options["entry"] not in gate.baseline:
            raise unknown("entry", options["entry"], gate.baseline)
    return gate


def gate_stops(gate: Gate, run: Document, options: Options, console: Console) -> bool:
    """A command names its checks, so the baseline's other entries are left out on purpose."""
    if "entry" in options:
        if len(run.results) != 1:
            raise InputError("--entry goes with one check")
        found, objections = [gate.one(options["entry"], run.results[0])], []
    else:
        found = [one for one in gate.all(run.results) if one.new]
        objections = gate.objections(run)
    told = terminal.changes(found, objections, "" if "entry" in options else gate.remedy(found, run))
    print(f"\n{told}", file=sys.stderr if console.quiet else sys.stdout)
    return bool(objections) or any(one.change.fails for one in found)


def _word(path: Path) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def _gate(old: list[Result], run: Document, options: Options) -> Gate:
    words = [_word(options["baseline"]), _word(options["results"]), *["--partial"] * options["partial"]]
    gate = Gate(old, str(options["baseline"]), f"ratecheck compare {' '.join(words)} --update")
    gate.follow(keyed(run.results))
    if options["partial"] or run.selection:
        gate.left_out = set(gate.baseline)
    return gate


def _save_page(results: Document, gate: Gate | None, options: Options) -> None:
    from ratecheck.report.page import PAGE, page

    save(page(results, gate), options["page"], PAGE)
    print(f"wrote {options['page']}", file=sys.stderr)


def report(options: Options) -> int:
    from ratecheck.report.overview import entries

    check_figures(options)
    run = document.load(options["results"])
    gate = _gate(document.load(options["baseline"]).results, run, options) if "baseline" in options else None
    if "page" not in options and "figures" not in options:
        raise InputError("say what to write: -o FILE.html, or --figures DIR")
    if options["partial"] and not gate:
        raise InputError("--partial has an effect only with --baseline FILE.json")
    save_figures([(entry.name, entry.result, entry.old) for entry in entries(run, gate)], options)
    if "page" in options:
        _save_page(run, gate, options)
    return 0


def compare(options: Options) -> int:
    path, run, update = options["baseline"], document.load(options["results"]), options["update"]
    if update and not (run.finished and run.results):
        cause = "has no results" if run.finished else "is from a run that did not finish"
        raise InputError(f"{options['results']} {cause}, so it cannot be a baseline; run the checks again")
    gate = _gate([] if update and not path.exists() else document.load(path).results, run, options)
    run = dataclasses.replace(run, selection=False)  # to compare them is to expect that something matches
    found, objections = gate.all(run.results), gate.objections(run)
    if options["json"]:
        rows = [
            {"id": c.key, "change": c.change, "fails": c.change.fails, "size": c.size}
            | {"reason": c.reason, "differences": c.differences}
            for c in found
            if c.change is not Change.NOT_RUN
        ]
        print(json.dumps({"schema": document.SCHEMA, "comparisons": rows, "objections": objections}))
    else:
        print(
            terminal.changes(found)
            if update
            else terminal.changes(found, objections, gate.remedy(found, run))
        )
    if "page" in options:
        _save_page(run, gate, options)
    if not update:
        return int(bool(objections) or any(one.change.fails for one in found))
    for line in baseline.update(path, gate, run.results, run.environment):
        print(line, file=sys.stderr)
    return int(not all(result.as_expected for result in run.results))
