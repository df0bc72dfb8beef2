"""A data set as rows of numbers: which columns of a table are the features, and which is the target.

The key `features` is asked for when a column named like id or index has distinct whole numbers, or when,
beside other features, one counts ten or more rows from 0 or 1 and is not named like x, t or day.
"""

import bisect
import codecs
import functools
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ratecheck.errors import InputError, unknown
from ratecheck.expr.ops import Array
from ratecheck.files import read_bytes
from ratecheck.model.data.delimited import TextTable
from ratecheck.model.data.tables import (
    BLOCK_CELLS,
    LIBSVM,
    MISSING,
    MOST_MEGABYTES,
    TOO_NARROW,
    Block,
    Table,
    libsvm_table,
    memory_table,
    numpy_table,
)
from ratecheck.model.inputs.experiment import Experiment

PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)?")
IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id|id[\W_].*|idx|index|row(names?)?|n[or]\.)|.*[a-z]I[dD]")
QUANTITY = re.compile(r"[a-z]\d*|(?i:time|step|hour|day|week|month|year|age|size)s?")


@dataclass(frozen=True)
class DataSet:
    rows: Array  # float64 (row, column): the features, then the target
    features: tuple[str, ...]  # the names of the columns taken, or their numbers where they have none
    target: str
    classes: tuple[str, str] | None = None  # with two_classes: the labels taken as negative and as positive


class _Keys(NamedTuple):
    target_column: str | None
    features: str | tuple[str, ...] | None
    header: bool | None
    decimal: str | None
    two_classes: bool

    def refuse(self, source: str, *others: str) -> None:
        for key in ("header", "decimal", *others):
            if getattr(self, key) is not None:
                raise InputError(f"{key} has no effect on {source}; remove it")


def read_data(experiment: Experiment, two_classes: bool = False) -> DataSet:
    """From a CSV, LIBSVM or NumPy file, rows, a data frame, or a pair (features, targets)."""
    keys = _read_keys(experiment, two_classes)
    if not isinstance(experiment.data, str | os.PathLike):
        keys.refuse("data that is not in a file")
        return _data_set(memory_table(experiment.data), keys)
    path = Path(experiment.data)
    state = path.stat() if os.path.exists(path) else None
    return _read_file(
        path, state and (state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns), keys
    )


def _read_keys(experiment: Experiment, two_classes: bool) -> _Keys:
    target, features = experiment.target_column, experiment.features
    if target is not None and not _is_column(target):
        raise InputError("target_column must be the name or the number of one column")
    if features is not None and not isinstance(features, str):
        listed = (
            list(features) if np.iterable(features) and not isinstance(features, set | dict) else [features]
        )
        if not listed or not all(map(_is_column, listed)):
            raise InputError('features must list names or numbers of columns, such as "age, size" or "2..5"')
        features = tuple(map(str, listed))
    if not isinstance(experiment.header, bool | None):
        raise InputError("header must be true or false")
    if experiment.decimal not in (None, ".", ","):
        raise InputError('decimal must be "." or ","')
    named = None if target is None else str(target)
    return _Keys(named, features, experiment.header, experiment.decimal, two_classes)


def _is_column(value: Any) -> bool:
    return isinstance(value, str | Integral) and not isinstance(value, bool)


@functools.lru_cache(maxsize=2)
def _read_file(path: Path, version: object, keys: _Keys) -> DataSet:
    content = read_bytes(path, MOST_MEGABYTES)
    try:
        return _data_set(_file_table(content, path.suffix.lower(), keys), keys)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _file_table(content: bytes, suffix: str, keys: _Keys) -> Table:
    if suffix in (".npy", ".npz"):
        keys.refuse("a NumPy file")
        return numpy_table(content)
    content = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if LIBSVM.match(content):
        keys.refuse("a LIBSVM file", "target_column")
        return libsvm_table(content)
    return TextTable(content, keys.header, keys.decimal)


