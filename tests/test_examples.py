"""Each example is supported and has a twin that is refuted. Most also agree with a plain NumPy loop."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from ratecheck import check, run
from ratecheck.checking.claim_files import ClaimFile, name_of

FOLDER = Path(__file__).parents[1] / "examples"
PATHS = 4000
TWINS = {
    "adagrad-norm": {"claim": "E[mean(grad_sq)] = O(n^-0.7)"},
    "clipping": {"claim": "Q[dist_sq, 0.99] > versus"},
    "coordinate-descent": {"step": "0.25"},
    "cosine": {"claim": "E[gap] = O(1/T)"},
    "decay-powers-early": {"at": 10**6},
    "decay-powers-late": {"let": {"c": 0.01}},
    "game": {"method": "sgd"},
    "lasso": {"step": "0.2/(n + 2)"},
    "linear-decay": {"claim": "E[gap] <= 1/sqrt(T)"},
    "momentum": {"step": "0.1/sqrt(n)"},
    "polyak-step": {"claim": "E[dist_sq] <= 3*0.6^(n - 1)"},
    "private-sgd": {"data": [[1, 0], [1, 3], [1, 6]]},
    "ramp": {"method": "sgd", "at": 1000},
    "reshuffling": {"claim": "E[gap] > versus"},
    "schedule-free": {"claim": "E[gap] = O(n^-1.1)"},
    "silver-steps": {"at": "k"},
    "spsa": {"claim": "E[dist_sq] = O(n^-0.85)"},
    "step-decay": {"step": "0.2"},
    "svrg": {"method": "sgd"},
    "td-learning": {"step": "0.1/(n + 10)"},
    "warmup-stable-decay": {"claim": "E[gap] = O(T^-0.85)"},
}


def example(name, claim=None, **keys):
    file = ClaimFile.read(FOLDER / f"{name}.claim.toml")
    return claim or file.claim, file.experiment.updated(keys)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("name", sorted(map(name_of, FOLDER.glob("*.claim.toml"))))
def test_it_is_supported_and_its_twin_refuted(name, seed):
    results = [check(*example(name, **keys), seed=seed) for keys in ({}, TWINS[name])]
    assert [result.verdict for result in results] == ["supported", "refuted"], results


def test_the_network_example(capsys):
    pytest.importorskip("torch")
    names = runpy.run_path(str(FOLDER / "network.py"))
    assert capsys.readouterr().out.startswith("<supported")
    start = ((names["network"](names["inputs"]) - names["targets"]) ** 2).mean().item()
    assert names["result"].curve.mean[0] == pytest.approx(start, rel=1e-5)


def sgd(random, last, step, gradient=lambda x: x, start=1.0, momentum=0):
    x, v = np.full(PATHS, start), 0
    for n in range(1, last):
        v = momentum * v + step(n) * (gradient(x) + random.normal(size=PATHS))
        x = x - v
    return x


def adagrad_norm(random, last):
    x, total, seen = np.tile([2.0, 1.0], (PATHS, 1)), 1, 0
    for _ in range(last):
        grad = np.stack(
            [2 * x[:, 0] + 3 * np.sin(2 * x[:, 0]), 2 * x[:, 1] / (1 + x[:, 1] ** 2) ** 2], axis=1
        )
        g = grad + random.normal(size=x.shape)
        seen, total = seen + (grad**2).sum(1), total + (g**2).sum(1, keepdims=True)
        x = x - g / np.sqrt(total)
    return seen / last


def clipped(random, last):
    x = np.ones(PATHS)
    for n in range(1, last):
        g = x + random.choice([-1, 1], PATHS) * (1 + random.pareto(1.5, PATHS))
        x = x - 8 / (n + 8) * np.clip(g, -3, 3)
    return x**2


def over_rows(name, step, pick):
    """The gap of least squares, on the example's own rows."""

    def loop(random, last):
        data = example(name)[1].data
        rows = np.loadtxt(data, delimiter=",", skiprows=1) if isinstance(data, str) else np.array(data)
        a, b, x = rows[:, :-1], rows[:, -1], np.ones((PATHS, rows.shape[1] - 1))
        for n, i in enumerate(pick(random, len(b), last - 1), 1):
            x = x - step(n, a[i]) * ((a[i] * x).sum(1) - b[i])[:, None] * a[i]
        return ((x - np.linalg.lstsq(a, b)[0]) @ a.T) ** 2 @ np.full(len(b), 0.5 / len(b))

    return loop


