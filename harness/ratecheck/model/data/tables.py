"""A table in blocks of rows, and its sources other than CSV: arrays, data frames, NumPy and LIBSVM files."""

import bisect
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr.ops import Array

MOST_MEGABYTES = 64
MOST_CELLS = 1 << 25  # what a CSV file at the size limit can hold
MOST_COLUMNS = 200_000
BLOCK_CELLS = 1 << 17
TOO_NARROW = "data must be rows of two or more numbers, of equal length: the features a, then the target b"
MISSING = re.compile(r"|[-?.]|n/?a|nan|nat|<na>|null|[-+]?inf|#n/a|#[a-z/0]+[!?]", re.I)
LIBSVM = re.compile(
    rb"(?:\s*+(?:#.*|[-+.\deE]+ *$))*+"  # comments, and rows with only a label
    rb"\s*+[-+.\deE]+[ \t]+(?:qid|\d+):[-+.\deE]+(?:[ \t]+\d+:|[ \t]*(?:#|$))",
    re.M,
)

Block = tuple[Any, Any]  # the places of some rows, and their cells in a form that the table knows


@dataclass
class Table:
    """A name for each column, "" where it has none, and the rows in blocks, which can be read once."""

    names: list[str]
    blocks: Iterator[Block]
    row_labels: bool = False  # whether they fill the first column
    typed: bool = False  # whether its cells were text

    def where(self, row: int) -> str:
        return f"row {row + 1}"

    def column(self, cells: Any, place: int) -> list[Any]:
        column = cells[:, place].tolist()
        return ["" if cell is None else str(cell) for cell in column] if cells.dtype == object else column

    def numbers(self, cells: Any, places: list[int]) -> Array:
        """Raises ValueError unless all in these columns are numbers."""
        cells = cells[:, places]
        kinds = set(map(type, cells.flat)) if cells.dtype == object else {cells.dtype.type}
        if not all(issubclass(kind, Real | np.bool_) for kind in kinds):
            raise ValueError
        return cells.astype(float)

    def verify(self, rows: Array) -> None:
        """Refuse what shows only once all rows are read."""


def require_size(rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS or columns > MOST_COLUMNS:
        size = f"{rows:,} rows of {columns:,} columns" if rows else f"{columns:,} columns"
        raise InputError(
            f"{size} are over the limit of {MOST_COLUMNS:,} columns and {MOST_CELLS:,} cells, zeros included"
        )


def memory_table(data: Any) -> Table:
    """From rows, a data frame, or a pair (features, targets)."""
    if isinstance(data, tuple) and len(data) == 2 and _cells(data[0]).ndim == 2:
        features, targets = map(_cells, data)
        if targets.size != len(features):
            raise InputError("data needs a matrix of features, and one target for each of its rows")
        names = [*_names(data[0], features), str(getattr(data[1], "name", None) or "")]
        return Table(names, _blocks(features, targets.reshape(-1, 1)))
    cells = _cells(data)
    if cells.ndim != 2:
        raise InputError(TOO_NARROW)
    return Table(_names(data, cells), _blocks(cells))


def _cells(data: Any) -> np.ndarray:
    try:
        return np.asarray(data) if hasattr(data, "shape") else np.array(data, dtype=object)
    except (ValueError, TypeError):
        raise InputError(TOO_NARROW) from None


def _names(data: Any, cells: np.ndarray) -> list[str]:
    return [str(name).strip() for name in getattr(data, "columns", [""] * cells.shape[1])]


def _slices(rows: int, columns: int) -> Iterator[slice]:
    step = BLOCK_CELLS // (columns + 1) + 1
    return (slice(start, start + step) for start in range(0, rows, step))


def _blocks(*parts: np.ndarray) -> Iterator[Block]:
    """The parts side by side."""
    plain = all(part.dtype.kind in "biuf" for part in parts)
    places = range(len(parts[0]))
    for some in _slices(len(places), parts[0].shape[1]):
        yield places[some], np.hstack([part[some] for part in parts], dtype=None if plain else object)


def numpy_table(content: bytes) -> Table:
    arrays = _saved_arrays(content)
    if len(arrays) not in (1, 2):
        raise InputError("it must hold one array of rows, or two: the features and the targets")
    arrays.sort(key=lambda array: (-array.size, -array.ndim))
    if arrays[0].ndim != 2:
        raise InputError(TOO_NARROW)
    require_size(len(arrays[0]), arrays[0].shape[1] + len(arrays) - 1)
    return memory_table(arrays[0] if len(arrays) == 1 else tuple(arrays))


def _saved_arrays(content: bytes) -> list[np.ndarray]:
    try:
        saved = np.load(io.BytesIO(content), allow_pickle=False)
        if isinstance(saved, np.ndarray):
            return [saved]
        if sum(member.file_size for member in saved.zip.infolist()) <= MOST_MEGABYTES << 20:
            return [np.asarray(array) for array in saved.values()]
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError("it is not a NumPy file of plain numbers") from None
    raise InputError(f"unpacked, it is over the limit of {MOST_MEGABYTES} MB")


def libsvm_table(content: bytes) -> Table:
    """The columns are the indices up to the largest, then the label. They start at 1, unless 0 occurs."""
    indices, rows = {1}, 0
    for _, piece in _pieces(content):
        bare = re.sub(rb"#.*", b"", piece).replace(b"\t", b" ")
        indices.update(map(int, set(re.findall(rb" (\d{1,18}):", bare))))
        rows += sum(map(bool, map(bytes.strip, bare.split(b"\n"))))
        require_size(0, max(indices))
    span = range(min(indices), max(indices) + 1)
    require_size(rows, len(span) + 1)
    return Table([*map(str, span), "label"], _libsvm_blocks(content, span))


def _pieces(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines, with their offsets."""
    stream = io.BytesIO(content)
    while piece := stream.read(BLOCK_CELLS) + stream.readline():
        yield stream.tell() - len(piece), piece


def _libsvm_blocks(content: bytes, span: range) -> Iterator[Block]:
    places = range(MOST_CELLS)
    for offset, piece in _pieces(content):
        if (found := _sparse(piece, span)) is None:
            raise _libsvm_fault(piece, span, content.count(b"\n", 0, offset) + 1)
        features, labels = found
        for some in _slices(len(labels), len(span)):
            yield places[some], np.column_stack([features[some].toarray(), labels[some]])
        places = places[len(labels) :]


def _sparse(piece: bytes, span: range) -> tuple[Any, Array] | None:
    """The features and the labels, if all is well."""
    from sklearn.datasets import load_svmlight_file

    try:
        features, labels = load_svmlight_file(io.BytesIO(piece), n_features=len(span), zero_based=0 in span)
    except (ValueError, OverflowError):
        return None
    return (features, labels) if np.isfinite(features.data).all() and np.isfinite(labels).all() else None


def _libsvm_fault(piece: bytes, span: range, first_line: int) -> InputError:
    ends = [item.end() for item in re.finditer(rb"\S+", piece)]
    end = ends[bisect.bisect_left(ends, True, key=lambda end: _sparse(piece[:end], span) is None)]
    lines = piece[:end].decode(errors="replace").split("\n")
    items = lines[-1].split()
    wanted = "index:value, with a rising index," if len(items) > 1 else "a number"
    return InputError(
        f'line {first_line + len(lines) - 1} has "{items[-1][:30]}" in column {len(items)}, '
        f"where {wanted} is needed"
    )
