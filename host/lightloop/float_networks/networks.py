"""From settings to the arrays of a network, and from those to its layers."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lightloop.base.arrays import Array
from lightloop.data.scaling import is_image
from lightloop.errors import InputError
from lightloop.float_networks.layers import Dense, Layer, Readout, Recurrent, product
from lightloop.float_networks.mesh import Mesh
from lightloop.float_networks.rules import FLOAT_RULES, Stack
from lightloop.float_networks.settings import FloatSettings
from lightloop.training.optimiser import Parameter, require_few_weights

MAX_PORTS = 512  # a mesh's update takes time as the cube
MAX_STATES = 1 << 27  # in one batch; with their drives, errors and deltas, 2 GiB


@dataclass(frozen=True)
class Blueprint:
    """The arrays and layers of a network for grids of one shape."""

    settings: FloatSettings
    grid: tuple[int, ...]
    classes: int

    @property
    def nodes(self) -> int:
        return self.settings.nodes

    @property
    def names(self) -> list[str]:
        """The names of the hidden layers."""
        return [f"layer{number + 1}" for number in range(self.settings.layers)]

    @property
    def learning(self) -> list[str]:
        """The names of the hidden layers that learn."""
        if not FLOAT_RULES[self.settings.rule].trains_hidden:
            return []
        return self.names[:: 2 if self.settings.network == "elm" else 1]

    @property
    def steps(self) -> int:
        return self.grid[0] if self.settings.network == "reservoir" else 1

    @property
    def states(self) -> int:
        """The number of hidden states for one sample."""
        return self.steps * self.nodes * len(self.names)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return every array's shape, in the order drawn.

        Feedback comes last, so that all rules start from the same weights.
        """
        network, nodes, width = self.settings.network, self.nodes, self.steps * self.nodes
        shapes: dict[str, tuple[int, ...]] = {}
        inputs = math.prod(self.grid) // self.steps
        for name in self.names:
            shapes[name], inputs = (nodes**2,) if network == "mesh" else (nodes, inputs + 1), nodes
            if network == "reservoir":
                shapes[f"recurrence_{name}"] = (nodes, nodes)
        shapes["readout"] = (self.classes, width + 1)
        if FLOAT_RULES[self.settings.rule].direct:
            shapes["feedback"] = (len(self.learning), width, self.classes)
        return shapes

    def require_feasible(self, samples: int) -> None:
        if self.settings.network == "mesh":
            if not 2 <= self.nodes <= MAX_PORTS:
                raise InputError(f"a mesh has 2 to {MAX_PORTS} ports; set nodes within that")
            needed = self.grid[2] if is_image(self.grid) else math.prod(self.grid)
            if needed > self.nodes:
                raise InputError(
                    f"a sample needs {needed} ports, and the mesh has {self.nodes}; use more "
                    "nodes or fewer values, and give images as (samples, rows, columns)"
                )
        require_few_weights(self.shapes().values())
        if (states := self.states * min(self.settings.batch, samples)) > MAX_STATES:
            raise InputError(
                f"a batch has {states:,} states, and the limit is {MAX_STATES:,}; "
                "use a smaller batch, or fewer nodes or layers"
            )

    def initial(self) -> tuple[dict[str, Parameter], dict[str, Array]]:
        """Draw the arrays that learn, and those that are fixed."""
        random = np.random.default_rng(self.settings.seed)
        fixed = {name: self._draw(name, shape, random) for name, shape in self.shapes().items()}
        names = [*self.learning, "readout"]
        return {name: Parameter.starting_at(fixed.pop(name)) for name in names}, fixed

    def stack(self, parameters: Mapping[str, Parameter], fixed: Mapping[str, Array]) -> Stack:
        arrays = {**fixed, **{name: each.weights for name, each in parameters.items()}}
        if {name: array.shape for name, array in arrays.items()} != self.shapes():
            raise InputError("these settings do not fit the saved weights; use the run's own")

        def layer(name: str) -> Layer:
            if self.settings.network == "reservoir":
                return Recurrent(name, arrays[name], arrays[f"recurrence_{name}"])
            return (Mesh if self.settings.network == "mesh" else Dense)(name, arrays[name])

        def feedback(error: Array) -> Iterator[Array]:
            # One layer's at a time is still in the cache when it is gated.
            return (product(matrix, error) for matrix in arrays["feedback"])

        layers = [*map(layer, self.names), Readout("readout", arrays["readout"])]
        return Stack(layers, parameters, self.settings.rule, feedback)

    def feed(self, grids: Array) -> Array:
        """Reshape standardised grids for the first layer. A reservoir's steps are rows."""
        grids = grids.astype(np.float32)
        if self.settings.network != "mesh":
            return grids.reshape(len(grids), self.steps, -1).T
        if math.prod(self.grid) > self.nodes:
            side = math.isqrt(self.nodes // self.grid[2])
            down, across = (_averaging(size, side) for size in self.grid[:2])
            grids = down @ grids.transpose(0, 3, 1, 2) @ across.T
        values = grids.reshape(len(grids), -1)
        return np.pad(values, ((0, 0), (0, self.nodes - values.shape[1]))).T

    def _draw(self, name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        if name == "readout":
            return np.zeros(shape, np.float32)
        spread: Array = 2 * random.random(shape, np.float32) - 1  # its variance is a third
        if name == "feedback":
            return np.copysign(np.float32(1), spread)
        if self.settings.network == "mesh":
            return math.pi * spread
        if name not in self.names:
            # By the circular law, the eigenvalues then fill a disc of radius `gain`.
            return self.settings.gain * math.sqrt(3 / self.nodes) * spread
        spread *= math.sqrt(3 / (shape[1] - 1))
        # A modulator starts at quadrature. At its peak it would pass almost no signal.
        spread[:, -1] = math.pi / 2 if self.settings.activation == "cos" else 0
        return spread


def _averaging(size: int, side: int) -> Array:
    """Build the matrix that shrinks `size` pixels to `side`, by averaging over areas."""
    edges = np.linspace(0, size, side + 1)[:, None]
    covered = np.diff((edges - np.arange(size)).clip(0, 1), axis=0)
    return np.asarray(covered * side / size, np.float32)
