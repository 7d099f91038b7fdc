"""The learning rules, written once for every network.

| rule       | a hidden layer's error comes from     | and is gated by |
| adfa       | the output, through fixed feedback    | g               |
| dfa        | the output, through fixed feedback    | f'              |
| backprop   | the layer above, and later steps      | f'              |
| backprop-g | the layer above, and later steps      | g               |
| readout    | nowhere                               |                 |

Under every rule, the last layer follows its exact gradient.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lightloop.base.arrays import Array
from lightloop.float_networks.layers import Layer
from lightloop.training import optimiser
from lightloop.training.epochs import Update
from lightloop.training.optimiser import Coefficients, Parameter
from lightloop.training.surrogate import Function, alignment_angle


class FloatRule(NamedTuple):
    direct: bool  # whether the error comes from the output, and not from the layer above
    takes_g: bool
    trains_hidden: bool = True


#: A rule that has two names is saved under the first.
FLOAT_RULES = {
    **dict.fromkeys(("adfa", "random"), FloatRule(direct=True, takes_g=True)),
    "dfa": FloatRule(direct=True, takes_g=False),
    "backprop": FloatRule(direct=False, takes_g=False),
    "backprop-g": FloatRule(direct=False, takes_g=True),
    "readout": FloatRule(direct=False, takes_g=False, trains_hidden=False),
}

#: From the output's error to an error for each hidden layer that learns, lowest first.
Feedback = Callable[[Array], Iterable[Array]]
Deltas = Iterator[tuple[Layer, Array]]


@dataclass
class Stack:
    """A network's layers and their learning rule. A layer with no parameter is frozen."""

    layers: Sequence[Layer]
    parameters: Mapping[str, Parameter]
    rule: str
    feedback: Feedback

    def forward(self, signal: Array, f: Function) -> Array:
        for layer in self.layers:
            signal = layer.forward(signal, f)
        return signal

    def deltas(self, error: Array, g: Function) -> Deltas:
        """Yield each learning layer and its delta, after `forward`. It may be updated at once."""
        return self._direct(error, g) if FLOAT_RULES[self.rule].direct else self._chained(error, g)

    def learn(self, error: Array, g: Function, update: Update, decay: float) -> None:
        """Take one AdamW step along the mean over the samples."""
        share = 1 / len(update.samples)
        for layer, delta in self.deltas(error, g):
            step = Coefficients.at(update.number, update.rate, decay * layer.decays, share)
            optimiser.update(self.parameters[layer.name], layer.gradient(delta), step)

    def angles(self, error: Array, g: Function, derivative: Function) -> dict[str, float]:
        """Measure each learning hidden layer's alignment angle, in degrees."""
        exact, own = dict(self._chained(error, derivative)), dict(self.deltas(error, g))
        return {each.name: alignment_angle(own[each], exact[each]) for each in self.hidden()}

    def hidden(self) -> list[Layer]:
        """List the layers that learn, without the last layer."""
        return [layer for layer in self.layers[:-1] if layer.name in self.parameters]

    def _direct(self, error: Array, g: Function) -> Deltas:
        for layer, projected in zip(self.hidden(), self.feedback(error), strict=True):
            yield layer, layer.gate(projected, g)
        yield self.layers[-1], self.layers[-1].gate(error, g)

    def _chained(self, error: Array, g: Function) -> Deltas:
        lowest = [*self.hidden(), self.layers[-1]][0]
        for layer in reversed(self.layers[self.layers.index(lowest) :]):
            delta = layer.unroll(error, g)
            if layer is not lowest:
                error = layer.adjoint(delta)
            if layer.name in self.parameters:
                yield layer, delta
