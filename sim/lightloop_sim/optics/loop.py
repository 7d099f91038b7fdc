"""The modelled bench: a Mach-Zehnder modulator in a fibre loop, between two converters.

Every simulated device calls `propagate`. Its noise is a hash of a key and the sample's number, so
a sequence comes out the same whether it is fed whole or one converter clock at a time.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from lightloop.base.arrays import Array
from lightloop.contract.boards import Core
from lightloop.contract.formats import largest
from lightloop.device.calibration import Calibration
from lightloop_sim.compiled import inlined, kernel
from lightloop_sim.optics.truth import Optics

BLOCK = 4096  # samples at a time, which keeps the working set in the first-level cache

#: Phases are in turns. With `adc_high` 0 there is no ADC to round or clip.
#: A one-pole filter has a rate, and a state: a capacitor's charge, or the detector's output.
BENCH = np.dtype(
    [(name, np.int64) for name in ("delay", "position", "sample", "key")]
    + [(name, np.float32) for name in ("feedback", "per_code", "bias", "noise", "rest")]
    + [(name, np.float32) for name in ("adc_gain", "adc_offset", "adc_high")]
    + [(name, np.float64) for name in ("swing", "floor", "dac_rate", "detector_rate", "adc_rate")]
    + [(name, np.float64) for name in ("dac_rest", "dac_charge", "detected", "adc_charge")]
    + [("imperfect", np.bool_)],
    align=True,
)

_S1, _S3, _S5, _S7, _S9 = (
    np.float32((-1) ** (n // 2) * math.tau**n / math.factorial(n)) for n in range(1, 10, 2)
)
BYTE_SUM_DEVIATION = math.sqrt(4 * (256**2 - 1) / 12)


def build_bench(truth: Optics | Calibration, core: Core, rest_code: int) -> Array:
    """Build the record that `propagate` reads, for a bench with these true values."""
    optics, bench = Optics.of(truth), np.zeros(1, BENCH)
    full_scale = 2 ** (core.adc_bits - 1) * (optics.unplugged != "adc")
    for name, value in {
        "delay": optics.delay,
        "feedback": optics.feedback_gain / math.tau,
        "per_code": _turns_per_code(optics, core),
        "noise": math.sqrt(0.5) * 10 ** (-optics.snr_db / 20) / BYTE_SUM_DEVIATION,
        "adc_gain": optics.adc_gain * (-1 if optics.inverted else 1) * full_scale,
        "adc_offset": optics.adc_offset * full_scale,
        "adc_high": largest(core.adc_bits),
        "imperfect": optics.swing < 1 or min(optics.bandwidth, optics.dac_coupling) < math.inf,
        "swing": optics.swing,
        "floor": optics.floor,
        "detector_rate": _pole_rate(optics.bandwidth),
        "dac_rate": -math.expm1(-1 / optics.dac_coupling),
        "adc_rate": -math.expm1(-1 / optics.adc_coupling),
    }.items():
        bench[name] = value
    set_bias(bench, optics, core, rest_code, optics.bias)
    return bench


def set_bias(bench: Array, optics: Optics, core: Core, rest_code: int, bias: float) -> None:
    """Move the bias, and with it the state of rest that `begin` restores."""
    blocked = rest_code if optics.dac_coupling < math.inf else 0
    phase = math.tau * _turns_per_code(optics, core) * (rest_code - blocked)
    bench["bias"], bench["dac_rest"] = bias / math.tau, blocked
    bench["rest"] = _resting_light(optics, phase, bias)


def _turns_per_code(optics: Optics, core: Core) -> float:
    return (optics.unplugged != "dac") / (2 * optics.v_pi * (1 << core.dac_bits))


def _pole_rate(bandwidth: float) -> float:
    """The rate at which a sampled one-pole filter passes half the power at this frequency."""
    if bandwidth == math.inf:
        return 1.0
    k = 1 - math.cos(math.tau * bandwidth)
    return math.sqrt(k * (k + 2)) - k


@lru_cache(maxsize=8)
def _resting_light(optics: Optics, phase: float, bias: float) -> float:
    light, swing, floor = 0.0, optics.swing, optics.floor
    for _ in range(400):
        light = swing * math.cos(optics.feedback_gain * light + phase + bias) + floor
    return round(light, 12)


@kernel
def new_fibre(bench: Array) -> Array:
    """Allocate the loop's delay line: one round trip of light, and room for what follows."""
    return np.zeros(2 * bench[0].delay + BLOCK, np.float32)