def replaced(random, rows, steps):
    return random.integers(rows, size=(steps, PATHS))


def shuffled(random, rows, steps):
    return np.concatenate([random.random((rows, PATHS)).argsort(0) for _ in range(steps // rows + 1)])[:steps]


def schedule_free(random, last):
    x = z = np.ones((PATHS, 2))
    for n in range(1, last):
        z = z - 0.2 * ((0.1 * z + 0.9 * x - [2, -1]) * [1, 4] + random.normal(size=x.shape))
        x = (n * x + z) / (n + 1)
    return (x - [2, -1]) ** 2 @ [0.5, 2]


def silver(random, last):
    steps, x, h = [2**0.5], 1.0, 0.001
    for k in range(1, last.bit_length() - 1):
        steps = [*steps, 1 + (1 + 2**0.5) ** (k - 1), *steps]
    for step in steps:
        x -= step * np.clip(x, -h, h)
    return np.array([h * abs(x) - h**2 / 2])


def ramp(random, T):
    j = np.arange(1, T)
    a, b = 0.4 / (T - j), 0.8 * np.sqrt(j / T)
    h, x, z = np.tril(np.tile(a, (T, 1)), -1) - np.eye(T, T - 1) * b, np.zeros(T - 1), np.zeros(T - 1)
    for n in range(1, T):
        z = z - h[np.argmax(h @ x > (h @ x).max() - 1e-13)] / n**0.5
        z /= max(1, np.linalg.norm(z))
        x = (n * x + z) / (n + 1)
    return np.array([(h @ x).max()])


T = 128
LOOPS = {
    "decay-powers-early": (
        "gap",
        {"let": {"p": 1}},
        lambda r, T: sgd(r, T, lambda n: 0.01 / n**0.5, start=10.0, momentum=0.9) ** 2 / 2,
    ),
    "linear-decay": ("gap", {}, lambda r, T: abs(sgd(r, T, lambda n: (1 - n / T) / (2 * T) ** 0.5, np.sign))),
    "cosine": ("gap", {}, lambda r, T: sgd(r, T, lambda n: np.cos(np.pi * n / T / 2) ** 2 / T**0.5) ** 2 / 2),
    "warmup-stable-decay": (
        "gap",
        {},
        lambda r, T: sgd(r, T, lambda n: np.interp(n / T, [0, 0.05, 0.8, 1], [0, 1, 1, 0]) / T**0.5) ** 2 / 2,
    ),
    "step-decay": (
        "gap",
        {"let": {"c": 1}},
        over_rows("step-decay", lambda n, a: 0.2 / 2 ** (7 * n // T), replaced),
    ),
    "adagrad-norm": ("mean(grad_sq)", {}, adagrad_norm),
    "polyak-step": (
        "gap",
        {},
        over_rows("polyak-step", lambda n, a: 1 / (a**2).sum(1, keepdims=True), replaced),
    ),
    "clipping": ("dist_sq", {}, clipped),
    "schedule-free": ("gap", {}, schedule_free),
    "reshuffling": ("gap", {}, over_rows("reshuffling", lambda n, a: 2 / (n + 8), shuffled)),
    "silver-steps": ("gap", {"let": {"h": 0.001}}, silver),
    "ramp": ("gap", {}, ramp),
}


@pytest.mark.parametrize("name", LOOPS)
def test_the_curve_is_that_of_a_plain_loop(name, seed):
    metric, keys, loop = LOOPS[name]
    last = 6 if name == "polyak-step" else T
    values = loop(np.random.default_rng(seed), last)
    curve = run(
        *example(name, metric, at=None, to=None, **keys), paths=4 * PATHS, steps=last, seed=seed
    ).curve
    assert curve.n[-1] == last
    assert curve.mean[-1] == pytest.approx(values.mean(), rel=1e-9, abs=6 * values.std() / PATHS**0.5)
