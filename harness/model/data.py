"""A data set as rows of numbers: the features, then the target."""

import csv
import functools
import io
import itertools
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from harness.model.errors import InputError, unknown
from harness.model.experiment import numbers
from harness.model.files import read_bytes, read_text
from harness.model.operations import Array

MOST_MEGABYTES = 64
Table = tuple[list[str], Array]  # the columns' names, if they have any, and the rows


def read_data(data: Any, target: Any) -> Array:
    """From rows, a pair (features, targets), or a CSV or NumPy file. The target is last unless named."""
    names: list[str] = [str(name) for name in getattr(data, "columns", ())]
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        names, data = _read_file(path, path.stat().st_mtime_ns if os.path.exists(path) else 0)
    elif isinstance(data, tuple) and len(data) == 2 and np.ndim(data[0]) == 2:
        data = _joined(*data)
    rows = numbers("data", np.asarray(data) if names else data, 2)
    if rows.ndim != 2 or rows.shape[1] < 2:
        raise InputError("data must be rows of two or more numbers: the features a, then the target b")
    if target is None:
        return rows
    known = [name.casefold() for name in names] or [str(i + 1) for i in range(rows.shape[1])]
    if known.count(wanted := str(target).strip().casefold()) != 1:
        raise unknown("target_column", str(target), names or known)
    place = known.index(wanted)
    return np.column_stack([np.delete(rows, place, axis=1), rows[:, place]])


def _joined(features: Any, targets: Any) -> Array:
    if np.ndim(features) != 2 or np.size(targets) != len(features):
        raise InputError("data needs a matrix of features, and one target for each of its rows")
    return np.column_stack([features, targets])


@functools.lru_cache(maxsize=2)
def _read_file(path: Path, changed: int) -> Table:
    if path.suffix.lower() in (".npy", ".npz"):
        return [], _read_numpy(path)
    text = read_text(path, MOST_MEGABYTES)
    try:
        return _read_csv(text)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _read_numpy(path: Path) -> Array:
    content = io.BytesIO(read_bytes(path, MOST_MEGABYTES))
    try:
        saved = np.load(content, allow_pickle=False)
        arrays = [saved] if isinstance(saved, np.ndarray) else list(saved.values())
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile):
        raise InputError(f"{path} is not a NumPy file of plain numbers") from None
    if len(arrays) not in (1, 2):
        raise InputError(f"{path} must hold one array of rows, or two: the features and the targets")
    return arrays[0] if len(arrays) == 1 else _joined(*sorted(arrays, key=lambda a: (-a.size, -a.ndim)))


def _read_csv(text: str) -> Table:
    lines = [
        (number, line)
        for number, line in enumerate(text.replace("−", "-").splitlines(), 1)
        if line.strip(' \t,;|"') and not line.lower().startswith("sep=")
    ]
    # Only at the top: further down, a spreadsheet's #N/A must not make its row vanish.
    top = itertools.takewhile(lambda pair: re.match(r"#(?![A-Z/0]+[!?]|N/A)", pair[1]), lines)
    comments = [line.lstrip("# ") for _, line in top]
    lines = lines[len(comments) :]
    if not lines:
        raise InputError("it has no rows")
    mark = next((mark for mark in ";\t|," if mark in lines[-1][1].strip()), " ")

    def split(line: str) -> list[str]:
        cells = next(csv.reader([line.strip(" ")], delimiter=mark, skipinitialspace=True))
        return [cell.strip() for cell in cells]

    rows = [split(line) for _, line in lines]
    while len(rows) > 1 and not any(rows[0][1:]) and any(rows[-1][1:]) and not any(map(_is_number, rows[0])):
        rows, lines = rows[1:], lines[1:]  # a title
    used = sorted({i for row in rows for i, cell in enumerate(row) if cell})
    rows, width = [[row[i] if i < len(row) else "" for i in used] for row in rows], len(used)
    if _is_header(rows):
        names, rows, lines = rows[0], rows[1:], lines[1:]
    else:  # NumPy writes a header as a comment
        names = next((cells for cells in map(split, comments[-1:]) if len(cells) == width), [])
    if names and names[0] in ("", "Unnamed: 0"):  # the row labels that pandas and R write
        names, rows = names[1:], [row[1:] for row in rows]
    if not rows:
        raise InputError("it has a header and no rows")
    return names, _numbers(rows, [number for number, _ in lines], mark)


def _is_header(rows: list[list[str]]) -> bool:
    first = rows[0]
    counted = [cell for cell in first if cell] == [str(i) for i in range(sum(map(bool, first)))]
    if counted and not first[0]:
        return True
    if counted and len(rows) > 1 and all(not cell.lstrip("-").isdigit() for cell in rows[1]):
        raise InputError(
            f"the first row, {','.join(first[:3])}..., could be a header or data; name the columns"
        )
    return not any(map(_is_number, first)) or not (first[0] or _is_number(first[-1]))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell))


def _numbers(rows: list[list[str]], lines: list[int], mark: str) -> Array:
    commas = [cell for row in rows for cell in row if "," in cell and _is_number(cell)]
    if commas:
        grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
        if (grouped and mark != ";") or any("." in cell for row in rows for cell in row):
            raise InputError(
                f'the comma in "{commas[0]}" could mark decimals or thousands; use plain numbers'
            )
        rows = [[cell.replace(",", ".") for cell in row] for row in rows]
    try:
        if np.isfinite(array := np.array(rows, dtype=float)).all():
            return array
    except ValueError:
        pass
    line, column, cell = next(
        (line, column, cell)
        for line, row in zip(lines, rows, strict=True)
        for column, cell in enumerate(row, 1)
        if not _is_number(cell) or not np.isfinite(float(cell))
    )
    found = f'"{cell[:30]}"' if cell else "nothing"
    raise InputError(f"line {line} has {found} in column {column}, where a number is needed")
