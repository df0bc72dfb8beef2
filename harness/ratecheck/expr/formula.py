"""Reading formulas as people type them. Text is parsed against a list of allowed nodes, and never run."""

import ast
import functools
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ratecheck.errors import InputError, unknown
from ratecheck.expr import graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import PATH, ROW, N, Node, apply, const, where
from ratecheck.expr.ops import Op, having
from ratecheck.expr.spelling import refuse_foreign, refuse_unbracketed_fraction, tidy

MAX_LENGTH, MAX_NESTING = 50_000, 50
REDUCTIONS = ("sum", "max", "min", "prefix")  # with one argument, these go over a vector's coordinates
OVER_STEPS = (
    "over the steps so far there are best(m) and mean(m) of a metric, and cumsum(f) of a formula in n"
)
OF_RULES = {
    **dict.fromkeys(("g_at", "fresh_g", "prox", "project"), "a rule's update"),
    **dict.fromkeys(("grad_at", "loss_at"), "a rule and in a metric"),
    **dict.fromkeys(("coin", "uniform", "normal", "rademacher"), "a rule and in start"),
}
# The names that are one number in any dimension.
SCALARS = re.compile(r"[ntkTbe]|pi|step|gap|loss|grad_sq|grad_norm|dist_sq|sampled_loss|g_sq(_sum)?|[xa]\d+")

# A name stands for a node or, where making that is costly or can fail, for a function that makes it.
Scope = Mapping[str, Node | Callable[[], Node]]
# With its number of arguments: one count, several to choose from, or None for one or more.
Function = tuple[int | tuple[int, ...] | None, Callable[..., Node]]


def _floor(value: Node) -> Node:
    """A logarithm that should be whole can come out an ulp short: floor(log(1000)/log(10)) is 3."""
    return apply(Op.FLOOR, value * (1 + 1e-15 * apply(Op.SIGN, value)))


def _extreme(op: Op, *values: Node) -> Node:
    if len(values) == 1:
        return graph.top(values[0]) if op == Op.MAX else -graph.top(-values[0])
    return functools.reduce(functools.partial(apply, op), values)


def _in_n(name: str, value: Node) -> Node:
    if value.varies & (PATH | ROW) or value.size > 1:
        raise InputError(f"{name} takes a scalar formula in n, which cannot depend on the path")
    return value


def ahead(root: Node) -> Node:
    """A formula in n, at n + 1."""

    def shift(node: Node, args: list[Node]) -> Node:
        if node.op == Op.CUMSUM:
            return node + args[0]
        return N + 1 if node is N else graph.rebuild(node, args)

    return graph.rewrite([root], shift)[0]


FUNCTIONS: dict[str, Function] = {
    **{str(op): (1, functools.partial(apply, op)) for op in sorted(having(lambda function: function.typed))},
    "ln": (1, lambda u: apply(Op.LOG, u)),
    "log2": (1, lambda u: apply(Op.LOG, u) / math.log(2)),
    "log10": (1, lambda u: apply(Op.LOG, u) / math.log(10)),
    "floor": (1, _floor),
    "ceil": (1, lambda u: -_floor(-u)),
    "mod": (2, lambda a, b: a - b * apply(Op.FLOOR, a / b)),
    "min": (None, functools.partial(_extreme, Op.MIN)),
    "max": (None, functools.partial(_extreme, Op.MAX)),
    "where": (3, where),
    "gcd": (2, lambda a, b: apply(Op.GCD, _in_n("gcd", a), _in_n("gcd", b))),
    "cumsum": (1, lambda u: graph.shaped(Op.CUMSUM, [_in_n("cumsum", u)], 1)),
    "next": (1, lambda u: ahead(_in_n("next", u))),
    "prefix": (1, graph.prefix),
    "sum": (1, graph.total),
    "dot": (2, lambda a, b: graph.total(a * b)),
    "norm": (1, lambda u: apply(Op.SQRT, graph.norm_sq(u))),
}
ARITHMETIC = {ast.Add: Op.ADD, ast.Sub: Op.SUB, ast.Mult: Op.MUL, ast.Div: Op.DIV}
COMPARISONS: dict[type, Callable[[Node, Node], Node]] = {
    ast.Lt: Node.__lt__,
    ast.LtE: Node.__le__,
    ast.Gt: Node.__gt__,
    ast.GtE: Node.__ge__,
    ast.Eq: functools.partial(apply, Op.EQ),
}


