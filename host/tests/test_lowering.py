"""Work that the core cannot do is refused by name."""

from dataclasses import replace

import numpy as np
import pytest

from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop.device.lowering import lower, smallest_hold
from lightloop.device.operations import Loop, Multiply, Stream
from lightloop.errors import InputError

BENCH = Calibration(100)
LOOP = Loop("optical", 100, 0.9, 8, 8)


def operands(*shape):
    return np.zeros(shape, np.int8)


def sums(*shape):
    return np.zeros(shape, np.int32)


def multiply(**changes):
    return replace(Multiply(operands(4, 6), operands(6, 5), sums(4, 5)), **changes)


def stream(drive=None, table=None, **changes):
    drive = operands(2, 50) if drive is None else drive
    return Stream(drive, operands(*drive.shape), replace(LOOP, **changes), 0, table=table)


SQUARE = operands(4, 4)
REFUSALS = {
    "cannot multiply": multiply(b=operands(7, 5)),
    "overflow an accumulator": multiply(a=operands(4, 2**17), b=operands(2**17, 5)),
    "not 12": multiply(bits=12),
    "out must be an array of 32-bit": multiply(out=operands(4, 5)),
    "must be adjacent": multiply(a=operands(4, 12)[:, ::2]),
    "only ungated": multiply(accumulate=True, gate=operands(4, 5)),
    "gate must have": multiply(gate=operands(5, 4)),
    "rows may not overlap": multiply(out=np.broadcast_to(sums(5), (4, 5))),
    "overlap its inputs": Multiply(SQUARE, operands(4, 4), SQUARE, bits=8),
    "shift .* 0 to 31": multiply(shift=32),
    "needs a table": stream(mode="emulated"),
    "delay line takes": stream(mode="emulated", table=operands(1024), delay=8193),
    "shorter than the converters' latency": stream(mode="digital", delay=20),
    "contiguous": stream(operands(2, 100)[:, :50]),
    "at least one element": stream(operands(2, 0)),
    "hold must be": stream(hold=0),
    "drives and states have": stream(drive_bits=7),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusal(cause):
    with pytest.raises(InputError, match=cause):
        lower(REFUSALS[cause], BOARDS["pynq-z2"], BENCH)


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
@pytest.mark.parametrize(("mode", "delay"), [("optical", 100), ("digital", 60), ("digital", 900)])
def test_the_smallest_hold_is_accepted_and_the_next_smaller_is_not(board, mode, delay):
    hold = smallest_hold(replace(LOOP, mode=mode, delay=delay), board, BENCH.latency)
    lower(stream(mode=mode, delay=delay, hold=hold), board, BENCH)
    with pytest.raises(InputError, match="hold"):
        lower(stream(mode=mode, delay=delay, hold=hold - 1), board, BENCH)
