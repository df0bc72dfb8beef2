"""Claims and formulas as MathML, which browsers typeset with no script or font of ours.

What is typeset reads back as what was given: no digit is rounded, no two names share a symbol, and brackets
stand wherever the grouping needs them.
"""

import ast
import math
import re
from xml.etree.ElementTree import Element, fromstring, tostring

from markupsafe import Markup, escape

from ratecheck.errors import InputError
from ratecheck.expr import formula

GREEK = "alpha beta gamma Delta epsilon eta kappa lam mu phi pi rho sigma tau Omega Theta E inf"
LETTERS = dict(zip(GREEK.split(), "αβγΔεηκλμφπρστΩΘ𝔼∞", strict=True))
SIGNS = {
    ast.Add: "+",
    ast.Sub: "−",
    ast.Mult: "⋅",
    ast.MatMult: "@",
    ast.RShift: "→",
    ast.And: "∧",
    ast.Or: "∨",
}
SIGNS |= {ast.Eq: "=", ast.Lt: "<", ast.LtE: "≤", ast.Gt: ">", ast.GtE: "≥", ast.USub: "−", ast.UAdd: "+"}
LOOSEST_FIRST: tuple[list[type], ...] = (
    [ast.Or],
    [ast.And],
    [ast.Compare],
    [ast.RShift],
    [ast.Add, ast.Sub],
    [ast.Mult, ast.MatMult],
    [ast.USub, ast.UAdd],
    [ast.Div],  # a fraction's bar groups it
    [ast.Pow],
)
BINDING: dict[type, int] = {op: rank for rank, ops in enumerate(LOOSEST_FIRST) for op in ops}
ATOM = len(LOOSEST_FIRST)
BRACKETS = {"abs": "||", "norm": "‖‖", "floor": "⌊⌋", "ceil": "⌈⌉", "dot": "⟨⟩"}
LONGEST = 400
# A subscript follows a symbol, and not a word such as grad_sq. A script is in brackets, a number or a letter.
SCRIPT = re.compile(
    r"(?:(?<=[^\W\d])(?<![A-Za-z_]{2})_|(?<=\S)\^)"
    r"(?:\((?:[^()]|\([^()]*\))+\)|\[[^][]+\]|-?\d+(?:\.\d+)?|-?[^\W\d_](?![A-Za-z]))"
)


def mathml(text: str) -> str | None:
    """None where the text is too long, or is no formula."""
    if len(text) > LONGEST or ">>" in text:
        return None
    body, manner, *_ = [*re.split(r",? ?\b(a\.? ?s\.?|i\.? ?o\.?|almost surely|infinitely often)$", text), ""]
    try:
        first, *limits = (
            _print(formula.parse(re.sub(r"(?<![<>=])=(?!=)", "==", part.replace("->", ">>"))))
            for part in re.split(r",? as (?=\w+ ?->)", body)
        )
        parts = [first, *(part for limit in limits for part in (_leaf("mtext", "\u2002as\u2002"), limit))]
        parts += [_leaf("mtext", f"\u2002{manner}")] * bool(manner)
    except (InputError, KeyError, RecursionError):
        return None
    root = _node("math", *parts)
    names = {leaf.text for leaf in root.iter("mi")}
    for leaf in root.iter("mi"):
        if (letter := LETTERS.get(leaf.text or "")) and letter not in names:
            leaf.text = letter
    root.set("displaystyle", "true")
    return tostring(root, encoding="unicode")


def _leaf(tag: str, text: str) -> Element:
    element = Element(tag)
    element.text = text
    return element


def _node(tag: str, *children: Element) -> Element:
    element = Element(tag)
    element.extend(children)
    return element


def _fenced(marks: str, *trees: ast.expr) -> Element:
    inside = [part for tree in trees for part in (_leaf("mo", ","), _print(tree))][1:]
    row = _node("mrow", _leaf("mo", marks[0]), *inside, _leaf("mo", marks[1]))
    if not any(element.tag in ("mfrac", "munder") for element in row.iter()):
        row[0].attrib = row[-1].attrib = {"stretchy": "false"}
    return row


