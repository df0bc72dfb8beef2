"""Reading a claim."""

import re

from harness.claims.almost_sure import AlmostSure
from harness.claims.bound import Bound
from harness.claims.hitting import Hitting
from harness.claims.rate import Rate
from harness.claims.recurrence import Recurrence
from harness.model import formula
from harness.model.errors import InputError

Claim = Rate | Bound | AlmostSure | Recurrence | Hitting
FORMS = (
    '"E[gap] = O(1/n)" (or Omega, Theta), "E[gap] <= 2/n", "grad_norm -> 0 a.s.", '
    '"grad_sq <= 0.1 i.o." or "P(tau(grad_sq < 1) >= n) = O(1/n)"'
)
ORDERS = {"O": "O", "omega": "Omega", "Omega": "Omega", "theta": "Theta", "Theta": "Theta"}
_MEAN, _ORDER = r"E ?[\[(]([^=]+?)[\])]", rf"=? ?= ?({'|'.join(ORDERS)}) ?(\(.+\))"


def read_claim(text: object) -> Claim:
    if not isinstance(text, str):
        raise InputError(f"'claim' is missing, or is not in quotes; write a claim such as {FORMS}")
    with formula.reading("claim", text):
        if len(text) > 2000:
            raise InputError("a claim may have 2,000 characters at most")
        text = formula.tidy(text)
        if found := re.fullmatch(rf"{_MEAN} ?{_ORDER}", text):
            return Rate(found[1].strip(), ORDERS[found[2]], _inside(found[3]))
        if found := re.fullmatch(rf"{_MEAN} ?<= ?(.+)", text):
            return Bound(found[1].strip(), found[2])
        if found := re.fullmatch(r"(.+?) ?-> ?0,? ?(a\.? ?s\.?|almost surely)", text):
            return AlmostSure(found[1])
        if found := re.fullmatch(r"(.+?) ?<= ?(.+?),? (i\.? ?o\.?|infinitely often)", text):
            return Recurrence(found[1], found[2])
        if found := re.fullmatch(
            r"P ?[\[(] ?tau ?\((.+?) ?< ?([^=]+)\) ?>=? ?[ntk] ?[\])] ?=? ?= ?O ?(\(.+\))", text
        ):
            return Hitting(found[1].strip(), found[2].strip(), _inside(found[3]))
        raise InputError(f"write it like {FORMS}")


def _inside(bracketed: str) -> str:
    depth = 0
    for character in bracketed[:-1]:
        depth += (character == "(") - (character == ")")
        if not depth:
            raise InputError("put the whole rate in one pair of brackets, as in O(1/n + 1/sqrt(n))")
    return bracketed[1:-1].strip()
