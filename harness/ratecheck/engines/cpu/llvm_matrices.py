"""LLVM code that reads matrices: a product with a vector, and each lane's own row of the data."""

from collections.abc import Sequence

from ratecheck.engines.cpu.llvm_code import LlvmFunction

BLOCK = 4  # rows of a product at a time: with two registers of sums for each, no multiplier waits


def product(width: int, lanes: int, rows: int, columns: int, across: int, down: int) -> LlvmFunction:
    """A matrix times a tile's vectors. In a function of its own, its sums are never spilled."""
    f = LlvmFunction(f"product.{rows}.{columns}.{across}", "matrix given entries", "", width)
    kind = f.vector("f64")

    def block(first: str, count: int) -> None:
        matrix = f.at("%matrix", f.let(f"mul i64 {first}, {down}"))
        entries = f.at("%entries", f.let(f"mul i64 {first}, {lanes}"))
        with f.loop(0, lanes, width) as lane:
            sums = [[f.constant(0, "f64")] for _ in range(count)]
            with f.loop(0, columns, carried=sums) as j:
                value = f.read(f.at("%given", lane), f.let(f"mul i64 {j}, {lanes}"))
                column = f.at(matrix, f.let(f"mul i64 {j}, {across}"))
                for i, running in enumerate(sums):
                    args = (f.broadcast(column, i * down), value, running[1])
                    running.append(f.call(f"fma.v{width}f64", kind, [(kind, arg) for arg in args]))
            for i, running in enumerate(sums):
                f.write(running[1], f.at(entries, lane), i * lanes)

    blocks = -(-rows // BLOCK)
    small, larger = divmod(rows, blocks)  # blocks of even size, since a small one waits on its own sums
    for start, stop, count in ((0, larger * (small + 1), small + 1), (larger * (small + 1), rows, small)):
        if start < stop:
            with f.loop(start, stop, count) as first:
                block(first, count)
    return f


def offsets(f: LlvmFunction, row: str, width: int) -> list[str]:
    """Where each lane's row starts, in a table of this width."""
    integers = f.vector("i32")
    rows = f.let(f"fptosi {f.vector('f64')} {row} to {integers}")
    starts = f.let(f"mul {integers} {rows}, {f.constant(width, 'i32')}")
    return [
        f.let(f"zext i32 {f.let(f'extractelement {integers} {starts}, i32 {lane}')} to i64")
        for lane in range(f.width)
    ]


def two_columns(f: LlvmFunction, starts: Sequence[str], column: str) -> list[str]:
    """Of each lane's own row. Loading pairs and transposing them beats a gather for each."""
    pairs = [f.let(f"load <2 x double>, ptr {f.at(column, start)}, align 8") for start in starts]

    def shuffle(a: str, b: str, size: int, picks: Sequence[int]) -> str:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {i}' for i in picks)}>"
        return f.let(f"shufflevector <{size} x double> {a}, <{size} x double> {b}, {mask}")

    size, parts = 2, pairs[::2] + pairs[1::2]
    while len(parts) > 2:
        parts = [shuffle(a, b, size, range(2 * size)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        size *= 2
    even, odd = parts
    return [shuffle(even, odd, size, [i - i % 2 + i % 2 * size + k for i in range(size)]) for k in (0, 1)]
