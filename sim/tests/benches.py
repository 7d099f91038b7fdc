"""Modelled benches for the tests of calibration, and a judge who knows their true values."""

import math
from pathlib import Path

from lightloop.calibration.optics_file import read_optics
from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop.device.operations import Stream
from lightloop_sim.twin.model import Model

IMPERFECT = read_optics(Path(__file__).parents[2] / "docs/examples/bench.toml")


def without(optics, *keys):
    return {key: value for key, value in optics.items() if key not in keys}


def turns_apart(a, b):
    return abs(math.remainder(a - b, math.tau))


class Judged(Model):
    """`errors` has how far each sequence of a network was from the working point that it wanted."""

    def __init__(self, optics, board="pynq-z2"):
        super().__init__(BOARDS[board], Calibration(1), optics=optics)
        self.keys, self.errors = optics, []

    def run(self, operations):
        # The modulator's floor is light too, and feeds back as a constant phase.
        floor = self.keys.get("feedback_gain", 0) * 10 ** (
            -self.keys.get("extinction_db", 999) / 10
        )
        for op in operations:
            if isinstance(op, Stream) and op.table is not None:  # probes and pilots have no table
                offset = 0 if "dac_coupling" in self.keys else op.phase - self.calibration.bias
                self.errors.append(turns_apart(self.true_bias + floor + offset, op.phase))
        super().run(operations)
