import itertools
import json
import runpy
from functools import partial
from pathlib import Path

import pytest
from typer.testing import CliRunner

torch = pytest.importorskip("torch")

from torch.optim import SGD, Adagrad, Adam, AdamW, RMSprop  # noqa: E402
from torch.optim import lr_scheduler as schedulers  # noqa: E402

from ratecheck import InputError, audit  # noqa: E402
from ratecheck.cli.app import app  # noqa: E402

FILE = Path(__file__).with_name("optimizer_bugs.py")
BUGS = runpy.run_path(str(FILE))
FAULTS = runpy.run_path(str(FILE.with_name("torch_faults.py")))
FOUND = {
    "dampened_first_step": "at step 1, ",
    "momentum_forgotten": "this is sgd with the step 0.1*(lr)",
    "lr_inside_buffer": "this is msgd(0.9): the rate is inside the buffer",
    "decay_once_per_dtype": "mixed dtypes",
    "schedule_stepped_twice": "stepped twice",
    "groups_share_first_lr": "groups with different rates",
    "schedule_restarts_on_resume": "resumed after step 4",
    "eps_before_bias_correction": "eps is added before the bias correction",
    "counter_in_bf16": "at step 257",
}
SHORT = 300  # steps, which leaves out only the long run behind the rate's claim


def departures(result):
    return [situation.name for situation in result.situations if situation.verdict == "refuted"]


@pytest.mark.parametrize("name", [*BUGS["MUTANTS"], *BUGS["CORRECT"]])
def test_reported_bugs_and_their_controls(name, seed):
    claimed = {**BUGS["MUTANTS"], **BUGS["CORRECT"]}[name]
    result = audit(BUGS[name], claimed["rule"], claimed["step"], seed=seed, steps=SHORT)
    assert result.verdict == ("refuted" if name in FOUND else "supported"), result.reason
    assert FOUND.get(name, "") in result.reason


@pytest.mark.parametrize("probe", [29, 33, 6553])
def test_scaled_sgd_is_not_named_as_an_adaptive_rule(probe):
    """On these probes a fit such as rmsprop(1, 10), whose second moment stays at 0, matches too."""
    claimed = BUGS["MUTANTS"]["momentum_forgotten"]
    result = audit(BUGS["momentum_forgotten"], claimed["rule"], claimed["step"], seed=probe, steps=30)
    assert FOUND["momentum_forgotten"] in result.reason


OPTIMISERS = {
    "torch_sgd(0.9, 0.1, weight_decay=0.01)": (
        SGD,
        {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.01},
    ),
    "adam(weight_decay=0.01)": (Adam, {"weight_decay": 0.01}),
    "adamw": (AdamW, {}),
    "adagrad": (Adagrad, {}),
    "rmsprop(momentum=0.9, centered=true)": (RMSprop, {"momentum": 0.9, "centered": True}),
}
SCHEDULES = {
    "lr/sqrt(n)": lambda o: schedulers.LambdaLR(o, lambda k: (k + 1) ** -0.5),
    "lr*0.5^floor((n - 1)/10)": lambda o: schedulers.StepLR(o, 10, 0.5),
    "lr*(1 + cos(pi*(n - 1)/100))/2": lambda o: schedulers.CosineAnnealingLR(o, 100),
    "lr*where(n <= 10, 0.01 + 0.09*n, 0.999^(n - 11))": lambda o: schedulers.SequentialLR(
        o, [schedulers.LinearLR(o, 0.1, 1, 10), schedulers.ExponentialLR(o, 0.999)], [10]
    ),
}
FORMS = [
    (rule, form)
    for rule in OPTIMISERS
    for form in ("single", "foreach", "fused")
    if form != "fused" or "rms" not in rule
]


def faults_of_fused_sgd():
    """Shown with torch alone. In 2.13 on a CPU it has both."""
    make = partial(SGD, lr=0.5, momentum=0.9, fused=True)
    late = {"a first gradient that comes late", "resumed, before a first gradient"}
    narrow = {
        "bfloat16",
        "float16",
        "mixed dtypes",
        "zero gradients, in bfloat16",
        "zero gradients, in float16",
    }
    return (late if FAULTS["raises_on_a_late_gradient"](make) else set()) | (
        narrow if FAULTS["skips_16_bit_elements"](make) else set()
    )


