"""A table's values as an array that knows its columns' names, so that a fit can record them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightloop.base.arrays import Array


class NamedArray(np.ndarray):
    """The shape (rows, columns), with `columns` as a data frame has them.

    Selecting or joining rows, copying and changing the type keep the names. Anything else loses
    them, since its result no longer holds the table's columns.
    """

    columns: tuple[str, ...] = ()

    def __getitem__(self, key: Any) -> Any:
        part = np.asarray(self)[key]
        rows, *rest = key if isinstance(key, tuple) and key else (key,)
        whole = all(at is ... or (isinstance(at, slice) and at == slice(None)) for at in rest)
        return with_names(part, self.columns) if whole and rows is not None else part

    def __array_wrap__(self, array: Any, *_: Any, **__: Any) -> Any:
        return array if array is self else np.asarray(array)[()]

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        result = super().__array_function__(function, types, arguments, keywords)
        if function in (np.concatenate, np.vstack) and arguments:
            kept = all(getattr(part, "columns", ()) == self.columns for part in arguments[0])
        else:
            kept = function in (np.take, np.delete) and keywords.get("axis") == 0
        if kept:
            return with_names(result, self.columns)
        return np.asarray(result) if isinstance(result, NamedArray) else result

    def __reduce__(self) -> tuple[Any, ...]:
        return with_names, (np.asarray(self), self.columns)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def copy(self, *arguments: Any, **keywords: Any) -> Any:
        return with_names(np.asarray(self).copy(*arguments, **keywords), self.columns)

    def astype(self, *arguments: Any, **keywords: Any) -> Any:
        return with_names(np.asarray(self).astype(*arguments, **keywords), self.columns)


def with_names(x: Array, columns: Sequence[str]) -> Array:
    """A view of `x` that has these `columns`, or `x` itself if it has not one for each name."""
    if not columns or np.shape(x)[1:] != (len(columns),):
        return x
    named = np.asarray(x).view(NamedArray)
    named.columns = tuple(columns)
    return named
