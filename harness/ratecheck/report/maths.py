"""Claims and formulas as MathML, which browsers typeset with no script or font of ours."""

import ast
import re
from xml.etree.ElementTree import Element, tostring

from ratecheck.errors import InputError
from ratecheck.expr import formula

GREEK = "alpha beta gamma Delta epsilon eta lam mu phi pi rho sigma tau Omega Theta"
LETTERS = dict(zip(GREEK.split(), "αβγΔεηλμφπρστΩΘ", strict=True)) | {"step": "ε", "E": "𝔼"}
METRICS = {"grad_sq": "norm(grad)^2", "grad_norm": "norm(grad)"}
SIGNS = {
    ast.Add: "+",
    ast.Sub: "−",
    ast.Mult: "⋅",
    ast.MatMult: "⋅",
    ast.RShift: "→",
    ast.And: "∧",
    ast.Or: "∨",
}
SIGNS |= {ast.Eq: "=", ast.Lt: "<", ast.LtE: "≤", ast.Gt: ">", ast.GtE: "≥"}
BRACKETS = {"abs": "||", "norm": "‖‖", "floor": "⌊⌋", "ceil": "⌈⌉", "dot": "⟨⟩"}
LONGEST = 400


def mathml(text: str) -> str | None:
    """None where the text is too long, or is no formula."""
    if len(text) > LONGEST:
        return None
    body, manner, *_ = [*re.split(r",? ?\b(a\.? ?s\.?|i\.? ?o\.?|almost surely|infinitely often)$", text), ""]
    try:
        tree = formula.parse(re.sub(r"(?<![<>=])=(?!=)", "==", body.replace("->", ">>")))
        parts = [_print(tree), *([_leaf("mtext", f"\u2002{manner}")] if manner else [])]
    except (InputError, KeyError, RecursionError):
        return None
    root = _node("math", *parts)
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
    return _node("mrow", _leaf("mo", marks[0]), *inside, _leaf("mo", marks[1]))


def _operand(tree: ast.expr, loose: tuple[type, ...]) -> Element:
    """In brackets, if its own operation is one of these."""
    return _fenced("()", tree) if isinstance(getattr(tree, "op", None), loose) else _print(tree)


def _print(tree: ast.expr) -> Element:
    sums = (ast.Add, ast.Sub, ast.USub)
    match tree:
        case ast.Constant(value=int() | float() as value):
            return _leaf("mn", f"{value:.6g}".replace("-", "−"))
        case ast.Name(id=name):
            return _name(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _node("mrow", _leaf("mo", "−"), _operand(operand, sums))
        case ast.BinOp(op=ast.Div()):
            return _node("mfrac", _print(tree.left), _print(tree.right))
        case ast.BinOp(op=ast.Pow()):
            return _node("msup", _operand(tree.left, (ast.operator, ast.unaryop)), _print(tree.right))
        case ast.BinOp(op=op):
            left = _operand(tree.left, sums[:2] if isinstance(op, ast.Mult | ast.MatMult) else ())
            return _node("mrow", left, _leaf("mo", SIGNS[type(op)]), _operand(tree.right, sums))
        case ast.Compare():
            pairs = zip(tree.ops, tree.comparators, strict=True)
            rest = [part for op, side in pairs for part in (_leaf("mo", SIGNS[type(op)]), _print(side))]
            return _node("mrow", _print(tree.left), *rest)
        case ast.BoolOp(op=op):
            rest = [
                p for value in tree.values for p in (_leaf("mo", SIGNS[type(op)]), _operand(value, (ast.Or,)))
            ]
            return _node("mrow", *rest[1:])
        case ast.Subscript(value=head, slice=inside):
            return _node("mrow", _print(head), _fenced("[]", *getattr(inside, "elts", [inside])))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if args:
            return _call(name, args)
    raise KeyError(tree)


def _name(name: str) -> Element:
    if name in METRICS:
        return _print(formula.parse(METRICS[name]))
    if found := re.fullmatch(r"([xa])(\d+)", name):
        return _node("msub", _leaf("mi", found[1]), _leaf("mn", found[2]))
    return _leaf("mi", "∇f" if name == "grad" else LETTERS.get(name, name))


def _call(name: str, args: list[ast.expr]) -> Element:
    if name == "sqrt":
        return _node("msqrt", _print(args[0]))
    if name in BRACKETS:
        return _fenced(BRACKETS[name], *args)
    if name == "cumsum":
        return _node("mrow", _node("munder", _leaf("mo", "∑"), _leaf("mtext", "1…n")), _fenced("()", *args))
    return _node(
        "mrow", _leaf("mi", "Γ" if name == "gamma" else LETTERS.get(name, name)), _fenced("()", *args)
    )
