"""From a frame to the fibre's modes: a phase-only SLM on a Gaussian beam, and a lens."""

import math
from functools import lru_cache

import numpy as np

from lightloop.base.arrays import Array
from lightloop_sim.compiled import kernel
from lightloop_sim.fibre.apparatus import Apparatus, centres
from lightloop_sim.optics.loop import cosine

_BEAM_POINTS = 1024  # at least this many across the SLM, to integrate over each pixel


def launch(apparatus: Apparatus, frames: Array) -> Array:
    """Return each frame's amplitudes in the x-polarised modes. A blank frame's power is 1."""
    count, height, width = frames.shape
    light = np.empty((count, 2, height * width), np.float32)
    turns = np.float32(apparatus.depth / math.tau)
    _modulate(frames.reshape(count, -1), turns, np.float32(apparatus.levels), light)
    parts = light.reshape(2 * count, -1) @ _lens(apparatus, height, width)
    odd = apparatus.modes.orders % 2
    amplitudes: Array = (parts[::2] + 1j * parts[1::2]) * (1j**odd).astype(np.complex64)
    return amplitudes


@kernel
def _modulate(frames: Array, turns: np.float32, levels: np.float32, light: Array) -> None:
    steps, step = turns * levels, np.float32(1) / levels
    for n in range(len(frames)):
        for part in range(2):  # the real part, then the imaginary one, a quarter turn behind
            frame, out, lag = frames[n], light[n, part], np.float32(part / 4)
            for i in range(len(frame)):
                out[i] = cosine(np.rint(frame[i] * steps) * step - lag)


@lru_cache(maxsize=8)
def _lens(apparatus: Apparatus, height: int, width: int) -> Array:
    """Return each mode's overlap with the Fourier transform of each pixel, as (pixels, modes).

    It is real for even orders and imaginary for odd ones, so one real number holds it.
    """
    facet = centres(96) * (1.2 + 8 / apparatus.v)

    def transform(pixels: int) -> Array:
        slm = centres(pixels * math.ceil(_BEAM_POINTS / pixels))[:, None]
        tilts = apparatus.v * apparatus.aperture * slm
        waves = np.exp(-((slm / apparatus.waist) ** 2) - 1j * tilts * facet)
        summed: Array = waves.reshape(pixels, -1, len(facet)).sum(axis=1)
        return summed

    overlaps = transform(height) @ apparatus.modes.at(facet, facet) @ transform(width).T
    lens = (overlaps.real + overlaps.imag).reshape(len(overlaps), -1).T
    return np.ascontiguousarray(lens / np.linalg.norm(lens.sum(axis=0)), np.float32)
