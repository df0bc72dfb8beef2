"""Reading a claim."""

import dataclasses
import re

from ratecheck.claims.bound import Bound
from ratecheck.claims.claim import AboutRuns, Claim
from ratecheck.claims.equivalence import Equivalence
from ratecheck.claims.limits.constant import Limit
from ratecheck.claims.limits.law import Law
from ratecheck.claims.limits.order import Order
from ratecheck.claims.measure import Suggest
from ratecheck.claims.pathwise.almost_sure import AlmostSure
from ratecheck.claims.pathwise.almost_sure_rate import AlmostSureRate
from ratecheck.claims.pathwise.hitting import Hitting
from ratecheck.claims.pathwise.recurrence import Recurrence
from ratecheck.claims.rate import Rate
from ratecheck.claims.relation import Relation
from ratecheck.claims.versus import Versus
from ratecheck.errors import InputError
from ratecheck.expr import formula, spelling

FORMS = (
    '"E[gap] = O(1/n)" (or Omega, Theta), "E[gap] <= 2/n", "Q[gap, 0.99] <= 9/n", "E[gap] < versus", '
    '"E[n*gap] -> 2", "grad_norm -> 0 a.s.", "grad_sq <= 0.1 i.o." or "P(tau(grad_sq < 1) >= n) = O(1/n)"'
)
ORDERS = {"O": "O", "omega": "Omega", "Omega": "Omega", "theta": "Theta", "Theta": "Theta"}
_STATISTIC, _ORDER = r"([EQ] ?(?:\[[^\]]+\]|\(.+?\)))", rf"=? ?= ?({'|'.join(ORDERS)}) ?(\(.+\))"
_SURELY = r"(?:a\.? ?s\.?|almost surely)"
IN_A_PARAMETER = '"limit(E[gap]) = O(h) as h -> 0" or "steps_to(E[gap] < 1e-6) = O(kappa) as kappa -> inf"'
LEAST_SHARE = 0.001
# Notations that are not read, each with what to write.
UNREAD = {
    r"O ?~|~ ?O\b|Õ|O\u0303|[Tt]ilde": "log factors cannot be left unsaid; write them out: O(log(n)^2/n)",
    r"\\[A-Za-z(\[]|\$": 'LaTeX is not read; write a claim like "E[gap] = O(1/sqrt(n))"',
    r"^[EQ] ?[\[(].*\bo ?\(": 'little o is for paths: "gap = o(1/n) a.s."; for a mean, "E[n*gap] -> 0"',
    r"[<>]=? ?(O|Omega|Theta) ?\(": 'write a rate with an equals sign, as in "E[gap] = O(1/n)"',
}


def parse(text: object) -> Claim:
    """A claim; or, for a metric alone or None, a request to suggest one."""
    if text is None:
        return Suggest("")
    measured = _read_measured(text)
    claim = Suggest(measured[0], quantile=measured[1]) if measured else _read_claim(text)
    return dataclasses.replace(claim, text=spelling.tidy(str(text)))


