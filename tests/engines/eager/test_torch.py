import dataclasses
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ratecheck
from ratecheck import Experiment, InputError, check, run
from ratecheck.engines import choice
from ratecheck.engines.starting import first_job


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def torch(request, monkeypatch):
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: request.param == "cuda")
    return torch


def test_every_path_matches_the_cpu_engine(torch, program, simulate):
    np.testing.assert_allclose(
        simulate(program, "torch").records, simulate(program).records, rtol=1e-4, atol=1e-5
    )


def test_pieces_change_nothing_but_rounding(torch, programs, simulate, seed):
    program = programs("least squares")
    engine = dataclasses.replace(
        choice.simulator("torch", program.kernel), piece=lambda _: 10, span=lambda *_: 5
    )
    done = engine.advance([first_job(program, seed + 2**63, np.arange(37), 12, np.array([1, 2, 7, 12]))])[0]
    np.testing.assert_allclose(done.records, simulate(program, "torch").records, rtol=1e-12)


def test_a_function_follows_its_formula(torch):
    keys = {"start": [1, -2], "step": "0.05/sqrt(n)", "method": "msgd(0.9)"}
    found = run(
        "grad_sq", Experiment(loss=lambda x: (x**2 + 3 * torch.sin(x) ** 2).sum(), **keys), paths=64, steps=30
    )
    expected = run(
        "grad_sq", Experiment(loss="sum(x^2 + 3*sin(x)^2)", **keys), paths=64, steps=30, engine="cpu"
    )
    assert found.engine == "torch"
    np.testing.assert_allclose(found.curve.mean, expected.curve.mean, rtol=1e-4)


def test_a_module_with_data_follows_its_formula(torch):
    rows = np.random.default_rng(0).normal(size=(20, 4))
    module = torch.nn.Linear(3, 1, bias=False)
    before = module.weight.detach().clone()
    keys = {"step": 0.05, "noise": "minibatch(4)"}
    loss = ratecheck.ModuleLoss(module, torch.nn.MSELoss())
    data = torch.utils.data.TensorDataset(torch.tensor(rows[:, :3]), torch.tensor(rows[:, 3:]))
    found = run("grad_sq", Experiment(loss=loss, data=data, **keys), paths=64, steps=30)
    formula = Experiment(loss="(dot(a, x) - b)^2", data=rows, start=before[0], **keys)
    np.testing.assert_allclose(
        found.curve.mean, run("grad_sq", formula, paths=64, steps=30, engine="cpu").curve.mean
    )
    assert torch.equal(module.weight, before)


@pytest.mark.parametrize("kind", ["module", "function"])
def test_threads_that_share_a_module_give_the_serial_result(kind, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    whole = choice._whole
    monkeypatch.setattr(choice, "_whole", lambda *args: dataclasses.replace(whole(*args), piece=lambda _: 4))
    module = torch.nn.Linear(3, 1, bias=False).double()
    module.register_forward_pre_hook(lambda *_: time.sleep(0.002))  # lets the other thread in
    rows = torch.tensor(np.random.default_rng(0).normal(size=(20, 4)))

    def function(x, a, b):
        return ((torch.func.functional_call(module, {"weight": x[None]}, (a,)) - b) ** 2).mean()

    experiment = Experiment(
        loss=ratecheck.ModuleLoss(module, torch.nn.MSELoss()) if kind == "module" else function,
        data=(rows[:, :3], rows[:, 3:]),
        start=[1, 2, 3],
        step=0.05,
        noise="minibatch(4)",
    )
    with ThreadPoolExecutor(2) as pool:
        threaded = run("loss", experiment, paths=16, steps=20, executor=pool)
    assert threaded == run("loss", experiment, paths=16, steps=20)


def test_a_module_with_buffers_can_be_pickled_after_use(torch):
    network = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 1))
    loss, inputs = ratecheck.ModuleLoss(network, torch.nn.MSELoss()), torch.randn(5, 2)
    expected = network.eval()(inputs).square().mean().item()
    for _ in range(2):
        experiment = Experiment(loss=loss, data=(inputs, torch.zeros(5, 1)), step=0.1)
        assert run("loss", experiment, paths=8, steps=2).curve.mean[0] == pytest.approx(expected, rel=1e-4)
        loss = pickle.loads(pickle.dumps(loss))


