"""The generator against Random123's published vectors, and each law against SciPy."""

import dataclasses

import numpy as np
import pytest
from scipy import stats

from ratecheck import Experiment
from ratecheck.engines.choice import simulator
from ratecheck.engines.codegen.philox import Stream, philox
from ratecheck.engines.cpu import launch as cpu
from ratecheck.engines.lowering import Tally, lower
from ratecheck.engines.starting import first_job
from ratecheck.expr import graph
from ratecheck.expr.ops import Op
from ratecheck.model.build import read_system
from ratecheck.model.metrics import metric_of

LEVEL = 1e-5  # for each test below
VECTORS = [
    ("00000000 00000000 00000000 00000000", "00000000 00000000", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff ffffffff ffffffff ffffffff", "ffffffff ffffffff", "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    ("243f6a88 85a308d3 13198a2e 03707344", "a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
]


def words(text):
    return [int(word, 16) for word in text.split()]


def noise_program(law, d, watch):
    """After each step, x is that step's noise."""
    system = read_system(Experiment(loss="0", start=[0] * d, noise=law, step=1, rule={"update": ["x = g"]}))
    return lower(system, watch(system))


def draw(law, seed, d=3, paths=20_000, steps=9):
    program = noise_program(
        law, d, lambda system: {f"x{i}": metric_of(system, f"x{i + 1}") for i in range(d)}
    )
    job = first_job(program, seed, np.arange(paths), steps + 1, np.arange(2, steps + 2))
    return simulator("cpu", program.kernel).advance([job])[0].records


@pytest.mark.parametrize("engine", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("counter", "key", "expected"), VECTORS)
def test_philox_gives_the_published_vectors(counter, key, expected, engine):
    program = noise_program("none", 1, lambda system: dict.fromkeys("abcd", system.x))
    block = philox(*([graph.const(word, "word") for word in words(text)] for text in (counter, key)))
    signed = tuple(graph.apply(Op.CAST, graph.apply(Op.CAST, word, data="i32"), data="f64") for word in block)
    program = dataclasses.replace(program, kernel=dataclasses.replace(program.kernel, outputs=signed))
    done = simulator(engine, program.kernel).advance([first_job(program, 0, np.arange(1), 1, np.array([1]))])[
        0
    ]
    assert (done.records.ravel().astype(np.int64) % 2**32).tolist() == words(expected)


def test_the_counter_is_the_path_and_the_block_and_the_key_is_the_seed():
    def reference(counter, key):
        a, b, c, d = counter
        for i in range(10):
            p, q = a * 0xD2511F53, c * 0xCD9E8D57
            a, b = (q >> 32 ^ b ^ key[0] + i * 0x9E3779B9) % 2**32, q % 2**32
            c, d = (p >> 32 ^ d ^ key[1] + i * 0xBB67AE85) % 2**32, p % 2**32
        return [a, b, c, d]

    assert reference(*map(words, VECTORS[2][:2])) == words(VECTORS[2][2])
    found = cpu.numbers(Stream("coarse", 4), 7 << 32 | 5, np.array([2**31 + 3]), 9 << 32 | 11, 1)
    assert ((found.ravel() * 2**31 - 0.5) % 2**32).tolist() == reference([2**31 + 3, 11, 9, 0], [5, 7])


LAWS = {
    "gaussian(2)": stats.halfnorm(scale=2),
    "uniform(3)": stats.uniform(0, 3),
    "student_t(2.5, 2)": stats.make_distribution(stats.t)(df=2.5).__mul__(2).__abs__(),
    "pareto(1.5, 2)": stats.pareto(1.5, scale=2),
}


@pytest.mark.parametrize("law", LAWS)
def test_law_of_the_size_and_the_sign(law, seed):
    values = draw(law, seed).ravel()
    assert stats.kstest(abs(values), LAWS[law].cdf).pvalue > LEVEL
    assert stats.kstest(values[values > 0], -values[values < 0]).pvalue > LEVEL
    assert stats.binomtest(int((values > 0).sum()), len(values)).pvalue > LEVEL
    assert stats.kstest(1.02 * abs(values), LAWS[law].cdf).pvalue < LEVEL  # the test can fail


@pytest.mark.parametrize(("law", "size", "chance"), [("rademacher(2)", 2, 1), ("spikes(0.25, 3)", 3, 0.25)])
def test_discrete_laws(law, size, chance, seed):
    values = draw(law, seed).ravel()
    assert set(np.unique(values)) <= {-size, 0, size}
    for sign in (-1, 1):
        assert stats.binomtest(int((values == sign * size).sum()), len(values), chance / 2).pvalue > LEVEL


@pytest.mark.parametrize(
    ("law", "level"),
    [
        ("gaussian(1)", stats.norm.isf(5e-7)),
        ("student_t(3, 1)", stats.t.isf(5e-7, 3)),
        ("pareto(2, 1)", 1000),
    ],
)
def test_far_tail(law, level, seed):
    """One draw in a million passes the level."""
    paths, steps = 1024, 2**18
    program = noise_program(
        law,
        1,
        lambda system: {"over": Tally(0, lambda count: count + graph.where(abs(system.x) > level, 1, 0))},
    )
    job = first_job(program, seed, np.arange(paths), steps + 2, np.array([steps + 2]))
    count = int(simulator("cpu", program.kernel).advance([job])[0].records.sum())
    assert stats.binomtest(count, paths * steps, 1e-6).pvalue > LEVEL
    assert stats.binomtest(count, paths * steps, 2e-6).pvalue < LEVEL


@pytest.mark.parametrize("d", [1, 2, 3, 5])
def test_steps_coordinates_and_paths_are_uncorrelated(d, seed):
    values = draw("gaussian(1)", seed, d).reshape(-1, 20_000)
    for series in (values, values**2):
        both = np.vstack([series[:, ::2], series[:, 1::2]])
        correlations = np.corrcoef(both)[np.triu_indices(len(both), 1)]
        assert abs(correlations).max() * 100 < stats.norm.isf(LEVEL / 4 / len(correlations))


def test_pareto_draws_are_within_a_few_ulp_of_their_formula(seed):
    """The logarithm of a raw number has a shorter form of its own."""
    raw = cpu.numbers(Stream("fine", 1), seed, np.arange(20_000), 0, 1)[0]
    found = draw("pareto(4, 1)", seed, d=1, steps=1)[0, 0]
    np.testing.assert_allclose(found, np.sign(raw) * abs(raw) ** -0.25, rtol=2e-15)


def test_minibatches_take_every_row_equally_often(seed):
    data = np.column_stack([np.arange(7), np.zeros(7)])
    system = read_system(Experiment(loss="a*x", data=data, step=1, rule={"update": ["x = g"]}))
    program = lower(system, {"row": system.x})
    job = first_job(program, seed, np.arange(10_000), 11, np.arange(2, 12))
    counts = np.bincount(simulator("cpu", program.kernel).advance([job])[0].records.ravel().astype(int))
    assert len(counts) == 7
    assert stats.chisquare(counts).pvalue > LEVEL
