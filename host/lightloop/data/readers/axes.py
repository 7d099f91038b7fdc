"""Which columns of a table are row counters, time axes or notes, and so no inputs.

Such a column tells a network where in the file a row is, and files are often sorted by class.
A time axis and a swept voltage can have the very same values. Leaving either out costs nothing
while the target does not follow it. If the target does, the column's name has to say which it is.
"""

import re
from collections.abc import Sequence
from itertools import islice, zip_longest

import numpy as np

from lightloop.base.arrays import Array
from lightloop.data.readers.cells import number
from lightloop.data.readers.sheet import Sheet, is_number
from lightloop.errors import InputError

_LEVELS = 10  # fewer different values may be in order by chance, or are the settings of a design
_AXES = 8  # more columns than this in order are a signal, such as spectra by concentration
_ROWS = 1000  # that show which way a series runs

_is_input = re.compile(r"(?i)\W*input").match
_is_note = re.compile(
    r"(?i)|unnamed: \d+|index|idx|(sample.?)?id|(note|remark|comment)s?"
).fullmatch
_is_time = re.compile(
    r"|\W*(t|(?i:time|timestamp|date|datetime|seconds?|x.axis|x.value|sample|step|row|no|nr))"
    r"(?i:[\W_]+([fpnuµm]?s|sec|seconds|utc)?\W*)?"
).fullmatch
_has_date = re.compile(r"\d:\d\d|\b\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3})\1\d{1,4}(?!\d)").search


def is_aside(name: str, cells: Sequence[str]) -> bool:
    """Whether a column's first cells show it to hold dates, identifiers, notes or a named time."""
    filled = [cell for cell in cells if cell]
    values = np.array([number(cell) for cell in filled if is_number(cell)])
    # With fractions, `index` is a refractive index and `Id` a drain current.
    if _is_note(name) and not (len(values) == len(filled) and (values % 1).any()):
        return True
    if len(values):
        return bool(_is_time(name)) and abs(_trend(values)) > 0.6
    named = len(set(filled)) == len(cells) > 2 and all(cell[0].isalpha() for cell in filled)
    return bool(filled and (named or _is_time(name) or all(map(_has_date, filled))))


def find_axes(sheet: Sheet, names: Sequence[str], x: Array, y: Array | None) -> list[int]:
    """The columns of `x` that are counters or time axes. One that may be an input is refused."""
    axes: list[int] = []
    doubtful: list[int] = []
    for index, (name, values) in enumerate(zip(names, x.T, strict=True)):
        if _is_input(name):
            continue
        ordered, counts = _is_ordered(values), _counts(values)
        if _is_surely_axis(name, values):
            axes.append(index)
        elif not (ordered or counts):
            if y is not None and _is_shuffled_clock(values) and _follows(y, values):
                doubtful.append(index)
        else:
            back = np.diff(values) * -np.sign(_trend(values))  # a repeated sweep leaps back
            once = counts or back.max() < 0.1 * np.ptp(values)
            harmless = once and _is_even(values) and (y is None or not _follows(y, values))
            (axes if harmless else doubtful).append(index)
    if 0 < len(doubtful) <= _AXES:
        name = names[doubtful[0]]
        raise InputError(
            f"the column {name!r} of {sheet.path} runs in order or in even steps, so it may be a "
            "time or a counter, or a swept or sorted input; rename it 'time' to leave it out, or "
            f"'input {name}' to learn from it"
        )
    return axes


def refuse_axes(names: Sequence[str], x: Array) -> None:
    """Refuse a data frame's counter or time axis, which its user may have forgotten to drop."""
    for name, values in zip(names, x.T, strict=True):
        is_index = name and _is_note(name) and _counts(values)
        if not _is_input(name) and (is_index or _is_surely_axis(name, values)):
            raise InputError(
                f"the column {name!r} of x is a row counter or a time axis; drop it, or rename it "
                f"'input {name}' to learn from it"
            )


def refuse_totals(sheet: Sheet, last: Sequence[str], aside: Sequence[str]) -> None:
    """Refuse a `last` row that has a word, such as Total, for its time or number."""
    for index, (name, cell) in enumerate(zip(sheet.names, last, strict=True)):
        if name in aside and cell.strip() and not re.search(r"\d", cell):
            above = sheet.column(index)[:-1]
            if len(above) > 2 and all(is_number(each) or _has_date(each) for each in above):
                raise sheet.refusal(index, cell, "so it looks like a summary; remove that row")


