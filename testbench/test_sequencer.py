import random

import cocotb
from cocotb.triggers import RisingEdge

from lightloop.contract.boards import MAX_DELAY
from lightloop.contract.commands import COMMAND_BYTES, KEPT_AXES, SUMMED_AXES, Opcode, layout, pack
from lightloop_hdl.sequencer import Sequencer
from testbench.block import simulate_block, start_block
from testbench.cores import both_widths
from testbench.stimulus import awkward
from testbench.store import Store


@both_widths
def test_sequencer(core, tmp_path):
    simulate_block(__name__, tmp_path, Sequencer, core)


def command(opcode, **given):
    """A command that is legal unless the given fields spoil it."""
    fields = {
        name: awkward(bits) if signed else max(awkward(bits) % 2**bits, 1)
        for name, bits, _, signed in layout(opcode)
    }
    legal = {"format": random.randrange(3), "delay": 100}
    legal = {name: value for name, value in legal.items() if name in fields}
    return fields | legal | {"opcode": opcode, "barrier": random.getrandbits(1)} | given


def any_commands(count):
    return [command(random.choice([Opcode.MULTIPLY] * 3 + list(Opcode))) for _ in range(count)]


async def run(block, store, commands, stop_after=None):
    """Play both engines. Returns what they got, the refusals, and how often they overlapped."""
    offset = len(store.bytes) // 2 - COMMAND_BYTES * random.randrange(4)
    code = list(b"".join(map(pack, commands)))
    store.bytes[offset : offset + len(code)] = code
    block.address.set(store.base + offset)
    block.length.set(len(commands))
    block.stop.set(0)
    block.start.set(1)
    await RisingEdge(block.clk)
    block.start.set(0)
    received, refusals, overlaps, busy = [], 0, 0, {block.matrix: 0, block.loop: 0}
    engines = {block.matrix: block.matrix, block.gathers: block.matrix, block.loop: block.loop}
    ports = {Opcode.MULTIPLY: block.matrix, Opcode.GATHER: block.gathers}
    while True:
        for port, engine in engines.items():
            port.ready.set(busy[engine] == 0)
        await RisingEdge(block.clk)
        if not block.active:
            return received, refusals, overlaps
        refusals += bool(block.refused)
        takers = [port for port, engine in engines.items() if port.valid and not busy[engine]]
        assert len(takers) == block.dispatched.get()
        overlapping = any(busy.values())
        busy = {engine: max(clocks - 1, 0) for engine, clocks in busy.items()}
        for port in takers:
            received.append(port.payload.get())
            assert port is ports.get(received[-1]["opcode"], block.loop)
            assert not (overlapping and received[-1]["barrier"])
            overlaps += overlapping
            busy[engines[port]] = random.choice((1, 20, 70))
            block.stop.set(len(received) == stop_after)


async def start(dut):
    block = await start_block(dut)
    return block, Store(block, readers=[block.memory])


@cocotb.test
async def dispatches_in_order_and_overlaps_only_without_a_barrier(dut):
    block, store = await start(dut)
    for count in (0, 1, 2, 70):
        await block.interrupt(run(block, store, any_commands(3)), 60)
        commands = any_commands(count)
        received, refusals, overlaps = await run(block, store, commands)
        assert (received, refusals) == (commands, 0)
    assert overlaps


@cocotb.test
async def stop_ends_the_list(dut):
    block, store = await start(dut)
    for count in range(1, 9):
        commands = any_commands(9)
        received, refusals, _ = await run(block, store, commands, stop_after=count)
        assert (received, refusals) == (commands[:count], 0)


@cocotb.test
async def refuses_only_what_no_engine_could_finish(dut):
    block, store = await start(dut)
    lanes = block.core.loop_lanes
    for spoiled in (
        *(command(opcode) for opcode in (0, max(Opcode) + 1, 0x81, 0x82)),
        *(command(Opcode.MULTIPLY, **{size: 0}) for size in "mnk"),
        command(Opcode.MULTIPLY, format=3),
        *(command(Opcode.GATHER, **{size: 0}) for size in ("width", *KEPT_AXES, *SUMMED_AXES)),
        command(Opcode.ESTIMATE, groups=0),
        command(Opcode.OPTICAL, length=0),
        *(command(opcode, hold=0) for opcode in (Opcode.OPTICAL, Opcode.DIGITAL)),
        *(command(opcode, delay=lanes - 1) for opcode in (Opcode.DIGITAL, Opcode.EMULATED)),
    ):
        before, after = any_commands(2)
        received, refusals, _ = await run(block, store, [before, spoiled, after])
        assert (received, refusals) == ([before], 1), spoiled
    borderline = [
        command(Opcode.OPTICAL, delay=0),
        command(Opcode.DIGITAL, delay=lanes),
        command(Opcode.EMULATED, delay=MAX_DELAY, hold=0),
        command(Opcode.ESTIMATE, delay=1, hold=0),
    ]
    assert (await run(block, store, borderline))[:2] == (borderline, 0)
