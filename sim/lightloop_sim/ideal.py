"""The `ideal` device: float32 throughout, with no converters, no rounding and no noise.

Its arrays use the same units as the integer devices, so a learning rule cannot tell them apart.
"""

import math

import numpy as np

from lightloop.base.arrays import Array
from lightloop.contract.formats import largest
from lightloop.device.operations import Estimate, Gather, Multiply, Stream
from lightloop.device.wrappers import OneByOne
from lightloop_sim.compiled import in_parallel, kernel, thread_shares
from lightloop_sim.optics.loop import BENCH, begin, new_fibre, propagate
from lightloop_sim.software import SoftwareDevice


class Ideal(SoftwareDevice, OneByOne):
    has_noise = False

    def dtype(self, bits: int) -> "np.dtype[np.generic]":
        return np.dtype(np.float32)

    def quantise(self, values: Array, scale: float) -> Array:
        return np.asarray(values, np.float32) * np.float32(scale)

    def _multiply(self, op: Multiply) -> None:
        bits, (m, k) = self.board.core.operand_bits, op.a.shape
        sums = np.empty_like(op.out) if op.accumulate else op.out
        np.matmul(op.a, op.b[:k], out=sums[:m])
        if k < len(op.b):
            sums += largest(bits) * op.b[k]
        if m < len(sums):
            sums[m] = largest(bits) * op.b.sum(axis=0)
        scale = 2.0**-op.shift
        if op.gate is not None:
            sums *= op.gate
            scale /= 2 ** (bits - 1)
        if scale != 1:
            sums *= np.float32(scale)
        if op.accumulate:
            op.out[...] += sums

    def _gather(self, op: Gather) -> None:
        sums = op.source.sum(axis=op.summed) if op.summed else op.source
        np.multiply(sums, np.float32(2.0**-op.shift), out=op.out)
        if op.gate is not None:
            op.out[...] *= op.gate / np.float32(2 ** (self.board.core.operand_bits - 1))

    def _stream(self, op: Stream) -> None:
        bench = np.zeros(1, BENCH)
        bench["delay"], bench["feedback"] = op.loop.delay, op.loop.gain / math.tau
        bench["per_code"], bench["bias"] = 2.0**-op.loop.drive_bits, op.phase / math.tau
        bench["adc_gain"] = op.loop.state_unit
        in_parallel(
            lambda rows: _stream(bench.copy(), op.drive[rows], op.out[rows]),
            thread_shares(len(op.out), op.out.size),
        )

    def _estimate(self, op: Estimate) -> None:
        loop = op.loop
        per_state = loop.gain / math.tau / loop.state_unit
        in_turns = np.array([2.0**-loop.drive_bits, per_state, op.phase / math.tau], np.float32)
        in_parallel(
            lambda rows: _estimate(
                op.drive[rows], op.states[rows], loop.delay, in_turns, op.table, op.out[rows]
            ),
            thread_shares(len(op.out), op.out.size),
        )


@kernel
def _stream(bench: Array, drive: Array, out: Array) -> None:
    fibre = new_fibre(bench)
    for row in range(len(out)):
        begin(bench, fibre, 0)
        propagate(bench, fibre, drive[row], out[row])


@kernel
def _estimate(
    drive: Array, states: Array, delay: int, in_turns: Array, table: Array, out: Array
) -> None:
    per_drive, per_state, bias = in_turns * np.float32(len(table))
    for row in range(len(out)):
        for j in range(out.shape[1]):
            entry = per_drive * drive[row, j] + bias
            if j >= delay:
                entry += per_state * states[row, j - delay]
            out[row, j] = table[np.uint32(np.int32(np.rint(entry)) & (len(table) - 1))]
