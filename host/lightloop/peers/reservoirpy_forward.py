"""The network's forward pass in ReservoirPy, without noise or converters."""

from collections.abc import Mapping

import numpy as np
from reservoirpy.nodes import Reservoir
from scipy import sparse

from lightloop.base.arrays import Array
from lightloop.reservoir.network import Network
from lightloop.training.optimiser import Parameter


def ring(mask: Parameter, gain: float, phase: float, constant: float = 1.0) -> Reservoir:
    """Build one layer as a sparse ring of nodes, which is ReservoirPy's fastest form.

    The ring differs from the delay only at node 0. `constant` is the input behind the mask's bias.
    """
    # Its states are float64 whatever it is told, and a float32 mask would be cast at each step.
    weights = mask.weights.astype(float)
    recurrence = sparse.csr_array(gain * sparse.eye(weights.shape[1], k=-1))
    bias = weights[-1] * constant + phase
    return Reservoir(W=recurrence, Win=weights[:-1].T.copy(), bias=bias, activation=np.cos)


class ReservoirPyForward:
    def __init__(self, network: Network, parameters: Mapping[str, Parameter]) -> None:
        gain, phase = network.loop.gain, network.phase
        self._layers = [ring(parameters[mask.name], gain, phase) for mask in network.masks()]
        self._readout = parameters["readout"].weights.astype(float)

    def scores(self, inputs: Array) -> Array:
        inputs = inputs.astype(float)
        for layer in self._layers:
            inputs = layer.run(inputs)
        return np.asarray(inputs.reshape(len(inputs), -1) @ self._readout.T)
