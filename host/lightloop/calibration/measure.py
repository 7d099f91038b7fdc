"""Calibration: probes that find the latency, then V-pi, then everything else."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array
from lightloop.calibration import diagnose
from lightloop.calibration.fit import Fit
from lightloop.calibration.probe import LONGEST, Prober, Trace
from lightloop.calibration.record import Record
from lightloop.calibration.signals import correlation, fit_cosine, peak
from lightloop.contract.formats import WIDE_BITS
from lightloop.device.calibration import Calibration
from lightloop.device.interface import Device
from lightloop.errors import InputError

_LENGTHS = (LONGEST // 2, 2 * LONGEST + 8)  # samples; the longer only if the shorter finds nothing
_LEAD = 8  # samples captured before the impulse's peak
_BLOCKS = 16  # slow levels in the last probe, whose droop reveals a coupling capacitor
#: Unevenly spaced, so that no V-pi can give them all the same light.
_LEVELS = np.array([-1.0, -0.77, -0.36, -0.05, 0.12, 0.59, 0.88])
_V_PIS = 1 / np.arange(0.5, 120, 0.125)  # in units of the sweep's span
_ALIASED = 1 / 50  # below this V-pi, a coarse DAC's steps can mimic a slower cosine
_PERIOD, _PERIODS = 4096, 260  # of the probe that looks a million samples far


class Measurement(NamedTuple):
    record: Record
    fit: Fit


def measure(device: Device) -> Measurement:
    """Calibrate an open device, within its drive limit. This replaces the device's arrays."""
    if not device.has_optics or device.dtype(WIDE_BITS).kind != "i":
        raise InputError(
            "this device has no converters, so there is nothing to calibrate; "
            "choose model, rtl, or a board that has them"
        )
    before, prober, random = device.calibration, Prober(device), np.random.default_rng(0)
    latency, span = _find_latency(prober, random)
    first_sample = max(latency - _LEAD, 0)
    scale = _find_scale(prober, random, latency, span)
    reach = min(math.pi / scale, prober.limit)
    for length in _LENGTHS:
        levels = _one_period(reach, length // prober.hold, random)
        drive, response = prober.send(levels, first_sample)
        diagnose.require_headroom(response, prober.adc_bits)
        fit = Fit(Trace(drive - prober.rest, response), scale)
        fit.open_loop(latency - first_sample)
        diagnose.require_steps_held(fit)
        if fit.close_loop():
            break
    at_rest = prober.send(np.full(len(levels), prober.rest), latency).response
    if not fit.echo and (delay := _find_late_arrival(prober, random, reach, latency)):
        raise diagnose.too_long("loop's delay", delay)
    fit.finish()
    diagnose.require_sound(fit, at_rest, prober.limit)
    record = _record(fit, first_sample, prober, before, device.load_id)
    device.set_calibration(record.calibration)
    return Measurement(record, fit)


def _find_latency(prober: Prober, random: np.random.Generator) -> tuple[int, float]:
    """Roughly the lag at which the response depends on the drive's level, and that drive's span."""
    # Behind a capacitor, a drive of many turns leaves no level a light of its own.
    for length, share in (*((length, 1) for length in _LENGTHS), (_LENGTHS[1], 1 / 8)):
        span = share * prober.limit
        drive, response = prober.send(random.choice(_LEVELS, length // prober.hold) * span)
        diagnose.require_headroom(response, prober.adc_bits)
        levels = np.unique(drive[prober.hold :])
        lags = np.array([correlation(response, drive == level) for level in levels])
        if any(peak(row) is not None for row in lags):
            return int(np.square(lags).sum(axis=0).argmax()), span
    if latency := _find_late_arrival(prober, random, prober.limit, 0):
        raise diagnose.too_long("latency", latency)
    raise diagnose.silence(response, prober.adc_bits)


def _find_late_arrival(
    prober: Prober, random: np.random.Generator, reach: float, latency: int
) -> int | None:
    """Roughly when light arrives that is too late for the other probes, if any does.

    The response to a periodic drive repeats, except where that light sets in.
    """
    levels = np.tile(random.uniform(-reach, reach, _PERIOD // prober.hold), _PERIODS + 1)
    found = []
    for _ in range(2):  # a burst of interference would not come twice at the same time
        response = prober.send(levels, latency).response[: _PERIODS * _PERIOD]
        periods = response.reshape(_PERIODS, _PERIOD)
        changes = (periods[2:] - periods[:-2]).var(axis=1)
        changes[:2] = 0  # capacitors are still charging
        if changes.max() <= 1.3 * np.median(changes) + response.var() / 2500:
            return None
        found.append((int(changes.argmax()) + 2) * _PERIOD)
    return found[0] if found[0] >= LONGEST and abs(found[0] - found[1]) <= _PERIOD else None


def _find_scale(prober: Prober, random: np.random.Generator, latency: int, span: float) -> float:
    """Roughly: the radians per full scale of the cosine that best fits a sweep."""
    levels = random.uniform(-span, span, _LENGTHS[0] // prober.hold)
    drive, response = prober.send(levels, latency)
    # The means of 256 bins carry the curve, in far fewer points.
    bins = np.argsort(drive)[: len(drive) // 256 * 256].reshape(256, -1)
    drive, response = drive[bins].mean(axis=1), response[bins].mean(axis=1)
    scales = math.pi / (2 * _V_PIS * span)
    explained = np.array([fit_cosine(scale * drive, response)[1] for scale in scales])
    return float(scales[np.where(_V_PIS > _ALIASED, explained, explained / 2).argmax()])


def _one_period(reach: float, count: int, random: np.random.Generator) -> Array:
    """Random levels, a third of them replaced by a slow one: positive at first, then negative."""
    sizes = random.permutation(np.linspace(0, 1, _BLOCKS // 2))
    slow = np.repeat(np.concatenate([sizes, -sizes]), -(-count // _BLOCKS))
    fast = random.uniform(-1, 1, count)
    return np.asarray(reach * np.where(random.random(count) < 1 / 3, slow[:count], fast))


def _record(fit: Fit, first_sample: int, prober: Prober, safe: Calibration, load_id: str) -> Record:
    v, taps = fit.values, fit.taps / fit.amplitude
    # The fit's drive was counted from the safe level, which only a capacitor takes away.
    bias = v.bias - (0 if v.dac_rate else v.scale * prober.rest)
    # The ADC's rounding is no part of the light: it adds to the noise, and dilutes the feedback.
    rounding = (2.0 ** (1 - prober.adc_bits) / fit.amplitude) ** 2 / 12
    noise = max(fit.noise**2 - rounding, rounding / 10)
    calibration = replace(
        safe,
        latency=first_sample + fit.lag,
        delay=fit.echo + fit.lag if fit.echo else 1,
        feedback_gain=float(v.gain / (1 - rounding / fit.light.var())),
        v_pi=float(math.pi / (2 * v.scale)),
        bias=math.remainder(bias, math.tau),
        snr_db=10 * math.log10(0.5 / noise),
        adc_gain=fit.amplitude,
        adc_offset=fit.offset,
    )
    rise = max(int(np.argmax(np.cumsum(taps) >= 0.9)) - fit.lag, 0)
    couplings = (-1 / math.log1p(-rate) if rate else None for rate in (v.dac_rate, v.adc_rate))
    return Record(calibration, load_id, rise, fit.bandwidth, *couplings)
