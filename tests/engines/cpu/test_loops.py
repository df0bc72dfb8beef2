"""The cpu engine's loops over coordinates and rows, against the same graph on whole NumPy arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernels import LONG, START, TALL
from ratecheck import Experiment
from ratecheck.engines.choice import simulator
from ratecheck.engines.cpu import launch as cpu
from ratecheck.engines.cpu import llvm_source, llvm_tile, passes
from ratecheck.engines.jobs import Job
from ratecheck.engines.lowering import lower
from ratecheck.engines.starting import first_job
from ratecheck.model.build import read_system
from ratecheck.model.metrics import metric_of


@pytest.fixture
def agree(simulate):
    def compare(program):
        found, expected = simulate(program), simulate(program, once=True)
        np.testing.assert_allclose(found.state, expected.state, rtol=1e-9, atol=1e-11)
        np.testing.assert_allclose(found.records, expected.records, rtol=1e-9, atol=1e-11)

    return compare


@pytest.fixture
def shortest_passes(monkeypatch):
    """Every vector is a loop, and nearly every value has to be kept from one pass to the next."""
    monkeypatch.setattr(cpu, "_compiled", cpu._compiled.__wrapped__)
    monkeypatch.setattr(llvm_source, "LONGEST", 1)
    monkeypatch.setattr(passes, "LONGEST_CHAIN", 12)
    monkeypatch.setattr(llvm_tile, "LONG", 40)  # and most passes are functions of their own


@pytest.mark.parametrize("name", LONG)
def test_long_vectors_and_batches(name, programs, agree):
    agree(programs("", **LONG[name]))


@pytest.mark.parametrize("name", ["swaps", "named", "both means"])
def test_long_vectors_in_the_shortest_passes(name, programs, agree, shortest_passes):
    agree(programs("", **LONG[name]))


def test_every_kind_in_the_shortest_passes(program, agree, shortest_passes):
    agree(program)


def formulas(*leaves):
    def longer(inner):
        shapes = (
            "{} + {}",
            "({})*({})",
            "where({} < 0.2, {}, 1/n)",
            "max({}, {})",
            "tanh({})",
            "sum({} + 0*x)/7",
        )
        shapes += ("max({} + 0*x)", "prefix({} + 0*x)/7", "sin({})", "M @ (({})*x)", "abs({})^1.5/9")
        return st.builds(lambda shape, a, b: shape.format(a, b), st.sampled_from(shapes), inner, inner)

    return st.recursive(st.sampled_from(leaves), longer, max_leaves=6)


@settings(max_examples=40)
@given(st.lists(formulas("x", "v", "s", "g", "c", "c/n", "0.5"), min_size=3, max_size=3))
def test_any_rule(texts):
    rule = {
        "state": {"v": "x/2", "s": "0.3"},
        "update": [
            f"y = {texts[0]}",
            f"r = max({texts[1]} + 0*x)",
            f"v = {texts[2]}",
            "s = r",
            "x = tanh(y + g)",
        ],
    }
    let = {"M": TALL[:7], "c": TALL[0]}
    system = read_system(Experiment(loss="x1*x7 + norm(x)^2", start=START, step=1, rule=rule, let=let))
    program = lower(system, {"metric": metric_of(system, "x2*s")})
    job = first_job(program, 1, np.arange(5), 4, np.array([2, 4]))
    found, expected = (
        simulator("cpu", program.kernel, once=once).advance([job])[0] for once in (False, True)
    )
    np.testing.assert_allclose(found.state, expected.state, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(found.records, expected.records, rtol=1e-7, atol=1e-9)


def test_the_code_does_not_grow_with_the_dimension_or_the_batch(programs):
    def lines(d, batch):
        keys = {**LONG["minibatch"], "data": np.ones((9, d + 1)), "noise": f"minibatch({batch})"}
        return len(llvm_source.kernel_source(programs("", **keys).kernel, 4).text.splitlines())

    assert lines(2000, 1024) == lines(100, 16)


@pytest.mark.parametrize("d", [3, 7])
def test_the_largest_coordinate_is_nan_if_any_is(d):
    system = read_system(Experiment(loss="norm(x)^2", start=[1] * d, step=0, noise="none"))
    program = lower(system, {"metric": metric_of(system, "max(x)")})
    state = np.where(np.eye(d, d + 1), np.nan, np.arange(d)[:, None])
    job = Job(program, 0, np.arange(d + 1), state, 1, 1, np.array([1]))
    found = simulator("cpu", program.kernel).advance([job])[0].records[0, 0]
    np.testing.assert_array_equal(found, [np.nan] * d + [d - 1])
