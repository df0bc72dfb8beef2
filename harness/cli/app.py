"""The commands and their options. The work is imported late, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="Does this convergence claim hold?\n\n"
    "Exit status: 0 supported, 1 refuted, 2 bad input, 3 inconclusive.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


Loss = Annotated[str | None, _option("--loss", "FORMULA", "The loss, in x or x1..xd.")]
Step = Annotated[str | None, _option("--step", "FORMULA", "The step size, in n (from 1).")]
Method = Annotated[str | None, _option("--method", "RULE", "sgd (default), msgd(0.9), shb(0.9), adam, ...")]
Noise = Annotated[str | None, _option("--noise", "LAW", "gaussian(1) (default), none, pareto(3, 1), ...")]
Start = Annotated[str | None, _option("--start", "X1,X2,...", "The iterate at n = 1. Default: ones.")]
Minimizer = Annotated[str | None, _option("--minimizer", "X1,X2,...", "What gap and dist_sq refer to.")]
Iterate = Annotated[str | None, _option("--iterate", "WHICH", "last (default) or average.")]
Domain = Annotated[str | None, _option("--domain", "SET", "box(lo, hi) or ball(radius).")]
From = Annotated[str | None, _option("--from", "N", "The first n that a bound speaks of.")]
To = Annotated[str | None, _option("--to", "N", "The last n that a bound speaks of.")]
Let = Annotated[list[str] | None, _option("--let", "NAME=VALUE", "A named number for the formulas.")]
Seed = Annotated[int, _option("--seed", "N", "Fixes the noise. Default: 0.")]
Engine = Annotated[str, _option("--engine", "NAME", "auto (default), cpu, gpu, torch or exact.")]
Threads = Annotated[int | None, _option("--threads", "N", "For the cpu engine. Default: every core.")]
Scheduler = Annotated[str | None, _option("--scheduler", "ADDRESS", "Spread the paths over a Dask cluster.")]
Alpha = Annotated[float, _option("--alpha", "P", "The chance of refuting any true claim. Default: 0.001.")]
Margin = Annotated[
    float, _option("--margin", "X", "Smaller errors in an exponent are not judged. Default: 0.05.")
]
Budget = Annotated[
    float | None, _option("--budget", "N", "Path-steps for each check. Default on cpu: 4.3e9.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Out = Annotated[Path | None, _option("--out", "FILE.json", "Save the results as JSON.")]


def _dispatch(command: str, options: dict[str, Any]) -> None:
    from harness.cli import commands

    raise typer.Exit(commands.dispatch(command, options))


@app.command()
def check(
    claims: Annotated[list[str], typer.Argument(metavar="CLAIM|FILE...", help="Claims, or claim files.")],
    loss: Loss = None,
    step: Step = None,
    method: Method = None,
    noise: Noise = None,
    start: Start = None,
    minimizer: Minimizer = None,
    iterate: Iterate = None,
    domain: Domain = None,
    from_: From = None,
    to: To = None,
    let: Let = None,
    seed: Seed = 0,
    engine: Engine = "auto",
    threads: Threads = None,
    scheduler: Scheduler = None,
    alpha: Alpha = 1e-3,
    margin: Margin = 0.05,
    budget: Budget = None,
    json: Json = False,
    out: Out = None,
) -> None:
    """Give a verdict on each claim. Flags override a file's keys.

    \b
    ratecheck check "E[gap] = O(1/n)" --loss "x^2/2" --step "0.3/n"
    ratecheck check my.claim.toml --seed 7
    """
    _dispatch("check", locals())


@app.command()
def run(
    claims: Annotated[
        list[str], typer.Argument(metavar="METRIC|FILE...", help="Metrics, claims or claim files.")
    ],
    paths: Annotated[int, _option("--paths", "P", "Default: 4096.")] = 4096,
    steps: Annotated[int, _option("--steps", "N", "The last n. Default: 4096.")] = 4096,
    loss: Loss = None,
    step: Step = None,
    method: Method = None,
    noise: Noise = None,
    start: Start = None,
    minimizer: Minimizer = None,
    iterate: Iterate = None,
    domain: Domain = None,
    let: Let = None,
    seed: Seed = 0,
    engine: Engine = "auto",
    threads: Threads = None,
    scheduler: Scheduler = None,
    json: Json = False,
    out: Out = None,
) -> None:
    """Measure the mean curve of a metric, with no verdict.

    \b
    ratecheck run gap --loss "x^2/2" --step "0.3/n" --paths 10000 --steps 100000
    """
    _dispatch("run", locals())


@app.command()
def theorems(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Default: all.")] = None,
    list_: Annotated[bool, typer.Option("--list", help="Name the statements, and check nothing.")] = False,
    form: Annotated[
        str | None, _option("--form", "FORM", "printed, corrected, tight or false_variant.")
    ] = None,
    seed: Seed = 0,
    engine: Engine = "auto",
    threads: Threads = None,
    scheduler: Scheduler = None,
    alpha: Alpha = 1e-3,
    margin: Margin = 0.05,
    budget: Budget = None,
    json: Json = False,
    out: Out = None,
) -> None:
    """Check the catalogue of published statements. Exit status 0 means that all came out as expected.

    \b
    ratecheck theorems
    ratecheck theorems jin-3.2 --form printed
    """
    _dispatch("theorems", locals())
