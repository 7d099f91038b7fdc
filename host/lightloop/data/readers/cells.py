"""From a table's cells to numbers and labels."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from unicodedata import normalize

import numpy as np

from lightloop.base.arrays import Array
from lightloop.data.readers.common import require_size
from lightloop.data.readers.sheet import Sheet, fold, is_missing, is_number

_FEW = 256  # a target with more different fractions than this is a measurement
_INTEGER, _CODE = re.compile(r"[-+]?\d+"), re.compile(r"[-+]?(0\d+|\d{19,})")
_GROUPED = re.compile(r"\D?[1-9]\d{0,2}[.,]\d{3}")
_MINUS = "\N{MINUS SIGN}"  # as Nordic locales write it


class Cells:
    """Reads decimal points or decimal commas, and makes sure that neither marks thousands."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self._first: dict[str, tuple[int, str]] = {}  # by mark, the first column and cell with it
        self._certain = False

    def numbers(self, columns: dict[int, Sequence[str]]) -> Array:
        """The shape (rows, columns)."""

        def placed() -> Iterator[tuple[int, str]]:
            return ((index, cell) for index, column in columns.items() for cell in column)

        cells = list(chain.from_iterable(columns.values()))
        text = "".join(cells)
        try:
            convert = number if "," in text or _MINUS in text else float
            values = np.fromiter(map(convert, cells), float, len(cells))
        except ValueError:
            values = np.array([math.nan])
        if not np.isfinite(values).all():
            place = next(each for each in placed() if not math.isfinite(number(each[1])))
            remedy = "write it plainly, like 1234.5, or remove its row or column"
            raise self.sheet.refusal(*place, f"which is not a finite number; {remedy}")
        for mark in filter(text.__contains__, ".,"):
            if mark not in self._first:
                self._first[mark] = next(each for each in placed() if mark in each[1])
            marked = (cell.strip() for cell in cells if mark in cell)
            self._certain = self._certain or not all(map(_GROUPED.fullmatch, marked))
        return values.reshape(len(columns), -1).T

    def require_certain(self) -> None:
        """Call this after the last cell."""
        remedy = "save it with commas between cells, decimal points and no marks for thousands"
        if len(self._first) == 2:
            cause = f"and another cell {self._first['.'][1]!r}"
            raise self.sheet.refusal(*self._first[","], f"{cause}; {remedy}")
        for mark, place in self._first.items():
            if not self._certain and (mark == "," or self.sheet.separator == ";"):
                cause = f"where {mark!r} may mark decimals or thousands"
                raise self.sheet.refusal(*place, f"{cause}; {remedy}")

    def labels(self, index: int, cells: list[str], rows: int) -> Array:
        """A column's different cells: as numbers if all are, and none is a code like 007."""
        texts = [normalize("NFC", cell.strip()) for cell in cells]
        words = {text for text in texts if not is_number(text)}
        gaps = words if len(words) < len(set(texts)) and all(map(is_missing, words)) else set()
        for cell, text in zip(cells, texts, strict=True):
            if not text or text in gaps:
                raise self.sheet.refusal(index, cell, "so its target is missing; fill or remove it")
            if "\N{REPLACEMENT CHARACTER}" in text:
                raise self.sheet.refusal(index, cell, "which is not UTF-8; save it as CSV UTF-8")
        if words or any(map(_CODE.fullmatch, texts)):
            require_size(self.sheet.path, 4 * rows * max(map(len, texts)))
            self._refuse_slips(index, cells, texts)
            return np.array(texts)
        if all(map(_INTEGER.fullmatch, texts)):
            return np.array(list(map(int, texts)), np.int64)
        values = self.numbers({index: cells})[:, 0]
        spelt: dict[float, str] = {}
        for cell, text, value in zip(cells, texts, values, strict=True):
            # As names of classes, 1.1 and 1.10 differ, though 1 and 1.0 do not.
            if len(cells) <= _FEW and value % 1 and spelt.setdefault(value, text) != text:
                remedy = "write them alike, or add a letter to each"
                raise self.sheet.refusal(
                    index, cell, f"and another cell {spelt[value]!r}; {remedy}"
                )
        return values

    def _refuse_slips(self, index: int, cells: list[str], labels: list[str]) -> None:
        """Refuse Cat beside cat. Short labels may well differ only in case, as Co and CO do."""
        spelt: dict[str, str] = {}
        for cell, label in zip(cells, labels, strict=True):
            first = spelt.setdefault(fold(label).rstrip("."), label)
            if len(label) > 2 and first != label:
                remedy = "write them alike, or add a letter to one if they are two classes"
                raise self.sheet.refusal(index, cell, f"and another cell {first!r}; {remedy}")


def is_measurement(cells: list[str]) -> bool:
    fractions = {cell for cell in cells if not _INTEGER.fullmatch(cell)}
    return len(fractions) > _FEW and all(map(is_number, fractions))


def number(cell: str) -> float:
    """NaN, if the cell is none."""
    try:
        return float(cell.replace(",", ".").replace(_MINUS, "-"))
    except ValueError:
        return math.nan
