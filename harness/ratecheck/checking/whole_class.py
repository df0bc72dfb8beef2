"""Claims about every member of a class of functions: a search of each of its shapes."""

import dataclasses
from collections.abc import Mapping

from ratecheck.checking.search import Search
from ratecheck.claims.claim import Claim
from ratecheck.ensemble.driver import Progress
from ratecheck.ensemble.settings import Settings
from ratecheck.instances.space import Space
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.results.instances import Instances
from ratecheck.results.result import Result, Verdict


def search_class(
    claim: Claim, stated: Experiment, shapes: Mapping[str, Space], settings: Settings, progress: Progress
) -> Result:
    """The simplest shapes come first, so that a counterexample is as plain as it can be."""
    found: dict[str, Result] = {}
    for name, space in shapes.items():
        found[name] = Search(claim, space, settings.shared_by(len(shapes)), progress, thorough=False).run()
        if found[name].verdict is Verdict.REFUTED:
            break
    ranks = [Verdict.SUPPORTED, Verdict.INCONCLUSIVE, Verdict.REFUTED]
    name = max(found, key=lambda one: (ranks.index(found[one].verdict or ranks[1]), found[one].nearness))
    worst, tried = found[name], sum(result.instances for result in found.values())
    reason = f"on {name}, {worst.reason}"
    if worst.verdict is not Verdict.REFUTED:
        reason = f"{tried:,} members of {len(found)} shapes were tried; {reason}"
    return dataclasses.replace(
        worst,
        reason=reason,
        instances=tried,
        undecided=sum(result.undecided for result in found.values()),
        **Instances.joined(found).fields(),
        experiment=stated.keys(),
    )
