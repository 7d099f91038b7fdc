"""A device that takes the optics' nonlinearity away, to show what that earns."""

import math

from lightloop.device.operations import Estimate, Stream
from lightloop.device.wrappers import OwnPhysics


class Linearised(OwnPhysics):
    """x[j] = gain x[j - delay] + u[j], in float32 and without limits. With no gain, x is u."""

    physics = "linearised loop"

    def _stream(self, op: Stream) -> None:
        loop, delay = op.loop, op.loop.delay
        op.out[...] = op.drive * (loop.state_unit * math.tau / 2**loop.drive_bits)
        for start in range(delay, op.out.shape[1] if loop.gain else 0, delay):
            trip = op.out[:, start : start + delay]
            trip += loop.gain * op.out[:, start - delay : start][:, : trip.shape[1]]

    def _estimate(self, op: Estimate) -> None:
        op.out[...] = op.loop.state_unit
