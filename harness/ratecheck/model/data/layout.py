"""Where the table stands in a CSV file and which signs it uses, as judged from the first lines.

About the first 64 KB are read. The key `header` is asked for when the first row is numbers that could be
names (0,1,2, years, or numbers unlike all those below), mixes names and numbers, or has numbers after an
empty cell with no index 0, 1, 2, ... below it. `decimal` is asked for when commas occur only as in 1,200;
when dots occur only as in 1.200, with semicolons or in a column with 950; or when both signs occur.
"""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ratecheck.errors import InputError
from ratecheck.model.data.tables import MISSING

MOST_COLUMNS = 10_000  # pandas needs time and memory for each
MARKED = r"[-+]?\d*[.,]\d+(?:[eE][-+]?\d+)?"
SET_DECIMAL = 'could mark decimals or thousands; set decimal to "." or ","'
Row = tuple[int, list[str]]  # a line's number, and its cells
NUMBER = re.compile(r"[-+$€£ ]*[.,]?\d[\d.,'\s]*+([eE][-+]?\d+)?\s?[%$€£]?")  # however it is formatted
PREAMBLE = re.compile(r'"?(?i:sep)=|#(?![A-Z/0]+[!?]|N/A)|[\s,;|"]*$')  # #N/A is a cell, not a comment


class Layout(NamedTuple):
    mark: str  # between cells
    start: int  # the first line of data
    width: int  # no row has more cells
    used: list[int]  # the columns that are not empty
    names: list[str]  # of those columns
    head: list[list[str]]  # the first rows of data


def find_layout(content: bytes, header: bool | None, decimal: str | None) -> Layout:
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8")
    preamble = list(itertools.takewhile(PREAMBLE.match, text))
    text.seek(0)
    lines = [*itertools.islice(text, len(preamble), len(preamble) + 8), *text.readlines(1 << 16)]
    mark = _delimiter(lines, decimal)
    width = max((len(line.split(mark.strip(" ") or None, MOST_COLUMNS)) for line in lines), default=0)
    if width > MOST_COLUMNS:
        raise InputError(f"it is over the limit of {MOST_COLUMNS:,} columns; save it with numpy.save")
    names, rows = _split_header(preamble, lines, mark, header)
    head = [cells for _, cells in rows]
    usual = max(len(names), statistics.mode(map(len, head)))
    used = sorted({i for cells in (names, *head) for i, cell in enumerate(cells[:usual]) if cell})
    names += [""] * usual
    return Layout(mark, rows[0][0], max(width, usual), used, [names[i] for i in used], head)


def judge_decimal(layout: Layout, content: bytes) -> str:
    """The sign that the numbers have, unless it could as well mark thousands."""
    cells = [cell for row in layout.head for cell in row if re.fullmatch(MARKED, cell)]
    if not cells and layout.mark != "," and (found := re.search(rb"[.,]\d", content)):
        later = content[max(found.start() - 30, 0) : found.start() + (1 << 16)]
        cells = re.findall(MARKED, later.decode(errors="ignore"))
    dotted, commas = ([cell for cell in cells if sign in cell] for sign in ".,")
    if dotted and commas:
        raise InputError(f'in "{dotted[0]}" and "{commas[0]}", either sign {SET_DECIMAL}')
    sign = "," if commas else "."
    grouped = cells and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in cells)
    if grouped and (commas or layout.mark == ";" or any(map(_mixes, zip(*layout.head, strict=False)))):
        raise InputError(f'the "{sign}" in "{cells[0]}" {SET_DECIMAL}')
    return sign


def _mixes(column: tuple[str, ...]) -> bool:
    """Whether it has both 950 and 1.200, which no usual way to write decimals gives."""
    return any(map(str.isdigit, column)) and any(re.fullmatch(r"\d+\.\d\d0", cell) for cell in column)


def _delimiter(lines: list[str], decimal: str | None) -> str:
    """The sign that most lines have outside quotes, or else a space."""
    bare = [line.strip(" ") for line in re.sub(r'"[^"]*"', "x", "".join(lines)).split("\n") if line.strip()]
    marks = ";\t|" if decimal == "," and '"' not in "".join(lines) else ";\t|,"
    counts = {mark: sum(mark in line.rstrip() for line in bare) for mark in marks}
    mark = max(counts, key=counts.__getitem__)
    return mark if 2 * counts[mark] >= len(bare) else " "


