"""An optimiser against another implementation."""

import json
import runpy
from functools import partial
from pathlib import Path

import pytest
from typer.testing import CliRunner

torch = pytest.importorskip("torch")

from torch.optim import LBFGS, SGD, Adagrad, Adam  # noqa: E402

from ratecheck import audit  # noqa: E402
from ratecheck.cli.app import app  # noqa: E402

PAIRS = runpy.run_path(str(Path(__file__).with_name("optimizer_twins.py")))
FAULTS = runpy.run_path(str(Path(__file__).with_name("torch_faults.py")))
Small, slot = PAIRS["Small"], PAIRS["slot"]
FIRST = {
    "nested": "one tensor",
    "warm_up": "resumed, in float64",
    "half_rms": "zero gradients, in float16",
    "muon": "bfloat16",
    "sparse_maximize": "sparse gradients",
}


def having(result, verdict):
    return {one.name: one.reason for one in result.situations if one.verdict == verdict}


@pytest.mark.parametrize("name", FIRST)
def test_reported_faults_and_their_repairs(name, seed):
    faulty, repaired = PAIRS["TWINS"][name]
    assert next(iter(having(audit(faulty, like=repaired, steps=20, seed=seed), "refuted"))) == FIRST[name]
    assert audit(repaired, like=repaired, steps=20, seed=seed).verdict == "supported"


def own_muon(params, lr, factor=1):
    """Other operations than torch's, so that each of its bfloat16 roundings falls otherwise."""

    def move(p, g, state, group):
        m = slot(state, "m", p).mul_(0.95).add_(g, alpha=0.05)
        u = (0.05 * g + 0.95 * m).bfloat16()
        u = u.T if (tall := len(p) > len(p.T)) else u
        u = u / u.norm().clamp(min=1e-7)
        for _ in range(5):
            gram = u @ u.T
            u = 3.4445 * u + (2.0315 * gram @ gram - 4.775 * gram) @ u
        rate = group["lr"] * factor * max(1, len(p) / len(p.T)) ** 0.5
        p.mul_(1 - 0.1 * group["lr"]).sub_((u.T if tall else u).to(p.dtype), alpha=rate)

    return Small(params, lr, move)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "supported"), (1.1, "refuted")])
def test_the_tolerance_follows_the_dtype_that_the_reference_computes_in(factor, verdict, seed):
    others = ["closure", "gradients", "gradient", "group", "resumed", "float16", "long", "lr"]
    result = audit(partial(own_muon, factor=factor), like=torch.optim.Muon, steps=20, skip=others, seed=seed)
    assert result.verdict == verdict, result.reason
    assert verdict == "refuted" or "it was given only matrices" in result.reason


def lion(params, lr, lerp, narrow_beta=0.9):
    def move(p, g, state, group):
        g = g.to_dense()
        m, beta = slot(state, "m", p), narrow_beta if p.dtype is torch.bfloat16 else 0.9
        p -= group["lr"] * (m.lerp(g, 1 - beta) if lerp else beta * m + (1 - beta) * g).sign()
        m.lerp_(g, 0.01) if lerp else m.mul_(0.99).add_(0.01 * g)

    return Small(params, lr, move)


@pytest.mark.parametrize(("beta", "verdict"), [(0.9, "supported"), (0.5, "refuted")])
def test_signs_that_rounding_flips_neither_alarm_nor_hide_a_fault(beta, verdict, seed):
    result = audit(
        partial(lion, lerp=True, narrow_beta=beta), like=partial(lion, lerp=False), steps=20, seed=seed
    )
    assert result.verdict == verdict, result.reason


def test_a_reference_that_moves_as_far_as_its_update_withholds_the_verdict():
    def noisy(params, lr, sign):
        return Small(params, lr, lambda p, g, state, group: p.sub_(lr * (g + 9 * sign * torch.randn_like(g))))

    result = audit(partial(noisy, sign=1), like=partial(noisy, sign=-1), steps=20, shapes=["8x8"])
    assert result.verdict == "inconclusive"
    assert "the tolerance is as large as the update" in result.reason


def test_two_that_never_move_are_not_compared():
    still = partial(Small, move=lambda *_: None)
    assert audit(still, like=still, steps=20).reason.startswith("no update was compared")


