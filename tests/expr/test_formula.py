import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ratecheck import InputError
from ratecheck.expr import formula, graph, spelling
from ratecheck.expr.asymptotics import Asymptote, settles_at
from ratecheck.expr.sequences import Sequence


def sequence(text):
    return Sequence(formula.read(text, {"n": graph.N}))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("n^2/2", 8),
        ("(n^3)/4 + n^(3/2) + n^3/3*3 + n^-0.5/2", 88.25),
        ("n⁻¹ + 2ⁿ + n¹⁰/n⁹", 20.25),
        ("-n^2", -16),
        ("2^n^0.5", 4),
        ("n**-0.5", 0.5),
        ("n^{-1/2}", 0.5),
        ("n^(−1/2)", 0.5),
        ("1e-1 * t", 0.4),
        ("ln(e^k)", 4),
        ("floor(log10(1000)) + floor(log(1000)/log(10)) + ceil(log2(8))", 9),
        ("mod(n, 3) + max(n, 1, 7) + min(n, 2)", 10),
        ("where(1 < n <= 4 and n == 4, 1, 0) + where(n > 4 or n < 4, 10, 0)", 1),
        ("cumsum(n^2)", 30),
        ("gamma(n) * cos(pi)", -6),
        (" n +\n 1 ", 5),
    ],
)
def test_values_at_4(text, value):
    assert sequence(text)(4) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n^-1/2", r"write \^\(-1/2\)"),
        ("1/n^3/4", r"write \^\(3/4\) for a fractional power, or \(n\^3\)/4 to divide"),
        ("1/(n + 1)**2/3", r"write \^\(2/3\)"),
        ("1/n^6/10", "two ways"),
        ("2*log(n)^3/2", "two ways"),
        ("n^-p/2", "two ways"),
        ("n^1/p", "two ways"),
        ("abs(x)^3/2", "two ways"),
        ("1/2n", r"write /\(2\*n\) or /2\*n"),
        ("n^2p", r"write \^\(2\*p\)"),
        ("log^2(n)", r"log\(n\)\^2"),
        ("log n", "in brackets"),
        ("1 if n < 9 else 1/n", r"where\(condition"),
        (r"\frac{1}{n}", "LaTeX"),
        ("||x||^2", r"norm\(x\)"),
        ("|x|", r"abs\(x\)"),
        ("np.sqrt(n)", "library's name"),
        ("min(1, n/1,000)", "without commas"),
        ("0,5/n", "decimals with a point"),
        ("sum(1/n)", "cumsum"),
        ("max(n^2)", "one number"),
        ("2n", r"2\*n"),
        ("3(n + 1)", "with a star"),
        ("lambda*n", "cannot be a name"),
        ("sqr(n)", "did you mean 'sqrt'"),
        ("open('x', 'w')", "unknown function 'open'"),
        ("n.real", "only numbers, names"),
        ("n(2)", "not a function"),
        ("9^9^9^9", "beyond 1e308"),
        ("1/0", "undefined"),
        ("n < 2", "belongs in where"),
        ("where(n, 1, 2)", "needs a comparison"),
        ("sqrt(n, 2)", "takes 1 argument"),
        ("(n", "not a formula"),
        ("", "not a formula"),
        pytest.param("-" * 80 + "n", "nest 50 levels", id="nesting"),
        pytest.param("n+" * 20_000 + "n", "too many terms", id="terms"),
        pytest.param("n" * 60_000, "characters at most", id="length"),
    ],
)
def test_bad_formulas_name_their_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        sequence(text)


PIECES = [*"n10+-*/^(),<=@[].x'j_", "2.5", "1e400", "==", "where(", "max(", "sqrt(", "cumsum(", "and", "pi"]


@given(st.text() | st.lists(st.sampled_from([*PIECES, " "]), max_size=12).map("".join))
def test_any_text_is_read_or_refused_and_reads_back_the_same(text):
    try:
        node = formula.read(text, {"n": graph.N})
    except InputError:
        return
    assert formula.read(spelling.tidy(text), {"n": graph.N}) is node


def test_values_survive_overflow_on_the_way():
    assert sequence("2*gamma(n + 1)/gamma(n + 1.5)")(1e6) == pytest.approx(2e-3, rel=1e-5)
    assert sequence("0.8^n + 0.5^n").log(1e4) == pytest.approx(1e4 * math.log(0.8))
    assert sequence("cumsum(gamma(n - 0.5)/gamma(n))")(400) == pytest.approx(
        2 * 20 * (1 - 1 / 3200), rel=1e-6
    )
    assert sequence("1 + gamma(n - 0.5)/gamma(n)")(172) == pytest.approx(1 + 171.25**-0.5, rel=1e-6)
    smoothed = sequence("exp(-4*cumsum(n^-0.5)) * cumsum(exp(4*cumsum(n^-0.5))/n)")
    assert smoothed(1e6) == pytest.approx(1e-3 / 4, rel=0.01)


def test_running_sums_do_not_depend_on_the_order_of_asking():
    n = np.array([5, 20_000, 8192, 8193])
    one_by_one = sequence("cumsum(1/n)")
    assert [one_by_one(i) for i in n] == sequence("cumsum(1/n)")(n).tolist()
    np.testing.assert_allclose(one_by_one(n), np.cumsum(1 / np.arange(1, 20_001))[n - 1])


@pytest.mark.parametrize(
    ("text", "power", "vanishes", "summable"),
    [
        ("0.1", 0, False, False),
        ("1/log(n + 1)", 0, True, False),
        ("0.1/(1 + n/20000)", -1, True, False),
        ("1/(n*log(n + 1))", -1, True, False),
        ("1/(n*log(n + 1)^2)", -1, True, True),
        ("gamma(n)/gamma(n + 0.5)", -0.5, True, False),
        ("0.5^floor(log2(n))", -1, True, False),
        ("sqrt(n + 1) - sqrt(n)", -0.5, True, False),
        ("1 - exp(-1/n)", -1, True, False),
        ("log((n + 1)/n)", -1, True, False),
        ("1 - cos(1/n)", -2, True, True),
        ("sqrt(n^2 + 1) - n", -1, True, False),
        ("1/n - 1/(n + 1)", -2, True, True),
        ("1 - 0.5^(1/sqrt(n))", -0.5, True, False),
        ("n^-1.01", -1.01, True, True),
        ("exp(-sqrt(n))", -math.inf, True, True),
        ("where(n < 1000, 1, 0)", -math.inf, True, True),
    ],
)
def test_asymptotes(text, power, vanishes, summable):
    form = Asymptote.of(sequence(text))
    assert (form.power, form.vanishes, form.summable()) == (
        pytest.approx(power, abs=1e-3),
        vanishes,
        summable,
    )


def test_a_schedule_settles_after_its_last_change():
    assert settles_at(sequence("1/sqrt(n)"), 0.025) == 1
    assert 1e6 <= settles_at(sequence("min(1e-3, 1/sqrt(n))"), 0.025) <= 2.1e6