def require_forwards(sheet: Sheet, used: Sequence[int]) -> None:
    """Refuse a series whose time axis, among the columns that are not `used`, does not rise."""
    rows = (row for _, row in islice(sheet.rows(), _ROWS))
    clocks = []
    for index, (name, *cells) in enumerate(zip_longest(sheet.names, *rows, fillvalue="")):
        cells = [cell.strip() for cell in cells if cell.strip()]
        if index in used or len(set(cells)) < 2:
            continue
        dated, values = all(map(_has_date, cells)), _as_times(cells)
        counts, trend = _counts(values), _trend(values)
        named = bool(name and _is_time(name)) and (abs(trend) > 0.6 or _is_even(values))
        if dated or named or counts or (_is_ordered(values) and _is_even(values)):
            # A viewer numbers the rows as it shows them, so any time counts before a counter.
            clocks.append((not dated, counts, not named, trend, name))
    if clocks and (clock := min(clocks))[-2] < 0.3:
        raise InputError(
            f"the column {clock[-1]!r} of {sheet.path} does not rise, and a series must run "
            "forwards; sort the rows oldest first, or remove that column if it is no time"
        )


def _is_surely_axis(name: str, values: Array) -> bool:
    timed = _is_time(name) and (_is_ordered(values) or _is_even(values))
    return bool(timed or (_counts(values) and _starts_at_first(values)))


def _is_shuffled_clock(values: Array) -> bool:
    """Whether these values are all different, and nearly all one step from the next."""
    gaps = np.diff(np.sort(values))
    if len(gaps) < 2 * _LEVELS or not gaps.all():
        return False
    return bool(np.mean(abs(gaps / np.median(gaps) - 1) < 0.1) >= 0.8)


def _as_times(cells: Sequence[str]) -> Array:
    """Numbers as they are, and texts ranked by the numbers in them.

    Whether a date starts with its day, month or year, nearly every step forwards raises that rank.
    """
    if all(map(is_number, cells)):
        return np.array(list(map(number, cells)))
    keys = [tuple(map(number, re.findall(r"\d+(?:[.,]\d+)?", cell))) for cell in cells]
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
    # Ranks are consecutive whatever they rank, so they must not pass for a counter.
    return np.array([ranks[key] + 0.5 for key in keys])


def _trend(values: Array, lag: int = 1) -> float:
    """From -1 if the values only fall, to 1 if they only rise."""
    rises = np.count_nonzero(values[lag:] > values[:-lag])
    falls = np.count_nonzero(values[lag:] < values[:-lag])
    return int(rises - falls) / max(int(rises + falls), 1)


def _is_ordered(values: Array) -> bool:
    """Whether the values run one way. A long log may have some jitter, and may restart."""
    lag = 1 if len(values) < 100 else 3
    return abs(_trend(values, lag)) > 0.94 and len(np.unique(values)) >= _LEVELS


def _is_even(values: Array) -> bool:
    """Whether the values are spaced like a clock's, with its jitter, rounding and pauses.

    Only half of the gaps in a random sample lie within a factor of two of their median.
    """
    levels = np.unique(values)
    if len(levels) < max(_LEVELS, len(values) / 4):
        return False
    gaps = np.diff(levels)
    return bool(np.mean(abs(np.log2(gaps / np.median(gaps))) < 1.1) >= 0.8)


def _counts(values: Array) -> bool:
    """Whether these are whole numbers, in any order, too close to be all different by chance."""
    head = values[:_ROWS]
    if len(head) < 3 or (head % 1).any() or len(np.unique(head)) < len(head):
        return False
    ordered = np.sort(values)
    rows = np.arange(len(values)) + (ordered[0] == 1)
    if np.array_equal(values if len(values) < _LEVELS else ordered, rows):
        return True
    # As with birthdays, n draws from a range all differ with a chance of exp(-n^2 / 2 range).
    gaps = np.diff(ordered)
    return bool(gaps.min() == 1 and len(values) ** 2 > 24 * gaps.sum())


def _starts_at_first(values: Array) -> bool:
    """Whether a count starts at 0 or 1, but for a gap like its others. A wavelength does not."""
    return bool(0 <= values.min() <= np.diff(np.sort(values)).max())


def _follows(y: Array, values: Array) -> bool:
    """Whether the target depends on these values, by a chi-squared test on their quantiles."""
    from scipy.special import chdtrc

    levels, codes = np.unique(y, return_inverse=True)
    parts = min(max(len(y) // 8, 2), 16)
    if y.dtype.kind != "U" and len(levels) > 16:
        # Any smooth signal depends on time at a fine scale, so only its trend counts.
        codes, parts = codes * 4 // len(levels), min(parts, 4)
    seen = np.zeros((parts, codes.max() + 1))
    np.add.at(seen, (np.arange(len(y)) * parts // len(y), codes[np.argsort(values)]), 1)
    expected = np.outer(seen.sum(axis=1), seen.mean(axis=0)) * parts / len(y)
    chi2, freedom = ((seen - expected) ** 2 / expected).sum(), (parts - 1) * codes.max()
    return bool(chi2 - freedom > 0.1 * len(y) and chdtrc(freedom, chi2) < 0.01)
