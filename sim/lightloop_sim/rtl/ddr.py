"""A Zynq's memory port, clock by clock.

It takes `OUTSTANDING` bursts each way, answers after the board's latency plus some jitter, pauses
for refresh, and shares the board's bandwidth between reads and writes. A write reaches memory only
when it is confirmed, so gateware that reads too early gets stale data.
"""

from typing import Any

import numpy as np

from lightloop.base.arrays import Array
from lightloop.contract.boards import BURST_BEATS, OUTSTANDING, Board
from lightloop_sim.compiled import inlined

_REFRESH_INTERVAL, _REFRESH_TIME = 7.8e-6, 260e-9  # tREFI and tRFC of 4 Gbit DDR3 and DDR4
_JITTER = 8  # clocks
_SLAVE_ERROR = 0b10

_COUNTS = "clock random word_bytes base latency refresh_every refresh_for"
_CURSORS = "reads_taken reads_done read_beat writes_taken writes_filled writes_done write_beat"
#: Tests may set these. Bursts that start in [refuse_from, refuse_to) get an error response.
_FAULTS = "stall_from stall_to refuse_from refuse_to"
#: Bursts that broke AXI3's rules or left memory, and the range of addresses written.
_RECORDS = "violations lowest_written highest_written"

DDR = np.dtype(
    [(name, np.int64) for name in f"{_COUNTS} {_CURSORS} {_FAULTS} {_RECORDS}".split()]
    + [("bytes_per_clock", np.float64), ("allowance", np.float64)]
    + [
        (f"{way}_{name}", np.int64, (OUTSTANDING,))
        for way in ("read", "write")
        for name in ("address", "beats", "due", "response")
    ]
    + [(name, np.int64, (OUTSTANDING, BURST_BEATS, 2)) for name in ("data", "strobes")]
)


def build_ddr(board: Board, base: int) -> Array:
    """Build the port's state, for memory that starts at the physical address `base`."""
    ddr = np.zeros(1, DDR)
    ddr["word_bytes"], ddr["base"] = board.core.word_bytes, base
    ddr["latency"] = board.memory_latency
    ddr["refresh_every"] = round(_REFRESH_INTERVAL * board.fabric_hz)
    ddr["refresh_for"] = round(_REFRESH_TIME * board.fabric_hz)
    ddr["bytes_per_clock"] = board.memory_bytes_per_second / board.fabric_hz
    ddr["lowest_written"] = np.iinfo(np.int64).max
    return ddr


@inlined
def accept(ddr: Any, memory: Array, pins: Any) -> None:
    """Act on the handshakes that the coming clock edge completes. `memory` holds 64-bit words."""
    if pins.m_axi_arvalid[0] and pins.m_axi_arready[0]:
        slot, address = ddr.reads_taken % OUTSTANDING, pins.m_axi_araddr[0]
        ddr.read_address[slot], ddr.read_beats[slot] = address, pins.m_axi_arlen[0] + 1
        ddr.read_response[slot] = _judge(ddr, memory, address, ddr.read_beats[slot])
        ddr.read_due[slot] = _due(ddr)
        ddr.reads_taken += 1
    if pins.m_axi_awvalid[0] and pins.m_axi_awready[0]:
        slot, address = ddr.writes_taken % OUTSTANDING, pins.m_axi_awaddr[0]
        ddr.write_address[slot], ddr.write_beats[slot] = address, pins.m_axi_awlen[0] + 1
        ddr.write_response[slot] = _judge(ddr, memory, address, ddr.write_beats[slot])
        ddr.writes_taken += 1
    if pins.m_axi_wvalid[0] and pins.m_axi_wready[0]:
        slot, beat = ddr.writes_filled % OUTSTANDING, ddr.write_beat % BURST_BEATS
        for half in range(2):
            ddr.data[slot, beat, half] = pins.m_axi_wdata[half]
            ddr.strobes[slot, beat, half] = (pins.m_axi_wstrb[0] >> 8 * half) & 0xFF
        ddr.allowance -= ddr.word_bytes
        ddr.write_beat += 1
        last = ddr.write_beat == ddr.write_beats[slot]
        ddr.violations += last != (pins.m_axi_wlast[0] != 0)
        if last:
            ddr.write_due[slot], ddr.write_beat = _due(ddr), 0
            ddr.writes_filled += 1


