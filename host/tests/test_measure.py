"""Calibration on a bench that the project's model cannot make. A board's Python runs these too."""

import math

import numpy as np
import pytest

from lightloop.calibration.measure import measure
from lightloop.calibration.plots import draw_calibration
from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop.device.interface import Device

LATENCY, DELAY, GAIN, V_PI, BIAS = 120, 700, 0.8, 0.27, 2.5


class RingingBench(Device):
    """Its filter peaks between two samples and rings, and its ADC adds noise of its own."""

    capacity = 1 << 20

    def __init__(self, peak):
        super().__init__(BOARDS["red-pitaya"], Calibration(1))
        place = np.arange(24) - peak
        self.taps = np.sinc(place / 3) * np.exp(-((place / 5) ** 2))
        self.taps /= self.taps.sum()
        self.random = np.random.default_rng(0)

    def allocate(self, buffers):
        return {name: np.zeros(shape, np.int16) for name, (shape, _) in buffers.items()}

    def run(self, operations):
        (stream,), start = operations, 40 * DELAY
        drive = np.pad(stream.drive[0] / 2**16, (start, 2 * DELAY))
        light = np.zeros(len(drive) + DELAY + len(self.taps))
        for t in range(0, len(drive) - DELAY, DELAY):
            phase = math.pi * drive[t : t + DELAY] / V_PI + GAIN * light[t : t + DELAY] + BIAS
            filtered = np.convolve(np.cos(phase), self.taps)
            light[t + DELAY : t + DELAY + len(filtered)] += filtered
            light[t + DELAY : t + 2 * DELAY] += self.random.normal(0, 0.04, DELAY)
        seen = light[start + DELAY + self.calibration.latency - LATENCY :][: stream.out.size]
        stream.out[0] = 2**15 * (0.1 - 0.5 * seen + self.random.normal(0, 0.01, len(seen)))


@pytest.mark.parametrize("peak", [6.0, 7.3, 8.6])
def test_latency_and_delay_are_those_of_the_impulses_peak(peak):
    measurement = measure(RingingBench(peak))
    found = measurement.record.calibration
    assert (found.latency, found.delay) == pytest.approx((LATENCY + peak, DELAY + peak), abs=0.5)
    assert (found.v_pi, found.adc_gain) == pytest.approx((V_PI, -0.5), rel=0.02)
    assert (found.feedback_gain, found.bias) == pytest.approx((GAIN, BIAS), abs=0.03)
    assert measurement.record.dac_coupling is measurement.record.adc_coupling is None


def test_the_fit_is_drawn(tmp_path):
    draw_calibration(tmp_path / "fit.png", measure(RingingBench(7)))
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
