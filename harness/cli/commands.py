"""What the commands do."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console

from harness.claims import replay
from harness.claims.decide import Check, decide
from harness.claims.result import Result, Verdict
from harness.claims.settings import Settings
from harness.cli import inputs
from harness.cli.progress import progress
from harness.engines.cluster import connected
from harness.model.errors import InputError, unknown
from harness.report import document, terminal

Options = Mapping[str, Any]
BAD_INPUT, INTERRUPTED = 2, 130


def dispatch(command: str, options: Options) -> int:
    """Run a command, and return its exit status."""
    console, results = Console(highlight=False, soft_wrap=True), []
    try:
        if options.get("list_"):
            return _list(console)
        if options["out"]:
            document.require_writable(options["out"])
        with connected(options["scheduler"]) as executor:
            names = ("seed", "engine", "threads", "alpha", "margin", "budget")
            settings = Settings(
                executor=executor, **{name: options[name] for name in names if name in options}
            )
            show = Console(quiet=True) if options["json"] else console
            for result in (_theorems if command == "theorems" else _claims)(command, options, settings, show):
                results.append(result)
                if options["out"]:  # after each, so that an interrupted run keeps what it finished
                    document.save(document.dumps(results), options["out"])
    except InputError as error:
        print(f"ratecheck: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("ratecheck: interrupted", file=sys.stderr)
        return INTERRUPTED
    if options["json"]:
        sys.stdout.write(document.dumps(results))
    surprises = {r.verdict for r in results if r.verdict not in (r.expected or Verdict.SUPPORTED, None)}
    return 1 if surprises - {Verdict.INCONCLUSIVE} else 3 if surprises else 0


@contextmanager
def _naming(request: inputs.Request) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{request.path}: {error}" if request.path else str(error)) from None


def _claims(command: str, options: Options, settings: Settings, console: Console) -> Iterator[Result]:
    flags = inputs.overrides(options)
    requests = [inputs.request(argument, flags) for argument in options["claims"]]
    settings = dataclasses.replace(settings, alpha=max(settings.alpha / len(requests), 1e-12))
    size = {name: options[name] for name in ("paths", "steps") if name in options}
    prepare: Callable[..., Check] = Check.measuring if command == "run" else Check.of
    checks = []
    for request in requests:  # every file is read before any is run
        with _naming(request):
            checks.append(ready := prepare(request.claim, request.experiment, settings, **size))
        if request.path:
            ready.words = [command, str(request.path), *replay.flags({**flags, **size})]
    for i, request in enumerate(requests):
        with _naming(request), progress(request.id) as report:
            _, result = next(decide([checks.pop(0)], report))
        result = dataclasses.replace(result, id=request.id)
        console.print("\n" * bool(i), terminal.describe(result), sep="")
        yield result


def _list(console: Console) -> int:
    from theorems import catalogue

    for theorem in catalogue():
        console.print(f"{theorem.id:<16}{theorem.statement}", markup=False)
    return 0


def _theorems(_: str, options: Options, settings: Settings, console: Console) -> Iterator[Result]:
    from harness.claims.theorem import FORMS
    from theorems import catalogue

    known = {theorem.id: theorem for theorem in catalogue()}
    for name in set(options["ids"] or ()) - set(known):
        raise unknown("statement", name, known)
    if options["form"] not in (None, *FORMS):
        raise unknown("form", options["form"], FORMS)
    chosen = [
        (known[name], form)
        for name in dict.fromkeys(options["ids"] or known)
        for form in known[name].forms
        if options["form"] in (None, form)
    ]
    if not chosen:
        raise InputError("these statements hold as printed, so they have no corrected form")
    rows = []
    for theorem, form in chosen:
        with progress(f"{theorem.id} ({form})") as report:
            result = theorem.check(form, settings, report)
        if options["ids"] or result.verdict is not result.expected:
            console.print(theorem.forms[form].says, markup=False)
            console.print(terminal.describe(result), "\n", sep="")
        else:
            console.print(f"{theorem.id:<16}{form:<15}{result.verdict}, as expected", markup=False)
        rows.append(document.as_dict(result))
        yield result
    console.print()
    console.width = console.width if console.is_terminal else 120
    console.print(terminal.findings(rows), soft_wrap=False)
