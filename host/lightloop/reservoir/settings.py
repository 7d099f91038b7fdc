"""The settings of the deep reservoir."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lightloop.base.fields import AUTOMATIC, Choices, Fields, setting
from lightloop.errors import InputError
from lightloop.reservoir.rules import RULES
from lightloop.settings import Augmentation, LoopSettings, Schedule, Size
from lightloop.training.surrogate import Surrogate


@dataclass(frozen=True, kw_only=True)
class Learning(Size):
    """The learning rule"""

    rule: str = setting("learned", "how the masks learn, if they do", RULES)
    g: str = setting("estimated", "the source of g", "estimated", "physical")

    @property
    def moves_bias(self) -> bool:
        """Whether training streams a second pass at another bias."""
        return self.g == "physical" and RULES[self.rule].uses_g


@dataclass(frozen=True, kw_only=True)
class Readouts(Learning):
    """How layers join, and are read out"""

    readout: str = setting("last", "the layers that add to the scores", "last", "every")
    merge: bool = setting(False, "join 2 x 2 patches or 2 rows in each next layer")
    pool: int = setting(1, "patches a side, or rows, that share readout weights", 1, 1024)


@dataclass(frozen=True, kw_only=True)
class Depth(Fields):
    """Windows, averages and held drives"""

    layer_nodes: tuple[float, ...] = setting((), "each layer's own nodes")
    window: int = setting(1, "steps a side that each step sees of the layer below; odd", 1, 63)
    shrink: tuple[float, ...] = setting((), "steps a side that are averaged between layers")
    grid: int = setting(0, "average a readout's states to so many a side; 0 is off", 0, 1024)
    drive_spread: float = setting(
        0.0, "radians to hold each drive's deviation at; 0 is off", 0.0, 3.0
    )
    optimiser: str = setting("adamw", "what updates the masks", "adamw", "muon")


@dataclass(frozen=True, kw_only=True)
class Feed(Augmentation, Depth, Readouts):
    """How a sample becomes steps"""

    feed: str = setting(
        "rows", "what one step sees", "rows", "patches", "windows", usually="patches for images"
    )
    patch: int = setting(
        0, "the side of a patch or a first window", 1, 1024, usually="10/28 of the image's"
    )
    stride: int = setting(0, "pixels from one patch to the next", 1, 1024, usually="0.3 of a patch")
    whiten: float = setting(0.0, "whiten each step, down to this variance; 0 is off", 0.0, 100.0)

    @property
    def has_windows(self) -> bool:
        return bool(self.window > 1 or self.shrink or self.grid or self.feed == "windows")

    @property
    def shrinks(self) -> tuple[int, ...]:
        """A side for each layer above the first. A single number serves them all."""
        sides = self.shrink * (self.layers - 1) if len(self.shrink) == 1 else self.shrink
        return tuple(map(int, sides))


@dataclass(frozen=True, kw_only=True)
class Stacking(Fields):
    """Optics of each layer's own (modelled only)"""

    stacking: str = setting("time", "what keeps the layers apart", "time", "space", "wavelength")
    layer_gains: tuple[float, ...] = setting((), "each layer's own gain")
    layer_phases: tuple[float, ...] = setting((), "each layer's own phase")
    layer_delays: tuple[float, ...] = setting((), "each layer's own delay")
    layer_snrs_db: tuple[float, ...] = setting((), "each layer's own snr_db")
    walk_off: float = setting(0.0, "nodes of delay added for each wavelength", -1e3, 1e3)
    crosstalk_db: float = setting(-math.inf, "the light that the next wavelength leaks", -99.0, 0.0)


@dataclass(frozen=True, kw_only=True)
class Settings(Stacking, Surrogate, LoopSettings, Schedule, Feed):
    """The deep reservoir"""

    preset: str = setting("", "a published choice of the other settings", "paper", "best")
    rate: float = Schedule.like("rate", AUTOMATIC, usually="0.202 / nodes, at most 0.003")
    first_rate: float = setting(
        1.0, "the share of the rate for the first mask", 0.0, 100.0, usually="1, or less for tables"
    )
    deep_rate: float = setting(
        1.0,
        "the share of the rate for masks above the first",
        0.0,
        100.0,
        usually="1, or less for tables",
    )

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Choices:
        given = super().checked(given)
        if given.get("angles") and RULES[rule := given.get("rule", cls.rule)].labels_steps:
            raise InputError(f"{rule} feeds no error back, so it has no angles; leave them out")
        for name, most in (("layer_nodes", 32768), ("shrink", 256)):
            if not all(each % 1 == 0 and 1 <= each <= most for each in given.get(name, ())):
                raise InputError(f"{name} must be whole numbers from 1 to {most}")
        if given.get("window", 1) % 2 == 0:
            raise InputError("window must be odd, so that it has a middle step")
        return given
