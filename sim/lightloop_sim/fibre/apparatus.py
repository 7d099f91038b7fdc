"""The laser, SLM, fibre and camera: their settings, and the coefficients that follow from them.

A field holds one amplitude per channel: every mode polarised along x, then every mode along y.
Times are in picoseconds, and frequencies in radians per picosecond from the carrier.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lightloop.base.arrays import Array
from lightloop.base.fields import Fields, setting
from lightloop.errors import InputError
from lightloop_sim.fibre.modes import Modes, guided_modes

LIGHT_SPEED = 299_792_458e-12  # m/ps
CLADDING_INDEX = 1.45
KERR_INDEX = 2.6e-20  # m²/W, of silica
V_RANGE = (2.0, 50.0)  # from one mode to about 300
_FWHM = math.sqrt(8 * math.log(2))  # of a Gaussian, in standard deviations


@dataclass(frozen=True)
class Apparatus(Fields):
    """The settings of the laser, SLM, fibre and camera.

    Values that Oguz et al. state are the defaults. docs/fibre.md gives the others' origin.
    """

    noun: ClassVar[str] = "fibre setting"

    wavelength: float = setting(1030.0, "the laser's wavelength, in nm", 400.0, 2000.0)
    duration: float = setting(10.0, "the pulse's full width at half power, in ps", 0.1, 1e6)
    bandwidth: float = setting(8.0, "the spectrum that the pulse's chirp adds, in nm", 0.0, 50.0)
    pulse_energy: float = setting(50.0, "nJ that a blank frame couples in; 0 is linear", 0.0, 1e6)

    depth: float = setting(math.pi, "the SLM's phase for a value of 1, in radians", 0.0, 100.0)
    levels: int = setting(256, "the SLM's phase levels in one turn", 2, 65536)
    aperture: float = setting(
        0.6, "the frame's half-width behind the lens, in fibre NAs", 0.05, 2.0
    )
    waist: float = setting(1.2, "the beam's waist, in half-widths of the frame", 0.1, 100.0)

    length: float = setting(5.0, "the fibre's length, in m", 1e-6, 1000.0)
    core: float = setting(50.0, "the core's diameter, in µm", 2.0, 200.0)
    na: float = setting(0.2, "the fibre's numerical aperture", 0.05, 0.4)
    profile: float = setting(2.06, "the index profile's exponent; 2 is a parabola", 1.8, 2.3)
    trench: float = setting(0.5, "the trench's depth, in heights of the core's index", 0.0, 10.0)
    gvd: float = setting(19.0, "group-velocity dispersion, in ps²/km", -1000.0, 1000.0)
    splitting: float = setting(20.0, "rms shift of each channel by stress, in rad/m", 0.0, 1000.0)
    coupling: float = setting(2.0, "linear mode coupling, in radians; 2 mixes fully", 0.0, 100.0)
    sections: int = setting(1, "lengths of fibre, each coupled where it starts", 1, 64)
    seed: int = setting(0, "which fibre: fixes its coupling and splitting", 0, 2**32 - 1)

    wavelengths: int = setting(4, "spectral channels that the grating sets side by side", 1, 32)
    view: float = setting(0.85, "the half-width of the camera's view, in core radii", 0.05, 2.0)
    exposure: float = setting(0.4, "the level on the axis if all modes are lit alike", 1e-4, 100.0)
    noise: float = setting(0.01, "the camera's rms noise at full scale", 0.0, 1.0)
    bits: int = setting(8, "the camera's bits", 1, 16)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not V_RANGE[0] <= self.v <= V_RANGE[1]:
            raise InputError(
                f"this fibre's V number is {self.v:.3g}; choose core, na and wavelength "
                "to give one from {:g} to {:g}".format(*V_RANGE)
            )

    @property
    def wavenumber(self) -> float:
        return math.tau / (self.wavelength * 1e-9)

    @property
    def radius(self) -> float:
        return self.core * 0.5e-6

    @property
    def v(self) -> float:
        return self.wavenumber * self.radius * self.na

    @property
    def modes(self) -> Modes:
        return guided_modes(self.v, self.profile, self.trench)

    @property
    def kerr(self) -> float:
        """The Kerr coefficient, in radians per metre for one watt per square core radius."""
        return KERR_INDEX * self.wavenumber / self.radius**2

    @property
    def propagation_constants(self) -> Array:
        """Each mode's propagation constant, in radians per metre."""
        on_axis = self.wavenumber**2 * (CLADDING_INDEX**2 + self.na**2)
        return np.sqrt(on_axis - self.modes.u_squared / self.radius**2)

    @property
    def delays(self) -> Array:
        """Each channel's group delay behind the fundamental, in ps/m, by Hellmann-Feynman."""
        index_squared = CLADDING_INDEX**2 + self.na**2 * (1 - self.modes.index_drop)
        slowness = self.wavenumber * index_squared / (self.propagation_constants * LIGHT_SPEED)
        return np.tile(slowness - slowness[0], 2)

    def dispersion(self, frequencies: Array) -> Array:
        """Return δβ0 + δβ1 ω + β2 ω² / 2 in radians per metre, as (frequencies, channels)."""
        constants, omega = np.tile(self.propagation_constants, 2), frequencies[:, None]
        stress = np.random.default_rng([self.seed, 0]).normal(0, self.splitting, len(constants))
        slopes = self.delays + self.gvd * 1e-3 * omega / 2
        rates: Array = constants - constants[0] + stress + slopes * omega
        return rates

    def coupler(self, section: int) -> Array:
        """Draw a section's mode-coupling matrix, exp(iC) for a random Hermitian C.

        The sections' strengths add in quadrature.
        """
        count = 2 * len(self.modes)
        draws = np.random.default_rng([self.seed, 1 + section]).normal(size=(count, count))
        hermitian = ((1 + 1j) * draws + (1 - 1j) * draws.T) / (2 * math.sqrt(count))
        values, vectors = np.linalg.eigh(hermitian * self.coupling / math.sqrt(self.sections))
        unitary: Array = (vectors * np.exp(1j * values)) @ vectors.conj().T
        return unitary

    @property
    def spectral_width(self) -> float:
        """The standard deviation of the pulse's power spectrum."""
        return math.hypot(_FWHM / (2 * self.duration), self._sweep)

    @property
    def chirp(self) -> float:
        """Picoseconds of delay within the launched pulse, per unit of frequency."""
        return self.duration / _FWHM * self._sweep / self.spectral_width**2

    @property
    def _sweep(self) -> float:
        return self.wavenumber * LIGHT_SPEED * self.bandwidth / self.wavelength / _FWHM

    def spectrum(self, frequencies: Array) -> Array:
        """The launched pulse's amplitudes, relative to that of the carrier."""
        exponent: Array = (0.5j * self.chirp - 0.25 / self.spectral_width**2) * frequencies**2
        return np.exp(exponent)

    def spread(self, chirp: float) -> float:
        """The standard deviation in time of the pulse's power, at this chirp."""
        return math.hypot(0.5 / self.spectral_width, chirp * self.spectral_width)

    def peak_power(self, chirp: float) -> float:
        """Return the pulse's peak power at this chirp, in watts."""
        return 1e3 * self.pulse_energy / (self.spread(chirp) * math.sqrt(math.tau))

    @property
    def line_spacing(self) -> float:
        return self.spectral_width * _FWHM / self.wavelengths

    @property
    def lines(self) -> Array:
        """The frequencies that the camera sees, spread over the spectrum's width at half power."""
        return (np.arange(self.wavelengths) - (self.wavelengths - 1) / 2) * self.line_spacing


def centres(count: int) -> Array:
    """The middles of equal cells from -1 to 1."""
    return (2 * np.arange(count) + 1) / count - 1
