"""A long series through the same reservoir, here and in ReservoirPy."""

from functools import partial

import numpy as np
from reservoirpy.nodes import Ridge

from lightloop.base.arrays import Array
from lightloop.peers.race import OURS, Entrant, Jobs, race
from lightloop.peers.reservoirpy_forward import ring
from lightloop.series.benchmarks import channel_equalisation
from lightloop.series.estimator import SeriesReservoir

_STEPS, _FITTED = 1_000_000, 100_000
_PEER_STEPS = 10_000  # it keeps every state, and its time for a step does not fall with more


def compare(seconds: float) -> Jobs:
    """Time prediction and fitting, on the device `model` and in ReservoirPy.

    Only `model` has noise and converters to work out.
    """
    x, y = channel_equalisation(_STEPS)
    net = SeriesReservoir(
        board="red-pitaya", scale=0.25, penalty=1e-6, validation=0.0, progress=False
    )
    fit = partial(net.fit, x[:_FITTED], y[:_FITTED])
    fit()
    peer = Peer(net)
    few = x[:_PEER_STEPS], y[:_PEER_STEPS]
    peer.fit(*few)
    prediction = {
        OURS: Entrant(partial(net.predict, x), _STEPS),
        "reservoirpy": Entrant(partial(peer.predict, few[0]), _PEER_STEPS),
    }
    fitting = {
        OURS: Entrant(fit, _FITTED),
        "reservoirpy": Entrant(partial(peer.fit, *few), _PEER_STEPS),
    }
    return {"prediction": race(prediction, seconds), "fitting": race(fitting, seconds)}


class Peer:
    """The one layer of `net` in ReservoirPy, with a ridge readout of its own."""

    def __init__(self, net: SeriesReservoir) -> None:
        settings, mask = net.run.settings, net.run.parameters["mask0"]
        self._scaling, self._penalty = net.run.scaling, settings.penalty
        self.reservoir = ring(mask, settings.gain, settings.phase, self._scaling.range)

    def fit(self, x: Array, y: Array) -> None:
        self._readout = Ridge(self._penalty * len(x)).fit(self._states(x), y[:, None].astype(float))

    def predict(self, x: Array) -> Array:
        return np.asarray(self._readout.run(self._states(x))[:, 0])

    def _states(self, x: Array) -> Array:
        inputs = self._scaling.standardise(x[:, None, None, None])
        return np.asarray(self.reservoir.run(inputs.reshape(-1, 1)))
