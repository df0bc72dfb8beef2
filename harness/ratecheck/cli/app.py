"""The commands and their options. The work is imported late, so that `--help` is quick."""

import inspect
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from ratecheck.cli import status_of

app = typer.Typer(
    help="Does this convergence claim hold?\n\n"
    "Exit status: 0 supported, 1 refuted, 2 bad input, 3 inconclusive, 4 the program failed.\n\n"
    '\b\nratecheck check "E[gap] = O(1/n)" --loss "x^2/2" --step "0.3/n"',
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ratecheck {version('ratecheck')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version)
    ] = False,
) -> None:
    pass


def _option(
    flags: str, metavar: str | None, text: str, kind: Any = str, default: Any = None
) -> inspect.Parameter:
    name = flags.split()[-1].lstrip("-").replace("-", "_").replace("from", "from_")
    option = typer.Option(*flags.split(), metavar=metavar, help=text, show_default=False)
    kind, default = (bool, False) if kind is bool else (kind | None, default)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[kind, option], default=default
    )


def _argument(
    name: str, metavar: str, text: str, kind: Any = str, optional: bool = False
) -> inspect.Parameter:
    annotation: Any = Annotated[kind | None if optional else kind, typer.Argument(metavar=metavar, help=text)]
    default = None if optional else inspect.Parameter.empty
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


KEYS = [
    _option("--claim", "CLAIM", "In place of a file's own."),
    _option("--loss", "FORMULA", "The loss, in x or x1..xd; or a family's name."),
    _option(
        "--field", "F1,F2,...", "In place of a loss: F(x), as one vector formula or one for each coordinate."
    ),
    _option("--regularizer", "TERM", "l1(weight) or l2(weight), taken by a proximal step."),
    _option("--step", "FORMULA", "The step size, in n (from 1) and the horizon T."),
    _option("--method", "RULE", "sgd (default), msgd(0.9), shb(0.9), adam, ..."),
    _option("--noise", "LAW", "gaussian(1) (default), none, pareto(3, 1), reshuffle(8), ..."),
    _option("--start", "X1,X2,...", "The iterate at n = 1. Default: ones."),
    _option("--minimizer", "X1,X2,...", "What gap and dist_sq refer to."),
    _option("--solution", "X1,X2,...", "What dist_sq refers to, where that minimises no loss."),
    _option("--dimension", "D", "Of x, where nothing else says."),
    _option("--iterate", "WHICH", "last (default), average, weighted(step) or suffix(0.5)."),
    _option("--domain", "SET", "box(lo, hi), ball(radius) or simplex."),
    _option("--data", "FILE", "Rows for the loss, as a CSV, LIBSVM or NumPy file."),
    _option("--target-column", "NAME", "The data's target. Default: the last column."),
    _option("--features", "A,B,...", "The data's features, by name or number. Default: all but the target."),
    _option("--header", "true|false", "Whether the data's first row names the columns."),
    _option("--decimal", "MARK", "The data's decimal mark: . or ,"),
    _option("--from", "N", "The first n of a bound or a comparison."),
    _option("--to", "N", "The last n of a bound or a comparison."),
    _option("--at", "N", 'Only these n: 1000, or "10,100", or "2^k - 1".'),
    _option("--let", "NAME=VALUE", "A named number for the formulas.", list[str]),
    _option("--vary", "NAME=RANGE", "For all of p=0.5..0.9, or of p=0.5,0.9.", list[str]),
    _option("--versus", "KEY=VALUE", "A key of the second experiment, such as step=1/n.", list[str]),
    _option("--initial", "NAME=VALUE", "The rule's state at n = 1.", list[str]),
    _option("--rule", "TABLE", "A rule of your own: '{update = [\"x = x - step*g\"]}'."),
]
SEED = _option("--seed", "N", "Fixes the noise. Default: 0.", int)
ENGINE = [
    SEED,
    _option("--engine", "NAME", "auto (default), cpu, gpu, torch or exact."),
    _option("--threads", "N", "For the cpu engine. Default: every core.", int),
    _option("--scheduler", "ADDRESS", "Spread the paths over a Dask cluster."),
]
PRECISE = _option("--precise", None, "Take the paths that 'ratecheck compare' needs.", bool)
STRICTNESS = [
    _option("--alpha", "P", "The chance of refuting any true claim. Default: 0.001.", float),
    _option("--margin", "X", "Smaller errors in an exponent are not judged. Default: 0.05.", float),
    _option("--budget", "N", "Path-steps for each check. Default on cpu: 4.3e9.", float),
    PRECISE,
]
JSON = _option("--json", None, "Print the results as JSON.", bool)
FIGURES = [
    _option("--figures", "DIR", "Save each plot as a file of its own.", Path),
    _option("--format", "KIND", "Of those files: pdf (default), svg, png, or csv for the numbers."),
]
BASELINE = [
    _option(
        "--baseline", "FILE.json", "Compare with these results too, and exit with 1 if that fails.", Path
    ),
    _option("--entry", "ID", "The baseline's entry to compare with. Default: the check's own id."),
]
OUTPUT = [JSON, _option("--out", "FILE.json", "Save the results as JSON.", Path), *BASELINE, *FIGURES]
PARTIAL = _option(
    "--partial", None, "The results are of only some of the baseline's checks, on purpose.", bool
)
PAGE = _option("-o --page", "FILE.html", "The page to write.", Path)


