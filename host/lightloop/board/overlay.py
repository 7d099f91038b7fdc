"""The one place that calls PYNQ."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from lightloop.board import rfsoc
from lightloop.board.driver import Driver
from lightloop.board.lock import rewrite, shared_file, take_lock, this_user
from lightloop.contract.boards import Board
from lightloop.contract.hwh import INSTANCE, board_name
from lightloop.contract.registers import IDENTITY, OFFSETS
from lightloop.contract.rfsoc import CONTROL_BASE, CONTROL_BYTES
from lightloop.device.calibration import Calibration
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
        """A `pynq.MMIO` for registers that the bitstream has at this address."""
        return self._pynq.MMIO(address, size, device=self._overlay.device)

    def is_loaded(self) -> bool:
        """As far as PYNQ knows. Touching another design's addresses could hang the board."""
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


class LockedDriver(Driver):
    """The driver of a real board, which is nobody else's until it is closed."""

    lock: IO[bytes]

    def close(self) -> None:
        with self.lock:
            super().close()


def open_board(board: Board, calibration: Calibration, bitstream: str = "") -> Driver:
    """The `pynq` device, with `pynq:PATH` or else the one bitstream built for the board.

    A load that is still as Lightloop left it is kept, because a calibration holds for one load.
    """
    import pynq

    if not pynq.Device.devices:
        raise DeviceError("PYNQ finds no board; run this on one, as root, or use device 'rtl'")
    path = _find_bitstream(board, bitstream)
    # The page cache borrows from this pool and gives way, so what is free would say too little.
    _, pool = contiguous_memory()
    with ExitStack() as on_failure:
        lock = on_failure.enter_context(take_lock("fabric", this_user()))
        with shared_file("load") as note:
            state, _, load_id = note.read().decode(errors="replace").rpartition(" ")
            kept = _as_left(path, state)
            rewrite(note, "")
            driver = LockedDriver(board, calibration, kept or _load(board, path), pool)
            driver.lock, driver.load_id = lock, load_id if kept else driver.load_id
            rewrite(note, f"{_digest(path)} {driver.overlay['owner']} {driver.load_id}")
        on_failure.pop_all()
    return driver


def contiguous_memory() -> tuple[int, int]:
    """The free bytes in the kernel's contiguous pool, and its size."""
    sizes = dict(re.findall(r"Cma(Free|Total): +(\d+) kB", _MEMORY_REPORT.read_text()))
    if not int(sizes.get("Total", 0)):
        raise DeviceError("this kernel has no pool of contiguous memory; use a PYNQ image")
    return int(sizes.get("Free", 0)) << 10, int(sizes["Total"]) << 10


def last_loaded() -> Any:
    """PYNQ's record of the last bitstream that any process loaded through it, or None."""
    from pynq.pl_server import global_state

    try:
        return global_state.load_global_state()
    except FileNotFoundError:
        # PYNQ 3.0 also comes here if the file that it names has gone, and then loads no other.
        global_state.clear_global_state()
        return None


def _as_left(path: Path, noted: str) -> Overlay | None:
    """The loaded design, if it is this file and Lightloop's note of its last opening holds.

    PYNQ's record is not enough. It can outlive a reboot, it misses a second load of the same file,
    and PYNQ 3.0 digests the file anew whenever it reads the record.
    """
    record, (digest, _, owner) = last_loaded(), noted.partition(" ")
    # First, since reading another design's addresses could hang the board.
    if not (record and record.bitfile_hash == digest == _digest(path)):
        return None
    overlay = Overlay(path, load=False)
    return overlay if overlay["identity"] == IDENTITY and str(overlay["owner"]) == owner else None


def _digest(bitstream: Path) -> str:
    from pynq.pl_server.global_state import bitstream_hash

    return str(bitstream_hash(bitstream))


def _load(board: Board, path: Path) -> Overlay:
    has_rf = board.ultrascale and board.has_converters
    if has_rf:
        rfsoc.start_clocks()
    overlay = Overlay(path)
    if has_rf:
        rfsoc.start_converters(overlay.map(CONTROL_BASE, CONTROL_BYTES))
    return overlay


def _find_bitstream(board: Board, name: str) -> Path:
    folder = Path("bitstreams", board.name)
    found = [Path(name)] if name else sorted(folder.glob("*.bit"))
    if len(found) != 1:
        raise DeviceError(
            f"{folder} holds {len(found)} bitstreams; put the one from `lightloop build` there, "
            "or name it as pynq:PATH"
        )
    description = found[0].with_suffix(".hwh")
    for path in (found[0], description):
        if not path.is_file():
            raise DeviceError(f"{path} does not exist; a bitstream needs its .hwh beside it")
    # Before loading, since another board's design would not answer at this board's addresses.
    if (built_for := board_name(description)) != board.name:
        raise DeviceError(
            f"{description} describes {built_for!r}, not {board.name!r}; use a bitstream from "
            "`lightloop build`, and choose the board that it was built for"
        )
    return found[0]