@kernel
def begin(bench: Array, fibre: Array, key: int) -> None:
    """Bring the loop to rest, and start the noise sequence of `key`."""
    state = bench[0]
    fibre[: state.delay] = state.rest
    state.position, state.sample, state.key = state.delay, 0, scramble(np.uint32(key))
    state.dac_charge, state.detected, state.adc_charge = state.dac_rest, state.rest, state.rest


@kernel
def propagate(bench: Array, fibre: Array, drive: Array, response: Array) -> None:
    """Advance the loop by one sample per DAC code; the ADC's codes come without latency."""
    state = bench[0]
    delay, feedback, per_code, bias = state.delay, state.feedback, state.per_code, state.bias
    noise, gain, offset, high = state.noise, state.adc_gain, state.adc_offset, state.adc_high
    # Samples within one delay are independent. Whole vectors of them leave no scalar remainder.
    stride = delay if delay < 32 else delay // 32 * 32
    for start in range(0, len(drive), BLOCK):
        count = min(BLOCK, len(drive) - start)
        if state.position + count > len(fibre):
            fibre[:delay] = fibre[state.position - delay : state.position]
            state.position = delay
        light = fibre[state.position : state.position + count]
        counter = np.uint32(state.key + state.sample)
        for i in range(count):
            light[i] = noise * centred_byte_sum(scramble(np.add(counter, np.uint32(i))))
        for first in range(0, count, stride):
            now, codes = light[first : first + stride], drive[start + first :]
            before = fibre[state.position + first - delay :]
            if state.imperfect:
                _modulate_imperfectly(state, codes, before, now)
                continue
            for i in range(len(now)):
                now[i] += cosine(feedback * before[i] + (per_code * np.float32(codes[i]) + bias))
        out = response[start : start + count]
        if state.adc_rate:
            _capture_without_dc(state, light, out)
        elif high:
            for i in range(count):
                out[i] = digitise(light[i], gain, offset, high)
        else:
            for i in range(count):
                out[i] = gain * light[i]
        state.position += count
        state.sample += count


@inlined
def _modulate_imperfectly(state: Any, codes: Array, before: Array, now: Array) -> None:
    """Modulate through the DAC's capacitor, a finite extinction and the detector's pole.

    This path does not vectorise.
    """
    charge, detected = state.dac_charge, state.detected
    for i in range(len(now)):
        drive = np.float32(codes[i] - charge)
        charge += state.dac_rate * (codes[i] - charge)
        light = cosine(state.feedback * before[i] + (state.per_code * drive + state.bias))
        detected += state.detector_rate * (state.swing * light + state.floor - detected)
        now[i] += np.float32(detected)
    state.dac_charge, state.detected = charge, detected


@inlined
def _capture_without_dc(state: Any, light: Array, out: Array) -> None:
    charge = state.adc_charge
    for i in range(len(out)):
        passed = light[i] - charge
        charge += state.adc_rate * passed
        out[i] = digitise(np.float32(passed), state.adc_gain, state.adc_offset, state.adc_high)
    state.adc_charge = charge


@inlined
def resting_code(state: Any) -> np.int32:
    """Return the code that the ADC reads before a sequence arrives."""
    light = np.float32(0) if state.adc_rate else state.rest
    return digitise(light, state.adc_gain, state.adc_offset, state.adc_high)


@inlined
def digitise(light: np.float32, gain: np.float32, offset: np.float32, high: np.float32) -> np.int32:
    return np.int32(np.rint(min(max(gain * light + offset, -high - np.float32(1)), high)))


@inlined
def cosine(turns: np.float32) -> np.float32:
    """Return cos(2 pi turns) within 4e-6, by a polynomial: it vectorises, alike on every CPU."""
    s = np.float32(0.25) - abs(turns - np.rint(turns))
    z = s * s
    return np.float32(s * (_S1 + z * (_S3 + z * (_S5 + z * (_S7 + z * _S9)))))


@inlined
def scramble(x: np.uint32) -> np.uint32:
    """Hash 32 bits by MurmurHash3's finaliser. The casts stop Numba from widening to 64."""
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(x ^ (x >> np.uint32(16)))


@inlined
def centred_byte_sum(x: np.uint32) -> np.float32:
    """Sum a hash's four bytes, for near-Gaussian noise whose tails end at 3.45 deviations."""
    mask = np.uint32(0x00FF00FF)
    pairs = np.uint32((x & mask) + ((x >> np.uint32(8)) & mask))
    total = np.uint32((pairs & np.uint32(0xFFFF)) + (pairs >> np.uint32(16)))
    return np.float32(np.int32(np.int32(total) - np.int32(510)))
