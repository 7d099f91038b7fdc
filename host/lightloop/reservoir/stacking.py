"""Depth from optics of each layer's own: a loop for each, or a wavelength for each in one fibre.

Both are modelled only. The overlay has one pair of converters, so its layers take turns.
"""

import math
from dataclasses import replace
from typing import Any

from lightloop.base.fields import Choices
from lightloop.calibration.session import Session
from lightloop.device.interface import declared
from lightloop.errors import InputError
from lightloop.reservoir.settings import Settings, Stacking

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


def require_stackable(choices: Choices, session: Session) -> None:
    """Refuse, before anything is opened, a stacking that these settings or this bench rule out."""
    given = Stacking.of(choices)
    stacking = given.stacking
    used = [name for name, value in vars(given).items() if value != getattr(Stacking, name)]
    for name in used:
        if name not in ("stacking", *_APPLIES[stacking]):
            suited = " or ".join(each for each, names in _APPLIES.items() if name in names)
            raise InputError(f"{name} needs stacking {suited}, not {stacking}; change one of them")
    if stacking == "time":
        return
    if not (session.name and declared(session.name).stackable) or session.optics is not None:
        raise InputError(
            f"stacking {stacking} needs optics for each layer, and this bench has one loop; "
            "use stacking time, or the device model or ideal with no optics file"
        )
    for name in ("layer_snrs_db", "crosstalk_db"):
        if name in used and not declared(session.name).has_noise:
            raise InputError(
                f"{name} sets noise, and the {session.name} device has none; use model"
            )
    if choices.get("loop", "optical") != "optical":
        raise InputError(f"stacking {stacking} closes each loop in fibre; leave loop out")


def layer_settings(settings: Settings) -> list[Settings]:
    """Return each layer's own settings, or an empty list if the layers share one loop."""
    if settings.stacking == "time":
        return []
    lists = {own: _numbers(settings, name) for name, own in _LISTS.items()}
    layers = []
    for layer in range(settings.layers):
        own: dict[str, Any] = {name: numbers[layer] for name, numbers in lists.items()}
        own["delay"] += round(layer * settings.walk_off)
        try:
            layers.append(_with_crosstalk(replace(settings, **own), layer))
        except InputError as error:
            raise InputError(f"in layer {layer}, {error}") from error
    return layers


def _numbers(settings: Settings, name: str) -> tuple[float, ...]:
    numbers = getattr(settings, name) or (getattr(settings, _LISTS[name]),) * settings.layers
    if len(numbers) != settings.layers:
        raise InputError(
            f"{name} has {len(numbers)} numbers; give {settings.layers} numbers, one for each layer"
        )
    return numbers


def _with_crosstalk(settings: Settings, layer: int) -> Settings:
    """Lower a layer's SNR by the leak from its neighbours, which carry other samples.

    A detector's current follows optical power, so a leak of -20 dB is noise at -40 dB.
    """
    if settings.crosstalk_db == Stacking.crosstalk_db:
        return settings
    neighbours = (layer > 0) + (layer < settings.layers - 1)
    noise = 10 ** (-settings.snr_db / 10) + neighbours * 10 ** (settings.crosstalk_db / 5)
    return replace(settings, snr_db=-10 * math.log10(noise))