def _operand(tree: ast.expr, loosest: int) -> Element:
    """In brackets, if it binds less tightly than this."""
    return _fenced("()", tree) if _binding(tree) < loosest else _print(tree)


def _binding(tree: ast.expr) -> int:
    if isinstance(tree, ast.Compare):
        return BINDING[ast.Compare]
    if isinstance(tree, ast.Call) and getattr(tree.func, "id", "") == "cumsum":
        return BINDING[ast.Pow]
    return BINDING[type(tree.op)] if hasattr(tree, "op") else ATOM


def _print(tree: ast.expr) -> Element:
    own = _binding(tree)
    match tree:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool) and value < math.inf:
            return _leaf("mn", re.sub(r"e\+?(-?)0*", r"e\1", repr(value)).replace("-", "−"))
        case ast.Name(id=name):
            return _name(name)
        case ast.UnaryOp(op=op, operand=operand):
            return _node("mrow", _leaf("mo", SIGNS[type(op)]), _operand(operand, own + 1))
        case ast.BinOp(op=ast.Div()):
            sides = tree.left, tree.right  # a bare fraction in a fraction would leave the main bar in doubt
            return _node("mfrac", *(_fenced("()", s) if _binding(s) == own else _print(s) for s in sides))
        case ast.BinOp(op=ast.Pow()):
            return _node("msup", _operand(tree.left, ATOM), _print(tree.right))
        case ast.BinOp(op=op):
            signed = isinstance(tree.right, ast.UnaryOp) and not isinstance(op, ast.RShift)
            right = _operand(tree.right, ATOM if signed else own + 1)
            return _node("mrow", _operand(tree.left, own), _leaf("mo", SIGNS[type(op)]), right)
        case ast.Compare():
            return _chain([tree.left, *tree.comparators], [SIGNS[type(op)] for op in tree.ops], own)
        case ast.BoolOp(op=op):
            return _chain(tree.values, [SIGNS[type(op)]] * (len(tree.values) - 1), own)
        case ast.Subscript(value=ast.Name() as head, slice=inside):
            return _node("mrow", _print(head), _fenced("[]", *getattr(inside, "elts", [inside])))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if args:
            return _call(name, args)
    raise KeyError(tree)


def _chain(sides: list[ast.expr], signs: list[str], own: int) -> Element:
    first, *rest = (_operand(side, own + 1) for side in sides)
    pairs = zip(signs, rest, strict=True)
    return _node("mrow", first, *(part for sign, side in pairs for part in (_leaf("mo", sign), side)))


def _name(name: str) -> Element:
    if found := re.fullmatch(r"([xa])(\d+)", name):
        return _node("msub", _leaf("mi", found[1]), _leaf("mn", found[2]))
    return _leaf("mi", name)


def _call(name: str, args: list[ast.expr]) -> Element:
    if name == "sqrt" and len(args) == 1:
        return _node("msqrt", _print(args[0]))
    if name in BRACKETS:
        return _fenced(BRACKETS[name], *args)
    if name == "cumsum":
        return _node("mrow", _node("munder", _leaf("mo", "∑"), _leaf("mtext", "1…n")), _fenced("()", *args))
    return _node("mrow", _leaf("mi", "Γ" if name == "gamma" else name), _fenced("()", *args))


def width(markup: str) -> int:
    """About how many characters wide the MathML is."""

    def across(element: Element) -> int:
        parts = [across(child) for child in element]
        return max(parts) if element.tag == "mfrac" else sum(parts) + len(element.text or "")

    return across(fromstring(markup))


def prose(text: str) -> Markup:
    """A sentence, with the subscripts and superscripts of its symbols lowered and raised."""
    parts, end = [], 0
    for found in SCRIPT.finditer(text):
        tag, script = "sub" if found[0][0] == "_" else "sup", found[0][1:]
        inside = script[1:-1] if script[0] == "(" else script
        parts += [escape(text[end : found.start()]), Markup(f"<{tag}>{{}}</{tag}>").format(prose(inside))]
        end = found.end()
    return Markup("").join([*parts, escape(text[end:])])
