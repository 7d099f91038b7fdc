"""From the fibre's modes to a picture: a grating, and a camera with noise and finite depth.

The grating sets an image of the fibre's end for each spectral line side by side. A picture samples
that row of images on a regular grid, so each line has a strip of its columns.
"""

import math
from functools import lru_cache

import numpy as np

from lightloop.base.arrays import Array
from lightloop_sim.compiled import kernel
from lightloop_sim.fibre.apparatus import Apparatus, centres
from lightloop_sim.optics.loop import BYTE_SUM_DEVIATION, centred_byte_sum, scramble

_DARK = np.float32(1e-3)  # read noise, as the share of full scale whose shot noise equals it


def illuminate(apparatus: Apparatus, fields: Array, height: int, width: int) -> Array:
    """Image fields of shape (lines, frames, channels) as light per pixel, in full scales."""
    lines, count = fields.shape[:2]
    strip = math.ceil(width / lines)
    imaging = _imaging(apparatus, height, strip)
    light = np.empty((count, height, lines, strip), np.float32)
    for line in range(lines):
        # Both parts of both polarisations add in power, and the modes are real.
        parts = np.concatenate([fields[line].real, fields[line].imag], axis=1, dtype=np.float32)
        parts = (parts.reshape(4 * count, -1) @ imaging).reshape(count, 4, -1)
        light[:, :, line] = np.einsum("npi,npi->ni", parts, parts).reshape(count, height, strip)
    margin = (lines * strip - width) // 2
    return np.ascontiguousarray(light.reshape(count, height, -1)[:, :, margin : margin + width])


def record(apparatus: Apparatus, light: Array, key: int) -> None:
    """Turn light into the camera's readings, in place. Frame i's noise is a hash of key + i."""
    noise, top = np.float32(apparatus.noise / BYTE_SUM_DEVIATION), 2**apparatus.bits - 1
    _record(light.reshape(len(light), -1), np.uint64(key % 2**64), noise, np.float32(top))


@kernel
def _record(light: Array, key: np.uint64, noise: np.float32, top: np.float32) -> None:
    for n in range(len(light)):
        frame, number = light[n], key + np.uint64(n)
        stream = scramble(np.uint32(number) ^ scramble(np.uint32(number >> np.uint64(32))))
        for i in range(len(frame)):
            draw = centred_byte_sum(scramble(np.uint32(stream + scramble(np.uint32(i + 1)))))
            level = frame[i] + noise * np.sqrt(frame[i] + _DARK) * draw
            frame[i] = np.rint(min(max(level, np.float32(0)), np.float32(1)) * top) / top


@lru_cache(maxsize=8)
def _imaging(apparatus: Apparatus, height: int, strip: int) -> Array:
    """Sample each mode on a strip's pixels, as (modes, pixels), scaled for the exposure."""
    modes, view, axis = apparatus.modes, apparatus.view, np.zeros(1)
    gain = math.sqrt(apparatus.exposure / np.mean(modes.at(axis, axis) ** 2))
    fields = gain * modes.at(view * centres(strip), view * centres(height))
    return np.ascontiguousarray(fields.reshape(len(modes), -1), np.float32)
