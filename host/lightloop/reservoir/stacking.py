"""Depth from optics of each layer's own: a loop for each, or a wavelength for each in one fibre.

Both are modelled only. The overlay has one pair of converters, so its layers take turns.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from lightloop.base.arrays import Array
from lightloop.device.interface import Buffer, Device
from lightloop.device.operations import Operation, Stream
from lightloop.device.wrappers import Delegating
from lightloop.errors import InputError
from lightloop.settings import Settings

_LISTS = {
    "layer_gains": "gain",
    "layer_phases": "phase",
    "layer_delays": "delay",
    "layer_snrs_db": "snr_db",
}
_APPLIES = {
    "time": (),
    "space": tuple(_LISTS),
    "wavelength": ("layer_gains", "layer_phases", "layer_snrs_db", "walk_off", "crosstalk_db"),
}


class Stack(Delegating):
    """A simulated device for each layer. Their arrays are plain memory, so they share them."""

    def __init__(self, benches: Sequence[Device]) -> None:
        super().__init__(benches[0])
        self._benches, self.capacity = benches, self.local.capacity

    def allocate(self, buffers: Mapping[str, Buffer]) -> dict[str, Array]:
        return self.local.allocate(buffers)

    def run(self, operations: Sequence[Operation]) -> None:
        for layer, some in groupby(operations, lambda op: op.layer if type(op) is Stream else 0):
            self._benches[layer].run(list(some))


def require_stackable(settings: Settings, device: str | Device, is_measured: bool) -> None:
    stacking = settings.stacking
    for name in (*_LISTS, "walk_off", "crosstalk_db"):
        if getattr(settings, name) is not None and name not in _APPLIES[stacking]:
            suited = " or ".join(each for each, names in _APPLIES.items() if name in names)
            raise InputError(f"{name} needs stacking {suited}, not {stacking}; change one of them")
    if stacking == "time":
        return
    if device not in ("model", "ideal") or is_measured:
        raise InputError(
            f"stacking {stacking} needs optics for each layer, and this bench has one loop; "
            "use stacking time, or the device model or ideal with no optics file"
        )
    for name in ("layer_snrs_db", "crosstalk_db"):
        if device == "ideal" and getattr(settings, name) is not None:
            raise InputError(f"{name} sets noise, and the ideal device has none; use model")
    if settings.loop not in (None, "optical"):
        raise InputError(f"stacking {stacking} closes each loop in fibre; leave loop out")


def layer_settings(settings: Settings) -> list[Settings]:
    """For settings whose loop is chosen: each layer's, or none if they share that loop."""
    if settings.stacking == "time":
        return []
    lists = {own: _numbers(settings, name) for name, own in _LISTS.items()}
    layers = []
    for layer in range(settings.layers):
        own: dict[str, Any] = {name: numbers[layer] for name, numbers in lists.items()}
        own["delay"] += round(layer * (settings.walk_off or 0))
        try:
            layers.append(_with_crosstalk(replace(settings, **own), layer))
        except InputError as error:
            raise InputError(f"in layer {layer}, {error}") from error
    return layers


def _numbers(settings: Settings, name: str) -> list[float]:
    if (text := getattr(settings, name)) is None:
        return [getattr(settings, _LISTS[name])] * settings.layers
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) != settings.layers:
        raise InputError(
            f"{name} is {text!r:.40}; give {settings.layers} numbers, one for each layer, "
            "with commas between them"
        )
    return numbers


def _with_crosstalk(settings: Settings, layer: int) -> Settings:
    """Neighbouring wavelengths carry other samples at the time, so what leaks in is noise.

    A detector's current follows optical power, so a leak of -20 dB is noise at -40 dB.
    """
    if settings.crosstalk_db is None:
        return settings
    assert settings.snr_db is not None
    neighbours = (layer > 0) + (layer < settings.layers - 1)
    noise = 10 ** (-settings.snr_db / 10) + neighbours * 10 ** (settings.crosstalk_db / 5)
    return replace(settings, snr_db=-10 * math.log10(noise))
