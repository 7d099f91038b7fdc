"""The real driver in a thread of its own, on a simulated board top."""

from dataclasses import replace

import numpy as np
from cocotb.task import bridge, resume
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiBus, AxiMaster, AxiResp

from lightloop.board.driver import Driver
from lightloop.contract.boards import BOARDS, BURST_BEATS
from lightloop.contract.registers import OFFSETS
from lightloop.device.calibration import Calibration
from lightloop.device.lowering import smallest_hold
from lightloop.device.operations import Loop
from lightloop.diagnostics.verify import verify
from lightloop.reservoir.network import Network
from lightloop_hdl.boards import find_target
from testbench.boards.primitives import write_primitives
from testbench.buses import Ddr

MEMORY_BYTES = 1 << 18
CALIBRATION = Calibration(delay=48, latency=37, drive_limit=0.8, rest_drive=0.1)


def shrunk(name):
    """The board with the smallest array that its bus allows, which keeps Icarus quick."""
    board = BOARDS[name]
    side = board.core.word_bytes
    core = replace(board.core, rows=side, columns=side, block=2 * side, depth=side)
    return replace(board, core=core)


def write_top(board, folder):
    """The Verilog that Vivado would get, and the primitives that it instantiates."""
    sources = [write_primitives(folder, board.fabric_hz)]
    for name, text in find_target(board).vivado_files().items():
        if name.endswith(".v"):
            sources.append(folder / name)
            sources[-1].write_text(text)
    return sources


class GeneralPurposePort:
    """A Zynq-7000's processor. The bus model gives each access the next ID, and checks its echo."""

    def __init__(self, ps7, base):
        bus = AxiBus.from_prefix(ps7, "gp")
        self.master, self._base = AxiMaster(bus, ps7.MAXIGP0ACLK, max_burst_len=BURST_BEATS), base
        self.master.write_if.log.setLevel("ERROR")

    async def read(self, name):
        answer = await self.master.read(self._base + OFFSETS[name], 4)
        assert answer.resp == AxiResp.OKAY
        return int.from_bytes(answer.data, "little")

    async def write(self, **values):
        for name, value in values.items():
            word = (value % 2**32).to_bytes(4, "little")
            assert (await self.master.write(self._base + OFFSETS[name], word)).resp == AxiResp.OKAY


async def start_zynq7(ps7, board):
    """Returns the processor and the memory, once the fabric has left reset."""
    await ClockCycles(ps7.MAXIGP0ACLK, 20)
    assert ps7.hp_legal.value == 1
    ddr = Ddr(AxiBus.from_prefix(ps7, "hp"), ps7.SAXIHP0ACLK, 0x1E00_0000, MEMORY_BYTES)
    return GeneralPurposePort(ps7, board.register_base), ddr


class _Buffer(np.ndarray):
    def flush(self):
        """The bench has no cache."""

    invalidate = flush


class _Overlay:
    def __init__(self, processor, ddr, clock):
        self._processor, self._ddr, self._clock = processor, ddr, clock

    def is_loaded(self):
        return True

    @resume
    async def __getitem__(self, register):
        value = await self._processor.read(register)
        if register == "busy" and value:
            await ClockCycles(self._clock, 100)
        return value

    @resume
    async def __setitem__(self, register, value):
        await self._processor.write(**{register: value})

    def allocate(self, size):
        buffer = self._ddr.bytes[:size].view(_Buffer)
        buffer.device_address = self._ddr.device_address
        return buffer


@bridge
def train_a_step(board, mode, processor, ddr, clock):
    """Open the device, train two layers for one step, and compare every array with the model."""
    driver = Driver(board, CALIBRATION, _Overlay(processor, ddr, clock), MEMORY_BYTES)
    driver.timeout, driver.slices = 600, 1
    bits = board.core.operand_bits
    loop = Loop(mode, 12, CALIBRATION.feedback_gain, bits, bits, hold=4, settle=1)
    assert smallest_hold(loop, board, CALIBRATION.latency) <= loop.hold
    network = Network(2, 5, 3, nodes=11, layers=2, loop=loop, phase=1.5, input_range=1.0, group=2)
    verdict = verify(network, driver, batch=2)
    assert verdict.compared > 1000
    assert not verdict.mismatches
    driver.close()
