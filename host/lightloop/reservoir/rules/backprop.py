"""Physics-aware training, as in Wright et al.: the control for every rule that avoids it.

The forward pass is the device's. The host then reads the drives and states, and backpropagates
through the calibrated model of the loop, in float32.
"""

from lightloop.reservoir.memory import Layout
from lightloop.reservoir.network import Network
from lightloop.reservoir.rules.rule import Rule


class Backpropagation(Rule):
    needs_labels = backpropagates = True

    def layout(self, network: Network) -> Layout:
        return Layout([*network.masks(), *network.readouts()], [], {})
