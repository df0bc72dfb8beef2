"""A saved state on its way through `torch.save` and `torch.load`, in memory."""

import io
import pickle
import weakref
from types import FunctionType, SimpleNamespace
from typing import Any

from ratecheck.auditing.subject import torch

_NAMED: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def _named(key: int) -> Any:
    return _NAMED[key]


class _Pickler(pickle.Pickler):
    """A module's own classes and functions come back even if it cannot be imported, or was loaded twice."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, type | FunctionType) or value is _named or "<" in value.__qualname__:
            return NotImplemented
        _NAMED[id(value)] = value
        return _named, (id(value),)


def reloaded(state: Any) -> Any:
    """Any object may be in it: the bytes are our own, and what `weights_only` refuses is no fault."""
    file = io.BytesIO()
    torch.save(state, file, pickle_module=SimpleNamespace(__name__="pickle", Pickler=_Pickler))
    file.seek(0)
    return torch.load(file, weights_only=False)
