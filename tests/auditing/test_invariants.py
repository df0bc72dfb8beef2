"""What must hold for any optimiser."""

import runpy
from functools import partial
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch.optim import SGD, lr_scheduler  # noqa: E402

from ratecheck import audit  # noqa: E402

PAIRS = runpy.run_path(str(Path(__file__).with_name("optimizer_twins.py")))
FAULTS = runpy.run_path(str(Path(__file__).with_name("torch_faults.py")))
Small = PAIRS["Small"]


def departures(result):
    return {one.name: one.reason for one in result.situations if one.verdict == "refuted"}


def keeps_the_gradient(p, g, state, group):
    p -= group["lr"] * (2 * g - state.get("last", g))
    state["last"] = g


def walks_the_memory(p, g, state, group):
    p.as_strided((p.numel(),), (1,)).sub_(group["lr"] * g.to_dense().flatten())


def takes_each_row_once(p, g, state, group):
    if g.is_sparse:
        p[g._indices()[0]] -= group["lr"] * g._values()
    else:
        p -= group["lr"] * g


def batched_forgets_maximize(p, g, state, group):
    p -= group["lr"] * (-g if group["maximize"] and not group["foreach"] else g)


def batched_has_a_stale_rate(p, g, state, group):
    p -= (0.07 if group["foreach"] else group["lr"]) * g


def keeps_a_wide_state(p, g, state, group):
    wide = torch.promote_types(p.dtype, torch.float32)
    p -= group["lr"] * state.setdefault("m", torch.zeros_like(p, dtype=wide)).lerp_(g.to(wide), 0.1)


def divides_by_the_norm(p, g, state, group):
    p -= group["lr"] * g / g.norm()


@pytest.mark.parametrize(
    ("move", "options", "first"),
    [
        (lambda p, g, state, group: p.add_(group["lr"] * g), {}, "it goes downhill"),
        (keeps_the_gradient, {}, "gradients written in place"),
        (walks_the_memory, {}, "transposed matrices"),
        (takes_each_row_once, {}, "sparse gradients"),
        (batched_has_a_stale_rate, {"foreach": False}, "foreach, groups with different rates"),
        (
            batched_forgets_maximize,
            {"foreach": False, "maximize": False},
            "maximize and foreach, groups with different rates",
        ),
        (keeps_a_wide_state, {}, "resumed, in bfloat16"),
        (divides_by_the_norm, {}, "gradients that shrink, or are 0"),
    ],
)
def test_each_invariant_catches_its_fault(move, options, first, seed):
    result = audit(partial(Small, move=move, **options), "none", steps=20, seed=seed)
    assert next(iter(departures(result)), None) == first, result.reason


@pytest.mark.parametrize(
    ("kind", "faults"),
    [
        (torch.optim.Adafactor, {}),
        (torch.optim.Muon, {}),
        (partial(torch.optim.Rprop, maximize=True), {}),
        (torch.optim.SparseAdam, {"zero gradients, in float16": "not_finite_in_float16"}),
        (
            torch.optim.ASGD,
            dict.fromkeys(
                [
                    "resumed, in bfloat16",
                    "resumed, in float16",
                    "resumed, with mixed dtypes and missing gradients",
                ],
                "loading_changes_dtypes",
            ),
        ),
    ],
)
def test_torch_optim_departs_only_where_torch_alone_shows_it(kind, faults, seed):
    result = audit(kind, "none", steps=20, seed=seed)
    assert list(departures(result)) == [
        name for name in faults if FAULTS[faults[name]](partial(kind, lr=0.1))
    ]
    assert result.verdict == ("refuted" if departures(result) else "supported")


def test_an_optimiser_that_needs_a_closure_gets_one():
    kind = partial(torch.optim.LBFGS, max_iter=2, history_size=2)
    found = {one.name: one for one in audit(kind, "none", steps=20, skip=["float16", "bfloat16"]).situations}
    assert found["it goes downhill"].verdict == found["resumed, in float64"].verdict == "supported"
    assert found["groups with different rates"].reason.startswith("it refuses: ValueError")
    raises = FAULTS["raises_on_a_transposed_matrix"](partial(kind, lr=0.1))
    assert (found["transposed matrices"].verdict == "refuted") == raises


class Count:
    """A copy keeps its number, and a pickle does not."""

    def __init__(self, n=0):
        self.n = n

    def __deepcopy__(self, memo):
        return Count(self.n)

    def __reduce__(self):
        return Count, ()


def test_resuming_goes_through_torch_save():
    def move(p, g, state, group):
        state["count"] = count = Count(state.get("count", Count()).n + 1)
        p -= group["lr"] * g / count.n

    found = departures(audit(partial(Small, move=move), "none", steps=20))
    assert found["resumed, in float64"].startswith("resumed after step 4")


class Forgetful(lr_scheduler.LambdaLR):
    """After a warm-up of 500 steps it decays by a factor that it does not save."""

    def __init__(self, optimizer):
        self.decay = 1.0
        super().__init__(optimizer, lambda k: min(1, (k + 1) / 500) * self.decay)

    def step(self):
        self.decay *= 0.999 if self.last_epoch >= 500 else 1
        super().step()

    def state_dict(self):
        return {key: value for key, value in super().state_dict().items() if key != "decay"}


def test_a_fault_in_resuming_after_a_long_warm_up():
    def factory(params, lr):
        return (optimizer := SGD(params, lr)), Forgetful(optimizer)

    assert list(departures(audit(factory, "none", steps=700, skip=["fused"]))) == [
        "resumed, throughout a long run"
    ]


def test_the_lines_reproduce_both_runs(capsys):
    def factory(params, lr):
        return Small(params, lr, keeps_the_gradient)

    found = next(one for one in audit(factory, "none", steps=20).situations if one.code)
    exec(found.code, {"factory": factory})
    ours, theirs = map(float, capsys.readouterr().out.split())
    assert found.reason.endswith(f"is {ours:.6g}, and the run with fresh gradients has {theirs:.6g}")