def _data_set(table: Table, keys: _Keys) -> DataSet:
    places = _choose(table, keys)
    rows, labels = _take(table, places, keys.two_classes)
    table.verify(rows)
    _refuse_identifiers(table, places, rows, keys)
    *features, target = (table.names[place] or str(place + 1) for place in places)
    return DataSet(rows, tuple(features), target, _classify(rows[:, -1], labels) if labels else None)


def _choose(table: Table, keys: _Keys) -> list[int]:
    """The places of the features, then of the target."""
    names, columns = table.names, _Columns(table.names)
    target = (
        len(names) - 1 if keys.target_column is None else columns.one("target_column", keys.target_column)
    )
    if keys.features is None:
        others = range(table.row_labels, len(names))
        features = [i for i in others if i != target and not PANDAS_INDEX.fullmatch(names[i])]
    else:
        features = columns.many(keys.features)
    if not features:
        raise InputError(TOO_NARROW)
    if table.row_labels and target == 0:
        raise InputError("target_column is column 1, which has no name and so holds row labels")
    if target in features:
        raise InputError(
            f"features has the target, {_title(names, target)}; leave it out, or set target_column to another"
        )
    place, count = Counter(features).most_common(1)[0]
    if count > 1:
        raise InputError(f"features has {_title(names, place)} twice")
    return [*features, target]


def _title(names: list[str], place: int) -> str:
    return f"column {place + 1}" + f" ({names[place][:30]})" * bool(names[place])


class _Columns:
    """Finds columns by name, in any case, or by number."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.named = defaultdict(list)
        for place, name in enumerate(names):
            if name:
                self.named[name.casefold()].append(place)

    def one(self, key: str, text: str) -> int:
        text = text.strip()
        alike = self.named.get(text.casefold(), [])
        found = {place for place in alike if self.names[place] == text} or set(alike)
        number = re.fullmatch(r"(?:column )?(\d{1,9})", text)
        if number and 1 <= int(number[1]) <= len(self.names):
            found.add(int(number[1]) - 1)
        if len(found) > 1:
            choices = " or ".join(f'"column {place + 1}"' for place in sorted(found)[:5])
            raise InputError(f"'{text}' in {key} fits more than one column; write {choices}")
        if found:
            return found.pop()
        if number or not self.named:
            raise InputError(f"unknown {key} '{text}': the columns are numbered 1 to {len(self.names)}")
        raise unknown(key, text, filter(None, self.names))

    def many(self, items: str | tuple[str, ...]) -> list[int]:
        if isinstance(items, str):
            items = (items,) if items.strip().casefold() in self.named else tuple(items.split(","))
        places: list[int] = []
        for item in items:
            ends = [item] if item.strip().casefold() in self.named else item.split("..", 1)
            first, last = self.one("features", ends[0]), self.one("features", ends[-1])
            places += range(first, last + 1) if first <= last else range(first, last - 1, -1)
        return places


def _take(table: Table, places: list[int], labelled: bool) -> tuple[Array, list[str]]:
    """These columns as numbers. If the last is labelled, it holds places in the list of labels."""
    numeric = places[:-1] if labelled else places
    codes: dict[str, int] = {}
    stored = bytearray()  # grows in place, where joining blocks would need the memory twice
    for lines, cells in table.blocks:
        numbers = _numbers(table, cells, numeric)
        if numbers is None:
            raise _bad_cell(table, (lines, cells), sorted(numeric))
        if labelled:
            numbers = np.column_stack([numbers, _coded(table, (lines, cells), places[-1], codes)])
        stored += numbers.tobytes()
    if not stored:
        raise InputError(TOO_NARROW)
    return np.frombuffer(stored).reshape(-1, len(places)), list(codes)


def _numbers(table: Table, cells: Any, places: list[int]) -> Array | None:
    try:
        numbers = table.numbers(cells, places)
    except (ValueError, OverflowError):
        return None
    return numbers if np.isfinite(numbers).all() else None


def _bad_cell(table: Table, block: Block, places: list[int]) -> InputError:
    lines, cells = block
    row = bisect.bisect(range(len(cells)), 0, key=lambda i: _numbers(table, cells[: i + 1], places) is None)
    cells = cells[row : row + 1]
    place = next(place for place in places if _numbers(table, cells, [place]) is None)
    text = str(table.column(cells, place)[0]).strip()
    fix = "write plain numbers with no units, or choose the columns with features and target_column"
    if table.typed and re.fullmatch(r"[-+]?[\d.,]*\d", text):
        fix = "decimal says which sign marks decimals and which thousands"
    return InputError(f"{_cell(table, lines[row], place, text)}, where a number is needed; {fix}")


def _cell(table: Table, row: int, place: int, text: str) -> str:
    found = f'"{text[:30]}"' if text else "nothing"
    return f"{table.where(row)} has {found} in {_title(table.names, place)}"


def _coded(table: Table, block: Block, place: int, codes: dict[str, int]) -> Array:
    """Each row's label as a code. New labels are added to `codes`."""
    lines, cells = block
    column, coded = table.column(cells, place), {}
    for cell in dict.fromkeys(column):
        label = str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
        coded[cell] = codes.setdefault(label, len(codes))
        classes = list({_value(known): known for known in codes}.values())
        if len(classes) > 2 or (MISSING.fullmatch(label) and label != "-"):
            where = _cell(table, lines[column.index(cell)], place, label)
            others = " and ".join(f'"{other[:30]}"' for other in classes[:-1])
            raise InputError(
                f"the target must have two classes, but {where}" + f", after {others}" * bool(others)
            )
    return np.fromiter(map(coded.__getitem__, column), float, len(column))


