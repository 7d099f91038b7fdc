"""The choices of a Forward-Forward network. The defaults are the paper's optical network."""

# ruff: noqa: C408 (keywords read like the settings that they are)

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lightloop.base.fields import ruled
from lightloop.data.scaling import is_image
from lightloop.errors import InputError
from lightloop.settings import LoopSettings, Schedule, Settings

#: All were chosen on validation data.
PRESETS: dict[str | None, dict[str, Any]] = {
    None: {},
    "paper": {},
    "best": dict(
        transform="loop",
        goodness="classes",
        delay=196,  # a frame of 14 x 14, so that the loop mixes channels and not places
        layers=3,
        nodes=30,
        widen=2,
        dilation=1,
        pool=2,
        affine=False,
        sharpness=8,
        shift=1,
        rate=1e-2,
        epochs=4,
    ),
}
_DENSE: dict[str, Any] = dict(
    layer="dense",
    nodes=256,
    widen=1,
    kernel=1,
    dilation=1,
    pool=1,
    shift=0,
    affine=False,
    rate=1e-3,
)
_DEPTHS: dict[str | None, float] = {"fibre": 4.0, "loop": 2.4}
#: Each setting that only some choices of another use, with that other and those choices.
_USERS = {
    **dict.fromkeys(
        LoopSettings.rules().keys() - {*Schedule.rules(), "nodes"}, ("transform", ["loop"])
    ),
    "depth": ("transform", ["fibre", "loop"]),
    "pulse_energy": ("transform", ["fibre"]),
    "threshold": ("goodness", ["threshold"]),
}


@dataclass(frozen=True)
class ForwardSettings(LoopSettings):
    """The settings of the loop apply if it is the transform."""

    rule: str = ruled("ff", "Forward-Forward", "ff")
    preset: str | None = Settings.like("preset", None)
    layers: int = Settings.like("layers", 2)
    layer: str = ruled("conv", "the kind of each trained layer", "conv", "dense")
    nodes: int = ruled(1, "kernels or units in the first layer", 1, 32768)
    widen: int = ruled(1, "how many times more each next layer has", 1, 64)
    kernel: int = ruled(5, "taps a side, an odd number", 1, 31)
    dilation: int = ruled(4, "pixels from one tap to the next", 1, 64)
    pool: int = ruled(1, "pixels a side of which the largest goes on", 1, 16)
    affine: bool = ruled(True, "train a gain and a bias in each layer norm", False, True)

    goodness: str = ruled("threshold", "each layer's loss", "threshold", "difference", "classes")
    threshold: float = ruled(1.0, "the mean square that positive samples should pass", 0.0, 1e3)
    sharpness: float = ruled(4.0, "multiplies the goodness in the loss", 1e-3, 1e3)
    readout_layers: int = ruled(2, "how many of the last layers the ridge readout sees", 1, 64)

    transform: str | None = ruled(
        None, "the physics after each layer", "fibre", "loop", "function", "none"
    )
    transform_function: str | None = ruled(None, "your own transform, as MODULE:FUNCTION")
    depth: float | None = ruled(None, "radians of phase for full activity", 0.01, 2 * math.pi)
    pulse_energy: float | None = ruled(None, "in the fibre, in nJ; 0 makes it linear", 0.0, 1e3)

    epochs: int = ruled(4, "passes over the training data, for each layer", 0, 100_000)
    shift: int = ruled(0, "the most pixels that a layer's input is moved by, in training", 0, 64)
    batch: int = Schedule.like("batch", 32)
    rate: float = Schedule.like("rate", 3e-3)
    decay: float = Schedule.like("decay", 0.0)
    group: int = LoopSettings.like("group", 1)

    def __post_init__(self) -> None:
        # Estimators take it from their caller, so a saved run cannot make anyone import code.
        object.__setattr__(self, "transform_function", None)
        super().__post_init__()

    @property
    def working_point(self) -> tuple[float, float]:
        return 0.3, math.pi / 2


def suit_data(given: Mapping[str, Any], shape: tuple[int, ...]) -> ForwardSettings:
    """The given settings, over those of their preset and those that suit grids of this shape."""
    chosen = PRESETS[given.get("preset")]
    if given.get("layer", "conv" if is_image(shape) else "dense") == "dense":
        chosen = chosen | _DENSE
    s = ForwardSettings.named({**chosen, **given}).with_defaults(transform="fibre")
    if s.layer == "dense" and max(s.kernel, s.dilation, s.pool, s.shift + 1) > 1:
        raise InputError("kernel, dilation, pool and shift are for conv layers; leave them out")
    if s.layer == "conv" and min(shape[:2]) < max(s.pool**s.layers, 2):
        raise InputError(
            f"samples of {shape[0]} x {shape[1]} are too small for {s.layers} conv layers "
            f"that pool {s.pool} pixels; use dense layers, fewer, or a smaller pool"
        )
    if not s.kernel % 2:
        raise InputError(f"kernel must be odd, not {s.kernel}")
    require_used(s, {name: value for name, value in given.items() if value != chosen.get(name)})
    return s.with_defaults(depth=_DEPTHS.get(s.transform))


def require_used(settings: ForwardSettings, given: Mapping[str, Any]) -> None:
    """Refuse a value that would change nothing."""
    for name, (choice, users) in _USERS.items():
        chosen = getattr(settings, choice)
        if chosen not in users and given.get(name) not in (None, getattr(ForwardSettings, name)):
            raise InputError(f"{choice} {chosen} has no {name}; leave it out")
