"""The reduced fibre, which is quick enough to train with. `solver` is its reference.

Two approximations give each section of fibre a closed form:

- Of the Kerr term, only self- and cross-phase modulation stay. Four-wave mixing is left out, as
  the modes' unequal propagation constants keep most of it out of phase.
- Each spectral line is the slice of the chirped pulse that has its frequency. The Kerr effect
  turns its phases, and moves no light from one frequency to another.

So a section couples the channels, and then turns channel p by L β_p(ω) + Σ_q |A_q|² Γ_qp(ω).
"""

import math
import operator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lightloop.base.arrays import Array
from lightloop.base.checks import as_samples
from lightloop.base.fields import explained
from lightloop.errors import InputError
from lightloop_sim.compiled import kernel
from lightloop_sim.fibre import camera, slm
from lightloop_sim.fibre.apparatus import Apparatus, centres
from lightloop_sim.optics.loop import cosine

MAX_SIDE = 256
MAX_STAGES = 64  # sections times wavelengths, each of which keeps a matrix
BLOCK = 128  # frames at a time


@explained
@dataclass(frozen=True)
class Fibre(Apparatus):
    """A physical transform: `Fibre()(frames, key)` gives the camera's picture of each frame."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sections * self.wavelengths > MAX_STAGES:
            raise InputError(f"sections times wavelengths is over {MAX_STAGES}; lower one of them")

    def __call__(self, frames: ArrayLike, key: int = 0) -> Array:
        """Return the camera's picture of each frame. Both are (n, h, w), from 0 to 1.

        Picture i depends only on frame i and on key + i.
        """
        frames, key = _as_frames(frames), operator.index(key)
        pictures = np.empty(frames.shape, np.float32)
        block = np.zeros((BLOCK, *frames.shape[1:]), np.float32)
        # BLAS rounds by a product's shape and a row's place in it, so key + i alone fixes both.
        for start in range(-(key % BLOCK), len(frames), BLOCK):
            first, last = max(start, 0), min(start + BLOCK, len(frames))
            used = slice(first - start, last - start)
            block[used] = frames[first:last]
            pictures[first:last] = self.light(block)[used]
            camera.record(self, pictures[first:last], key + first)
        return pictures

    def light(self, frames: Array) -> Array:
        """Return the light that falls on the camera, before noise, clipping and rounding."""
        fields = slm.launch(self, frames)[None]
        for coupler, dispersion, kerr in _sections(self):
            coupled = fields @ coupler
            turns = (coupled.real**2 + coupled.imag**2) @ kerr + dispersion
            fields = _turn(coupled, turns)
        brightness = abs(self.spectrum(self.lines)).astype(np.float32)
        return camera.illuminate(self, fields * brightness[:, None, None], *frames.shape[1:])


class _Section(NamedTuple):
    """Matrices that multiply rows of channels from the right. Phases are in turns."""

    coupler: Array
    dispersion: Array  # (lines, 1, channels)
    kerr: Array  # (lines, channels, channels)


@lru_cache(maxsize=8)
def _sections(fibre: Fibre) -> list[_Section]:
    length, modes = fibre.length / fibre.sections, len(fibre.modes)
    dispersion = fibre.dispersion(fibre.lines)[:, None] * length / math.tau % 1
    # A channel is turned twice as much by a parallel one as by itself, and 2/3 by a crossed one.
    overlaps = np.kron([[2, 2 / 3], [2 / 3, 2]], fibre.modes.overlaps())
    overlaps[np.diag_indices(2 * modes)] /= 2
    per_watt = fibre.kerr * overlaps * length / math.tau
    return [
        _Section(
            fibre.coupler(i).T[: None if i else modes].astype(np.complex64, order="C"),
            dispersion.astype(np.float32),
            (per_watt * _watts_met(fibre, i * length, length)).astype(np.float32),
        )
        for i in range(fibre.sections)
    ]


def _watts_met(fibre: Fibre, start: float, length: float) -> Array:
    """Return the mean power that a line in channel p meets if q holds the whole pulse.

    The shape is (lines, q, p).

    Along the section the pulse stretches, and the channels walk off from each other.
    """
    walk_off = fibre.delays - fibre.delays[:, None]
    places, watts = (centres(8) + 1) / 2 * length, np.zeros(1)
    for z in places:
        chirp = fibre.chirp + fibre.gvd * 1e-3 * (start + z)
        times = chirp * fibre.lines[:, None, None] + walk_off * z
        watts = watts + fibre.peak_power(chirp) * np.exp(-0.5 * (times / fibre.spread(chirp)) ** 2)
    return watts / len(places)


@kernel
def _turn(fields: Array, turns: Array) -> Array:
    """Multiply fields by exp(2πi turns). Until the first turn, one field serves every line."""
    turned = np.empty(turns.shape, np.complex64)
    for line in range(len(turns)):
        before, after = fields[line % len(fields)].ravel(), turned[line].ravel()
        phases = turns[line].ravel()
        for i in range(len(phases)):
            after[i] = before[i] * complex(cosine(phases[i]), cosine(phases[i] - np.float32(0.25)))
    return turned


def _as_frames(frames: ArrayLike) -> Array:
    frames = as_samples(frames, "frames")
    if frames.ndim != 3 or max(frames.shape[1:]) > MAX_SIDE:
        raise InputError(
            f"frames has shape {frames.shape}; give it as (frames, rows, columns), "
            f"with at most {MAX_SIDE} rows and columns"
        )
    low, high = frames.min(), frames.max()
    if low < 0 or high > 1:
        raise InputError(f"frames holds values from {low:g} to {high:g}; scale them to 0 to 1")
    return frames
