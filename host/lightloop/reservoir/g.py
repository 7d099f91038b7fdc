"""The choices of g on the delay loop, whose nonlinearity is a cosine."""

import math

import numpy as np

from lightloop.base.arrays import Array
from lightloop.contract.formats import TABLE_BITS
from lightloop.device.interface import Device
from lightloop.errors import InputError
from lightloop.reservoir.rules import RULES
from lightloop.reservoir.settings import Settings
from lightloop.training.surrogate import Function

#: The shapes that are the cosine itself, so many radians on. The modulator can make these.
_TURNS = {"derivative": math.pi / 2, "sine": -math.pi / 2, "cosine": 0.0}


def slope(phase: Array) -> Array:
    """The true derivative of the loop's cosine."""
    return np.asarray(-np.sin(phase))


def turn_and_table(settings: Settings, own: Function | None) -> tuple[float, tuple[float, ...]]:
    """Return the phase that is added for g, and g's table over one turn if it is no cosine.

    The fabric wraps the phase, so a table repeats what g does from -pi to pi. Its peak is 1.
    """
    if settings.g_shape in _TURNS:
        return _TURNS[settings.g_shape] + settings.g_phase, ()
    if settings.g == "physical":
        raise InputError(
            f"a modulator cannot make the g_shape {settings.g_shape}; "
            "set g to estimated, or move a physical g with g_phase"
        )
    phases = np.fft.fftfreq(1 << TABLE_BITS) * math.tau
    values = settings.surrogate(slope, own)(phases)
    if not 0 < (peak := np.abs(values).max()) < math.inf:
        raise InputError("g must be finite from -pi to pi, and not all zero; choose another")
    return 0.0, tuple((values / peak).tolist())


def require_modulator(settings: Settings, device: Device) -> None:
    if device.physics == Device.physics:
        return
    if settings.g_shape != "derivative":
        raise InputError(
            f"the {device.physics} has its own g; leave g_shape out, and move g with g_phase"
        )
    if RULES[settings.rule].backpropagates:
        raise InputError(
            f"there is no model of the {device.physics} to backpropagate through; use rule local"
        )
    if settings.angles:
        raise InputError(f"there is no model of the {device.physics} for angles; leave them out")
