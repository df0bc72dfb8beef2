"""What the commands do."""

import dataclasses
import functools
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rich.console import Console

from ratecheck.checking import replay
from ratecheck.cli import Status, inputs, saved
from ratecheck.cli.progress import progress
from ratecheck.engines.cache import folder
from ratecheck.engines.cluster import connected
from ratecheck.ensemble.settings import Settings
from ratecheck.errors import InputError, unknown
from ratecheck.files import require_writable
from ratecheck.regression.ids import keyed
from ratecheck.report import terminal
from ratecheck.results import document
from ratecheck.results.result import Result, Verdict

if TYPE_CHECKING:
    from ratecheck.checking.theorem import Theorem

Options = Mapping[str, Any]
SETTINGS = ("seed", "engine", "threads", "alpha", "margin", "budget", "precise")


def _judging(results: Callable[[Options, Settings, Console], Iterator[Result]], options: Options) -> int:
    """Run a command that gives results, and return its exit status."""
    recorder = document.Recorder(options.get("out"))
    console = Console(highlight=False, soft_wrap=True, markup=False, emoji=False, quiet=options["json"])
    if recorder.path:
        require_writable(recorder.path, document.RESULTS)
    saved.check_figures(options)
    gate = saved.gate_for_a_run(options)
    with connected(options.get("scheduler")) as executor:
        settings = Settings(
            executor=executor, **{name: options[name] for name in SETTINGS if name in options}
        )
        try:
            for result in results(options, settings, console):
                recorder.add(result)
        finally:
            recorder.flush()
    whole = recorder.finish()
    saved.save_figures([(key, result, None) for key, result in keyed(recorder.results).items()], options)
    if options["json"]:
        sys.stdout.write(recorder.text())
    surprises = {result.verdict for result in recorder.results if not result.as_expected}
    stopped = gate and saved.gate_stops(gate, whole, options, console)
    if stopped or surprises - {Verdict.INCONCLUSIVE}:
        return Status.REFUTED
    return Status.INCONCLUSIVE if surprises else Status.SUPPORTED


def _claims(verb: str, options: Options, settings: Settings, console: Console) -> Iterator[Result]:
    tasks = inputs.tasks(verb, options, settings)  # every file is read before any is run
    for i, task in enumerate(tasks):
        with task.naming(), progress(task.id) as report:
            request = task.take()
            result = dataclasses.replace(request.run(report), id=task.id)
        if request.system and verb != "run":
            from ratecheck.checking.coverage import coverage
            from ratecheck_theorems import catalogue

            result.theory.extend(coverage(request.system, catalogue()))
        yield result  # it is saved before it is printed, since printing can fail
        console.print(("\n" if i else ""), terminal.describe(result), sep="")


def _chosen(ids: list[str] | None) -> list["Theorem"]:
    """The catalogue's statements with these ids, or all."""
    from ratecheck_theorems import catalogue

    known = {theorem.id: theorem for theorem in catalogue()}
    for name in set(ids or ()) - set(known):
        raise unknown("statement", name, known)
    return [known[name] for name in dict.fromkeys(ids or known)]


def _theorems(options: Options, settings: Settings, console: Console) -> Iterator[Result]:
    from ratecheck.checking.theorem import FORMS

    ids, only = options.get("ids"), options.get("form")
    if only not in (None, *FORMS):
        raise unknown("form", str(only), FORMS)
    chosen = [(theorem, form) for theorem in _chosen(ids) for form in theorem.forms if only in (None, form)]
    results = []
    if not chosen:
        raise InputError("these statements hold as printed, so they have no corrected form")
    for theorem, form in chosen:
        with progress(f"{theorem.id} ({form})") as report:
            result = theorem.check(form, settings, report)
        line = replay.command(["theorems", theorem.id, "--form", form], settings, settings.engine)
        results.append(result := dataclasses.replace(result, replay=line))
        yield result
        if ids or not result.as_expected:
            console.print(theorem.forms[form].says, terminal.describe(result), "", sep="\n")
        else:
            console.print(f"{theorem.id:<28}{form:<15}{result.verdict}, as expected")
    console.print("", terminal.findings(results), sep="\n")


def _catalogue(options: Options) -> int:
    if not options["list"]:
        return _judging(_theorems, options)
    for name, value in options.items():
        if name not in ("list", "json", "ids") and value is not False:
            raise InputError(f"--{name} has no effect with --list, which checks nothing")
    said = {theorem.id: theorem.statement for theorem in _chosen(options.get("ids"))}
    lines = "\n".join(f"{name:<28}{statement}" for name, statement in said.items())
    print(json.dumps({"schema": document.SCHEMA, "statements": said}) if options["json"] else lines)
    return 0


def _audit(options: Options, settings: Settings, console: Console) -> Iterator[Result]:
    from ratecheck.auditing.verdict import audited

    given = {name: options[name] for name in ("like", "rule", "step", "steps") if name in options}
    rule = inputs.rule(given["rule"]) if "rule" in given else None
    if settings.precise and ("like" in given or rule == "none"):
        raise InputError("--precise has an effect only with a rule, whose audit measures a curve")
    shapes, skip, single = options.get("shape", []), options.get("skip", []), options["float32_scalars"]
    with progress(options["factory"]):
        result = audited(
            options["factory"],
            settings,
            **{**given, "rule": rule},
            shapes=shapes,
            skip=skip,
            float32_scalars=single,
        )
    words = [word for key in ("shape", "skip") for one in options.get(key, []) for word in (f"--{key}", one)]
    words += ["--float32-scalars"] * single
    line = replay.command(["audit", options["factory"], *replay.flags(given), *words], settings, None)
    result = dataclasses.replace(result, replay=line)
    yield result
    console.print(terminal.describe(result))


def _experiment(options: Options, settings: Settings, console: Console) -> Iterator[Result]:
    from ratecheck_theorems.experiments import run_experiment

    given = {
        name: options[name] for name in ("seeds", "epochs", "scale", "data", "checkpoints") if name in options
    }
    line = replay.command(["experiment", options["name"], *replay.flags(given)], settings, None)
    for result in run_experiment(options["name"], cache=folder(), seed=settings.seed, **given):
        result = dataclasses.replace(result, replay=line)
        yield result
        console.print(terminal.describe(result), "", sep="\n")


COMMANDS: dict[str, Callable[[Options], int]] = {
    **{
        verb: functools.partial(_judging, functools.partial(_claims, verb))
        for verb in ("check", "run", "sweep")
    },
    "theorems": _catalogue,
    "audit": functools.partial(_judging, _audit),
    "experiment": functools.partial(_judging, _experiment),
    "report": saved.report,
    "compare": saved.compare,
}
