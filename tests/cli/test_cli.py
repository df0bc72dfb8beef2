import importlib.metadata
import json
import os
import shlex
import signal
import subprocess
import sys
import time

import pytest
from typer.testing import CliRunner

from ratecheck.cli.app import app

CLAIM = """\
claim = "E[grad_sq] = O(n^-0.7)"
loss = "(x1 - 1)^2/2 + 2*(x2 + 3)^2"
start = [3, -1]
minimizer = [1, -3]
method = "msgd(0.9)"
step = "c/n^0.7"

[let]
c = 0.1
"""
SQUARE = ["--loss", "x^2/2", "--step", "0.3/n"]


def ratecheck(*args):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


def results(*args):
    document = json.loads(ratecheck(*args, "--json").stdout, parse_constant=pytest.fail)
    assert document["schema"] == 1
    return document["results"]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "my.claim.toml").write_text(CLAIM)
    return tmp_path / "my.claim.toml"


@pytest.mark.parametrize(
    ("claim", "extra", "status", "word"),
    [
        ("E[gap] = O(n^-0.6)", [], 0, "supported"),
        ("E[gap] = O(1/n)", [], 1, "refuted"),
        ("E[gap] = O(1/n)", ["--step", "100/sqrt(n)"], 3, "inconclusive"),
    ],
)
def test_exit_status(claim, extra, status, word):
    done = ratecheck("check", claim, *SQUARE, *extra)
    assert (done.exit_code, done.stdout.split()[0], done.stderr) == (status, word, "")


def test_a_verdict_shows_its_evidence_and_the_defaults():
    text = ratecheck("check", "E[gap] = O(1/n)", *SQUARE).stdout
    for part in (
        "exponent  -0.600 (",
        "range     n = ",
        "* E[gap]",
        "noise     gaussian(1)",
        "minimizer [0]",
        "replay",
    ):
        assert part in text
    assert "\x1b" not in text


def test_a_file_with_flags_over_it(file):
    (plain,), (changed,) = (
        results("check", file),
        results("check", file, "--let", "c=0.2", "--step", "c/n^0.5"),
    )
    assert (plain["id"], plain["verdict"], plain["engine"], plain["curve"]["mean"][0]) == (
        "my",
        "supported",
        "exact",
        pytest.approx(68),
    )
    assert (changed["verdict"], changed["exponent"]["estimate"]) == ("refuted", pytest.approx(-0.5, abs=0.01))
    assert changed["experiment"]["let"] == {"c": 0.2}


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").replace(" ", "\xa0").encode(),
    ],
)
def test_files_as_windows_saves_them(file, encode):
    clean = results("check", file)
    file.write_bytes(encode(CLAIM))
    assert results("check", file) == clean


@pytest.mark.parametrize(
    "args",
    [
        ["check", "FILE", "--engine", "cpu", "--seed", 7, "--start", "-1,2", "--margin", 0.1],
        [
            "check",
            "E[gap] <= b/n",
            "--loss",
            "(x1 + 1)^2 + x2^2",
            "--step",
            "1/n",
            "--start",
            "[-2, 3]",
            "--let",
            "b=2",
            "--from",
            9,
        ],
        ["check", "E[gap] = O(n^-0.85)", "--loss", "x^2/2 + sin(x)^2/4", "--step", "0.5/n^0.75"],
        ["check", *SQUARE, "--claim", "-1 + gap -> 0 a.s.", "--budget", 1e7],
        ["check", "FILE", "--step", "0.1/n^0.7"],
        ["run", "gap", *SQUARE, "--paths", 100, "--steps", 50],
        ["theorems", "jin-3.4", "--form", "tight", "--seed", 4],
    ],
)
def test_the_replay_command_repeats_the_result(file, args):
    (first,) = results(*[file if arg == "FILE" else arg for arg in args])
    assert results(*shlex.split(first["replay"])[1:]) == [first]


@pytest.mark.parametrize("flag", [["--margin", 0.05], ["--iterate", "last"]])
def test_a_flag_that_restores_a_default_over_a_file_is_replayed(tmp_path, monkeypatch, flag):
    monkeypatch.chdir(tmp_path)
    keys = 'claim = "E[gap] = O(1/n)"\nloss = "x^2/2"\nstep = "0.44/n"\nmargin = 0.2\niterate = "average"'
    (tmp_path / "-m.toml").write_text(keys)
    (first,) = results("check", "./-m.toml", *flag)
    assert results(*shlex.split(first["replay"])[1:]) == [first] != results("check", "./-m.toml")


def test_a_misspelt_name_is_refused_and_one_that_some_claim_uses_is_not(file):
    done = ratecheck("check", file, "--let", "C=0.2")
    assert (done.exit_code, "'C' is used by no formula; did you mean 'c'?" in done.stderr) == (2, True)
    both = results("check", "E[gap] <= b", "E[gap] = O(1)", *SQUARE, "--let", "b=1")
    assert [result["experiment"].get("let") for result in both] == [{"b": 1}, None]


