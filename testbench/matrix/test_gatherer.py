"""The gatherer within the matrix engine, against NumPy's own windows and block sums."""

import math
import random

import cocotb
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lightloop.contract.boards import Board
from lightloop.contract.commands import Format
from lightloop.contract.formats import largest
from lightloop.device.calibration import Calibration
from lightloop.device.lowering import lower
from lightloop.device.operations import Gather
from lightloop_hdl.matrix.engine import MatrixEngine
from testbench.block import simulate_block
from testbench.clocks import until
from testbench.cores import every_width
from testbench.formulas import requantise
from testbench.matrix.test_engine import SECTION, multiply, start
from testbench.streams import send


@every_width
def test_gatherer(core, tmp_path):
    simulate_block(__name__, tmp_path, MatrixEngine, core)


def place(block, store, section, shape):
    """Random operands, at any alignment."""
    bits = block.core.operand_bits
    address = store.base + section * SECTION + random.randrange(64)
    array = store.view(address, (1, math.prod(shape)), 0, bits).reshape(shape)
    array.flat = [random.randint(-largest(bits) - 1, largest(bits)) for _ in range(array.size)]
    return array


async def gather(block, store, source, summed, shift=0, gated=False):
    """The last `summed` axes before the rows are added up."""
    sums = source.sum(axis=tuple(range(-1 - summed, -1)), dtype=np.int64)
    gate, out = (place(block, store, section, sums.shape) for section in (2, 3))
    operation = Gather(source, out, shift, gate if gated else None)
    fields, arrays = lower(operation, Board("test", block.core, converter_hz=1e6), Calibration(1))
    addresses = {n: store.base + a.ctypes.data - store.bytes.ctypes.data for n, a in arrays.items()}
    c = {"format": Format.OPERAND, "accumulate": 0, "wrap": 0, "gated": gated, "shift": shift}
    results = np.frompyfunc(lambda *pair: requantise(block.core, c, *pair), 2, 1)(sums, gate)
    expected = store.expecting(out, results)
    await send(block.gathers, [fields | addresses])
    await until(block.clk, lambda: block.gathers.ready)
    np.testing.assert_array_equal(store.bytes, expected, str(fields))


@cocotb.test
async def gathers_overlapping_windows_between_products(dut):
    block, store = await start(dut)
    for nodes in (1, 5, block.core.block // 3 + 1):
        rows = place(block, store, 0, (2, 4, 5 * nodes))
        windows = sliding_window_view(rows, (3, 3 * nodes), (1, 2))[:, :, ::nodes]
        await block.interrupt(gather(block, store, windows, 0), 80)
        await gather(block, store, windows, 0)
        await multiply(block, store, 3, 4, 5)


@cocotb.test
async def gathers_averages_of_blocks(dut):
    block, store = await start(dut)
    size = block.core.block
    for down, across, nodes in ((2, 2, 3), (3, 1, size), (1, 2, 2 * size + 1)):
        blocks = place(block, store, 0, (2, down, 2, across, nodes)).swapaxes(1, 2)
        for shift in (0, 2):
            await gather(block, store, blocks, 2, shift)


@cocotb.test
async def gathers_repeats_under_a_gate(dut):
    """More rows than any queue holds, and backwards."""
    block, store = await start(dut)
    small = place(block, store, 0, (3, 1, 4, 1, 7))[::-1]
    await gather(block, store, np.broadcast_to(small, (3, 2, 4, 3, 7)), 0, gated=True)


@cocotb.test
async def gathers_long_extreme_sums(dut):
    block, store = await start(dut)
    row = place(block, store, 0, (2,))
    row[:] = -largest(block.core.operand_bits) - 1, largest(block.core.operand_bits)
    await gather(block, store, np.broadcast_to(row, (32, 16, 2)), 2, shift=9)
