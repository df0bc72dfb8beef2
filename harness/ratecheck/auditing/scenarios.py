"""The situations in which an optimiser is driven: those where reported bugs have lived."""

from collections.abc import Callable
from dataclasses import dataclass, replace

Shape = tuple[int, ...]

LONG = 4096
SAVED = (4, 7, 1000)  # a run that is resumed after one of these steps goes through torch.save
FACTORS = {"weight_decay": 2, "eps": 2, "momentum": 0.5, "beta1": 0.5, "beta2": 0.75}
# Many optimisers treat a matrix in its own way only from some size, and a tall one as its transpose.
SEVERAL = ((5,), (8, 12), (), (8, 2, 2, 2), (67,), (12, 8))
THREE = ((6,), (8, 8), (5,))
FLOATS = ("float64", "float32", "bfloat16", "float16")


@dataclass(frozen=True)
class Scenario:
    """Tensor i takes item i of each tuple, in a cycle. Its gradient is scale·(tanh(x) + normal noise)."""

    name: str
    shapes: tuple[Shape, ...] = ((8,),)
    dtypes: tuple[str, ...] = ("float64",)
    lr: float = 0.07
    steps: int = 24
    groups: tuple[float, ...] = ()  # each group's rate, over lr
    start: float = 1  # a factor on the parameters' first values
    scale: Callable[[int, int], float | None] = lambda n, i: 1  # None: the tensor has no gradient at step n
    steady: bool = False  # every gradient is the first one
    negated: bool = False  # gradients are handed over with the other sign
    extreme: bool = False  # a sound optimiser may overflow here
    layout: str = ""  # "transposed", "gradients transposed", "channels last" or "view"
    sparse: str = ""  # the rows that a sparse gradient holds: "all" or "some"
    reuse: bool = False  # gradients are written into the tensors that are there
    repeated: bool = False  # each gradient is left in place for a second step
    closure: bool = False  # gradients come only from a closure
    closure_needed: bool = False  # every step gets one, besides the gradients
    evaluations: int | None = None  # after so many calls in a step, the closure's gradient is 0
    epochs: bool = False  # the scheduler is given the epoch, though it does not need it
    tensor_lr: bool = False
    halved_at: int | None = None  # the rate is halved by hand before this step
    added_at: int | None = None  # the last tensor joins, in a group of its own, before this step
    evaluated_at: int | None = None  # `eval` and `train` are called before this step
    own_options: tuple[str, ...] = ()  # those of `FACTORS` that the last group sets for itself
    options: tuple[tuple[str, bool], ...] = ()  # set in every group
    resumed_at: tuple[int, ...] = ()  # after these steps it is saved, and loaded into a new optimiser

    @property
    def exotic(self) -> bool:
        """Whether torch itself lacks operations for it, so that any error may only mean "not supported"."""
        return bool(self.sparse) or any(name.startswith(("complex", "float16")) for name in self.dtypes)


def _gaps(n: int, i: int) -> float | None:
    return None if n > 1 and ((n * (i + 2)) % 7 < 2 or n == 6) else 1


def _late(n: int, i: int) -> float | None:
    return None if i == 0 and n <= 3 else 1


def _zeros(n: int, i: int) -> float:
    """Always, at first, and after a while."""
    return (0, n > 3, n < 4)[i % 3]


def _sizes(n: int, i: int) -> float:
    """A norm that is near 1 would hide a normalisation that should not be there."""
    return (1, 1, 8)[i % 3]


def _throughout(last: int) -> tuple[int, ...]:
    """Each early step; the round numbers at which phases end; and steps between those."""
    round_ = {k * 10**power for k in (1, 2, 3, 4, 5) for power in range(1, 5)}
    return tuple(n for n in sorted({*range(13), *round_, *(int(1.4**k) for k in range(40))}) if n < last)