def test_version():
    assert ratecheck("--version").stdout == f"ratecheck {importlib.metadata.version('ratecheck')}\n"


def test_a_result_over_data_shows_what_was_taken(tmp_path):
    (tmp_path / "d.csv").write_text("Id,u,v,kind\n1,1,5,cat\n2,2,3,dog\n3,1,4,dog\n4,-1,2,cat\n")
    args = ["run", "loss", "--loss", "logistic", "--data", tmp_path / "d.csv", "--step", 1, "--steps", 2]
    args += ["--features", "v,u", "--header", "true"]
    assert "4 rows; features: v, u; target: kind (cat is negative, dog is" in ratecheck(*args).stdout
    (first,) = results(*args)
    assert first["data"] == [{"rows": 4, "features": ["v", "u"], "target": "kind", "classes": ["cat", "dog"]}]
    assert results(*shlex.split(first["replay"])[1:]) == [first]


def test_a_result_holds_enough_to_write_its_claim_file(tmp_path):
    (first,) = results("theorems", "variance-lemma", "--form", "false_variant")
    (tmp_path / "again.toml").write_text(first["claim_file"])
    assert results("check", tmp_path / "again.toml")[0]["reason"] == first["reason"]
    assert (first["id"], first["form"], first["expected"]) == ("variance-lemma", "false_variant", "refuted")


def test_out_saves_what_json_prints_and_several_claims_share_a_status(file, tmp_path):
    done = ratecheck(
        "check",
        file,
        "E[gap] = O(n^-2)",
        *SQUARE[2:],
        "--loss",
        "x1^2 + x2^2",
        "--minimizer",
        0,
        "--json",
        "--out",
        tmp_path / "new/r.json",
    )
    assert done.exit_code == 1
    assert (tmp_path / "new/r.json").read_text() == done.stdout
    assert [result["id"] for result in json.loads(done.stdout)["results"]] == ["my", "claim"]


def test_run_measures_up_to_the_last_step(file):
    (result,) = results("run", file, "--paths", 33, "--steps", 1000, "--engine", "cpu")
    assert (result["verdict"], result["paths"], result["curve"]["n"][-1]) == (None, 33, 1000)


def test_theorems_lists_and_tabulates():
    assert {"jin-3.1", "defazio-gower"} < {
        line.split()[0] for line in ratecheck("theorems", "--list").stdout.splitlines()
    }
    done = ratecheck("theorems", "defazio-gower", "--form", "printed")
    assert done.exit_code == 0
    assert ["defazio-gower", "fails"] in [line.split()[:2] for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["check", "missing.toml"], "cannot read missing.toml"),
        (["check", "E[gap] = O(1/n)", "--step", "1/n"], "'loss' is missing"),
        (["check", "E[gap] = O(1/n)", *SQUARE, "--start", "a"], 'start "a": unknown name'),
        (["check", "E[gap] = O(1/n)", *SQUARE, "--let", "c"], "NAME=VALUE"),
        (["check", "E[gap] = O(1/n)", *SQUARE, "--engine", "cuda"], "unknown engine"),
        (["check", "E[gap] = O(1/n)", *SQUARE, "--seed", "-1"], "seed must be"),
        (["check", "E[gap] = O(1/n)", *SQUARE, "--out", "."], "cannot write"),
        (["check", "gap -> 0 a.s.", *SQUARE, "--engine", "exact"], "about paths"),
        (["check", "E[gap] = O([red]1)", *SQUARE], "[red]"),
        (["run", "Q[gap, 0.9]", *SQUARE, "--paths", 10**9], "do not fit in memory"),
        (["run", "gap", *SQUARE, "--steps", 0], "steps from 1"),
        (["theorems", "jin-9"], "unknown statement"),
        (["theorems", "--list", "--seed", 0], "--seed has no effect"),
        (["check", "E[gap] = O(1/n)", *SQUARE, "--format", "png"], "only with --figures"),
        (["check", "E[gap] = O(1/n)", *SQUARE, "--claim", "E[gap] = O(1)"], "--claim replaces"),
        (["check", "E[gap] = O(1/n)", *SQUARE, "--engine", "exact", "--threads", 1], "threads has"),
        (["run", "E[gap] <= 1", *SQUARE, "--to", 9], "--to has no effect"),
        (["sweep", "gap", "--loss", "x^2", "--step", "c", "--vary", "c=0.1,0.2", "--points", 5], "--points"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(args, cause):
    done = ratecheck(*args)
    assert (done.exit_code, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"loss = x^2", "formulas go in quotes"),
        (CLAIM.encode("utf-16"), "save it as UTF-8"),
        (b"steps = 1", "did you mean 'step'"),
        (b"optimizer = 'adam'", "did you mean 'method'"),
        (b"seed = 1", "the flag --seed"),
        (CLAIM.encode() + b"budget = 1e7", "'budget' is under [let]"),
        (b"", "'loss' is missing"),
    ],
)
def test_bad_files_are_named_before_anything_runs(file, tmp_path, content, cause):
    (tmp_path / "bad.toml").write_bytes(content)
    done = ratecheck("check", file, tmp_path / "bad.toml")
    assert (done.exit_code, done.stdout) == (2, "")
    assert "bad.toml" in done.stderr
    assert cause in done.stderr


