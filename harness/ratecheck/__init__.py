"""Check convergence claims about stochastic optimisers by simulation.

Names are imported when first used, so that `ratecheck --help` loads none of the numerical libraries.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ratecheck.api import check, run, sweep
    from ratecheck.auditing.trace import drive as drive
    from ratecheck.auditing.verdict import audit as audit
    from ratecheck.checking.paths import Paths
    from ratecheck.checking.theorem import Case, Counterexample, ForAll, Theorem, Tight
    from ratecheck.errors import InputError, RunError
    from ratecheck.instances import assumptions, families
    from ratecheck.model.inputs.experiment import Experiment
    from ratecheck.model.method.rules import Rule
    from ratecheck.model.problem.torch_loss import ModuleLoss as ModuleLoss
    from ratecheck.results.result import Curve, Result, Verdict

_MODULES = {
    "auditing.trace": ("drive",),
    "auditing.verdict": ("audit",),
    "api": ("check", "run", "sweep"),
    "results.result": ("Curve", "Result", "Verdict"),
    "checking.paths": ("Paths",),
    "checking.theorem": ("Case", "Counterexample", "ForAll", "Theorem", "Tight"),
    "errors": ("InputError", "RunError"),
    "model.inputs.experiment": ("Experiment",),
    "model.method.rules": ("Rule",),
    "model.problem.torch_loss": ("ModuleLoss",),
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
        return importlib.import_module(f"ratecheck.instances.{name}")
    for module, names in _MODULES.items():
        if name in names:
            importlib.import_module("ratecheck.report.notebook")
            return getattr(importlib.import_module(f"ratecheck.{module}"), name)
    raise AttributeError(f"module 'ratecheck' has no attribute '{name}'")
