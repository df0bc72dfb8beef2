"""Audit every optimiser and scheduler of torch.optim, and confirm each departure with torch alone.

python benchmarks/audits.py [NAME...]

It prints each audit's CPU time, and exits with 1 if a departure is not confirmed or an audit has no verdict.
"""

import inspect
import runpy
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.optim import lr_scheduler as lrs

from ratecheck import audit

faults = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "tests/auditing/torch_faults.py")))

OPTIMISERS = {
    name: partial(kind, momentum=0.9, nesterov=True) if name == "SGD" else kind
    for name in torch.optim.__all__
    if inspect.isclass(kind := getattr(torch.optim, name)) and name != "Optimizer"
}


# The built-in rules that optimisers follow.
RULES = {
    "Adagrad": "adagrad",
    "Adam": "adam",
    "AdamW": "adamw",
    "RMSprop": "rmsprop",
    "SGD": "torch_sgd(momentum=0.9, nesterov=true)",
    "SparseAdam": "adam_eps_hat",
}


class Halving(lrs.LRScheduler):
    def get_lr(self):
        return [base * 0.5 ** (self.last_epoch // 500) for base in self.base_lrs]


def _rates(optimizer, factor=1):
    return [factor * group["lr"] for group in optimizer.param_groups]


def _two(optimizer):
    return [lrs.LinearLR(optimizer, 0.1, 1, 10), lrs.ExponentialLR(optimizer, 0.999)]


# Each with its step as a formula, where there is one.
SCHEDULERS = {
    "LRScheduler": (Halving, "lr*0.5^floor((n - 1)/500)"),
    "LambdaLR": (lambda o: lrs.LambdaLR(o, lambda k: (k + 1) ** -0.5), "lr/sqrt(n)"),
    "MultiplicativeLR": (lambda o: lrs.MultiplicativeLR(o, lambda k: 0.999), "lr*0.999^(n - 1)"),
    "StepLR": (lambda o: lrs.StepLR(o, 300, 0.5), "lr*0.5^floor((n - 1)/300)"),
    "MultiStepLR": (
        lambda o: lrs.MultiStepLR(o, [10, 600]),
        "lr*where(n > 600, 0.01, where(n > 10, 0.1, 1))",
    ),
    "ConstantLR": (lambda o: lrs.ConstantLR(o, 0.5, 10), "lr*where(n > 10, 1, 0.5)"),
    "LinearLR": (lambda o: lrs.LinearLR(o, 0.1, 1, 10), "lr*min(1, 0.01 + 0.09*n)"),
    "ExponentialLR": (lambda o: lrs.ExponentialLR(o, 0.999), "lr*0.999^(n - 1)"),
    "PolynomialLR": (lambda o: lrs.PolynomialLR(o, 1000, 2), "lr*max(0, 1 - (n - 1)/1000)^2"),
    "CosineAnnealingLR": (lambda o: lrs.CosineAnnealingLR(o, 100), "lr*(1 + cos(pi*(n - 1)/100))/2"),
    "CosineAnnealingWarmRestarts": (
        lambda o: lrs.CosineAnnealingWarmRestarts(o, 50),
        "lr*(1 + cos(pi*mod(n - 1, 50)/50))/2",
    ),
    "SequentialLR": (
        lambda o: lrs.SequentialLR(o, _two(o), [10]),
        "lr*where(n <= 10, 0.01 + 0.09*n, 0.999^(n - 11))",
    ),
    "ChainedScheduler": (lambda o: lrs.ChainedScheduler(_two(o)), "lr*min(1, 0.01 + 0.09*n)*0.999^(n - 1)"),
    "CyclicLR": (
        lambda o: lrs.CyclicLR(o, _rates(o, 0.1), _rates(o), 20, cycle_momentum=False),
        "lr*(1 - 0.9*abs(mod(n - 1, 40) - 20)/20)",
    ),
    "OneCycleLR": (lambda o: lrs.OneCycleLR(o, _rates(o), 1000, cycle_momentum=False), None),
    "ReduceLROnPlateau": (lambda o: lrs.ReduceLROnPlateau(o, factor=0.9, patience=3), None),
}


def confirmed(situation, factory, plain):
    """The name of the function that shows the departure with torch alone."""
    name = situation.name
    form = {"fused": True} if name.startswith("fused") else {}
    make, plain = partial(factory, lr=0.25, **form), partial(plain, lr=0.25)
    candidates = [
        ("late" in name or "before a first" in name, faults.raises_on_a_late_gradient, ()),
        ("float16" in name or "mixed" in name, faults.skips_16_bit_elements, ()),
        ("resumed" in name and "loading" in situation.reason, faults.loading_changes_dtypes, ()),
        (name == "transposed matrices", faults.raises_on_a_transposed_matrix, ()),
        ("complex" in name and "raised" in situation.reason, faults.refuses, (torch.complex128,)),
        ("sparse" in name and "raised" in situation.reason, faults.refuses, (torch.float64, True)),
        (name == "transposed gradients", faults.ignores_strides, (False,)),
        (name == "views of a larger tensor", faults.ignores_strides, (True,)),
        ("two steps" in name, faults.changes_the_gradient, ()),
        (name == "zero gradients, in float16", faults.differs_in_float16, (plain, 0)),
        (name == "zero gradients, in float16", faults.not_finite_in_float16, ()),
        (name == "small gradients, in float16", faults.differs_in_float16, (plain, 1e-3)),
        (name == "large gradients, in float16", faults.differs_in_float16, (plain, 400)),
    ]
    return next((show.__name__ for fits, show, more in candidates if fits and show(make, *more)), None)


def audits():
    for name, kind in OPTIMISERS.items():
        yield name, "--rule none", kind, kind, {"rule": "none"}
        forms = [form for form in ("foreach", "fused") if form in inspect.signature(kind).parameters]
        for form in forms:
            yield name, f"{form} --like plain", partial(kind, **{form: True}), kind, {"like": kind}
        if not forms:
            yield name, "--like itself", kind, kind, {"like": kind}
        if name in RULES:
            yield name, "its rule", kind, kind, {"rule": RULES[name]}
        yield name, "identified", kind, kind, {}
    for name, (schedule, step) in SCHEDULERS.items():

        def factory(params, lr, schedule=schedule):
            optimizer = torch.optim.SGD(params, lr)
            return optimizer, schedule(optimizer)

        yield name, "--rule sgd" + " --step" * bool(step), factory, factory, {"rule": "sgd", "step": step}
        yield name, "--rule none", factory, factory, {"rule": "none", "skip": ["fused"]}  # SGD's own faults
        yield name, "--like itself", factory, factory, {"like": factory}
        yield name, "identified", factory, factory, {}


def main(names):
    assert set(SCHEDULERS) == set(lrs.__all__)
    warnings.simplefilter("ignore")
    audit(torch.optim.SGD, steps=20)  # the imports
    failed = False
    for name, how, factory, plain, options in audits():
        if names and name not in names:
            continue
        start = time.process_time()
        result = audit(factory, **options)
        print(f"{name:<28}{how:<22}{time.process_time() - start:5.1f} s  {result.verdict}", flush=True)
        failed |= result.verdict == "inconclusive" and bool(options)
        for situation in result.situations:
            if situation.verdict == "refuted":
                shown = confirmed(situation, factory, plain) if name in OPTIMISERS else None
                failed |= not shown
                print(f"    {situation.name}: {shown or f'NOT CONFIRMED: {situation.reason}'}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
