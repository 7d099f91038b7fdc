"""A loss for each layer.

Each layer has its own readout W_l, whose error e_l goes back through it and no further:

    dM_l = sum over n of [w_l(n), 1]^T ((e_l W_l)(n) * g_l(n))

So a layer does not depend on those above it, and no error crosses the physics.
"""

from lightloop.reservoir.memory import Layout
from lightloop.reservoir.network import Network
from lightloop.reservoir.rules.adfa import SIGNALS, DirectFeedback


class Local(DirectFeedback):
    needs_labels = True

    def __init__(self) -> None:
        super().__init__(learned=True)

    def layout(self, network: Network) -> Layout:
        matrices = [*network.masks(), *network.readouts(every=True)]
        return Layout(matrices, SIGNALS, {}, errors=network.layers)