def _command(name: str, text: str, examples: list[str], *parameters: inspect.Parameter) -> None:
    def command(**options: Any) -> None:
        raise typer.Exit(status_of(lambda: _dispatch(name, options)))

    function: Any = command
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, help=f"{text}\n\n\b\n" + "\n".join(f"ratecheck {name} {line}" for line in examples))(
        function
    )


def _dispatch(name: str, options: dict[str, Any]) -> int:
    from ratecheck.cli import commands
    from ratecheck.engines.cache import folder

    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(folder() / "hypothesis"))
    given = {key: value for key, value in options.items() if value is not None}
    return commands.COMMANDS[name](given)


_command(
    "check",
    "Give a verdict on each claim. With none, suggest one from the measured rate.",
    ['"E[gap] = O(1/n)" --loss "x^2/2" --step "0.3/n"', "my.claim.toml --seed 7"],
    _argument(
        "claims",
        "[CLAIM|FILE]...",
        "Claims, or claim files; flags override their keys.",
        list[str],
        optional=True,
    ),
    *(*KEYS, *ENGINE, *STRICTNESS, *OUTPUT),
)
_command(
    "run",
    "Measure the mean curve of a metric, with no verdict.",
    ['gap --loss "x^2/2" --step "0.3/n" --paths 10000 --steps 100000'],
    _argument("claims", "[METRIC|FILE]...", "Metrics, claims or claim files.", list[str], optional=True),
    _option("--paths", "P", "Default: 4096.", int, 4096),
    _option("--steps", "N", "The last n. Default: 4096.", int, 4096),
    *(*KEYS, *ENGINE, *OUTPUT),
)
_command(
    "sweep",
    "Map the measured and the claimed exponent over the one or two ranges in [vary].",
    ['"E[gap] = O(1/n)" --loss "x^2/2" --step "c/n" --vary c=0.1..1 --figures plots'],
    _argument(
        "claims",
        "[CLAIM|FILE]...",
        "Claims, or claim files; flags override their keys.",
        list[str],
        optional=True,
    ),
    _option("--points", "N", "On each range. Default: 20.", int),
    *(*KEYS, *ENGINE, *STRICTNESS, *OUTPUT),
)
_command(
    "theorems",
    "Check the catalogue of published statements. Exit status 0 means that all came out as expected.",
    ["--list", "jin-3.2 --form printed"],
    _argument("ids", "[ID]...", "Default: all.", list[str], optional=True),
    _option("--list", None, "Name the statements, and check nothing.", bool),
    _option("--form", "FORM", "printed, corrected, tight or false_variant."),
    *(*ENGINE, *STRICTNESS, *OUTPUT),
)
_command(
    "audit",
    "Compare a torch optimiser with another implementation, or with a rule. Exit status 1 means a departure.",
    [
        "my.py:fast --like my.py:plain",
        "my.py:make --rule none",
        'my.py:make --rule "torch_sgd(momentum=0.9)" --step "lr/sqrt(n)"',
    ],
    _argument(
        "factory", "FILE.py:FACTORY", "FACTORY(params, lr) gives an optimiser, or one and its scheduler."
    ),
    _option("--like", "FILE.py:FACTORY", "Another implementation, as the reference."),
    _option("--rule", "RULE", "A built-in rule, a file with a [rule], or none. Default: identify it."),
    _option("--step", "FORMULA", "In lr and n. Default: lr, or what its scheduler sets."),
    _option("--steps", "N", "The longest run, for a schedule that ends. Default: up to 4096.", int),
    _option("--shape", "64x32", "Of a tensor, in place of the usual ones. Repeat it for more.", list[str]),
    _option("--skip", "NAME", "Leave out the situations with these words in their names.", list[str]),
    _option("--float32-scalars", None, "Accept coefficients that are rounded to float32.", bool),
    *(SEED, PRECISE, *OUTPUT),
)
_command(
    "experiment",
    "Repeat one of the paper's experiments: boston, cifar10 or cifar100.",
    ["boston --figures plots", "cifar10 --data archives --checkpoints runs"],
    _argument("name", "NAME", "boston, cifar10 or cifar100."),
    _option("--seeds", "N", "Default: 20 for boston, 10 for CIFAR.", int),
    _option("--epochs", "N", "Default: 50. The paper has 1000.", int),
    _option("--scale", "X", "Of the steps. Default: 1, as printed, and for boston 0.01 beside it.", float),
    _option("--data", "DIR", "Where the CIFAR archive is. Default: download it to the cache.", Path),
    _option("--checkpoints", "DIR", "Where CIFAR runs are saved and resumed. Default: the cache.", Path),
    *(SEED, *OUTPUT),
)
_command(
    "report",
    "Turn saved results into one self-contained page, or into plots for a paper.",
    ["results.json -o report.html", "results.json --figures plots --format pdf"],
    _argument("results", "RESULTS.json", "From --out or from pytest --rate-report.", Path),
    _option("--baseline", "FILE.json", "Show old against new.", Path),
    PARTIAL,
    *(PAGE, *FIGURES),
)
_command(
    "compare",
    "Compare results with a baseline. Exit status 1 means a regression, or that one could have been missed.",
    ["baseline.json results.json -o report.html", "baseline.json results.json --update"],
    _argument("baseline", "BASELINE.json", "Earlier results.", Path),
    _argument("results", "RESULTS.json", "New results.", Path),
    _option("--update", None, "Accept the results that pass, and write them into the baseline.", bool),
    PARTIAL,
    *(PAGE, JSON),
)
