"""The whole core against the model. These tests need only its ports, so they suit a netlist too."""

import cocotb

from lightloop.contract.formats import SUM_BITS, TABLE_BITS, WIDE_BITS
from lightloop.device.calibration import Calibration
from lightloop.device.operations import Estimate, Loop, Multiply, Stream
from lightloop_hdl.core import LightloopCore
from testbench.cores import NARROW, both_widths
from testbench.runner import emit, setting, simulate
from testbench.system import bring_up

CALIBRATION = Calibration(delay=23, latency=37, adc_offset=0.02, drive_limit=0.8, rest_drive=0.1)


@both_widths
def test_core(core, tmp_path):
    # Faults take the same path at any width, and the wide core is slow to simulate.
    modules = [__name__, "testbench.core_faults"] if core == NARROW else [__name__]
    simulate(modules, tmp_path, [emit(LightloopCore(core), tmp_path)], core=core)


@cocotb.test
async def a_layer_forward_and_back(dut):
    """Each operation needs one before it, mostly from the other engine."""
    core = setting("core")
    system = await bring_up(dut, core, CALIBRATION)
    bits, array = core.operand_bits, system.array
    images, mask, drive = array((3, 10), bits), array((11, 19), bits), array((3, 19), bits)
    states, slopes, deltas = (array((3, 19), bits) for _ in range(3))
    table, gradient = array((1 << TABLE_BITS,), bits), array((11, 19), SUM_BITS)
    loop = Loop("optical", 7, 0.9, bits, bits, hold=3, settle=2)
    await system.verify(
        [
            Multiply(images, mask, drive, bits, bits, wrap=True, bias=True),
            Stream(drive, states, loop, phase=0.4, key=2**32 - 2),
            Estimate(drive, states, slopes, loop, 0.4, table),
            Multiply(array((3, 2), bits), array((19, 2), bits).T, deltas, bits, bits, gate=slopes),
            Multiply(images.T, deltas, gradient, bias=True, accumulate=True),
        ]
    )


@cocotb.test
async def a_digital_loop_beside_a_product(dut):
    core = setting("core")
    system = await bring_up(dut, core, CALIBRATION)
    bits, array = core.operand_bits, system.array
    delay = 19 + 30 * core.lanes
    drive, states = (array((2, delay + 50), WIDE_BITS) for _ in range(2))
    loop = Loop("digital", delay, -0.8, WIDE_BITS, WIDE_BITS, 3, average=True, settle=1, wrap=False)
    await system.verify(
        [
            Stream(drive, states, loop, phase=-1.0),
            Multiply(array((17, 9), bits)[::-1], array((9, 5), bits), array((17, 5), 16), 2, 16),
        ]
    )
