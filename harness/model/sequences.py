"""Formulas in n alone: schedules, predicted rates and bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.model import graph
from harness.model.arrays import Arrays
from harness.model.graph import STEP, N, Node
from harness.model.operations import CONDITIONS, ELEMENTWISE, Array

CHUNK = 1 << 13
STEPWISE_LIMIT = 1 << 22  # how far to look ahead when every n on the way must be evaluated


class Sequence:
    """A scalar formula in n.

    Where plain arithmetic overflows on the way, as in `gamma(n + 1)/gamma(n + 1.5)`, the value comes
    from arithmetic on logarithms.
    """

    def __init__(self, root: Node) -> None:
        self.root = root
        self._nodes = graph.order([root])
        used = graph.operations([root], STEP)
        self._sums = "cumsum" in used
        self.stepwise = self._sums or "call" in used
        self.smooth = not self.stepwise and not used & {"floor", "sin", "cos", "eq"}
        # For each mode, the running sums at the start of each chunk reached so far.
        self._carries: dict[bool, list[dict[Node, Any]]] = {False: [{}], True: [{}]}

    def __call__(self, n: Any) -> Array:
        n = np.asarray(n, dtype=float)
        values = self._at(n, logs=False).reshape(n.shape)
        lost = ~np.isfinite(values) | (values == 0)
        if lost.any():
            sign, log = self._at(n[lost], logs=True)
            with np.errstate(over="ignore", invalid="ignore"):
                values[lost] = sign * np.exp(log)
        return values

    def log(self, n: Any) -> Array:
        """The logarithm, also where the value underflows; NaN where the value is negative."""
        sign, log = self._at(np.asarray(n, dtype=float), logs=True)
        return np.where(sign < 0, np.nan, log)

    def _at(self, n: Array, logs: bool) -> Array:
        if not self._sums:
            return self._evaluate(n.ravel(), {}, logs).reshape(-1, *n.shape)
        chunks, places = np.divmod(n.astype(np.int64) - 1, CHUNK)
        result, carries = np.empty((1 + logs, *n.shape)), self._carries[logs]
        wanted = set(np.unique(chunks).tolist())
        for chunk in sorted(wanted | set(range(len(carries) - 1, max(wanted, default=0)))):
            carry = dict(carries[chunk])
            values = self._evaluate(np.arange(1.0, CHUNK + 1) + chunk * CHUNK, carry, logs)
            if chunk + 1 == len(carries):
                carries.append(carry)
            if chunk in wanted:
                result[:, chunks == chunk] = values[:, places[chunks == chunk]]
        return result

    def _evaluate(self, n: Array, carry: dict[Node, Any], logs: bool) -> Array:
        plain: dict[Node, Any] = {N: n.reshape(-1, 1, 1)}
        signed: dict[Node, tuple[Any, Any]] = {}
        with np.errstate(all="ignore"):
            for node in self._nodes:
                args = [plain[arg] for arg in node.args]
                if node.op == "cumsum":
                    plain[node] = np.cumsum(args[0] + 0 * plain[N], axis=0) + carry.get(node, 0.0)
                    carry[node] = plain[node][-1].copy()
                elif node.op == "call":
                    plain[node] = np.array([node.data(int(i)) for i in n], dtype=float).reshape(-1, 1, 1)
                elif node is not N:
                    plain[node] = Arrays().compute(node, args)
                if logs and node.op not in CONDITIONS:
                    signed[node] = _in_logs(node, plain, signed, carry)
                    sign, log = signed[node]
                    lost = ~np.isfinite(plain[node]) | (plain[node] == 0)
                    plain[node] = np.where(lost, sign * np.exp(log), plain[node])
        parts = signed[self.root] if logs else (plain[self.root],)
        return np.array([np.broadcast_to(part, (len(n), 1, 1)).ravel() for part in parts])


def _in_logs(
    node: Node, plain: dict[Node, Any], signed: dict[Node, tuple[Any, Any]], carry: dict[Any, Any]
) -> tuple[Any, Any]:
    """The node's sign and the logarithm of its size."""
    direct = np.sign(plain[node]), np.log(np.abs(plain[node]))
    if node.op not in (*ELEMENTWISE, "cumsum") or node.op in ("sin", "cos", "tanh", "floor", "sign"):
        return direct
    (s, a), (t, b) = signed[node.args[node.op == "where"]], signed[node.args[-1]]
    first, last = plain[node.args[0]], plain[node.args[-1]]
    match node.op:
        case "mul" | "div":
            return s * t, a + b if node.op == "mul" else a - b
        case "neg" | "abs" | "sqrt":
            return {"neg": -s, "abs": abs(s), "sqrt": np.sqrt(s)}[node.op], a / (1 + (node.op == "sqrt"))
        case "pow":
            return np.power(s, last), np.where(last == 0, 0, a * last)
        case "exp":
            return np.ones_like(first), first
        case "log":
            return np.where(s > 0, np.sign(a), np.nan), np.log(abs(a))
        case "gamma":
            from scipy.special import gammaln, gammasgn

            return gammasgn(first), gammaln(first)
        case "add" | "sub":
            top = np.where(np.isfinite(np.maximum(a, b)), np.maximum(a, b), 0)
            scaled = ELEMENTWISE[node.op](s * np.exp(a - top), t * np.exp(b - top))
            sign, log = np.sign(scaled), np.log(abs(scaled)) + top
        case "where" | "min" | "max":
            below = np.where(s == t, s * a < s * b, s < t)
            pick = first if node.op == "where" else below == (node.op == "min")
            return np.where(pick, s, t), np.where(pick, a, b)
        case "cumsum" if np.all(s >= 0):
            running = np.logaddexp.accumulate(a + 0 * plain[N], axis=0)
            sign, log = np.ones_like(running), np.logaddexp(running, carry.get((node, "log"), -np.inf))
            carry[node, "log"] = log[-1].copy()
        case _:
            return direct
    usable = np.abs(direct[1]) < 600
    return np.where(usable, direct[0], sign), np.where(usable, direct[1], log)


