"""Every choice that shapes a run, in groups that the kinds of network share."""

import math
from dataclasses import dataclass
from typing import TypeVar, get_args

from lightloop.base.fields import Ruled, ruled
from lightloop.contract.boards import BOARDS, MAX_DELAY
from lightloop.device.operations import LoopMode
from lightloop.errors import InputError
from lightloop.reservoir.network import Derivative, Readout
from lightloop.training.surrogate import Surrogate


@dataclass(frozen=True)
class Schedule(Ruled):
    """How any network trains. A setting left at None is chosen to suit, and saved as chosen."""

    epochs: int = ruled(30, "passes over the training data", 1, 100_000)
    batch: int = ruled(128, "samples per update", 1, 65536)
    rate: float | None = ruled(None, "AdamW's peak learning rate", 1e-9, 1.0)
    decay: float = ruled(0.25, "AdamW's weight decay", 0.0, 10.0)
    validation: float = ruled(0.05, "the share of training data held out", 0.0, 0.5)
    seed: int = ruled(0, "fixes weights, order, shifts and modelled noise", 0, 2**32 - 1)


@dataclass(frozen=True)
class Augmentation(Ruled):
    shift: int | None = ruled(None, "the most pixels a training image is moved by", 0, 64)
    flip: bool = ruled(False, "mirror half of the training images", False, True)
    warp: float = ruled(0.0, "how far training images are turned and stretched", 0.0, 0.5)


@dataclass(frozen=True)
class Stacking(Ruled):
    """How depth is built. A list has a number for each layer, such as 0.9,0.6."""

    stacking: str = ruled("time", "what keeps the layers apart", "time", "space", "wavelength")
    layer_gains: str | None = ruled(None, "each layer's own gain, as a list")
    layer_phases: str | None = ruled(None, "each layer's own phase, as a list")
    layer_delays: str | None = ruled(None, "each layer's own delay, as a list")
    layer_snrs_db: str | None = ruled(None, "each layer's own snr_db, as a list")
    walk_off: float | None = ruled(None, "nodes of delay added for each wavelength", -1e3, 1e3)
    crosstalk_db: float | None = ruled(None, "the light that the next wavelength leaks", -99.0, 0.0)


@dataclass(frozen=True)
class LoopSettings(Schedule):
    """The delay loop and the bench that it is on."""

    nodes: int = ruled(202, "nodes per layer", 1, 32768)
    board: str | None = ruled(None, "the board to run on or to model", *BOARDS)
    loop: str | None = ruled(None, "where the loop closes", *get_args(LoopMode))
    delay: int | None = ruled(None, "the loop's delay, in nodes", 1, MAX_DELAY)
    gain: float | None = ruled(None, "the loop's feedback gain", -2.0, 2.0)
    phase: float | None = ruled(None, "the modulator's working point, in radians", -7.0, 7.0)
    snr_db: float | None = ruled(None, "the modelled signal-to-noise ratio", -10.0, 200.0)
    hold: int | None = ruled(None, "converter samples per node", 1, 255)
    average: bool = ruled(False, "average the held samples, not pick one", False, True)
    wrap: bool = ruled(True, "wrap the drive by one period, not clip it", False, True)
    group: int = ruled(8, "samples that stream back to back", 1, 1024)
    settle: int = ruled(32, "round trips at rest before each group", 0, 1024)

    calibrate: bool = ruled(True, "measure the bench, not trust nominal values", False, True)
    track: bool = ruled(True, "correct the bias as it drifts", False, True)
    actuator: str | None = ruled(None, "what moves the bias", "dac", "slow", "callback")
    settling: float = ruled(0.01, "seconds that the bias needs after a move", 0.0, 60.0)
    drive_limit: float | None = ruled(None, "the most of the DAC's range to use", 0.01, 1.0)

    @property
    def working_point(self) -> tuple[float, float]:
        """The gain and the phase that suit this network."""
        return 0.9, math.pi / 2

    @property
    def moves_bias(self) -> bool:
        """Whether training streams a second pass at another bias."""
        return False


@dataclass(frozen=True)
class Settings(Stacking, Surrogate, Augmentation, LoopSettings):
    """The deep reservoir."""

    preset: str | None = ruled(None, "a published choice of the others", "paper", "best")
    layers: int = ruled(2, "layers", 1, 64)
    rule: str = ruled(
        "learned", "how the masks learn, if they do", "learned", "random", "readout", "ff-masks"
    )
    g: str = ruled("estimated", "the source of g", *get_args(Derivative))
    readout: str = ruled("last", "the layers that add to the scores", *get_args(Readout))
    merge: bool = ruled(False, "join 2 x 2 patches or 2 rows in each next layer", False, True)
    pool: int = ruled(1, "patches a side, or rows, that share readout weights", 1, 1024)
    deep_rate: float = ruled(1.0, "the share of the rate for masks above the first", 0.0, 100.0)

    feed: str | None = ruled(None, "how an image becomes steps", "rows", "patches")
    patch: int | None = ruled(None, "the side of a patch, in pixels", 1, 1024)
    stride: int | None = ruled(None, "pixels from one patch to the next", 1, 1024)
    whiten: float = ruled(0.0, "whiten each step, down to this variance; 0 is off", 0.0, 100.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.angles and self.rule == "ff-masks":
            raise InputError("ff-masks feeds no error back, so it has no angles; leave them out")

    @property
    def working_point(self) -> tuple[float, float]:
        # A row means little without those before it. A patch does best alone, on an even response.
        if self.feed != "patches":
            return super().working_point
        return 0.3, math.pi / 2 if self.rule == "ff-masks" else 0.0  # goodness must grow with drive

    @property
    def moves_bias(self) -> bool:
        return self.g == "physical" and self.rule != "readout"


S = TypeVar("S", bound=Schedule)
L = TypeVar("L", bound=LoopSettings)