@contextmanager
def reading(key: str, text: object) -> Iterator[None]:
    """Say which key an error inside is about."""
    try:
        yield
    except InputError as error:
        shown = str(text) if len(str(text)) <= 70 else str(text)[:67] + "..."
        raise InputError(f'{key} "{shown}": {error}') from None


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise InputError(f"a formula may have {MAX_LENGTH:,} characters at most")
    refuse_foreign(text := tidy(text))
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source := text.replace("^", "**"), mode="eval").body
    except (RecursionError, MemoryError):
        raise InputError("it has too many terms or brackets; sum(...) adds up a vector's terms") from None
    except (SyntaxError, ValueError) as error:
        cause = str(getattr(error, "msg", error)).split(".")[0]
        raise InputError(f"this is not a formula ({cause})") from None
    refuse_unbracketed_fraction(tree, source)
    return tree


def read(text: str, scope: Scope, functions: Mapping[str, Function] | None = None) -> Node:
    """The graph of a formula that has a numeric value."""
    return build(parse(text), scope, functions)


def build(tree: ast.expr, scope: Scope, functions: Mapping[str, Function] | None = None) -> Node:
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    counters = sorted(name for name in names & {"n", "t", "k"} if name == "n" or name not in scope)
    if len(counters) > 1 and "n" in scope:
        other = counters[counters[0] == "n"]
        raise InputError(f"{' and '.join(counters)} could each be the step count; define {other} in [let]")
    return _Builder(scope, {**FUNCTIONS, **(functions or {})}).number(tree, 0)


def call(
    text: str, signatures: Mapping[str, Mapping[str, str | None]], kind: str
) -> tuple[str, dict[str, ast.expr]]:
    """Read `name(arguments)` against the known names, each with its parameters and their defaults."""
    # Names are typed in any case, and with or without their marks: SGD+H, ftrl-sgdm, StudentT.
    typed, bracket, rest = text.partition("(")
    spelled = {name.replace("_", ""): name for name in signatures}
    tree = parse(spelled.get(re.sub(r"[-+_\s]", "", typed.lower()), typed) + bracket + rest)
    head, args, named = (
        (tree.func, tree.args, tree.keywords) if isinstance(tree, ast.Call) else (tree, [], [])
    )
    if not isinstance(head, ast.Name):
        raise InputError(f"expected the name of a {kind}, one of {', '.join(signatures)}")
    if (name := head.id) not in signatures:
        raise unknown(kind, head.id, signatures)
    parameters = signatures[name]
    usage = f"write {name}({', '.join(parameters)})" if parameters else f"write just {name}"
    given = dict(zip(parameters, args, strict=False))
    for item in named:
        if not item.arg or item.arg not in parameters or item.arg in given:
            raise InputError(f"'{item.arg}' is unknown or given twice; {usage}")
        given[item.arg] = item.value
    if len(args) > len(parameters):
        raise InputError(f"too many arguments; {usage}")
    for parameter, default in parameters.items():
        if parameter not in given:
            if default is None:
                raise InputError(f"'{parameter}' is missing; {usage}")
            given[parameter] = parse(default)
    return name, given


