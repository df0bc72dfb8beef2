"""The same simulations in JAX, in batched eager torch and in NumPy: float64 state and float32 normals.

A peer takes so many steps from the start, a multiple of `steps_per_call`, and returns each path's sum.
"""

import functools
import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from cases import Case

Peer = Callable[[int], np.ndarray]


def steps_per_call(paths: int, device: str) -> int:
    """Enough to hide the cost of a call, and few enough for the slowest peer."""
    return 16 if device == "cpu" and paths > 10_000 else 256


def noise(case: Case, xp: Any, normal: Callable[[], Any], uniform: Callable[..., Any]) -> Any:
    """`uniform(bits)` is on (-1, 1)."""
    law = case.noise.partition("(")[0]
    if law == "gaussian":
        return normal()
    if law in ("uniform", "rademacher"):
        return 2 * uniform(32) if law == "uniform" else xp.sign(uniform(32))
    if case.scheme:
        return uniform(32)
    u = uniform(64)
    if law == "student_t":
        return xp.sqrt(6 * (xp.exp(-xp.log(abs(u)) / 3) - 1)) * xp.cos(math.pi * uniform(64, 1))
    if law == "pareto":
        return xp.sign(u) * xp.exp(-xp.log(abs(u)) / 6)
    return 3 * xp.sign(u) * (abs(u) < 0.1) if law == "spikes" else abs(u) * 256


def advance(
    case: Case, xp: Any, arrays: dict[str, Any], state: tuple[Any, ...], n: Any, drawn: Any
) -> tuple[Any, ...]:
    """One step. Over data, what is drawn is row numbers."""
    x, m, v, total = state
    step = 0.02 / n**0.5
    if case.scheme:
        return *case.scheme.step(xp, arrays, x, m, v, step, drawn), total + (x * x).sum(0)
    if case.batch:
        picked = arrays["columns"][:, drawn]
        g, total = case.gradient(xp, x, arrays, picked[:-1], picked[-1]), total + (x * x).sum(0)
    else:
        g = case.gradient(xp, x, arrays)
        g, total = g + drawn, total + (g * g).sum(0)
    if case.method == "adam":
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        x = x - step / (1 - 0.9**n) * m / (xp.sqrt(v * (1 / (1 - 0.999**n))) + 1e-8)
    elif case.method == "sgd":
        x = x - step * g
    else:
        m = 0.9 * m + step * g
        x = x - m
    if case.domain:
        x = (
            x.clip(-0.5, 0.5)
            if "box" in case.domain
            else x * (0.75 / xp.sqrt((x * x).sum(0)).clip(0.75, None))
        )
    return x, m, v, total


def _setup(
    case: Case, paths: int, convert: Callable[[np.ndarray], Any]
) -> tuple[dict[str, Any], tuple[Any, ...]]:
    arrays = {**case.arrays, **({"columns": case.arrays["data"].T.copy()} if case.batch else {})}
    x, unused = np.full((case.d, paths), 0.1), np.zeros(())
    state = (
        x,
        unused if case.method == "sgd" else 0 * x,
        0 * x if case.method == "adam" else unused,
        np.zeros(paths),
    )
    if case.scheme:
        state = (x, *map(np.asarray, case.scheme.first(arrays, x)), state[3])
    return {name: convert(array) for name, array in arrays.items()}, tuple(map(convert, state))


def _eager(case: Case, paths: int, xp: Any, convert: Any, normal: Any, uniform: Any, whole: Any) -> Peer:
    arrays, first = _setup(case, paths, convert)

    def run(count: int) -> np.ndarray:
        state = first
        for n in range(1, count + 1):
            drawn = noise(case, xp, normal, uniform)
            state = advance(
                case, xp, arrays, state, n, whole(drawn) if case.batch and not case.scheme else drawn
            )
        return state[3] if xp is np else state[3].cpu().numpy()

    return run


def numpy_peer(case: Case, paths: int) -> Peer:
    random, shape = np.random.default_rng(1), (case.draws, paths)
    return _eager(
        case,
        paths,
        np,
        np.asarray,
        lambda: random.standard_normal(shape, np.float32),
        lambda bits, _=0: 2 * random.random(shape, f"float{bits}") - 1,
        lambda drawn: drawn.astype(int).clip(0, 255),
    )


def torch_peer(case: Case, paths: int, device: str) -> Peer:
    import torch

    shape, types = (case.draws, paths), {32: torch.float32, 64: torch.float64}
    return _eager(
        case,
        paths,
        torch,
        lambda array: torch.tensor(array, device=device),
        lambda: torch.randn(shape, device=device),
        lambda bits, _=0: torch.empty(shape, dtype=types[bits], device=device).uniform_(-1, 1),
        lambda drawn: drawn.long().clamp_(0, 255),
    )


def jax_peers(case: Case, paths: int, device: str) -> list[Peer]:
    """`jit` and `scan`, in variants: which generator, noise by step or in bulk, unrolled or not."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    arrays, first = _setup(case, paths, jnp.asarray)
    length = steps_per_call(paths, device)

    def draw(key: Any, *leading: int) -> Any:
        shape = (*leading, case.draws, paths)
        drawn = noise(
            case,
            jnp,
            lambda: jax.random.normal(key, shape, jnp.float32),
            lambda bits, i=0: jax.random.uniform(
                jax.random.fold_in(key, 1) if i else key, shape, f"float{bits}", -1, 1
            ),
        )
        return drawn.astype(jnp.int32) if case.batch and not case.scheme else drawn

    def steps(bulk: int, unroll: int, key: Any, state: Any, done: Any) -> Any:
        def one(state: Any, n: Any) -> tuple[Any, None]:
            return advance(case, jnp, arrays, state, n * 1.0, draw(jax.random.fold_in(key, n))), None

        def many(state: Any, n: Any) -> tuple[Any, None]:
            inputs = n * 1.0, draw(jax.random.fold_in(key, n[0]), bulk)
            return jax.lax.scan(
                lambda s, given: (advance(case, jnp, arrays, s, *given), None), state, inputs, unroll=unroll
            )

        n = done + jnp.arange(1, length + 1)
        return (
            jax.lax.scan(many, state, n.reshape(-1, bulk))
            if bulk
            else jax.lax.scan(one, state, n, unroll=unroll)
        )[0]

    def build(generator: str, bulk: int, unroll: int) -> Peer:
        key = jax.random.key(1, impl=generator)
        compiled = jax.jit(functools.partial(steps, bulk, unroll)).lower(key, first, 0).compile()

        def run(count: int) -> np.ndarray:
            state = first
            for done in range(0, count, length):
                state = compiled(key, state, done)
            return np.asarray(state[3])

        return run

    if device == "cpu":
        variants = list(itertools.product(("threefry2x32", "rbg"), (0, 64 if paths < 10_000 else 2), [1]))
    else:
        variants = [("threefry2x32", 0, 4), ("threefry2x32", 64, 8), ("rbg", 64, 8)]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(build, *zip(*variants, strict=True)))
