"""Work on other processes and machines: a Dask cluster, or any executor. A failure there is a RunError."""

import functools
import hashlib
import importlib
import logging
import pickle
import socket
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ratecheck.errors import InputError, RunError, missing_extra

PATIENCE = 30.0  # seconds for a scheduler to answer, and for a cluster with no workers to get one
LIBRARIES = {"torch": ("torch",), "gpu": ("torch", "triton")}  # that fix an engine's bits, beside the usual
LOST = "the Dask scheduler was lost, or cancelled the work; restart it and its workers, and run again"
SAME = "install the same code and libraries on every machine, and restart the workers"


def _source_digest() -> str:
    (root,) = map(Path, sys.modules[__name__.partition(".")[0]].__path__)
    sources = sorted(
        (path.relative_to(root).parts, path.read_bytes().splitlines())
        for path in root.rglob("*.py")
        if all(part.isidentifier() for part in path.relative_to(root).with_suffix("").parts)
    )
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:12]


_SOURCE = _source_digest()  # on import, since a process keeps running the code that it loaded


def _versions(engine: str) -> dict[str, str]:
    """Of what computes a stretch in this process."""
    found = {"ratecheck source": _SOURCE, "Python": "{}.{}".format(*sys.version_info)}
    for name in ("numpy", "scipy", "llvmlite", *LIBRARIES.get(engine, ())):
        found[name] = importlib.import_module(name).__version__.partition("+")[0]
    return found


@dataclass(frozen=True, eq=False, repr=False)  # Dask names a task by its repr
class _Task:
    """A call that returns its error, so that whatever its future raises is a failure of the executor."""

    engine: str
    call: Callable[[], Any]

    def __call__(self) -> Any:
        try:
            return self.call()
        except Exception as error:
            return error

    def __reduce__(self) -> tuple[Any, ...]:
        """As bytes that are opened only when the task runs: a process that cannot open a task may hang."""
        try:
            dumps = importlib.import_module("cloudpickle").dumps
        except ImportError:
            dumps = pickle.dumps
        parcel = _Parcel(self.engine, _versions(self.engine), dumps(self.call))
        return functools.partial, (pickle.loads, pickle.dumps(parcel))


@dataclass(frozen=True)
class _Parcel:
    """Unpickling it runs the call."""

    engine: str
    versions: dict[str, str]
    call: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _on_worker, (self.engine, self.versions, self.call)


def _on_worker(engine: str, versions: dict[str, str], call: bytes) -> Any:
    for name, own in _versions(engine).items():
        if own != versions[name]:
            return RunError(
                f"a worker on {socket.gethostname()} has {name} {own}, and this process has "
                f"{versions[name]}, which can change the result; {SAME}"
            )
    done = _Task(engine, pickle.loads(call))()
    if isinstance(done, Exception):
        done.add_note("".join(["On a worker:\n", *traceback.format_tb(done.__traceback__)]))
        pickle.loads(pickle.dumps(done))  # better to fail here: Dask's executor hangs on what it cannot load
    return done


@contextmanager
def spread(executor: Executor, engine: str, calls: Sequence[Callable[[], Any]]) -> Iterator[Iterable[Any]]:
    """Start the calls, and give their results in order. Leaving cancels those that have not begun."""
    dask = sys.modules.get("distributed.cfexecutor")
    client = vars(executor)["_client"] if dask and isinstance(executor, dask.ClientExecutor) else None
    futures: list[Future[Any]] = []

    @contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except RunError:
            raise
        except Exception as error:
            if isinstance(error, BrokenExecutor):
                futures.clear()  # a pool that is failing its futures trips over a cancelled one
            raise RunError(_explanation(error, client)) from None

    def results() -> Iterator[Any]:
        while futures:
            with explained():
                done = _watched(futures[0], client) if client else futures[0].result()
            del futures[0]
            if isinstance(done, Exception):
                raise done
            yield done

    try:
        with explained():
            futures.extend(executor.submit(_Task(engine, call)) for call in calls)
        yield results()
    finally:
        if not client or client.status == "running":
            for future in futures:
                future.cancel()


def _watched(future: Future[Any], client: Any) -> Any:
    """The result. Dask itself would wait for ever for a worker, or for a scheduler that has gone silent."""
    staffed = time.monotonic()
    while True:
        with suppress(TimeoutError):
            future.exception(timeout=1)
        if future.done():
            return future.result()
        if _has_workers(client):
            staffed = time.monotonic()
        elif time.monotonic() - staffed > PATIENCE:
            raise RunError(
                f"the Dask cluster has had no workers for {PATIENCE:g} s; "
                f"start some with 'dask worker {client.scheduler.address}', and run again"
            )


def _has_workers(client: Any) -> bool:
    if client.status == "running":
        with suppress(OSError):
            return bool(client.nthreads(callback_timeout=PATIENCE))
    raise RunError(LOST)


def _explanation(error: Exception, client: Any) -> str:
    if client and (client.status != "running" or isinstance(error, CancelledError)):
        return LOST
    if isinstance(error, BrokenExecutor):
        return "a worker died and broke the executor; see that it has enough memory, and use a new executor"
    if client and isinstance(error, sys.modules["distributed"].KilledWorker):
        return "every worker that took one part of the run died; see their logs, and give them more memory"
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    if isinstance(error, ImportError | AttributeError | InputError):
        return f"a worker cannot load its work ({cause}); {SAME}"
    return f"the executor failed ({cause}); see that it is open, and that the loss can be pickled"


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
    _silence_dask()
    try:
        client = Client(address, timeout=5, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"no Dask scheduler answers at {address}; start one with 'dask scheduler'") from None
    try:
        if not _has_workers(client):
            raise InputError(f"the scheduler has no workers; start some with 'dask worker {address}'")
        yield client.get_executor(pure=False)
    finally:
        with suppress(OSError):
            client.close(timeout=2)


def _silence_dask() -> None:
    """For good, since Dask also logs while the interpreter exits."""
    warnings.filterwarnings("ignore", module="distributed")
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("distributed", "tornado", "asyncio", "concurrent"):
            logger = logging.getLogger(name)
            logger.handlers, logger.propagate = [logging.NullHandler()], False
