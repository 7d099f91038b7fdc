"""The reference: the multimode nonlinear Schrödinger equation, solved in split steps.

    ∂A_p/∂z = i δβ0_p A_p - δβ1_p ∂A_p/∂t - i β2/2 ∂²A_p/∂t² + i Σ C_pn A_n
              + i n2 k Σ η_plmn A_l A_m A_n*

Dispersion is exact in frequency, and C acts where each section starts. The Kerr term is whole,
with all four-wave mixing and both polarisations. The error falls with the square of the step.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import fft

from lightloop.base.arrays import Array
from lightloop.errors import InputError
from lightloop_sim.compiled import kernel
from lightloop_sim.fibre import camera, slm
from lightloop_sim.fibre.apparatus import Apparatus
from lightloop_sim.fibre.modes import Modes, angular

MAX_POINTS = 8192  # times in the window
_COLUMNS = 96  # fields on the grid at a time, which bounds its size
_TAILS = 3.5  # standard deviations of the pulse, each way, that the window holds


def light(apparatus: Apparatus, frames: Array, step: float, points: int) -> Array:
    """Solve for the light that `Fibre.light` approximates, in `step` metres and `points` times."""
    frequencies, interval = _window(apparatus, points)
    pulse = fft.fft(apparatus.spectrum(frequencies))
    watts = 1e3 * apparatus.pulse_energy / (interval * np.sum(abs(pulse) ** 2))
    fields = propagate(apparatus, launch(apparatus, frames) * pulse, interval, step, watts)
    seen = abs(frequencies - apparatus.lines[:, None]).argmin(axis=1)
    lines = np.moveaxis(fft.ifft(fields)[..., seen], -1, 0)
    return camera.illuminate(apparatus, lines, *frames.shape[1:])


def launch(apparatus: Apparatus, frames: Array) -> Array:
    """Launch a steady x-polarised beam for each frame, as (frames, channels, 1)."""
    return np.pad(slm.launch(apparatus, frames), ((0, 0), (0, len(apparatus.modes))))[..., None]


def propagate(
    apparatus: Apparatus, fields: Array, interval: float, step: float, watts: float = 1.0
) -> Array:
    """Carry (frames, channels, times) to the fibre's end. |A|² is power, in units of `watts`.

    Times are `interval` ps apart, and periodic; a single time is a steady beam.
    """
    channels = 2 * len(apparatus.modes)
    if fields.ndim != 3 or fields.shape[1] != channels:
        raise InputError(f"fields has shape {fields.shape}; give (frames, {channels}, times)")
    if not (0 < step < math.inf and interval > 0):
        raise InputError(f"step and interval must be above 0, not {step} and {interval}")
    length = apparatus.length / apparatus.sections
    steps = math.ceil(length / step)
    rates = apparatus.dispersion(math.tau * fft.fftfreq(fields.shape[-1], interval))
    half = np.exp(0.5j * rates.T[:, None] * length / steps)
    whole, strength = half**2, 1j * apparatus.kerr * watts * length / steps
    cubic = _cubic_term(apparatus.modes)
    spectra = fft.ifft(fields.swapaxes(0, 1).astype(np.complex128))
    for section in range(apparatus.sections):
        spectra = np.tensordot(apparatus.coupler(section), spectra, 1) * half
        for left in reversed(range(steps)):
            now = fft.fft(spectra, overwrite_x=True)
            now += strength * cubic(now + strength / 2 * cubic(now))  # the midpoint rule
            spectra = fft.ifft(now, overwrite_x=True)
            spectra *= whole if left else half
    arrived: Array = fft.fft(spectra).swapaxes(0, 1)
    return arrived


def _cubic_term(modes: Modes) -> Callable[[Array], Array]:
    """Build the Kerr term Σ η A A A*, which cubes the field on a polar grid and projects back.

    Single precision serves, as each step adds only a small multiple of this.
    """
    radii, angles, areas = modes.quadrature()
    orders, order = np.unique(modes.orders, return_inverse=True)
    nodes = (modes.groups - np.abs(modes.orders)) // 2
    radial = np.zeros((len(orders), len(radii), nodes.max() + 1), np.float32)
    radial[order, :, nodes] = modes.radial(radii)
    weighted = (radial.swapaxes(1, 2) * areas).astype(np.float32, order="C")
    around = angular(orders, angles).astype(np.float32)
    slots = order, nodes, np.arange(2)[:, None]

    def few(fields: Array) -> Array:
        table = np.zeros((len(orders), radial.shape[2], 2, fields.shape[-1]), np.complex64)
        table[slots] = fields
        rings = radial @ table.view(np.float32).reshape(*table.shape[:2], -1)
        grid = around.T @ rings.reshape(len(orders), -1)
        _cube(grid.view(np.complex64).reshape(-1, 2, fields.shape[-1]))
        projected = weighted @ (around @ grid).reshape(rings.shape)
        result: Array = projected.view(np.complex64).reshape(table.shape)[slots]
        return result

    def cubic(fields: Array) -> Array:
        flat = fields.reshape(2, len(modes), -1)
        parts = [few(flat[..., i : i + _COLUMNS]) for i in range(0, flat.shape[2], _COLUMNS)]
        return np.concatenate(parts, axis=2).reshape(fields.shape)

    return cubic


@kernel
def _cube(grid: Array) -> None:
    """Apply silica's response, 2/3 |E|² E + 1/3 (E·E) E*, in place on (points, x and y, fields)."""
    third = np.float32(1 / 3)
    for point in range(len(grid)):
        for i in range(grid.shape[2]):
            x, y = grid[point, 0, i], grid[point, 1, i]
            power = x * x.conjugate() + y * y.conjugate()
            direct, mirrored = (third + third) * power.real, third * (x * x + y * y)
            grid[point, 0, i] = direct * x + mirrored * x.conjugate()
            grid[point, 1, i] = direct * y + mirrored * y.conjugate()


def _window(apparatus: Apparatus, points: int) -> tuple[Array, float]:
    """Choose frequencies that include the camera's lines. Returns them and the time step."""
    chirp = abs(apparatus.chirp) + abs(apparatus.gvd) * 1e-3 * apparatus.length
    span = 2 * _TAILS * apparatus.spread(chirp) + np.ptp(apparatus.delays) * apparatus.length
    unit = apparatus.line_spacing / 2
    spacing = unit / math.ceil(unit * span / math.tau)
    least = math.ceil(2 * _TAILS * apparatus.spectral_width / spacing)
    if not least <= points <= MAX_POINTS:
        raise InputError(
            f"this pulse needs {least} points, and the solver takes at most {MAX_POINTS}; "
            f"change points from {points}, or lower duration or bandwidth"
        )
    return fft.fftfreq(points) * points * spacing, math.tau / (points * spacing)
