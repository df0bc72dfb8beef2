"""The optimiser under audit, built and stepped as a training loop would."""

import dis
import functools
import importlib.util
import inspect
import math
import random
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ratecheck.errors import InputError, missing_extra, unknown

try:
    import torch
except ImportError:
    raise missing_extra("an audit", "torch") from None

Factory = Callable[[Any, float], Any]
METRIC = re.compile("metric|loss|score", re.I)
EPOCH = re.compile("epoch|step|iter|update|count|index|^[tnki]$", re.I)


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:200]}".rstrip(": .")


def on_purpose(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` statement raised it, and not an operation that failed."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return last is not None and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def load_factory(address: Factory | str) -> Factory:
    """From "FILE.py:NAME". The file is run, with its folder on the path, as Python would run a script."""
    if callable(address):
        return address
    if not isinstance(address, str):
        raise InputError(
            f"a factory is a function f(params, lr), or FILE.py:FUNCTION, and not a {type(address).__name__}"
        )
    file, _, name = address.rpartition(":")
    path = Path(file)
    if not (spec := importlib.util.spec_from_file_location(f"audited_{path.stem}", path)) or not spec.loader:
        raise InputError(f'name the factory as FILE.py:FUNCTION, and not "{address}"')
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    sys.path[:0] = [str(path.resolve().parent), str(Path.cwd())]
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} raised {described(error)}") from None
    if not callable(factory := getattr(module, name, None)):
        raise unknown("function", name, (key for key, value in vars(module).items() if callable(value)))
    return factory


@contextmanager
def isolated() -> Iterator[None]:
    """Small tensors are slower on several threads or with oneDNN. The caller's random state is kept."""
    threads, onednn = torch.get_num_threads(), torch.backends.mkldnn.enabled
    pythons, numpys = random.getstate(), np.random.get_state()
    torch.set_num_threads(1)
    torch.backends.mkldnn.enabled = False
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.mkldnn.enabled = onednn
        random.setstate(pythons)
        np.random.set_state(numpys)


def _metric(n: int) -> float:
    """A validation loss that falls for a while, stalls and rises a little, and then falls again."""
    return (1 + 0.01 * math.sin(n)) / (1 + 8 * (n // 70) + min(n % 70, 8))


@functools.lru_cache(maxsize=64)
def _named(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [one for one in found if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]


def _arguments(owner: Any) -> list[inspect.Parameter]:
    """Of its `step`. A scheduler wraps the optimiser's own, so the class is asked first."""
    return _named(type(owner).step)[1:] if hasattr(type(owner), "step") else _named(owner.step)


class Subject:
    def __init__(self, factory: Factory, params: list[Any], lr: Any, epochs: bool = False) -> None:
        made = factory(params, lr)
        self.scheduler: Any
        self.optimizer, self.scheduler = (
            made if isinstance(made, tuple | list) and len(made) == 2 else (made, None)
        )
        if not all(hasattr(self.optimizer, name) for name in ("step", "param_groups", "state_dict")):
            raise TypeError("it must return an optimiser, or a pair (optimiser, scheduler)")
        self.steps = 0
        arguments = _arguments(self.scheduler) if self.scheduler is not None else []
        self.takes_epoch = any(EPOCH.search(one.name) for one in arguments)
        self._wanted = [
            one
            for one in arguments
            if one.default is one.empty or METRIC.search(one.name) or (epochs and EPOCH.search(one.name))
        ]
        self._train()

    def _train(self) -> None:
        """Schedule-free optimisers have modes, as modules do."""
        getattr(self.optimizer, "train", lambda: None)()

    def evaluate(self) -> None:
        getattr(self.optimizer, "eval", lambda: None)()
        self._train()

    def step(self) -> None:
        self.optimizer.step()
        self.schedule()

    def schedule(self) -> None:
        """What the scheduler's `step` asks for is the number of steps so far, or else a metric."""
        self.steps += 1
        if self.scheduler is not None:
            given = {
                one: self.steps
                if EPOCH.search(one.name) and not METRIC.search(one.name)
                else _metric(self.steps)
                for one in self._wanted
            }
            self.scheduler.step(
                *(value for one, value in given.items() if one.kind is one.POSITIONAL_ONLY),
                **{one.name: value for one, value in given.items() if one.kind is not one.POSITIONAL_ONLY},
            )

    def saved(self) -> list[Any]:
        return [part.state_dict() for part in (self.optimizer, self.scheduler) if part is not None]

    def load(self, saved: list[Any], steps: int) -> None:
        for part, state in zip((self.optimizer, self.scheduler), saved, strict=False):
            part.load_state_dict(state)
        self.steps = steps
        self._train()

    def state(self, param: Any) -> dict[str, Any]:
        state = getattr(self.optimizer, "state", None)
        own = state.get(param) if isinstance(state, Mapping) else None
        return dict(own) if isinstance(own, Mapping) else {}

    def tensors(self, param: Any) -> dict[str, Any]:
        """The tensors in a parameter's state, with those in its lists and tables."""
        return dict(_tensors("", self.state(param)))

    @property
    def settings(self) -> dict[str, Any]:
        """The numbers and the switches of its first group."""
        group = dict(self.optimizer.param_groups[0])
        if isinstance(group.get("betas"), tuple | list):
            group |= zip(("beta1", "beta2"), group["betas"], strict=False)
        return {key: value for key, value in group.items() if isinstance(value, int | float | None)}


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if torch.is_tensor(value):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(f"{name}.{key}" if name else str(key), item)
