"""Phase plates in free space, trained to turn given fields into others (supplement S1)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lightloop.base.arrays import Array
from lightloop.base.fields import Keyworded, documented, setting
from lightloop.base.messages import PROGRESS
from lightloop.errors import InputError
from lightloop.float_networks.freespace import FreeSpace
from lightloop.float_networks.layers import Layer
from lightloop.float_networks.rules import Stack
from lightloop.settings import Schedule
from lightloop.training.epochs import Update, train_epochs
from lightloop.training.losses import Figures
from lightloop.training.optimiser import Parameter
from lightloop.training.runs import Epoch
from lightloop.training.surrogate import Function, Surrogate

MAX_VALUES = 1 << 27  # pixels in one batch, over all plates; with their errors, 3 GiB

_BRIGHTEST = 1e20  # a field whose transforms stay within float32


@dataclass(frozen=True, kw_only=True)
class DiffractiveSettings(Schedule):
    """A diffractive network's settings, with lengths in metres.

    The defaults are the paper's, on a grid four times as coarse.
    """

    epochs: int = Schedule.like("epochs", 600)
    rate: float = Schedule.like("rate", 0.5, usually="0.02 for clear feedback, else 0.5")
    batch: int = Schedule.like("batch", 128)
    decay: float = setting(0.0, "phases do not decay", 0.0, 0.0)
    validation: float = setting(0.0, "a design is fitted to every pair", 0.0, 0.0)
    layers: int = setting(4, "phase plates", 1, 64)
    pixels: int = setting(150, "pixels a side", 2, 2048)
    pitch: float = setting(20e-6, "the side of a pixel", 1e-8, 1e-1)
    wavelength: float = setting(1.5e-6, "the light's wavelength", 1e-8, 1e-1)
    distance: float = setting(50e-3, "the gap before, between and after the plates", 1e-8, 1e3)
    rule: str = setting("dfa", "how all but the last plate learn", "dfa", "backprop", "readout")
    feedback: str = setting("clear", "the fixed plates that dfa's error crosses", "clear", "random")
    angles: bool = Surrogate.like("angles", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.feedback == "random" and self.rule != "dfa":
            raise InputError(f"rule {self.rule} uses no feedback; leave it out, or use dfa")


class Plate(Layer):
    """A gap, and then a phase plate. It is linear, so f and g play no part."""

    decays = False

    def __init__(self, name: str, weights: Array, gap: FreeSpace) -> None:
        super().__init__(name, weights)
        self._gap = gap

    def forward(self, below: Array, f: Function) -> Array:
        self._transmission = np.cos(self.weights) + 1j * np.sin(self.weights)
        self.drive = np.asarray(self._gap.forward(below) * self._transmission)
        return self.drive

    def gate(self, error: Array, g: Function) -> Array:
        return error

    def adjoint(self, delta: Array) -> Array:
        return self._gap.adjoint(delta * self._transmission.conj())

    def gradient(self, delta: Array) -> Array:
        return np.ascontiguousarray((self.drive.conj() * delta).imag.sum(axis=0))


@documented(DiffractiveSettings.specs() | PROGRESS)
class DiffractiveNetwork(Keyworded):
    """Designs phase plates. Lengths are in metres.

        net = DiffractiveNetwork(layers=4)
        net.fit(net.beam(100e-6), net.beam(100e-6, x=-3e-4) + net.beam(100e-6, x=3e-4))
        numpy.save("plates", net.phases)

    Fields are complex, with the shape (pixels, pixels) or (pairs, pixels, pixels).
    """

    def __init__(self, *, progress: bool = True, **settings: Any) -> None:
        choices = DiffractiveSettings.checked(settings)
        given = DiffractiveSettings.of(choices)
        # The plates have to move slowly to stay in line with clear feedback.
        slow = given.rule == "dfa" and given.feedback == "clear"
        self.settings = chosen = DiffractiveSettings.of({"rate": 0.02} | choices) if slow else given
        self.progress = progress
        self.history: list[Epoch] = []
        self._require_room(1)
        self._gap = FreeSpace(chosen.pixels, chosen.pitch, chosen.wavelength, chosen.distance)
        self._stack = self._clear_plates()

    @property
    def phases(self) -> Array:
        """The plates' phases, from -pi to pi, with the shape (layers, pixels, pixels)."""
        phases = np.stack([plate.weights for plate in self._stack.layers])
        return np.asarray((phases + math.pi) % math.tau - math.pi)

    def beam(self, waist: float, x: float = 0.0, y: float = 0.0) -> Array:
        """Make a Gaussian beam centred at (x, y), whose field falls from 1 to 1/e at `waist`."""
        pixels, pitch = self.settings.pixels, self.settings.pitch
        if not waist >= pitch:
            raise InputError(f"a waist of {waist} m is under one pixel; use a finer pitch")
        axis = (np.arange(pixels) - (pixels - 1) / 2) * pitch
        down, across = (np.exp(-(((axis - centre) / waist) ** 2)) for centre in (y, x))
        return np.outer(down, across).astype(np.complex64)

    def fit(self, inputs: ArrayLike, targets: ArrayLike) -> "DiffractiveNetwork":
        """Train from clear plates, on the summed |output - target|^2 of fields of unit power."""
        settings = self.settings
        sources, wanted = self._unit(inputs, "inputs"), self._unit(targets, "targets")
        if len(sources) != len(wanted):
            raise InputError(f"{len(sources)} inputs have {len(wanted)} targets; give one for each")
        self._require_room(min(settings.batch, len(sources)))
        self._stack = stack = self._clear_plates()

        def miss(pairs: Array) -> tuple[float, Array]:
            """Return the loss on these pairs, and its gradient just behind the last plate."""
            difference = self._output(sources[pairs]) - wanted[pairs]
            return float(power(difference).mean()), self._gap.adjoint(2 * difference)

        def step(update: Update) -> Figures:
            loss, error = miss(update.samples)
            stack.learn(error, np.ones_like, update, settings.decay)
            return {"loss": loss}

        def assess() -> Figures:
            if not settings.angles:
                return {}
            angles = stack.angles(miss(pairs[: settings.batch])[1], np.ones_like, np.ones_like)
            return {f"angle/{name}": angle for name, angle in angles.items()}

        pairs = np.arange(len(sources))
        self.history = list(train_epochs(settings, pairs, step, assess, 0, self.progress))
        return self

    def predict(self, inputs: ArrayLike) -> Array:
        """Propagate the inputs to the output plane. The fields keep their shape and unit."""
        outputs = [self._output(field[None]) for field in self._fields(inputs, "inputs")]
        return np.concatenate(outputs).reshape(np.shape(inputs))

    def _output(self, fields: Array) -> Array:
        return self._gap.forward(self._stack.forward(fields, np.asarray))

    def _clear_plates(self) -> Stack:
        settings, shape = self.settings, (self.settings.pixels,) * 2
        clear = {
            f"layer{n + 1}": Parameter.starting_at(np.zeros(shape)) for n in range(settings.layers)
        }
        plates = [Plate(name, each.weights, self._gap) for name, each in clear.items()]
        learning = dict([clear.popitem()]) if settings.rule == "readout" else clear
        random = np.random.default_rng(settings.seed)
        screens = [
            _diffuser(settings.pixels, random) if settings.feedback == "random" else 1
            for _ in plates[1:]
        ]

        def feedback(error: Array) -> Iterator[Array]:
            """Send the error back through fixed optics, which know nothing of the real plates."""
            return reversed([error := self._gap.adjoint(error * each) for each in screens])

        return Stack(plates, learning, settings.rule, feedback)

    def _fields(self, values: ArrayLike, name: str) -> Array:
        fields, pixels = np.asarray(values), self.settings.pixels
        if fields.ndim > 3 or fields.shape[-2:] != (pixels, pixels) or not fields.size:
            raise InputError(
                f"{name} have shape {fields.shape}; give ({pixels}, {pixels}) or "
                f"(pairs, {pixels}, {pixels}), or set pixels to match"
            )
        if fields.dtype.kind not in "biufc" or not (abs(fields) < _BRIGHTEST).all():
            raise InputError(f"{name} must hold finite numbers under {_BRIGHTEST:g}; rescale them")
        return fields.reshape(-1, pixels, pixels).astype(np.complex64)

    def _unit(self, values: ArrayLike, name: str) -> Array:
        fields = self._fields(values, name)
        if not (powers := power(fields)).all():
            raise InputError(f"one of the {name} is dark; put its light inside the window")
        return np.asarray(fields / np.sqrt(powers)[:, None, None], np.complex64)

    def _require_room(self, batch: int) -> None:
        # Padded transforms take about as much room as eight more plates.
        if (values := batch * (self.settings.layers + 8) * self.settings.pixels**2) > MAX_VALUES:
            raise InputError(
                f"a batch needs {values:,} values, and the limit is {MAX_VALUES:,}; "
                "use fewer pixels or layers, or a smaller batch"
            )


def power(fields: Array) -> Array:
    """Return each field's power: |field|^2, summed over its pixels."""
    return np.asarray(np.square(abs(fields), dtype=float).sum(axis=(-2, -1)))


def _diffuser(pixels: int, random: np.random.Generator) -> Array:
    """Draw a phase screen of 1 radian rms, smooth enough to keep most light in the window."""
    from scipy.ndimage import gaussian_filter

    heights = gaussian_filter(random.standard_normal((pixels, pixels)), pixels / 20, mode="wrap")
    return np.asarray(np.exp(1j * heights / heights.std()), np.complex64)
