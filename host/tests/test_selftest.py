"""The self-test passes a sound device, and notices one wrong bit from any operation."""

from dataclasses import replace

import pytest

from lightloop.board.selftest import self_test
from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop.errors import DeviceError
from lightloop_sim.twin.model import Model

TEN_BITS = replace(BOARDS["pynq-z2"], core=replace(BOARDS["pynq-z2"].core, operand_bits=10))


@pytest.mark.parametrize("board", [*BOARDS.values(), TEN_BITS], ids=[*BOARDS, "ten bits"])
def test_the_model_passes(board):
    self_test(Model(board, Calibration(delay=1)))


@pytest.mark.parametrize(
    ("victim", "suspect"),
    [
        (lambda operations: operations[0].out, "delay line"),
        (lambda operations: operations[1].out, "MAC array or"),
        (lambda operations: operations[2].out, "earlier sums"),
        (lambda operations: operations[3].out, "unaligned DMA"),
        (lambda operations: operations[3].gate, "stray DMA writes"),
    ],
)
def test_one_wrong_bit_fails(victim, suspect):
    class Faulty(Model):
        def run(self, operations):
            super().run(operations)
            victim(operations)[-1, -1] ^= 1

    with pytest.raises(DeviceError, match=f"found 1 of .* {suspect}"):
        self_test(Faulty(BOARDS["red-pitaya"], Calibration(delay=1)))
