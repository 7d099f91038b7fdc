"""Prediction of a series piece by piece, as its steps arrive."""

from typing import Any, Protocol

import numpy as np

from lightloop.base.arrays import Array
from lightloop.errors import InputError
from lightloop.series.sequences import Sequences
from lightloop.series.settings import SeriesSettings
from lightloop.training.runs import Run


class Predictor(Protocol):
    """What a stream needs of a `SeriesReservoir`."""

    @property
    def run(self) -> Run[SeriesSettings]: ...
    def _inputs(self, x: Any, check_unit: bool = ...) -> Sequences: ...
    def _answers(self, inputs: Sequences, start: int, first_group: int) -> Array: ...


class Live:
    """Predicts one series piece by piece: call it with the next steps.

    But for rounding, it answers as `predict` does.

    It keeps the loop's state as the inputs that make it: the current group's, and its replay.
    """

    def __init__(self, net: Predictor) -> None:
        self._net, self._run, self._group = net, net.run, 0
        self._recent = np.empty((0, net.run.scaling.shape[1]), np.float32)

    def __call__(self, x: Any) -> Array:
        net, size, replay = self._net, self._run.settings.group, self._run.settings.replay
        if net.run is not self._run:
            raise InputError("the network was fitted again since this stream opened; open another")
        # Later pieces may be one step long, and a spike is not another unit.
        values, lengths = net._inputs([x] if np.isscalar(x) else x, not len(self._recent))
        if len(lengths) > 1:
            raise InputError("a stream follows one series; open one for each")
        recent = np.concatenate([self._recent, values])
        inputs = Sequences(recent, np.array([len(recent)]))
        answers = net._answers(inputs, len(self._recent), self._group)
        passed = max(len(recent) // size * size - replay, 0) // size
        self._recent, self._group = recent[passed * size :].copy(), self._group + passed
        return answers
