"""A Zynq that the real PYNQ library can load, address and allocate from."""

import math
import weakref
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pynq
from pynq.buffer import PynqBuffer
from pynq.metadata.runtime_metadata_parser import RuntimeMetadataParser
from pynq.ps import ZU_ARCH, ZYNQ_ARCH
from pynqmetadata.frontends import Metadata

from lightloop.base.arrays import Array
from lightloop.contract.boards import Board
from lightloop.contract.registers import ADDRESS_BITS, WINDOW_ALIGNMENT
from lightloop_sim.rtl.fabric import Fabric

_LINE = 32  # bytes in a Cortex-A9's cache line
#: The I/O PLL's multiplier, from which PYNQ works out the fabric's clock, for both families.
_PLL_SETTINGS = {0xF800_0108: 20 << 12, 0xFF5E_0020: 45 << 8}


class Cached:
    """The processor's view of a buffer, which differs from DDR until it is flushed."""

    def __init__(self, ddr: Array) -> None:
        self._ddr = ddr.reshape(-1, _LINE)
        self.lines, self._clean = self._ddr.copy(), self._ddr.copy()

    def flush(self, offset: int, size: int) -> None:
        span = _lines(offset, size)
        dirty = (self.lines[span].view(np.int64) != self._clean[span].view(np.int64)).any(axis=1)
        self._ddr[span][dirty] = self._clean[span][dirty] = self.lines[span][dirty]

    def invalidate(self, offset: int, size: int) -> None:
        span = _lines(offset, size)
        self.lines[span] = self._clean[span] = self._ddr[span]


class _Buffer(PynqBuffer):  # type: ignore[misc]
    device = None  # PYNQ assigns to this name, which NumPy 2's arrays have made read-only


class VirtualZynq(pynq.Device):  # type: ignore[misc]
    """A PYNQ device whose bitstreams come from `build`. Loading one starts a new `fabric`."""

    capabilities: ClassVar[dict[str, bool]] = {"REGISTER_RW": True}

    def __init__(self, board: Board, bench: Array, latency: int) -> None:
        super().__init__("lightloop-rtl")
        self.name, self.arch = board.name, ZU_ARCH if board.ultrascale else ZYNQ_ARCH
        self.memory = np.zeros(board.contiguous_bytes, np.uint8)
        self.base = 0x8_0000_0000 if board.core.address_bits > 32 else 0x1000_0000
        self.fabric: Fabric
        self._board, self._bench, self._latency = board, bench, latency
        self._processor_registers = dict(_PLL_SETTINGS)
        self._allocations: weakref.WeakKeyDictionary[Cached, range] = weakref.WeakKeyDictionary()

    def get_bitfile_metadata(self, bitfile_name: str, partial: bool = False) -> Any:
        return RuntimeMetadataParser(Metadata(input=Path(bitfile_name).with_suffix(".hwh")))

    def download(self, bitstream: Any, parser: Any = None) -> None:
        library = Path(bitstream.bitfile_name)
        self.fabric = Fabric(
            library, self._board, self.memory, self.base, self._bench, self._latency
        )
        self.post_download(bitstream, parser)

    def read_registers(self, address: int, length: int) -> bytes:
        if self._is_fabric(address):
            return self.fabric.read(address - self._board.register_base).to_bytes(4, "little")
        return self._processor_registers.get(address, 0).to_bytes(4, "little")

    def write_registers(self, address: int, data: bytes) -> None:
        value = int.from_bytes(data, "little")
        if self._is_fabric(address):
            self.fabric.write(address - self._board.register_base, value)
        else:
            self._processor_registers[address] = value

    def allocate(self, shape: tuple[int, ...], dtype: Any, cacheable: bool = True) -> Any:
        pages = math.ceil(math.prod(shape) * np.dtype(dtype).itemsize / WINDOW_ALIGNMENT)
        # The first page stays free, so that a window never starts where memory does.
        place = range(WINDOW_ALIGNMENT, (pages + 1) * WINDOW_ALIGNMENT)
        for taken in sorted(self._allocations.values(), key=lambda span: span.start):
            if place.stop > taken.start:
                place = range(taken.stop, taken.stop + len(place))
        if place.stop > len(self.memory):
            raise RuntimeError("Allocate failed")
        cached = Cached(self.memory[place.start : place.stop])
        self._allocations[cached] = place
        address = self.base + place.start
        return _Buffer(shape, dtype, cached.lines, device=self, device_address=address, bo=cached)

    def flush(self, bo: Cached, offset: int, pointer: int, size: int) -> None:
        bo.flush(offset, size)

    def invalidate(self, bo: Cached, offset: int, pointer: int, size: int) -> None:
        bo.invalidate(offset, size)

    def _is_fabric(self, address: int) -> bool:
        return 0 <= address - self._board.register_base < 2**ADDRESS_BITS


def _lines(offset: int, size: int) -> slice:
    return slice(offset // _LINE, -(-(offset + size) // _LINE))
