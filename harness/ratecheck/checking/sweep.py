"""A map of the measured and the claimed exponent over one or two ranges."""

import dataclasses

from ratecheck.checking.check import run_checks
from ratecheck.checking.search import check_of, named
from ratecheck.claims.claim import Claim
from ratecheck.ensemble.driver import Progress
from ratecheck.ensemble.settings import Settings
from ratecheck.errors import InputError
from ratecheck.instances.space import Space
from ratecheck.results.instances import Instances
from ratecheck.results.result import Cell, Result, Verdict

MOST_CELLS, AT_ONCE = 10_000, 32


def sweep(claim: Claim, space: Space, points: int, settings: Settings, progress: Progress) -> Result:
    """The cells share one error budget, so none is marked as failing by chance."""
    if space.family or len(space.axes) not in (1, 2):
        raise InputError('a sweep needs one loss, and one or two names in [vary], such as p = "0.5..1"')
    if not 2 <= points <= 100 or len(grid := space.grid(points)) > MOST_CELLS:
        raise InputError(f"a sweep has 2 to 100 points on a range, and {MOST_CELLS:,} cells at most")
    own, cells, kept = settings.shared_by(len(grid)).lighter(), [], Instances()
    worst: tuple[tuple[bool, float], str, Result] | None = None
    for first in range(0, len(grid), AT_ONCE):
        part = grid[first : first + AT_ONCE]
        results = run_checks([check_of(claim, space, values, own) for values in part], progress)
        for values, result in zip(part, results, strict=True):
            seen = (
                result.exponent.estimate if result.exponent and abs(result.exponent.estimate) < 10 else None
            )
            claimed = result.predicted_exponent if result.verdict else None
            cells.append(Cell(values, result.verdict, seen, claimed))
            kept.add(cells[-1].name, result)
            rank = (result.verdict is Verdict.REFUTED, result.nearness)
            worst = (rank, named(values), result) if not worst or rank > worst[0] else worst
    assert worst
    _, name, result = worst
    counts = {verdict: sum(cell.verdict is verdict for cell in cells) for verdict in Verdict}
    verdict = next((v for v in (Verdict.REFUTED, Verdict.INCONCLUSIVE, Verdict.SUPPORTED) if counts[v]), None)
    told = (
        ", ".join(f"{number} {verdict}" for verdict, number in counts.items()) if verdict else "all measured"
    )
    return dataclasses.replace(
        result,
        kind="sweep",
        verdict=verdict,
        reason=f"{len(cells)} cells: {told}; with {name}, {result.reason}",
        experiment=space.experiment.keys(),
        **kept.fields(),
        suggestion=None,
        instances=len(cells),
        undecided=counts[Verdict.INCONCLUSIVE],
        cells=cells,
    )
