"""Scalar diffraction between parallel planes. Lengths are in metres."""

import math

import numpy as np

from lightloop.base.arrays import Array


class FreeSpace:
    """A gap between two square windows, crossed by the angular spectrum of plane waves.

    Fields are the last two axes of an array. Light that misses the far window is lost, and never
    comes round from its other edge. The phase of a plane wave along the axis is left out.
    """

    def __init__(self, pixels: int, pitch: float, wavelength: float, distance: float) -> None:
        from scipy.fft import fft2, ifft2

        # One pixel's light is found on a plane three windows wide. Waves that move sideways by
        # more than a window fade out smoothly, so that they neither wrap round nor ring.
        sines = wavelength * np.fft.fftfreq(3 * pixels, pitch)
        squares = sines[:, None] ** 2 + sines**2
        cosines = np.sqrt((1 - squares).clip(1e-12))
        moves = distance * abs(sines) / cosines / (pixels * pitch)
        fade = np.sin(math.pi / 2 * moves.clip(1, 2)) ** 2
        lag = squares / (1 + cosines)  # 1 - cosine, without the cancellation
        spread = ifft2(np.exp(-1j * math.tau * distance / wavelength * lag) * fade * fade.T)
        # Only offsets of up to a window matter, and those fit a plane two windows wide.
        offsets = np.r_[:pixels, -pixels:0]
        self._forth = fft2(spread[np.ix_(offsets, offsets)]).astype(np.complex64)
        self._back = self._forth.conj()

    def forward(self, fields: Array) -> Array:
        return _filtered(fields, self._forth)

    def adjoint(self, fields: Array) -> Array:
        return _filtered(fields, self._back)


def _filtered(fields: Array, transfer: Array) -> Array:
    from scipy.fft import fft, ifft

    # An axis at a time, so that rows which are all padding are never transformed.
    pixels = fields.shape[-1]
    spectrum = fft(fft(fields, 2 * pixels, axis=-2), 2 * pixels, overwrite_x=True)
    spectrum *= transfer
    rows = ifft(spectrum, overwrite_x=True)[..., :pixels]
    return np.asarray(ifft(rows, axis=-2)[..., :pixels, :])
