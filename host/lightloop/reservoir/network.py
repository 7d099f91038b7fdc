"""The shape of a deep delay reservoir, and the matrices that it is made of."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array
from lightloop.device.operations import Loop

#: Rows and columns of steps. A recording's steps are one column.
Sides = tuple[int, int]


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
    pooled: int = 1  # neighbouring steps that are averaged before it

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
    columns: int = 1  # of the first layer's steps, which stream in reading order
    layer_nodes: tuple[int, ...] = ()  # each layer's own, unless all have `nodes`
    window: int = 1  # the side of the steps below that one step sees
    shrinks: tuple[int, ...] = ()  # the side of the steps that are averaged above each layer
    grid: int = 0  # the most steps a side that a readout sees, if it is limited
    spread: float = 0.0  # at which each node's drive is held, if it is
    optimiser: str = "adamw"  # of the masks

    def optics_of(self, layer: int) -> tuple[Loop, float]:
        return self.stack[layer] if self.stack else (self.loop, self.phase)

    def nodes_in(self, layer: int) -> int:
        return self.layer_nodes[layer] if self.layer_nodes else self.nodes

    def grid_of(self, layer: int) -> Sides:
        rows, columns = self.steps // self.columns // self.merge**layer, self.columns
        down, across = self._sides(math.prod(self.shrinks[:layer]))
        return rows // down, columns // across

    def steps_in(self, layer: int) -> int:
        return math.prod(self.grid_of(layer))

    def states_in(self, layer: int) -> int:
        return self.steps_in(layer) * self.nodes_in(layer)

    def shrink_below(self, layer: int) -> Sides:
        """The blocks of steps that are averaged on the way up to this layer."""
        return self._sides(self.shrinks[layer - 1] if self.shrinks else 1)

    @property
    def window_sides(self) -> Sides:
        return self._sides(self.window)

    def pool_of(self, layer: int) -> Sides:
        """The blocks of steps that are averaged before this layer's readout."""
        if not self.grid:
            return max(int(self.pool // self.merge**layer), 1), 1
        down, across = (
            next(n for n in range(math.ceil(side / self.grid), side + 1) if side % n == 0)
            for side in self.grid_of(layer)
        )
        return down, across

    def gathers(self, layer: int) -> bool:
        """Whether this layer's inputs need a buffer of their own."""
        is_plain = self.window == 1 and self.shrink_below(layer) == (1, 1) and not self.spread
        return layer > 0 and not is_plain

    def fan_in(self, layer: int) -> int:
        if not layer:
            return self.inputs + self.label_inputs
        return self.nodes_in(layer - 1) * self.merge * math.prod(self.window_sides)

    def constants(self, layer: int) -> int:
        """The constant inputs behind a layer's bias.

        A bias that cancels the mean of n inputs is about sqrt(n) times as large as their weights.
        """
        return math.isqrt(self.fan_in(layer)) if layer and self.spread else 1

    def masks(self, learn: bool = True) -> list[Matrix]:
        shapes = enumerate((self.fan_in(n) + 1, self.nodes_in(n)) for n in range(self.layers))
        return [Matrix(Role.MASK.of(n), Role.MASK, n, shape, learn) for n, shape in shapes]

    def feedbacks(self, learn: bool) -> list[Matrix]:
        return [self._over_states(Role.FEEDBACK, layer, learn) for layer in range(self.layers)]

    def readouts(self, every: bool = False) -> list[Matrix]:
        """Those that add to the scores, or one for `every` layer."""
        *lower, last = (self._over_states(Role.READOUT, n, True) for n in range(self.layers))
        return [*lower * (every or self.readout == "every"), last._replace(name=Role.READOUT.value)]

    def _over_states(self, role: Role, layer: int, learns: bool) -> Matrix:
        pooled, has_bias = math.prod(self.pool_of(layer)), learns and self.spread > 0
        shape = self.classes, self.states_in(layer) // pooled + has_bias
        return Matrix(role.of(layer), role, layer, shape, learns, pooled)

    def _sides(self, side: int) -> Sides:
        return side, side if self.columns > 1 else 1
