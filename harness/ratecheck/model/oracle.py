"""What a rule can ask of the problem: gradients on this step's sample or on new ones, and exact values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ratecheck.expr import formula, graph
from ratecheck.expr.graph import Node
from ratecheck.model.method.draws import Dealer
from ratecheck.model.method.noise import Noise, rows_drawn
from ratecheck.model.problem.objective import Objective


@dataclass(frozen=True)
class Call:
    """One sampled gradient that a step takes."""

    point: Node
    sample: int  # 0 is the step's own
    rows: Node | None
    noise: Node  # what is added


Answer = Callable[[Call], Node]


class Oracle:
    """For one reading of a rule. `answer` can stand in for the sampled gradient."""

    def __init__(
        self,
        objective: Objective,
        noise: Noise,
        query: Node,
        batch: Node | None,
        dealer: Dealer,
        answer: Answer | None = None,
    ) -> None:
        self._objective, self._noise, self._query, self._batch = objective, noise, query, batch
        self._dealer, self._answer = dealer, answer or self._sampled
        self.calls: list[Call] = []

    def _sampled(self, call: Call) -> Node:
        return self._objective.loss.gradient(call.point, call.rows) + call.noise

    def _ask(self, name: str, point: Node, sample: int, rows: Node | None, raw: Mapping[Node, Node]) -> Node:
        point = self._objective.as_point(name, point)
        call = Call(point, sample, rows, graph.substitute(self._noise.added, {self._query: point, **raw}))
        self.calls += [] if call in self.calls else [call]
        return self._answer(call)

    def g(self) -> Node:
        return self._ask("g", self._query, 0, self._batch, {})

    def _fresh_g(self, point: Node) -> Node:
        noise, deal = self._noise, self._dealer.deal
        raw = {leaf: deal(leaf.data.source, leaf.size) for leaf in noise.raw}
        rows = rows_drawn(deal("fine", noise.batch), self._objective.loss.rows) if noise.batch else None
        return self._ask(
            "fresh_g", point, 1 + max((call.sample for call in self.calls), default=0), rows, raw
        )

    @property
    def functions(self) -> Mapping[str, formula.Function]:
        return {
            "g_at": (1, lambda point: self._ask("g_at", point, 0, self._batch, {})),
            "fresh_g": (1, self._fresh_g),
            **self._objective.functions,
            **self._dealer.functions,
        }