def _value(label: str) -> float | str:
    """So that 1 and 1.0 are one class."""
    plain = re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", label)
    return float(label.replace(",", ".")) if plain else label


def _classify(targets: Array, labels: list[str]) -> tuple[str, str]:
    """Replace the codes by numbers, and give the negative and the positive label."""
    values: list[Any] = [_value(label) for label in labels]
    spelled = dict(zip(values[::-1], labels[::-1], strict=True))
    if set(values) <= {0, 1} or set(values) <= {-1, 1}:
        negative, positive = (-1 if -1 in values else 0), 1
    elif len(spelled) == 2:
        words = any(isinstance(value, str) for value in values)
        negative, positive = sorted(spelled, key=lambda v: (str(v).casefold(), str(v)) if words else v)
        values = [1 if value == positive else -1 for value in values]
    else:
        raise InputError(f'the target must have two classes, but it is always "{labels[0][:30]}"')
    for start in range(0, len(targets), BLOCK_CELLS):
        some = targets[start : start + BLOCK_CELLS]
        some[:] = np.array(values)[some.astype(int)]
    return spelled.get(negative, str(negative)), spelled.get(positive, str(positive))


def _refuse_identifiers(table: Table, places: list[int], rows: Array, keys: _Keys) -> None:
    """A column that only tells the rows apart is taken only on request."""
    # A bare array is taken as it is, and a count that is the only feature is meant as one.
    countable = len(places) > 2 and (any(table.names) or table.typed)
    for place, column in zip(places, rows.T, strict=True):
        key, name = "target_column" if place == places[-1] else "features", table.names[place]
        if getattr(keys, key) is None and (
            _is_identifier(name, column) or (countable and key == "features" and _is_count(name, column))
        ):
            raise InputError(
                f"{_title(table.names, place)} seems only to number the rows; "
                f"say in {key} what to use, be it this column or not"
            )


def _is_identifier(name: str, column: Array) -> bool:
    some = column[:BLOCK_CELLS]
    return bool(IDENTIFIER.fullmatch(name) and len(set(some)) == len(some) > 1 and not (some % 1).any())


def _is_count(name: str, column: Array) -> bool:
    if len(column) < 10 or column[0] not in (0, 1) or QUANTITY.fullmatch(name):
        return False
    return column[-1] == column[0] + len(column) - 1 and bool((np.diff(column) == 1).all())
