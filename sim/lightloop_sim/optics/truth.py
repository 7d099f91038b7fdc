"""The true values of a modelled bench, as an `--optics` file gives them."""

import math
from dataclasses import dataclass
from typing import ClassVar

from lightloop.base.fields import Fields, setting
from lightloop.contract.formats import STATE_UNIT
from lightloop.device.calibration import Calibration
from lightloop.device.interface import OpticsKeys


@dataclass(frozen=True)
class Optics(Fields):
    """The bench of `Calibration`, and its imperfections. Those at infinity are absent."""

    noun: ClassVar[str] = "optics key"
    subject: ClassVar[str] = "optics key {name} ({meaning})"

    latency: int = setting(37, "samples from the DAC to the ADC", 0, 65535)
    delay: int = setting(203, "samples in a round trip", 1, 1 << 21)
    feedback_gain: float = setting(0.9, "radians per unit of light", -10.0, 10.0)
    v_pi: float = setting(0.5, "a share of the DAC's peak-to-peak range", 0.01, 10.0)
    bias: float = setting(math.pi / 2, "radians", -100.0, 100.0)
    snr_db: float = setting(24.0, "against a full swing of the light", -60.0, 200.0)
    adc_gain: float = setting(STATE_UNIT, "ADC full scales per unit of light", -100.0, 100.0)
    adc_offset: float = setting(0.0, "a share of the ADC's full scale", -1.0, 1.0)
    inverted: bool = setting(False, "more light reads lower")
    bandwidth: float = setting(
        math.inf, "the -3 dB point, as a share of the sample rate", 0.001, 0.5
    )
    dac_coupling: float = setting(math.inf, "a time constant in samples", 2.0, math.inf)
    adc_coupling: float = setting(math.inf, "a time constant in samples", 2.0, math.inf)
    extinction_db: float = setting(math.inf, "the most light over the least", 0.0, math.inf)
    drift: float = setting(0.0, "radians per million samples streamed", -100.0, 100.0)
    slow_span: float = setting(0.0, "radians over the slow output's range", -100.0, 100.0)
    slow_settling: float = setting(0.0, "a time constant in seconds", 0.0, 100.0)
    laser: float = setting(1.0, "a share of the laser's full power", 0.0, 1.0)
    unplugged: str = setting("none", "the converter whose cable is out", "none", "dac", "adc")

    @classmethod
    def of(cls, source: "Optics | Calibration | OpticsKeys") -> "Optics":
        if isinstance(source, Calibration):
            return super().of(vars(source) | {"snr_db": min(source.snr_db, 200)})
        return source if isinstance(source, Optics) else cls(**cls.checked(source))

    @property
    def swing(self) -> float:
        """The cosine's amplitude: light is swing x cos + floor, from -1 (dark) to 1 (full)."""
        return self.laser * (1 - 10 ** (-self.extinction_db / 10))

    @property
    def floor(self) -> float:
        return 2 * self.laser - 1 - self.swing
