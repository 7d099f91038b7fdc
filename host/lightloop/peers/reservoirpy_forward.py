"""The network's forward pass in ReservoirPy, without noise or converters."""

from collections.abc import Mapping

import numpy as np
from reservoirpy.nodes import Reservoir
from scipy import sparse

from lightloop.base.arrays import Array
from lightloop.reservoir.network import Network
from lightloop.training.optimiser import Parameter


class ReservoirPyForward:
    """A ring of nodes stands in for the delay, which differs from it only at node 0."""

    def __init__(self, network: Network, parameters: Mapping[str, Parameter]) -> None:
        ring = sparse.csr_array(network.loop.gain * sparse.eye(network.nodes, k=-1))
        # Its states are float64 whatever it is told, and a float32 mask would be cast at each step.
        masks = (
            parameters[f"mask{layer}"].weights.astype(float) for layer in range(network.layers)
        )
        self._layers = [
            Reservoir(
                W=ring,
                Win=mask[:-1].T.copy(),
                bias=mask[-1] + network.phase,
                activation=np.cos,
            )
            for mask in masks
        ]
        self._readout = parameters["readout"].weights.astype(float)

    def scores(self, inputs: Array) -> Array:
        inputs = inputs.astype(float)
        for layer in self._layers:
            inputs = layer.run(inputs)
        return np.asarray(inputs.reshape(len(inputs), -1) @ self._readout.T)
