"""What is typeset reads back as what was given."""

import ast
import re
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratecheck.report.maths import LETTERS, mathml, prose

SIGNS = {"−": "-", "⋅": "*", "≤": "<=", "≥": ">=", "→": "->", "⌊": "floor(", "⌋": ")", "⟨": "dot(", "⟩": ")"}
NAMES = {letter: name for name, letter in LETTERS.items()} | {"Γ": "gamma"}


def read(element):
    """As the eye does: a row groups nothing, and only brackets, bars and scripts do."""
    parts = [read(child) for child in element]
    match element.tag:
        case "mfrac":
            return "(({})/({}))".format(*parts)
        case "msup":
            return "{}^({})".format(*parts)
        case "msqrt":
            return f"sqrt({parts[0]})"
        case "munder":
            return "cumsum"
        case "mrow" if parts[0] in ("|", "‖"):
            return f"{'abs' if parts[0] == '|' else 'norm'}({''.join(parts[1:-1])})"
    text = element.text or ""
    return "".join(parts) or NAMES.get(text) or "".join(SIGNS.get(c, c) for c in text)


def meaning(text):
    source = re.sub(r"(?<![<>])=", "==", text.replace("^", "**").replace("->", ">>"))
    parts = re.split(r"\sas\s|\s(?=a\.s\.$)", source)
    return [part if part == "a.s." else ast.dump(ast.parse(part.strip())) for part in parts]


SHAPES = "({})+({}) ({})-({}) ({})*({}) ({})/({}) ({})^({}) -({}) sqrt({}) abs({}) norm({}) floor({})"
SHAPES += " dot({},{}) max({},{}) gamma({}) cumsum({}) where(({})<({}),1,0)"
formulas = st.recursive(
    st.sampled_from(["n", "step", "epsilon", "eps", "gamma", "lam", "x1", "x12", "grad_sq", "E"])
    | st.integers(0, 10**12).map(str)
    | st.floats(0, allow_infinity=False).map(abs).map(repr),
    lambda inner: st.builds(str.format, st.sampled_from(SHAPES.split()), inner, inner),
    max_leaves=8,
)
CLAIMS = [
    "{}",
    "E[{}] = O({})",
    "Q[{}, 0.999] <= {}",
    "E[{}] >= {}",
    "E[{}] -> {}",
    "{} -> normal(0, {})",
    "{} = o({}) a.s.",
    "limit(E[{}]) = Theta({}) as h -> 0",
    "steps_to(E[gap] < {}) = O({}) as kappa -> inf",
]


@settings(max_examples=150)
@given(
    st.builds(str.format, st.sampled_from(CLAIMS), formulas, formulas).filter(lambda text: len(text) < 400)
)
def test_a_claim_reads_back(text):
    assert meaning(read(fromstring(mathml(text)))) == meaning(text)


@pytest.mark.parametrize("text", ["E[gap] = O(0.9999999^n)", "epsilon + step", "a - (b - c)", "(-a)^2"])
def test_known_traps_read_back(text):
    assert meaning(read(fromstring(mathml(text)))) == meaning(text)


def test_two_names_never_share_a_symbol():
    assert [leaf.text for leaf in fromstring(mathml("epsilon + ε")).iter("mi")] == ["epsilon", "ε"]


def test_what_is_no_formula_stays_text():
    assert mathml("<b>x</b>") is None
    assert prose("<b> x_n^2 grad_sq") == "&lt;b&gt; x<sub>n</sub><sup>2</sup> grad_sq"
