"""Train deep physical neural networks without backpropagating through the physics."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightloop.errors import DeviceError, InputError, LightloopError

if TYPE_CHECKING:
    from lightloop.data.sets import Dataset, load
    from lightloop.device.instrument import Instrument
    from lightloop.float_networks.diffractive import DiffractiveNetwork
    from lightloop.float_networks.estimator import FloatNetwork
    from lightloop.forward_forward.estimator import ForwardForward
    from lightloop.registry import load_run
    from lightloop.reservoir.estimator import DeepReservoir
    from lightloop.reservoir.settings import Settings
    from lightloop.series.estimator import SeriesReservoir

# Imported on first use, so that the command line can answer without waiting for NumPy.
_MODULES = {
    "Dataset": "data.sets",
    "load": "data.sets",
    "load_run": "registry",
    "Instrument": "device.instrument",
    "DeepReservoir": "reservoir.estimator",
    "DiffractiveNetwork": "float_networks.diffractive",
    "FloatNetwork": "float_networks.estimator",
    "ForwardForward": "forward_forward.estimator",
    "SeriesReservoir": "series.estimator",
    "Settings": "reservoir.settings",
}
__all__ = ["DeviceError", "InputError", "LightloopError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