def _split_header(
    preamble: list[str], lines: list[str], mark: str, header: bool | None
) -> tuple[list[str], list[Row]]:
    """The names, if there are any, and the first rows of data."""
    rows = _rows(lines, mark, len(preamble))
    if not rows:
        raise InputError("it has no rows")
    (line, first), *body = rows = _without_titles(rows)
    comments = _rows([text.lstrip("# ") for text in preamble if text.startswith("#")][-1:], mark, 0)
    comment = comments[0][1] if comments else []
    if header is not False and not _is_wordy(first) and _span(comment) == _span(first) > 1:
        return comment, rows  # NumPy writes a header as a comment
    if not (_is_header(line, first, [cells for _, cells in body]) if header is None else header):
        return [], rows
    if not body:
        raise InputError("it has a header and no rows")
    if all(_span(cells) > len(first) for _, cells in body):
        labels, quoted = [cells[0] for _, cells in body], lines[body[0][0] - len(preamble) - 1][0] == '"'
        if not (quoted or _counts(labels, 0) or _counts(labels, 1) or all(map(_is_word, labels))):
            raise InputError(f"the header in line {line} is shorter than the rows; name every column")
        first = ["", *first]  # R writes no name above its row labels
    return first, body


def _span(cells: list[str]) -> int:
    """How many there are, up to the last that is not empty."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1]), 0)


def _rows(lines: list[str], mark: str, line: int) -> list[Row]:
    reader = csv.reader((text.strip(" \n") for text in lines), delimiter=mark, skipinitialspace=True)
    rows, done = [], 0
    try:
        for cells in reader:
            if "".join(cells).strip(' \t,;|"'):
                rows.append((line + done + 1, [cell.strip() for cell in cells]))
            done = reader.line_num
    except csv.Error as error:
        raise InputError(f"line {line + done + 1} cannot be split into cells ({error})") from None
    return rows


def _is_word(cell: str) -> bool:
    return not NUMBER.fullmatch(cell) and not MISSING.fullmatch(cell)


def _is_wordy(cells: list[str]) -> bool:
    return not any(map(NUMBER.fullmatch, cells)) and any(map(_is_word, cells))


def _counts(cells: Sequence[str], start: int) -> bool:
    return all(cell == str(i) for i, cell in enumerate(cells, start))


def _without_titles(rows: list[Row]) -> list[Row]:
    """A title is a lone word in the first column, or a row of words above a fuller one."""
    top = [cells for _, cells in itertools.takewhile(lambda row: _is_wordy(row[1]), rows[:-1])]
    if all(_span(cells) == 1 for cells in top) and _span(rows[-1][1]) > 1:
        return rows[len(top) :]
    filled = [sum(map(_is_word, cells)) for cells in top] or [0]
    return rows[filled.index(max(filled)) :]


def _is_header(line: int, first: list[str], body: list[list[str]]) -> bool:
    """A header has words above numbers, and data has numbers like those below. All else is in doubt."""
    columns = [column for column in itertools.zip_longest(first, *body, fillvalue="") if any(column)]
    numeric = [column for column in columns if any(map(NUMBER.fullmatch, column[1:]))]
    words = [column for column in numeric if _is_word(column[0])]
    if _is_wordy(first) and (words or not numeric):
        return True
    corner, *labels = columns[0]
    if not corner and (words or (len(labels) > 1 and _counts(labels, 0))):
        return True
    if words or not corner:
        column = (words or columns)[0]
        found = f'"{column[0][:30]}"' if column[0] else "nothing"
        doubt = f"line {line} has {found} in column {columns.index(column) + 1}, and"
    elif len(numeric) > 1 and (_are_labels(numeric) or all(map(_stands_out, numeric))):
        doubt = f"line {line}, which starts {', '.join(first[:3])},"
    else:
        return False
    raise InputError(f"{doubt} could be a header or data; set header to true or false")


def _are_labels(columns: list[tuple[str, ...]]) -> bool:
    """Whether the first cells count from 0 or 1, or are years, and the first column does not go on."""
    top = [column[0] for column in columns]
    years = all(re.fullmatch(r"(19|20)\d\d", cell) for cell in top) and top == sorted(set(top))
    whole = all(cell.lstrip("-").isdigit() for column in columns for cell in column)
    counted = years or _counts(top, 0) or (_counts(top, 1) and not whole)
    return counted and not (len(columns[0]) > 2 and _counts(columns[0], int(top[0])))


def _stands_out(column: tuple[str, ...]) -> bool:
    """Whether the first of four or more cells is the only whole number, or is far from the others."""
    try:
        first, *others = (float(cell.replace(",", ".")) for cell in column)
    except ValueError:
        return False
    alone = column[0].isdigit() and first > 1 and all(other % 1 for other in others)
    low, high = min(others), max(others)
    return len(others) > 2 and (alone or not low - 3 * (high - low) <= first <= high + 3 * (high - low))
