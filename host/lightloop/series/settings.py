"""The settings of a reservoir for time series, and those that suit each benchmark."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightloop.base.arrays import Array
from lightloop.base.fields import ruled
from lightloop.errors import InputError
from lightloop.settings import LoopSettings, Settings

MAX_FEATURES = 8192  # nodes in all layers; the ridge fit then takes 1 GiB

#: Chosen on the validation steps of series other than those that the benchmarks are scored on.
PRESETS: dict[str, dict[str, Any]] = {
    "narma10": {},  # the defaults
    "mackey-glass": {"phase": math.pi / 2, "spread": 0.5},
    "channel-equalisation": {"task": "symbols", "gain": 0.7, "phase": 1.4, "spread": 0.7},
    "memory-capacity": {
        **{"task": "memory", "nodes": 50, "taps": 50},
        **{"gain": 0.95, "phase": math.pi / 2, "spread": 0.0},
    },
}

_FORGOTTEN = 2.0**-16  # of a state, which is below the last bit of a wide one
_LEAST_REPLAY, _MOST_REPLAY = 32, 1024  # the least is for memory that the gain does not explain


@dataclass(frozen=True)
class SeriesSettings(LoopSettings):
    task: str = ruled(
        "regression",
        "what to give at each step of a time series",
        *("regression", "classification", "symbols", "memory"),
    )
    preset: str | None = ruled(None, "the choices that suit a benchmark", *PRESETS)
    nodes: int = LoopSettings.like("nodes", 400)
    layers: int = Settings.like("layers", 1)
    scale: float | None = ruled(None, "radians of drive per deviation of the input", 1e-4, 3.0)
    spread: float = ruled(0.35, "the largest of the nodes' own biases, in radians", 0.0, math.pi)

    washout: int | None = ruled(None, "steps not fitted or scored at a sequence's start", 0, 10**6)
    group: int = LoopSettings.like("group", 1024)
    replay: int | None = ruled(None, "earlier steps that stream before each group", 0, 4096)

    rule: str = Settings.like("rule", "readout")
    g: str = Settings.like("g", "estimated")
    solver: str = ruled("ridge", "what fits the readout", "ridge", "adamw")
    penalty: float | None = ruled(None, "the ridge's strength, per training step", 0.0, 1e3)
    taps: int | None = ruled(None, "steps of input that the linear baseline sees", 1, 1024)
    validation: float = LoopSettings.like("validation", 0.2)
    epochs: int = LoopSettings.like("epochs", 10)
    batch: int = LoopSettings.like("batch", 256)
    rate: float = LoopSettings.like("rate", 1e-2)
    decay: float = LoopSettings.like("decay", 0.01)

    @property
    def working_point(self) -> tuple[float, float]:
        # Off the steepest part of the cosine, its curvature multiplies the inputs with each other.
        return 0.9, 1.0

    @property
    def descends(self) -> bool:
        """Whether anything is trained by gradient descent."""
        return self.rule != "readout" or self.solver == "adamw"

    @property
    def moves_bias(self) -> bool:
        return self.g == "physical" and self.rule != "readout"

    @property
    def features(self) -> int:
        return self.nodes * self.layers

    @property
    def left_open(self) -> list[str]:
        """The settings that have yet to be chosen on validation data."""
        names = ["scale", "penalty"] if self.solver == "ridge" else ["scale"]
        return [name for name in names if getattr(self, name) is None]

    def require_workable(self, channels: int) -> None:
        for name, count, remedy in (
            ("readout", self.features, "nodes or layers"),
            ("linear baseline", (self.taps or 1) * channels, "taps"),
        ):
            if count > MAX_FEATURES:
                raise InputError(
                    f"the {name} would see {count:,} values, and the most is {MAX_FEATURES:,}; "
                    f"use fewer {remedy}"
                )

    def suited_to(self, lengths: Array, channels: int) -> "SeriesSettings":
        """With the choices that follow from a connected loop and from the sequences' sizes."""
        assert self.gain is not None and self.delay
        # A round trip keeps at most `gain` of any difference between two states.
        kept = min(max(abs(self.gain), _FORGOTTEN), 1 - _FORGOTTEN)
        steps = math.ceil(math.log(_FORGOTTEN, kept) * self.layers * self.delay / self.nodes)
        memory = min(max(steps, _LEAST_REPLAY), _MOST_REPLAY)
        return self.with_defaults(
            replay=memory,
            washout=min(memory, int(np.median(lengths)) // 10),
            taps=min(max(256 // channels, 2), 32),
            # Descent works on narrow drives, in which a small scale would be lost.
            scale=0.5 if self.descends else None,
        )
