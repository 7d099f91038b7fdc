"""The shape of a deep delay reservoir, and the matrices that it is made of."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array
from lightloop.device.operations import Loop


class Role(Enum):
    MASK = "mask"  # from a layer's inputs to its drive; its last row is a bias
    FEEDBACK = "feedback"  # from the output error to a layer's states
    READOUT = "readout"  # from a layer's states to the scores

    def of(self, layer: int) -> str:
        """The name under which runs save this layer's matrix."""
        return f"{self.value}{layer}"


class Matrix(NamedTuple):
    name: str
    role: Role
    layer: int
    shape: tuple[int, int]
    learns: bool = True
    repeats: int = 1  # neighbouring steps that share each of its weights

    def initial(self, random: np.random.Generator) -> Array:
        """Draw weights: a mask with variance 1 / fan-in, fixed feedback of +-1, and else zeros."""
        weights = np.zeros(self.shape, np.float32)
        if self.role is Role.MASK:
            weights[:-1] = random.uniform(-1, 1, weights[:-1].shape)
            weights *= math.sqrt(3 / (len(weights) - 1))
        elif not self.learns:
            weights[:] = random.integers(0, 2, self.shape, np.int8) * 2 - 1
        return weights


@dataclass(frozen=True)
class Network:
    """A deep reservoir, and the name of the rule that it learns by."""

    steps: int  # of the first layer
    inputs: int  # values per step
    classes: int
    nodes: int
    layers: int
    loop: Loop
    phase: float
    input_range: float  # the value of a full-scale input
    group: int = 8  # images that stream back to back
    rule: str = "learned"
    g: str = "estimated"  # or physical
    seed: int = 0
    merge: int = 1  # neighbouring steps that become one step of the layer above
    pool: int = 1  # neighbouring steps of the first layer that share their weights in a readout
    readout: str = "last"  # or every: the layers whose states add to the scores
    first_rate: float = 1.0  # the share of the learning rate that the first mask gets
    deep_rate: float = 1.0  # the same, for masks above it
    g_turn: float = math.pi / 2  # added to the phase for g
    g_table: tuple[float, ...] = ()  # an estimated g over one turn, if it is not the cosine
    stack: tuple[tuple[Loop, float], ...] = ()  # each layer's loop and phase, unless they share
    label_inputs: int = 0  # that a rule adds to each step

    def optics_of(self, layer: int) -> tuple[Loop, float]:
        return self.stack[layer] if self.stack else (self.loop, self.phase)

    def steps_in(self, layer: int) -> int:
        return int(self.steps // self.merge**layer)

    def fan_in(self, layer: int) -> int:
        return self.nodes * self.merge if layer else self.inputs + self.label_inputs

    def masks(self, learn: bool = True) -> list[Matrix]:
        shapes = enumerate((self.fan_in(layer) + 1, self.nodes) for layer in range(self.layers))
        return [Matrix(Role.MASK.of(n), Role.MASK, n, shape, learn) for n, shape in shapes]

    def feedbacks(self, learn: bool) -> list[Matrix]:
        return [self._over_states(Role.FEEDBACK, layer, learn) for layer in range(self.layers)]

    def readouts(self) -> list[Matrix]:
        *lower, last = (self._over_states(Role.READOUT, n, True) for n in range(self.layers))
        return [*lower * (self.readout == "every"), last._replace(name=Role.READOUT.value)]

    def _over_states(self, role: Role, layer: int, learns: bool) -> Matrix:
        repeats = max(int(self.pool // self.merge**layer), 1)
        shape = self.classes, self.steps_in(layer) // repeats * self.nodes
        return Matrix(role.of(layer), role, layer, shape, learns, repeats)