@inlined
def offer(ddr: Any, memory: Array, pins: Any) -> None:
    """Set the port's outputs for the next clock. The core always takes data and responses."""
    ddr.clock += 1
    ddr.allowance = min(ddr.allowance + ddr.bytes_per_clock, 4.0 * ddr.word_bytes)
    paused = ddr.stall_from <= ddr.clock < ddr.stall_to
    open_ = not paused and ddr.clock % ddr.refresh_every >= ddr.refresh_for
    pins.m_axi_arready[0] = ddr.reads_taken - ddr.reads_done < OUTSTANDING
    pins.m_axi_awready[0] = ddr.writes_taken - ddr.writes_done < OUTSTANDING
    writing = ddr.writes_filled < ddr.writes_taken
    pins.m_axi_wready[0] = open_ and writing and ddr.allowance >= ddr.word_bytes

    slot = ddr.reads_done % OUTSTANDING
    due = ddr.reads_done < ddr.reads_taken and ddr.read_due[slot] <= ddr.clock
    pins.m_axi_rvalid[0] = open_ and due and ddr.allowance >= ddr.word_bytes
    if pins.m_axi_rvalid[0]:
        pins.m_axi_rresp[0] = ddr.read_response[slot]
        if not ddr.read_response[slot]:
            first = (ddr.read_address[slot] - ddr.base + ddr.read_beat * ddr.word_bytes) // 8
            for half in range(ddr.word_bytes // 8):
                pins.m_axi_rdata[half] = memory[first + half]
        ddr.allowance -= ddr.word_bytes
        ddr.read_beat += 1
        pins.m_axi_rlast[0] = ddr.read_beat == ddr.read_beats[slot]
        if pins.m_axi_rlast[0]:
            ddr.read_beat = 0
            ddr.reads_done += 1

    slot = ddr.writes_done % OUTSTANDING
    due = ddr.writes_done < ddr.writes_filled and ddr.write_due[slot] <= ddr.clock
    pins.m_axi_bvalid[0] = due and not paused
    if pins.m_axi_bvalid[0]:
        pins.m_axi_bresp[0] = ddr.write_response[slot]
        if not ddr.write_response[slot]:
            _commit(ddr, memory, slot)
        ddr.writes_done += 1


@inlined
def _commit(ddr: Any, memory: Array, slot: int) -> None:
    address, halves = ddr.write_address[slot], ddr.word_bytes // 8
    ddr.lowest_written = min(ddr.lowest_written, address)
    end = address + ddr.write_beats[slot] * ddr.word_bytes
    ddr.highest_written = max(ddr.highest_written, end - 1)
    for beat in range(ddr.write_beats[slot]):
        for half in range(halves):
            mask = 0
            for lane in range(8):
                mask |= (ddr.strobes[slot, beat, half] >> lane & 1) * 0xFF << 8 * lane
            index = (address - ddr.base) // 8 + beat * halves + half
            memory[index] = (memory[index] & ~mask) | (ddr.data[slot, beat, half] & mask)


@inlined
def _judge(ddr: Any, memory: Array, address: int, beats: int) -> int:
    end = address + beats * ddr.word_bytes
    legal = beats <= BURST_BEATS and address % ddr.word_bytes == 0
    legal = legal and address // 4096 == (end - 1) // 4096
    legal = legal and ddr.base <= address and end <= ddr.base + 8 * len(memory)
    ddr.violations += not legal
    return 0 if legal and not ddr.refuse_from <= address < ddr.refuse_to else _SLAVE_ERROR


@inlined
def _due(ddr: Any) -> int:
    ddr.random = (ddr.random * 1103515245 + 12345) % 2**31
    return int(ddr.clock + ddr.latency + (ddr.random >> 16) % _JITTER)
