"""A whole core among its surroundings: processor, memory and the modelled optics."""

import random
from collections import deque

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles, FallingEdge
from cocotbext.axi import AxiBus, AxiLiteBus

from lightloop.board.program import assemble
from lightloop.board.window import Window
from lightloop.contract.boards import Board
from lightloop.contract.formats import element_bytes, wrap
from lightloop.contract.registers import Fault
from lightloop_sim.optics import loop as optics
from lightloop_sim.twin.model import Model
from testbench.buses import Ddr, Processor
from testbench.clocks import PERIOD, reset, set_deadline, start_clock

WINDOW_BYTES = 1 << 16
_LIST = 0x40  # not at zero, so that `list_address` matters


class System:
    """Runs operations on the core and on the model, and compares the whole window."""

    def __init__(self, board, calibration, processor, ddr, clock):
        self.board, self.calibration, self.clock = board, calibration, clock
        self.processor, self.ddr = processor, ddr
        self._free = 0x800

    async def configure(self):
        low, rest, high = self.calibration.dac_codes(self.board.core.dac_bits)
        base, size = self.ddr.device_address, len(self.ddr.bytes)
        await self.processor.write(window_low=base, window_high=base >> 32, window_size=size)
        await self.processor.write(dac_low=low, dac_rest=rest, dac_high=high, list_address=_LIST)

    def array(self, shape, bits):
        """Random elements of this width, somewhere new in the window and seldom on a word."""
        pitch = element_bytes(bits)
        start = self._free + 4 * random.randrange(4) + random.randrange(0, 4, pitch)
        array = np.ndarray(shape, f"i{pitch}", self.ddr.bytes, start)
        array >>= 8 * pitch - bits
        self._free = (start + array.nbytes + 3) // 4 * 4
        return array

    def assemble(self, operations):
        program = assemble(operations, Window(self.ddr), self.board, self.calibration)
        return [instruction.code for instruction in program]

    async def start(self, commands):
        """Ring the doorbell for a list of packed commands."""
        code = list(b"".join(commands))
        self.ddr.bytes[_LIST : _LIST + len(code)] = code
        await self.processor.write(list_length=len(commands), start=1)

    async def finish(self):
        """Wait until the core is idle, and return its faults."""
        while await self.processor.read("busy"):
            await ClockCycles(self.clock, 10)
        return Fault(await self.processor.read("faults"))

    async def verify(self, operations):
        memory, before = self.ddr.bytes, self.ddr.bytes.copy()
        Model(self.board, self.calibration).run(operations)
        expected, memory[:] = memory.copy(), before
        commands = self.assemble(operations)
        code = list(b"".join(commands))
        expected[_LIST : _LIST + len(code)] = code
        await self.start(commands)
        assert await self.finish() == Fault(0)
        np.testing.assert_array_equal(memory, expected)


class Optics:
    """The modelled bench between the converter pins. `sent` records the DAC's samples.

    `pins` has the core's `converters_dac`, `converters_adc`, `converters_trigger` and `key`.
    """

    def __init__(self, pins, clock, core, calibration):
        self.sent = []
        cocotb.start_soon(self._run(pins, clock, core, calibration))

    async def _run(self, pins, clock, core, calibration):
        bench = optics.build_bench(calibration, core, calibration.dac_codes(core.dac_bits)[1])
        fibre, light, at = optics.new_fibre(bench), np.zeros(core.lanes, np.int16), bench[0]
        rest = int(optics.digitise(at["rest"], at["adc_gain"], at["adc_offset"], at["adc_high"]))
        cable = deque([rest] * calibration.latency)
        optics.begin(bench, fibre, 0)
        while True:
            await FallingEdge(clock)
            if pins.converters_trigger.value == 1:
                optics.begin(bench, fibre, int(pins.key.value))
            word, step = (
                int(pins.converters_dac.value),
                core.dac_bits * core.dac_lanes // core.lanes,
            )
            codes = [wrap(word >> step * lane, core.dac_bits) for lane in range(core.lanes)]
            self.sent += codes
            optics.propagate(bench, fibre, np.array(codes, np.int16), light)
            cable.extend(light.tolist())
            step = core.adc_bits * core.adc_lanes // core.lanes
            pins.converters_adc.value = sum(
                cable.popleft() % 2**core.adc_bits << step * lane for lane in range(core.lanes)
            )


async def bring_up(dut, core, calibration, clocks=20_000):
    """A configured `System` around a design with the ports of `LightloopCore`."""
    set_deadline(clocks)
    dut.converters_adc.value = 0
    dut.s_axi_awvalid.value = dut.s_axi_wvalid.value = dut.s_axi_arvalid.value = 0
    dut.m_axi_rvalid.value = dut.m_axi_bvalid.value = 0
    period = PERIOD * 131 // 100  # so that the two clocks' edges meet in every way
    start_clock(dut.clk)
    converter_clock = start_clock(dut.converter_clk, period)
    await reset(dut, 4)
    base = 0x1234_F000 if core.address_bits == 32 else 0x12_FFFF_F000  # the window spans a carry
    system = System(
        Board("bench", core, converter_hz=1e12 / period, memory_bytes_per_second=6e9),
        calibration,
        Processor(AxiLiteBus.from_prefix(dut, "s_axi"), dut.clk),
        Ddr(AxiBus.from_prefix(dut, "m_axi"), dut.clk, base, WINDOW_BYTES),
        dut.clk,
    )
    await system.configure()
    system.converter_clock = converter_clock
    system.optics = Optics(dut, dut.converter_clk, core, calibration)
    return system
