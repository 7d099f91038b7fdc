"""What the host believes about the bench."""

import math
from dataclasses import dataclass

from lightloop.contract.formats import STATE_UNIT, largest
from lightloop.errors import InputError


@dataclass(frozen=True)
class Calibration:
    """A modulator in a delay loop, between two converters. The defaults are nominal.

    A drive d, as a fraction of the DAC's peak-to-peak range, gives the light
    x[t] = cos(feedback_gain x[t - delay] + pi d[t] / v_pi + bias) + noise,
    and `latency` samples later the ADC reads adc_gain x + adc_offset of its full scale.
    """

    delay: int  # samples
    feedback_gain: float = 0.9
    latency: int = 37  # samples
    v_pi: float = 0.5
    bias: float = math.pi / 2
    snr_db: float = 24.0  # against a full swing of the cosine
    adc_gain: float = STATE_UNIT
    adc_offset: float = 0.0
    drive_limit: float = 1.0  # the fabric clips the drive at this share of the DAC's full scale
    rest_drive: float = 0.0  # the safe level, in the same unit

    def __post_init__(self) -> None:
        rules = {
            "delay must be at least 1": self.delay >= 1,
            "latency must not be negative": self.latency >= 0,
            "feedback_gain must lie between -2 and 2": abs(self.feedback_gain) <= 2,
            "v_pi must lie between 0 and 1": 0 < self.v_pi < 1,
            "bias must be finite": math.isfinite(self.bias),
            "snr_db must be above -20": self.snr_db > -20,
            "the size of adc_gain must lie between 0.01 and 100": 0.01 <= abs(self.adc_gain) <= 100,
            "adc_offset must lie between -1 and 1": abs(self.adc_offset) <= 1,
            "drive_limit must lie between 0 and 1": 0 < self.drive_limit <= 1,
            "rest_drive must lie within drive_limit": abs(self.rest_drive) <= self.drive_limit,
        }
        for rule, met in rules.items():
            if not met:
                raise InputError(rule)

    def dac_codes(self, bits: int) -> tuple[int, int, int]:
        """The lowest allowed code, the safe code and the highest allowed code."""
        reach = int(self.drive_limit * 2 ** (bits - 1))
        high = min(reach, largest(bits))
        return -reach, min(int(self.rest_drive * 2 ** (bits - 1)), high), high