@pytest.mark.parametrize(("kind", "step"), list(zip(FORMS, itertools.cycle(SCHEDULES))), ids=str)
def test_torch_optim(kind, step, seed):
    (rule, form), (optimiser, options) = kind, OPTIMISERS[kind[0]]

    def factory(params, lr):
        made = optimiser(params, lr, **options, **({"foreach": False} if form == "single" else {form: True}))
        return made, SCHEDULES[step](made)

    result = audit(factory, rule, step, seed=seed, steps=SHORT)
    assert set(departures(result)) == (
        faults_of_fused_sgd() if (optimiser, form) == (SGD, "fused") else set()
    ), result.reason


@pytest.mark.parametrize(
    ("factory", "method"),
    [
        (BUGS["_HeavyBall"], "shb(0.9)"),
        (lambda p, lr: AdamW(p, lr, (0.8, 0.95), 1e-6, 0.1), "adamw(0.8, 0.95, 1e-6, weight_decay=0.1)"),
        (torch.optim.Adadelta, None),
    ],
)
def test_with_no_rule_it_is_identified(factory, method):
    result = audit(factory, steps=50)
    assert (result.verdict, result.experiment.get("method")) == (
        "supported" if method else "inconclusive",
        method,
    )


class Clipped(SGD):
    def step(self):
        torch.nn.utils.clip_grad_norm_([p for group in self.param_groups for p in group["params"]], 1)
        super().step()


@pytest.mark.parametrize(("norm", "verdict"), [(1, "supported"), (2, "refuted")])
def test_an_own_rule_that_couples_the_elements(norm, verdict):
    result = audit(Clipped, {"update": [f"x = x - step*g*min(1, {norm}/(norm(g) + 1e-6))"]}, steps=200)
    assert result.verdict == verdict, result.reason
    assert "each path had its own" in result.situations[-1].reason


class SharedBetas(Adam):
    def step(self):
        for group in self.param_groups:
            group["betas"] = self.defaults["betas"]
        super().step()


def test_a_groups_own_options_count_only_where_the_rule_has_them():
    assert departures(audit(SharedBetas, "adam", steps=50)) == ["a group with options of its own"]
    own = {"update": ["x = x - step*(g + 0.1*x)"]}
    assert audit(lambda params, lr: SGD(params, lr, weight_decay=0.1), own, steps=50).verdict == "supported"


class Fussy(SGD):
    def step(self):
        if any(p.grad is None for p in self.param_groups[0]["params"]):
            raise ValueError("no gradient")
        print("stepping")
        super().step()


def test_raising_in_one_situation_leaves_the_others(capsys):
    result = audit(Fussy, "sgd", steps=50)
    assert all("gradient" in name for name in departures(result))
    assert "raised ValueError: no gradient" in result.reason
    assert capsys.readouterr().out == ""


def test_the_printed_lines_reproduce_a_departure(capsys):
    result = audit(f"{FILE}:lr_inside_buffer", "torch_sgd(0.9)", "lr/sqrt(n)", steps=50)
    exec(result.situations[0].code)
    assert f"is {float(capsys.readouterr().out):.6g}," in result.situations[0].reason


def test_the_command_judges_the_rate_with_the_optimiser_in_the_loop():
    done = CliRunner().invoke(
        app, ["audit", f"{FILE}:correct_lambda_lr", "--rule", "sgd", "--step", "lr/sqrt(n)", "--json"]
    )
    (result,) = json.loads(done.stdout)["results"]
    assert (done.exit_code, result["claim"]) == (0, "E[gap] = Theta(1/sqrt(n))")
    assert result["exponent"]["low"] < -0.5 < result["exponent"]["high"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("nowhere.py:make",), "no file"),
        ((3,), "a factory is a function"),
        ((SGD, "none", "lr"), "no effect with the rule none"),
        ((f"{FILE}:corect_sgd",), "did you mean 'correct_sgd'"),
        ((lambda params, lr: None,), "must return an optimiser"),
        ((SGD, "sdg"), "did you mean 'sgd'"),
        ((SGD, "sgd", "-lr"), "must be 0 or more"),
        ((SGD, "sgd", "lr/T"), "horizon T"),
    ],
)
def test_bad_input(args, cause):
    with pytest.raises(InputError, match=cause):
        audit(*args)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"like": SGD, "rule": "sgd"}, "like replaces the rule"),
        ({"like": "nowhere.py:make"}, "no file"),
        ({"like": lambda params, lr: 1 / 0}, "gives no optimiser that steps: ZeroDivisionError"),
        ({"skip": ["flaot16"]}, "did you mean 'float16'"),
        ({"skip": [16]}, "names of situations"),
        ({"shapes": (64, 32)}, r"shapes=\[\(64, 32\)\]"),
        ({"shapes": ["8x0"]}, "sizes from 1"),
        ({"shapes": ["4096x4096"]}, "16,777,216 elements"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        audit(SGD, steps=20, **options)
