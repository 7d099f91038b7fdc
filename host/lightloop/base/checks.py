"""Users' arrays, checked and brought into one form."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from lightloop.base.arrays import Array
from lightloop.errors import InputError

MAX_CLASSES = 1000

_OVERLOAD = 9.9e37  # what SCPI sends for infinity; it sends 9.91e37 for NaN


def as_samples(x: ArrayLike, name: str = "x") -> Array:
    """Check that `x` holds finite real samples along its first axis. An array is not copied."""
    samples = as_array(x, name)
    if samples.dtype.kind not in "biuf":
        remedy = "; give the real and imaginary parts side by side" * (samples.dtype.kind == "c")
        raise InputError(f"{name} must hold real numbers, not {samples.dtype.name}{remedy}")
    if not 2 <= samples.ndim <= 4:
        raise InputError(
            f"{name} has shape {samples.shape}; give it as (samples, values), "
            "(samples, rows, columns) or (samples, rows, columns, channels)"
        )
    if not samples.size:
        raise InputError(f"{name} is empty, with shape {samples.shape}; give at least one sample")
    extremes = np.abs([float(samples.min()), float(samples.max())])
    if not np.isfinite(extremes).all():
        first = next(i for i, sample in enumerate(samples) if not np.isfinite(sample).all())
        raise InputError(f"{name}[{first}] holds NaN or infinity; remove or fill such values")
    if is_overload(extremes.max()):
        first = int(abs(samples).argmax()) // samples[0].size
        raise InputError(
            f"{name}[{first}] holds 9.9e37, an instrument's code for an overload; "
            "remove or fill such values"
        )
    return samples


def is_overload(value: float) -> bool:
    return abs(abs(value) / _OVERLOAD - 1) < 0.002


def as_labels(y: ArrayLike, count: int, name: str = "y") -> Array:
    """Return one number or string for each of `count` samples. One-hot rows give their column."""
    labels = as_array(y, name)
    if labels.dtype.kind == "S":
        try:
            labels = np.char.decode(labels)
        except UnicodeDecodeError as error:
            raise InputError(f"{name} holds bytes that are not UTF-8; give strings") from error
    if labels.dtype.kind not in "biufU":
        raise InputError(f"{name} must hold numbers or strings, not {labels.dtype.name}")
    if labels.shape in ((count, 1), (1, count)):
        labels = labels.reshape(count)
    elif labels.ndim == 2 and labels.dtype.kind != "U" and _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise InputError(
            f"{name} has shape {labels.shape}; give one label for each of {count} samples"
        )
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise InputError(f"{name} holds NaN or infinity; remove the samples that have no label")
    return labels


def require_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise InputError(f"limit must be at least 1, not {limit}")


def require_same_kind(labels: Array, others: Array) -> None:
    if (labels.dtype.kind == "U") != (others.dtype.kind == "U"):
        raise InputError("some labels are strings and some are numbers; give them all in one way")


def find_classes(labels: Array) -> tuple[Array, Array]:
    """Return the distinct labels, and each sample's index among them."""
    classes, indices = np.unique(labels, return_inverse=True)
    if len(classes) == 1:
        raise InputError(f"every training label is {classes[0]}; give at least two classes")
    continuous = labels.dtype.kind == "f" and (classes % 1).any() and len(classes) > len(labels) / 2
    if continuous or len(classes) > MAX_CLASSES:
        raise InputError(
            f"{len(labels)} samples have {len(classes)} different labels; "
            f"give classes (at most {MAX_CLASSES}), not measurements"
        )
    return classes, indices


def as_array(values: ArrayLike, name: str) -> Array:
    """Convert to an array of one type, which is not `object`.

    Masked values and sparse matrices are refused: NumPy alone would drop the mask, or wrap the
    matrix as one object.
    """
    if hasattr(values, "toarray"):
        raise InputError(f"{name} is a sparse matrix; make it dense, with {name}.toarray()")
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        raise InputError(f"{name} has masked values; remove or fill them")
    problem = f"the entries of {name} differ in size or kind; make them alike, with none missing"
    try:
        given = np.asarray(values)
        if given.dtype.kind == "U" and not isinstance(values, np.ndarray):
            given = np.asarray(values, object)  # or numbers among strings would turn into strings
        if given.dtype != object:
            return given
        # Pandas keeps strings as objects, and marks a missing one with NaN.
        array = np.array(given.tolist())
    except ValueError as error:
        raise InputError(problem) from error
    if array.dtype == object or (array.dtype.kind == "U" and (array != given).any()):
        for column, cells in zip(column_names(values), np.atleast_2d(given).T, strict=False):
            if not all(isinstance(cell, Real) for cell in cells):
                raise InputError(
                    f"the column {column!r} of {name} holds more than numbers; encode or drop it"
                )
        raise InputError(problem)
    return array


def column_names(x: object) -> list[str]:
    """Return a data frame's column names; an empty list if it has none, or only numbers."""
    names = list(getattr(x, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []


def require_columns(x: object, trained: list[str] | None) -> None:
    for name, expected in zip(column_names(x), trained or (), strict=False):
        if name != expected:
            raise InputError(
                f"x has the column {name!r} where training had {expected!r}; "
                "give the same columns in the same order"
            )


def _is_one_hot(rows: Array) -> bool:
    return bool(((rows != 0).sum(axis=1) == 1).all() and (rows.sum(axis=1) == 1).all())