def _read_claim(text: object) -> AboutRuns | Relation:
    if not isinstance(text, str):
        raise InputError(f"the claim must be in quotes; write one such as {FORMS}")
    with formula.reading("claim", text):
        if len(text) > 2000:
            raise InputError("a claim may have 2,000 characters at most")
        text = spelling.tidy(text)
        for pattern, advice in UNREAD.items():
            if re.search(pattern, text):
                raise InputError(advice)
        if found := re.fullmatch(
            rf"(limit|steps_to) ?\((.+?)\) ?{_ORDER},? as (\w+) ?-> ?(0\+?|\+?(?:inf\w*|∞))", text
        ):
            return _read_order(found)
        if re.match(r"(limit|steps_to) ?\(", text) or re.search(r"\bas \w+ ?->", text):
            raise InputError(f"write an order in a parameter like {IN_A_PARAMETER}")
        if found := re.fullmatch(rf"(.+?) ?=? ?= ?([oO]) ?(\(.+\)),? ?{_SURELY}", text):
            return AlmostSureRate(found[1], found[2] == "o", _inside(found[3]))
        if found := re.fullmatch(r"(.+?) ?-> ?(?:[nN]ormal) ?\((.+)\)", text):
            if len(parts := spelling.split_outside(found[2], ",")) != 2:
                raise InputError("write normal(mean, standard deviation)")
            return Law(found[1], *parts)
        if re.search(r"-> ?N ?\(", text):
            raise InputError("N(m, v) could take a variance; write normal(mean, standard deviation)")
        if (found := re.fullmatch(rf"{_STATISTIC} ?-> ?(.+)", text)) and not re.search(f"{_SURELY}$", text):
            metric, quantile = _statistic(found[1])
            return Limit(metric, found[2], quantile=quantile)
        if found := re.fullmatch(rf"{_STATISTIC} ?{_ORDER}", text):
            metric, quantile = _statistic(found[1])
            return Rate(metric, ORDERS[found[2]], _inside(found[3]), quantile=quantile)
        if found := re.fullmatch(rf"{_STATISTIC} ?([<>]) ?versus", text):
            metric, quantile = _statistic(found[1])
            return Versus(metric, found[2] == "<", quantile=quantile)
        if re.fullmatch(rf"{_STATISTIC}.*\bversus\b.*", text):
            raise InputError(
                'a comparison is "E[m] < versus" or "E[m] > versus"; for equal paths, "x == versus"'
            )
        if found := re.fullmatch(rf"{_STATISTIC} ?([<>])= ?(.+)", text):
            metric, quantile = _statistic(found[1])
            return Bound(metric, found[3], 1 if found[2] == "<" else -1, quantile=quantile)
        if found := re.fullmatch(r"([^=<>]+?) ?=? ?= ?versus", text):
            return Equivalence(found[1])
        if found := re.fullmatch(rf"(.+?) ?-> ?0,? ?{_SURELY}", text):
            return AlmostSure(found[1])
        if found := re.fullmatch(r"(.+?) ?<= ?(.+?),? (i\.? ?o\.?|infinitely often)", text):
            return Recurrence(found[1], found[2])
        if found := re.fullmatch(
            r"P ?[\[(] ?tau ?\((.+?) ?< ?([^=]+)\) ?>=? ?[ntk] ?[\])] ?=? ?= ?O ?(\(.+\))", text
        ):
            return Hitting(found[1].strip(), found[2].strip(), _inside(found[3]))
        if not re.search(r"\b([EQPO]|Omega|Theta) ?[\[(]", text):
            for found in re.finditer(r"<=|==|>=", text):
                left, right = text[: found.start()].strip(), text[found.end() :].strip()
                if left.count("(") == left.count(")"):
                    if re.search(r"\b(gap|grad_sq|grad_norm|dist_sq|loss|x\d*)\b", left):
                        raise InputError(
                            f"say what is meant: E[{left}], or a quantile such as Q[{left}, 0.99]"
                        )
                    return (
                        Relation(right, "<=", left) if found[0] == ">=" else Relation(left, found[0], right)
                    )
        raise InputError(f"write it like {FORMS}")


def _read_order(found: re.Match[str]) -> Order:
    counts = found[1] == "steps_to"
    if not (inner := re.fullmatch(rf"{_STATISTIC} ?<=? ?(.+)" if counts else _STATISTIC, found[2].strip())):
        raise InputError(f"write it like {IN_A_PARAMETER}")
    (metric, quantile), threshold = _statistic(inner[1]), inner[2] if counts else None
    order, to_zero = ORDERS[found[3]], found[6][0] == "0"
    return Order(metric, threshold, order, _inside(found[4]), found[5], to_zero, quantile=quantile)


def _read_measured(text: object) -> tuple[str, float | None] | None:
    """The metric and its quantile, if the text is only those, as "gap" and "Q[gap, 0.9]" are."""
    if not isinstance(text, str) or len(text) > 2000:
        return None
    text = outside = spelling.tidy(text)
    for _ in range(formula.MAX_NESTING):
        outside = re.sub(r"[\[(][^\[\]()]*[\])]", "", outside)
    if not text or re.search(r"[=<>]", outside):
        return None
    with formula.reading("claim", text):
        return _statistic(text) if re.fullmatch(_STATISTIC, text) else (text, None)


def _statistic(text: str) -> tuple[str, float | None]:
    inside = text[1:].strip()[1:-1].strip()
    if text[0] == "E":
        return inside, None
    found = re.fullmatch(r"(.+), ?(\d*\.?\d+) ?(%?)", inside)
    share = float(found[2]) / (100 if found[3] else 1) if found else 0
    if not found or not LEAST_SHARE <= share <= 1 - LEAST_SHARE + 1e-12:
        raise InputError(
            f"write a quantile as Q[gap, 0.99], with a share from {LEAST_SHARE} to {1 - LEAST_SHARE}"
        )
    return found[1].strip(), share


def _inside(bracketed: str) -> str:
    depth = 0
    for character in bracketed[:-1]:
        depth += (character == "(") - (character == ")")
        if not depth:
            raise InputError("put the whole rate in one pair of brackets, as in O(1/n + 1/sqrt(n))")
    return bracketed[1:-1].strip()
