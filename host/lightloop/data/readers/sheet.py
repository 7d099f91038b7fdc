"""Where the table lies in a text file: its separator, its names and its rows.

All of that is judged from the file's head. A few of the last rows there show which columns hold
numbers, and the names stand above the first row of that form.
"""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO
from unicodedata import normalize

from lightloop.errors import InputError

MAX_TEXT = 4 << 30  # bytes; a hundred million rows from an oscilloscope are fewer

is_number = re.compile(r"[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII).fullmatch
is_missing = re.compile(r"NA|#.+|(?i:[-+]?(nan|inf(inity)?)|n/a|null|none)").fullmatch

_HEAD, _MODELS = 1 << 16, 9  # characters in the head; rows that show the table's form
_UNIT = re.compile(r"(?i)[(\[].*[)\]]|[fpnuµmkgt]?(s|v|a|w|m|hz)|dbm?|seconds?|volts?|sequence")

Row = list[str]


@dataclass(frozen=True)
class Sheet:
    path: Path
    separator: str
    names: Row
    skip: int  # lines above the first row of values
    width: int  # cells that a row must have
    head: list[Row]  # the first rows of values

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Every row that is not blank, after the number of its line."""
        with _open(self.path) as file:
            reader = csv.reader(
                islice(file, self.skip, None),
                delimiter=self.separator,
                skipinitialspace=True,
                strict=True,  # or an open quote would swallow the rest
            )
            line = 0
            try:
                for row in reader:
                    line = reader.line_num
                    if "".join(row).strip():
                        yield self.skip + line, row
            except csv.Error as error:
                raise InputError(
                    f"line {self.skip + line + 1} of {self.path} is not CSV ({error}); "
                    "check its quotes"
                ) from error

    def refusal(self, index: int, cell: str, problem: str) -> InputError:
        """About the first such cell in a column. Finding its line reads the file again."""
        line = next(line for line, row in self.rows() if _cell(row, index) == cell)
        held = repr(cell[:40]) if cell.strip() else "nothing"
        return InputError(
            f"line {line} of {self.path} has {held} in the column {self.names[index]!r}, {problem}"
        )

    def column(self, index: int) -> Row:
        """A column's cells in the head."""
        return [_cell(row, index) for row in self.head]


def find_sheet(path: Path, wanted: Sequence[str] = ()) -> Sheet:
    """`wanted` are names that the caller expects, which tell the header from lines like it."""
    if path.stat().st_size > MAX_TEXT:
        raise InputError(f"{path} is over {MAX_TEXT / 2**30:g} GiB; shorten it, or save an .npz")
    with _open(path) as file:
        text = file.readlines(_HEAD) + list(islice(file, _MODELS))
    models = list(filter(re.compile(r"\d").search, text))[-_MODELS:]
    # Split at its decimal commas, a row has as many numbers at most. So the comma loses a tie.
    separator = max("\t;,", key=lambda each: _count_numbers(models, each))
    try:
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
        parsed = [(reader.line_num, _trimmed(row)) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path} is not a table of text ({error}); save it as CSV") from error
    lines, rows = [line for line, row in parsed if row], [row for _, row in parsed if row]
    form = _Form(path, rows)
    first = next(index for index, row in enumerate(rows) if form.fits(row))
    header = _find_header(rows[: first + 1], form, wanted)
    if header is None:
        raise InputError(
            f"no line above line {lines[first]} of {path} names each of its {form.width} columns; "
            "add one, or write decimal points if commas split its numbers"
        )
    last = header + (header + 1 < first and form.has_only_words(rows[header + 1]))  # units
    return Sheet(path, separator, _names(rows[header]), lines[last], form.width, rows[last + 1 :])


def fold(name: str) -> str:
    """A name without the differences that do not count: case, and how its letters are coded."""
    return normalize("NFKC", name).strip().casefold()


class _Form:
    """Which columns a row of values fills, and which of them with numbers."""

    def __init__(self, path: Path, rows: list[Row]) -> None:
        numeric = (row for row in reversed(rows) if any(map(is_number, row)))
        forms = Counter(
            (
                tuple(index for index, cell in enumerate(row) if is_number(cell)),
                tuple(index for index, cell in enumerate(row) if cell),
            )
            for row in islice(numeric, _MODELS)
        )
        if not forms:
            raise InputError(
                f"{path} has no rows of numbers; give a line of names and then plain numbers, "
                "separated by commas, semicolons or tabs"
            )
        self.numbers, self.filled = max(forms, key=lambda form: forms[form] * len(form[0]))
        self.width = self.filled[-1] + 1

    def fits(self, row: Row) -> bool:
        return self.is_full(row) and all(is_number(row[index]) for index in self.numbers)

    def is_full(self, row: Row) -> bool:
        """An index column may lack a name."""
        return all(_cell(row, index) for index in self.filled if index)

    def has_words(self, row: Row) -> bool:
        return _are_words([_cell(row, index) for index in self.numbers])

    def has_only_words(self, row: Row) -> bool:
        """Not even a damaged value, such as "about 5"."""
        return _are_words([part for index in self.numbers for part in _cell(row, index).split()])

    def has_units(self, row: Row) -> bool:
        return all(_UNIT.fullmatch(_cell(row, index)) for index in self.numbers)


def _find_header(rows: list[Row], form: _Form, wanted: Sequence[str]) -> int | None:
    """Its index among rows of which only the last looks like values."""
    full = [index for index, row in enumerate(rows[:-1]) if form.is_full(row)]
    # The lowest line of words, unless it gives the units of the line above.
    likely = [index for index in full if form.has_words(_names(rows[index]))][-1:] or full[:1]
    if likely and likely[0] - 1 in full and form.has_units(rows[likely[0]]):
        likely = [likely[0] - 1]
    # Names may be numbers, such as wavelengths. One number alone proves nothing.
    numbered = [len(rows) - 1] if len(wanted) > 1 or not all(map(is_number, wanted)) else []
    for index in (*likely, *reversed(full), *numbered):
        if set(map(fold, wanted)) <= set(map(fold, _names(rows[index]))):
            return index
    return likely[0] if likely else None


def _open(path: Path) -> TextIO:
    """Bytes of another encoding are harmless in a title or a unit. Labels are checked for them."""
    with path.open("rb") as file:
        wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.open(encoding="utf-16" if wide else "utf-8-sig", errors="replace", newline="")


def _count_numbers(lines: list[str], separator: str) -> int:
    # Split plainly: with the wrong separator, a long line would be one field too long for `csv`.
    cells = (cell.strip().strip('"') for line in lines for cell in line.split(separator))
    return sum(1 for cell in cells if is_number(cell))


def _are_words(texts: Row) -> bool:
    return any(texts) and not any(is_number(text) or is_missing(text) for text in texts)


def _trimmed(row: Row) -> Row:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _names(row: Row) -> Row:
    """`numpy.savetxt` puts a # before the first."""
    return [row[0].removeprefix("#").strip(), *row[1:]]


def _cell(row: Row, index: int) -> str:
    return row[index] if index < len(row) else ""
