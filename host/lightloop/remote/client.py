"""The `ssh` device: the training loop stays on this PC, and the operations run on a board."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightloop.base.arrays import Array
from lightloop.base.locks import this_user
from lightloop.contract.boards import Board
from lightloop.device.calibration import Calibration
from lightloop.device.interface import Buffer, OpticsKeys, open_device
from lightloop.device.operations import Operation
from lightloop.device.wrappers import Delegating
from lightloop.remote.connection import Address, Connection
from lightloop.remote.protocol import FACTS, Codec, unpack

_OPERATIONS_PER_MESSAGE = 1024  # which keeps its JSON well within one frame


class Remote(Delegating):
    """A device on another machine. Its arrays hold nothing, and stand for places on the board.

    Calls that return nothing are sent without waiting, so their errors come with the next `read`.
    """

    def __init__(
        self,
        board: Board,
        calibration: Calibration,
        location: str,
        *,
        optics: OpticsKeys | None = None,
    ) -> None:
        address, self._codec = Address.parse(f"ssh:{location}"), Codec()
        # The twin quantises for the board, and its arrays stand for the board's.
        super().__init__(open_device("model", board, calibration))
        self.connection = Connection(address)
        try:
            keys = None if optics is None else list(optics.items())
            facts = self._ask("open", this_user(), address.device, board, calibration, keys)
        except BaseException:
            self.close()
            raise
        vars(self).update(zip(FACTS, facts, strict=True))
        if not self.has_noise:
            self.local = open_device("ideal", board, calibration)

    def allocate(self, buffers: Mapping[str, Buffer]) -> dict[str, Array]:
        self._tell("allocate", list(buffers.items()))
        arrays = self.local.allocate(buffers)
        self._codec = Codec(arrays.values())
        return arrays

    def write(self, array: Array, values: Array) -> None:
        if array.size:
            contents = np.empty(array.shape, array.dtype)
            contents[...] = values
            self.connection.tell("write", self._codec.encode(array), arrays=[contents])

    def run(self, operations: Sequence[Operation]) -> None:
        for start in range(0, len(operations), _OPERATIONS_PER_MESSAGE):
            self._tell("run", list(operations[start : start + _OPERATIONS_PER_MESSAGE]))

    def read(self, *arrays: Array) -> Sequence[Array]:
        views = self._codec.encode([array for array in arrays if array.size])
        _, data = self.connection.ask("read", *views, most=sum(array.nbytes for array in arrays))
        return unpack(data, arrays)

    def set_calibration(self, calibration: Calibration) -> None:
        self._tell("set_calibration", calibration)
        super().set_calibration(calibration)

    def set_slow_output(self, level: float, settling: float) -> None:
        self._tell("set_slow_output", level, settling)

    def clock(self) -> int | None:
        samples: int | None = self._ask("clock")
        return samples

    def set_clock(self, samples: int) -> None:
        self._tell("set_clock", samples)

    def close(self) -> None:
        self.connection.close()

    def _tell(self, *request: Any) -> None:
        self.connection.tell(*self._codec.encode(request))

    def _ask(self, *request: Any) -> Any:
        return self._codec.decode(self.connection.ask(*self._codec.encode(request))[0])