def test_help_imports_no_numerical_library():
    printed = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ratecheck", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "theorems" in printed.stdout
    assert "numpy" not in printed.stderr


def interrupt(words, once, **options):
    """Run Python with these words, and press Ctrl-C once this file exists."""
    with subprocess.Popen(
        [sys.executable, *words],
        cwd=once.parent,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    ) as process:
        try:
            while not once.exists() and process.poll() is None:
                time.sleep(0.05)
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1].splitlines()[-1:] == ["ratecheck: interrupted"]
        finally:
            process.kill()
    assert process.returncode == 130


@pytest.mark.parametrize("engine", ["cpu", "torch", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_an_interrupt_ends_an_endless_run_and_keeps_what_was_finished(tmp_path, engine):
    if engine == "torch":
        pytest.importorskip("torch")
    for name, last in (("short", 2), ("endless", 2**29)):
        (tmp_path / f"{name}.toml").write_text(
            f'claim = "E[gap] <= 9"\nloss = "x^2"\nstep = 0.1\nto = {last}'
        )
    command = f"-m ratecheck check short.toml endless.toml --budget 1e15 --out r.json --engine {engine}"
    interrupt(command.split(), tmp_path / "r.json")
    assert [result["id"] for result in json.loads((tmp_path / "r.json").read_text())["results"]] == ["short"]


@pytest.mark.parametrize("engine", ["cpu", "gpu"])
def test_an_interrupt_does_not_wait_for_the_compiler(tmp_path, engine):
    if engine == "gpu":
        pytest.importorskip("triton")
    code = f"""
import pathlib, threading
from ratecheck import cli
from ratecheck.engines.{engine} import launch as engine
engine._compiled = lambda *_: pathlib.Path("compiling").touch() or threading.Event().wait()
cli.main()
"""
    words = ["-c", code, *f"run gap --loss x^2 --step 0.1 --engine {engine}".split()]
    interrupt(words, tmp_path / "compiling", env={**os.environ, "TRITON_INTERPRET": "1"})


def test_every_key_has_a_flag_that_replays(tmp_path):
    (tmp_path / "d.csv").write_text("y;u\n1;2\n3;-1\n")
    (first,) = results(
        *("check", "Q[gap, 0.9] < versus", "--loss", "least_squares", "--data", tmp_path / "d.csv"),
        *("--target-column", "y", "--step", "c*(1 - n/T)", "--vary", "c=0.1,0.2", "--versus", "step=c"),
        *("--rule", '{state = {v = 0}, update = ["v = v/4 + g", "x = x - step*v"]}', "--initial", "v=1"),
        *("--at", "50,100", "--noise", "reshuffle", "--dimension", "1", "--start", "-index"),
    )
    assert (first["verdict"], first["instances"], first["variable"]) == ("supported", 2, "T")
    assert results(*shlex.split(first["replay"])[1:]) == [first]


def test_with_no_claim_it_says_what_theory_covers():
    done = ratecheck("check", "--loss", "x^2/2", "--step", "n^-0.3")
    assert done.exit_code == 0
    assert '"E[gap] = Theta(n^-0.3)"' in done.stdout
    assert 'it fails "Assumption 3.2: Σε^(2+η) < ∞ for some η < ½"' in done.stdout
    assert "jin-3.2 (corrected)" in ratecheck("check", *SQUARE).stdout


def test_sweep_report_and_compare(file, tmp_path):
    old, new, page = (tmp_path / name for name in ("old.json", "new.json", "page.html"))
    swept = ratecheck("sweep", file, "--vary", "c=0.1..0.2", "--points", 2, "--figures", tmp_path)
    assert (swept.exit_code, (tmp_path / "my-exponent.pdf").exists()) == (0, True)
    ratecheck("check", file, "--out", old)
    ratecheck("check", file, "--let", "c=0.2", "--out", new)
    worse = ratecheck("compare", old, new, "-o", page)
    assert (worse.exit_code, "let.c: 0.1 → 0.2" in worse.stdout) == (1, True)
    assert "regression" in page.read_text("utf-8")
    assert [ratecheck("compare", old, new, *more).exit_code for more in (["--update"], [])] == [0, 0]
    assert [ratecheck("report", new, "-o", target).exit_code for target in (page, new)] == [0, 2]


@pytest.mark.parametrize("command", [command.name for command in app.registered_commands])
def test_help_has_an_example(command):
    assert f"\n  ratecheck {command} " in ratecheck(command, "--help").stdout
