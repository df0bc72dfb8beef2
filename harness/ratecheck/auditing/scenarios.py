"""The situations in which an optimiser is driven: those where reported bugs have lived."""

from collections.abc import Callable
from dataclasses import dataclass, replace

LONG = 4096
FACTORS = {"weight_decay": 2, "eps": 2, "momentum": 0.5, "beta1": 0.5, "beta2": 0.75}
SEVERAL = ((5,), (3, 4), (), (2, 3, 2, 2), (67,))
THREE = ((6,), (3, 4), (5,))


@dataclass(frozen=True)
class Scenario:
    """Tensor i takes item i of each tuple, in a cycle. Its gradient is scale·(tanh(x) + normal noise)."""

    name: str
    shapes: tuple[tuple[int, ...], ...] = ((8,),)
    dtypes: tuple[str, ...] = ("float64",)
    lr: float = 0.07
    steps: int = 60
    groups: tuple[float, ...] = ()  # each group's rate, over lr
    scale: Callable[[int, int], float | None] = lambda n, i: 1  # None: the tensor has no gradient at step n
    transposed: bool = False  # matrices are stored by columns
    reuse: bool = False  # gradients are written into the tensors that are there
    halved_at: int | None = None  # the rate is halved by hand before this step
    own_options: tuple[str, ...] = ()  # those of `FACTORS` that the last group sets for itself
    resumed_at: tuple[int, ...] = ()  # after these steps it is saved, and loaded into a new optimiser


def _gaps(n: int, i: int) -> float | None:
    return None if n > 1 and ((n * (i + 2)) % 7 < 2 or n == 10) else 1


def _late(n: int, i: int) -> float | None:
    return None if i == 0 and n <= 3 else 1


_GROUPED = Scenario("groups with different rates", THREE, groups=(1, 0.3, 2))
SCENARIOS = (
    Scenario("one tensor"),
    *(Scenario(f"lr = {lr:g}", lr=lr) for lr in (1e-5, 1e-3, 1)),
    Scenario("tiny gradients", THREE, scale=lambda n, i: 1e-6 / 1000**i),
    Scenario("huge gradients", THREE, scale=lambda n, i: 1e4 * 1e4**i),
    Scenario(
        "gradients that shrink, or are 0", THREE, scale=lambda n, i: 1 if n < 20 else (1e-3, 0, n % 2)[i]
    ),
    Scenario("gradients written in place", THREE, reuse=True),
    Scenario("several tensors", SEVERAL, transposed=True),
    _GROUPED,
    Scenario("a group with options of its own", THREE[:2], groups=(1, 1), own_options=tuple(FACTORS)),
    Scenario("the rate changed by hand", halved_at=20),
    Scenario("missing gradients", (*THREE, (4,)), groups=(1, 1), scale=_gaps),
    Scenario("a first gradient that comes late", THREE, scale=_late),
    Scenario("a long run", steps=LONG),
    Scenario("float32", SEVERAL, ("float32",), steps=300, scale=lambda n, i: (1, 1, 1, 1e-9, 1e9)[i]),
    Scenario("bfloat16", ((8,), (67,)), ("bfloat16",), lr=0.25, steps=700),
    Scenario("mixed dtypes", SEVERAL, ("float32", "float64", "bfloat16")),
    *(
        replace(_GROUPED, name=f"resumed, in {dtype}", dtypes=(dtype,), steps=330, resumed_at=(0, 4, 25, 301))
        for dtype in ("float64", "float32", "bfloat16")
    ),
    Scenario(
        "resumed, with mixed dtypes and missing gradients",
        SEVERAL,
        ("bfloat16", "float32"),
        scale=_gaps,
        resumed_at=(10,),
    ),
)
# Short, and with gradients of every size, so that each coefficient shows.
PROBE = Scenario(
    "a probe", ((4,),) * 4, steps=14, halved_at=8, scale=lambda n, i: 1e-3**i / (1 + 30 * (n > 9))
)
