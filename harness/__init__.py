"""Check convergence claims about stochastic optimisers by simulation.

Names are imported when first used, so that `ratecheck --help` loads none of the numerical libraries.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.claims.decide import check, run
    from harness.claims.result import Result, Verdict
    from harness.claims.theorem import Case, Counterexample, ForAll, Theorem, Tight
    from harness.model import assumptions, families
    from harness.model.errors import InputError
    from harness.model.experiment import Experiment
    from harness.model.rules import Rule
    from harness.model.torch_loss import ModuleLoss as ModuleLoss

_MODULES = {
    "claims.decide": ("check", "run"),
    "claims.result": ("Result", "Verdict"),
    "claims.theorem": ("Case", "Counterexample", "ForAll", "Theorem", "Tight"),
    "model.errors": ("InputError",),
    "model.experiment": ("Experiment",),
    "model.rules": ("Rule",),
    "model.torch_loss": ("ModuleLoss",),
}
__all__ = [
    "Case",
    "Counterexample",
    "Experiment",
    "ForAll",
    "InputError",
    "Result",
    "Rule",
    "Theorem",
    "Tight",
    "Verdict",
    "assumptions",
    "check",
    "families",
    "run",
]  # without ModuleLoss, which needs torch


def __getattr__(name: str) -> Any:
    if name in ("assumptions", "families"):
        return importlib.import_module(f"harness.model.{name}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"harness.{module}"), name)
    raise AttributeError(f"module 'harness' has no attribute '{name}'")
