"""Runs operations on the Lightloop core, on a board or under simulation."""

import math
import secrets
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

import numpy as np

from lightloop.base.arrays import Array
from lightloop.board.overlay import Overlay
from lightloop.board.program import Instruction, assemble
from lightloop.board.selftest import self_test
from lightloop.board.window import Window, hull
from lightloop.contract import contract_hash
from lightloop.contract.boards import Board, Core
from lightloop.contract.commands import COMMAND_BYTES
from lightloop.contract.registers import (
    FAULT_CAUSES,
    IDENTITY,
    REGISTERS,
    WINDOW_ALIGNMENT,
    Access,
    Fault,
    slow_code,
)
from lightloop.device.calibration import Calibration
from lightloop.device.interface import Buffer, Device
from lightloop.device.operations import Multiply, Operation, Stream
from lightloop.errors import DeviceError, InputError

LIST_COMMANDS = 1024  # more than this take another doorbell
RETRIES = 3  # for each sequence that the converters spoil
_ALIGNMENT = 256  # of arrays: whole cache lines, and whole bursts
POOL_SHARE = 0.85  # of the contiguous pool; the kernel's own drivers use some
_TRANSIENT = Fault.UNDERRUN | Fault.OVERRUN | Fault.CLOCK
_COUNTERS = [register.name for register in REGISTERS if register.access is Access.COUNTER]


