"""A rate is judged in n alone, so one that states an order in a parameter would be misread."""

import ast
from collections.abc import Collection, Iterator

from ratecheck.claims.pathwise.hitting import Hitting
from ratecheck.claims.rate import Rate
from ratecheck.errors import InputError
from ratecheck.expr import formula
from ratecheck.expr.spelling import names_in
from ratecheck.model.system import System


def refuse_orders_in_parameters(claim: object, system: System, varied: Collection[str]) -> None:
    """O(h^2) and O(h + 1/n) would be judged as O(1), and O(h/n) for all h as O(1/n)."""
    if not isinstance(claim, Rate | Hitting):
        return
    with formula.reading("rate", claim.rate):
        for term in _parts(formula.parse(claim.rate), (ast.Add, ast.Sub)):
            fixed = [part for part in _parts(term, (ast.Mult, ast.Div)) if _is_fixed(part, system)]
            names = set().union(*(names_in(ast.unparse(part)) for part in fixed)) - {"pi", "e"}
            if unjudged := sorted(names if _is_fixed(term, system) else names.intersection(varied)):
                raise InputError(
                    f"a rate is judged in n alone, so its order in '{unjudged[0]}' would not be checked; "
                    f'leave that out, state a bound, or write "limit(E[gap]) = O(...) as {unjudged[0]} -> 0"'
                )


def _parts(tree: ast.expr, operators: tuple[type, ...]) -> Iterator[ast.expr]:
    """The terms of a sum, or the factors of a product."""
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, operators):
        yield from _parts(tree.left, operators)
        yield from _parts(tree.right, operators)
    else:
        yield tree


def _is_fixed(tree: ast.expr, system: System) -> bool:
    return not system.sequence(tree).root.varies