def test_what_both_refuse_is_reported_and_what_one_does_departs():
    result = audit(partial(Adam, foreach=True), like=Adam, steps=20)
    assert result.verdict == "supported", result.reason
    assert '"sparse gradients"' in result.reason
    left = having(result, "inconclusive")
    assert left["sparse gradients"].startswith("both refuse: RuntimeError")
    assert left["zero gradients, in float16"] == "it is not finite from step 1, and neither is the reference"
    assert FAULTS["not_finite_in_float16"](partial(Adam, lr=0.1))

    fused = partial(Adagrad, fused=True)
    found = having(audit(fused, like=Adagrad, steps=20), "refuted")
    assert "the reference goes on" in found["sparse gradients"]
    assert ("transposed gradients" in found) == FAULTS["ignores_strides"](partial(fused, lr=0.1), view=False)


def test_an_optimiser_that_cannot_step_at_all_departs():
    result = audit(partial(Small, move=lambda *_: 1 / 0), like=SGD, steps=20)
    assert "step 1 raised ZeroDivisionError" in result.reason


class NoGradients(SGD):
    @torch.no_grad()
    def step(self, closure=None):
        loss = closure and closure()
        super().step()
        return loss


class NoLoss(SGD):
    def step(self, closure=None):
        super().step(closure)


@pytest.mark.parametrize("faulty", [NoGradients, NoLoss])
def test_a_closure_must_work_as_the_references_does(faulty):
    assert list(having(audit(faulty, like=SGD, steps=20), "refuted")) == ["a closure"]


def holding(value):
    return lambda params, lr: Small(
        params, lr, lambda p, g, state, group: p.sub_(group["lr"] * g), held=value
    )


def test_a_state_that_torch_save_refuses_departs_only_if_the_references_is_taken():
    # `weights_only` would refuse this class, and its module cannot be imported.
    saved, unsaved = holding(Small), holding(lambda: None)
    only_resumed = {"steps": 20, "skip": ["gradients", "gradient", "tensors", "lr", "group"]}
    assert "torch.save" not in audit(saved, like=holding(1), **only_resumed).reason
    assert "the reference's state gets through" in audit(unsaved, like=saved, **only_resumed).reason
    alike = audit(unsaved, like=unsaved, **only_resumed)
    assert alike.verdict == "supported"
    assert "its state was only copied, since torch.save or torch.load raised" in alike.reason


def test_iterations_within_a_step_are_bounded_except_in_the_long_run():
    others = ["gradients", "gradient", "tensors", "lr", "resumed", "float16", "bfloat16", "float32", "rate"]
    plain = partial(LBFGS, history_size=3)
    result = audit(plain, like=plain, skip=others)
    assert result.verdict == "supported"
    assert result.reason.endswith("16 steps; short runs ended each step after 3 gradients from the closure")
    assert list(having(audit(partial(plain, max_iter=19), like=plain, skip=others), "refuted")) == [
        "a long run"
    ]


def test_hidden_float32_scalars_are_accepted_on_request():
    def rounded(params, lr):
        return SGD(params, lr, momentum=torch.tensor(0.9).item())

    plain = partial(SGD, momentum=0.9)
    assert "--float32-scalars" in audit(rounded, like=plain, steps=20).reason
    assert audit(rounded, like=plain, steps=20, float32_scalars=True).verdict == "supported"


def test_the_command_with_own_shapes_its_replay_and_its_lines(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("my.py").write_text(
        "import torch\nplain = torch.optim.SGD\n"
        "def fast(params, lr):\n"
        "    large = torch.is_tensor(params[0]) and params[0].shape == (40, 3)\n"
        "    return plain(params, lr, weight_decay=0.1 * large)\n"
    )
    words = [
        "audit",
        "my.py:fast",
        "--like",
        "my.py:plain",
        "--steps",
        "20",
        "--shape",
        "40x3",
        "--skip",
        "lr = 1",
    ]
    done = CliRunner().invoke(app, [*words, "--json"])
    (result,) = json.loads(done.stdout)["results"]
    assert done.exit_code == 1
    assert result["replay"] == f"ratecheck {' '.join(words[:-1])} 'lr = 1' --seed 0"
    assert [one["name"] for one in result["situations"] if one["reason"] == "it was skipped"] == ["lr = 1"]
    exec((first := result["situations"][0])["code"])
    ours, theirs = map(float, capsys.readouterr().out.split())
    assert first["reason"].endswith(f"is {ours:.6g}, and the reference has {theirs:.6g}")


def test_sparse_gradients_may_be_resized_in_place():
    fast, plain = (partial(SGD, momentum=0.9, nesterov=True, foreach=foreach) for foreach in (True, False))
    expected = ["a gradient used for two steps"] * FAULTS["changes_the_gradient"](partial(fast, lr=0.1))
    assert list(having(audit(fast, like=plain, steps=20), "refuted")) == expected