class _Builder:
    def __init__(self, scope: Scope, functions: Mapping[str, Function]) -> None:
        self.scope, self.functions = scope, functions

    def number(self, tree: ast.expr, depth: int) -> Node:
        if depth > MAX_NESTING:
            raise InputError(f"a formula may nest {MAX_NESTING} levels deep at most")
        # A long sum is a deep tree that leans left: walk that side in a loop.
        chain = []
        while isinstance(tree, ast.BinOp) and type(tree.op) in ARITHMETIC:
            chain.append(tree)
            tree = tree.left
        node = _finite(self._term(tree, depth + 1))
        for link in reversed(chain):
            node = _finite(apply(ARITHMETIC[type(link.op)], node, self.number(link.right, depth + 1)))
        return node

    def _term(self, tree: ast.expr, depth: int) -> Node:
        match tree:
            case ast.Constant(value=int() | float() as value):
                return const(value if abs(value) < 1e308 else math.inf)
            case ast.Name(id=name):
                node = self._name(name)
                if node.op == Op.PARAM and node.data.array.ndim > 1:
                    raise InputError(f"'{name}' is a matrix: use it as {name} @ vector")
                return node
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
                node = self.number(operand, depth)
                return -node if isinstance(op, ast.USub) else node
            case ast.BinOp(op=ast.Pow(), left=left, right=right):
                return _power(self.number(left, depth), self.number(right, depth))
            case ast.BinOp(op=ast.MatMult(), left=ast.Name(id=name), right=right):
                matrix = self._name(name)
                if matrix.op != Op.PARAM or matrix.data.array.ndim != 2:
                    raise InputError(f"'{name}' is not a matrix; for vectors write dot(a, b)")
                return graph.matvec(matrix, self.number(right, depth))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                return self._call(name, args, depth)
            case ast.Compare() | ast.BoolOp():
                raise InputError("a comparison belongs in where(condition, a, b)")
            case ast.Tuple():
                raise InputError("a comma only separates a function's arguments; write decimals with a point")
        raise InputError(
            "a formula has only numbers, names, + - * / ^ and functions such as sqrt(...); "
            "coordinates are x1, x2, ..."
        )

    def _name(self, name: str) -> Node:
        if name in ("t", "k") and name not in self.scope and "n" in self.scope:
            name = "n"
        if name not in self.scope:
            constants = {"pi": math.pi, "e": math.e, "true": 1, "false": 0}
            if name in constants:
                return const(constants[name])
            if name == "T":
                raise InputError("the horizon T has no meaning here")
            raise unknown("name", name, self.scope)
        value = self.scope[name]
        return value if isinstance(value, Node) else value()

    def _call(self, name: str, args: list[ast.expr], depth: int) -> Node:
        if name not in self.functions:
            if name in self.scope:
                raise InputError(f"'{name}' is not a function; write a product as {name}*(...)")
            if name in OF_RULES:
                raise InputError(f"{name}(...) has no meaning here; it serves in {OF_RULES[name]}")
            raise unknown("function", name, self.functions)
        count, function = self.functions[name]
        if isinstance(count, tuple) and len(args) not in count:
            raise InputError(f"{name} takes no argument, or a vector whose shape it is to have")
        if not isinstance(count, tuple) and (not args or count not in (None, len(args))):
            raise InputError(f"{name} takes {count or 'one or more'} argument{'s' * (count != 1)}")
        first = self._condition if name == "where" else self.number
        node = function(*((self.number if i else first)(arg, depth) for i, arg in enumerate(args)))
        misleads = name in REDUCTIONS and ("n" in self.scope or "b" in self.scope)  # as if over steps or rows
        if misleads and len(args) == 1 and node.varies and is_scalar(args[0], self.scope):
            raise InputError(
                f"{name}(...) goes over a vector's coordinates, and its argument is one number; "
                + (OVER_STEPS if "n" in self.scope else "write the loss of one row, whose mean is taken")
            )
        return node

    def _condition(self, tree: ast.expr, depth: int) -> Node:
        if isinstance(tree, ast.BoolOp) and depth <= MAX_NESTING:
            op = Op.AND if isinstance(tree.op, ast.And) else Op.OR
            parts = [self._condition(value, depth + 1) for value in tree.values]
        elif isinstance(tree, ast.Compare) and all(type(op) in COMPARISONS for op in tree.ops):
            sides = [self.number(side, depth) for side in (tree.left, *tree.comparators)]
            op, parts = Op.AND, [COMPARISONS[type(o)](*sides[i : i + 2]) for i, o in enumerate(tree.ops)]
        else:
            raise InputError("where needs a comparison first, as in where(n < 100, a, b)")
        return functools.reduce(functools.partial(apply, op), parts)


def is_scalar(tree: ast.expr, scope: Scope) -> bool:
    """Whether it is one number in any dimension, and not a vector that happens to have one coordinate."""
    pending: list[ast.AST] = [tree]
    while pending:
        match pending.pop():
            case ast.Call(func=ast.Name(id=name), args=args):
                reduces = name in ("sum", "dot", "norm", "loss_at") or (
                    name in ("max", "min") and len(args) == 1
                )
                if name in ("g_at", "fresh_g", "grad_at"):
                    return False
                pending += [] if reduces else args
            case ast.Name(id=name):
                node = scope.get(name)
                if isinstance(node, Node) and node.op == Op.PARAM:
                    if node.data.array.ndim:
                        return False
                elif not SCALARS.fullmatch(name):
                    return False
            case other:
                pending += ast.iter_child_nodes(other)
    return True


def _power(base: Node, exponent: Node) -> Node:
    if base.varies & PATH and not exponent.varies and exponent.size == 1:
        # A power of the state decides the kernel's shape, so a named exponent is compiled in.
        exponent = const(fixed(exponent))
    if base.literal == math.e:
        return apply(Op.EXP, exponent)
    if exponent.literal and exponent.literal > 0 and exponent.literal % 2 == 0:
        if base.op == Op.SQRT and base.args[0].op in (Op.SUM, Op.POW):
            return base.args[0] ** (exponent.literal / 2)  # norm(x)^2 is a polynomial
        if base.op == Op.ABS:
            return base.args[0] ** exponent
    return base**exponent


def _finite(node: Node) -> Node:
    if node.literal is not None and not math.isfinite(node.literal):
        raise InputError("a number in it is undefined or beyond 1e308")
    return node


def fixed(node: Node) -> Any:
    """The value of a formula that changes with nothing: a float, or a vector."""
    if node.varies:
        raise InputError("this must be a fixed number")
    value = evaluate([node], {})[0][0]
    return float(value[0]) if node.size == 1 else value
