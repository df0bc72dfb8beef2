"""No pass without a comparison, and no alarm at a convention."""

import runpy
from functools import partial
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch.optim import SGD, Adam, lr_scheduler  # noqa: E402

from ratecheck import audit  # noqa: E402

Small = runpy.run_path(str(Path(__file__).with_name("optimizer_twins.py")))["Small"]
SHORT = {"steps": 20, "skip": ["the rate and the constant"]}


def moving(direction):
    return partial(Small, move=lambda p, g, state, group: p.sub_(group["lr"] * direction(g, state["calls"])))


def scheduled(scheduler, kind=SGD):
    return lambda params, lr: ((optimizer := kind(params, lr)), scheduler(optimizer))


@pytest.mark.parametrize(
    ("factory", "told"),
    [
        (moving(lambda g, n: -g), "goes uphill"),
        (moving(lambda g, n: g * (torch.nan if g.ndim == 2 else 1)), "is nan"),
        (scheduled(lambda o: lr_scheduler.LambdaLR(o, lambda k: 1 - k / 16)), "at step 18 the rate is -"),
    ],
)
def test_uphill_and_nan_depart_with_no_rule_given(factory, told):
    result = audit(factory, **SHORT)
    assert result.verdict == "refuted"
    assert told in result.reason


@pytest.mark.parametrize(
    "rule",
    [
        {"update": ["x = x - step*g*where(mod(n, 3) == 0, 2, 1)"]},
        {"update": ["k = k + 1", "x = x - step*g*where(mod(k, 3) == 0, 2, 1)"], "state": {"k": "0"}},
    ],
)
@pytest.mark.parametrize(("factor", "verdict"), [(2, "supported"), (2.2, "refuted")])
def test_counting_steps_does_not_widen_the_tolerance(rule, factor, verdict):
    assert audit(moving(lambda g, n: g * (1 if n % 3 else factor)), rule, **SHORT).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1, "supported"), (1.001, "refuted")])
def test_each_element_of_a_large_tensor_is_compared(factor, verdict, seed):
    class Last(Adam):
        def step(self):
            if (grad := self.param_groups[0]["params"][0].grad).dtype is torch.float32:
                grad[-1] *= factor ** len(self.state)
            super().step()

    others = ["gradients", "gradient", "lr", "group", "resumed", "float16", "bfloat16", "long", "rate"]
    result = audit(Last, "adam", steps=20, shapes=[(3000,)], skip=others, seed=seed)
    assert result.verdict == verdict, result.reason
    assert verdict == "supported" or "at step 2, element 2999 of tensor 0" in result.reason


def test_a_tolerance_as_large_as_the_update_withholds_the_verdict():
    result = audit(
        moving(lambda g, n: 1.1 * g), {"update": ["x = x - step*((g + 1e15*g) - 1e15*g)"]}, **SHORT
    )
    assert result.verdict == "inconclusive"
    assert "the tolerance is as large as the update" in result.reason


def test_a_rule_that_fits_only_vectors_is_not_held_against_matrices():
    hybrid = moving(lambda g, n: g.sign() if g.ndim == 2 and min(g.shape) >= 8 else g)
    result = audit(hybrid, **SHORT)
    assert result.verdict == "inconclusive"
    assert result.reason.startswith("it follows sgd on small vectors, but not on the shape 8×12")
    assert audit(hybrid, "sgd", **SHORT).verdict == "refuted"


def test_the_verdict_says_that_the_schedule_went_unchecked():
    factory = scheduled(lambda o: lr_scheduler.ExponentialLR(o, 0.9))
    assert '"the schedule"' in audit(factory, "sgd", **SHORT).reason.partition("not compared")[2]
    assert "the schedule" not in audit(factory, "sgd", "lr*0.9^(n - 1)", **SHORT).reason


class OneRate(SGD):
    def step(self, closure=None):
        if len({group["lr"] for group in self.param_groups}) > 1:
            raise RuntimeError("the groups must share their rate")
        if not isinstance(self.param_groups[0]["lr"], float):
            raise TypeError("the rate must be a float")
        return super().step(closure)


def test_a_refusal_on_purpose_is_reported_and_resuming_is_still_checked():
    result = audit(OneRate, "sgd", **SHORT)
    found = {one.name: one for one in result.situations}
    assert result.verdict == found["resumed, in float64"].verdict == "supported", result.reason
    assert "must share their rate" in found["groups with different rates"].reason


def test_a_float32_rate_is_accepted_and_named():
    result = audit(lambda params, lr: Adam(params, torch.tensor(lr)), "adam", "lr", **SHORT)
    assert (result.verdict, result.reason.rpartition("; ")[2]) == (
        "supported",
        "float32 scalars were accepted",
    )


def test_a_cycled_momentum_follows_the_schedulers_count_where_gradients_are_missing():
    def cycle(optimizer):
        rates = [group["lr"] for group in optimizer.param_groups]
        return lr_scheduler.OneCycleLR(optimizer, rates, 22, pct_start=0.5, anneal_strategy="linear")

    beta = "where(n <= 11, 0.95 - 0.01*(n - 1), min(0.95, 0.85 + 0.1*(n - 11)/11))"
    for kind, rule in ((partial(SGD, momentum=0.9), f"torch_sgd({beta})"), (Adam, f"adam({beta})")):
        result = audit(scheduled(cycle, kind), rule, **SHORT)
        found = {one.name: one.verdict for one in result.situations}
        assert result.verdict == found["missing gradients"] == "supported", result.reason


class ByEpoch:
    def __init__(self, optimizer):
        self.optimizer, self.rates = optimizer, [group["lr"] for group in optimizer.param_groups]

    def step(self, epoch):
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate / (epoch + 1)

    def state_dict(self):
        return {}

    def load_state_dict(self, saved):
        pass


def test_a_scheduler_gets_the_epoch_or_a_metric():
    assert audit(scheduled(ByEpoch), "sgd", "lr/n", **SHORT).verdict == "supported"
    plateau = scheduled(partial(lr_scheduler.ReduceLROnPlateau, patience=2))
    assert audit(plateau, "sgd", **SHORT).verdict == "supported"
    assert "the scheduler set the rate 0.007" in audit(plateau, "sgd", "lr", **SHORT).reason


def test_a_schedule_that_ends_ends_the_run():
    def cycle(optimizer):
        return lr_scheduler.OneCycleLR(optimizer, 0.1, 30, cycle_momentum=False)

    result = audit(scheduled(cycle), "sgd", steps=50)
    assert (result.verdict, result.reason.rpartition("; ")[2]) == (
        "supported",
        "the longest run had 30 steps",
    )


def test_the_lines_reproduce_a_group_with_options_that_the_rule_lacks(capsys):
    def factory(params, lr):
        return SGD(params, lr, weight_decay=0.1)

    result = audit(factory, {"update": ["x = x - step*(g + where(n > 3, 0.2, 0.1)*x)"]}, **SHORT)
    found = next(one for one in result.situations if one.name == "a group with options of its own")
    exec(found.code, {"factory": factory})
    assert "own_options=()" in found.code
    assert f"is {float(capsys.readouterr().out):.6g}," in found.reason
