"""Bases for devices that borrow some of their arithmetic from another."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from lightloop.base.arrays import Array
from lightloop.contract.boards import BOARDS, DEFAULT_BOARD
from lightloop.device.calibration import Calibration
from lightloop.device.interface import Buffer, Device, open_device
from lightloop.device.operations import Estimate, Multiply, Operation, Stream
from lightloop.training.optimiser import Coefficients, Parameter


class Delegating(Device):
    """Number formats, quantising and the optimiser are those of `local`."""

    def __init__(self, local: Device) -> None:
        super().__init__(local.board, local.calibration)
        self.local = local

    def dtype(self, bits: int) -> "np.dtype[np.generic]":
        return self.local.dtype(bits)

    def quantise(self, values: Array, scale: float) -> Array:
        return self.local.quantise(values, scale)

    def update(self, parameter: Parameter, sums: Array, coefficients: Coefficients) -> float:
        return self.local.update(parameter, sums, coefficients)


class OwnPhysics(Delegating):
    """`ideal`, with something else in the place of its loop."""

    def __init__(self) -> None:
        no_loop = Calibration(delay=1, feedback_gain=0)
        super().__init__(open_device("ideal", BOARDS[DEFAULT_BOARD], no_loop))
        self.capacity = self.local.capacity

    def allocate(self, buffers: Mapping[str, Buffer]) -> dict[str, Array]:
        return self.local.allocate(buffers)

    def run(self, operations: Sequence[Operation]) -> None:
        for operation in operations:
            if isinstance(operation, Multiply):
                self.local.run([operation])
            elif isinstance(operation, Stream):
                self._stream(operation)
            else:
                self._estimate(operation)

    @abstractmethod
    def _stream(self, op: Stream) -> None: ...

    @abstractmethod
    def _estimate(self, op: Estimate) -> None: ...
