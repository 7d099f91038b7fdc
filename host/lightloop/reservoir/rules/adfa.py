"""Augmented direct feedback alignment.

The output error e reaches each layer directly, through a feedback matrix B_l, and g stands in for
the unknown derivative of f:

    dM_l = sum over n of [x_{l-1}(n), 1]^T ((e B_l)(n) * g_l(n))

B_l is fixed and random, as in the paper; or it learns as a readout of its layer would.
"""

from lightloop.reservoir.layers import Layers, Operations, Part
from lightloop.reservoir.memory import Layout
from lightloop.reservoir.network import Network
from lightloop.reservoir.rules.rule import Rule

#: Two of g, so that the loop engine fills one while the matrix engine reads the other.
SIGNALS = ["g0", "g1", "delta"]


class DirectFeedback(Rule):
    feeds_back = uses_g = True

    def __init__(self, learned: bool) -> None:
        self._learned = learned

    def layout(self, network: Network) -> Layout:
        feedbacks, readouts = network.feedbacks(self._learned), network.readouts()
        if self._learned:  # a layer's own readout is the matrix that its feedback would become
            feedbacks = feedbacks[: -len(readouts)]
        return Layout([*network.masks(), *feedbacks, *readouts], SIGNALS, {})

    def backward(self, layers: Layers, part: Part) -> Operations:
        top = layers.network.layers - 1
        # Each g is made one layer ahead, while the matrix engine has other work.
        yield from layers.g(top, f"g{top % 2}", part)
        yield from layers.readout_gradients(part)
        for layer in range(top, -1, -1):
            if layer:
                yield from layers.g(layer - 1, f"g{(layer - 1) % 2}", part)
            yield from layers.feed_back(layer, part, gate=f"g{layer % 2}")
