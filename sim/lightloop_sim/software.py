"""What the `model` and `ideal` devices share: plain memory and a compiled optimiser."""

from collections.abc import Mapping

import numpy as np

from lightloop.base.arrays import Array
from lightloop.device.interface import Buffer, Device
from lightloop.training.optimiser import Coefficients, Parameter, adamw
from lightloop_sim.compiled import THREADS, in_parallel, inlined, kernel, thread_shares

_adamw = inlined(adamw)


class SoftwareDevice(Device):
    capacity = 4 << 30
    threads = THREADS

    def allocate(self, buffers: Mapping[str, Buffer]) -> dict[str, Array]:
        return {name: np.zeros(shape, self.dtype(bits)) for name, (shape, bits) in buffers.items()}

    def update(self, parameter: Parameter, sums: Array, coefficients: Coefficients) -> float:
        w, m, v, s = (
            a.reshape(-1) for a in (parameter.weights, parameter.mean, parameter.square, sums)
        )
        peaks = in_parallel(
            lambda part: _update(w[part], m[part], v[part], s[part], coefficients),
            thread_shares(w.size, nanoseconds=w.size / 2),
        )
        return float(np.int32(max(peaks)).view(np.float32))


@kernel
def _update(weights: Array, mean: Array, square: Array, sums: Array, c: Coefficients) -> np.int32:
    """Returns the bits of the largest |weight|: they order alike, and integers vectorise."""
    for i in range(len(weights)):
        step = _adamw(weights[i], mean[i], square[i], np.float32(sums[i]), c)
        weights[i], mean[i], square[i] = step
    bits, peak = weights.view(np.int32), np.int32(0)
    for i in range(len(bits)):
        peak = max(peak, np.int32(bits[i] & 0x7FFFFFFF))
    return peak
