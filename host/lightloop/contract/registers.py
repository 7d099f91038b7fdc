"""The register map: 32-bit words, in the order given here."""

from dataclasses import fields
from enum import Enum, IntFlag
from typing import NamedTuple

from lightloop.contract.boards import Core

IDENTITY = int.from_bytes(b"LOOP", "big")
ADDRESS_BITS = 12
WINDOW_ALIGNMENT = 4096  # so that a burst that is legal as an offset is legal as an address
SLOW_FULL_SCALE = 0xFFFF


class Access(Enum):
    CONSTANT = "constant"
    READ = "read"
    WRITE = "read, write"
    PULSE = "write to act"
    COUNTER = "read; `start` and `reset` clear it"


class Register(NamedTuple):
    name: str
    access: Access
    meaning: str


class Fault(IntFlag):
    """The bits of the `faults` register. Each stays set until `reset`."""

    UNDERRUN = 1
    OVERRUN = 2
    CLOCK = 4
    BUS = 8
    WINDOW = 16
    COMMAND = 32


FAULT_CAUSES = {
    Fault.UNDERRUN: "underrun: the DAC ran out of samples in mid-sequence",
    Fault.OVERRUN: "overrun: captured samples came faster than memory took them",
    Fault.CLOCK: "the converter clock stopped",
    Fault.BUS: "bus error: memory refused a transfer",
    Fault.WINDOW: "a command reached outside the buffer window",
    Fault.COMMAND: "a command has an unknown opcode or a size of zero",
}

REGISTERS = (
    Register("identity", Access.CONSTANT, "The letters LOOP"),
    Register("contract", Access.CONSTANT, "The hash of the contract that the core was built to"),
    *(Register(f.name, Access.CONSTANT, "Build parameter") for f in fields(Core)),
    Register("start", Access.PULSE, "The doorbell: run the list, unless busy or at fault"),
    Register("reset", Access.PULSE, "Stop, let bursts in flight finish, and clear the faults"),
    Register("busy", Access.READ, "1 while a list runs or a reset is under way"),
    Register("faults", Access.READ, "Sticky fault bits"),
    Register("owner", Access.WRITE, "A token by which a driver notices a reload or a rival"),
    Register("window_low", Access.WRITE, "Physical address of the buffer window, 4 KiB aligned"),
    Register("window_high", Access.WRITE, "Its upper 32 bits"),
    Register("window_size", Access.WRITE, "Its bytes, a multiple of 4 KiB"),
    Register("list_address", Access.WRITE, "Where the list starts in the window, 64-byte aligned"),
    Register("list_length", Access.WRITE, "Its number of commands, up to 65,535"),
    Register("dac_rest", Access.WRITE, "The safe code, sent whenever no sequence streams"),
    Register("dac_low", Access.WRITE, "The lowest code that a sequence may send"),
    Register("dac_high", Access.WRITE, "The highest"),
    Register("slow_level", Access.WRITE, "For a slow output: 0 to 65,535 spans its range"),
    Register("dispatched", Access.COUNTER, "Commands handed to an engine"),
    Register("cycles", Access.COUNTER, "Fabric clocks while busy"),
    Register("array_cycles", Access.COUNTER, "Clocks in which the MAC array worked"),
    Register("fetch_cycles", Access.COUNTER, "Clocks in which it waited for operands"),
    Register("matrix_cycles", Access.COUNTER, "Clocks in which the matrix engine had a command"),
    Register("loop_cycles", Access.COUNTER, "Clocks in which the loop engine had a command"),
    Register("clipped_cycles", Access.COUNTER, "Clocks in which the encoder or decoder clipped"),
    Register("read_beats", Access.COUNTER, "Bus words read"),
    Register("write_beats", Access.COUNTER, "Bus words written"),
)

OFFSETS = {register.name: 4 * index for index, register in enumerate(REGISTERS)}


def slow_code(level: float) -> int:
    """Convert a share of the slow output's range to the nearest `slow_level` code."""
    return round(min(max(level, 0), 1) * SLOW_FULL_SCALE)
