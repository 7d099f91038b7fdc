"""Users' series, checked and laid end to end."""

from collections.abc import Sized
from typing import Any, NamedTuple

import numpy as np

from lightloop.base.arrays import Array
from lightloop.base.checks import as_array, as_labels, as_samples, require_same_kind
from lightloop.errors import InputError

MAX_CHANNELS = 1024  # of inputs, and of outputs


class Sequences(NamedTuple):
    values: Array  # a row for each step of every sequence
    lengths: Array

    def ages(self) -> Array:
        """Return each step's index within its own sequence."""
        starts = np.cumsum(self.lengths) - self.lengths
        ages: Array = np.arange(len(self.values)) - np.repeat(starts, self.lengths)
        return ages

    def at(self, steps: Array) -> Array:
        """Return the values at these steps. The step -1 gives 0, the standardised mean."""
        values = self.values[steps]
        values[steps < 0] = 0
        return np.asarray(values)

    def after(self, washout: int) -> Array:
        """Return a mask of the steps after the wash-out, which count in a fit or a score."""
        if self.lengths.max() <= washout:
            raise InputError(
                f"the wash-out takes {washout} steps, and the longest sequence has "
                f"{self.lengths.max()}; give longer ones, or train with a smaller washout"
            )
        return self.ages() >= washout


def is_many(x: Any) -> bool:
    """Whether this is several sequences: a 3-D array, or a list of arrays or of uneven lists."""
    if not isinstance(x, list | tuple):
        shape = np.shape(x)  # NumPy and pandas hold uneven sequences as objects
        return len(shape) == 3 or (len(shape) == 1 and np.ndim(next(iter(x), 0)) > 0)
    if not x or not isinstance(x[0], list | tuple):
        return bool(x) and np.ndim(x[0]) > 0
    nested = any(isinstance(step, Sized) for step in x[0])
    return nested or any(isinstance(each, Sized) and len(each) != len(x[0]) for each in x)


def as_inputs(x: Any) -> Sequences:
    """Check one series, (steps,) or (steps, channels), or several, and lay them end to end.

    A single series is not copied.
    """
    named = {f"x[{i}]": each for i, each in enumerate(x)} if is_many(x) else {"x": x}
    parts = [_as_steps(each, name) for name, each in named.items()]
    parts = [part.reshape(len(part), -1) for part in parts]
    return Sequences(_joined(parts, "x"), np.array([len(part) for part in parts]))


def as_targets(y: Any, x: Any, lengths: Array, labels: bool) -> Array:
    """Check that `y` has a label, a value or a row for each step of `x`, and join them."""
    many = is_many(x)
    if many and (not isinstance(y, Sized) or len(y) != len(lengths)):
        raise InputError(f"x has {len(lengths)} sequences; give y a series of targets for each")
    parts = []
    for index, (each, length) in enumerate(zip(y if many else [y], lengths, strict=True)):
        name = f"y[{index}]" if many else "y"
        if many and np.isscalar(each):
            raise InputError(
                f"{name} is one target for a whole sequence; repeat it for each step, or "
                "classify whole samples, without a task or with DeepReservoir"
            )
        part = as_labels(each, int(length), name) if labels else _as_steps(each, name)
        if len(part) != length:
            raise InputError(
                f"{name} has {len(part)} steps and its input {length}; give a target for each "
                "step, with time along the first axis"
            )
        parts.append(part)
    for part in parts:
        require_same_kind(part, parts[0])
    return _joined(parts, "y")


def like(x: Any, answers: Array, lengths: Array) -> Any:
    """Cut the answers for all steps into sequences, in the form that `x` has."""
    if not is_many(x):
        return answers
    if isinstance(x, list | tuple) or np.ndim(x) == 1:
        return np.split(answers, np.cumsum(lengths)[:-1])
    return answers.reshape(len(lengths), -1, *answers.shape[1:])


def _as_steps(values: Any, name: str) -> Array:
    steps = as_array(values, name)
    if steps.dtype.kind in "US" and name.startswith("y"):
        raise InputError(f"{name} holds text; give numbers, or set task to classification")
    if steps.ndim not in (1, 2) or steps[:1].size > MAX_CHANNELS:
        raise InputError(
            f"{name} has shape {steps.shape}; give a series as (steps,) or (steps, channels), "
            f"with at most {MAX_CHANNELS} channels"
        )
    return as_samples(steps if steps.ndim == 2 else steps[:, None], name).reshape(steps.shape)


def _joined(parts: list[Array], name: str) -> Array:
    if len({part.shape[1:] for part in parts}) != 1:
        problem = "differ in their channels; make them alike" if parts else "are none; give one"
        raise InputError(f"the sequences in {name} {problem}")
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
