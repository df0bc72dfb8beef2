"""The optimiser under audit, built and stepped as a training loop would."""

import copy
import importlib.util
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ratecheck.errors import InputError, missing_extra, unknown

try:
    import torch
except ImportError:
    raise missing_extra("an audit", "torch") from None

Factory = Callable[[Any, float], Any]


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:200]}".rstrip(": .")


def load_factory(address: str) -> Factory:
    """From "FILE.py:NAME". The file is run, with its folder on the path, as Python would run a script."""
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
    """Small tensors are slower on several threads, and the caller's random state is left as it was."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.set_num_threads(threads)


class Subject:
    def __init__(self, factory: Factory, params: list[Any], lr: float) -> None:
        made = factory(params, lr)
        self.scheduler: Any
        self.optimizer, self.scheduler = (
            made if isinstance(made, tuple | list) and len(made) == 2 else (made, None)
        )
        if not all(hasattr(self.optimizer, name) for name in ("step", "param_groups", "state_dict")):
            raise TypeError("it must return an optimiser, or a pair (optimiser, scheduler)")
        self._train()

    def _train(self) -> None:
        """Schedule-free optimisers have modes, as modules do."""
        getattr(self.optimizer, "train", lambda: None)()

    def step(self) -> None:
        self.optimizer.step()
        if self.scheduler is not None:
            self.scheduler.step()

    def take_over(self, other: "Subject") -> None:
        for own, old in ((self.optimizer, other.optimizer), (self.scheduler, other.scheduler)):
            if own is not None:
                own.load_state_dict(copy.deepcopy(old.state_dict()))
        self._train()

    def state(self, param: Any) -> dict[str, Any]:
        return dict(getattr(self.optimizer, "state", {}).get(param, {}))
