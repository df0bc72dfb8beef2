"""A CSV file as a table. `csv` splits the cells and `float` reads them; this finds where the table stands."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr.ops import Array
from ratecheck.model.data.tables import BLOCK_CELLS, MISSING, Block, Table, pieces, require_size

Row = tuple[int, list[str]]  # a line's number, and its cells
NUMBER = re.compile(r"[-+$€£ ]*[.,]?\d[\d.,'\s]*+([eE][-+]?\d+)?\s?[%$€£]?")  # however it is formatted
PREAMBLE = re.compile(r'"?(?i:sep)=|#(?![A-Z/0]+[!?]|N/A)|[\s,;|"]*$')  # #N/A is a cell, not a comment
SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.I)
TOO_LONG = "has more cells than the header or other rows"
SET_DECIMAL = 'could mark decimals or thousands; set decimal to "." or ","'


class TextTable(Table):
    unit = "line"

    def __init__(self, content: bytes, header: bool | None, decimal: str | None) -> None:
        content = b"".join(_tidied(piece) for _, piece in pieces(content))
        preamble = list(itertools.takewhile(PREAMBLE.match, _lines(content)))
        sample = list(itertools.islice(filter(str.strip, _lines(content, len(preamble))), 50))
        self.mark, self.decimal = _delimiter(sample, decimal), decimal
        require_size(0, max((_count(self.mark, line) for line in sample), default=0))
        rows = _rows(content, len(preamble), self.mark)
        head = _without_titles(_head(rows))
        comments = [line.lstrip("# ") for line in preamble if line.startswith("#")]
        comment = next(csv.reader(comments[-1:], delimiter=self.mark, skipinitialspace=True), [])
        names, head = _split_header(head, comment, header, quoted=sample[-1].startswith('"'))
        usual = statistics.mode(len(cells) for _, cells in head)
        used = _used([names, *(cells[: len(names) or usual] for _, cells in head)])
        names = _pick(names, used) if names else []
        blocks = self._blocks(itertools.chain(head, rows), used, max(usual, used[-1] + 1))
        super().__init__(names or [""] * len(used), blocks, row_labels=bool(names) and not names[0])
        self.examples: dict[str, str] = {}  # for a dot and a comma, the first cell that has one
        self.proven: set[str] = set()  # those seen where they cannot mark thousands
        self.tail: list[Row] = []

    def _blocks(self, rows: Iterator[Row], used: list[int], width: int) -> Iterator[Block]:
        while True:
            lines, flat = [], []
            for line, cells in itertools.islice(rows, BLOCK_CELLS // width + 1):
                lines.append(line)
                flat += cells if len(cells) == width else _fitted(line, cells, used, width)
            if not lines:
                return
            block = np.array(flat, dtype=object).reshape(-1, width)
            if (stray := (np.delete(block, used, axis=1) != "").any(axis=1)).any():
                raise InputError(f"line {lines[stray.argmax()]} {TOO_LONG}")
            self.tail = [*self.tail[-2:], *zip(lines[-50:], block[-50:].tolist(), strict=True)]
            yield lines, block[:, used]

    def numbers(self, cells: np.ndarray) -> Array:
        text = "\0".join(cells.ravel().tolist())
        if "_" in text:
            raise ValueError
        if self.decimal is None:
            self._note_marks(text)
        plain = _ungrouped(text, self.decimal).replace(",", ".")
        return (
            (cells if plain == text else np.array(plain.split("\0"), object))
            .astype(float)
            .reshape(cells.shape)
        )

    def _note_marks(self, text: str) -> None:
        for mark in {".", ","} - self.proven:
            if mark in text:
                marked = [cell.strip() for cell in set(text.split("\0")) if mark in cell]
                self.examples.setdefault(mark, min(marked))
                if not all(map(re.compile(rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}").fullmatch, marked)):
                    self.proven.add(mark)

    def verify(self, rows: Array) -> None:
        doubted = [mark for mark in self.examples if mark not in self.proven]
        if len(self.examples) == 2:
            raise InputError(
                f'in "{self.examples["."]}" and "{self.examples[","]}", either sign {SET_DECIMAL}'
            )
        if doubted == [","] or (doubted and (self.mark == ";" or _has_grouped_column(self.tail))):
            raise InputError(f'the "{doubted[0]}" in "{self.examples[doubted[0]]}" {SET_DECIMAL}')
        if line := _summary_line(self.tail, rows):
            raise InputError(
                f"line {line} looks like a row of totals; delete it, or if it is data, move it up"
            )


def _tidied(text: bytes) -> bytes:
    """With plain minus signs, and no spaces after a closing quote."""
    return re.sub(rb'" +(?=[,;|\t\n]|\Z)', b'"', text.replace("−".encode(), b"-"))


def _lines(content: bytes, skipped: int = 0) -> Iterator[str]:
    return itertools.islice(io.TextIOWrapper(io.BytesIO(content), "utf-8"), skipped, None)


def _delimiter(sample: list[str], decimal: str | None) -> str:
    """The sign that most lines have outside quotes, or else a space."""
    bare = [re.sub(r'"[^"]*"', "x", line).strip(" \n") for line in sample]
    counts = {mark: sum(mark in line.rstrip() for line in bare) for mark in ";\t|,"}
    if decimal == "," and not any('"' in line for line in sample):
        del counts[","]
    mark = max(counts, key=counts.__getitem__)
    return mark if 2 * counts[mark] >= len(bare) else " "


def _count(mark: str, line: str) -> int:
    return line.count(mark) if mark != " " else len(line.split(maxsplit=BLOCK_CELLS * 2))


def _rows(content: bytes, skipped: int, mark: str) -> Iterator[Row]:
    """Those that are not empty."""
    reader = csv.reader(_lines(content, skipped), delimiter=mark, skipinitialspace=True, strict=True)
    line = 0
    try:
        for cells in reader:
            line = reader.line_num
            if any(cells) and (len(cells) > 1 or cells[0].strip(' \t,;|"')):
                yield skipped + line, cells
    except csv.Error as error:
        raise InputError(f"line {skipped + line + 1} cannot be split into cells ({error})") from None


def _head(rows: Iterator[Row]) -> list[Row]:
    """The first rows, from which the layout is judged."""
    head, size = [], 0
    for line, cells in rows:
        head.append((line, [cell.strip() for cell in cells]))
        size += len(cells)
        if len(head) >= 1000 or (size > BLOCK_CELLS and len(head) > 6):
            break
    if not any(any(cells) for _, cells in head):
        raise InputError("it has no rows")
    return head


def _is_word(cell: str) -> bool:
    return not NUMBER.fullmatch(cell) and not MISSING.fullmatch(cell)


def _is_wordy(cells: list[str]) -> bool:
    return any(map(_is_word, cells)) and not any(map(NUMBER.fullmatch, cells))


def _without_titles(head: list[Row]) -> list[Row]:
    """A title is a lone word in the first column, or a row of words above a fuller one."""
    top = [cells for _, cells in itertools.takewhile(lambda row: _is_wordy(row[1]), head[:-1])]
    if not any(any(cells[1:]) for cells in top) and any(head[-1][1][1:]):
        return head[len(top) :]
    filled = [sum(map(_is_word, cells)) for cells in top] or [0]
    return head[filled.index(max(filled)) :]


def _used(rows: Iterable[list[str]]) -> list[int]:
    return sorted({i for cells in rows for i, cell in enumerate(cells) if cell})


def _pick(cells: list[str], used: list[int]) -> list[str]:
    return [cells[i].strip() if i < len(cells) else "" for i in used]


def _fitted(line: int, cells: list[str], used: list[int], width: int) -> list[str]:
    """Rows may differ only by empty cells at their ends; otherwise cells may have slipped."""
    if len(cells) <= used[-1]:
        column = sum(i < len(cells) for i in used) + 1
        raise InputError(f"line {line} has nothing in column {column}: it is shorter than other rows")
    if any(cells[width:]):
        raise InputError(f"line {line} {TOO_LONG}")
    return cells[:width] + [""] * (width - len(cells))


def _split_header(
    head: list[Row], comment: list[str], header: bool | None, quoted: bool
) -> tuple[list[str], list[Row]]:
    """The names, if there are any, and the rows below them."""
    (line, first), body = head[0], head[1:]
    commented = len(_used([comment])) > 1 and _used([comment])[-1] == max(_used([first]), default=0)
    if header is not False and commented and not _is_wordy(first):  # as NumPy writes a header
        return comment, head
    if not (_is_header(line, first, [cells for _, cells in body]) if header is None else header):
        return [], head
    if not body:
        raise InputError("it has a header and no rows")
    if all(len(cells) > len(first) and cells[len(first)] for _, cells in body):
        labels = [cells[0] for _, cells in body]
        if not (quoted or _counts(labels, 0) or _counts(labels, 1) or all(map(_is_word, labels))):
            raise InputError(f"the header in line {line} is shorter than the rows; name every column")
        first = ["", *first]  # R writes no name above its row labels
    return first, body


def _is_header(line: int, first: list[str], body: list[list[str]]) -> bool:
    if not body:
        return _is_wordy(first)
    used = _used([first, *body])
    first, *body = (_pick(cells, used) for cells in (first, *body))
    columns = list(zip(*body, strict=True))
    numeric = [i for i, column in enumerate(columns) if any(map(NUMBER.fullmatch, column))]
    words = [i for i in numeric if _is_word(first[i])]
    if _is_wordy(first) and (words or not numeric):
        return True
    if not first[0] and (words or (len(body) > 1 and _counts(columns[0], 0))):
        return True
    if words or not first[0]:
        i = words[0] if words else 0
        found = f'"{first[i][:30]}"' if words else "nothing"
        doubt = f"line {line} has {found} in column {i + 1}, and"
    elif _could_be_names([first[i] for i in numeric], [columns[i] for i in numeric]):
        doubt = f"line {line}, which starts {', '.join(first[:3])},"
    else:
        return False
    raise InputError(f"{doubt} could be a header or data; set header to true or false")


def _counts(cells: Sequence[str], start: int) -> bool:
    return all(cell == str(i) for i, cell in enumerate(cells, start))


def _could_be_names(cells: list[str], columns: list[tuple[str, ...]]) -> bool:
    """Whether these numbers count the columns, are years, or all stand out from those below them."""
    if len(cells) < 2 or len(set(cells)) < len(cells):
        return False
    rows = len(columns[0])
    if all(re.fullmatch(r"\d{1,9}", cell) for cell in cells):
        start = int(cells[0])
        if rows > 1 and _counts(columns[0], start + 1):
            return False
        whole = all(cell.lstrip("-").isdigit() for column in columns for cell in column)
        if _counts(cells, start) and (
            start == 0 or (start == 1 and not whole) or (len(cells) > 2 and rows > 2)
        ):
            return True
        if all(1900 <= int(cell) <= 2100 for cell in cells) and cells in (sorted(cells), sorted(cells)[::-1]):
            return True
    return rows > 2 and all(map(_stands_out, cells, columns))


def _stands_out(cell: str, column: tuple[str, ...]) -> bool:
    if cell.isdigit() and not any(other.lstrip("-").isdigit() for other in column):
        return True
    try:
        value, *others = (float(text.replace(",", ".")) for text in (cell, *column))
    except ValueError:
        return False
    low, high = min(others), max(others)
    return not low - 3 * (high - low) <= value <= high + 3 * (high - low)


def _ungrouped(text: str, decimal: str | None) -> str:
    """Without the signs that mark thousands, which are known only if `decimal` is."""
    sign = "," if decimal == "." else "."
    if decimal is None or sign not in text:
        return text
    misplaced = rf"[{sign}](?:(?!\d{{3}}(?!\d))|(?<!\d.)|(?<=\d{{4}}.)|(?<=(?<!\d)0.))"
    if re.search(misplaced, text) or re.search(rf"[{decimal}]\d*[{sign}]", text):
        raise ValueError
    return text.replace(sign, "")


def _has_grouped_column(rows: list[Row]) -> bool:
    """Whether a column has both 950 and 1.200, which no usual way to write decimals gives."""
    return any(
        any(map(str.isdigit, column)) and any(re.fullmatch(r"\d+\.\d\d0", cell) for cell in column)
        for column in zip(*(cells for _, cells in rows), strict=True)
    )


def _summary_line(tail: list[Row], rows: Array) -> int | None:
    """A line at the end that alone is labelled as a total or a mean, or that holds each column's sum."""
    above = {cell for _, cells in tail[:-2] for cell in cells}
    for line, cells in tail[1:][-2:]:
        if SUMMARY.fullmatch(label := next(filter(None, cells), "").strip()) and label not in above:
            return line
    with np.errstate(all="ignore"):
        summed = len(rows) > 3 and np.allclose(rows[:-1].sum(axis=0), rows[-1], rtol=1e-3, atol=0)
    return tail[-1][0] if summed and np.count_nonzero(rows[:-1], axis=0).min() > 1 else None
