"""Proves a freshly loaded core, since FPGA tools have miscompiled both multipliers and RAMs.

The encoder's and decoder's multipliers are left out: only the converters can reach them.
"""

from dataclasses import replace

import numpy as np

from lightloop.contract.boards import MAX_DELAY
from lightloop.contract.formats import (
    GAIN_FRACTION,
    PHASE_BITS,
    SUM_BITS,
    TABLE_BITS,
    WIDE_BITS,
    round_shift,
    wrap,
)
from lightloop.device.interface import Buffer, Device
from lightloop.device.lowering import lower
from lightloop.device.operations import Estimate, Loop, Multiply
from lightloop.errors import DeviceError

_LOOP = Loop("emulated", delay=37, gain=0.9, drive_bits=WIDE_BITS, state_bits=WIDE_BITS)


def self_test(device: Device) -> None:
    """Run random data through every multiplier and RAM. It replaces the device's arrays."""
    core, random = device.board.core, np.random.default_rng(0)
    bits, lanes = core.operand_bits, core.word_bytes
    # Two blocks each way reach every address of the operand store and every row and column of the
    # sums, in both halves. The odd rows of the third start and end at every place in a bus word.
    height, width = (2 * (core.block // side) * side for side in (core.rows, core.columns))
    m, n, k = lanes + 1, lanes + 3, core.depth + 3
    buffers = {
        "tall": Buffer((height, core.depth), bits),
        "wide": Buffer((core.depth, width), bits),
        "rows": Buffer((height, core.columns), SUM_BITS),
        "columns": Buffer((core.rows, width), SUM_BITS),
        "a": Buffer((k, m), bits),
        "b": Buffer((n, k), bits),
        "gate": Buffer((m, n), bits),
        "gated": Buffer((m, n + 2), bits),
        "table": Buffer((1 << TABLE_BITS,), WIDE_BITS),
        **dict.fromkeys(("drive", "states", "looked up"), Buffer((1, MAX_DELAY + 1), WIDE_BITS)),
    }
    held = device.allocate(buffers)
    values = {
        name: random.integers(-(1 << size - 1), 1 << size - 1, shape)
        for name, (shape, size) in buffers.items()
    }
    for name, array in held.items():
        device.write(array, values[name])

    tall, wide, shift = held["tall"], held["wide"], bits + 2
    gated = Multiply(held["a"].T, held["b"].T, held["gated"][:, 1:-1], shift, bits, wrap=True)
    estimate = Estimate(held["drive"], held["states"], held["looked up"], _LOOP, 1, held["table"])
    device.run(
        [
            estimate,
            Multiply(tall, wide[:, : core.columns], held["rows"]),
            Multiply(tall[: core.rows], wide, held["columns"], accumulate=True),
            replace(gated, gate=held["gate"]),
        ]
    )

    tall, wide = values["tall"], values["wide"]
    scaled = round_shift(values["a"].T @ values["b"].T, shift)
    values["gated"][:, 1:-1] = wrap(round_shift(scaled * values["gate"], bits - 1), bits)
    values["rows"] = tall @ wide[:, : core.columns]
    values["columns"] = wrap(values["columns"] + tall[: core.rows] @ wide, SUM_BITS)
    fields = lower(estimate, device.board, device.calibration).fields
    phase = values["drive"] + fields["bias"]
    feedback = values["states"][:, : -_LOOP.delay] * fields["feedback_gain"]
    phase[:, _LOOP.delay :] += round_shift(feedback, GAIN_FRACTION)
    entries = round_shift(phase, PHASE_BITS - TABLE_BITS) % (1 << TABLE_BITS)
    values["looked up"] = values["table"][entries]

    suspects = {
        "rows": "the MAC array or its RAMs",
        "columns": "the MAC array, its RAMs or the adding of earlier sums",
        "gated": "the gate's multipliers or unaligned DMA",
        "looked up": "the loop's multipliers, table or delay line",
    }
    for name, found in zip(held, device.read(*held.values()), strict=True):
        wrong = np.count_nonzero(found != values[name])
        if wrong:
            raise DeviceError(
                f"the self-test found {wrong} of {found.size} values wrong, which points to "
                f"{suspects.get(name, 'stray DMA writes')}; do not train with this bitstream, "
                "and build it again with Vivado"
            )
