"""What users wait for: each feature through the command, Python and pytest, with a cold and a warm cache.

python benchmarks/interfaces.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

LOSS, STEP, CLAIM = "x^2/2 + log(1 + x^2)", "0.4/n^0.6", "E[gap] = O(n^-0.6)"
FILE = f'claim = "{CLAIM}"\nloss = "{LOSS}"\nstep = "{STEP}"\n'
WARM = f"""
import time
from ratecheck import Experiment, check
for seed in (0, 1):
    began = time.perf_counter()
    check("{CLAIM}", Experiment(loss="{LOSS}", step="{STEP}"), seed=seed)
print(time.perf_counter() - began)
"""
RATECHECK, PYTEST = [sys.executable, "-m", "ratecheck"], [sys.executable, "-m", "pytest", "-q"]


def timed(*command: object) -> tuple[float, float]:
    """Seconds, and the peak memory in MB."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1, 3), command
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def row(name: str, *commands: list) -> None:
    found = [timed(*command) for command in commands]
    print(
        f"| {name} | {', '.join(f'{s:.2f}' for s, _ in found)} | {', '.join(f'{m:.0f}' for _, m in found)} |",
        flush=True,
    )


def main() -> None:
    Path("test_other.py").write_text("def test(): pass")
    Path("own.py").write_text("import torch\nmake = torch.optim.AdamW")
    for folder, count in (("ten", 10), ("hundred", 100)):
        Path(folder).mkdir()
        for i in range(count):
            Path(folder, f"{i}.claim.toml").write_text(FILE.replace("0.4/", f"{0.4 + i / 1000}/"))
    random = np.random.default_rng(0)
    for rows in (1000, 10_000):
        np.savetxt(f"{rows}.csv", table := random.normal(size=(rows, 9)), delimiter=",")
    np.savetxt("2.csv", np.c_[table[:, :-1], table[:, 0] + 2 * table[:, -1] > 0], delimiter=",")  # classes
    one, few, many = "ten/0.claim.toml", *(sorted(Path(folder).iterdir()) for folder in ("ten", "hundred"))
    check, search = (
        [*RATECHECK, "check"],
        ["E[gap] = O(1/n)", "--loss", "x^2/2", "--step", "c/(n+1)", "--vary"],
    )
    ranges = [
        "E[gap] = O(n^-p)",
        "--step",
        "0.1/n^p",
        "--method",
        "msgd(m)",
        "--vary",
        "p=0.3..1",
        "--vary",
        "m=0..0.95",
    ]
    data = [*check, "E[gap] = O(1/n)", "--loss", "least_squares", "--step", "2/(n + 20)", "--data"]
    print("| | Seconds | MB |\n| --- | ---: | ---: |")
    row("`--help`", [*RATECHECK, "--help"])
    extra = [
        min(timed(*PYTEST, "test_other.py", *more)[0] for _ in range(9))
        for more in ([], ["-p", "no:ratecheck"])
    ]
    print(f"| What the plugin adds to an unrelated run | {extra[0] - extra[1]:.2f} | |")
    row("A one-dimensional check: first, again", [*check, one], [*check, one])
    warm = float(subprocess.check_output([sys.executable, "-c", WARM]))
    print(f"| The same from Python, once warm | {warm:.2f} | |")
    row("The same under pytest", [*PYTEST, one])
    row("10 and 100 claims", [*check, *few, "--out", "10.json"], [*check, *many, "--out", "100.json"])
    row(
        "The same under pytest, with a report",
        *([*PYTEST, f, "--rate-report", "out"] for f in ("ten", "hundred")),
    )
    row(
        "`report` of 10 and 100 results",
        *([*RATECHECK, "report", f"{n}.json", "-o", "r.html"] for n in (10, 100)),
    )
    row("`compare` of the same", *([*RATECHECK, "compare", f"{n}.json", f"{n}.json"] for n in (10, 100)))
    row("`run` of 10^5 and 10^6 paths", *([*RATECHECK, "run", one, "--paths", n] for n in (10**5, 10**6)))
    row("Least squares over 1,000 and 10,000 rows of 8 features", [*data, "1000.csv"], [*data, "10000.csv"])
    row("The larger one, reshuffled in batches of 32", [*data, "10000.csv", "--noise", "reshuffle(32)"])
    logistic = [*check, "E[gap] = O(n^-0.5)", "--loss", "logistic", "--step", "n^-0.5", "--data", "2.csv"]
    row(
        "Logistic regression over 10,000 rows: batches of 1 and 32",
        logistic,
        [*logistic, "--noise", "minibatch(32)"],
    )
    wide = [
        *check,
        "E[grad_sq] = O(n^-0.5)",
        "--loss",
        "sum(x^2 + sin(x)^2)",
        "--step",
        "0.2/sqrt(n)",
        "--dimension",
    ]
    row("A check in 100 and 1,000 dimensions", [*wide, 100], [*wide, 1000])
    row("A search: refuted, supported", [*check, *search, "c=0.2..1.5"], [*check, *search, "c=0.7..1.5"])
    row(
        "A 20 × 20 sweep: exact, simulated",
        *([*RATECHECK, "sweep", *ranges, "--loss", f] for f in ("x^2/2", LOSS)),
    )
    row("An audit of AdamW", [*RATECHECK, "audit", "own.py:make"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["RATECHECK_CACHE"] = str(Path(scratch, "cache"))
        main()
