"""The picture of a calibration: what was measured, with the fit drawn over it."""

from pathlib import Path
from typing import Any

import numpy as np

from lightloop.base.reports import drawing
from lightloop.calibration.fit import Fit
from lightloop.calibration.measure import Measurement
from lightloop.calibration.record import Record
from lightloop.calibration.signals import filtered

_POINTS = 3000


def draw_calibration(path: Path, measurement: Measurement) -> None:
    with drawing(path, 12, 3.8) as figure:
        _draw(figure, *measurement)


def _draw(figure: Any, record: Record, fit: Fit) -> None:
    bench, v, phase = record.calibration, fit.values, fit.phase()
    figure.suptitle(str(record), fontsize=10)
    transfer, impulse, echo = (figure.add_subplot(1, 3, place) for place in (1, 2, 3))

    # Each point is a sample's own cosine plus what the whole fit leaves of its response.
    drive = (phase - v.bias) / v.scale / 2
    seen = fit.offset + fit.amplitude * np.cos(phase) + np.roll(fit.residual, -fit.lag)
    shown = slice(len(fit.taps), len(fit.taps) + _POINTS)
    sweep = np.linspace(drive[shown].min(), drive[shown].max(), 400)
    transfer.plot(drive[shown], seen[shown], ".", markersize=2, label="measured")
    fitted = fit.offset + fit.amplitude * np.cos(2 * v.scale * sweep + v.bias)
    transfer.plot(sweep, fitted, label="fit")
    transfer.set(title="Transfer curve", xlabel="drive + feedback (DAC ranges)")
    transfer.set(ylabel="ADC (full scales), filters undone")

    lags, rate = np.arange(len(fit.taps)) - fit.lag, min(fit.taps[fit.lag] / fit.amplitude, 1)
    one_pole = fit.amplitude * rate * (1 - rate) ** np.maximum(lags, 0) * (lags >= 0)
    impulse.plot(bench.latency + lags, fit.taps, ".", label="measured")
    impulse.plot(bench.latency + lags, one_pole, label="one-pole fit")
    impulse.set(title="Impulse response", xlabel="samples after the drive", ylabel="ADC")

    unfed = fit.residual + filtered(np.cos(phase) - np.cos(phase - fit.fed_back()), fit.taps)
    gains = fit.echoes(unfed)[: 2 * bench.delay + 40]
    echo.plot(np.arange(len(gains)) + fit.lag, gains, ".", label="measured")
    spike = bench.feedback_gain * (np.arange(len(gains)) == fit.echo)
    echo.plot(np.arange(len(gains)) + fit.lag, spike, label="fit")
    echo.set(title="Echo of the loop", xlabel="samples after the light", ylabel="feedback gain")

    for axes in (transfer, impulse, echo):
        axes.legend()
        axes.grid(alpha=0.3)
