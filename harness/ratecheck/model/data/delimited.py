"""A CSV file as a table. pandas splits it into cells and converts them to numbers.

Rows of unequal length are refused, as is a last row that is labelled as a total or a mean, or that holds the
sum of each column. Below a quoted cell that spans lines, the line number in an error can be too low.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr.ops import Array
from ratecheck.model.data.layout import find_layout, judge_decimal
from ratecheck.model.data.tables import Block, Table

FRAME_CELLS = 1 << 20
SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.I)
TOO_LONG = "has more cells than the header or other rows"


class TextTable(Table):
    """The cells of a block are a data frame."""

    def __init__(self, content: bytes, header: bool | None, decimal: str | None) -> None:
        if b"\0" in content:
            raise UnicodeError
        self.content = content.replace("−".encode(), b"-")
        self.layout = find_layout(self.content, header, decimal)
        too_long_but_empty = rb"\n[,;|\t]{%d,}(?![^\n])" % (self.layout.width + 1)
        self.content = re.sub(too_long_but_empty, b"\n", self.content)
        self.decimal = decimal or judge_decimal(self.layout, self.content)
        self.thousands = {".": ",", ",": "."}.get(decimal or "")
        self.gaps = False  # whether the last column has any
        names = self.layout.names
        super().__init__(names, self._blocks(), row_labels=any(names) and not names[0], typed=True)

    def _body(self) -> io.BytesIO:
        body = io.BytesIO(self.content)
        for _ in range(self.layout.start - 1):
            body.readline()
        return body

    def _blocks(self) -> Iterator[Block]:
        import pandas as pd

        mark, used = self.layout.mark, self.layout.used
        exact = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0\.", pd.__version__) else {}
        try:
            for frame in pd.read_csv(
                self._body(),
                sep=r"\s+" if mark == " " else mark,
                names=range(self.layout.width + 1),  # pandas can cut a long row; a spare column shows it
                decimal=self.decimal,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                chunksize=max(FRAME_CELLS // self.layout.width, 200),
                low_memory=False,
                **exact,
            ):
                frame = frame.copy().dropna(how="all")  # the copy joins the columns, which is faster
                if len(stray := frame.drop(columns=used).dropna(how="all")):
                    raise InputError(f"{self.where(stray.index[0])} {TOO_LONG}")
                if len(frame):
                    self.last = frame.index[-1], str(frame.iloc[-1].dropna().iloc[0]).strip()
                    self.gaps |= frame[used[-1]].hasnans
                    yield frame.index, frame[used]
        except pd.errors.ParserError as error:
            if found := re.search(r"fields in line (\d+)", str(error)):
                raise InputError(f"line {self.layout.start + int(found[1]) - 1} {TOO_LONG}") from None
            if found := re.search(r"string starting at row (\d+)", str(error)):
                raise InputError(f"line {self.layout.start + int(found[1])} leaves a quote open") from None
            raise InputError(f"it cannot be split into cells ({str(error).strip()})") from None

    def where(self, row: int) -> str:
        blank = itertools.repeat(b" \n" if self.layout.mark == "\t" else b" \t\n")
        lines = itertools.compress(itertools.count(self.layout.start), map(bytes.strip, self._body(), blank))
        return f"line {next(itertools.islice(lines, row, None))}"

    def column(self, cells: Any, place: int) -> list[Any]:
        return cells.iloc[:, place].to_numpy(object, na_value="").tolist()

    def numbers(self, cells: Any, places: list[int]) -> Array:
        cells = cells.iloc[:, places]
        texts = np.array([dtype.kind not in "iuf" for dtype in cells.dtypes])
        numbers = np.empty(cells.shape)
        numbers[:, ~texts] = cells.loc[:, ~texts]
        numbers[:, texts] = self._from_text(cells.loc[:, texts].to_numpy(object))
        return numbers

    def _from_text(self, cells: np.ndarray) -> Array:
        """For columns left as text. pandas is not told of thousands, as it would read 1.5 as 15."""
        text, sign = "\0".join(map(str, cells.flat)), self.thousands
        if sign and not re.search(rf"[{self.decimal}]\d*[{sign}]", text):
            text = re.sub(rf"[{sign}](?<=\d.)(?<!\d{{4}}.)(?<!(?<!\d)0.)(?=\d{{3}}(?!\d))", "", text)
        if "_" in text or ("." if self.decimal == "," else ",") in text:
            raise ValueError
        return np.array(text.replace(",", ".").split("\0")[: cells.size], float).reshape(cells.shape)

    def _refuse_short_rows(self) -> None:
        """pandas fills them up, though their cells may have slipped."""
        layout, text = self.layout, io.TextIOWrapper(self._body(), "utf-8")
        rows = csv.reader(text, delimiter=layout.mark, skipinitialspace=True)
        try:
            short = any(len(cells) <= layout.used[-1] and "".join(cells).strip() for cells in rows)
        except csv.Error as error:
            raise InputError(f"it cannot be split into cells ({error})") from None
        if short:
            raise InputError(f"line {layout.start + rows.line_num - 1} is shorter than other rows")

    def verify(self, rows: Array) -> None:
        if self.gaps:
            self._refuse_short_rows()
        row, label = self.last
        labelled = SUMMARY.fullmatch(label) and not any(label in cells for cells in self.layout.head[:-1])
        with np.errstate(all="ignore"):
            summed = len(rows) > 3 and np.allclose(rows[:-1].sum(axis=0), rows[-1], rtol=1e-3, atol=0)
        if labelled or (summed and np.count_nonzero(rows[:-1], axis=0).min() > 1):
            raise InputError(
                f"{self.where(row)} looks like a row of totals; delete it, or if it is data, move it up"
            )