_MATRICES = ((67,), (8, 8), (16, 9))
_GROUPED = Scenario("groups with different rates", THREE, groups=(1, 0.3, 2))
LONG_RUN = Scenario("a long run", ((8, 8),), lr=0.5, steps=LONG)
ONE, MANY = Scenario("one tensor"), Scenario("several tensors", SEVERAL)
SCENARIOS = (
    ONE,
    *(Scenario(f"lr = {lr:g}", THREE[:2], lr=lr, extreme=lr == 1) for lr in (1e-5, 1e-3, 1.0)),
    Scenario("tiny gradients", THREE, scale=lambda n, i: 1e-6 / 1000 ** (i % 3)),
    Scenario("huge gradients", THREE, scale=lambda n, i: 1e4 * 1e4 ** (i % 3), extreme=True),
    Scenario(
        "gradients that shrink, or are 0", THREE, scale=lambda n, i: 1 if n < 7 else (1e-3, 0, n % 2)[i % 3]
    ),
    Scenario("gradients written in place", THREE, reuse=True),
    MANY,
    Scenario("transposed matrices", ((8, 12), (9, 9)), layout="transposed"),
    Scenario("parameters that start at 0", THREE[:2], start=0, steps=12),
    _GROUPED,
    Scenario("a group with options of its own", THREE[:2], groups=(1, 1), own_options=tuple(FACTORS)),
    Scenario("the rate changed by hand", THREE[:2], halved_at=4),
    Scenario("missing gradients", (*THREE, (4,)), groups=(1, 1), scale=_gaps),
    Scenario("a first gradient that comes late", THREE, scale=_late, steps=12),
    Scenario("a closure", THREE[:2], closure=True, steps=12),
    LONG_RUN,
    Scenario("float32", SEVERAL, ("float32",), scale=lambda n, i: (1, 1, 1, 1e-9, 1e9, 1)[i % 6]),
    *(Scenario(dtype, _MATRICES, (dtype,), lr=0.25, steps=20, scale=_sizes) for dtype in FLOATS[2:]),
    Scenario("a long run, in bfloat16", ((8,),), ("bfloat16",), lr=0.25, steps=300),
    Scenario("mixed dtypes", SEVERAL, ("float32", "float64", "bfloat16"), steps=20),
    Scenario("complex tensors", THREE[:2], ("complex128", "complex64"), steps=20),
    Scenario("sparse gradients", THREE[:2], sparse="all", steps=12),
    *(
        Scenario(f"zero gradients, in {dtype}", ((8, 8), (6,), (9, 8)), (dtype,), steps=8, scale=_zeros)
        for dtype in FLOATS
    ),
    *(
        replace(
            _GROUPED,
            name=f"resumed, in {dtype}",
            dtypes=(dtype,),
            steps=30,
            halved_at=4,
            resumed_at=(0, 4, 25),
        )
        for dtype in FLOATS
    ),
    Scenario("resumed, with complex tensors", THREE[:2], ("complex64",), steps=12, resumed_at=(4,)),
    Scenario(
        "resumed, with mixed dtypes and missing gradients",
        SEVERAL,
        ("bfloat16", "float32", "float32"),
        steps=20,
        scale=_gaps,
        resumed_at=(7,),
    ),
    Scenario("resumed, before a first gradient", THREE, steps=12, scale=_late, resumed_at=(2,)),
    replace(LONG_RUN, name="resumed, throughout a long run", resumed_at=_throughout(100_000)),
)
# No rule says what should happen in these, but two implementations of one optimiser should agree.
PAIRED = (
    Scenario("large tensors", ((130, 140), (4100,)), ("float32",), steps=4),
    Scenario("tensors of one shape", ((8, 8), (8, 8), (6,), (6,)), scale=lambda n, i: 3.0**-i, steps=12),
    Scenario("thin tensors", ((1,), (1, 9), (9, 1), (3, 8, 8), (8, 8, 1, 1)), steps=12),
    Scenario("an empty tensor", ((6,), (0,), (8, 8)), steps=6),
    Scenario(
        "a tensor that never has a gradient", THREE, groups=(1, 1), steps=12, scale=lambda n, i: i or None
    ),
    Scenario("transposed gradients", ((8, 12), (9, 9)), layout="gradients transposed", steps=12),
    Scenario("channels last", ((8, 3, 2, 2),), layout="channels last", steps=12),
    Scenario("views of a larger tensor", THREE[:2], layout="view", steps=12),
    Scenario("sparse gradients that leave rows out", THREE[:2], sparse="some", steps=12),
    Scenario("a gradient used for two steps", THREE[:2], repeated=True, steps=12),
    Scenario("a group with the rate 0", THREE, groups=(1, 0), steps=12),
    Scenario("a group added later", THREE, added_at=5, steps=16),
    Scenario("the rate as a tensor", THREE, groups=(1, 0.3), tensor_lr=True),
    Scenario("the scheduler given the epoch", epochs=True, steps=130),
    Scenario("eval, then train", THREE[:2], evaluated_at=6, steps=12),
    Scenario("small gradients, in float16", _MATRICES[:2], ("float16",), steps=8, scale=lambda n, i: 1e-3),
    Scenario("large gradients, in float16", _MATRICES[:2], ("float16",), steps=8, scale=lambda n, i: 300),
)
DOWNHILL = Scenario("it goes downhill", THREE[:2], start=0, lr=1e-3, steady=True)
KNOWN = {scenario.name: scenario for scenario in (*SCENARIOS, *PAIRED, DOWNHILL)}
# Short, and with gradients of every size, so that each coefficient shows.
PROBE = Scenario(
    "a probe", ((4,),) * 4, steps=14, halved_at=8, scale=lambda n, i: 1e-3 ** (i % 4) / (1 + 30 * (n > 9))
)
