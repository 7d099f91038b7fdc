"""Fits a modulator in a delay loop to one trace.

    phase    = scale x (drive, through the DAC's capacitor) + bias + gain x light[t - delay]
    light    = cos(phase), through a filter whose taps are free
    response = amplitude x (light, through the ADC's capacitor) + offset

The light that is fed back is the one that the ADC saw, noise included, so errors do not circulate.
"""

import math
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array
from lightloop.calibration.probe import Trace
from lightloop.calibration.signals import (
    charge,
    correlation,
    delayed,
    filtered,
    fit_cosine,
    least_squares,
    peak,
)

TAPS = 48
_USED = slice(TAPS, -TAPS)  # the samples that have all their taps
_CAPACITORS = ("dac_rate", "adc_rate")
_RATES = 4.0 ** -np.arange(2, 8)  # of the capacitors, as first guesses
_SLOWEST = 0.05  # the share of a level lost over a trace, below which coupling counts as DC
_GAINS = np.linspace(-3, 3, 25)  # first guesses


class Values(NamedTuple):
    scale: float  # radians per full scale of the DAC
    bias: float
    gain: float = 0.0
    dac_rate: float = 0.0
    adc_rate: float = 0.0


class Fit:
    """`trace` starts at rest, with a drive of 0, and its impulse peaks within the first taps."""

    def __init__(self, trace: Trace, scale: float) -> None:
        self.drive, self.response = trace
        self.echo = 0  # samples from the response back to the phase; 0 while no loop is known
        self.light = np.zeros(len(self.drive))
        self.values = Values(scale, 0)

    def open_loop(self, lag: int) -> None:
        """Fit all but the feedback. `lag` is roughly where the impulse peaks."""
        self._guess_rates(lag)
        self._descend(("scale", "bias", "dac_rate"), 2)

    def close_loop(self) -> bool:
        """Find the lag at which feedback most reduces what is left, if there is one, and fit it."""
        echo = peak(self.echoes(self.residual))
        if not echo:
            return False
        self.echo, self.light = echo, self.light * math.sqrt(0.5) / self.light.std()
        self._start_from([self.values._replace(gain=gain) for gain in _GAINS], self.lag)
        self._descend(("scale", "bias", "gain", "dac_rate"), 2)
        misfits = {}
        for self.echo in range(max(echo - 3, 1), echo + 4):
            predicted = filtered(self._cosine(self.values), self.taps)
            misfits[self.echo] = (self.response - predicted)[_USED].var()
        self.echo = min(misfits, key=misfits.__getitem__)
        return True

    def echoes(self, unexplained: Array, early: int = 0) -> Array:
        """For each lag, about the gain with which light from then would explain this response.

        The lags start at -`early`, before the ADC has seen that light.
        """
        unfiltered, slope = filtered(unexplained[::-1], self.taps)[::-1], -np.sin(self.phase())
        recent = self.light - charge(self.light, 1 / 64)  # slow parts would blunt the peak
        recent = np.roll(recent, -early)
        unit = (self.taps**2).sum() * (slope**2).mean() * recent.var()
        return np.asarray(correlation(unfiltered * slope, recent) / unit)

    def finish(self) -> None:
        """Refine everything, drop a capacitor that does nothing, and settle the signs."""
        free = [name for name in Values._fields if name != "gain" or self.echo]
        self._guess_rates(self.lag)  # again, since unexplained feedback can look like a droop
        for steps in (5, 2):
            self._descend(tuple(free), steps)
            slowest = max(_SLOWEST, self.noise) / len(self.drive)
            idle = [name for name in _CAPACITORS if getattr(self.values, name) < slowest]
            self.values = self.values._replace(**dict.fromkeys(idle, 0.0))
            free = [name for name in free if name not in idle]
        self._descend(tuple(free), 1)
        # Negating light, amplitude and gain while adding pi gives the same response.
        if (self.values.gain if self.echo else self.amplitude) < 0:
            v = self.values
            self.values, self.light = v._replace(bias=v.bias + math.pi, gain=-v.gain), -self.light
            self._descend((), 0)

    @property
    def amplitude(self) -> float:
        return float(self.taps.sum())

    @property
    def offset(self) -> float:
        """The ADC's own. Behind a capacitor, the light at rest adds nothing to it."""
        blocked = _resting_light(self.values) if self.values.adc_rate else 0.0
        return self._constant + self.amplitude * blocked

    @property
    def lag(self) -> int:
        """Where the impulse response peaks."""
        return int(np.abs(self.taps).argmax())

    @property
    def bandwidth(self) -> float | None:
        """The -3 dB point as a share of the sample rate, if there is one."""
        gains = np.abs(np.fft.rfft(self.taps / self.amplitude, 4096))
        cut = np.flatnonzero(gains < math.sqrt(0.5))
        return float(cut[0] / 4096) if len(cut) else None

    @property
    def step(self) -> Array:
        """The response to a step of light, the ADC's capacitor included."""
        step = np.cumsum(self.taps)
        return np.asarray(step - charge(step, self.values.adc_rate))

    @property
    def explained(self) -> float:
        """The share of the response's variance that the fit accounts for."""
        return float(1 - self.residual.var() / self.response.var())

    @property
    def noise(self) -> float:
        """The deviation of the light, taken where the cosine is too flat to pass other errors."""
        slope = filtered(np.sin(self.phase()) ** 2, self.taps**2)[_USED]
        flat = self.residual[_USED][slope <= np.quantile(slope, 0.25)]
        return float(flat.std() / abs(self.amplitude))

    @property
    def scale_error(self) -> float:
        """The standard error of `scale`, as a share of it. A short arc fits many cosines."""
        phase = self.phase()
        sine, driven = np.sin(phase), phase - self.values.bias - self.fed_back()
        others = [np.ones(len(phase)), np.cos(phase), sine, sine * self.fed_back()]
        own = least_squares(others, sine * driven)[1]
        return float(self.noise / np.linalg.norm(own))

    def phase(self, values: Values | None = None) -> Array:
        v = values or self.values
        drive = self.drive - charge(self.drive, v.dac_rate)
        return np.asarray(v.scale * drive + v.bias + self.fed_back(v))

    def fed_back(self, values: Values | None = None) -> Array:
        v = values or self.values
        return v.gain * delayed(self.light, self.echo, _resting_light(v))

    def _cosine(self, v: Values) -> Array:
        """The modulator's output, as the ADC's capacitor would pass it."""
        cosine = np.cos(self.phase(v))
        return np.asarray(cosine - charge(cosine - _resting_light(v), v.adc_rate))

    def _misfit(self, v: Values) -> float:
        columns = _columns(self._cosine(v))
        return float(least_squares(columns, self.response[_USED])[1].var())

    def _guess_rates(self, lag: int) -> None:
        rates = (0.0, *_RATES)
        self._start_from([self.values, *(self.values._replace(dac_rate=r) for r in rates)], lag)
        guesses = [self.values, *(self.values._replace(adc_rate=r) for r in rates)]
        self.values = min(guesses, key=self._misfit)

    def _start_from(self, guesses: list[Values], lag: int) -> None:
        """Take the guess that explains most, with the bias that suits it."""
        fits = [fit_cosine(self.phase(v)[: -lag or None], self.response[lag:]) for v in guesses]
        (shift, _), best = max(zip(fits, guesses, strict=True), key=lambda pair: pair[0][1])
        self.values = best._replace(bias=best.bias + shift)

    def _descend(self, free: tuple[str, ...], steps: int) -> None:
        """Gauss-Newton steps in the named values, with taps and offset solved alongside."""
        for step in range(steps + 1):
            v, cosine = self.values, self._cosine(self.values)
            columns = _columns(cosine)
            weights, left = least_squares(columns, self.response[_USED])
            self._take(weights, left, cosine)
            if step == steps:
                return
            cosine = self._cosine(v)
            columns = _columns(cosine)
            for name in free:
                nudge = 1e-4 * (abs(getattr(v, name)) + (1e-3 if name in _CAPACITORS else 1))
                moved = self._cosine(v._replace(**{name: getattr(v, name) + nudge}))
                columns.append(filtered((moved - cosine) / nudge, self.taps)[_USED])
            changes = least_squares(columns, self.response[_USED])[0][TAPS + 1 :]
            moves = {name: getattr(v, name) + d for name, d in zip(free, changes, strict=True)}
            v = v._replace(**moves)
            self.values = v._replace(
                dac_rate=min(max(v.dac_rate, 0), 0.25), adc_rate=min(max(v.adc_rate, 0), 0.25)
            )

    def _take(self, weights: Array, left: Array, cosine: Array) -> None:
        """Keep a linear solution, and work out from it what light the ADC saw."""
        self._constant, self.taps = float(weights[0]), weights[1:]
        self.residual = np.pad(left, TAPS)
        blocked = filtered(np.cos(self.phase()) - cosine, self.taps)
        self.light = (self.response - self._constant + blocked) / self.amplitude


def _resting_light(v: Values) -> float:
    light = 0.0
    for _ in range(100):
        light += (math.cos(v.gain * light + v.bias) - light) / 2
    return light


def _columns(cosine: Array) -> list[Array]:
    """A constant for the offset, and the cosine at each tap."""
    shifted = [cosine[TAPS - lag : len(cosine) - TAPS - lag] for lag in range(TAPS)]
    return [np.ones(len(shifted[0])), *shifted]
