"""Opens the `pynq` device: finds its bitstream, locks the board, and loads it if need be."""

from contextlib import ExitStack
from pathlib import Path

from lightloop.base.locks import rewrite, this_user
from lightloop.board import rfsoc
from lightloop.board.driver import Driver
from lightloop.board.lock import shared_file, take_lock
from lightloop.board.overlay import (
    Overlay,
    contiguous_memory,
    digest_of,
    last_loaded,
    require_board,
)
from lightloop.contract.boards import Board
from lightloop.contract.hwh import board_name
from lightloop.contract.registers import IDENTITY
from lightloop.contract.rfsoc import CONTROL_BASE, CONTROL_BYTES
from lightloop.device.calibration import Calibration
from lightloop.errors import DeviceError


class Pynq(Driver):
    """The `pynq` device, with `pynq:PATH` or else the one bitstream built for the board.

    The board is nobody else's until this is closed. A load that is still as Lightloop left it is
    kept, because a calibration holds for one load.
    """

    needs_root = True

    def __init__(self, board: Board, calibration: Calibration, bitstream: str = "") -> None:
        require_board()
        path = _find_bitstream(board, bitstream)
        # The page cache borrows from this pool and gives way, so what is free would say too little.
        _, pool = contiguous_memory()
        with ExitStack() as on_failure:
            self._lock = on_failure.enter_context(take_lock("fabric", this_user()))
            with shared_file("load") as note:
                state, _, load_id = note.read().decode(errors="replace").rpartition(" ")
                kept = _as_left(path, state)
                rewrite(note, "")
                super().__init__(board, calibration, kept or _load(board, path), pool)
                self.load_id = load_id if kept else self.load_id
                rewrite(note, f"{digest_of(path)} {self.overlay['owner']} {self.load_id}")
            on_failure.pop_all()

    def close(self) -> None:
        with self._lock:
            super().close()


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


def _load(board: Board, path: Path) -> Overlay:
    has_rf = board.ultrascale and board.has_converters
    if has_rf:
        rfsoc.start_clocks()
    overlay = Overlay(path)
    if has_rf:
        rfsoc.start_converters(overlay.map(CONTROL_BASE, CONTROL_BYTES))
    return overlay


def _as_left(path: Path, noted: str) -> Overlay | None:
    """Attach to the loaded design if it is this file, as Lightloop left it; else return None.

    PYNQ's record is not enough. It can outlive a reboot, it misses a second load of the same file,
    and PYNQ 3.0 digests the file anew whenever it reads the record.
    """
    record, (digest, _, owner) = last_loaded(), noted.partition(" ")
    # First, since reading another design's addresses could hang the board.
    if not (record and record.bitfile_hash == digest == digest_of(path)):
        return None
    overlay = Overlay(path, load=False)
    return overlay if overlay["identity"] == IDENTITY and str(overlay["owner"]) == owner else None
