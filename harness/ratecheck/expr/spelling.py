"""Formulas as people type them: one spelling for each symbol, and a message for what cannot be read."""

import ast
import functools
import itertools
import keyword
import math
import re

from ratecheck.errors import InputError

SYMBOLS = str.maketrans(
    {"−": "-", "–": "-", "·": "*", "⋅": "*", "×": "*", "÷": "/", "≤": "<=", "≥": ">=", "→": "->"}
    | {"{": "(", "}": ")", "Θ": "Theta", "Ω": "Omega", "τ": "tau", "π": "pi", "𝔼": "E", "ℙ": "P"}
    | dict(zip("₀₁₂₃₄₅₆₇₈₉", "0123456789", strict=True))
)
RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ", "0123456789+-n")
COUNTERS = frozenset({"n", "t", "k", "T", "step"})  # a power of one of these is often a fraction

_NUMBER = r"(?<![\w.])(\d+\.?\d*(?:[eE][-+]?\d+)?+)"
_FACTOR = r"((?!(?:and|or|if|else)\b)[A-Za-z]\w*|\()"
# What people type from papers and other languages, each with how to write it here. The first match is told.
FOREIGN = {
    r"\\[A-Za-z(\[]|\$": r"LaTeX is not read; write \frac{1}{\sqrt{n}} as 1/sqrt(n)",
    r"\|\||‖": "write a norm ||x|| as norm(x)",
    r"\|": "write an absolute value |x| as abs(x)",
    r"∇": "write the gradient as grad, and its squared norm as grad_sq",
    r"\bif\b.*\belse\b|\?.*:": "write a choice as where(condition, a, b)",
    r"\b(log|ln|log2|log10|sin|cos|tanh) ?\^": "put a function's power after its argument, as in log(n)^2",
    r"\b(log|ln|sqrt|exp|sin|cos) [\w.]": "put a function's argument in brackets, as in log(n)",
    r"\b(np|numpy|math|torch|jnp)\.": "write a function without its library's name, as in sqrt(n)",
    r"(?<![\w.])\d{1,3},0\d\d(?![\d.])": "write a number with a decimal point, and without commas",
    r"%": "write a remainder as mod(a, b), and 5% as 0.05",
    r"!(?!=)": "write a factorial n! as gamma(n + 1)",
    r"#": "'#' has no meaning in a formula",
}


def tidy(text: str) -> str:
    """The text as it is read: one spelling for each symbol, and single spaces."""
    text = re.sub(r"[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ]+", _lowered, text)
    text = re.sub(r"√ ?(\w+)?", lambda found: f"sqrt({found[1]})" if found[1] else "sqrt", text)
    return " ".join(text.translate(SYMBOLS).replace("**", "^").split())


def _lowered(raised: re.Match[str]) -> str:
    power = raised[0].translate(RAISED)
    return f"^{power}" if power.isdigit() else f"^({power})"


@functools.lru_cache(maxsize=4096)
def names_in(text: str) -> frozenset[str]:
    """The names whose values the text reads: not those of functions, or of `name=value` arguments."""
    return frozenset(re.findall(r"(?<!\w)(?<!\d\.)[^\W\d]\w*+(?! ?\(| ?=(?! ?=| ?versus))", tidy(text)))


def split_outside(text: str, mark: str) -> list[str]:
    """The parts between those of these marks that are outside all brackets."""
    depths = itertools.accumulate((c == "(") - (c == ")") for c in text)
    cuts = [i for i, (c, depth) in enumerate(zip(text, depths, strict=True)) if c == mark and not depth]
    return [text[a + 1 : b].strip() for a, b in itertools.pairwise([-1, *cuts, len(text)])]


def refuse_foreign(text: str) -> None:
    """Refuse tidied text in a notation that is not ours."""
    for pattern, advice in FOREIGN.items():
        if re.search(pattern, text):
            raise InputError(advice)
    if found := re.search(rf"([/^] ?-?){_NUMBER} ?{_FACTOR}", text):
        sign, product = found[1].replace(" ", ""), f"{found[2]}*{found[3].replace('(', '(...)')}"
        raise InputError(f"'{found[0]}' can be read in two ways; write {sign}({product}) or {sign}{product}")
    if found := re.search(rf"{_NUMBER} ?{_FACTOR}", text):
        raise InputError(f"write the product with a star: {found[1]}*{found[2]}")
    for word in re.findall(r"[A-Za-z_]\w*", text):
        if keyword.iskeyword(word) and word not in ("and", "or", "True", "False"):
            raise InputError(f"'{word}' cannot be a name in a formula; choose another, such as '{word[:3]}_'")


def refuse_unbracketed_fraction(tree: ast.expr, source: str) -> None:
    """Refuse `n^3/4`, which is n³/4 to a parser and n^¾ to most who type it. `x^2/2` is not in doubt."""
    text = source.encode()  # the tree's offsets count bytes
    for node in ast.walk(tree):
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)):
            continue
        power, divides = _last_factor(node.left)
        if not (isinstance(power, ast.BinOp) and isinstance(power.op, ast.Pow)):
            continue
        between = text[power.right.end_col_offset : node.right.col_offset]
        if between.strip() == b"/" and _looks_fractional(power, node.right, divides):
            base, top, bottom = (_shown(part) for part in (power.left, power.right, node.right))
            base = base if isinstance(power.left, ast.Name | ast.Call | ast.Constant) else f"({base})"
            raise InputError(
                f"'{base}^{top}/{bottom}' can be read in two ways; write ^({top}/{bottom}) for a fractional "
                f"power, or ({base}^{top})/{bottom} to divide"
            )


def _shown(tree: ast.expr) -> str:
    return ast.unparse(tree).replace(" ** ", "^")


def _last_factor(tree: ast.expr) -> tuple[ast.expr, bool]:
    """The factor that a product ends with, and whether it divides."""
    divides = False
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Mult | ast.Div):
        divides = isinstance(tree.op, ast.Div)
        tree = tree.right
    return (tree.operand if isinstance(tree, ast.UnaryOp) else tree), divides


def _whole(tree: ast.expr) -> int | None:
    return tree.value if isinstance(tree, ast.Constant) and type(tree.value) is int else None


def _looks_fractional(power: ast.BinOp, divisor: ast.expr, divides: bool) -> bool:
    negative = isinstance(power.right, ast.UnaryOp)
    exponent = power.right.operand if isinstance(power.right, ast.UnaryOp) else power.right
    top, bottom, base = _whole(exponent), _whole(divisor), power.left
    names = {node.id for node in ast.walk(base) if isinstance(node, ast.Name)}
    counts = bool(names & COUNTERS)
    if bottom is None:
        return top == 1 and isinstance(divisor, ast.Name) and divisor.id not in COUNTERS
    if top is None:
        return counts and isinstance(exponent, ast.Name) and (negative or divides)
    if negative or top == 1 or (counts and divides and bottom in (10, 100)):
        return True
    length = isinstance(base, ast.Call) and _shown(base.func) in ("abs", "norm") and bottom < top < 2 * bottom
    return (counts or length) and bottom > 1 and math.gcd(top, bottom) == 1
