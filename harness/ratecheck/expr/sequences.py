"""Formulas in n alone: schedules, predicted rates and bounds."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import graph
from ratecheck.expr.evaluate import Arrays, evaluate
from ratecheck.expr.graph import STEP, N, Node
from ratecheck.expr.leading import CONSTANT, leading
from ratecheck.expr.ops import ELEMENTWISE, Array, Op

CHUNK = 1 << 13
TOLERATED = 1e-5  # the relative error from cancellation up to which floats are used


class Sequence:
    """A scalar formula in n.

    Where plain arithmetic overflows on the way, as in `gamma(n + 1)/gamma(n + 1.5)`, the value comes
    from arithmetic on logarithms.
    """

    def __init__(self, root: Node) -> None:
        self.root = root
        self._nodes = graph.order([root])
        used = graph.operations([root], STEP)
        self._sums = Op.CUMSUM in used
        powers = any(node.op == Op.POW and node.args[1].varies for node in self._nodes)
        self._overflows = powers or bool(used & {Op.GAMMA, Op.EXP})
        self.stepwise = self._sums or Op.CALL in used
        waves = any(node.op in (Op.SIN, Op.COS) and not _bounded(node.args[0]) for node in self._nodes)
        self.smooth = not (self.stepwise or waves or used & {Op.FLOOR, Op.EQ, Op.GCD})
        # The largest n worth asking for: sums cost every n on the way, and the others lose their digits.
        self._farthest = 20 if self.stepwise else 30 if Op.GAMMA in used else 300 if self.smooth else 50
        # For each mode, the running sums at the start of each chunk reached so far.
        self._carries: dict[bool, list[dict[Node, Any]]] = {False: [{}], True: [{}]}

    @property
    def reach(self) -> float:
        """The largest n at which floats give its value."""
        if self.cancelled is None:
            return 2.0**self._farthest
        n = 2.0 ** np.arange(1, len(self.cancelled) + 1)
        return max(float(n[np.argmin(self._agrees(n, self.cancelled))]) / 2, 2.0**12)

    @functools.cached_property
    def cancelled(self) -> Array | None:
        """Where terms cancel so far that floats lose it: its logarithm at n = 2, 4, 8, ..."""
        if not self.smooth or not self.root.varies or leading(self.root):
            return None
        from ratecheck.expr.precise import precise_logs

        n = 2.0 ** np.arange(1, self._farthest + 1)
        probed = precise_logs(self.root, probes := n[29::15])
        return None if probed is None or self._agrees(probes, probed).all() else precise_logs(self.root, n)

    def _agrees(self, n: Array, logs: Array) -> Array:
        return np.isclose(self.log(n), logs, rtol=1e-12, atol=TOLERATED)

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
            return self._evaluate(n.ravel(), {}, logs).reshape(1 + logs, *n.shape)
        chunks, places = np.divmod(n.astype(np.int64) - 1, CHUNK)
        result = np.empty((1 + logs, *n.shape))
        for chunk in np.unique(chunks).tolist():
            for earlier in range(len(self._carries[logs]) - 1, chunk):
                _chunk(self, earlier, logs)
            result[:, chunks == chunk] = _chunk(self, chunk, logs)[:, places[chunks == chunk]]
        return result

    def _evaluate(self, n: Array, carry: dict[Node, Any], logs: bool) -> Array:
        plain: dict[Node, Any] = {N: n.reshape(1, 1, -1)}
        signed: dict[Node, tuple[Any, Any]] = {}
        with np.errstate(all="ignore"):
            for node in self._nodes:
                args = [plain[arg] for arg in node.args]
                if node.op in (Op.MUL, Op.DIV) and self._overflows and not logs:
                    # An overflow must reach the root as NaN, and not as a wrong but finite number.
                    args = [np.where(np.isinf(arg), np.nan, arg) for arg in args]
                if node.op == Op.CUMSUM:
                    plain[node] = np.cumsum(args[0] + 0 * plain[N], axis=-1) + carry.get(node, 0.0)
                    carry[node] = plain[node][..., -1:].copy()
                elif node.op == Op.CALL:
                    whole = (np.broadcast_to(arg, (1, 1, len(n))).ravel().astype(np.int64) for arg in args)
                    values = [
                        _called(node.data, at) for at in zip(*(arg.tolist() for arg in whole), strict=True)
                    ]
                    plain[node] = np.array(values, dtype=float).reshape(1, 1, -1)
                elif node is not N:
                    plain[node] = Arrays().operation(node)(*args)
                if logs and node.dtype != "bool":
                    signed[node] = _in_logs(node, plain, signed, carry)
                    sign, log = signed[node]
                    lost = ~np.isfinite(plain[node]) | (plain[node] == 0)
                    plain[node] = (
                        np.where(lost, sign * np.exp(log), plain[node]) if lost.any() else plain[node]
                    )
        parts = signed[self.root] if logs else (plain[self.root],)
        return np.array([np.broadcast_to(part, (1, 1, len(n))).ravel() for part in parts])


def _bounded(node: Node) -> bool:
    """Whether the formula is known to have a finite limit, so that its sine does not oscillate."""
    return not node.varies or bool((term := leading(node)) and term.order <= CONSTANT)


def _called(function: Any, at: tuple[int, ...]) -> float:
    try:
        return float(function(*at))
    except (ArithmeticError, ValueError):  # undefined there, as a formula can be
        return np.nan
    except (TypeError, IndexError) as error:
        raise InputError(f"the step must give a number for each n from 1; at n = {at[0]}: {error}") from error


@functools.lru_cache(maxsize=640)
def _chunk(sequence: Sequence, chunk: int, logs: bool) -> Array:
    """The values over one chunk, once those before it have been reached."""
    carries = sequence._carries[logs]
    carry = dict(carries[chunk])
    values = sequence._evaluate(np.arange(1.0, CHUNK + 1) + chunk * CHUNK, carry, logs)
    if chunk + 1 == len(carries):
        carries.append(carry)
    return values


def _in_logs(
    node: Node, plain: dict[Node, Any], signed: dict[Node, tuple[Any, Any]], carry: dict[Any, Any]
) -> tuple[Any, Any]:
    """The node's sign and the logarithm of its size."""
    direct = np.sign(plain[node]), np.log(np.abs(plain[node]))
    if node.op not in (*ELEMENTWISE, Op.CUMSUM) or node.op in (Op.SIN, Op.COS, Op.TANH, Op.FLOOR, Op.SIGN):
        return direct
    (s, a), (t, b) = signed[node.args[node.op == Op.WHERE]], signed[node.args[-1]]
    first, last = plain[node.args[0]], plain[node.args[-1]]
    match node.op:
        case Op.MUL | Op.DIV:
            return s * t, a + b if node.op == Op.MUL else a - b
        case Op.NEG | Op.ABS | Op.SQRT:
            return {Op.NEG: -s, Op.ABS: abs(s), Op.SQRT: np.sqrt(s)}[node.op], a / (1 + (node.op == Op.SQRT))
        case Op.POW:
            return np.power(s, last), np.where(last == 0, 0, a * last)
        case Op.EXP:
            return np.ones_like(first), first
        case Op.LOG:
            return np.where(s > 0, np.sign(a), np.nan), np.log(abs(a))
        case Op.GAMMA:
            from scipy.special import gammaln, gammasgn

            return gammasgn(first), gammaln(first)
        case Op.ADD | Op.SUB:
            top = np.where(np.isfinite(np.maximum(a, b)), np.maximum(a, b), 0)
            scaled = ELEMENTWISE[node.op](s * np.exp(a - top), t * np.exp(b - top))
            sign, log = np.sign(scaled), np.log(abs(scaled)) + top
        case Op.WHERE | Op.MIN | Op.MAX:
            below = np.where(s == t, s * a < s * b, s < t)
            pick = first if node.op == Op.WHERE else below == (node.op == Op.MIN)
            return np.where(pick, s, t), np.where(pick, a, b)
        case Op.CUMSUM if np.all(s >= 0):
            running = np.logaddexp.accumulate(a + 0 * plain[N], axis=-1)
            sign, log = np.ones_like(running), np.logaddexp(running, carry.get((node, "log"), -np.inf))
            carry[node, "log"] = log[..., -1:].copy()
        case _:
            return direct
    usable = (np.abs(direct[1]) < 600) | ((node.op != Op.CUMSUM) & (np.abs(np.maximum(a, b)) < 600))
    return np.where(usable, direct[0], sign), np.where(usable, direct[1], log)


@functools.lru_cache(maxsize=256)
def sequence_of(root: Node) -> Sequence:
    """Shared, so that running sums and asymptotes are worked out once."""
    return Sequence(root)


def evaluate_at(roots: list[Node], inputs: Mapping[Node, Any], n: Any) -> list[Array]:
    """As `evaluate`, with each path at its own n."""
    scheduled = [node for node in graph.shared_by_paths(roots) if node.varies]
    return evaluate(roots, {**inputs, N: n, **{node: sequence_of(node)(n) for node in scheduled}})