class Driver(Device):
    """A device that sends command lists to the core, through an overlay's registers.

    `usage` adds up the fabric's counters, and the host's doorbells, retries, bytes and waits.
    """

    slices = 2
    needs_calibration = True
    #: Seconds without progress after which a wait fails.
    timeout = 5.0

    def __init__(
        self, board: Board, calibration: Calibration, overlay: Overlay, pool_bytes: int
    ) -> None:
        super().__init__(replace(board, core=_identify(overlay, board)), calibration)
        self.overlay = overlay
        self.has_optics, self.has_slow_output = board.has_converters, board.has_slow_output
        self.capacity = min(int(pool_bytes * POOL_SHARE), 1 << 30)
        self.usage: Counter[str] = Counter()
        self._window: Window | None = None
        self._resetting = False
        self._token = secrets.randbelow(2**32 - 1) + 1
        overlay["owner"] = self._token
        self.load_id = f"{self._token:08x}"  # unless the opener knows the load from before
        self._reset()
        self.set_calibration(calibration)
        self_test(self)
        self.usage.clear()

    @property
    def window(self) -> Window:
        if self._window is None:
            raise DeviceError("the device holds no arrays: it is closed, or none were allocated")
        return self._window

    def counters(self) -> Counter[str]:
        return self.usage

    def set_calibration(self, calibration: Calibration) -> None:
        self._check_owner()
        super().set_calibration(calibration)
        codes = calibration.dac_codes(self.board.core.dac_bits)
        self.overlay["dac_low"], self.overlay["dac_rest"], self.overlay["dac_high"] = codes

    def set_slow_output(self, level: float, settling: float) -> None:
        self._check_owner()
        self.overlay["slow_level"] = slow_code(level)
        time.sleep(settling)

    def allocate(self, buffers: Mapping[str, Buffer]) -> dict[str, Array]:
        self._allocations += 1
        starts, end = {}, LIST_COMMANDS * COMMAND_BYTES
        for name, (shape, bits) in buffers.items():
            starts[name] = end
            end += _round_up(math.prod(shape) * self.dtype(bits).itemsize, _ALIGNMENT)
        # The place of a bias's constant input is read, though ignored, so one more must exist.
        size = _round_up(end + 1, WINDOW_ALIGNMENT)
        self._check_owner()
        if self._window is None or len(self._window.bytes) < size:
            self.overlay["window_size"], self._window = 0, None
            self._window = Window(self.overlay.allocate(size))
            self.overlay["window_low"] = self._window.physical_address
            self.overlay["window_high"] = self._window.physical_address >> 32
            self.overlay["window_size"] = size
        memory = self._window.bytes
        self._window.write(memory[:size], 0)
        return {
            name: np.ndarray(shape, self.dtype(bits), memory, starts[name])
            for name, (shape, bits) in buffers.items()
        }

    def write(self, array: Array, values: Array) -> None:
        if self._resetting:  # bursts that are still in flight would land on these values
            self._reset()
        self.window.write(array, values)
        self.usage["bytes_sent"] += array.nbytes

    def read(self, *arrays: Array) -> Sequence[Array]:
        self.window.refresh(hull(*map(self.window.span, arrays)))
        self.usage["bytes_received"] += sum(array.nbytes for array in arrays)
        return arrays

    def run(self, operations: Sequence[Operation]) -> None:
        modes = {op.loop.mode for op in operations if isinstance(op, Stream)}
        if not self.has_optics and modes - {"emulated"}:
            raise InputError(f"{self.board.name} has no converters; use the emulated loop")
        program = assemble(operations, self.window, self.board, self.calibration)
        self.usage["macs"] += sum(op.macs for op in operations if isinstance(op, Multiply))
        spoiled, retries = None, 0
        while program:
            faults, dispatched = self.ring(program[:LIST_COMMANDS])
            started, program = program[:dispatched], program[dispatched:]
            if not faults:
                continue
            causes = "; ".join(cause for fault, cause in FAULT_CAUSES.items() if fault & faults)
            if faults & ~_TRANSIENT:
                raise DeviceError(f"{causes}. The core has been reset")
            # Whatever needed this sequence was still waiting for it, so it alone is repeated.
            failed = next(i for i in reversed(started) if i.on_loop)
            spoiled, retries = failed, retries + 1 if failed is spoiled else 1
            if retries > RETRIES:
                remedy = "check the converters" if faults & Fault.CLOCK else "use a longer hold"
                raise DeviceError(f"{causes}, {retries} times in a row; {remedy}")
            self.usage["retries"] += 1
            program.insert(0, failed)

    def ring(self, program: Sequence[Instruction]) -> tuple[Fault, int]:
        """Run one list. Returns its faults, which are cleared, and how many commands started."""
        overlay, window = self.overlay, self.window
        code = np.frombuffer(b"".join(instruction.code for instruction in program), np.uint8)
        self._check_owner()
        if overlay["busy"]:  # with a reset that memory kept from finishing
            self._reset()
        self.write(window.bytes[: len(code)], code)
        window.hand_over(hull(*(instruction.writes for instruction in program)))
        overlay["list_address"], overlay["list_length"] = 0, len(program)
        try:
            overlay["start"] = 1
            self._wait("finish its list")
        except BaseException:
            self._reset()  # rests the DAC, and keeps the fabric out of memory that may be freed
            raise
        self._check_owner()
        counts = {name: overlay[name] for name in _COUNTERS}
        self.usage.update(counts, doorbells=1)
        faults = Fault(overlay["faults"])
        if faults:
            self._reset()
        elif counts["dispatched"] != len(program):
            raise DeviceError("the core was reset while it ran; its results are incomplete")
        return faults, counts["dispatched"]

    def close(self) -> None:
        if self._window is not None and self._owns_core():
            self._reset()
            self.overlay["window_size"] = 0
        self._window = None

    def _reset(self) -> None:
        if self._owns_core():
            self.overlay["reset"], self._resetting = 1, True
            self._wait("reset; the DAC is at rest, but only a reboot will free the memory bus")
        self._resetting = False

    def _wait(self, purpose: str) -> None:
        overlay, began = self.overlay, time.perf_counter()
        deadline, progress = began + self.timeout, None
        while overlay.is_loaded() and overlay["busy"]:
            if time.perf_counter() > deadline:
                now = overlay["dispatched"], overlay["read_beats"], overlay["write_beats"]
                if now == progress:
                    raise DeviceError(
                        "timeout after {} commands, {} words read and {} written: ".format(*now)
                        + f"the core did not {purpose}"
                    )
                deadline, progress = time.perf_counter() + self.timeout, now
            time.sleep(20e-6)
        self.usage["nanoseconds_waited"] += round((time.perf_counter() - began) * 1e9)

    def _owns_core(self) -> bool:
        return self.overlay.is_loaded() and self.overlay["owner"] == self._token

    def _check_owner(self) -> None:
        if not self._owns_core():
            raise DeviceError(
                "the bitstream was replaced, or another program took the core; "
                "stop that program and open the device again"
            )


def _identify(overlay: Overlay, board: Board) -> Core:
    if overlay["identity"] != IDENTITY:
        raise DeviceError("the loaded bitstream is not a Lightloop core; check its file name")
    if overlay["contract"] != contract_hash():
        raise DeviceError(
            f"the bitstream has contract {overlay['contract']:08x} and this Lightloop has "
            f"{contract_hash():08x}; build it again with this version"
        )
    core = Core(**{field.name: overlay[field.name] for field in fields(Core)})
    # The array's shape changes no result, so the driver follows the bitstream in that.
    for name in ("operand_bits", "dac_bits", "adc_bits", "dac_lanes", "adc_lanes"):
        if getattr(core, name) != getattr(board.core, name):
            raise DeviceError(
                f"the bitstream has {name} {getattr(core, name)}, but {board.name} has "
                f"{getattr(board.core, name)}; choose the board that it was built for"
            )
    return core


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
