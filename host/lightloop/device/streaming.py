"""Mask, then stream: the pass through the loop that every network on a device is made of."""

import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array
from lightloop.contract.formats import TABLE_BITS
from lightloop.device.interface import Buffer, Device
from lightloop.device.operations import Estimate, Loop, Multiply, Stream

_COSINE = np.cos(np.arange(1 << TABLE_BITS) * math.tau / (1 << TABLE_BITS))


def table_buffer(loop: Loop) -> Buffer:
    return Buffer(_COSINE.shape, loop.state_bits)


def write_table(device: Device, table: Array, loop: Loop, values: Array = _COSINE) -> None:
    """Send a function over one turn to the fabric's table; by default, the modulator's response."""
    if loop.state_bits == device.board.core.operand_bits:
        device.write(table, device.quantise(values, loop.state_unit))
    else:
        device.write(table, np.rint(values * loop.state_unit))


def noise_key(*parts: object) -> int:
    """Hash the parts into the key of one pass's modelled noise.

    A change to this hash would change the scores of saved runs.
    """
    return zlib.crc32(repr(parts).encode())


class Passage(NamedTuple):
    """Builds one layer's operations on the loop: masking, streaming and estimating g.

    `cosine` is the table on the device that the emulated loop uses.
    """

    loop: Loop
    phase: float
    cosine: Array
    layer: int = 0

    def mask(self, inputs: Array, mask: Array, shift: int, drive: Array) -> Multiply:
        """Multiply each step's inputs by the mask, for its drives. A mask's extra row is a bias."""
        bits, wrap, bias = self.loop.drive_bits, self.loop.wrap, len(mask) > inputs.shape[1]
        return Multiply(inputs, mask, drive.reshape(len(inputs), -1), shift, bits, wrap, bias)

    def stream(self, drive: Array, out: Array, group: int, key: int) -> Iterator[Stream]:
        """Stream samples of the shape (samples, steps, nodes). `key` is the first group's."""
        loop, phase, cosine, layer = self
        for done, (sent, captured) in _in_groups(group, drive, out):
            yield Stream(sent, captured, loop, phase, key + done, cosine, layer, drive.shape[-1])

    def estimate(
        self, drive: Array, states: Array, out: Array, group: int, table: Array
    ) -> Iterator[Estimate]:
        """Look up `table` at the phase that each of these states had, with no pass of light."""
        for _, (sent, known, found) in _in_groups(group, drive, states, out):
            yield Estimate(sent, known, found, self.loop, self.phase, table, drive.shape[-1])


def _in_groups(group: int, *signals: Array) -> Iterator[tuple[int, list[Array]]]:
    """Yield the signals with a row for each whole group, and then any smaller last group.

    Each comes after the number of its first group.
    """
    whole, rest = divmod(len(signals[0]), group)
    if whole:
        yield 0, [each[: whole * group].reshape(whole, -1) for each in signals]
    if rest:
        yield whole, [each[-rest:].reshape(1, -1) for each in signals]
