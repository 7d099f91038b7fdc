"""The layers of a run, each followed by the physics."""

import math

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.device.streaming import noise_key
from lightloop.errors import InputError
from lightloop.forward_forward.layer import KernelLayer, normalised
from lightloop.forward_forward.settings import ForwardSettings
from lightloop.forward_forward.transforms import Transform
from lightloop.training.goodness import label_codes
from lightloop.training.optimiser import MAX_WEIGHTS, Parameter
from lightloop.training.runs import Run

PART = 256  # samples that cross the physics at a time

_CACHED = 64  # samples at a time, so that a layer's copies stay in the cache
_MARGIN = 2  # pixels round an image; the label is in the top ones
_OPEN_BIAS = 8.0  # that a table's units start with
_FULL_SCALE = 0.999  # the share of a layer's activity that the modulator does not clip


class Cascade:
    """Takes samples through a run's layers, with `transform` after each."""

    def __init__(self, run: Run[ForwardSettings], transform: Transform | None) -> None:
        self._run, self._transform = run, transform
        self._layers: dict[int, KernelLayer] = {}

    def embedded(self, grids: Array, labels: Array | None = None) -> Array:
        """Standardise grids and embed these labels, or the neutral one, for the first layer."""
        run, classes = self._run, len(self._run.classes)
        maps = run.scaling.standardise(grids).astype(np.float32).transpose(0, 3, 1, 2)
        if run.settings.goodness == "classes":
            return maps
        codes = label_codes(labels, len(maps), classes) * np.float32(run.scaling.range)
        if run.settings.layer == "dense":
            return np.hstack([maps.reshape(len(maps), -1), codes])[:, None, None]
        columns = maps.shape[3] + 2 * _MARGIN
        rows = max(_MARGIN, math.ceil(classes / columns))
        maps = np.pad(maps, ((0, 0), (0, 0), (rows, _MARGIN), (_MARGIN, _MARGIN)), "edge")
        places = np.arange(columns * rows).reshape(columns, rows).T
        maps[:, :, :rows] = codes[:, None, places * classes // places.size]
        return maps

    def layer(self, index: int, maps: Array) -> tuple[KernelLayer, dict[str, Parameter]]:
        """Return the layer that takes such maps, and its parameters, drawn on first use."""
        s, parameters, prefix = self._run.settings, self._run.parameters, f"layer{index}_"
        sees = (maps[0].size, 1, 1) if s.layer == "dense" else maps.shape[1:]
        groups = len(self._run.classes) if s.goodness == "classes" else 1
        kernels = math.ceil(s.nodes * s.widen**index / groups) * groups
        layer = KernelLayer(sees, kernels, s.kernel, s.dilation, s.pool, s.affine, groups)
        layer = self._layers.setdefault(index, layer)
        if not math.prod(layer.gives) or kernels * s.kernel**2 * sees[0] > MAX_WEIGHTS:
            raise InputError(
                f"layer {index + 1} cannot have {kernels} kernels and a pool of {s.pool} on maps "
                f"of {' x '.join(map(str, sees))}; use fewer nodes or layers, or a smaller pool"
            )
        if f"{prefix}kernels" not in parameters:
            weights = layer.initial_weights(np.random.default_rng([s.seed, 3, index]))
            if self._run.scaling.balance and groups > 1:
                # With every ReLU open, goodness starts linear in a row, and bends only as needed.
                weights["bias"] = np.full_like(weights["bias"], _OPEN_BIAS)
            parameters |= {prefix + name: Parameter.starting_at(w) for name, w in weights.items()}
        own = {n.removeprefix(prefix): p for n, p in parameters.items() if n.startswith(prefix)}
        return layer, own

    def fix_scale(self, index: int, maps: Array) -> None:
        """Choose, once for all samples, the activity that drives the physics fully."""
        activity = _unit_power(self._activity(index, maps))
        full = np.quantile(activity, _FULL_SCALE) or activity.max() or 1
        self._run.fixed["scales"][index] = full

    def crossed(self, index: int, maps: Array, variant: str, first: int = 0) -> Array:
        """Take maps through a layer and the physics. `variant` and `first` key the noise."""
        key = noise_key(self._run.settings.seed, index, variant)
        result = None
        for part in split(len(maps), PART):
            values = self._activity(index, maps[part])
            if self._transform:
                values = _unit_power(values) / self._run.fixed["scales"][index]
                values = self._transform(np.minimum(values, 1, out=values), key, first + part.start)
            if result is None:
                result = np.empty((len(maps), *values.shape[1:]), np.float32)
            result[part] = normalised(values)
        assert result is not None
        return result

    def through(self, grids: Array, variant: str, first: int = 0) -> list[Array]:
        """Send samples with the neutral label through. Returns the maps at every stage."""
        maps = [self.embedded(grids)]
        for index in range(self._run.settings.layers):
            maps.append(self.crossed(index, maps[-1], variant, first))
        return maps

    def _activity(self, index: int, maps: Array) -> Array:
        layer, parameters = self.layer(index, maps)
        weights = {name: parameter.weights for name, parameter in parameters.items()}
        activity = np.empty((len(maps), *layer.gives), np.float32)
        for part in split(len(maps), _CACHED):
            activity[part] = layer.output(weights, maps[part])
        if self._run.settings.layer == "dense":
            # Units become one nearly square frame, whose last row may be partly dark.
            rows = math.isqrt(layer.kernels)
            units = np.pad(activity[..., 0, 0], ((0, 0), (0, -layer.kernels % rows)))
            activity = units.reshape(len(maps), 1, rows, -1)
        return activity


def _unit_power(maps: Array) -> Array:
    power = np.einsum("scrk,scrk->s", maps, maps) / maps[0].size
    return np.asarray(maps / np.sqrt(power + np.float32(1e-12))[:, None, None, None])
