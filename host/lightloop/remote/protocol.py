"""What the two ends say: a greeting, then JSON in which arrays are places in the buffers."""

import zlib
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from typing import IO, Any, get_args

import numpy as np

from lightloop.base.arrays import Array
from lightloop.contract import contract_hash
from lightloop.contract.boards import Board, Core
from lightloop.device.calibration import Calibration
from lightloop.device.interface import Device
from lightloop.device.operations import Loop, Operation
from lightloop.errors import InputError
from lightloop.remote.link import LinkError

_PROTOCOL = 1
_MAGIC = b"lightloop-remote "
_LONGEST_LINE, _MOST_LINES = 256, 256

_RECORDS: dict[str, Any] = {
    kind.__name__: kind for kind in (*get_args(Operation), Loop, Calibration, Board, Core)
}
_SEAM = sorted(name for name in {*vars(Device), *Device.__annotations__} if name[0] != "_")
#: The attributes by which an open device describes itself.
FACTS = [name for name in _SEAM if not callable(getattr(Device, name, None))]


def release() -> str:
    """Return the version, with a digest that tells apart checkouts of the same version."""
    layouts = {name: [field.name for field in fields(kind)] for name, kind in _RECORDS.items()}
    digest = zlib.crc32(repr((_PROTOCOL, contract_hash(), _SEAM, layouts)).encode())
    return f"{version('lightloop')} (interface {digest:08x})"


def greet(source: IO[bytes], sink: IO[bytes]) -> str:
    """Send this end's release and return the other's, passing over what a login prints."""
    try:
        sink.write(_MAGIC + release().encode() + b"\n")
    except OSError as error:
        raise LinkError("the connection closed") from error
    for _ in range(_MOST_LINES):
        if not (line := source.readline(_LONGEST_LINE)):
            raise LinkError("the connection closed")
        if _MAGIC in line:
            return line.partition(_MAGIC)[2].decode(errors="replace").strip()
    raise LinkError("the other end talks, but is not Lightloop")


class Codec:
    """Turns values into JSON and back, among buffers that both ends allocated alike."""

    def __init__(self, buffers: Iterable[Array] = ()) -> None:
        self.buffers = list(buffers)
        self._starts = [buffer.ctypes.data for buffer in self.buffers]

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"view": self._place(value)}
        if is_dataclass(value):
            members = [self.encode(getattr(value, field.name)) for field in fields(value)]
            return {type(value).__name__: members}
        if isinstance(value, list | tuple):
            return [self.encode(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    def decode(self, value: Any) -> Any:
        """Invert `encode`. Sequences come back as tuples, so that frozen records are hashable."""
        if isinstance(value, dict):
            ((kind, members),) = value.items()
            if kind == "view":
                return self._view(*members)
            return _RECORDS[kind](*self.decode(members))
        return tuple(map(self.decode, value)) if isinstance(value, list) else value

    def _place(self, array: Array) -> list[Any]:
        address = array.ctypes.data
        for index, (buffer, start) in enumerate(zip(self.buffers, self._starts, strict=True)):
            if 0 <= address - start < buffer.nbytes and array.dtype == buffer.dtype:
                steps = [stride // array.itemsize for stride in array.strides]
                return [index, (address - start) // array.itemsize, array.shape, steps]
        raise InputError("an array lies outside the device's buffers; allocate it on this device")

    def _view(self, index: int, first: int, shape: list[int], steps: list[int]) -> Array:
        """Rebuild a view of a buffer. `first` and `steps` count elements, to keep it aligned."""
        if not 0 <= index < len(self.buffers):
            raise InputError("an array is in no buffer; allocate it on this device")
        buffer = self.buffers[index]
        # In Python's integers, since NumPy's own check can overflow.
        reaches = [max(n - 1, 0) * step for n, step in zip(shape, steps, strict=True)]
        lowest, highest = (first + sum(pick(r, 0) for r in reaches) for pick in (min, max))
        if lowest < 0 or highest >= buffer.size or min(shape, default=0) < 0:
            raise InputError("an array reaches outside its buffer; slice one that was allocated")
        strides = [step * buffer.itemsize for step in steps]
        return np.ndarray(shape, buffer.dtype, buffer, first * buffer.itemsize, strides)


def unpack(data: bytearray, arrays: Iterable[Array]) -> list[Array]:
    """Cut a message's data into arrays with the shapes and types of these."""
    contents, start = [], 0
    for array in arrays:
        piece = memoryview(data)[start : start + array.nbytes]
        if len(piece) < array.nbytes:
            raise LinkError("a message has too little data for its arrays")
        contents.append(np.frombuffer(piece, array.dtype).reshape(array.shape))
        start += array.nbytes
    return contents
