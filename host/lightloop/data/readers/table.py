"""CSV and TSV tables, read a block at a time."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice, zip_longest
from pathlib import Path

import numpy as np

from lightloop.base.arrays import Array
from lightloop.base.messages import log
from lightloop.data.readers.axes import find_axes, is_aside, refuse_totals, require_forwards
from lightloop.data.readers.cells import Cells, is_measurement
from lightloop.data.readers.common import listed, require_size
from lightloop.data.readers.sheet import Sheet, find_sheet, fold
from lightloop.errors import InputError

_BLOCK = 1 << 11  # cells at a time
_REMEDY = "begin its name with 'input'"


def read_table(
    path: Path,
    target: str | None,
    columns: Sequence[str] | None,
    width: int | None = None,
    series: bool = False,
) -> dict[str, Array]:
    """`x` and its `columns`, which default to all that hold inputs; and the `target` as `y`.

    `width` is the number of inputs that a trained network takes. A `series` must run forwards.
    """
    asked = [] if target is None else [target]
    sheet = find_sheet(path, [*(columns or ()), *asked])
    targets, cells = _find(sheet, asked), Cells(sheet)
    names, empty, aside = (list(columns), [], []) if columns else _sort_columns(sheet, targets)
    inputs = _find(sheet, names)
    # Labels are kept as codes until the last one has shown whether they all are numbers.
    measured = any(is_measurement(sheet.column(index)) for index in targets)
    x, y = array("d"), array("d" if measured else "i")
    rows, codes = 0, defaultdict[str, int](count().__next__)
    for block in _blocks(sheet, empty):
        rows += len(block[0])
        require_size(path, 8 * rows * (len(inputs) + len(targets)))
        x.frombytes(cells.numbers({index: block[index] for index in inputs}).tobytes())
        for index in targets:
            if measured:
                y.frombytes(cells.numbers({index: block[index]}).tobytes())
            else:
                y.extend(map(codes.__getitem__, block[index]))
    if not rows:
        raise InputError(f"{path} has no rows below its names; give at least one")
    refuse_totals(sheet, [column[-1] for column in block], aside)
    arrays = {"x": np.asarray(x).reshape(rows, len(inputs))}
    for index in targets:
        values = np.asarray(y)
        arrays["y"] = values if measured else cells.labels(index, list(codes), rows)[values]
    cells.require_certain()
    # A network that knows no names takes every column, if there are just as many as it needs.
    if not columns and len(names) != width:
        axes = find_axes(sheet, names, arrays["x"], arrays.get("y"))
        if axes:
            arrays["x"] = np.delete(arrays["x"], axes, axis=1)
        aside += [names[index] for index in axes]
        names = [name for index, name in enumerate(names) if index not in axes]
    _require_inputs(path, names, aside)
    if series:
        require_forwards(sheet, [*_find(sheet, names), *targets])
    if any(aside):
        log.warning(
            f"no input, as index, time or notes: {listed(aside)}; to learn from one, {_REMEDY}"
        )
    return arrays | {"columns": np.array(names, str)}


def _find(sheet: Sheet, names: Sequence[str]) -> list[int]:
    """Each name's column: the one spelt the same, or else the one that differs only in case."""
    exact, alike = defaultdict(list), defaultdict(list)
    for index, name in enumerate(sheet.names):
        exact[name].append(index)
        alike[fold(name)].append(index)
    found = []
    for name in names:
        # A column that another name asks for exactly cannot stand in.
        matches = exact[name] or [at for at in alike[fold(name)] if sheet.names[at] not in names]
        if not matches:
            raise InputError(f"{sheet.path} has no column {name!r}; it has {listed(sheet.names)}")
        if len(matches) > 1:
            raise InputError(f"{sheet.path} has {len(matches)} columns named {name!r}; rename them")
        found += matches
    return found


def _sort_columns(sheet: Sheet, targets: list[int]) -> tuple[list[str], list[int], list[str]]:
    """By their first rows: the columns that may be inputs, those that are empty, and the rest."""
    inputs, empty, aside = [], [], []
    for index, name in enumerate(sheet.names):
        cells = sheet.column(index)
        if index in targets:
            continue
        if is_aside(name, cells) and (name or not index):
            aside.append(name)
        elif any(cells):
            inputs.append(name)
        else:
            empty.append(index)
    if not inputs:
        _require_inputs(sheet.path, inputs, aside)
    return inputs, empty, aside


def _require_inputs(path: Path, inputs: list[str], aside: list[str]) -> None:
    if not inputs:
        others = f" ({listed(aside)}); if one of those is an input, {_REMEDY}"
        raise InputError(
            f"{path} has no inputs besides target, index and time"
            + (others if aside else "; add a column")
        )
    if "" in inputs:
        raise InputError(f"{path} has a column of measurements without a name; name or remove it")


def _blocks(sheet: Sheet, empty: list[int]) -> Iterator[list[tuple[str, ...]]]:
    """Some rows at a time, as columns. Those that began `empty` must stay so."""
    rows, named = sheet.rows(), len(sheet.names)
    while numbered := list(islice(rows, _BLOCK // named + 16)):
        for line, row in numbered:
            if len(row) != named and (len(row) < sheet.width or "".join(row[named:]).strip()):
                raise InputError(
                    f"the cells in line {line} of {sheet.path} do not match the names "
                    f"({len(row)} for {named}); correct it, and keep separators out of numbers"
                )
        block = list(islice(zip_longest(*(row for _, row in numbered), fillvalue=""), named))
        block += [("",) * len(numbered)] * (named - len(block))
        for index in empty:
            if cell := next(filter(str.strip, block[index]), ""):
                raise sheet.refusal(index, cell, "but is empty above; fill or remove the column")
        yield block