@dataclass(frozen=True)
class Asymptote:
    """How a positive sequence behaves in the end: as n^power · log(n)^logs, or faster than any power."""

    power: float
    logs: float
    geometric: bool

    @classmethod
    def of(cls, sequence: Sequence) -> "Asymptote":
        """Read off far beyond any run: up to n = 2^300, or as far as a running sum allows."""
        n = 2.0 ** (np.linspace(17, 20, 13) if sequence.stepwise else np.arange(60, 301))
        n = np.floor(n)
        log, t = sequence.log(n), np.log(n)
        n, log, t = (values[np.isfinite(log)] for values in (n, log, t))
        if len(n) < 8:
            return cls(-np.inf, 0, True)
        half = len(n) // 2
        early, late = (log[half] - log[0]) / (t[half] - t[0]), (log[-1] - log[half]) / (t[-1] - t[half])
        if abs(late) > 3 and abs(late) > 1.1 * abs(early):
            return cls(np.copysign(np.inf, late), 0, True)
        if sequence.stepwise:
            return cls(round(float(late), 3), 0, False)
        power, logs, _ = np.linalg.lstsq(np.stack([t, np.log(t), t**0], axis=1), log)[0]
        return cls(round(float(power), 6), round(float(logs), 3), False)

    @property
    def vanishes(self) -> bool:
        return (self.power, self.logs) < (0, 0)

    def summable(self, exponent: float = 1) -> bool:
        """Whether the sum of the sequence's powers converges, by Bertrand's test."""
        return (round(self.power * exponent, 5), self.logs * exponent) < (-1, -1)


def settles_at(sequence: Sequence, tolerance: float) -> float:
    """The n from which the slope over each eightfold range is within tolerance of the asymptote's."""
    limit = Asymptote.of(sequence)
    if limit.geometric:
        return 1
    n = 2.0 ** np.arange(1, 21 if sequence.stepwise else 61)
    with np.errstate(invalid="ignore"):
        rest = sequence.log(n) - limit.power * np.log(n) - limit.logs * np.log(np.log(n))
        off = np.flatnonzero(~(np.abs(rest[3:] - rest[:-3]) <= tolerance * np.log(8)))
    return float(2 * n[off[-1]]) if len(off) else 1
