"""AdamW as one compiled loop, shared out among the threads."""

import numpy as np

from lightloop.base.arrays import Array
from lightloop.training.optimiser import Coefficients, adamw
from lightloop_sim.compiled import in_parallel, inlined, kernel, thread_shares

_adamw = inlined(adamw)


def update(weights: Array, mean: Array, square: Array, sums: Array, c: Coefficients) -> float:
    peaks = in_parallel(
        lambda part: _update(weights[part], mean[part], square[part], sums[part], c),
        thread_shares(weights.size, nanoseconds=weights.size / 2),
    )
    return float(np.int32(max(peaks)).view(np.float32))


@kernel
def _update(weights: Array, mean: Array, square: Array, sums: Array, c: Coefficients) -> np.int32:
    """Take an AdamW step in place. Returns the largest |weight| as its float32 bits.

    Those bits order as the floats do, and a maximum over integers vectorises.
    """
    for i in range(len(weights)):
        step = _adamw(weights[i], mean[i], square[i], np.float32(sums[i]), c)
        weights[i], mean[i], square[i] = step
    bits, peak = weights.view(np.int32), np.int32(0)
    for i in range(len(bits)):
        peak = max(peak, np.int32(bits[i] & 0x7FFFFFFF))
    return peak
