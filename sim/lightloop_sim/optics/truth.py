"""The true values of a modelled bench, as an `--optics` file gives them."""

import math
from dataclasses import dataclass, fields
from difflib import get_close_matches

from lightloop.base.fields import Rule, ruled
from lightloop.contract.formats import STATE_UNIT
from lightloop.device.calibration import Calibration
from lightloop.device.interface import OpticsKeys
from lightloop.errors import InputError


@dataclass(frozen=True)
class Optics:
    """The bench of `Calibration`, and its imperfections. Those at infinity are absent."""

    latency: int = ruled(37, "samples from the DAC to the ADC", 0, 65535)
    delay: int = ruled(203, "samples in a round trip", 1, 1 << 20)
    feedback_gain: float = ruled(0.9, "radians per unit of light", -10.0, 10.0)
    v_pi: float = ruled(0.5, "a share of the DAC's peak-to-peak range", 0.01, 10.0)
    bias: float = ruled(math.pi / 2, "radians", -100.0, 100.0)
    snr_db: float = ruled(24.0, "against a full swing of the light", -60.0, 200.0)
    adc_gain: float = ruled(STATE_UNIT, "ADC full scales per unit of light", -100.0, 100.0)
    adc_offset: float = ruled(0.0, "a share of the ADC's full scale", -1.0, 1.0)
    inverted: bool = ruled(False, "more light reads lower", False, True)
    bandwidth: float = ruled(math.inf, "the -3 dB point, as a share of the sample rate", 0.001, 0.5)
    dac_coupling: float = ruled(math.inf, "a time constant in samples", 2.0, math.inf)
    adc_coupling: float = ruled(math.inf, "a time constant in samples", 2.0, math.inf)
    extinction_db: float = ruled(math.inf, "the most light over the least", 0.0, math.inf)
    drift: float = ruled(0.0, "radians per million samples streamed", -100.0, 100.0)
    slow_span: float = ruled(0.0, "radians over the slow output's range", -100.0, 100.0)
    slow_settling: float = ruled(0.0, "a time constant in seconds", 0.0, 100.0)
    laser: float = ruled(1.0, "a share of the laser's full power", 0.0, 1.0)
    unplugged: str = ruled("none", "the converter whose cable is out", "none", "dac", "adc")

    @classmethod
    def of(cls, source: "Optics | Calibration | OpticsKeys") -> "Optics":
        if isinstance(source, Optics):
            return source
        if isinstance(source, Calibration):
            return cls(**{name: value for name, value in vars(source).items() if name in _RULES})
        for name, value in source.items():
            if name not in _RULES:
                known = get_close_matches(name.lower(), _RULES, 1) or _RULES
                raise InputError(f"unknown optics key {name!r}; use {', '.join(known)}")
            if not (rule := _RULES[name]).accepts(value):
                raise InputError(
                    f"optics key {name} ({rule.meaning}) must be {rule}, not {value!r}"
                )
        return cls(**{name: _RULES[name].kind(value) for name, value in source.items()})

    @property
    def swing(self) -> float:
        """Light is swing x cos + floor, on a scale where none is -1 and all of it is 1."""
        return self.laser * (1 - 10 ** (-self.extinction_db / 10))

    @property
    def floor(self) -> float:
        return 2 * self.laser - 1 - self.swing


_RULES: dict[str, Rule] = {key.name: key.metadata["rule"] for key in fields(Optics)}
