"""Faults, resets and counters, on the whole core. `test_core` runs these."""

import random

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles

from lightloop.contract.commands import COMMAND_BYTES
from lightloop.contract.formats import SUM_BITS, WIDE_BITS
from lightloop.contract.registers import REGISTERS, Access, Fault
from lightloop.device.calibration import Calibration
from lightloop.device.operations import Loop, Multiply, Stream
from testbench.clocks import until
from testbench.runner import setting
from testbench.system import WINDOW_BYTES, bring_up

CALIBRATION = Calibration(delay=11, latency=5, drive_limit=0.7, rest_drive=-0.2)
COUNTERS = [register.name for register in REGISTERS if register.access is Access.COUNTER]


async def start(dut):
    return await bring_up(dut, setting("core"), CALIBRATION)


def product(system, m=3, n=5, k=4):
    bits = system.board.core.operand_bits
    a, b = system.array((m, k), bits), system.array((k, n), bits)
    return Multiply(a, b, system.array((m, n), SUM_BITS))


def stream(system, length=12):
    drive, out = (system.array((1, length), WIDE_BITS) for _ in range(2))
    return Stream(drive, out, Loop("optical", 11, 0.9, WIDE_BITS, WIDE_BITS, settle=1), 0.0)


async def counters(system):
    return {name: await system.processor.read(name) for name in COUNTERS}


async def assert_at_rest(system):
    system.optics.sent.clear()
    await ClockCycles(system.clock, 20)
    assert set(system.optics.sent) == {CALIBRATION.dac_codes(system.board.core.dac_bits)[1]}


async def mid_sequence(dut):
    await until(dut.converter_clk, lambda: dut.converters_trigger.value)
    await ClockCycles(dut.clk, 10)


async def reset(system):
    await system.processor.write(reset=1)
    assert await system.finish() == Fault(0)
    assert system.ddr.beats["aw"] == system.ddr.beats["b"]


async def fails_and_recovers(system, fault, dispatched):
    """The fault stays, with the DAC at rest and the doorbell dead, until a reset."""
    assert await system.finish() == fault
    await assert_at_rest(system)
    await system.processor.write(start=1)
    assert await system.finish() == fault
    assert await system.processor.read("dispatched") == dispatched
    await reset(system)
    await system.verify([stream(system), product(system)])


@cocotb.test
async def counters_describe_the_last_list(dut):
    system = await start(dut)
    await system.verify([product(system)])
    before = dict(system.ddr.beats)
    await system.verify([product(system, k=7), stream(system, 40)])
    counts = await counters(system)
    beats = [system.ddr.beats[channel] - before[channel] for channel in "rw"]
    assert [counts["read_beats"], counts["write_beats"]] == beats
    assert (counts["dispatched"], counts["array_cycles"]) == (2, 7)
    assert 0 < counts["fetch_cycles"] < counts["matrix_cycles"] < counts["cycles"]
    assert 0 < counts["clipped_cycles"] < 40 < counts["loop_cycles"] < counts["cycles"]
    await reset(system)
    assert await counters(system) == dict.fromkeys(COUNTERS, 0)


@cocotb.test
async def the_slow_output_follows_its_register(dut):
    system = await start(dut)
    await system.processor.write(slow_level=0xA5C3)
    assert dut.slow_level.value == 0xA5C3


@cocotb.test
async def a_doorbell_while_busy_is_ignored(dut):
    system = await start(dut)
    await system.start(system.assemble([stream(system, 150)]))
    await mid_sequence(dut)
    await system.processor.write(start=1)
    assert await system.finish() == Fault(0)
    counts = await counters(system)
    assert (counts["dispatched"], counts["read_beats"]) == (1, system.ddr.beats["r"])


@cocotb.test
async def an_unknown_command_stops_both_engines(dut):
    system = await start(dut)
    slow = [stream(system, 500), product(system, 16, 16, 80)]
    before = slow[1].out.copy()
    await system.start([*system.assemble(slow), bytes(COMMAND_BYTES)])
    await fails_and_recovers(system, Fault.COMMAND, 2)
    np.testing.assert_array_equal(slow[1].out, before)


@cocotb.test
async def a_result_outside_the_window_is_not_written(dut):
    system = await start(dut)
    inside = product(system)
    last_page = system.ddr.bytes[-4096:]
    outside = Multiply(inside.a, inside.b, last_page.view(np.int32)[:15].reshape(3, 5))
    before = last_page.copy()
    await system.processor.write(window_size=WINDOW_BYTES - len(last_page))
    await system.start(system.assemble([outside, inside]))
    await fails_and_recovers(system, Fault.WINDOW, 1)
    np.testing.assert_array_equal(last_page, before)


@cocotb.test
async def a_bus_error_ends_the_list(dut):
    system = await start(dut)
    for name in ("b", "out"):
        operation = product(system)
        offset = getattr(operation, name).ctypes.data - system.ddr.bytes.ctypes.data
        system.ddr.broken = range(offset, offset + 16)
        await system.start(system.assemble([operation, product(system), product(system)]))
        assert await system.finish() == Fault.BUS
        system.ddr.broken = range(0)
        await fails_and_recovers(system, Fault.BUS, 1)


@cocotb.test
@cocotb.parametrize((("channel", "fault"), [("r", Fault.UNDERRUN), ("w", Fault.OVERRUN)]))
async def stalled_memory_spoils_the_sequence(dut, channel, fault):
    system = await start(dut)
    await system.start(system.assemble([stream(system, 2600), stream(system)]))
    await mid_sequence(dut)
    system.ddr.blocked = {channel}
    while not await system.processor.read("faults"):
        await ClockCycles(dut.clk, 100)
    system.ddr.blocked = set()
    await fails_and_recovers(system, fault, 1)


@cocotb.test
async def a_stopped_clock_lets_the_product_finish(dut):
    system = await start(dut)
    slow = product(system, 16, 16, 60)
    await system.start(system.assemble([slow, stream(system, 100), product(system)]))
    await mid_sequence(dut)
    system.converter_clock.stop()
    assert await system.finish() == Fault.CLOCK
    np.testing.assert_array_equal(slow.out, slow.a.astype(int) @ slow.b)
    system.converter_clock.start(start_high=False)
    await ClockCycles(dut.converter_clk, 1)
    await fails_and_recovers(system, Fault.CLOCK, 2)


@cocotb.test
async def a_reset_waits_for_the_bus_and_rests_the_dac(dut):
    system = await start(dut)
    await system.start(system.assemble([stream(system, 300), product(system, 16, 40, 2)]))
    await mid_sequence(dut)
    await until(dut.clk, lambda: dut.m_axi_wvalid.value)
    system.ddr.blocked = {"w"}
    await system.processor.write(reset=1)
    await ClockCycles(dut.clk, 8)
    await assert_at_rest(system)
    assert await system.processor.read("busy")
    system.ddr.blocked = set()
    assert await system.finish() == Fault(0)
    await system.verify([stream(system), product(system)])


@cocotb.test
async def a_reset_at_any_moment_leaves_the_next_list_correct(dut):
    system = await start(dut)
    for _ in range(6):
        operations = [stream(system, 30), product(system, 9, 9, 9)]
        await system.start(system.assemble(operations))
        await ClockCycles(dut.clk, random.randint(1, 250))
        await reset(system)
        await system.verify(operations)
