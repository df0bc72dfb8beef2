"""A Dask cluster as an executor."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from harness.model.errors import InputError, missing_extra


@contextmanager
def connected(address: str | None) -> Iterator[Executor | None]:
    """The cluster at this address, if one is given. Dask reruns the work of a worker that dies."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("--scheduler", "cluster") from None
    try:
        client = Client(address, timeout=5, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"no Dask scheduler answers at {address}; start one with 'dask scheduler'") from None
    with client:
        if not client.nthreads():
            raise InputError(f"the scheduler has no workers; start some with 'dask worker {address}'")
        yield client.get_executor(pure=False)