def test_a_classifier_trains_on_any_data_set(torch):
    torch.manual_seed(0)
    pairs = [(point, int(point.sum() > 0)) for point in torch.randn(40, 2)]
    network = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))
    loss = ratecheck.ModuleLoss(network, torch.nn.CrossEntropyLoss())
    data = torch.utils.data.Subset(pairs, range(40))
    curve = run(
        "loss", Experiment(loss=loss, data=data, noise="minibatch(8)", step=0.3), paths=8, steps=200
    ).curve
    assert curve.mean[-1] < curve.mean[0] / 3


@pytest.mark.one_in(4)
@pytest.mark.parametrize(("rate", "verdict"), [("1/sqrt(n)", "supported"), ("n^-0.7", "refuted")])
def test_a_verdict_on_a_function(torch, rate, verdict, seed):
    experiment = Experiment(
        loss=lambda x: torch.log(torch.cosh(x - 2)).sum(),
        start=[0, 1, 3, 4],
        step="2/sqrt(n + 1)",
        noise="gaussian(0.2)",
    )
    assert check(f"E[grad_sq] = O({rate})", experiment, seed=seed).verdict == verdict


def test_it_needs_no_gpu_extra(torch, programs, simulate, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    program = programs("sgd")
    np.testing.assert_allclose(simulate(program, "torch").records, simulate(program).records, rtol=1e-9)


def test_thousands_of_dimensions(torch):
    d = 3000
    experiment = Experiment(loss="sum((x - 1)^2/2)", start=[0] * d, step="1/(n + 1)")
    result = run("dist_sq", experiment, paths=16, steps=32, engine="torch")
    assert result.curve.mean[-1] == pytest.approx(d / 32, rel=0.04)  # six standard errors


def test_what_cannot_be_batched_gets_a_message(torch):
    with pytest.raises(InputError, match="vmap can batch"):
        run("grad_sq", Experiment(loss=lambda x: x.sum() if x[0] > 0 else -x.sum(), start=[1, 2], step=0.1))
    with pytest.raises(InputError, match="needs a formula"):
        run("grad_sq", Experiment(loss=torch.sum, start=[1, 2], step=0.1), engine="cpu")


@pytest.mark.parametrize(
    ("method", "name", "options"),
    [
        ("sgd", "SGD", {}),
        (
            "torch_sgd(momentum=0.9, dampening=0.2, weight_decay=0.1)",
            "SGD",
            {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1},
        ),
        ("torch_sgd(momentum=0.9, nesterov=True)", "SGD", {"momentum": 0.9, "nesterov": True}),
        ("torch_sgd(dampening=0.5)", "SGD", {"dampening": 0.5}),
        ("adam(0.8, 0.99, 1e-3)", "Adam", {"betas": (0.8, 0.99), "eps": 1e-3}),
        (
            "amsgrad(0.8, 0.5, weight_decay=0.1)",
            "Adam",
            {"betas": (0.8, 0.5), "weight_decay": 0.1, "amsgrad": True},
        ),
        (
            "adagrad(1e-3, 0.5, 0.1)",
            "Adagrad",
            {"eps": 1e-3, "initial_accumulator_value": 0.5, "lr_decay": 0.1},
        ),
        (
            "rmsprop(0.9, momentum=0.5, centered=true)",
            "RMSprop",
            {"alpha": 0.9, "momentum": 0.5, "centered": True},
        ),
        ("adamw(weight_decay=0.3)", "AdamW", {"weight_decay": 0.3}),
    ],
)
def test_rules_follow_torch_optim(method, name, options):
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.0, -2.0], dtype=torch.float64, requires_grad=True)
    optimiser = getattr(torch.optim, name)([x], lr=0.05, **options)
    for _ in range(15):
        optimiser.zero_grad()
        (x**4).sum().div(4).backward()
        optimiser.step()
    experiment = Experiment(loss="sum(x^4)/4", start=[1, -2], method=method, step=0.05, noise="none")
    assert run("x2", experiment, steps=16, engine="cpu").curve.mean[-1] == pytest.approx(
        x[1].item(), rel=1e-11
    )
