"""Direct feedback with no g at all: a control that shows what g earns."""

from lightloop.reservoir.layers import Layers, Operations, Part
from lightloop.reservoir.memory import Layout
from lightloop.reservoir.network import Network
from lightloop.reservoir.rules.rule import Rule


class Ungated(Rule):
    feeds_back = True

    def layout(self, network: Network) -> Layout:
        matrices = [*network.masks(), *network.feedbacks(learn=False), *network.readouts()]
        return Layout(matrices, signals=["delta"], exchanged={})

    def backward(self, layers: Layers, part: Part) -> Operations:
        yield from layers.readout_gradients(part)
        for layer in reversed(range(layers.network.layers)):
            yield from layers.feed_back(layer, part, gate=None)
