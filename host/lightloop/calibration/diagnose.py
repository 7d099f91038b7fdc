"""Names what is wrong with a bench that cannot be calibrated."""

import math

import numpy as np

from lightloop.base.arrays import Array
from lightloop.calibration.fit import Fit
from lightloop.calibration.probe import LONGEST
from lightloop.calibration.signals import correlation, peak
from lightloop.errors import DeviceError

_MOST_CLIPPED = 0.02  # of the samples; fewer leave the fit within its tolerances
_HIGHEST_GAIN = 1.03  # 1, and the error of measuring it
_FAINTEST = 0.01  # of the ADC's full scale
_OWN_NOISE = 0.001  # of full scale: an ADC with nothing connected shows less, or under one code


def require_headroom(response: Array, adc_bits: int) -> None:
    share = np.mean((response <= -1) | (response >= 1 - 2.0 ** (1 - adc_bits)))
    if share > _MOST_CLIPPED:
        raise DeviceError(
            f"the ADC is clipping: {share:.0%} of its samples are at the ends of its range; "
            "attenuate the photodiode's signal, or remove its offset"
        )


def silence(response: Array, adc_bits: int) -> DeviceError:
    """Why a response has nothing to do with the drive."""
    level, spread = response.mean(), response.std()
    if abs(level) < 0.05 and spread < max(_OWN_NOISE, 0.6 * 2.0 ** (1 - adc_bits)):
        return DeviceError(
            "the ADC's cable seems unplugged: it reads zero, without a photodiode's noise; "
            "connect the photodiode's amplifier, and switch it on"
        )
    if _circulates(response):
        return DeviceError(
            "the DAC's cable seems unplugged: light circulates, but ignores the drive; connect the "
            f"modulator's driver and switch it on, or bring the latency under {LONGEST:,} samples"
        )
    return DeviceError(
        f"the laser seems dark: the ADC sees only noise, around {level:.3f} of full scale; switch "
        "the laser on and check the fibre, or, if light does arrive, the cable from the DAC"
    )


def require_sound(fit: Fit, at_rest: Array) -> None:
    """`at_rest` is the response to no drive."""
    gain, v_pi = fit.values.gain, math.pi / (2 * abs(fit.values.scale))
    left, swing = fit.residual.std(), abs(fit.amplitude)
    fits = left < swing / 4
    # What the fit leaves is not noise if it has the shape of light, or is absent at rest.
    unexplained = not fits and (_swings_fully(fit.response) or left > 2 * at_rest.std() + _FAINTEST)
    if (fits and gain > _HIGHEST_GAIN) or (unexplained and at_rest.std() > fit.response.std() / 2):
        about = f"about {gain:.2f}" if fits else "above 1"
        raise DeviceError(
            f"the loop is oscillating, or will at its working point: its feedback gain is {about}; "
            "attenuate the feedback, or lower the laser's power, until it is below 1"
        )
    if unexplained:
        raise DeviceError(
            "the response is not that of a modulator in a steady loop; check for a saturated "
            "amplifier or a loop oscillating under drive, and that V-pi is 0.02 or more, the "
            f"delay 10 to {LONGEST:,} samples, and the latency no longer"
        )
    if fit.noise > math.sqrt(0.5) or swing < _FAINTEST:
        raise DeviceError(
            f"the laser seems nearly dark: the light swings by {swing:.3f} of the "
            "ADC's full scale, which is lost in the noise or the ADC's steps; raise the laser's "
            "power or the amplifier's gain, and check the fibre's connectors and polarisation"
        )
    if v_pi >= 1:
        raise DeviceError(
            f"the drive is too weak: V-pi is about {v_pi:.1f} times the DAC's range; "
            "raise the gain of the modulator's driver"
        )


def _circulates(response: Array) -> bool:
    """Noise that comes round again has crossed a lit modulator. A detector's own fades at once."""
    changes = np.diff(response)
    return peak(correlation(changes, changes)[10:]) is not None


def _swings_fully(response: Array) -> bool:
    """A cosine of a wide phase has a kurtosis of 1.5, and noise has 3."""
    centred = response - response.mean()
    return bool(centred.std() > _FAINTEST and (centred**4).mean() < 1.8 * centred.var() ** 2)
