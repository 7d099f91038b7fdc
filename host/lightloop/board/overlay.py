"""The one place that calls PYNQ."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from lightloop.contract.hwh import INSTANCE
from lightloop.contract.registers import OFFSETS
from lightloop.errors import DeviceError

_MEMORY_REPORT = Path("/proc/meminfo")


class Overlay:
    """A loaded bitstream: its registers by name, and contiguous memory.

    `target` is a `pynq.Device`; by default, the board that this runs on. Without `load`, the
    caller must know that the bitstream is there: PYNQ then takes its word for it.
    """

    def __init__(self, bitstream: Path, target: Any = None, *, load: bool = True) -> None:
        import pynq

        self._pynq = pynq
        self._overlay = pynq.Overlay(str(bitstream.resolve()), download=load, device=target)
        if INSTANCE not in self._overlay.ip_dict:
            raise DeviceError(f"{bitstream} holds no Lightloop core")
        core = self._overlay.ip_dict[INSTANCE]
        self._mmio = self.map(core["phys_addr"], core["addr_range"])

    def map(self, address: int, size: int) -> Any:
        """Map the registers at this address, as a `pynq.MMIO`."""
        return self._pynq.MMIO(address, size, device=self._overlay.device)

    def is_loaded(self) -> bool:
        """Whether PYNQ believes that this bitstream is still loaded.

        Ask before any access, since touching another design's addresses could hang the board.
        """
        return bool(self._overlay.is_loaded())

    def __getitem__(self, register: str) -> int:
        return int(self._mmio.read(OFFSETS[register]))

    def __setitem__(self, register: str, value: int) -> None:
        self._mmio.write(OFFSETS[register], int(value) % 2**32)

    def allocate(self, size: int) -> Any:
        try:
            return self._pynq.allocate((size,), np.uint8, self._overlay.device, cacheable=True)
        except (RuntimeError, MemoryError) as error:
            raise DeviceError(
                f"the board has no {size >> 20} MiB of contiguous memory free ({error}); "
                "close other programs, or use a smaller batch"
            ) from error


def contiguous_memory() -> tuple[int, int]:
    """Return the free bytes in the kernel's contiguous pool, and the pool's size."""
    sizes = dict(re.findall(r"Cma(Free|Total): +(\d+) kB", _MEMORY_REPORT.read_text()))
    if not int(sizes.get("Total", 0)):
        raise DeviceError("this kernel has no pool of contiguous memory; use a PYNQ image")
    return int(sizes.get("Free", 0)) << 10, int(sizes["Total"]) << 10


def last_loaded() -> Any:
    """Return PYNQ's record of the last bitstream that any process loaded, or None."""
    from pynq.pl_server import global_state

    try:
        return global_state.load_global_state()
    except FileNotFoundError:
        # PYNQ 3.0 also comes here if the file that it names has gone, and then loads no other.
        global_state.clear_global_state()
        return None


def digest_of(bitstream: Path) -> str:
    from pynq.pl_server.global_state import bitstream_hash

    return str(bitstream_hash(bitstream))


def require_board() -> None:
    import pynq

    if not pynq.Device.devices:
        raise DeviceError("PYNQ finds no board; run this on one, as root, or use device 'rtl'")
