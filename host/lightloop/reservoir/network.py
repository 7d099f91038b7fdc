"""The shape of a deep delay reservoir, and the matrices that it is made of."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lightloop.device.operations import Loop
from lightloop.training.optimiser import Parameter

Feedback = Literal["learned", "random", "none"]
Derivative = Literal["estimated", "physical"]
Readout = Literal["last", "every"]


@dataclass(frozen=True)
class Network:
    """A deep reservoir and the way it learns. With no feedback, only readouts do."""

    steps: int  # of the first layer
    inputs: int  # values per step
    classes: int
    nodes: int
    layers: int
    loop: Loop
    phase: float
    input_range: float  # the value of a full-scale input
    group: int = 8  # images that stream back to back
    feedback: Feedback = "learned"
    derivative: Derivative = "estimated"
    seed: int = 0
    merge: int = 1  # neighbouring steps that become one step of the layer above
    pool: int = 1  # neighbouring steps of the first layer that share their weights in a readout
    readout: Readout = "last"  # the layers whose states add to the scores
    deep_rate: float = 1.0  # the share of the learning rate that masks above the first get
    g_turn: float = math.pi / 2  # added to the phase for g
    g_table: tuple[float, ...] = ()  # an estimated g over one turn, if it is not the cosine
    stack: tuple[tuple[Loop, float], ...] = ()  # each layer's loop and phase, unless they share

    def optics_of(self, layer: int) -> tuple[Loop, float]:
        return self.stack[layer] if self.stack else (self.loop, self.phase)

    def steps_in(self, layer: int) -> int:
        return int(self.steps // self.merge**layer)

    def fan_in(self, layer: int) -> int:
        return self.nodes * self.merge if layer else self.inputs

    def readouts(self) -> dict[int, str]:
        """The names of the matrices that make the scores, by layer."""
        lower = range(self.layers - 1 if self.readout == "every" else 0)
        return {**{layer: f"readout{layer}" for layer in lower}, self.layers - 1: "readout"}

    def feedbacks(self) -> dict[int, str]:
        """The names of the matrices that carry the error to each layer."""
        if self.feedback == "none":
            return {}
        own = {layer: f"feedback{layer}" for layer in range(self.layers)}
        return own | self.readouts() if self.feedback == "learned" else own

    def layers_by_name(self) -> dict[str, int]:
        masks = {layer: f"mask{layer}" for layer in range(self.layers)}
        kinds = (masks, self.feedbacks(), self.readouts())
        return {name: layer for names in kinds for layer, name in names.items()}

    def repeats(self, name: str) -> int:
        """The neighbouring steps that share each of this matrix's weights."""
        merged = self.merge ** self.layers_by_name()[name]
        return 1 if name.startswith("mask") else max(int(self.pool // merged), 1)

    def shapes(self) -> dict[str, tuple[int, int]]:
        """The shape of every matrix, before its repeats. Each mask's last row is its bias."""
        return {
            name: (self.fan_in(layer) + 1, self.nodes)
            if name.startswith("mask")
            else (self.classes, self.steps_in(layer) // self.repeats(name) * self.nodes)
            for name, layer in self.layers_by_name().items()
        }

    def trained(self) -> list[str]:
        """The names of the matrices that learn."""
        kinds = {"learned": ("mask", "feedback"), "random": ("mask",), "none": ()}[self.feedback]
        return [name for name in self.layers_by_name() if name.startswith((*kinds, "readout"))]

    def training_macs(self) -> int:
        """The multiply-accumulates that one image takes in a training step."""
        # A product forward or to feed back, and one for the gradient.
        uses = [*(f"mask{layer}" for layer in range(self.layers)), *self.readouts().values()]
        uses += [*self.feedbacks().values(), *self.trained()]
        layers = self.layers_by_name()
        return sum(
            self.steps_in(layers[name])
            * self.nodes
            * (self.fan_in(layers[name]) + 1 if name.startswith("mask") else self.classes)
            for name in uses
        )

    def initial_parameters(self) -> dict[str, Parameter]:
        """Masks of variance 1 / fan-in, random feedback of +-1, and zeros for the rest."""
        random = np.random.default_rng(self.seed)
        parameters = {}
        for name, shape in self.shapes().items():
            weights = np.zeros(shape, np.float32)
            if name.startswith("mask"):
                weights[:-1] = random.uniform(-1, 1, weights[:-1].shape)
                weights *= math.sqrt(3 / (shape[0] - 1))
            elif name.startswith("feedback") and self.feedback == "random":
                weights[:] = random.integers(0, 2, shape, np.int8) * 2 - 1
            parameters[name] = Parameter.starting_at(weights)
        return parameters
