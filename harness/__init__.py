"""Check convergence claims about stochastic optimisers by simulation.

Names are imported when first used, so that `ratecheck --help` loads none of the numerical libraries.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.auditing.trace import drive as drive
    from harness.auditing.verdict import audit as audit
    from harness.claims.paths import Paths
    from harness.claims.request import check, run, sweep
    from harness.claims.result import Curve, Result, Verdict
    from harness.claims.theorem import Case, Counterexample, ForAll, Theorem, Tight
    from harness.model import assumptions, families
    from harness.model.errors import InputError, RunError
    from harness.model.experiment import Experiment
    from harness.model.rules import Rule
    from harness.model.torch_loss import ModuleLoss as ModuleLoss

_MODULES = {
    "auditing.trace": ("drive",),
    "auditing.verdict": ("audit",),
    "claims.request": ("check", "run", "sweep"),
    "claims.result": ("Curve", "Result", "Verdict"),
    "claims.paths": ("Paths",),
    "claims.theorem": ("Case", "Counterexample", "ForAll", "Theorem", "Tight"),
    "model.errors": ("InputError", "RunError"),
    "model.experiment": ("Experiment",),
    "model.rules": ("Rule",),
    "model.torch_loss": ("ModuleLoss",),
}
__all__ = [
    "Case",
    "Counterexample",
    "Curve",
    "Experiment",
    "ForAll",
    "InputError",
    "Paths",
    "Result",
    "Rule",
    "RunError",
    "Theorem",
    "Tight",
    "Verdict",
    "assumptions",
    "check",
    "families",
    "run",
    "sweep",
]  # without those that need torch


def __getattr__(name: str) -> Any:
    if name in ("assumptions", "families"):
        return importlib.import_module(f"harness.model.{name}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"harness.{module}"), name)
    raise AttributeError(f"module 'harness' has no attribute '{name}'")
